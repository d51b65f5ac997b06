"""The runs of a sweep. A `RunSpec` specifies one: it is checked before any run trains, and has a key in the store."""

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
from fbhelpers.training.checks import check_training
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.catalogue import distinct_labels, options_of, with_options
from fbhelpers.training.named_recipes import TRAINING_SHARE, TrainingContext, resolve_recipe
from fbhelpers.training.recipe import NOISES, SETTINGS, Recipe
from fbhelpers.training.simulation import Training
from fbhelpers.usercode.naming import Named, label, named

THESIS_EPSILONS = (None, 0.1, 0.2, 0.5, 0.8, 1.0, 1.2, 1.5, 2.0, 10.0, 100.0)
_SWEEP_KEYWORDS = (
    "scenarios epsilons seeds recipe clients delta resample fusions grid variants measures details jobs scheduler "
    "trusted_network progress"
)
_OF_RULE = "fusion."  # begins a keyword that is an option of the fusion rules
T = TypeVar("T")


@dataclass(frozen=True)
class RunSpec:
    scenario: Scenario
    clients: int | None
    seed: int
    epsilon: float | None
    delta: float
    recipe: Recipe
    resample: str | None = None
    rule_name: str = ""  # the fusion rule's, without the options that a grid has given it

    @property
    def rule(self) -> str:
        return self.rule_name or label(self.recipe.fusion)

    def federate(self, table: Table) -> Federation:
        federation = federate(table, self.scenario, self.clients, self.seed)
        if self.resample:
            return resampling.resample(federation, self.resample, self.seed)
        return federation

    def federation_key(self, table: Table) -> str:
        """Return a text that two runs share exactly when they train on the same federation. It is part of the key."""
        scenario = [self.scenario.kind, self.scenario.settings(table)]
        user_scenario = self.scenario.own
        if user_scenario:
            scenario.append(user_scenario.version or str(id(user_scenario.function)))
        return json.dumps([table.fingerprint, scenario, self.clients, self.seed, self.resample], sort_keys=True)

    def key(self, table: Table, *kind: object) -> Key | None:
        """Return the run's key, or None if it cannot be stored. `kind` marks a result other than its `Outcome`."""
        if self.scenario.own and not self.scenario.own.version:
            warn_unstored(self.scenario.own.name)
            return None
        positive = bool(self.recipe.thresholds or self.recipe.statistic_share) and table.positive
        return training_key([self.federation_key(table), positive, *kind], self.recipe, self.epsilon, self.delta)


def _identity(value: Any) -> Any:
    """Return what makes two values on an axis the same. Two pieces of the user's code may share a name."""
    if isinstance(value, Named):
        return value, id(value.thing)
    if isinstance(value, int | float | str):
        return value
    return repr(value)


def checked_axis(name: str, values: Any, check: Callable[[Any], T]) -> list[T]:
    """Check each of the values of one dimension of a grid, and refuse duplicates. A single value needs no list."""
    given = [values]
    if isinstance(values, Iterable) and not isinstance(values, str | Mapping):
        given = list(islice(values, LIMITS["seeds"] + 1))
    if len(given) > LIMITS["seeds"]:
        raise InputError(f"{name} lists over {LIMITS['seeds']:,} values, which is the limit. Give fewer.")
    checked = [check(value) for value in given]
    if not checked:
        raise InputError(f"{name} is empty. Give at least one value.")
    seen = set()
    for as_given, identity in zip(given, map(_identity, checked), strict=True):
        if identity in seen:
            raise InputError(f"{name} lists {as_given!r} twice. Give each value once.")
        seen.add(identity)
    return checked


def _without_cached_hash(scenario: Scenario) -> Scenario:
    """Copy a user's scenario, since one from an earlier sweep has cached the hash that its code had then."""
    if scenario.own is None:
        return scenario
    return replace(scenario, own=replace(scenario.own))


def checked_scenarios(given: Any) -> list[Scenario]:
    scenarios = [_without_cached_hash(scenario) for scenario in checked_axis("scenarios", given, Scenario.parse)]
    if any(scenario.own for scenario in scenarios):
        distinct_labels([scenario.label for scenario in scenarios])
    return scenarios


def _with_options(scenarios: list[Scenario], options: Mapping[str, Any]) -> list[Scenario]:
    """Give each option to the scenarios that take it."""
    for name in options:
        if not any(scenario.takes(name) for scenario in scenarios):
            labels = listing(scenario.label for scenario in scenarios)
            raise InputError(f"None of the scenarios {labels} takes the option {name!r}.")
    result = []
    for scenario in scenarios:
        taken = {name: value for name, value in options.items() if scenario.takes(name)}
        result.append(scenario.with_options(taken))
    return result


