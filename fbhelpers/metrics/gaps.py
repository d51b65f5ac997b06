"""Gaps between the rates of groups or classes, which lie along the last axis.

A member whose rate is undefined, such as the recall of a group with no positives, takes no part. The bounds come from
intervals that hold for all members at once (Bonferroni), so they allow for the extremes having been picked from data.
"""

import numpy as np

from fbhelpers.metrics.intervals import ALPHA, Estimate, rate


def _jointly(hits: np.ndarray, n: np.ndarray, alpha: float) -> Estimate:
    return rate(hits, n, alpha / np.maximum((n > 0).sum(axis=-1, keepdims=True), 1))


def _count_at_lowest(values: np.ndarray, n: np.ndarray) -> np.ndarray:
    return np.take_along_axis(n, np.nan_to_num(values, nan=np.inf).argmin(axis=-1)[..., None], axis=-1)[..., 0]


def gap(hits: np.ndarray, n: np.ndarray, alpha: float = ALPHA) -> Estimate:
    """The highest rate minus the lowest; undefined with fewer than two rates. `n` is the smaller of their counts."""
    each = _jointly(hits, n, alpha)
    top = np.fmax.reduce
    bottom = np.fmin.reduce
    defined = np.where((n > 0).sum(axis=-1) > 1, 1.0, np.nan)
    return Estimate(
        defined * (top(each.value, axis=-1) - bottom(each.value, axis=-1)),
        defined * np.maximum(top(each.low, axis=-1) - bottom(each.high, axis=-1), 0),
        defined * (top(each.high, axis=-1) - bottom(each.low, axis=-1)),
        np.minimum(_count_at_lowest(each.value, n), _count_at_lowest(-each.value, n)),
    )


def larger(first: Estimate, second: Estimate) -> Estimate:
    """The larger of two gaps; undefined if either is."""
    value, low, high = (np.maximum(a, b) for a, b in zip(first[:3], second[:3], strict=True))
    return Estimate(value, low, high, np.where(first.value >= second.value, first.n, second.n))


def worst(hits: np.ndarray, n: np.ndarray) -> Estimate:
    """The lowest rate."""
    each = _jointly(hits, n, ALPHA)
    value, low, high = (np.fmin.reduce(values, axis=-1) for values in each[:3])
    return Estimate(value, low, high, _count_at_lowest(each.value, n))
