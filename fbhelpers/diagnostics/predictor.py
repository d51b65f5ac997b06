"""A distribution for each client's value, from which its size, its chance of being above 0 and an interval follow."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import ThreadpoolController

from fbhelpers.diagnostics.examples import Examples
from fbhelpers.metrics.confusion import SMALL

COVERAGE = 0.9
# The targets have long tails, so they are learned as asinh(value / unit): linear below the unit, logarithmic above.
_UNITS = {"gain": 0.003, "benefit": 0.003, "contribution": 0.0005}
_FOLDS = 3
_TREES: dict[str, Any] = {
    "max_iter": 150,
    "learning_rate": 0.05,
    "max_leaf_nodes": 15,
    "min_samples_leaf": 30,
    "max_features": 0.3,
    "max_bins": 63,
    "early_stopping": False,
    "random_state": 0,
}
_COARSE = {"loss": "gamma", "max_iter": 50, "max_leaf_nodes": 6, "min_samples_leaf": 100, "learning_rate": 0.1}
_LEVELS = np.linspace(0.005, 0.995, 199)


@cache
def thread_pools() -> ThreadpoolController:
    """The work is small, and on a busy machine waiting for a second thread costs far more than it saves."""
    return ThreadpoolController()


@dataclass(frozen=True)
class _Spread:
    """The expected size of the regressor's error, and the errors' quantiles as multiples of it. Their median is 0."""

    size: HistGradientBoostingRegressor
    multiples: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, values: np.ndarray, about: pd.DataFrame) -> "_Spread":
        """From errors on datasets that the regressor had not seen or, with too few of those, on such cohorts."""
        apart = about["dataset" if about["dataset"].nunique() >= _FOLDS else "cohort"]
        regressor = HistGradientBoostingRegressor(**_TREES)
        errors = values - cross_val_predict(regressor, inputs, values, groups=apart, cv=GroupKFold(_FOLDS))
        size = HistGradientBoostingRegressor(**_TREES | _COARSE)
        sizes = abs(errors) + 1e-6
        # The sizes, too, are predicted for rows that their model has not seen. Its own fit would flatter them.
        multiples = errors / cross_val_predict(size, inputs, sizes, groups=apart, cv=GroupKFold(_FOLDS))
        return cls(size.fit(inputs, sizes), np.quantile(multiples, _LEVELS) - np.median(multiples))

    def around(self, centre: np.ndarray, inputs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chance of a value above 0, and the interval's two ends."""
        size = self.size.predict(inputs)
        ends = np.interp([(1 - COVERAGE) / 2, (1 + COVERAGE) / 2], _LEVELS, self.multiples)
        return 1 - np.interp(-centre / size, self.multiples, _LEVELS), centre + np.outer(ends, size)


@dataclass(frozen=True)
class BenefitModel:
    columns: list[str]
    models: dict[str, tuple[HistGradientBoostingRegressor, _Spread | None]]

    @classmethod
    def fit(cls, examples: Examples, choice: str, intervals: bool = True) -> "BenefitModel":
        """Without `intervals` it is quicker, and the chances are only in the right order and on the right side of ½."""
        columns = examples.columns(choice)
        models = {}
        with thread_pools().limit(limits=1):
            for target in examples.targets:
                known = examples[examples.about[target].notna()]
                inputs = known.measures[columns].to_numpy()
                values = np.arcsinh(known.about[target].to_numpy() / _UNITS[target])
                models[target] = (
                    HistGradientBoostingRegressor(**_TREES).fit(inputs, values),
                    _Spread.fit(inputs, values, known.about) if intervals else None,
                )
        return cls(columns, models)

    def predict(self, measures: pd.DataFrame) -> pd.DataFrame:
        """For each target: `p_` the chance that it is above 0, its median, and `_low` and `_high` if fitted."""
        inputs = measures[self.columns].to_numpy()
        out = {}
        with thread_pools().limit(limits=1):
            for target, (regressor, spread) in self.models.items():
                centre = regressor.predict(inputs)
                unspread = (1 + np.tanh(centre)) / 2, np.full((2, len(centre)), np.nan)
                out[f"p_{target}"], (low, high) = spread.around(centre, inputs) if spread else unspread
                for name, values in ((target, centre), (f"{target}_low", low), (f"{target}_high", high)):
                    out[name] = (_UNITS[target] * np.sinh(values)).clip(-1, 1)
        frame = pd.DataFrame(out, measures.index)
        # With one class a client has no AUC. And alone it is always right, unless its few rows missed the others.
        one_class = measures["top_share"] == 1
        frame.loc[one_class, frame.columns.str.contains("gain")] = np.nan
        surely = one_class & (measures["rows"] >= np.log(SMALL)), frame.columns.str.contains("benefit")
        frame.loc[surely] = frame.loc[surely].clip(upper=0)
        return frame
