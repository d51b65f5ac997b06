"""A noised histogram of one column: which cells to believe, where to look closer, and where to cut the column."""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.optimize import isotonic_regression

from fbhelpers.analyses.release.questions import Grid
from fbhelpers.analyses.release.rounding import rounded

_POWERS = 4.0 ** np.arange(-15, 33)
NEAR_ZERO = _POWERS[0]
COARSE = np.concatenate([-_POWERS[::-1], [0], _POWERS])  # the cell that ends at 0 holds the zeros
# How many standard deviations of noise a count must exceed to be believed. The more counts are compared, the higher
# the bar: there are a thousand codes, some dozen cells, or a single count.
CLEAR_CODE = 3.2
CLEAR_CELL = 2.6
CLEAR_COUNT = 1.5
_CLEAR_OUTLIER = 3.6  # of a coarse cell far from the column's usual magnitude
MOST_SPLITS = 32  # of one cell
_MOST_PIECES = 12
_PIECES = 0.7  # a column gets this many pieces, times the square root of its count over the noise
_LEAST_NOISE = 32  # less noise than this allows no more pieces, since sampling error then sets the limit
# A number that is mostly 0 gets pieces in proportion to that ratio itself, since its few other values often say much.
_SKEWED_PIECES = 0.8
_MOST_SKEWED_PIECES = 64
_TAIL = 0.01
_CROWDED = 0.4  # a histogram with this share of its rows in one cell is refined again


@dataclass(frozen=True, eq=False)
class Histogram:
    """The noised counts in a grid's cells, and the standard deviation of their noise."""

    grid: Grid
    counts: np.ndarray
    deviation: float

    def clear(self, deviations: float) -> np.ndarray:
        """List the cells that stand out of the noise, largest first. One row is too few, however small the noise."""
        order = np.argsort(-self.counts, kind="stable")
        return order[self.counts[order] > deviations * self.deviation + 1]

    @property
    def edges(self) -> np.ndarray:
        assert self.grid.edges is not None
        return self.grid.edges

    @property
    def inner(self) -> np.ndarray:
        """The counts between the edges, leaving out the rows whose value is 0."""
        return np.where(self._zeros, 0, self.counts[1:-2])

    @property
    def _zeros(self) -> np.ndarray:
        return (self.edges[1:] == 0) & (self.edges[:-1] == -NEAR_ZERO)

    @property
    def zeros(self) -> float:
        """The count of the rows whose value is 0."""
        return float(self.counts[1:-2][self._zeros].sum())

    @property
    def has_zeros(self) -> bool:
        return self.zeros > CLEAR_COUNT * self.deviation + 1

    def bars(self) -> np.ndarray:
        """Return by how many deviations of noise each cell must stand out to be kept.

        Nearly all of the coarse grid's cells are empty. The rows lie at and around one magnitude, so the bar is low
        there, and high far from it.
        """
        if not np.array_equal(self.edges, COARSE):
            return np.full(len(self.inner), CLEAR_CELL)
        half = len(_POWERS)
        by_size = self.inner[:half][::-1] + self.inner[half:]
        usual = np.convolve(by_size, [0.5, 1, 0.5], "same").argmax()
        distance = abs(np.arange(half) - usual)
        bars = np.select([distance <= 1, distance <= 3], [0, CLEAR_CELL], _CLEAR_OUTLIER)
        return np.concatenate([bars[::-1], bars])

    def finer(self, keep_ends: bool) -> Grid:
        """Refine the grid. A cell that stands out is split as far as its count allows, and the others are merged."""
        edges = []
        if self.has_zeros:
            edges.append(np.array([-NEAR_ZERO, 0]))
        if keep_ends:
            edges.append(self.edges[[0, -1]])
        for (low, high), count, bar in zip(pairwise(self.edges), self.inner, self.bars(), strict=True):
            if count > bar * self.deviation + 1:
                splits = int(np.clip(count / self.deviation, 1, MOST_SPLITS))
                edges.append(np.linspace(low, high, splits + 1))
        if not edges:
            return replace(self.grid, edges=np.zeros(1))
        return replace(self.grid, edges=np.unique(np.concatenate(edges)))

    @property
    def crowded(self) -> bool:
        return self.inner.max(initial=0) > max(_CROWDED * self.inner.sum(), 2 * CLEAR_CELL * self.deviation)

    def below(self) -> np.ndarray:
        """Count the rows up to each edge, leaving out zeros. Isotonic regression keeps noise from lowering it."""
        return np.maximum(isotonic_regression(np.append(0, self.inner.cumsum())).x, 0)

    def cut_points(self) -> np.ndarray:
        """Choose evenly spaced quantiles of the nonzero values, at most one in a cell. Add 0 if it is common."""
        below = self.below()
        if below[-1] <= below[0]:
            return np.array([0, NEAR_ZERO] if self.has_zeros else [0])
        signal = below[-1] / max(self.deviation, _LEAST_NOISE)
        pieces = int(np.clip(_PIECES * np.sqrt(signal), 1, _MOST_PIECES))
        if self.zeros > below[-1]:  # most values are 0
            pieces = int(np.clip(_SKEWED_PIECES * signal, pieces, _MOST_SKEWED_PIECES))
        levels = below[0] + np.linspace(_TAIL, 1 - _TAIL, pieces + 1) * (below[-1] - below[0])
        places = np.interp(levels, below, np.arange(len(below)))
        cells = np.minimum(places.astype(int), len(below) - 2)
        points = self.edges[cells] + rounded(places - cells) * np.diff(self.edges)[cells]
        firsts = np.unique(np.searchsorted(self.edges, points), return_index=True)[1]
        points = points[firsts] if len(firsts) > 1 else points[[0, -1]]
        return np.union1d(points, [0] if self.has_zeros else [])
