"""A sweep's cells: checked before any of them trains, and each with the key that it is stored under."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any, TypeVar

from fbhelpers.data import resampling
from fbhelpers.data.federation import Federation, check_table, federate
from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.data.scenarios import DEFAULT_CLIENTS, OPTIONS, Scenario, usual_clients
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, listing, one_of, unknown, whole
from fbhelpers.experiments.keys import Key, training_key, warn_unstored
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.catalogue import distinct_labels
from fbhelpers.training.named_recipes import TRAINING_SHARE, Situation, resolve_recipe
from fbhelpers.training.recipe import NOISES, SETTINGS, Recipe
from fbhelpers.training.simulation import Training, check_training
from fbhelpers.usercode.naming import Named, label, named

THESIS_EPSILONS = (None, 0.1, 0.2, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0, 10.0, 100.0)
_OWN_KEYWORDS = (
    "scenarios epsilons seeds recipe clients delta resample fusions grid variants measures details jobs scheduler "
    "trusted_network progress"
)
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
        if own := self.scenario.own:
            scenario.append(own.version or str(id(own.function)))
        return json.dumps([table.fingerprint, scenario, self.clients, self.seed, self.resample], sort_keys=True)

    def key(self, table: Table, *kind: object) -> Key | None:
        """`kind` marks a result other than the run's `Outcome`."""
        if self.scenario.own and not self.scenario.own.version:
            warn_unstored(self.scenario.own.name)
            return None
        positive = bool(self.recipe.thresholds or self.recipe.statistic_share) and table.positive
        return training_key([self.division(table), positive, *kind], self.recipe, self.epsilon, self.delta)


def checked_axis(name: str, values: Any, check: Callable[[Any], T]) -> list[T]:
    many = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    given = list(islice(values, LIMITS["seeds"] + 1)) if many else [values]
    if len(given) > LIMITS["seeds"]:
        raise InputError(f"{name} lists over {LIMITS['seeds']:,} values, which is the limit. Give fewer.")
    checked = [check(value) for value in given]
    if not checked:
        raise InputError(f"{name} is empty. Give at least one value.")
    seen = set()
    for as_given, value in zip(given, checked, strict=True):
        plain = value if isinstance(value, int | float | str) else repr(value)
        if (key := (plain, id(value.thing)) if isinstance(value, Named) else plain) in seen:
            raise InputError(f"{name} lists {as_given!r} twice. Give each value once.")
        seen.add(key)
    return checked


def _hashed_anew(scenario: Scenario) -> Scenario:
    """A scenario that is taken from an earlier sweep remembers the hash that its code had then."""
    if scenario.own is None:
        return scenario
    return replace(scenario, own=replace(scenario.own))


def checked_scenarios(given: Any) -> list[Scenario]:
    scenarios = [_hashed_anew(scenario) for scenario in checked_axis("scenarios", given, Scenario.parse)]
    if any(one.own for one in scenarios):
        distinct_labels([one.label for one in scenarios])
    return scenarios


def _with_options(scenarios: list[Scenario], options: Mapping[str, Any]) -> list[Scenario]:
    """Each option goes to the scenarios that take it."""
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
    clients: int | str | None = None,
    delta: float = 1e-5,
    resample: str | None = None,
    fusions: Any = None,
    **keywords: Any,
) -> list[Cell]:
    """The cells in grid order: by scenario, then fusion rule, then ε, then seed."""
    check_table(table)
    parsed = checked_scenarios(scenarios)
    known = OPTIONS | {name for one in parsed if one.own for name in one.own.options if name not in SETTINGS}
    for name in keywords.keys() - known - set(SETTINGS):
        if name == "client":
            raise InputError("There is no keyword 'client'. Give a number as clients=, or a Dask client as scheduler=.")
        raise unknown("keyword", name, [*_OWN_KEYWORDS.split(), *SETTINGS, *sorted(known)])
    options = {name: value for name, value in keywords.items() if name in known}
    if options.get("noise") in NOISES:  # any other is that of the scenario feature-noise
        del options["noise"]
    elif isinstance(options.get("noise"), str) and not any(char.isdigit() for char in options["noise"]):
        raise unknown("noise", options["noise"], NOISES)
    settings = {name: value for name, value in keywords.items() if name not in options}
    rules = [dict[str, Any]()]
    if fusions is not None:
        if "fusion" in settings:
            raise InputError("Give fusion for one rule, or fusions for several, but not both.")
        given = checked_axis("fusions", fusions, lambda rule: rule)
        pairs = zip(given, distinct_labels(given), strict=True)
        rules = [{"fusion": rule if name == label(rule) else named(rule, name)} for rule, name in pairs]
    if resample is not None:
        one_of("resampling method", resample, resampling.METHODS)
    parsed = _with_options(parsed, options)
    if clients == "auto":
        clients = usual_clients(table, parsed)
    simulated = DEFAULT_CLIENTS if clients is None else whole("clients", clients, 1)
    cells = []
    delta = check_delta(delta)
    budgets = checked_axis("epsilons", epsilons, check_epsilon)
    seeds = checked_axis("seeds", seeds, lambda seed: whole("A seed", seed, 0))
    check_limit("runs", len(parsed) * len(rules) * len(budgets) * len(seeds), "The grid")
    for scenario, rule, epsilon in product(parsed, rules, budgets):
        count = None if scenario.kind == "natural" else simulated
        share = TRAINING_SHARE * scenario.dealt_share(table)
        situation = Situation(table, count or len(table.owners.names), epsilon, delta, share)
        fitted = resolve_recipe(recipe, settings | rule, situation)
        cells += [Cell(scenario, count, seed, epsilon, delta, fitted, resample) for seed in seeds]
    return cells


def federations(
    table: Table, scenarios: Iterable[str], seed: int = 0, clients: int | str | None = None, **options: Any
) -> dict[str, Federation]:
    """Each scenario's federation, as `fb.sweep` deals it at this seed with the same `clients` and options."""
    cells = make_cells(table, scenarios, [None], [seed], clients=clients, **options)
    return {cell.scenario.label: cell.federate(table) for cell in cells}


class Dealer:
    """Deals cells' federations, and keeps the last one, since neighbouring cells often share it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._latest: dict[str, Federation] = {}

    def __call__(self, cell: Cell) -> Federation:
        if (division := cell.division(self._table)) not in self._latest:
            self._latest = {division: cell.federate(self._table)}
        return self._latest[division]

    def training(self, cell: Cell) -> Training:
        return Training(self(cell), cell.recipe, cell.epsilon, cell.delta, cell.seed)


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
    for recipe in {
        (id(cell.recipe.model), cell.recipe.device): cell.recipe for cell in cells if not cell.recipe.fused
    }.values():
        make_engine(recipe, table, seed=0)
