"""Federated k-means, in which the server sees nothing but sums over all clients."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from fbhelpers.privacy.sums import Summer, plain_sum

MAX_STEPS = 20
_SCALE = 2**20  # secure sums are over integers, so coordinates travel in units of about a millionth
_BLOCK = 2**20  # at most so many distances from rows to centres are held at once


def _nearest_by_shard(shards: Sequence[np.ndarray], centres: np.ndarray) -> list[np.ndarray]:
    centres = centres.astype(shards[0].dtype)
    offsets = (centres**2).sum(axis=1) / 2
    block_rows = max(_BLOCK // len(centres), 1)
    labels = []
    for shard in shards:
        blocks = np.split(shard, range(block_rows, len(shard), block_rows))
        labels.append(np.concatenate([(block @ centres.T - offsets).argmax(axis=1) for block in blocks]))
    return labels


def nearest(features: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return _nearest_by_shard([features], centres)[0]


def totals_by(features: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Compute what a client sends: each label's sum of rows, with their number as the last column, in integers."""
    members = sparse.csc_array((np.ones(len(labels)), labels, np.arange(len(labels) + 1)), (count, len(labels)))
    return np.column_stack(
        [np.rint(members @ features * _SCALE).astype(np.int64), np.bincount(labels, minlength=count)]
    )


def pooled_totals(shards: Sequence[np.ndarray], labels: Sequence[np.ndarray], count: int, add: Summer) -> np.ndarray:
    """Add up all clients' `totals_by`.

    Under a secure sum each client sends every label's total, to hide which labels it has. A plain sum needs only
    those that it has, which saves an array of clients × labels × inputs.
    """
    clients = zip(shards, labels, strict=True)
    if add is not plain_sum:
        return add(totals_by(shard, assigned, count) for shard, assigned in clients)
    totals = np.zeros((count, shards[0].shape[1] + 1), np.int64)
    for shard, assigned in clients:
        present, positions = np.unique(assigned, return_inverse=True)
        totals[present] += totals_by(shard, positions, len(present))
    return totals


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
        labels = _nearest_by_shard(shards, centres)
        totals = pooled_totals(shards, labels, len(centres), add)
        moved = np.where(totals[:, -1:] > 0, means_of(totals), centres)
        if np.array_equal(moved, centres):
            break
        centres = moved
    inside, sizes = np.zeros((2, len(shards)), np.int64)
    inside[holders] = [(labels[client] == cluster).sum() for cluster, client in enumerate(holders)]
    sizes[holders] = totals[:, -1]
    return inside, sizes
