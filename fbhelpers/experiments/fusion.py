"""The grids of the fusion chapter."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import pandas as pd

from fbhelpers.analysis import robustness
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.study import Study
from fbhelpers.training.fusion.catalogue import fusion_label, resolve_fusion
from fbhelpers.training.recipe import Recipe

FAULTS = {"flip": "flipped labels", "reverse": "reversed updates", "scale": "scaled updates"}
_FEWEST_ROWS = 20  # of the table, for each client of a crowd
CROWD_PARTICIPATION = 0.25
T = TypeVar("T")


def _per_cell(table: Table, cells: list[Cell], measure: Callable[[Federation], T]) -> list[T]:
    """The measure of each cell's federation. One that several cells share is dealt once."""
    examples = {cell.division(table): cell for cell in cells}
    found = {division: measure(cell.federate(table)) for division, cell in examples.items()}
    return [found[cell.division(table)] for cell in cells]


def _shortened(parameters: Parameters) -> Parameters:
    """Fewer rounds. The thesis recipe makes up for it with longer steps, and the tuned one adapts by itself."""
    rounds = -(-(parameters.rounds or Recipe.rounds) // parameters.shorten)
    rate = parameters.learning_rate
    if rate is None and parameters.recipe == "thesis":
        rate = round(Recipe.learning_rate * parameters.shorten, 6)
    return parameters.but(rounds=rounds, learning_rate=rate, evaluate_every=rounds)


def rule_cells(parameters: Parameters, table: Table) -> tuple[list[Cell], list[str]]:
    """Every rule with and without each fault, under record-level DP; and why any rule is left out."""
    scenarios = parameters.scenarios or [parameters.main_scenario(table), "non-iid-100"]
    base = _shortened(parameters).but(scenarios=scenarios, unit="record", fusion=None, faulty=None, fault=None)
    plain = base.cells(table, parameters.with_and_without_dp)
    holders = _per_cell(table, plain, lambda federation: int((federation.sizes > 0).sum()))
    rules, notes = [], []
    for name in dict.fromkeys([robustness.BASELINE, *parameters.fusions]):
        rule = resolve_fusion(name)
        try:
            rule.check(min(holders))
            rules.append(name)
        except InputError as error:
            notes.append(f"{name} is left out. {error}")
    cells = []
    for cell, count in zip(plain, holders, strict=True):
        faulty = min(parameters.faulty or max(1, count // 5), count)
        kinds = [parameters.fault] if parameters.fault else ["flip", "reverse"]
        for recipe in [cell.recipe, *(replace(cell.recipe, faulty=faulty, fault=kind) for kind in kinds)]:
            cells += [replace(cell, recipe=replace(recipe, fusion=name)) for name in rules]
    return cells, notes


def with_rules(study: Study) -> Study:
    """Adds the columns `fusion` and `fault`."""
    recipes = [cell.recipe for cell in study.cells]
    faults = [FAULTS[one.fault] if one.faulty else robustness.CLEAN for one in recipes]
    return study.labelled(fusion=[fusion_label(one.fusion) for one in recipes], fault=faults)


def rule_scores(study: Study) -> pd.DataFrame:
    shares = _per_cell(study.table, study.cells, robustness.minority_shares)
    return robustness.scores(study.keys, study.outcomes, shares, study.table)


def crowd_cells(parameters: Parameters, table: Table) -> list[Cell]:
    """The table dealt to ever more clients, of which some take part in each round: no DP, and ε for either unit."""
    counts = sorted({min(count, max(2, len(table) // _FEWEST_ROWS)) for count in parameters.crowds})
    base = parameters.with_recipe("tuned").but(
        scenarios=["iid"], participation=parameters.participation or CROWD_PARTICIPATION
    )
    settings = [("record", None), *((unit, parameters.remedy_epsilon) for unit in ("record", "client"))]
    return [
        cell
        for count in counts
        for unit, epsilon in settings[: 3 if parameters.remedy_epsilon else 1]
        for cell in base.but(clients=count, unit=unit).cells(table, [epsilon])
    ]


def with_crowds(study: Study) -> Study:
    """Adds the columns `clients` and `protects`."""
    units = [f"ε = {cell.epsilon:g} per {cell.recipe.unit}" if cell.epsilon else "no DP" for cell in study.cells]
    return study.labelled(clients=[cell.clients for cell in study.cells], protects=units)
