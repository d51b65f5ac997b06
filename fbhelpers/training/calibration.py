"""Platt scaling under DP: a slope and an intercept for the logits, fitted to a noised histogram of the scores.

Clipping makes the logits too large. A row is counted by the margin between its own class and each other class. Each
margin is split between the two nearest knots, and all of a row's parts add up to 1 at most.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fbhelpers.data.people import GRAIN

_MAX_MARGIN = 8.0  # a margin is clipped to this
_USUAL_SLOPE = 0.55  # after DP-SGD with a small clip
_PRIOR_PRECISION = np.diag([0.7**-2, 0.35**-2])  # of the intercept, and of the slope's logarithm
_ITERATIONS = 40
_MAX_PREDICTION = 2.0  # of a standardised continuous target
_PRIOR_VARIANCE = np.diag([0.25**2, 0.3**2])  # of the changes to its intercept and its slope


class Calibration(NamedTuple):
    """The margin m between two classes, or a predicted value m, becomes slope × m + intercept."""

    slope: float
    intercept: float

    def applied(self, weights: np.ndarray, inputs: int, classes: int) -> np.ndarray:
        """Return a dense network's weights with this calibration folded into the last layer, of `inputs` inputs."""
        changed = weights.copy()
        changed[-(inputs + 1) * classes :] *= self.slope
        changed[-1] += self.intercept
        return changed


class Residuals(NamedTuple):
    """The calibration of a standardised continuous target, from noised sums over its residuals and predictions.

    Clipping pulls a model toward the median, and this moves it back to the mean. A residual counts up to ±`reach`.
    """

    reach: float

    @classmethod
    def for_noise(cls, rows: float, deviation: float) -> "Residuals":
        """Less noise per row allows a longer reach into the tails."""
        signal = max(rows, 0) / deviation if deviation else np.inf
        return cls(round(float(np.clip(0.4 * signal**0.5, 2, 50)), 1))

    def sums(self, predicted: np.ndarray, targets: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Return four sums, which one person moves by a norm of at most 1."""
        score = np.nan_to_num(predicted / _MAX_PREDICTION).clip(-1, 1)
        residual = np.nan_to_num((targets - predicted) / self.reach).clip(-1, 1)
        terms = np.stack([score, score**2, residual, residual * score]) * shares / 2
        return np.trunc(terms / GRAIN).sum(axis=1) * GRAIN

    def calibration(self, sums: np.ndarray, rows: float, deviation: float) -> Calibration:
        """Regress the residuals on the predictions. A prior at no change decides what the noise leaves open."""
        scores, squares = 2 * sums[:2] * [_MAX_PREDICTION, _MAX_PREDICTION**2]
        units = 2 * self.reach * np.array([1, _MAX_PREDICTION])
        moments = np.array([[rows, scores], [scores, max(squares, scores**2 / rows)]])
        noise = np.diag((units * deviation) ** 2 + 1e-9) + moments  # the second term is the sampling error
        spread = moments @ _PRIOR_VARIANCE
        intercept, slope = spread.T @ np.linalg.solve(spread @ moments + noise, units * sums[2:])
        return Calibration(float(np.clip(1 + slope, 0, 3)), float(intercept))


def knots_for(rows: float, deviation: float) -> np.ndarray:
    """Return the histogram's knots. Each knot's count is noised, so less noise per row allows more knots."""
    signal = max(rows, 0) / deviation if deviation else np.inf
    return np.linspace(-_MAX_MARGIN, _MAX_MARGIN, 1 + 2 * int(np.clip(signal**0.4, 4, 16)))


def band_counts(logits: np.ndarray, classes: np.ndarray, shares: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Count margins, indexed [whether the row is of the later of the two classes, knot]. A row adds its share."""
    rows, other_class = np.nonzero(np.arange(logits.shape[1]) != classes[:, None])
    true_class = classes[rows]
    margins = logits[rows, np.maximum(true_class, other_class)] - logits[rows, np.minimum(true_class, other_class)]
    position = np.interp(np.nan_to_num(margins), knots, np.arange(len(knots)))
    lower_knot = np.minimum(position.astype(int), len(knots) - 2)
    weight = np.floor(shares[rows] / (logits.shape[1] - 1) / GRAIN) * GRAIN
    upper_weight = np.floor(weight * (position - lower_knot) / GRAIN) * GRAIN
    bins = (true_class > other_class) * len(knots) + lower_knot
    size = 2 * len(knots)
    counts = np.bincount(bins, weight - upper_weight, size) + np.bincount(bins + 1, upper_weight, size)
    return counts.reshape(2, -1)


def calibration_from(
    counts: np.ndarray, knots: np.ndarray, deviation: float, classes: int, usual: float = _USUAL_SLOPE
) -> Calibration:
    """Fit a logistic regression, by Fisher scoring, to `band_counts` whose noise has this standard deviation.

    A knot is weighted by the share of its variance that is not noise. A prior centred on the `usual` slope decides
    what the noise leaves open. With more than two classes there is no intercept.
    """
    rows = counts.sum(axis=0)
    least_rows = np.maximum(rows - deviation, 0)
    prior = np.array([0.0, np.log(usual) if deviation else 0.0])
    estimate = prior.copy()
    for _ in range(_ITERATIONS):
        scores = np.exp(estimate[1]) * knots
        probability = expit(estimate[0] + scores)
        variance = least_rows * probability * (1 - probability)
        noise_variance = deviation**2 * (probability**2 + (1 - probability) ** 2)
        reliability = variance / (variance + noise_variance + 1e-12)
        design = np.stack([np.full(len(knots), float(classes == 2)), scores])
        residuals = counts[1] - rows * probability
        gradient = design @ (reliability * residuals) - _PRIOR_PRECISION @ (estimate - prior)
        information = (design * reliability * variance) @ design.T + _PRIOR_PRECISION
        estimate += np.linalg.solve(information, gradient).clip(-1, 1) / 2
    return Calibration(float(np.exp(estimate[1])), float(estimate[0]))
