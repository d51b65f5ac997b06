"""What made a report: the data, the settings of the runs that were made, and the versions of the code."""

import json
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from fbhelpers.data.table import Table
from fbhelpers.provenance import Call
from fbhelpers.training.outcome import ALGORITHM_VERSION
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.hashing import version_of
from fbhelpers.usercode.naming import Named, is_code, label
from fbhelpers.version import __version__

_LIBRARIES = ("numpy", "pandas", "numba", "dp-accounting", "torch", "opacus")


@cache
def package_commit() -> str:
    """Find the commit of a checkout, or of an installation from git. A wheel has none."""
    checkout = Path(__file__).parents[2]
    if not (checkout / ".git").exists():
        origin = json.loads(distribution("fbhelpers").read_text("direct_url.json") or "{}")
        return origin.get("vcs_info", {}).get("commit_id", "unknown")
    command = ["git", "describe", "--always", "--exclude=*", "--abbrev=12", "--dirty=, with changes"]
    try:
        return subprocess.run(command, cwd=checkout, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def name_and_size(table: Table) -> str:
    return f"{table.name}, {len(table):,} rows"


def distinct_tables(tables: Iterable[Table]) -> list[Table]:
    return list({table.fingerprint: table for table in tables}.values())


def with_call(calls: tuple[Call, ...], new: Call) -> tuple[Call, ...]:
    """Add a call. Single runs of one function in a row, as from a loop, count as one call."""
    if calls and len(new.runs) == 1 and new.function != "sweep":
        last = calls[-1]
        if last.function == new.function and last.table is new.table:
            return (*calls[:-1], last._replace(runs=last.runs + new.runs))
    return (*calls, new)


def _data_facts(tables: Sequence[Table]) -> dict[str, str]:
    facts = {}
    for number, table in enumerate(tables, 1):
        item = "data" if number == 1 else f"data {number}"
        facts[item] = ". ".join(filter(None, [name_and_size(table), table.credit]))
        facts[f"{item} fingerprint"] = f"sha256 {table.fingerprint[:16]}"
    return facts


def _is_own_code(value: Any) -> bool:
    return isinstance(value, Named) or is_code(value)


def _settings(runs: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    """List each setting's distinct values. A recipe's field is left out if every run has its default."""
    defaults = vars(Recipe())
    values: dict[str, dict[Any, Any]] = {}
    for run in runs:
        settings = dict(run)
        if "recipe" in settings:
            settings |= vars(settings.pop("recipe"))
        for name, value in settings.items():
            values.setdefault(name, {})[repr(value)] = value
    usual = {name: repr(defaults.get(name)) for name in values}
    return {name: list(found.values()) for name, found in values.items() if list(found) != [usual[name]]}


def _text(value: Any) -> str:
    if _is_own_code(value):
        return label(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(value)


def _run_facts(calls: Sequence[Call], own_code: Iterable[Named]) -> dict[str, str]:
    facts = {}
    code = list(own_code)
    numbers: Counter[str] = Counter()
    for call in calls:
        numbers[call.function] += 1
        item = f"{call.function} {numbers[call.function]}"
        facts[f"{item}: data"] = name_and_size(call.table)
        for name, values in _settings(call.runs).items():
            facts[f"{item}: {name}"] = ", ".join(dict.fromkeys(map(_text, values)))
            code += filter(_is_own_code, values)
    return facts | {f"code of {label(thing)}": version_of(thing) or "not hashed" for thing in code}


def facts_of(tables: Sequence[Table], calls: Sequence[Call], own_code: Iterable[Named]) -> dict[str, str]:
    """Return the rows of a provenance table. `own_code` is code of the user's that no run's settings name."""
    versions = {"version of fbhelpers": __version__, "commit of fbhelpers": package_commit()}
    versions["algorithm version"] = f"v{ALGORITHM_VERSION}"
    versions |= {f"version of {name}": version(name) for name in _LIBRARIES}
    return _data_facts(tables) | _run_facts(calls, own_code) | versions


def has_simulated_epsilon(calls: Sequence[Call]) -> bool:
    """Whether any private run had a seed. Whoever knows the seed can remove the noise."""
    return any(run.get("epsilon") and run.get("seed") is not None for call in calls for run in call.runs)
