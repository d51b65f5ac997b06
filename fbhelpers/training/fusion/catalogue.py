"""Fusion rules by name."""

import inspect
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fbhelpers.data.inline import name_and_options
from fbhelpers.errors import InputError, listing, unknown
from fbhelpers.training.fusion.averaging import FedAdam, FedAvg, FedProx, FedYogi, QFedAvg
from fbhelpers.training.fusion.heterogeneous import FairFed, FedNova, RatioLoss, Scaffold
from fbhelpers.training.fusion.interface import Fusion, Updates
from fbhelpers.training.fusion.personal import FedAvgPlus, FedCoMedPlus, FedGeoMedPlus
from fbhelpers.training.fusion.robust import Krum, Median, MultiKrum, TrimmedMean, Zeno
from fbhelpers.usercode.hashing import original_attributes
from fbhelpers.usercode.naming import Named, call_user_code, is_code, label, named, unnamed

RULES: dict[str, Any] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "fedyogi": FedYogi,
    "scaffold": Scaffold,
    "fednova": FedNova,
    "q-fedavg": QFedAvg,
    "fairfed": FairFed,
    "ratio-loss": RatioLoss,
    "fed+": FedAvgPlus,
    "fedgeomed+": FedGeoMedPlus,
    "fedcomed+": FedCoMedPlus,
    "median": Median,
    "trimmed-mean": TrimmedMean,
    "krum": Krum,
    "multi-krum": MultiKrum,
    "zeno": Zeno,
}
Rule = str | Fusion | Callable[[Updates], np.ndarray]


def _normalised(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


_BY_NORMALISED_NAME = {_normalised(name): rule for name, rule in RULES.items()} | {"fedavg+": FedAvgPlus}


@dataclass(frozen=True)
class _FunctionRule(Fusion):
    function: Callable[[Updates], np.ndarray]

    def fuse(self, updates: Updates) -> np.ndarray:
        return self.function(updates)


def resolve_fusion(rule: Any) -> Fusion:
    """Return the rule that a name such as "krum(f=2)" stands for, or the user's own."""
    rule = unnamed(rule)
    if isinstance(rule, type):
        raise InputError(f"fusion is the class {rule.__name__}. Give an instance of it: {rule.__name__}().")
    if isinstance(rule, Fusion):
        if type(rule).fuse is Fusion.fuse:
            raise InputError(f"The fusion rule {type(rule).__name__} has no method fuse(self, updates). Write one.")
        return rule
    if callable(rule):
        return _FunctionRule(rule)
    if isinstance(rule, list | tuple):
        raise InputError(f"fusion must be one rule, but is {rule!r}. To compare several, use fb.sweep's fusions.")
    name, options = name_and_options(rule, "krum(f=2)")
    rule_class = _BY_NORMALISED_NAME.get(_normalised(name))
    if rule_class is None:
        raise InputError(f"{unknown('fusion rule', name or rule, RULES)} Your own goes as in 'rules.py:MyRule'.")
    known_options = [field.name for field in fields(rule_class)]
    for option in options:
        if option not in known_options:
            raise unknown(f"option of {name},", option, known_options)
    return rule_class(**options)


def options_of(rule: Any) -> list[str]:
    """List the options that a rule has: its fields or attributes, or a function's further arguments."""
    fusion = resolve_fusion(rule)
    if isinstance(fusion, _FunctionRule):
        return list(inspect.signature(fusion.function).parameters)[1:]
    return [name for name in vars(fusion) if not name.startswith("_")]


def with_options(rule: Any, options: Mapping[str, Any]) -> Any:
    """Return a copy of the rule with those of these options that it has."""
    options = {name: value for name, value in options.items() if name in options_of(rule)}
    if not options:
        return rule
    if is_built_in(rule):
        name, given = name_and_options(rule, "krum(f=2)")
        if given.keys() & options.keys():
            raise InputError(
                f"The rule {rule!r} sets {listing(given.keys() & options.keys())} itself. Take it out there."
            )
        return f"{name}({', '.join(f'{option}={value}' for option, value in (given | options).items())})"
    own = unnamed(rule)
    if not isinstance(own, Fusion):
        changed: Any = partial(own, **options)
    elif is_dataclass(own):
        changed = call_user_code(describe_rule(rule), replace, own, **options)
    else:  # its constructor may derive other attributes from these
        arguments = {name: vars(own)[name] for name in inspect.signature(type(own)).parameters if name in vars(own)}
        changed = call_user_code(describe_rule(rule), type(own), **arguments | options)
    return named(changed, label(rule))


def is_built_in(rule: Any) -> bool:
    return isinstance(rule, str) and not isinstance(rule, Named)


def describe_rule(rule: Any) -> str:
    """Return the words that start an error message about this rule."""
    return f"The fusion rule {label(rule)!r}"


def check_rule(rule: Any, clients: int) -> None:
    if is_built_in(rule):
        resolve_fusion(rule).check(clients)
    else:
        call_user_code(describe_rule(rule), resolve_fusion(rule).check, clients)


def caution_of(rule: Any, clients: int) -> str:
    return call_user_code(describe_rule(rule), resolve_fusion(rule).caution, clients)


def _differing_settings(settings: dict[str, Any], others: list[dict[str, Any]]) -> list[str]:
    """Return "name=value" for each public setting that is not the same in all the others."""
    differing = []
    for name, value in settings.items():
        if not name.startswith("_") and any(repr(other.get(name)) != repr(value) for other in others):
            differing.append(f"{name}={value}")
    return differing


def distinct_labels(rules: Sequence[Any]) -> list[str]:
    """Return a label for each rule. Rules of the same name are told apart by the settings in which they differ."""
    names = list(map(label, rules))
    all_settings = [original_attributes(rule) if is_code(rule) else {} for rule in map(unnamed, rules)]
    settings_by_name = defaultdict(list)
    for name, settings in zip(names, all_settings, strict=True):
        settings_by_name[name].append(settings)
    labels = []
    for name, settings in zip(names, all_settings, strict=True):
        differing = _differing_settings(settings, settings_by_name[name])
        labels.append(f"{name}({', '.join(differing)})" if differing else name)
    for name, count in Counter(labels).items():
        if count > 1:
            raise InputError(f"Two of your own have the same name, {name!r}. Give each its own with fb.named.")
    return labels


def may_read_rows(rule: Any) -> bool:
    """Whether the rule may read the validation rows, as Zeno, Ratio Loss and any of the user's own do."""
    return not is_built_in(rule) or isinstance(resolve_fusion(rule), Zeno | RatioLoss)
