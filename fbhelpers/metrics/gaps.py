"""Gaps between the rates of groups or classes, which lie along the last axis.

A member whose rate is undefined, such as the recall of a group with no positives, takes no part. The bounds come from
intervals that hold for all members at once (Bonferroni), so they allow for the extremes having been picked from data.
"""

import numpy as np

from fbhelpers.metrics.intervals import ALPHA, Estimate, rate


def _simultaneous_rates(hits: np.ndarray, n: np.ndarray, alpha: float) -> Estimate:
    return rate(hits, n, alpha / np.maximum((n > 0).sum(axis=-1, keepdims=True), 1))


def _count_at_lowest(values: np.ndarray, n: np.ndarray) -> np.ndarray:
    lowest = np.nan_to_num(values, nan=np.inf).argmin(axis=-1, keepdims=True)
    return np.take_along_axis(n, lowest, axis=-1)[..., 0]


def gap(hits: np.ndarray, n: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """Estimate the highest rate minus the lowest. It is undefined with fewer than two rates.

    The result's `n` is the smaller of those two rates' counts.
    """
    rates = _simultaneous_rates(hits, n, alpha)
    highest = np.fmax.reduce
    lowest = np.fmin.reduce
    defined = np.where((n > 0).sum(axis=-1) > 1, 1.0, np.nan)
    return Estimate(
        defined * (highest(rates.value, axis=-1) - lowest(rates.value, axis=-1)),
        defined * np.maximum(highest(rates.low, axis=-1) - lowest(rates.high, axis=-1), 0),
        defined * (highest(rates.high, axis=-1) - lowest(rates.low, axis=-1)),
        np.minimum(_count_at_lowest(rates.value, n), _count_at_lowest(-rates.value, n)),
    )


def larger(first: Estimate, second: Estimate) -> Estimate:
    """Return the larger of two gaps. It is undefined if either is."""
    value, low, high = (np.maximum(a, b) for a, b in zip(first[:3], second[:3], strict=True))
    return Estimate(value, low, high, np.where(first.value >= second.value, first.n, second.n))


def worst(hits: np.ndarray, n: np.ndarray) -> Estimate:
    """Estimate the lowest rate."""
    rates = _simultaneous_rates(hits, n, ALPHA)
    value, low, high = (np.fmin.reduce(values, axis=-1) for values in rates[:3])
    return Estimate(value, low, high, _count_at_lowest(rates.value, n))
