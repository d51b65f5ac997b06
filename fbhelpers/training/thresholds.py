"""A threshold for each group, from noised counts, so that all groups have the same recall of the positive class.

A row's margin is its logit for the positive class minus its largest other logit. Each client counts its positive
training rows by group and band of margin. A row is in one count at most, so one Gaussian release covers them all.
"""

import numpy as np

from fbhelpers.data.rows import Rows
from fbhelpers.metrics.confusion import SMALL

FEW_EDGES = np.array([-2.5, -1.0, 0.0, 1.0, 2.5])  # each band adds noise
MANY_EDGES = np.linspace(-5, 5, 201)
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


def margin_counts(
    logits: np.ndarray, rows: Rows, shares: np.ndarray, positive: int, groups: int, edges: np.ndarray
) -> np.ndarray:
    """The positive rows by [group, band]. Each counts for its share, and not at all if its group is −1."""
    counted = (rows.classes == positive) & (rows.groups >= 0)
    counts = np.zeros((groups, len(edges) + 1))
    bands = np.searchsorted(edges, margins(logits[counted], positive))
    np.add.at(counts, (rows.groups[counted], bands), shares[counted])
    return counts
