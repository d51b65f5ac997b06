"""Scores of cross-validated predictions, and differences between two models' scores, with intervals for new rows.

Repeats score the same rows, so they are no new evidence about other rows. An interval rests on each person's influence
on the mean over all repeats (Bayle et al., 2020). It widens where the folds' models differ by more than their rows
explain, as under heavy noise.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fbhelpers.metrics import probabilities
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measures import Measure
from fbhelpers.metrics.probabilities import Fit, log_probabilities


class CrossFit(NamedTuple):
    """A `Fit` in every repeat. `influence` is indexed [repeat, row]."""

    values: np.ndarray
    influence: np.ndarray
    grain: float

    @property
    def value(self) -> float:
        return float(self.values.mean())

    def merit(self, measure: Measure) -> "CrossFit":
        """Turned so that higher is better."""
        rises = measure.higher_is_better if measure.ideal is None else self.value < measure.ideal
        sign = 1 if rises else -1
        return CrossFit(sign * (self.values - (measure.ideal or 0)), sign * self.influence, self.grain)

    def minus(self, other: "CrossFit") -> "CrossFit":
        return CrossFit(self.values - other.values, self.influence - other.influence, max(self.grain, other.grain) / 2)


class Sample(NamedTuple):
    """Held-out rows: their classes and people, and indexed [repeat, row] the fold that held each out."""

    classes: np.ndarray
    people: np.ndarray
    folds: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.classes[rows], np.unique(self.people[rows], return_inverse=True)[1], self.folds[:, rows])

    def fit(self, measure: Measure, logits: np.ndarray, strata: np.ndarray | int = 0) -> CrossFit:
        """From logits indexed [repeat, row, class].

        AUC goes by pairs of rows that one model scored, within a stratum. Across folds, a model that has learned little
        but its base rate would seem worse than chance.
        """
        fits = [probabilities.UNDEFINED]
        if len(self.classes) and np.isfinite(logits).all():
            logs = map(log_probabilities, logits)
            if measure.fitter is probabilities.auc:
                blocks = strata * (self.folds.max() + 1) + self.folds
                fits = [probabilities.auc(one, self.classes, own) for one, own in zip(logs, blocks, strict=True)]
            else:
                fits = [(measure.fitter or probabilities.accuracy)(one, self.classes) for one in logs]
        if any(np.isnan(fit.value) for fit in fits):
            return CrossFit(np.full(len(logits), np.nan), np.full(self.folds.shape, np.nan), np.nan)
        values, influence, grains = map(np.array, zip(*fits, strict=True))
        return CrossFit(values, influence, float(grains.max()))

    def _as_one(self, measure: Measure, fit: CrossFit) -> Fit:
        def variance_by(units: Iterable[np.ndarray]) -> float:
            return float(np.mean([(np.bincount(*pair) ** 2).sum() for pair in zip(units, fit.influence, strict=True)]))

        repeats = len(fit.values)
        if (folds := len(np.unique(self.folds[0]))) > 1:
            of_models = variance_by(self.folds) * folds / (folds - 1) - variance_by([self.people] * repeats)
        else:
            of_models = fit.values.var(ddof=int(repeats > 1))
        by_person = np.bincount(self.people, fit.influence.mean(axis=0))
        influence = np.append(by_person, np.sqrt(max(of_models, 0) / repeats))
        if measure.fitter is not probabilities.auc:
            return Fit(fit.value, influence, fit.grain)
        # An AUC's variance is known only as well as its rarer side tells it, so that sets the degrees of freedom.
        rarer = len(self.classes) - np.bincount(self.classes).max()
        wider = stdtrit(rarer, 1 - ALPHA / 2) / stdtrit(len(self.classes), 1 - ALPHA / 2)
        return Fit(fit.value, wider * influence, wider * fit.grain)

    def estimate(self, measure: Measure, fit: CrossFit) -> tuple[float, float, float]:
        """The value and its 95% interval."""
        if np.isnan(fit.value):
            return np.nan, np.nan, np.nan
        low, high = probabilities.interval_of(measure.fitter or probabilities.accuracy, self._as_one(measure, fit))
        return fit.value, low, min(high, measure.most)

    def change(self, measure: Measure, fit: CrossFit) -> tuple[float, float, float]:
        """The same for a difference."""
        if np.isnan(fit.value):
            return np.nan, np.nan, np.nan
        widest = measure.most - measure.least
        low, high = np.clip(probabilities.student(self._as_one(measure, fit)), -widest, widest)
        return fit.value, float(low), float(high)


def mean_fit(fits: Sequence[CrossFit]) -> CrossFit:
    """The plain mean of those that are defined, for the rows of all in turn."""
    defined = [fit for fit in fits if not np.isnan(fit.value)] or fits[:1]
    influence = np.nan_to_num(np.hstack([fit.influence for fit in fits])) / len(defined)
    grain = np.linalg.norm([fit.grain for fit in defined]) / len(defined)
    return CrossFit(np.mean([fit.values for fit in defined], axis=0), influence, float(grain))
