"""A sweep's cells: checked before any of them trains, and each with the key that it is stored under."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, TypeVar

from fbhelpers.data import resampling
from fbhelpers.data.federation import DEFAULT_CLIENTS, Federation, check_table, federate
from fbhelpers.data.scenarios import OPTIONS, Scenario
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, listing, one_of, unknown, whole
from fbhelpers.experiments.stored import training_key
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.training.cookbook import Situation, resolve_recipe
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.catalogue import fusion_label
from fbhelpers.training.loop import check_training
from fbhelpers.training.recipe import SETTINGS, Recipe

THESIS_EPSILONS = (None, 0.1, 0.2, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0, 10.0, 100.0)
T = TypeVar("T")


@dataclass(frozen=True)
class Cell:
    scenario: Scenario
    clients: int | None
    seed: int
    epsilon: float | None
    delta: float
    recipe: Recipe
    resample: str | None = None

    def federate(self, table: Table) -> Federation:
        federation = federate(table, self.scenario, self.clients, self.seed)
        return resampling.resample(federation, self.resample, self.seed) if self.resample else federation

    def division(self, table: Table) -> str:
        """Text that is the same for two cells exactly when they train on the same federation."""
        scenario = [self.scenario.kind, self.scenario.settings(table)]
        return json.dumps([table.fingerprint, scenario, self.clients, self.seed, self.resample], sort_keys=True)

    def key(self, table: Table) -> str | None:
        return training_key(
            [self.division(table), self.recipe.thresholds and table.positive], self.recipe, self.epsilon, self.delta
        )


def _axis(name: str, values: Any, check: Callable[[Any], T]) -> list[T]:
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    given = list(values) if many else [values]
    checked = [check(value) for value in given]
    if not checked:
        raise InputError(f"{name} is empty. Give at least one value.")
    for index, value in enumerate(checked):
        if value in checked[:index]:
            raise InputError(f"{name} lists {given[index]!r} twice. Give each value once.")
    return checked


def _scenarios(given: Any, options: Mapping[str, Any]) -> list[Scenario]:
    """Each option goes to the scenarios that take it."""
    scenarios = _axis("scenarios", given, lambda one: one if isinstance(one, Scenario) else Scenario.parse(one))
    for name in options:
        if not any(scenario.takes(name) for scenario in scenarios):
            raise InputError(f"None of the scenarios {listing(s.label for s in scenarios)} takes the option {name!r}.")
    return [one.with_options({name: value for name, value in options.items() if one.takes(name)}) for one in scenarios]


def make_cells(
    table: Table,
    scenarios: Any,
    epsilons: Any,
    seeds: Any,
    *,
    recipe: str | Recipe = "thesis",
    clients: int | None = None,
    delta: float = 1e-5,
    resample: str | None = None,
    fusions: Any = None,
    **keywords: Any,
) -> list[Cell]:
    """The cells in grid order: by scenario, then fusion rule, then ε, then seed."""
    check_table(table)
    for name in keywords.keys() - OPTIONS - set(SETTINGS):
        own = [
            "scenarios",
            "epsilons",
            "seeds",
            "recipe",
            "clients",
            "delta",
            "resample",
            "fusions",
            "jobs",
            "scheduler",
            "progress",
        ]
        if name == "client":
            raise InputError("There is no keyword 'client'. Give a number as clients=, or a Dask client as scheduler=.")
        raise unknown("keyword", name, [*own, *SETTINGS, *sorted(OPTIONS)])
    settings, rules = {name: value for name, value in keywords.items() if name in SETTINGS}, [dict[str, Any]()]
    if fusions is not None:
        if "fusion" in settings:
            raise InputError("Give fusion for one rule, or fusions for several, but not both.")
        rules = [{"fusion": rule} for rule in _axis("fusions", fusions, lambda rule: rule)]
        if len({fusion_label(rule["fusion"]) for rule in rules}) < len(rules):
            raise InputError("Two of your own fusion rules have the same name. Give each its own __name__.")
    if resample is not None:
        one_of("resampling method", resample, resampling.METHODS)
    simulated = DEFAULT_CLIENTS if clients is None else whole("clients", clients, 1)
    cells, delta = [], check_delta(delta)
    for scenario, rule, epsilon, seed in product(
        _scenarios(scenarios, {name: value for name, value in keywords.items() if name in OPTIONS}),
        rules,
        _axis("epsilons", epsilons, check_epsilon),
        _axis("seeds", seeds, lambda seed: whole("A seed", seed, 0)),
    ):
        count = None if scenario.kind == "natural" else simulated
        fitted = resolve_recipe(
            recipe, settings | rule, Situation(table, count or len(table.owners.names), epsilon, delta)
        )
        cells.append(Cell(scenario, count, seed, epsilon, delta, fitted, resample))
    return cells


def check_cells(table: Table, cells: list[Cell]) -> None:
    """Raise now what training these cells would raise later: deal every federation, and build the model."""
    alike = defaultdict(list)
    for cell in (replace(cell, resample=None) for cell in cells):
        alike[cell.division(table)].append(cell)
    for same in alike.values():
        try:
            federation = same[0].federate(table)
            for cell in same:
                check_training(federation, cell.recipe, cell.epsilon, cell.delta)
        except InputError as error:
            raise InputError(f"Scenario {same[0].scenario.label!r}: {error}") from None
    if cells and not cells[0].recipe.fused:
        make_engine(cells[0].recipe, table, seed=0)
