"""Classifiers and regressors for benefit and contribution, with 90% intervals."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import ThreadpoolController

from fbhelpers.diagnostics.examples import TARGETS, Examples

COVERAGE = 0.9
# Both targets have long tails, so they are learned as asinh(value / unit): linear below the unit, logarithmic above.
_UNITS = {"benefit": 0.05, "contribution": 0.003}
_FOLDS = 3
_TREES: dict[str, Any] = {
    "max_iter": 120,
    "learning_rate": 0.05,
    "max_leaf_nodes": 15,
    "min_samples_leaf": 30,
    "max_features": 0.3,
    "max_bins": 63,
    "early_stopping": False,
    "random_state": 0,
}


@cache
def thread_pools() -> ThreadpoolController:
    """The work is small, and on a busy machine waiting for a second thread costs far more than it saves."""
    return ThreadpoolController()


@dataclass(frozen=True)
class _Spread:
    """The expected size of the regressor's error, and the multiples of it between which errors fall."""

    size: HistGradientBoostingRegressor
    multiples: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, values: np.ndarray, about: pd.DataFrame) -> "_Spread":
        """From errors on datasets that the regressor had not seen or, with too few of those, on such cohorts."""
        apart = about["dataset" if about["dataset"].nunique() >= _FOLDS else "cohort"]
        regressor = HistGradientBoostingRegressor(**_TREES)
        errors = values - cross_val_predict(regressor, inputs, values, groups=apart, cv=GroupKFold(_FOLDS))
        coarse = _TREES | {
            "loss": "gamma",
            "max_iter": 50,
            "max_leaf_nodes": 6,
            "min_samples_leaf": 100,
            "learning_rate": 0.1,
        }
        size = HistGradientBoostingRegressor(**coarse)
        sizes = abs(errors) + 1e-6
        # The sizes, too, are predicted for rows that their model has not seen. Its own fit would flatter them.
        multiples = errors / cross_val_predict(size, inputs, sizes, groups=apart, cv=GroupKFold(_FOLDS))
        return cls(size.fit(inputs, sizes), np.quantile(multiples, [(1 - COVERAGE) / 2, (1 + COVERAGE) / 2]))

    def offsets(self, inputs: np.ndarray) -> np.ndarray:
        low, high = self.multiples
        return np.outer([min(low, 0), max(high, 0)], self.size.predict(inputs))


@dataclass(frozen=True)
class BenefitModel:
    columns: list[str]
    models: dict[str, tuple[Any, HistGradientBoostingRegressor, _Spread | None]]

    @classmethod
    def fit(cls, examples: Examples, choice: str, intervals: bool = True) -> "BenefitModel":
        columns = examples.columns(choice)
        models = {}
        inputs = examples.measures[columns].to_numpy()
        with thread_pools().limit(limits=1):
            for target in TARGETS:
                values = np.arcsinh(examples.about[target].to_numpy() / _UNITS[target])
                one_sided = len(set(values > 0)) == 1
                classifier = DummyClassifier() if one_sided else HistGradientBoostingClassifier(**_TREES)
                models[target] = (
                    classifier.fit(inputs, values > 0),
                    HistGradientBoostingRegressor(**_TREES).fit(inputs, values),
                    _Spread.fit(inputs, values, examples.about) if intervals else None,
                )
        return cls(columns, models)

    def predict(self, measures: pd.DataFrame) -> pd.DataFrame:
        """For each target: `p_` the chance that it is above 0, its value, and `_low` and `_high` if fitted."""
        inputs = measures[self.columns].to_numpy()
        out = {}
        with thread_pools().limit(limits=1):
            for target, (classifier, regressor, spread) in self.models.items():
                out[f"p_{target}"] = classifier.predict_proba(inputs) @ classifier.classes_
                centre = regressor.predict(inputs)
                low, high = centre + (spread.offsets(inputs) if spread else np.full((2, 1), np.nan))
                for name, values in ((target, centre), (f"{target}_low", low), (f"{target}_high", high)):
                    out[name] = (_UNITS[target] * np.sinh(values)).clip(-1, 1)
        frame = pd.DataFrame(out, measures.index)
        # Alone, a client with one class is always right on its own rows, so it cannot gain.
        one_class = measures["top_share"] == 1
        gains = ["p_benefit", "benefit", "benefit_low", "benefit_high"]
        frame.loc[one_class, gains] = frame.loc[one_class, gains].clip(upper=0)
        return frame
