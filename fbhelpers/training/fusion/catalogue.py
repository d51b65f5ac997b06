"""Fusion rules by name."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fbhelpers.data.inline import name_and_options
from fbhelpers.errors import InputError, unknown
from fbhelpers.training.fusion.averaging import FedAdam, FedAvg, FedProx, FedYogi, QFedAvg
from fbhelpers.training.fusion.heterogeneous import FairFed, FedNova, RatioLoss, Scaffold
from fbhelpers.training.fusion.interface import Fusion, Updates
from fbhelpers.training.fusion.personal import FedAvgPlus, FedCoMedPlus, FedGeoMedPlus
from fbhelpers.training.fusion.robust import Krum, Median, MultiKrum, TrimmedMean, Zeno
from fbhelpers.usercode.hashing import as_made
from fbhelpers.usercode.naming import Named, call_user_code, is_code, label, unnamed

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


def _folded(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.casefold())


_BY_FOLDED = {_folded(name): kind for name, kind in RULES.items()} | {"fedavg+": FedAvgPlus}


@dataclass(frozen=True)
class _Function(Fusion):
    function: Callable[[Updates], np.ndarray]

    def fuse(self, updates: Updates) -> np.ndarray:
        return self.function(updates)


def resolve_fusion(rule: Any) -> Fusion:
    """The rule that a name such as "krum(f=2)" stands for, or the user's own."""
    rule = unnamed(rule)
    if isinstance(rule, type):
        raise InputError(f"fusion is the class {rule.__name__}. Give an instance of it: {rule.__name__}().")
    if isinstance(rule, Fusion):
        if type(rule).fuse is Fusion.fuse:
            raise InputError(f"The fusion rule {type(rule).__name__} has no method fuse(self, updates). Write one.")
        return rule
    if callable(rule):
        return _Function(rule)
    if isinstance(rule, list | tuple):
        raise InputError(f"fusion must be one rule, but is {rule!r}. To compare several, use fb.sweep's fusions.")
    name, options = name_and_options(rule, "krum(f=2)")
    if (kind := _BY_FOLDED.get(_folded(name))) is None:
        raise InputError(f"{unknown('fusion rule', name or rule, RULES)} Your own goes as in 'rules.py:MyRule'.")
    for option in options:
        if option not in (own := [field.name for field in fields(kind)]):
            raise unknown(f"option of {name},", option, own)
    return kind(**options)


def is_built_in(rule: Any) -> bool:
    return isinstance(rule, str) and not isinstance(rule, Named)


def the_rule(rule: Any) -> str:
    """To start a message with."""
    return f"The fusion rule {label(rule)!r}"


def check_rule(rule: Any, clients: int) -> None:
    if is_built_in(rule):
        resolve_fusion(rule).check(clients)
    else:
        call_user_code(the_rule(rule), resolve_fusion(rule).check, clients)


def caution_of(rule: Any, clients: int) -> str:
    return call_user_code(the_rule(rule), resolve_fusion(rule).caution, clients)


def distinct_labels(rules: Sequence[Any]) -> list[str]:
    """Objects of one class are told apart by the settings in which they differ."""
    names = list(map(label, rules))
    things = map(unnamed, rules)
    settings = [as_made(one) if is_code(one) else {} for one in things]
    labels = []
    for name, own in zip(names, settings, strict=True):
        alike = [other for same, other in zip(names, settings, strict=True) if same == name]
        differing = [
            f"{key}={own[key]}"
            for key in own
            if key[0] != "_" and any(repr(one.get(key)) != repr(own[key]) for one in alike)
        ]
        labels.append(f"{name}({', '.join(differing)})" if differing else name)
    if twice := [name for name, count in Counter(labels).items() if count > 1]:
        raise InputError(f"Two of your own have the same name, {twice[0]!r}. Give each its own with fb.named.")
    return labels
