"""Fusion rules by name."""

import re
from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from fbhelpers.data.inline import name_and_options
from fbhelpers.errors import InputError, unknown
from fbhelpers.training.fusion.averaging import FedAdam, FedAvg, FedProx, QFedAvg
from fbhelpers.training.fusion.interface import Fusion, Updates
from fbhelpers.training.fusion.personal import FedAvgPlus, FedCoMedPlus, FedGeoMedPlus
from fbhelpers.training.fusion.robust import Krum, Median, MultiKrum, TrimmedMean, Zeno

RULES: dict[str, Any] = {
    "fedavg": FedAvg,
    "fedprox": FedProx,
    "fedadam": FedAdam,
    "q-fedavg": QFedAvg,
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
        raise unknown("fusion rule", name or rule, RULES)
    for option in options:
        if option not in (own := [field.name for field in fields(kind)]):
            raise unknown(f"option of {name},", option, own)
    return kind(**options)


def fusion_label(rule: Any) -> str:
    return rule if isinstance(rule, str) else getattr(rule, "__name__", type(rule).__name__)
