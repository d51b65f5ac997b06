"""Before any chapter runs: the values that each is given, and refusing what it would refuse later."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fbhelpers.cli.checks import CHECKS, NEED_CLASSES
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, brief, one_of
from fbhelpers.experiments.checks import load_table
from fbhelpers.experiments.coercion import like
from fbhelpers.experiments.notebook_values import assigned_names, cell_values
from fbhelpers.experiments.parameters import DataParameters
from fbhelpers.experiments.store import Store
from fbhelpers.experiments.workers import Workers
from fbhelpers.parameters import Parameters
from fbhelpers.report.workbook import Workbook, parameters_cell

# These chapters need real parties, and Adult has none.
_OWN_DATA = {"decision": "stroke", "pdfl_prediction": "stroke", "effects": "stroke-outcomes"}


def _note(line: str) -> None:
    print(f"Note: {line}", file=sys.stderr, flush=True)


def _checked(values: Mapping[str, Any]) -> dict[str, Any]:
    return Parameters.of(values).model_dump(exclude_unset=True)


def _changed(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those that are not the library's defaults."""
    usual = Parameters().model_dump()
    return {name: value for name, value in _checked(values).items() if value != usual[name]}


def _declared_values(chapter: Path) -> dict[str, Any] | None:
    """Return None if the parameters cell cannot run by itself. The chapter then checks its values when it runs."""
    try:
        return cell_values(parameters_cell(chapter), {})
    except Exception:
        return None


def _known(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name in Parameters.model_fields}


def _own_values(chapter: Path, declared: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the given values of the parameters that this notebook has and the library does not."""
    values = {}
    for name in assigned_names(parameters_cell(chapter)):
        if name in given and name not in Parameters.model_fields:
            try:
                values[name] = like(declared.get(name), given[name])
            except ValueError:
                raise InputError(
                    f"Parameter {name} cannot be {brief(given[name])}. Its default is {brief(declared.get(name))}."
                ) from None
    return values


def _with_the_workbook_s_data(chapter: Path, edits: dict[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dataset for a chapter that has its own by default, if `values` name another or any of its columns."""
    is_default = edits.get("dataset", "") == _OWN_DATA.get(chapter.stem[3:])
    named = [name for name in DataParameters.model_fields if name != "sample" and values.get(name) is not None]
    if is_default and named:
        return {"dataset": Parameters.of(_known(values)).dataset}
    return {}


def _check_data(chapter: Path, parameters: Parameters, tables: dict[str, Table]) -> None:
    """`tables` holds those that were read for earlier chapters."""
    request = repr([parameters.dataset, parameters.reading])
    if request not in tables:
        tables[request] = load_table(parameters)
        for warning in tables[request].account.warnings:
            _note(warning)
    name = chapter.stem[3:]
    table = tables[request]
    if name in CHECKS and not (table.continuous and name in NEED_CLASSES):
        table.require_regression_fits("This chapter", continuous_too=True)
        CHECKS[name](parameters, table)


def plan_chapters(
    chapters: Sequence[Path], default_preset: Mapping[str, Any], given: Mapping[str, Any]
) -> dict[Path, dict[str, Any]]:
    """Decide what to inject into each chapter. `given` overrides an edit to a notebook, and that the default preset."""
    names = Workbook(chapters[0].parent.parent).declared_parameters() | set(Parameters.model_fields)
    for name in {**default_preset, **given}:
        one_of("parameter", name, sorted(names))
    known_given = _checked(_known(given))
    known_preset = _changed(_known(default_preset))
    tables: dict[str, Table] = {}
    workers = set()
    plans = {}
    for chapter in chapters:
        declared = _declared_values(chapter)
        try:
            edits = _changed({name: value for name, value in _known(declared or {}).items() if name not in given})
            plan = {name: value for name, value in known_preset.items() if name not in edits} | known_given
            plan |= _with_the_workbook_s_data(chapter, edits, {**default_preset, **given})
            plans[chapter] = plan | _own_values(chapter, declared or {}, {**default_preset, **given})
            if declared is not None:
                parameters = Parameters.of(edits | plan)
                workers.add(Workers(**parameters.workers))
                _check_data(chapter, parameters, tables)
        except InputError as error:
            raise InputError(f"{error} (In {chapter.stem}.)") from None
    for one in workers:
        one.check()
    Store().check_writable()
    return plans
