"""The predictors' inputs that follow from sums over the clients' features. No raw row leaves a client."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import softmax

from fbhelpers.analyses.pdfl.clustering import means_of, nearest, own_cluster_counts, pooled_totals, totals_by
from fbhelpers.analyses.pdfl.least_squares import FederatedRidge, RidgeFit, with_intercept
from fbhelpers.data.rows import Rows
from fbhelpers.metrics.intervals import ratio, weighted_value
from fbhelpers.privacy.sums import plain_sum

MOMENTS = [
    *("FI", "feature_shift", "pooled_feature_shift", "centroid_accuracy", "pooled_centroid_accuracy"),
    *("mean_correction", "mean_direction", "pooled_mean_misfit"),
    *("probe_loss", "probe_loss_per_weight", "probe_f1", "probe_f1_per_weight"),
]
_PULL = 1.5  # FedAvg weights a client by its rows, and a larger one also takes more steps
_PROBE_ROWS = 8_000
_RIDGE = 3e-3
_SHARPNESS = 20


def _from_class_means(shards: Sequence[Rows], classes: int, sizes: np.ndarray) -> list[np.ndarray | float]:
    """Measure each client's feature shift and centroid accuracy, and the mean of each over all rows.

    The shift is how far its class means lie from the federation's, beyond what its size explains, as a share of the
    variance. The accuracy is how often the nearest class mean is right on its rows, which shows how hard the task is.
    """
    pooled = pooled_totals([rows.features for rows in shards], [rows.targets for rows in shards], classes, plain_sum)
    centres = means_of(pooled)
    held = np.flatnonzero(pooled[:, -1])
    squares = sum(float(np.einsum("ij,ij->", rows.features, rows.features, dtype=np.float64)) for rows in shards)
    variance = max((squares - pooled[:, -1] @ (centres**2).sum(axis=1)) / sizes.sum(), 1e-12)
    shift = np.empty(len(shards))
    for client, rows in enumerate(shards):
        totals = totals_by(rows.features, rows.targets, classes)
        apart = totals[:, -1] @ ((means_of(totals) - centres) ** 2).sum(axis=1)
        shift[client] = (apart / variance - np.count_nonzero(totals[:, -1])) / sizes[client]
    accuracy = np.array([(held[nearest(rows.features, centres[held])] == rows.targets).mean() for rows in shards])
    return [shift, np.average(shift, weights=sizes), accuracy, np.average(accuracy, weights=sizes)]


def _effect_on_class_means(ridge: FederatedRidge) -> list[np.ndarray | float]:
    """Measure how each client moves the class means that FedAvg sees toward those of the pooled rows."""
    misfit = (ridge.pooled_xy - ridge.fit.xy)[:-1]
    misfit_without, alignment, distance = np.empty((3, len(ridge.pull)))
    for client, pull in enumerate(ridge.pull):
        client_xy = ridge.client_xy(client)
        xy_without = (ridge.fit.xy - pull * client_xy) / (1 - pull)
        misfit_without[client] = ((ridge.pooled_xy - xy_without)[:-1] ** 2).sum()
        away = (client_xy - ridge.fit.xy)[:-1]
        alignment[client] = (away * misfit).sum()
        distance[client] = np.linalg.norm(away)
    direction = ratio(alignment, distance * np.linalg.norm(misfit), 0.0)
    return [misfit_without - (misfit**2).sum(), direction, (misfit**2).sum()]


def _effect_on_probe(ridge: FederatedRidge) -> list[np.ndarray]:
    """Measure how much each client improves the ridge's squared error and its smoothed F1, on all clients' rows."""
    step = math.ceil(len(ridge.inputs) / _PROBE_ROWS)
    inputs = ridge.inputs[::step].T.copy()
    targets = ridge.targets[::step]

    def scores(fit: RidgeFit) -> np.ndarray:
        chances = softmax(_SHARPNESS * fit.coefficients.T @ inputs, axis=0)
        return np.array([-ridge.squared_error(fit), weighted_value((chances @ targets).T, "f1")])

    without = [scores(ridge.fit_without(client)) for client in range(len(ridge.pull))]
    loss, f1 = (scores(ridge.fit) - without).T
    return [loss, loss / ridge.pull, f1, f1 / ridge.pull]


def from_moments(shards: Sequence[Rows], classes: int) -> pd.DataFrame:
    """Compute `MOMENTS` for two or more clients that all have rows. docs/analyses.md defines them."""
    sizes = np.array([len(rows.targets) for rows in shards])
    purity = ratio(*own_cluster_counts([rows.features for rows in shards], plain_sum), undefined=0.0)
    inputs = with_intercept(shards)
    targets = np.eye(classes)[np.concatenate([rows.targets for rows in shards])]
    pull = sizes**_PULL / (sizes**_PULL).sum()
    ridge = FederatedRidge(inputs, targets, sizes, pull, np.full(inputs.shape[1], _RIDGE))
    values = [
        purity,
        *_from_class_means(shards, classes, sizes),
        *_effect_on_class_means(ridge),
        *_effect_on_probe(ridge),
    ]
    return pd.DataFrame(dict(zip(MOMENTS, values, strict=True)))
