"""Drafting a study file from a table: an example of the sites' files, or all their rows in a rehearsal."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BeforeValidator

from fbhelpers.analyses.release.release import study_of
from fbhelpers.data.reading.recoding import for_all_clients
from fbhelpers.data.table import MAX_LEVELS, Column, Table, label_text
from fbhelpers.errors import InputError
from fbhelpers.experiments import coercion
from fbhelpers.experiments.parameters import DataParameters, Epsilon, Label, ManyOrNone, MaybeNumber, SharedParameters
from fbhelpers.sites.own_file import COMMON, foreign_codes
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.training.recipe import FAIRNESS_REMEDIES
from fbhelpers.training.thresholds import checked_criterion

_COVERED = 0.9  # of a column's values. With fewer in its common levels, none is listed


class StudyParameters(SharedParameters):
    """The workbook's shared parameters, and those that only a study has."""

    name: Label = None
    sites: Annotated[list[str] | None, ManyOrNone] = None
    epsilon: Epsilon = None
    release: Annotated[list[str] | None, ManyOrNone] = None
    held_out: MaybeNumber = None
    categories: Annotated[dict[str, list[str]] | None, BeforeValidator(coercion.to_words)] = None

    @property
    def study_epsilon(self) -> float | None:
        """`epsilon`; or the one ε that a parameter file of the workbook gives."""
        if "epsilon" in self.model_fields_set:
            return self.epsilon
        only_one = len(self.epsilons) == 1 and "remedy_epsilon" not in self.model_fields_set
        return self.epsilons[0] if only_one else self.remedy_epsilon


USED = {
    *DataParameters.model_fields,
    *(StudyParameters.model_fields.keys() - SharedParameters.model_fields.keys()),
    *("epsilons", "remedy_epsilon", "delta", "noise", "honest", *FAIRNESS_REMEDIES),
}


def _common_levels(table: Table, name: str) -> tuple[str, ...]:
    """The file is public, so it names no level that few people have."""
    values = table.frame[name].map(label_text, na_action="ignore").astype("category")
    people = pd.Series(table.people, values.index)
    holders = people.groupby(values, observed=True).nunique()
    levels = tuple(holders.index[holders >= COMMON])
    if len(levels) >= MAX_LEVELS or values.isin(levels).sum() < _COVERED * values.count():
        return ()
    shards = pd.Series(table.owners.codes).groupby(table.owners.codes).indices.values()
    return () if any(foreign_codes(values.iloc[rows], levels, table.people[rows]) for rows in shards) else levels


def _columns(table: Table, given: Mapping[str, tuple[str, ...] | None]) -> dict[str, dict[str, Any]]:
    inputs = {column.name: column for column in table.inputs}
    only_groups = {name: Column(name, "category", 0) for name in table.group if name not in inputs}
    return {
        name: {
            "type": column.kind,
            "levels": (given.get(name) or _common_levels(table, name)) if column.kind == "category" else (),
            "bounds": column.bounds,
            "input": name in inputs,
        }
        for name, column in (inputs | only_groups).items()
    }


def _as_text(rule: Any) -> Any:
    """As a rule reads when it comes back from the file."""
    if isinstance(rule, Mapping):
        return {label_text(old): "null" if new is None else label_text(new) for old, new in rule.items()}
    return list(map(label_text, np.atleast_1d(rule)))


def draft(table: Table, parameters: StudyParameters) -> StudyFile:
    """Without keys."""
    if not (sites := parameters.sites or (table.owners.names if table.client else ())):
        raise InputError(
            f"{table.name} has no client column. Name one with -p client COLUMN, or list the sites: -p sites a,b,c."
        )
    if len(set(sites)) < len(sites):
        raise InputError("sites lists a name twice.")
    if (epsilon := parameters.study_epsilon) is None:
        raise InputError("A study across sites needs an ε: nothing leaves a site without noise. Set epsilon.")
    if parameters.noise not in (None, "shared", "local"):
        raise InputError(f"noise must be 'shared' or 'local', but is {parameters.noise!r}.")
    remedies: dict[str, Any] = {name: getattr(parameters, name) or False for name in FAIRNESS_REMEDIES}
    remedies["thresholds"] = checked_criterion(remedies["thresholds"])
    fields = study_of(table, epsilon, parameters.delta, None, parameters.categories, **remedies).fields
    columns = _columns(table, {field.name: field.levels for field in fields})
    used = {*columns, table.target, table.person, table.split}
    rules = {name: for_all_clients(rule) for name, rule in table.recode.items() if name in used}
    chosen = parameters.model_dump(include={"release", "held_out", "delta"}, exclude_none=True)
    return StudyFile.of(
        {
            "name": parameters.name or f"{table.target} {date.today():%Y-%m-%d}",
            "epsilon": epsilon,
            "honest": 1 if parameters.noise == "local" else parameters.honest,
            "split": table.split,
            "person": table.person,
            "target": table.target,
            "classes": table.classes.names,
            "positive": table.positive,
            "group": table.group,
            "columns": columns,
            "recode": {name: _as_text(rule) for name, rule in rules.items() if rule},
            "sites": dict.fromkeys(sites),
            **remedies,
            **chosen,
        }
    )
