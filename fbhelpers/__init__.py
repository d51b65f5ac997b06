"""Data bias, fairness and differential privacy in federated learning.

>>> import fbhelpers as fb
>>> federation = fb.federate(fb.load("adult"), "non-iid-70", clients=10, seed=0)
>>> run = fb.train(federation, "thesis", epsilon=1.0, rounds=20)
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from fbhelpers.errors import InputError
from fbhelpers.version import __version__

if TYPE_CHECKING:
    from fbhelpers.analysis.drift.monitoring import monitor
    from fbhelpers.analysis.drift.watching import Monitor
    from fbhelpers.analysis.imbalance import imbalance
    from fbhelpers.analysis.pdfl.diagnosis import diagnose
    from fbhelpers.data.federation import Federation, federate
    from fbhelpers.data.loading import load
    from fbhelpers.data.resampling import resample
    from fbhelpers.data.table import Table
    from fbhelpers.experiments.cohorts import cohorts
    from fbhelpers.experiments.sweep import sweep
    from fbhelpers.experiments.valuation import valuate
    from fbhelpers.training.fusion.interface import Brief, Fusion, Updates
    from fbhelpers.training.predictor import Predictor
    from fbhelpers.training.recipe import Recipe
    from fbhelpers.training.run import Run, train

__all__ = [
    "Brief",
    "Federation",
    "Fusion",
    "InputError",
    "Monitor",
    "Predictor",
    "Recipe",
    "Run",
    "Table",
    "Updates",
    "__version__",
    "cohorts",
    "diagnose",
    "federate",
    "imbalance",
    "load",
    "monitor",
    "resample",
    "sweep",
    "train",
    "valuate",
]

# Each name is imported on first use, which keeps `import fbhelpers` quick.
_HOMES = {
    "Brief": "training.fusion.interface",
    "Federation": "data.federation",
    "Fusion": "training.fusion.interface",
    "Monitor": "analysis.drift.watching",
    "Predictor": "training.predictor",
    "Recipe": "training.recipe",
    "Run": "training.run",
    "Table": "data.table",
    "Updates": "training.fusion.interface",
    "cohorts": "experiments.cohorts",
    "diagnose": "analysis.pdfl.diagnosis",
    "federate": "data.federation",
    "imbalance": "analysis.imbalance",
    "load": "data.loading",
    "monitor": "analysis.drift.monitoring",
    "resample": "data.resampling",
    "sweep": "experiments.sweep",
    "train": "training.run",
    "valuate": "experiments.valuation",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fbhelpers' has no attribute {name!r}")
    return getattr(import_module(f"fbhelpers.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
