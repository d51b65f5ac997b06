"""Measures of a model's probabilities, from its logits indexed [row, class] and each row's true class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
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


def _share_below(ordered: np.ndarray, values: np.ndarray) -> np.ndarray:
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def auc(logs: np.ndarray, classes: np.ndarray) -> Fit:
    """The mean, over the classes that have rows, of one class against the rest. The influence is DeLong's."""
    sizes = np.bincount(classes, minlength=len(logs))
    if len(present := np.flatnonzero(sizes)) < 2:
        return UNDEFINED
    scores = {1: logs[1] - logs[0]} if len(logs) == 2 else {label: logs[label] for label in present}
    value = 0.0
    influence = np.zeros(len(classes))
    for label, score in scores.items():
        order = np.argsort(score)
        members = order[classes[order] == label]
        others = order[classes[order] != label]
        wins = _share_below(score[others], score[members])
        value += wins.mean()
        influence[members] += (wins - wins.mean()) / len(members)
        influence[others] += (1 - _share_below(score[members], score[others]) - wins.mean()) / len(others)
    # Nearly perfect ranking of m and n rows has the variance of 4mn / (m + n) trials (Hanley and McNeil, 1982).
    grain = np.mean(len(classes) / (4 * sizes[present] * (len(classes) - sizes[present]))) / len(scores)
    return Fit(value / len(scores), influence / len(scores), float(grain))


def _mean(losses: np.ndarray, large: float) -> Fit:
    return Fit(losses.mean(), (losses - losses.mean()) / len(losses), max(losses.max(), large) / len(losses))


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
    estimate = np.zeros(len(present))  # the intercepts, and last the slope
    for _ in range(_NEWTON_STEPS):
        odds = np.exp((estimate[:-1, None] + estimate[-1] * scores).clip(-300, 300))
        chances = odds / (1 + odds.sum(axis=0))
        weighted = chances * scores
        expected = np.vstack([chances, weighted.sum(axis=0)])
        information = np.diag(np.append(chances.sum(axis=1), (weighted * scores).sum()))
        information[-1, :-1] = information[:-1, -1] = weighted.sum(axis=1)
        information -= expected @ expected.T
        if not np.isfinite(information).all() or np.linalg.cond(information) > 1e14:
            break
        inverse = np.linalg.inv(information)
        residuals = np.vstack([actual, (actual * scores).sum(axis=0)]) - expected
        estimate += (step := inverse @ residuals.sum(axis=1))
        if np.abs(step).max() < 1e-5 * (1 + abs(estimate[-1])):
            return Fit(estimate[-1], inverse[-1] @ residuals, np.sqrt(inverse[-1, -1] / len(classes)))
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
_INTERVALS = {auc: _as_rate, brier: _as_loss, log_loss: _as_loss, calibration_slope: student}
FITTERS: tuple[Fitter, ...] = tuple(_INTERVALS)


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
        for at, (fitter, interval) in enumerate(_INTERVALS.items()):
            if not np.isnan((fit := fitter(logs[:, rows], classes[rows])).value):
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
