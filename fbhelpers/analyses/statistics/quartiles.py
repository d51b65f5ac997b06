"""Quartiles from histograms: with an interval if those are noised, and to the last digit if they are exact."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.columns import Factor, Number
from fbhelpers.analyses.statistics.spread import Bins
from fbhelpers.metrics.intervals import CRITICAL_Z

LEVELS = np.array([0.25, 0.5, 0.75])
_SPLITS = 64
_ROUNDS = 6


def noised_quartiles(
    edges: np.ndarray, counts: np.ndarray, deviation: float, limits: tuple[float, float]
) -> np.ndarray:
    """Return each quartile with its interval, from the counts of `Bins` with these edges."""
    counts = np.append(counts[: len(np.unique(edges))], counts[-1])
    edges = np.unique(edges)
    below = counts.cumsum()[:-1]
    cells_below = np.arange(1, len(counts))
    found = []
    for level in LEVELS:
        excess = below - level * counts.sum()
        margin = CRITICAL_Z * deviation * np.sqrt((1 - level) ** 2 * cells_below + level**2 * cells_below[::-1])
        value = np.interp(0, np.sort(excess), edges)
        low = edges[(excess < -margin) & (edges <= value)].max(initial=-np.inf)
        high = edges[(excess > margin) & (edges >= value)].min(initial=np.inf)
        found.append((value, low, high))
    return np.clip(found, *limits)


@dataclass(frozen=True)
class InGroup:
    """A number in the rows of one group, counted from 1, or for 0 in those of any group. It is NaN in all others."""

    number: Number
    by: Factor | None
    group: int
    bounds = None

    @property
    def name(self) -> str:
        return f"{self.number.name} around its quartiles"

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        groups = self.by.codes(frame) + 1 if self.by else np.ones(len(frame))
        return np.where(groups == self.group if self.group else groups > 0, self.number.values(frame), np.nan)


def _shortest(low: float, high: float) -> float:
    """Find the number with the fewest digits above `low` and up to `high`, which is the one that a file would hold."""
    roundings = (float(f"{(low + high) / 2:.{digits}e}") for digits in range(17))
    return next((value for value in (0.0, *roundings) if low < value <= high), high)


def exact_quartiles(asker: Asker, bins: Bins, counts: np.ndarray) -> Asking[np.ndarray]:
    """Narrow down the two values on either side of each quartile, and interpolate between them, as pandas does.

    `counts` are those of `bins`. With under four smallest cells of rows, nothing finer is asked, and all is NaN.
    """
    is_small = counts.sum() < 4 * asker.smallest_cell
    places = LEVELS * (counts.sum() - 1)
    ranks = np.floor(places)[:, None] + [1, 2]
    for remaining in range(_ROUNDS, -1, -1):
        cells = np.searchsorted(counts.cumsum(), ranks.ravel()).clip(1, len(bins.edges) - 1)
        lows, highs = bins.edges[cells - 1], bins.edges[cells]
        if remaining:
            finer = lows[:, None] + (highs - lows)[:, None] * (np.arange(_SPLITS + 1) / _SPLITS)
            finer[:, -1] = highs
            edges = np.sort(finer, axis=None) * (not is_small)
            bins = Bins(bins.quantity, edges)
            (counts,), _ = yield from asker.count([bins], 1)
    if is_small:
        return np.full(len(LEVELS), np.nan)
    lower, upper = np.reshape(list(map(_shortest, lows, highs)), ranks.shape).T
    return lower + (upper - lower) * (places % 1)
