"""Confidence intervals for rates and for functions of a confusion matrix. Everything here works on whole arrays."""

from typing import Literal, NamedTuple

import numpy as np
from scipy.special import betaincinv, ndtri

ALPHA = 0.05
CRITICAL_Z = float(ndtri(1 - ALPHA / 2))


class Estimate(NamedTuple):
    value: np.ndarray
    low: np.ndarray
    high: np.ndarray
    n: np.ndarray


def ratio(top: np.ndarray, bottom: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    out = np.full(np.broadcast_shapes(np.shape(top), np.shape(bottom)), undefined)
    return np.divide(top, bottom, out=out, where=bottom > 0)


def rate(hits: np.ndarray, n: np.ndarray, alpha: float | np.ndarray = ALPHA) -> Estimate:
    """hits / n with the Clopper–Pearson interval, whose coverage is at least 1 − α at every n. Undefined for n = 0."""
    misses = n - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, alpha / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1e-9), 1 - alpha / 2), 1.0)
    return Estimate(ratio(hits, n), np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan), n)


def margins(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Per class: rows predicted rightly, rows that belong to it, and rows predicted to."""
    return np.einsum("...ii->...i", confusion), confusion.sum(axis=-1), confusion.sum(axis=-2)


def class_f1(confusion: np.ndarray) -> Estimate:
    """F1 is 2J / (1 + J) for the rate J = TP / (TP + FP + FN), so J's interval carries over exactly."""
    right, actual, predicted = margins(confusion)
    value, low, high, n = rate(right, actual + predicted - right)
    return Estimate(2 * value / (1 + value), 2 * low / (1 + low), 2 * high / (1 + high), n)


def weighted_value(confusion: np.ndarray, metric: Literal["precision", "f1"]) -> np.ndarray:
    """The classes' precision or F1, weighted by their support. A class that is never predicted counts as 0."""
    right, actual, predicted = margins(confusion)
    per_class = ratio(right, predicted, 0.0) if metric == "precision" else ratio(2 * right, actual + predicted, 0.0)
    return ratio((actual * per_class).sum(axis=-1), actual.sum(axis=-1))


def weighted(confusion: np.ndarray, metric: Literal["precision", "f1"]) -> Estimate:
    """`weighted_value` with a Korn–Graubard interval.

    The delta method gives the variance, on counts smoothed by two rows so that empty cells do not make it vanish.
    The interval is Clopper–Pearson's for the number of trials, at most n, that has the same variance.
    """
    classes = confusion.shape[-1]
    n = confusion.sum(axis=(-1, -2))
    shares = (confusion + 2 / classes**2) / (n + 2)[..., None, None]
    right, actual, predicted = margins(shares)
    if metric == "precision":
        by_right = actual / predicted
        by_actual = right / predicted
        by_predicted = -actual * right / predicted**2
    else:
        both = actual + predicted
        by_right = 2 * actual / both
        by_actual = 2 * right * predicted / both**2
        by_predicted = -2 * right * actual / both**2
    slopes = by_actual[..., :, None] + by_predicted[..., None, :] + by_right[..., None] * np.eye(classes)
    smooth = weighted_value(shares, metric)
    variance = (shares * slopes**2).sum(axis=(-1, -2)) - (shares * slopes).sum(axis=(-1, -2)) ** 2
    trials = n * np.minimum(1, ratio(smooth * (1 - smooth), variance, 1.0))
    value = weighted_value(confusion, metric)
    interval = rate(np.nan_to_num(value) * trials, trials)
    return Estimate(value, interval.low, interval.high, n)
