"""What a measure is: how it is estimated, which way is better, and how it is written."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, brief
from fbhelpers.metrics import probabilities
from fbhelpers.metrics.fits import Fit, t_interval
from fbhelpers.metrics.intervals import Estimate, margins
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.usercode.naming import call_user_code

Scorer = Callable[[np.ndarray], np.ndarray]
Proportion = tuple[np.ndarray, np.ndarray]  # successes and trials


@dataclass(frozen=True, eq=False)
class ConfusionCounts:
    """Confusion counts indexed [run, group, true class, predicted class], and the positive class's number."""

    by_group: np.ndarray
    positive: int

    @cached_property
    def pooled(self) -> np.ndarray:
        return self.by_group.sum(axis=1)

    @property
    def class_recall(self) -> Proportion:
        correct, actual, _ = margins(self.pooled)
        return correct, actual

    @property
    def class_precision(self) -> Proportion:
        correct, _, predicted = margins(self.pooled)
        return correct, predicted

    @property
    def true_positives(self) -> Proportion:
        correct, actual, _ = margins(self.by_group)
        return correct[..., self.positive], actual[..., self.positive]

    @property
    def selected(self) -> Proportion:
        _, actual, predicted = margins(self.by_group)
        return predicted[..., self.positive], actual.sum(axis=-1)

    @property
    def false_positives(self) -> Proportion:
        true_positives, positives = self.true_positives
        selected, rows = self.selected
        return selected - true_positives, rows - positives


@dataclass(frozen=True)
class Measure:
    """One measure of a model.

    It is either in `run.metrics`, estimated from confusion counts or from probabilities, or derived from that table.

    Attributes:
        estimators: The functions that estimate it from counts, by scope: "overall", "class" or "group".
        derive: Computes it from a table of other metrics.
        scorer: Computes it from pooled confusion counts, for a measure that `fb.valuate` can use.
        fitter: Computes it from log probabilities. `fb.valuate` can use such a measure too.
        ideal: The best value, if that is neither the highest nor the lowest.
        least, most: Its range.
        own: The user's function, for a measure of theirs.
        continuous: Whether it is for a continuous target, and not for classes.
        has_unit: Whether it is in the target's units, and so may be of any size.
    """

    name: str
    label: str
    meaning: str
    estimators: Mapping[str, Callable[[ConfusionCounts], Estimate]] = field(default_factory=dict)
    derive: Callable[[pd.DataFrame], pd.DataFrame | None] | None = None
    scorer: Scorer | None = None
    higher_is_better: bool = True
    needs_groups: bool = False
    least: float = 0.0
    most: float = 1.0
    fitter: probabilities.Fitter | None = None
    ideal: float | None = None
    own: Callable[[Predictions], float] | None = None
    continuous: bool = False
    has_unit: bool = False

    def suits(self, table: Table) -> bool:
        return bool(self.own) or self.continuous == table.continuous

    def decimals(self, largest: float) -> int:
        """Return how many decimals to write of values up to this size: three, unless their unit calls for others."""
        if self.has_unit and 0 < abs(largest) < math.inf and not 0.1 <= abs(largest) < 10:
            return max(2 - math.floor(math.log10(abs(largest))), 0)
        return 3

    def written(self, value: Any) -> str:
        return f"{value:z,.{self.decimals(value)}f}"

    @property
    def scopes(self) -> list[str]:
        if self.fitter:
            return ["overall", "group"]
        return list(self.estimators) or ["overall"]

    @property
    def better(self) -> str:
        if self.ideal is not None:
            return f"nearer {self.ideal:g}"
        return "higher" if self.higher_is_better else "lower"

    def of(self, rows: Predictions) -> float:
        """Compute the user's own measure. It is NaN without rows, and for a model that diverged."""
        assert self.own
        if not len(rows) or np.isnan(rows.probabilities).any() or np.isnan(rows.predicted).any():
            return np.nan
        who = f"The measure {self.name!r}"
        value: Any = call_user_code(who, self.own, rows.take(np.arange(len(rows))))  # a copy, which it may change
        value = np.asarray(value, object)[()]  # unwraps an array of no dimensions
        if not isinstance(value, Real):
            raise InputError(f"{who} must return one number, but returned {brief(value)}.")
        return float(value)

    def merit(self, values: Any) -> Any:
        """Transform the values so that higher is better."""
        if self.ideal is not None:
            return -abs(values - self.ideal)
        return values if self.higher_is_better else -values

    def improves_upward_at(self, value: float) -> bool:
        """Return whether a slightly higher value would be better than this one."""
        return self.higher_is_better if self.ideal is None else value < self.ideal

    def difference_interval(self, difference: Fit) -> tuple[float, float]:
        """Return the 95% interval of a difference in this measure, clipped to the width of the measure's range."""
        widest = self.most - self.least
        low, high = np.clip(t_interval(difference), -widest, widest)
        return float(low), float(high)
