"""Federated k-means, in which the server sees nothing but sums over all clients."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbhelpers.privacy.sums import Summer

MAX_STEPS = 20
_SCALE = 2**20  # secure sums are over integers, so coordinates travel in units of about a millionth


def nearest(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    centres = centres.astype(features.dtype)
    return (features @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def totals_by(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Compute what a client sends: each label's sum of rows, with their number as the last column, in integers."""
    members = sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (count, len(labels)))
    return np.column_stack(
        [np.rint(members @ features * _SCALE).astype(np.int64), np.bincount(labels, minlength=count)]
    )


def means_of(totals: np.ndarray) -> np.ndarray:
    return totals[:, :-1] / _SCALE / np.maximum(totals[:, -1:], 1)


def own_cluster_counts(shards: Sequence[np.ndarray], add: Summer) -> tuple[np.ndarray, np.ndarray]:
    """Count each client's own rows in its cluster, and all rows in that cluster. An empty client has no cluster.

    Each centre starts at its client's mean, so the server learns that mean. Lloyd's steps run until nothing moves, or
    `MAX_STEPS` times. A centre that loses all its rows stays where it is.
    """
    holders = [client for client, shard in enumerate(shards) if len(shard)]
    centres = np.stack([shards[client].mean(axis=0, dtype=np.float64) for client in holders])
    for _ in range(MAX_STEPS + 1):
        labels = [nearest(shard, centres) for shard in shards]
        totals = add(totals_by(shard, assigned, len(centres)) for shard, assigned in zip(shards, labels, strict=True))
        moved = np.where(totals[:, -1:] > 0, means_of(totals), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    inside, sizes = np.zeros((2, len(shards)), np.int64)
    inside[holders] = [(labels[client] == cluster).sum() for cluster, client in enumerate(holders)]
    sizes[holders] = totals[:, -1]
    return inside, sizes
