"""Measures of a model's probabilities, from its logits indexed [row, class] and each row's true class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dsyev
from scipy.special import gammaincinv, stdtrit

from fbhelpers.metrics.intervals import ALPHA, rate

BANDS = 10  # of a calibration curve
_LEAST_LOG = np.log(np.finfo(float).eps)
_NEWTON_STEPS = 30


class Fit(NamedTuple):
    """A measure's value, each row's part in its sampling error, and what one more contrary row would change it by."""

    value: float
    influence: np.ndarray
    grain: float

    @property
    def variance(self) -> float:
        return float(self.influence @ self.influence)


UNDEFINED = Fit(np.nan, np.full(1, np.nan), np.nan)


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Indexed [class, row], which is the faster way round."""
    shifted = np.array(logits.T, float, order="C")
    shifted -= shifted.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


def _wins(rows: np.ndarray, rivals: np.ndarray, ranks: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each of these rows: how many rivals in its block rank below it, with ties as half; and how many it has.

    Rivals are flagged. A later block has higher ranks.
    """
    tied = np.bincount(ranks, rivals)
    held = np.bincount(blocks, rivals)
    return (tied.cumsum() - tied / 2)[ranks[rows]] - (held.cumsum() - held)[blocks[rows]], held[blocks[rows]]


def auc(logs: np.ndarray, classes: np.ndarray, blocks: np.ndarray | None = None) -> Fit:
    """The mean, over the classes that have rows, of one class against the rest. The influence is DeLong's.

    With `blocks`, only rows of one block are compared, and a pair counts for one over its block's rows (van Elteren).
    """
    count = len(classes)
    blocks = np.zeros(count, np.int64) if blocks is None else blocks
    weights = 1 / np.bincount(blocks)[blocks]
    scores = {1: logs[1] - logs[0]} if len(logs) == 2 else {label: logs[label] for label in np.unique(classes)}
    fits = []
    for label, score in scores.items():
        ranks = np.unique(score, return_inverse=True)[1]
        if blocks.any():
            ranks = np.unique(blocks * count + ranks, return_inverse=True)[1]
        members = np.flatnonzero(inside := classes == label)
        others = np.flatnonzero(~inside)
        wins, pairs = _wins(members, ~inside, ranks, blocks)
        losses, other_pairs = _wins(others, inside, ranks, blocks)
        if not (total := weights[members] @ pairs):
            continue
        value = weights[members] @ wins / total
        influence = weights / total
        influence[members] *= wins - value * pairs
        influence[others] *= (1 - value) * other_pairs - losses
        # Nearly perfect ranking of m and n rows has the variance of 4mn / (m + n) trials (Hanley and McNeil, 1982).
        fits.append(Fit(value, influence, (1 / np.count_nonzero(pairs) + 1 / np.count_nonzero(other_pairs)) / 4))
    if not fits:
        return UNDEFINED
    value, influence, grain = (np.mean(field, axis=0) for field in zip(*fits, strict=True))
    return Fit(min(value, 1.0), influence, float(grain) / len(fits))


def _mean(losses: np.ndarray, large: float) -> Fit:
    return Fit(losses.mean(), (losses - losses.mean()) / len(losses), max(losses.max(), large) / len(losses))


def accuracy(logs: np.ndarray, classes: np.ndarray) -> Fit:
    return _mean((logs.argmax(axis=0) == classes).astype(float), 1.0)


def brier(logs: np.ndarray, classes: np.ndarray) -> Fit:
    """From 0 to 1 for two classes, and to 2 for more, as in scikit-learn."""
    errors = np.exp(logs) - (np.arange(len(logs))[:, None] == classes)
    scale = 0.5 if len(logs) == 2 else 1.0
    return _mean(scale * (errors**2).sum(axis=0), scale)


def log_loss(logs: np.ndarray, classes: np.ndarray) -> Fit:
    return _mean(-np.maximum(logs[classes, np.arange(len(classes))], _LEAST_LOG), np.log(2 * len(logs)))


def calibration_slope(logs: np.ndarray, classes: np.ndarray) -> Fit:
    """The factor on the logits that fits the rows best, with a free intercept for each class that has rows.

    Undefined if the logits part the classes without error, since no factor is then large enough.
    """
    present = np.flatnonzero(np.bincount(classes))
    if len(present) < 2:
        return UNDEFINED
    scores = logs[present[1:]] - logs[present[0]]
    scores -= scores.mean(axis=1, keepdims=True)
    actual = present[1:, None] == classes
    seen = np.vstack([actual, (actual * scores).sum(axis=0)])
    seen_sums = seen.sum(axis=1)
    estimate = np.zeros(len(present))  # the intercepts, and last the slope
    for _ in range(_NEWTON_STEPS):
        odds = np.exp((estimate[:-1, None] + estimate[-1] * scores).clip(-300, 300))
        chances = odds / (1 + odds.sum(axis=0))
        weighted = chances * scores
        expected = np.concatenate([chances, weighted.sum(axis=0, keepdims=True)])
        sums = expected.sum(axis=1)
        information = np.diag(sums)
        information[-1, -1] = np.vdot(weighted, scores)
        information[-1, :-1] = information[:-1, -1] = weighted.sum(axis=1)
        information -= np.einsum("ir,jr->ij", expected, expected)
        sizes, axes, failed = dsyev(information)
        if failed or not abs(sizes).min() * 1e14 > abs(sizes).max():
            break
        inverse = axes / sizes @ axes.T
        estimate += (step := inverse @ (seen_sums - sums))
        if np.abs(step).max() < 1e-5 * (1 + abs(estimate[-1])):
            return Fit(estimate[-1], inverse[-1] @ (seen - expected), np.sqrt(inverse[-1, -1] / len(classes)))
    return UNDEFINED


def _as_rate(fit: Fit) -> tuple[float, float]:
    """Clopper–Pearson's, for the number of trials that has this variance, up to those of a nearly perfect ranking."""
    spread = fit.value * (1 - fit.value)
    trials = np.float64(min(spread / fit.variance if fit.variance > 1e-20 else np.inf, 1 / fit.grain))
    estimate = rate(min(fit.value, 1.0) * trials, trials)  # type: ignore[arg-type]
    return float(estimate.low), float(estimate.high)


def _as_loss(fit: Fit) -> tuple[float, float]:
    """From gamma distributions, the upper one with one more large loss (Fay and Feuer, 1997)."""

    def quantile(mean: float, variance: float, level: float) -> float:
        return gammaincinv(mean**2 / variance, level) * variance / mean if mean > 1e-100 else 0.0

    variance = fit.variance + fit.grain**2
    return quantile(fit.value, variance, ALPHA / 2), quantile(fit.value + fit.grain, variance, 1 - ALPHA / 2)


def student(fit: Fit) -> tuple[float, float]:
    margin = stdtrit(max(len(fit.influence) - 2, 1), 1 - ALPHA / 2) * np.sqrt(fit.variance + fit.grain**2)
    return fit.value - margin, fit.value + margin


Fitter = Callable[[np.ndarray, np.ndarray], Fit]
_INTERVALS: dict[Fitter, Callable[[Fit], tuple[float, float]]] = {
    auc: _as_rate,
    brier: _as_loss,
    log_loss: _as_loss,
    calibration_slope: student,
}
FITTERS: tuple[Fitter, ...] = tuple(_INTERVALS)


def interval_of(fitter: Fitter, fit: Fit) -> tuple[float, float]:
    return _as_rate(fit) if fitter is accuracy else _INTERVALS[fitter](fit)


def estimates(logits: np.ndarray, classes: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """Indexed [set of rows in `members`, measure in `FITTERS`, field of `Estimate`]. A set is a flag for each row."""
    found = np.full((len(members), len(FITTERS), 4), np.nan)
    logs = log_probabilities(logits) if np.isfinite(logits).all() else None
    known: dict[bytes, np.ndarray] = {}
    for own, rows in zip(found, members, strict=True):
        own[:, 3] = 0 if logs is None else rows.sum()
        if logs is None or not rows.any():
            continue
        if (same := known.setdefault(np.packbits(rows).tobytes(), own)) is not own:
            own[:] = same
            continue
        chosen = logs.compress(rows, axis=1), classes[rows]
        for at, (fitter, interval) in enumerate(_INTERVALS.items()):
            if not np.isnan((fit := fitter(*chosen)).value):
                own[at, :3] = fit.value, *interval(fit)
        own[1, 2] = min(own[1, 2], 1 if len(logs) == 2 else 2)
    return found


def bands(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """For each class and tenth of its probability: the rows, their summed probability, and those of that class.

    Indexed [those three, class, band].
    """
    found = np.zeros((3, logits.shape[1], BANDS))
    for label, chances in enumerate(np.exp(log_probabilities(logits)) if np.isfinite(logits).all() else ()):
        band = np.searchsorted(np.linspace(0, 1, BANDS + 1)[1:-1], chances)
        found[:, label] = [np.bincount(band, weights, BANDS) for weights in (None, chances, classes == label)]
    return found
