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


def ratio(numerator: np.ndarray, denominator: np.ndarray, undefined: float = np.nan) -> np.ndarray:
    """Divide, and give `undefined` wherever the denominator is not positive."""
    out = np.full(np.broadcast_shapes(np.shape(numerator), np.shape(denominator)), undefined)
    return np.divide(numerator, denominator, out=out, where=denominator > 0)


def rate(hits: np.ndarray, n: np.ndarray, alpha: float | np.ndarray = ALPHA) -> Estimate:
    """Estimate hits / n with the Clopper–Pearson interval, which covers at least 1 − α. It is NaN for n = 0."""
    misses = n - hits
    low = np.where(hits > 0, betaincinv(np.maximum(hits, 1e-9), misses + 1, alpha / 2), 0.0)
    high = np.where(misses > 0, betaincinv(hits + 1, np.maximum(misses, 1e-9), 1 - alpha / 2), 1.0)
    return Estimate(ratio(hits, n), np.where(n > 0, low, np.nan), np.where(n > 0, high, np.nan), n)


def margins(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each class's true positives, its actual rows, and its predicted rows."""
    if confusion.shape[-1] != confusion.shape[-2]:  # with many classes, only these are kept
        return confusion[..., 0], confusion[..., 1], confusion[..., 2]
    return np.einsum("...ii->...i", confusion), confusion.sum(axis=-1), confusion.sum(axis=-2)


def class_f1(confusion: np.ndarray) -> Estimate:
    """Estimate each class's F1.

    F1 is 2J / (1 + J) for the rate J = TP / (TP + FP + FN), so J's interval carries over exactly.
    """
    correct, actual, predicted = margins(confusion)
    value, low, high, n = rate(correct, actual + predicted - correct)
    return Estimate(2 * value / (1 + value), 2 * low / (1 + low), 2 * high / (1 + high), n)


def weighted_value(confusion: np.ndarray, metric: Literal["precision", "f1"]) -> np.ndarray:
    """Average the classes' precision or F1, weighted by support. A class that is never predicted counts as 0."""
    correct, actual, predicted = margins(confusion)
    per_class = ratio(correct, predicted, 0.0) if metric == "precision" else ratio(2 * correct, actual + predicted, 0.0)
    return ratio((actual * per_class).sum(axis=-1), actual.sum(axis=-1))


def weighted(confusion: np.ndarray, metric: Literal["precision", "f1"]) -> Estimate:
    """Estimate `weighted_value` with a Korn–Graubard interval.

    The delta method gives the variance, on counts smoothed by two rows so that empty cells do not make it vanish.
    The interval is Clopper–Pearson's for the number of trials, at most n, that has the same variance.
    """
    classes = confusion.shape[-2]
    is_whole = confusion.shape[-1] == classes
    n = margins(confusion)[1].sum(axis=-1)
    smoothing = 2 / classes**2 * (1 if is_whole else np.array([1, classes, classes]))
    shares = (confusion + smoothing) / (n + 2)[..., None, None]
    correct, actual, predicted = margins(shares)
    # The partial derivatives of the metric with respect to the three margins.
    if metric == "precision":
        by_correct = actual / predicted
        by_actual = correct / predicted
        by_predicted = -actual * correct / predicted**2
    else:
        both = actual + predicted
        by_correct = 2 * actual / both
        by_actual = 2 * correct * predicted / both**2
        by_predicted = -2 * correct * actual / both**2
    mean = (correct * by_correct + actual * by_actual + predicted * by_predicted).sum(axis=-1)
    of_hits = correct * (by_correct + by_actual + by_predicted) ** 2
    of_errors = (actual - correct) * by_actual**2 + (predicted - correct) * by_predicted**2
    variance = (of_hits + of_errors).sum(axis=-1) - mean**2
    if is_whole:  # this term is never positive, so without it the interval is a little too wide
        variance += 2 * np.einsum("...ij,...i,...j", shares * (1 - np.eye(classes)), by_actual, by_predicted)
    smooth = weighted_value(shares, metric)
    trials = n * np.minimum(1, ratio(smooth * (1 - smooth), variance, 1.0))
    value = weighted_value(confusion, metric)
    interval = rate(np.nan_to_num(value) * trials, trials)
    return Estimate(value, interval.low, interval.high, n)