def _split_keywords(scenarios: list[Scenario], keywords: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Separate the scenarios' options from the recipe's settings, and refuse any other keyword."""
    option_names = set(OPTIONS)
    for scenario in scenarios:
        if scenario.own:
            option_names.update(name for name in scenario.own.options if name not in SETTINGS)
    for name in keywords.keys() - option_names - set(SETTINGS):
        if name == "client":
            raise InputError("There is no keyword 'client'. Give a number as clients=, or a Dask client as scheduler=.")
        raise unknown("keyword", name, [*_SWEEP_KEYWORDS.split(), *SETTINGS, *sorted(option_names)])
    options = {name: value for name, value in keywords.items() if name in option_names}
    # `noise` is both the recipe's trust model and the strength of the scenario feature-noise.
    noise = options.get("noise")
    if noise in NOISES:
        del options["noise"]
    elif isinstance(noise, str) and not any(char.isdigit() for char in noise):
        raise unknown("noise", noise, NOISES)
    settings = {name: value for name, value in keywords.items() if name not in options}
    return options, settings


def _fusion_settings(fusions: Any, settings: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Return the recipe's settings once for each fusion rule. Rules that share a name are given distinct ones."""
    if fusions is None:
        return [dict(settings)]
    if "fusion" in settings:
        raise InputError("Give fusion for one rule, or fusions for several, but not both.")
    rules = checked_axis("fusions", fusions, lambda rule: rule)
    result = []
    for rule, name in zip(rules, distinct_labels(rules), strict=True):
        if name != label(rule):
            rule = named(rule, name)
        result.append({**settings, "fusion": rule})
    return result


def _with_rule_options(
    settings_per_rule: list[dict[str, Any]], options: Mapping[str, Any], recipe: str | Recipe
) -> list[tuple[str, dict[str, Any]]]:
    """Give each option to the rules that have it. Return each rule's settings, after its name without the options."""
    if not options:
        return [("", settings) for settings in settings_per_rule]
    given = [settings.get("fusion") or getattr(recipe, "fusion", "fedavg") for settings in settings_per_rule]
    rules = [Recipe(fusion=rule).fusion for rule in given]
    known = [option for rule in rules for option in options_of(rule)]
    for name in options.keys() - set(known):
        offered = f"They have {listing(dict.fromkeys(known))}." if known else "They have none."
        raise InputError(f"None of the rules {listing(map(label, rules))} has the option {name!r}. {offered}")
    return [
        (label(rule), settings | {"fusion": with_options(rule, options)})
        for rule, settings in zip(rules, settings_per_rule, strict=True)
    ]


def make_specs(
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
) -> list[RunSpec]:
    """List a sweep's runs in grid order: by scenario, then fusion rule, then ε, then seed."""
    check_table(table)
    scenarios = checked_scenarios(scenarios)
    of_rules = {name.removeprefix(_OF_RULE): keywords.pop(name) for name in list(keywords) if name.startswith(_OF_RULE)}
    options, settings = _split_keywords(scenarios, keywords)
    settings_per_rule = _with_rule_options(_fusion_settings(fusions, settings), of_rules, recipe)
    if resample is not None:
        one_of("resampling method", resample, resampling.METHODS)
    scenarios = _with_options(scenarios, options)
    if clients == "auto":
        clients = usual_clients(table, scenarios)
    simulated_clients = DEFAULT_CLIENTS if clients is None else whole("clients", clients, 1)
    delta = check_delta(delta)
    epsilons = checked_axis("epsilons", epsilons, check_epsilon)
    seeds = checked_axis("seeds", seeds, lambda seed: whole("A seed", seed, 0))
    check_limit("runs", len(scenarios) * len(settings_per_rule) * len(epsilons) * len(seeds), "The grid")

    specs = []
    for scenario, (rule, settings), epsilon in product(scenarios, settings_per_rule, epsilons):
        client_count = None if scenario.kind == "natural" else simulated_clients
        training_share = TRAINING_SHARE * scenario.dealt_share(table)
        situation = TrainingContext(table, client_count or len(table.owners.names), epsilon, delta, training_share)
        resolved = resolve_recipe(recipe, settings, situation)
        specs += [RunSpec(scenario, client_count, seed, epsilon, delta, resolved, resample, rule) for seed in seeds]
    return specs


def federations(
    table: Table, scenarios: Iterable[str], seed: int = 0, clients: int | str | None = None, **options: Any
) -> dict[str, Federation]:
    """Return each scenario's federation, as `fb.sweep` partitions it at this seed with these `clients` and options."""
    specs = make_specs(table, scenarios, [None], [seed], clients=clients, **options)
    return {spec.scenario.label: spec.federate(table) for spec in specs}


class FederationCache:
    """Builds the federation of a run, and caches the last one, since consecutive runs often share it."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._latest: dict[str, Federation] = {}

    def __call__(self, spec: RunSpec) -> Federation:
        federation_key = spec.federation_key(self._table)
        if federation_key not in self._latest:
            self._latest = {federation_key: spec.federate(self._table)}
        return self._latest[federation_key]

    def training(self, spec: RunSpec) -> Training:
        return Training(self(spec), spec.recipe, spec.epsilon, spec.delta, spec.seed)


def check_specs(table: Table, specs: list[RunSpec]) -> None:
    """Raise now any error that training would raise later, by building every federation and every torch model."""
    by_federation = defaultdict(list)
    for spec in specs:
        spec = replace(spec, resample=None)
        by_federation[spec.federation_key(table)].append(spec)
    for sharing in by_federation.values():
        first = sharing[0]
        try:
            federation = first.federate(table)
            for spec in sharing:
                check_training(federation, spec.recipe, spec.epsilon, spec.delta)
        except InputError as error:
            raise InputError(f"Scenario {first.scenario.label!r}: {error}") from None
    torch_recipes = [spec.recipe for spec in specs if not spec.recipe.fused]
    recipe_per_model = {
        (*map(id, recipe.torch_code.values()), str(recipe.model), recipe.device): recipe for recipe in torch_recipes
    }
    for recipe in recipe_per_model.values():
        make_engine(recipe, table, seed=0)
