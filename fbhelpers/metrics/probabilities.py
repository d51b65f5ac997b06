"""Measures of a model's probabilities, from its logits indexed [row, class] and each row's true class."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dsyev

from fbhelpers.data.limits import MANY_CLASSES
from fbhelpers.metrics import regression
from fbhelpers.metrics.fits import UNDEFINED, Fit, loss_interval, rate_interval, t_interval

BANDS = 10  # of a calibration curve
_LEAST_LOG = np.log(np.finfo(float).eps)
_NEWTON_STEPS = 30


def log_probabilities(logits: np.ndarray) -> np.ndarray:
    """Return the log softmax, indexed [class, row], which is the faster layout."""
    shifted = np.array(logits.T, float, order="C")
    shifted -= shifted.max(axis=0)
    return shifted - np.log(np.exp(shifted).sum(axis=0))


def outputs_to_score(logits: np.ndarray) -> np.ndarray:
    """Return what a fitter takes: the `log_probabilities`, or a continuous target's predictions as one row."""
    return logits.T.astype(float) if logits.shape[1] == 1 else log_probabilities(logits)


def _wins(rows: np.ndarray, rivals: np.ndarray, ranks: np.ndarray, blocks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Count, for each of `rows`, the rivals in its block that rank below it, and all the rivals in its block.

    `rivals` is a mask, and a tie counts as half. A later block must have higher ranks.
    """
    per_rank = np.bincount(ranks, rivals)
    per_block = np.bincount(blocks, rivals)
    below_rank = per_rank.cumsum() - per_rank / 2
    in_earlier_blocks = per_block.cumsum() - per_block
    return below_rank[ranks[rows]] - in_earlier_blocks[blocks[rows]], per_block[blocks[rows]]


def auc(logs: np.ndarray, classes: np.ndarray, blocks: np.ndarray | None = None) -> Fit:
    """Compute the one-vs-rest AUC, averaged over the classes that have rows. The influence is DeLong's.

    With `blocks`, only rows of one block are compared, and a pair counts for one over its block's rows (van Elteren).
    """
    if len(logs) > MANY_CLASSES:
        return UNDEFINED
    count = len(classes)
    blocks = np.zeros(count, np.int64) if blocks is None else blocks
    weights = 1 / np.bincount(blocks)[blocks]
    scores = {1: logs[1] - logs[0]} if len(logs) == 2 else {label: logs[label] for label in np.unique(classes)}
    fits = []
    for label, score in scores.items():
        ranks = np.unique(score, return_inverse=True)[1]
        if blocks.any():
            ranks = np.unique(blocks * count + ranks, return_inverse=True)[1]
        inside = classes == label
        members = np.flatnonzero(inside)
        others = np.flatnonzero(~inside)
        wins, pairs = _wins(members, ~inside, ranks, blocks)
        losses, other_pairs = _wins(others, inside, ranks, blocks)
        total = weights[members] @ pairs
        if not total:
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
    """Fit the mean of the losses. One more adverse row has a loss of `large`, or the largest seen if that is more."""
    return Fit(losses.mean(), (losses - losses.mean()) / len(losses), max(losses.max(), large) / len(losses))


def accuracy(logs: np.ndarray, classes: np.ndarray) -> Fit:
    return _mean((logs.argmax(axis=0) == classes).astype(float), 1.0)


def brier(logs: np.ndarray, classes: np.ndarray) -> Fit:
    """Compute the Brier score, which is at most 1 for two classes and 2 for more, as in scikit-learn."""
    errors = np.exp(logs) - (np.arange(len(logs))[:, None] == classes)
    scale = 0.5 if len(logs) == 2 else 1.0
    return _mean(scale * (errors**2).sum(axis=0), scale)


def log_loss(logs: np.ndarray, classes: np.ndarray) -> Fit:
    return _mean(-np.maximum(logs[classes, np.arange(len(classes))], _LEAST_LOG), np.log(2 * len(logs)))


def calibration_slope(logs: np.ndarray, classes: np.ndarray) -> Fit:
    """Find the factor on the logits that fits the rows best, with a free intercept for each class that has rows.

    It is undefined if the logits separate the classes perfectly, since no factor is then large enough.
    """
    present = np.flatnonzero(np.bincount(classes))
    if len(present) < 2 or len(logs) > MANY_CLASSES:
        return UNDEFINED
    scores = logs[present[1:]] - logs[present[0]]
    scores -= scores.mean(axis=1, keepdims=True)
    actual = present[1:, None] == classes
    observed = np.vstack([actual, (actual * scores).sum(axis=0)])
    observed_sums = observed.sum(axis=1)
    estimate = np.zeros(len(present))  # the intercepts, and last the slope
    for _ in range(_NEWTON_STEPS):
        odds = np.exp((estimate[:-1, None] + estimate[-1] * scores).clip(-300, 300))
        fitted = odds / (1 + odds.sum(axis=0))
        weighted = fitted * scores
        expected = np.concatenate([fitted, weighted.sum(axis=0, keepdims=True)])
        sums = expected.sum(axis=1)
        information = np.diag(sums)
        information[-1, -1] = np.vdot(weighted, scores)
        information[-1, :-1] = information[:-1, -1] = weighted.sum(axis=1)
        information -= np.einsum("ir,jr->ij", expected, expected)
        eigenvalues, eigenvectors, failed = dsyev(information)
        if failed or not abs(eigenvalues).min() * 1e14 > abs(eigenvalues).max():
            break
        inverse = (eigenvectors / eigenvalues) @ eigenvectors.T
        step = inverse @ (observed_sums - sums)
        estimate += step
        if np.abs(step).max() < 1e-5 * (1 + abs(estimate[-1])):
            return Fit(estimate[-1], inverse[-1] @ (observed - expected), np.sqrt(inverse[-1, -1] / len(classes)))
    return UNDEFINED


Fitter = Callable[[np.ndarray, np.ndarray], Fit]
_INTERVALS: dict[Fitter, Callable[[Fit], tuple[float, float]]] = {
    auc: rate_interval,
    brier: loss_interval,
    log_loss: loss_interval,
    calibration_slope: t_interval,
    accuracy: rate_interval,
    regression.rmse: regression.rmse_interval,
    regression.mae: regression.error_interval,
    regression.r2: regression.r2_interval,
    regression.mean_error: t_interval,
}


def fitters_for(outputs: int) -> tuple[Fitter, ...]:
    """Return the fitters that score a model with so many outputs, in the order in which their results are stored."""
    if outputs == 1:
        return regression.rmse, regression.mae, regression.r2, regression.mean_error
    return auc, brier, log_loss, calibration_slope


def interval_of(fitter: Fitter, fit: Fit) -> tuple[float, float]:
    return _INTERVALS[fitter](fit)


def _estimate_all(logs: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return each measure's value and interval, indexed [measure of `fitters_for`, value or low or high]."""
    fitters = fitters_for(len(logs))
    found = np.full((len(fitters), 3), np.nan)
    for index, fitter in enumerate(fitters):
        fit = fitter(logs, classes)
        if np.isnan(fit.value):
            continue
        low, high = interval_of(fitter, fit)
        if fitter is brier:
            high = min(high, 1 if len(logs) == 2 else 2)
        found[index] = fit.value, low, high
    return found


def estimates(logits: np.ndarray, classes: np.ndarray, members: list[np.ndarray]) -> np.ndarray:
    """Estimate every measure on each subset of the rows. `members` holds a mask for each subset.

    The result is indexed [subset, measure of `fitters_for`, field of `Estimate`].
    """
    found = np.full((len(members), len(fitters_for(logits.shape[1])), 4), np.nan)
    found[..., 3] = 0
    if not np.isfinite(logits).all():
        return found
    logs = outputs_to_score(logits)
    by_mask: dict[bytes, np.ndarray] = {}  # subsets often repeat, and are fitted once
    for index, mask in enumerate(members):
        if not mask.any():
            continue
        key = np.packbits(mask).tobytes()
        if key not in by_mask:
            by_mask[key] = _estimate_all(logs.compress(mask, axis=1), classes[mask])
        found[index, :, :3] = by_mask[key]
        found[index, :, 3] = mask.sum()
    return found


def bands(logits: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Bin each class's probability into tenths, for a calibration curve.

    The result is indexed [statistic, class, band]. The three statistics are the number of rows, their summed
    probability, and how many of them are of that class.
    """
    found = np.zeros((3, logits.shape[1], BANDS))
    if logits.shape[1] == 1 or not np.isfinite(logits).all():
        return found
    edges = np.linspace(0, 1, BANDS + 1)[1:-1]
    for label, probabilities in enumerate(np.exp(log_probabilities(logits))):
        band = np.searchsorted(edges, probabilities)
        found[:, label] = [np.bincount(band, weights, BANDS) for weights in (None, probabilities, classes == label)]
    return found
