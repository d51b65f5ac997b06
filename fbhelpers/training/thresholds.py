"""A threshold for each group, from noised counts, so that all groups have the same recall of the positive class.

A row's margin is its logit for the positive class minus its largest other logit. Each client counts its positive
training rows by group and band of margin. A row is in one count at most, so one Gaussian release covers them all.
"""

from collections.abc import Iterable

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.streams import stream
from fbhelpers.training.client import Client

_FEW_EDGES = np.array([-2.5, -1.0, 0.0, 1.0, 2.5])  # each band adds noise
_MANY_EDGES = np.linspace(-5, 5, 201)
_CLEAR = 5  # deviations of noise that a group's positives must exceed for its threshold to move


def margins(logits: np.ndarray, positive: int) -> np.ndarray:
    return logits[:, positive] - np.delete(logits, positive, axis=1).max(axis=1)


def decide(logits: np.ndarray, offsets: np.ndarray, positive: int) -> np.ndarray:
    """The likeliest class, once each row's offset is added to its logit for the positive class."""
    return (logits + offsets[:, None] * (np.arange(logits.shape[1]) == positive)).argmax(axis=1)


def offsets_from(counts: np.ndarray, edges: np.ndarray, deviation: float) -> np.ndarray:
    """From counts by [group, band], each with noise of this deviation. 0 for a group that is too small to tell."""
    totals = counts.sum(axis=1)
    offsets = np.zeros(len(counts))
    clear = np.flatnonzero(totals >= max(SMALL, _CLEAR * deviation * np.sqrt(counts.shape[1])))
    if len(clear) < 2:
        return offsets
    below = counts[clear].cumsum(axis=1)[:, :-1]
    missed = np.interp(0.0, edges, below.sum(axis=0) / totals[clear].sum())
    for group, shares in zip(clear, below / totals[clear, None], strict=True):
        rising = (np.maximum.accumulate(shares) + np.minimum.accumulate(shares[::-1])[::-1]) / 2
        # The slope makes the curve strict, and of equally good thresholds picks the one nearest to 0.
        offsets[group] = -np.interp(missed, rising + 1e-9 * edges, edges)
    return offsets


def margin_counts(client: Client, weights: np.ndarray, edges: np.ndarray, table: Table, seed: int) -> np.ndarray:
    """What a client sends: its noised counts of positive rows, by [group, band]."""
    positive = client.rows.classes == table.positive_code
    own_margins = margins(client.engine.logits(weights, client.held), table.positive_code)
    counts = np.zeros((len(table.groups.names), len(edges) + 1))
    np.add.at(counts, (client.rows.groups[positive], np.searchsorted(edges, own_margins[positive])), 1)
    return client.plan.noised(counts, client.plan.thresholds_noise, stream(seed, "threshold counts", client.name))


def fit_offsets(weights: np.ndarray, clients: Iterable[Client], table: Table, seed: int) -> np.ndarray:
    """What to add to the positive class's logit in each group."""
    trained = [client for client in clients if client.plan.steps]
    edges = _FEW_EDGES if any(client.plan.private for client in trained) else _MANY_EDGES
    counts = np.zeros((len(table.groups.names), len(edges) + 1))
    for client in trained:
        counts += margin_counts(client, weights, edges, table, seed)
    return offsets_from(counts, edges, float(np.linalg.norm([client.plan.thresholds_noise for client in trained])))
