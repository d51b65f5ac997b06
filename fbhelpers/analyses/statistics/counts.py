"""From noised counts to ones that are possible, and to ratios with intervals."""

from collections.abc import Sequence

import numpy as np

from fbhelpers.analyses.statistics.asking import CLEAR
from fbhelpers.metrics.intervals import CRITICAL_Z

_FITTING_ROUNDS = 50


def ratio(
    above: np.ndarray,
    below: np.ndarray,
    above_noise: np.ndarray,
    below_noise: np.ndarray,
    shared: np.ndarray | float = 0,
) -> np.ndarray:
    """Divide two noised sums, given their noise's variances and covariance. A last axis adds Fieller's interval."""
    leading = below**2 - CRITICAL_Z**2 * below_noise
    is_bounded = (leading > 0) & (below > 0)
    with np.errstate(all="ignore"):
        value = above / below
        variance = above_noise - 2 * value * shared + value**2 * below_noise
        shift = CRITICAL_Z**2 * (value * below_noise - shared) / leading
        margin = np.sqrt(shift**2 + CRITICAL_Z**2 * variance / leading)
    low, high = (
        np.where(is_bounded, value + shift - margin, -np.inf),
        np.where(is_bounded, value + shift + margin, np.inf),
    )
    return np.stack([np.where(below > 0, value, np.nan), low, high], axis=-1)


def counts_with_intervals(counts: np.ndarray, noise: np.ndarray, raw: np.ndarray | None = None) -> np.ndarray:
    """Add a last axis with each count's interval, which is that of the `raw` count that it was fitted to."""
    raw = counts if raw is None else raw
    low = np.minimum(np.floor(raw - CRITICAL_Z * noise), counts).clip(0)
    high = np.maximum(np.ceil(np.maximum(raw, 0) + CRITICAL_Z * noise), counts)
    return np.stack([counts, low, high], axis=-1)


def _nearest_with_total(counts: np.ndarray, total: float) -> np.ndarray:
    """Take the same from each count, but leave none below 0, so that they add up to the total."""
    falling = np.sort(counts)[::-1]
    return np.maximum(counts - ((falling.cumsum() - total) / np.arange(1, len(counts) + 1)).max(), 0)


def _whole(counts: np.ndarray) -> np.ndarray:
    """Round counts so that the total along the last axis is rounded too."""
    return np.diff(np.rint(counts.cumsum(axis=-1)), prepend=0)


def consistent(
    tables: Sequence[np.ndarray], is_other: Sequence[np.ndarray], is_other_group: np.ndarray, deviation: float
) -> tuple[np.ndarray, float, list[np.ndarray]]:
    """Fit whole counts, none below 0, to noised tables of the same rows by group and cell.

    A cell or a group for unlisted levels is taken to be empty unless it stands out of the noise. Returns the groups'
    sizes, their noise as a multiple of a cell's, and the tables.
    """
    weights = [1 / table.shape[1] for table in tables]
    sizes = np.average([table.sum(axis=1) for table in tables], axis=0, weights=weights)
    sizes_noise = sum(weights) ** -0.5
    if not deviation:
        return np.rint(sizes), sizes_noise, list(tables)
    is_kept = ~is_other_group | (sizes > CLEAR * sizes_noise * deviation) | is_other_group.all()
    sizes = _whole(_nearest_with_total(np.where(is_kept, sizes, -np.inf), max(sizes[is_kept].sum(), 0)))
    fitted = []
    for table, is_unlisted in zip(tables, is_other, strict=True):
        totals = table[is_kept].sum(axis=0)
        is_empty = is_unlisted & (totals < CLEAR * deviation * is_kept.sum() ** 0.5)
        totals = _nearest_with_total(np.where(is_empty, -np.inf, totals), sizes.sum())
        cells = table.clip(0.01)
        for _ in range(_FITTING_ROUNDS):  # iterative proportional fitting, to both margins
            cells = cells * totals / cells.sum(axis=0).clip(1e-300)
            cells *= sizes[:, None] / cells.sum(axis=1, keepdims=True).clip(1e-300)
        fitted.append(_whole(cells))
    return sizes, sizes_noise, fitted
