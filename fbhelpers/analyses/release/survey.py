"""The first steps of a release, which fit an encoder to noised histograms. They need no bounds or category names."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from fbhelpers.analyses.release.questions import Design, Grid, Histograms
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.release.site import Asking, ask
from fbhelpers.analyses.release.study import Field, Study
from fbhelpers.data.codes import Coded
from fbhelpers.data.encoding import Encoder, OneHot, Scaler
from fbhelpers.data.schema import OTHER
from fbhelpers.data.table import MAX_LEVELS, Column
from fbhelpers.training.basis import Basis, Ramp

_COARSE_SHARE = 0.14  # of ρ, for a histogram of every column
_FINER_SHARE = 0.18  # for each refinement, if it covered every column
_POWERS = 4.0 ** np.arange(-15, 21)
_COARSE = np.concatenate([-_POWERS[::-1], [0], _POWERS])  # the cell that ends at 0 holds the zeros
# How many standard deviations of noise a count must exceed to be believed. The more counts are compared, the higher
# the bar: there are a thousand codes, some dozen cells, or a single count.
_CLEAR_CODE = 3.2
_CLEAR_CELL = 2.6
_CLEAR_COUNT = 1.5
_MOST_SPLITS = 32  # of one cell
_LEAST_SPLITS = 4  # of the range between bounds
_MOST_PIECES = 12
_PIECES = 0.7  # a column gets this many pieces, times the square root of its count over the noise
_SKEWED = 3  # times as many for a number that is mostly 0, whose few other values often say much
_TAIL = 0.02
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
        return (self.edges[1:] == 0) & (self.edges[:-1] == -_POWERS[0])

    @property
    def has_zeros(self) -> bool:
        return bool((self.counts[1:-2][self._zeros] > _CLEAR_COUNT * self.deviation + 1).any())

    def finer(self, keep_ends: bool) -> Grid:
        """Refine the grid. A cell that stands out is split as far as its count allows, and the others are merged."""
        edges = []
        if self.has_zeros:
            edges.append(np.array([-_POWERS[0], 0]))
        if keep_ends:
            edges.append(self.edges[[0, -1]])
        for (low, high), count in zip(pairwise(self.edges), self.inner, strict=True):
            if count > _CLEAR_CELL * self.deviation + 1:
                splits = int(np.clip(count / self.deviation, 1, _MOST_SPLITS))
                edges.append(np.linspace(low, high, splits + 1))
        if not edges:
            return replace(self.grid, edges=np.zeros(1))
        return replace(self.grid, edges=np.unique(np.concatenate(edges)))

    @property
    def crowded(self) -> bool:
        return self.inner.max(initial=0) > max(_CROWDED * self.inner.sum(), 2 * _CLEAR_CELL * self.deviation)

    def below(self) -> np.ndarray:
        """Count the rows up to each edge, leaving out zeros. Isotonic regression keeps noise from lowering it."""
        return np.maximum(isotonic_regression(np.append(0, self.inner.cumsum())).x, 0)

    def cut_points(self) -> np.ndarray:
        """Choose evenly spaced quantiles of the nonzero values, at most one in a cell. Add 0 if it is common."""
        below = self.below()
        if below[-1] <= below[0]:
            return np.array([0, _POWERS[0]] if self.has_zeros else [0])
        density = _PIECES
        if self.counts[1:-2][self._zeros].sum() > below[-1]:  # most values are 0
            density *= _SKEWED
        pieces = int(np.clip(density * np.sqrt(below[-1] / self.deviation), 1, _MOST_PIECES))
        levels = below[0] + np.linspace(_TAIL, 1 - _TAIL, pieces + 1) * (below[-1] - below[0])
        places = np.interp(levels, below, np.arange(len(below)))
        cells = np.minimum(places.astype(int), len(below) - 2)
        points = self.edges[cells] + rounded(places - cells) * np.diff(self.edges)[cells]
        firsts = np.unique(np.searchsorted(self.edges, points), return_index=True)[1]
        points = points[firsts] if len(firsts) > 1 else points[[0, -1]]
        return np.union1d(points, [0] if self.has_zeros else [])


def _grid(field: Field, splits: int) -> Grid:
    """Make a column's first grid. Between declared bounds it is already a fine one, of so many even cells."""
    if field.kind == "category":
        return Grid((field.name,), levels=field.levels)
    if field.bounds:
        low, high = field.bounds
        zeros = [-_POWERS[0], 0] if low <= 0 < high else []
        return Grid((field.name,), np.union1d(np.linspace(low, high, splits + 1)[1:], [low - _POWERS[0], *zeros]))
    if field.kind == "boolean":
        return Grid((field.name,), np.array([0.5]))
    return Grid((field.name,), _COARSE)


def _histograms(study: Study, grids: list[Grid], share: float) -> Asking[list[Histogram]]:
    counts, deviation = yield from ask(study, Histograms(tuple(grids)), share)
    parts = np.split(counts, np.cumsum([len(grid) for grid in grids])[:-1])
    return [Histogram(grid, part, deviation) for grid, part in zip(grids, parts, strict=True)]


