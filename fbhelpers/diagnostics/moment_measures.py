"""What the predictors know about a client from sums over its features. No raw row leaves a client."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fbhelpers.data.rows import Rows
from fbhelpers.diagnostics.clustering import means_of, nearest, own_cluster_counts, totals_by
from fbhelpers.diagnostics.least_squares import with_intercept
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
    """How far a client's class means lie from the federation's, beyond what its size explains, as a share of the
    variance; and how often the nearest class mean is right on its rows, which tells how hard the task is.
    """
    totals = [totals_by(rows.features, rows.classes, classes) for rows in shards]
    pooled = plain_sum(totals)
    centres = means_of(pooled)
    held = np.flatnonzero(pooled[:, -1])
    squares = sum(float(np.einsum("ij,ij->", rows.features, rows.features, dtype=np.float64)) for rows in shards)
    variance = max((squares - pooled[:, -1] @ (centres**2).sum(axis=1)) / sizes.sum(), 1e-12)
    apart = np.array([own[:, -1] @ ((means_of(own) - centres) ** 2).sum(axis=1) for own in totals])
    shift = (apart / variance - np.array([np.count_nonzero(own[:, -1]) for own in totals])) / sizes
    accuracy = np.array([(held[nearest(rows.features, centres[held])] == rows.classes).mean() for rows in shards])
    return [shift, np.average(shift, weights=sizes), accuracy, np.average(accuracy, weights=sizes)]


def _from_leaving_out(shards: Sequence[Rows], classes: int, sizes: np.ndarray) -> list[np.ndarray | float]:
    """What leaving a client out does to two stand-ins for the model: the class means, and a least-squares probe.

    Both follow in closed form from the clients' sums of xy and xx, weighted as FedAvg would weight them.
    """
    inputs = with_intercept(shards)
    targets = np.eye(classes)[np.concatenate([rows.classes for rows in shards])]
    own_inputs, own_targets = (np.split(values, np.cumsum(sizes)[:-1]) for values in (inputs, targets))
    share = sizes / sizes.sum()
    pull = sizes**_PULL / (sizes**_PULL).sum()
    own_xy = np.stack([x.T @ y / len(x) for x, y in zip(own_inputs, own_targets, strict=True)])
    pooled_xy = np.tensordot(share, own_xy, 1)
    seen_xy = np.tensordot(pull, own_xy, 1)
    xy_without = (seen_xy - pull[:, None, None] * own_xy) / (1 - pull)[:, None, None]
    misfit = (pooled_xy - seen_xy)[:-1]
    away = (own_xy - seen_xy)[:, :-1]
    correction = ((pooled_xy - xy_without)[:, :-1] ** 2).sum(axis=(1, 2)) - (misfit**2).sum()
    direction = ratio((away * misfit).sum(axis=(1, 2)), np.linalg.norm(away, axis=(1, 2)) * np.linalg.norm(misfit), 0.0)

    pooled_xx = inputs.T @ inputs / len(inputs)
    seen_xx = (inputs.T * np.repeat(pull / sizes, sizes)) @ inputs
    every = -(-len(inputs) // _PROBE_ROWS)
    some_inputs = inputs[::every].T.copy()
    some_targets = targets[::every]

    def probe(xx: np.ndarray, xy: np.ndarray) -> np.ndarray:
        """Minus the squared error, and a smoothed weighted F1, on everyone's rows."""
        weights = np.linalg.solve(xx + _RIDGE * np.eye(len(xx)), xy)
        logits = _SHARPNESS * weights.T @ some_inputs
        chances = np.exp(logits - logits.max(axis=0))
        confusion = ((chances / chances.sum(axis=0)) @ some_targets).T
        return np.array([((2 * pooled_xy - pooled_xx @ weights) * weights).sum(), weighted_value(confusion, "f1")])

    without = [
        probe((seen_xx - w * x.T @ x / len(x)) / (1 - w), xy)
        for w, x, xy in zip(pull, own_inputs, xy_without, strict=True)
    ]
    loss, f1 = (probe(seen_xx, seen_xy) - without).T
    return [correction, direction, (misfit**2).sum(), loss, loss / pull, f1, f1 / pull]


def from_moments(shards: Sequence[Rows], classes: int) -> pd.DataFrame:
    """`MOMENTS` for two clients or more that all have rows. docs/pdfl.md defines them."""
    sizes = np.array([len(rows.classes) for rows in shards])
    purity = ratio(*own_cluster_counts([rows.features for rows in shards], plain_sum), undefined=0.0)
    values = [purity, *_from_class_means(shards, classes, sizes), *_from_leaving_out(shards, classes, sizes)]
    return pd.DataFrame(dict(zip(MOMENTS, values, strict=True)))
