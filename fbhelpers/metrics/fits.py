"""`Fit`: a measure's value with each row's influence on it, and the intervals that follow from that."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaincinv, stdtrit

from fbhelpers.metrics.intervals import ALPHA, rate


class Fit(NamedTuple):
    """A measure's value, with what is needed for its interval.

    Attributes:
        influence: Each row's contribution to the sampling error.
        grain: How much one more adverse row would change the value.
    """

    value: float
    influence: np.ndarray
    grain: float

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)


UNDEFINED = Fit(np.nan, np.full(1, np.nan), np.nan)


def rate_interval(fit: Fit) -> tuple[float, float]:
    """Return the Clopper–Pearson interval for the number of trials that has this variance, at most 1 / grain."""
    effective_trials = np.inf
    if fit.variance > 1e-20:
        effective_trials = fit.value * (1 - fit.value) / fit.variance
    trials = np.float64(min(effective_trials, 1 / fit.grain))
    estimate = rate(min(fit.value, 1.0) * trials, trials)  # type: ignore[arg-type]
    return float(estimate.low), float(estimate.high)


def loss_interval(fit: Fit) -> tuple[float, float]:
    """Return a gamma interval, whose upper end allows for one more large loss (Fay and Feuer, 1997)."""

    def quantile(mean: float, variance: float, level: float) -> float:
        return gammaincinv(mean**2 / variance, level) * variance / mean if mean > 1e-100 else 0.0

    variance = fit.variance + fit.grain**2
    return quantile(fit.value, variance, ALPHA / 2), quantile(fit.value + fit.grain, variance, 1 - ALPHA / 2)


def t_interval(fit: Fit) -> tuple[float, float]:
    """Return Student's t interval, widened by the grain."""
    margin = stdtrit(max(len(fit.influence) - 2, 1), 1 - ALPHA / 2) * np.sqrt(fit.variance + fit.grain**2)
    return fit.value - margin, fit.value + margin
