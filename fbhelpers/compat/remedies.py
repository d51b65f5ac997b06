"""Chapter 7's calls in version 0.1."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fbhelpers.chapters.remedies import analysis, findings
from fbhelpers.chapters.remedies import files as written
from fbhelpers.chapters.remedies.analysis import REMEDIES, THESIS, TUNED, Choice, ComparedGroups
from fbhelpers.compat.parameters import Parameters, run_named
from fbhelpers.data.table import Table
from fbhelpers.running.grid import Cell
from fbhelpers.running.runs import Runs
from fbhelpers.training.outcome import Outcome


def _cells(parameters: Parameters, table: Table, remedy: str) -> list[Cell]:
    clients = parameters.cells(table, [None])[0].clients or parameters.clients
    recipe = parameters.with_recipe("thesis" if remedy == THESIS else "tuned")
    return recipe.but(scenarios=[parameters.main_scenario(table)], clients=clients, **REMEDIES.get(remedy, {})).cells(
        table
    )


def _chosen(parameters: Parameters, table: Table, choice: Choice) -> Cell:
    return next(
        cell for cell in _cells(parameters, table, choice.remedy) if (cell.epsilon or float("inf")) == choice.epsilon
    )


def run_remedies(parameters: Parameters, table: Table) -> Runs:
    usable = [name for name, own in REMEDIES.items() if table.group or not own.keys() & {"group_weights", "thresholds"}]
    grid = {name: _cells(parameters, table, name) for name in [THESIS, TUNED, *usable]}
    return run_named(grid, "remedy", table, parameters.workers)


def scores(keys: pd.DataFrame, outcomes: Sequence[Outcome], table: Table, sides: ComparedGroups | None) -> pd.DataFrame:
    runs = Runs(table, [], list(outcomes), pooled=True)
    vars(runs)["keys"] = keys
    return analysis.remedy_scores(runs, sides)


def write_recipe(parameters: Parameters, table: Table, choice: Choice, path: Path, about: str) -> None:
    name = "thesis" if choice.remedy == THESIS else "tuned"
    written.write_recipe(parameters, name, _chosen(parameters, table, choice), path, about)


def write_model(parameters: Parameters, table: Table, choice: Choice, path: Path) -> tuple[float, int]:
    return written.save_run(_chosen(parameters, table, choice), table, path)


def check(choice: Choice, tested: pd.DataFrame, called: dict[str, str]) -> str:
    return findings.check(choice, tested)


def tuning(tested: pd.DataFrame, rounds: int) -> str:
    return findings.tuning(tested)
