"""Find where a number's values lie, from three histograms of a fixed size, each finer than the last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.histogram import COARSE, NEAR_ZERO, Histogram
from fbhelpers.analyses.release.questions import Grid
from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.asking import CLEAR, Asker

CELLS = 48
_ROUNDS = 3
_CLEAR_CELL = 2.0
_CLEAR_TOTAL = 4.5
_LONGEST_TAIL = 8
_FIRST_RANK = 0.1  # the number of rows to expect beyond the farthest value
_MOST_RANKS = 1000
_CELL_SIGNAL = 5.0  # standard deviations of noise that a cell should hold


class Quantity(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def bounds(self) -> tuple[float, float] | None: ...

    def values(self, frame: pd.DataFrame) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Bins:
    """The count of a quantity's values up to each of the `edges` and above the one before, and above the last."""

    quantity: Quantity
    edges: np.ndarray
    norm = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.edges) + 1,)

    def __str__(self) -> str:
        return f"a histogram of {self.quantity.name}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        values = self.quantity.values(frame)
        return np.where(np.isnan(values), -1, np.searchsorted(self.edges, values)), ()


def _inverse(edges: np.ndarray, masses: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Find these quantiles of a histogram. It takes only operations that every processor rounds alike."""
    cells = np.flatnonzero(masses)
    cumulative = masses[cells].cumsum()
    wanted = levels * cumulative[-1]
    places = np.searchsorted(cumulative, wanted).clip(max=len(cells) - 1)
    cells = cells[places]
    from_top = ((cumulative[places] - wanted) / masses[cells]).clip(0, 1)
    return np.where(from_top < 1, edges[cells + 1] - from_top * np.diff(edges)[cells], edges[cells])


@dataclass(frozen=True, eq=False)
class Spread:
    """What is known of a quantity: the counts between `edges`, with 0 for those that are lost in the noise.

    `limits` are its declared bounds. Without any, it is taken to be 0 or more if no negative values stand out.
    """

    edges: np.ndarray
    counts: np.ndarray
    deviation: float
    limits: tuple[float, float]

    @property
    def total(self) -> float:
        return float(self.counts.cumsum()[-1])

    @property
    def is_lost(self) -> bool:
        """Whether neither the counts nor declared bounds say where the values lie."""
        return not self.total and not np.isfinite(self.limits[1])

    @property
    def unseen(self) -> float:
        """The share of the rows that can hide in the noise at either end."""
        return min(CLEAR * self.deviation / max(self.total, 1), 0.25)

    def quantiles(self, *levels: float) -> np.ndarray:
        masses = self.counts if self.total else np.diff(self.edges)
        return _inverse(self.edges, masses, np.array(levels)).clip(*self.limits)

    def finer(self, cells: int = CELLS) -> np.ndarray:
        """Return `cells` + 1 edges. The last repeats if the noise allows fewer cells.

        Half of the cells follow the rows, and half are shared evenly, so that long tails get some.
        """
        used = cells
        if self.deviation:
            used = int(np.clip(self.total / (_CELL_SIGNAL * self.deviation), 3, cells))
        is_filled = self.counts > 0
        masses = self.counts / self.total + is_filled / is_filled.sum() if self.total else np.diff(self.edges)
        return _inverse(self.edges, masses, np.minimum(np.arange(cells + 1) / used, 1))

    def _tails(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the median, and its distances to the last rows that can be seen, and to ten times as many."""
        (median,) = self.quantiles(0.5)
        outer, inner = (self.quantiles(share, 1 - share) for share in (self.unseen, min(10 * self.unseen, 0.5)))
        return median, np.abs(outer - median), np.abs(inner - median)

    def farthest(self, rows: float) -> np.ndarray:
        """Return how low and how high the unseen values among so many rows may lie, with a row for each rank.

        Each tail is taken to go on as a power law, which few real tails exceed.
        """
        median, outer, inner = self._tails()
        growth = (outer / np.maximum(inner, outer / _LONGEST_TAIL + 1e-300)).clip(1)  # over a tenfold thinning
        unseen = self.unseen * max(rows, 1)
        ranks = np.arange(min(unseen, _MOST_RANKS))[:, None] + _FIRST_RANK
        return np.clip(median + outer * growth ** np.log10(unseen / ranks) * [-1, 1], *self.limits)

    @property
    def range(self) -> tuple[float, float]:
        """A range that holds all values, or under DP all but a few.

        Each tail goes on past the last rows that can be seen, twice as far as it took them to thin out tenfold. If that
        took them many times as far from the median as they had been, it goes on by that factor again.
        """
        median, outer, inner = self._tails()
        reach = np.maximum(3 * outer - 2 * inner, outer * outer / np.maximum(inner, outer / _LONGEST_TAIL + 1e-300))
        low, high = np.clip(median + reach * [-1, 1], *self.limits)
        return float(low), float(max(high, low + NEAR_ZERO * max(abs(low), 1)))

    @property
    def scaling(self) -> tuple[float, float]:
        """A centre, and a scale of about two standard deviations."""
        low, lower, median, upper, high = self.quantiles(0.02, 0.16, 0.5, 0.84, 0.98)
        return float(median), float(max(upper - lower, (high - low) / 4, NEAR_ZERO * max(abs(median), 1)))


def _first_edges(quantity: Quantity) -> np.ndarray:
    if not quantity.bounds:
        return COARSE
    low, high = quantity.bounds
    edges = low + (high - low) * np.arange(9) / 8
    edges[0] -= (high - low) * NEAR_ZERO
    edges[-1] = high
    return edges


def _first_spread(bins: Bins, counts: np.ndarray, deviation: float) -> Spread:
    bars = Histogram(Grid((), bins.edges), np.append(counts, 0), deviation).bars().clip(min=1)
    counts = np.where(counts[1:-1] > bars * deviation, counts[1:-1], 0)
    has_negatives = counts[bins.edges[1:] < 0].any() or not counts.any()
    return Spread(bins.edges, counts, deviation, bins.quantity.bounds or (-np.inf if has_negatives else 0.0, np.inf))


def spreads(asker: Asker, quantities: Sequence[Quantity], share: float) -> Asking[list[Spread]]:
    if not quantities:
        return []
    first = [Bins(quantity, _first_edges(quantity)) for quantity in quantities]
    histograms, deviation = yield from asker.count(first, share / _ROUNDS)
    found = [_first_spread(bins, counts, deviation) for bins, counts in zip(first, histograms, strict=True)]
    for _ in range(_ROUNDS - 1):
        finer = [Bins(quantity, spread.finer()) for quantity, spread in zip(quantities, found, strict=True)]
        histograms, deviation = yield from asker.count(finer, share / _ROUNDS)
        for place, (bins, histogram) in enumerate(zip(finer, histograms, strict=True)):
            counts = histogram[1:-1]
            counts = np.where((counts > _CLEAR_CELL * deviation) & (np.diff(bins.edges) > 0), counts, 0)
            found[place] = Spread(bins.edges, counts, deviation, found[place].limits)
    for place, bins in enumerate(first):
        if found[place].total <= _CLEAR_TOTAL * deviation:
            found[place] = Spread(bins.edges, np.zeros(len(bins.edges) - 1), deviation, found[place].limits)
    return found
