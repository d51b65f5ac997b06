"""A threshold for each group, from noised counts, so that all groups have the same recall of the positive class.

A row's margin is its logit for the positive class minus its largest other logit. Each client counts its positive
training rows by group and band of margin. A row is in one count at most, so one Gaussian release covers them all.
"""

from collections.abc import Iterable

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.metrics.scores import SMALL
from fbhelpers.streams import stream
from fbhelpers.training.clients import Member
from fbhelpers.training.engine import Engine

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
    totals, offsets = counts.sum(axis=1), np.zeros(len(counts))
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


def fit_offsets(engine: Engine, weights: np.ndarray, members: Iterable[Member], table: Table, seed: int) -> np.ndarray:
    """What to add to the positive class's logit in each group."""
    members, positive = [one for one in members if one.plan.steps], table.positive_code
    edges = _FEW_EDGES if any(one.plan.private for one in members) else _MANY_EDGES
    counts = np.zeros((len(table.groups.names), len(edges) + 1))
    for one in members:
        own, chosen = np.zeros_like(counts), one.rows.classes == positive
        bands = np.searchsorted(edges, margins(engine.logits(weights, one.held), positive)[chosen])
        np.add.at(own, (one.rows.groups[chosen], bands), 1)
        counts += one.plan.noised(own, one.plan.thresholds_noise, stream(seed, "threshold counts", one.name))
    return offsets_from(counts, edges, float(np.linalg.norm([one.plan.thresholds_noise for one in members])))