class _Input(NamedTuple):
    """One column's part of the encoder, its cut points once encoded, and about how many rows set each of its inputs."""

    part: Scaler | OneHot | Coded
    totals: list[float]
    points: tuple[float, ...] = ()
    ramp_totals: tuple[float, ...] = ()


def _category(field: Field, histogram: Histogram) -> _Input:
    if field.levels is None:
        cells = np.sort(histogram.clear(_CLEAR_CODE)[:MAX_LEVELS])
        column = Column(field.name, "category", max(len(cells), 1))
        return _Input(Coded(column, tuple(cells.tolist())), histogram.counts[cells].tolist() or [0.0])
    levels: tuple[str | None, ...] = field.levels
    totals = histogram.counts[: len(levels)].tolist()
    for cell, level, deviations in ((len(levels), OTHER, _CLEAR_CELL), (len(levels) + 1, None, _CLEAR_COUNT)):
        if cell in histogram.clear(deviations) and level not in levels:
            levels = (*levels, level)
            totals.append(float(histogram.counts[cell]))
    return _Input(OneHot(Column(field.name, "category", len(levels)), levels, False), totals)


def _number(field: Field, histogram: Histogram) -> _Input:
    absent = []  # the total of the input that flags missing values, if there are enough of them
    if histogram.counts[-1] > _CLEAR_CELL * histogram.deviation + 1:
        absent.append(histogram.counts[-1])
    column = Column(field.name, field.kind, 1 + len(absent))  # type: ignore[arg-type]
    if field.kind == "boolean":
        return _Input(Scaler(column, 0.0, 1.0), [histogram.counts[1], *absent])
    points = histogram.cut_points()
    if field.bounds and len(points) < 2:
        points = np.array(field.bounds)
    centre = 0.0 if 0 in points else float(np.median(points))
    scale = float(np.ptp(points)) or 1.0
    values = np.array(
        [histogram.edges[0], *(histogram.edges[1:] + histogram.edges[:-1]) / 2, histogram.edges[-1], centre]
    )
    totals = [histogram.counts @ np.clip((values - low) / (high - low), 0, 1) for low, high in pairwise(points)]
    encoded = ((points - centre) / scale).tolist()
    if len(points) < 2:  # the column gets one flat ramp
        encoded *= 2
        totals = [0.0]
    return _Input(Scaler(column, centre, scale), [0.0, *absent], tuple(encoded), tuple(totals))


def _design(inputs: list[_Input], study: Study, groups: tuple[int, ...], units: float) -> Design:
    ramps: list[Ramp] = []
    totals: list[float] = []
    ramp_totals: list[float] = []
    start = 0
    for column in inputs:
        ramps += [Ramp(start, low, high) for low, high in pairwise(column.points)]
        totals += column.totals[1:] if column.points else column.totals  # ramps replace the number itself
        ramp_totals += column.ramp_totals
        start += column.part.column.width
    centre = rounded((np.array(totals + ramp_totals) / units).clip(0, 1)).astype(np.float32)
    encoder = Encoder(tuple(column.part for column in inputs))
    return Design(encoder, Basis(tuple(ramps), centre), study.group, groups)


def survey(study: Study, units: float, signal: float) -> Asking[Design]:
    """Find the design in up to three sums: histograms of all columns, and two refinements of the numbers.

    No budget goes into finding the range of a number with bounds: it is refined only if its values crowd together.
    """
    fields = study.fields
    splits = int(np.clip(signal * (_COARSE_SHARE / len(fields)) ** 0.5, _LEAST_SPLITS, _MOST_SPLITS))
    grids = [_grid(field, splits) for field in fields]
    if study.group:
        grids.append(Grid(study.group))
    histograms = yield from _histograms(study, grids, _COARSE_SHARE)

    numeric = [index for index, field in enumerate(fields) if field.kind in ("number", "date")]
    to_refine = [index for index in numeric if not fields[index].bounds or histograms[index].crowded]
    for keep_ends in (False, True):
        if to_refine:
            share = _FINER_SHARE * len(to_refine) / len(fields)
            grids = [histograms[index].finer(keep_ends) for index in to_refine]
            refined = yield from _histograms(study, grids, share)
            for index, histogram in zip(to_refine, refined, strict=True):
                histograms[index] = histogram
        to_refine = [index for index in numeric if histograms[index].crowded]

    inputs = []
    for field, histogram in zip(fields, histograms, strict=False):
        if field.kind == "category":
            inputs.append(_category(field, histogram))
        else:
            inputs.append(_number(field, histogram))
    groups: tuple[int, ...] = ()
    if study.group:
        groups = tuple(np.sort(histograms[-1].clear(_CLEAR_CODE)).tolist())
    return _design(inputs, study, groups, units)
