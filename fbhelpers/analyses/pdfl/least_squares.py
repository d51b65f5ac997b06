"""Ridge regression on one-hot classes, whose fit and leave-one-out predictions have a closed form."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from fbhelpers.data.rows import Rows
from fbhelpers.metrics.intervals import weighted_value
from fbhelpers.streams import stream

SCORES = ("auc", "f1", "explained")
_MOST_INPUTS = 400
_PENALTIES = np.geomspace(300, 0.003, 11)  # for rows of length 1


def normalised(features: np.ndarray) -> np.ndarray:
    """Centre the rows and scale them to a mean squared length of 1. Very wide rows are randomly projected first."""
    if features.shape[1] > _MOST_INPUTS:
        projection = stream(0, "projection").standard_normal((features.shape[1], _MOST_INPUTS // 2), np.float32)
        features = features @ projection
    centred = features - features.mean(axis=0, dtype=np.float64)
    return centred / max(np.linalg.norm(centred) / np.sqrt(len(centred)), 1e-12)


def with_intercept(shards: Sequence[Rows]) -> np.ndarray:
    """Return all clients' features, normalised together, with a last column of ones."""
    features = normalised(np.concatenate([rows.features for rows in shards]))
    return np.pad(features, ((0, 0), (0, 1)), constant_values=1)


class RidgeFit(NamedTuple):
    """One solution: the weighted means of xx and xy, the inverse of the penalised xx, and the coefficients."""

    xx: np.ndarray
    xy: np.ndarray
    inverse: np.ndarray
    coefficients: np.ndarray


class FederatedRidge:
    """Ridge regression on all clients' rows, from sums that each client can compute by itself.

    Args:
        inputs, targets: The rows of all clients, one client after another.
        sizes: Each client's number of rows.
        pull: Each client's weight in the fit. The weights add up to 1.
        penalties: The penalty on each column of `inputs`.
    """

    def __init__(
        self, inputs: np.ndarray, targets: np.ndarray, sizes: np.ndarray, pull: np.ndarray, penalties: np.ndarray
    ) -> None:
        self.inputs = inputs
        self.targets = targets
        self.pull = pull
        self.penalty = np.diag(penalties)
        self.weights = np.repeat(pull / sizes, sizes)
        boundaries = np.cumsum(sizes)[:-1]
        self.client_inputs = np.split(inputs, boundaries)
        self.client_targets = np.split(targets, boundaries)
        self.pooled_xx = inputs.T @ inputs / len(inputs)
        self.pooled_xy = self._mean_xy(sizes / sizes.sum())
        self.fit = self._solve((inputs.T * self.weights) @ inputs, self._mean_xy(pull))

    def _mean_xy(self, shares: np.ndarray) -> np.ndarray:
        total = np.zeros((self.inputs.shape[1], self.targets.shape[1]))
        for client, share in enumerate(shares):
            total += share * self.client_xy(client)
        return total

    def client_xy(self, client: int) -> np.ndarray:
        """Return one client's mean of xy. To keep every client's would take clients × inputs × classes numbers."""
        inputs = self.client_inputs[client]
        return inputs.T @ self.client_targets[client] / len(inputs)

    def _solve(self, xx: np.ndarray, xy: np.ndarray) -> RidgeFit:
        inverse = np.linalg.inv(xx + self.penalty)
        return RidgeFit(xx, xy, inverse, inverse @ xy)

    def fit_without(self, client: int) -> RidgeFit:
        """Fit again without one client, whose weight goes to the others in proportion."""
        pull = self.pull[client]
        inputs = self.client_inputs[client]
        xx = self.fit.xx - pull * inputs.T @ inputs / len(inputs)
        xy = self.fit.xy - pull * self.client_xy(client)
        return self._solve(xx / (1 - pull), xy / (1 - pull))

    def squared_error(self, fit: RidgeFit) -> float:
        """Return the mean squared error on all clients' rows, less a constant that is the same for every fit."""
        return float(((self.pooled_xx @ fit.coefficients - 2 * self.pooled_xy) * fit.coefficients).sum())


def left_out(inputs: np.ndarray, targets: np.ndarray, new: np.ndarray | None = None) -> np.ndarray:
    """Predict each row from the other rows, under the penalty with the least leave-one-out error.

    The mean of the targets is that of all rows. Predictions for any `new` rows follow those for `inputs`.
    """
    centre = inputs.mean(axis=0)
    inputs = inputs - centre
    centred = targets - targets.mean(axis=0)
    if len(inputs) < inputs.shape[1]:
        directions = np.linalg.svd(inputs, full_matrices=False)[2].T
    else:
        directions = np.linalg.eigh(inputs.T @ inputs)[1]
    scores = inputs @ directions
    shrinking = 1 / ((scores**2).sum(axis=0) + _PENALTIES[:, None])
    slopes = shrinking[:, :, None] * (scores.T @ centred)
    leverage = shrinking @ (scores**2).T + 1 / len(inputs)
    errors = (centred - scores @ slopes) / np.maximum(1 - leverage, 1e-9)[:, :, None]
    best = (errors**2).sum(axis=(1, 2)).argmin()
    predicted = targets - errors[best] * (1 - 1 / len(inputs))
    if new is None:
        return predicted
    return np.vstack([predicted, targets.mean(axis=0) + (new - centre) @ (directions @ slopes[best])])


def merits(predicted: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Compute `SCORES`: the mean AUC of the classes present, weighted F1, and the share of variance explained."""
    counts = targets.sum(axis=0)
    pairs = counts * (len(targets) - counts)
    f1 = weighted_value(targets.T @ np.eye(len(counts))[predicted.argmax(axis=1)], "f1")
    if not pairs.any():
        return np.array([0.5, f1, 0.0])
    wins = (rankdata(predicted, axis=0) * targets).sum(axis=0) - counts * (counts + 1) / 2
    explained = 1 - ((predicted - targets) ** 2).sum() * len(targets) / pairs.sum()
    return np.array([(wins[pairs > 0] / pairs[pairs > 0]).mean(), f1, max(explained, -3)])
