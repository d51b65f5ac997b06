"""A slope and an intercept for the model's logits, from noised counts by band of score.

Clipping makes the logits too large. A row is counted by the margin between its own class and each other class. Each
margin is split between the two nearest knots, and all of a row's parts add up to 1 at most.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from fbhelpers.data.people import GRAIN

_REACH = 8.0  # a score beyond this counts as this
USUAL_SLOPE = 0.55  # after DP-SGD with a small clip
_PRIOR_PRECISION = np.diag([0.7**-2, 0.35**-2])  # of the intercept, and of the slope's logarithm
_ITERATIONS = 40


class Calibration(NamedTuple):
    """The margin m between two classes becomes slope × m + intercept."""

    slope: float
    intercept: float

    def applied(self, weights: np.ndarray, inputs: int, classes: int) -> np.ndarray:
        """A dense network's weights with this built into its last layer, which has so many inputs."""
        changed = weights.copy()
        changed[-(inputs + 1) * classes :] *= self.slope
        changed[-1] += self.intercept
        return changed


def knots_for(rows: float, deviation: float) -> np.ndarray:
    """As many as the noise allows: each adds some."""
    signal = max(rows, 0) / deviation if deviation else np.inf
    return np.linspace(-_REACH, _REACH, 1 + 2 * int(np.clip(signal**0.4, 4, 16)))


def band_counts(logits: np.ndarray, classes: np.ndarray, shares: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Indexed [whether the row is of the later of the two classes, knot]. Each row counts for its share."""
    rows, others = np.nonzero(np.arange(logits.shape[1]) != classes[:, None])
    own = classes[rows]
    margins = logits[rows, np.maximum(own, others)] - logits[rows, np.minimum(own, others)]
    place = np.interp(np.nan_to_num(margins), knots, np.arange(len(knots)))
    below = np.minimum(place.astype(int), len(knots) - 2)
    parts = np.floor(shares[rows] / (logits.shape[1] - 1) / GRAIN) * GRAIN
    above = np.floor(parts * (place - below) / GRAIN) * GRAIN
    cells = (own > others) * len(knots) + below
    size = 2 * len(knots)
    return (np.bincount(cells, parts - above, size) + np.bincount(cells + 1, above, size)).reshape(2, -1)


def calibration_from(
    counts: np.ndarray, knots: np.ndarray, deviation: float, classes: int, usual: float = USUAL_SLOPE
) -> Calibration:
    """Logistic regression on `band_counts` with noise of this deviation, by Fisher scoring.

    A knot counts by the share of its variance that is not noise. A prior about the `usual` slope decides what the
    noise leaves open. With more than two classes there is no intercept.
    """
    rows = counts.sum(axis=0)
    surely = np.maximum(rows - deviation, 0)
    prior = np.array([0.0, np.log(usual) if deviation else 0.0])
    estimate = prior.copy()
    for _ in range(_ITERATIONS):
        scores = np.exp(estimate[1]) * knots
        chance = expit(estimate[0] + scores)
        spread = surely * chance * (1 - chance)
        trust = spread / (spread + deviation**2 * (chance**2 + (1 - chance) ** 2) + 1e-12)
        design = np.stack([np.full(len(knots), float(classes == 2)), scores])
        gradient = design @ (trust * (counts[1] - rows * chance)) - _PRIOR_PRECISION @ (estimate - prior)
        estimate += np.linalg.solve(design * trust * spread @ design.T + _PRIOR_PRECISION, gradient).clip(-1, 1) / 2
    return Calibration(float(np.exp(estimate[1])), float(estimate[0]))
