"""Predict a distribution for each client's value, and from it a median, an interval and the chance of a gain."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import joblib
import numpy as np
import pandas as pd
import sklearn
from scipy.stats import rankdata
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.model_selection import GroupKFold, cross_val_predict
from threadpoolctl import ThreadpoolController

from fbhelpers.analyses.pdfl.examples import Examples
from fbhelpers.errors import InputError
from fbhelpers.experiments.store import Store
from fbhelpers.metrics.confusion import SMALL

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
_COARSE = {"max_iter": 60, "max_leaf_nodes": 10, "learning_rate": 0.1}
_LEVELS = (np.arange(199) + 0.5) / 199
_MEDIAN = 99  # its place among the levels
_REACHES = range(90, 100)  # how many levels an interval may span on each side; the first gives 90%
_LEAST_COVERAGE = 0.85  # on each dataset that is learned from
_KNOTS = np.linspace(0, 1, 41)
_NEIGHBOURS = 60  # the least deviation of the kernel, in examples


@cache
def thread_pools() -> ThreadpoolController:
    """Return the controller that limits work to one thread. On a busy machine, waiting for more costs too much."""
    return ThreadpoolController()


@dataclass(frozen=True, eq=False)
class _HeldOut:
    """Cross-validated predictions, indexed [regressor, example]."""

    predictions: np.ndarray

    @classmethod
    def of(
        cls, tasks: list[tuple[Any, np.ndarray]], inputs: np.ndarray, groups: np.ndarray, store: Store | None
    ) -> "_HeldOut":
        """Cross-validate each regressor. This is most of a fit's time, so a writable `store` keeps the result."""
        key = joblib.hash((sklearn.__version__, _FOLDS, tasks, inputs, groups)) if store else ""
        found = store.get(key, cls) if store else None
        if found:
            return found
        folds = GroupKFold(_FOLDS)
        predictions = [cross_val_predict(regressor, inputs, y, groups=groups, cv=folds) for regressor, y in tasks]
        made = cls(np.array(predictions))
        if store:
            with suppress(InputError):
                store.put(key, made)
        return made


@dataclass(frozen=True)
class _Distribution:
    """The conditional distribution of one target.

    Two regressors predict which way a value leans and how large it is. `multiples`, indexed [knot of `leanings`,
    level], has the quantiles of value over predicted size among examples with a similar leaning. A whole dataset can
    be off, so `reach` is the least half-width, in levels, at which the interval holds on each dataset.
    """

    leaning: HistGradientBoostingRegressor
    size: HistGradientBoostingRegressor
    leanings: np.ndarray
    multiples: np.ndarray
    reach: int = _REACHES[0]

    @classmethod
    def fit(
        cls, inputs: np.ndarray, values: np.ndarray, unit: float, about: pd.DataFrame, store: Store | None
    ) -> "_Distribution":
        """Fit, and calibrate by cross-validation over datasets or, if there are too few of those, over cohorts."""
        apart = about["dataset" if about["dataset"].nunique() >= _FOLDS else "cohort"]
        tasks = [
            (HistGradientBoostingRegressor(**_TREES), np.arcsinh(values / unit)),
            (HistGradientBoostingRegressor(**_TREES | _COARSE), np.log(abs(values) + unit)),
        ]
        leanings, sizes = _HeldOut.of(tasks, inputs, apart.to_numpy(), store).predictions
        places = rankdata(leanings) / len(values)
        kernels = np.exp(-(((places - _KNOTS[:, None]) / max(_NEIGHBOURS / len(values), 0.03)) ** 2) / 2)
        multiples = [
            np.quantile(values / np.exp(sizes), _LEVELS, method="inverted_cdf", weights=kernel) for kernel in kernels
        ]
        leaning, size = (regressor.fit(inputs, y) for regressor, y in tasks)
        # Sorting makes every quantile rise with the leaning.
        fitted = cls(leaning, size, np.quantile(leanings, _KNOTS), np.sort(multiples, axis=0))
        held_out = fitted._quantiles(leanings, sizes)
        for reach in _REACHES:
            inside = (held_out[_MEDIAN - reach] <= values) & (values <= held_out[_MEDIAN + reach])
            if pd.Series(inside, about.index).groupby(about["dataset"]).mean().min() >= _LEAST_COVERAGE:
                break
        return replace(fitted, reach=reach)

    def _quantiles(self, leanings: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        multiples = [np.interp(leanings, self.leanings, level) for level in self.multiples.T]
        return (np.exp(sizes) * multiples).clip(-1, 1)

    def quantiles(self, inputs: np.ndarray) -> np.ndarray:
        """Return the predicted quantiles, indexed [level, client]."""
        return self._quantiles(self.leaning.predict(inputs), self.size.predict(inputs))


@dataclass(frozen=True)
class BenefitModel:
    columns: list[str]
    models: dict[str, _Distribution]

    @classmethod
    def fit(cls, examples: Examples, choice: str, store: Store | None = None) -> "BenefitModel":
        columns = examples.columns(choice)
        models = {}
        with thread_pools().limit(limits=1):
            for target in examples.targets:
                known = examples[examples.about[target].notna()]
                inputs, values = known.measures[columns].to_numpy(), known.about[target].to_numpy()
                models[target] = _Distribution.fit(inputs, values, _UNITS[target], known.about, store)
        return cls(columns, models)

    def predict(self, measures: pd.DataFrame) -> pd.DataFrame:
        """Predict each target's median, its chance `p_` of being above 0, and its interval `_low` to `_high`."""
        out: dict[str, np.ndarray] = {}
        with thread_pools().limit(limits=1):
            for target, model in self.models.items():
                quantiles = model.quantiles(measures[self.columns].to_numpy())
                low, median, high = quantiles[[_MEDIAN - model.reach, _MEDIAN, _MEDIAN + model.reach]]
                chance = (quantiles > 0).mean(axis=0)
                out |= {f"p_{target}": chance, target: median, f"{target}_low": low, f"{target}_high": high}
        frame = pd.DataFrame(out, measures.index)
        # With one class a client has no AUC. And alone it is always right, unless its few rows missed the others.
        one_class = measures["top_share"] == 1
        frame.loc[one_class, frame.columns.str.contains("gain")] = np.nan
        cannot_benefit = one_class & (measures["rows"] >= np.log(SMALL))
        benefit = frame.columns.str.contains("benefit")
        frame.loc[cannot_benefit, benefit] = frame.loc[cannot_benefit, benefit].clip(upper=0)
        return frame
