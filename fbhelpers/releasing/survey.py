"""The server's first steps: an encoder from noised histograms, without bounds and without any category's name."""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from fbhelpers.data.codes import Coded
from fbhelpers.data.encoding import Encoder, OneHot, Scaler
from fbhelpers.data.table import MAX_LEVELS, Column
from fbhelpers.releasing.questions import Design, Grid, Histograms
from fbhelpers.releasing.rounding import rounded
from fbhelpers.releasing.site import Asking, ask
from fbhelpers.releasing.study import Field, Study
from fbhelpers.training.basis import Basis, Ramp

_COARSE_SHARE = 0.14  # of ρ, for a histogram of every column
_FINER_SHARE = 0.18  # for each further look, if it were at every column
_POWERS = 4.0 ** np.arange(-15, 21)
_COARSE = np.concatenate([-_POWERS[::-1], [0], _POWERS])  # the cell that ends at 0 holds the zeros
# How many deviations of noise a count must exceed: one of a thousand codes, of some dozen cells, or a single count.
_CLEAR_CODE = 3.2
_CLEAR_CELL = 2.6
_CLEAR_COUNT = 1.5
_MOST_SPLITS = 32  # of one cell
_MOST_PIECES = 12
_PIECES = 0.7  # times the root of a number's rows over their noise
_SKEWED = 3  # times as many for a number that is mostly 0, whose few other values often say much
_TAIL = 0.02
_CROWDED = 0.4  # a number with this share in one cell is looked at more closely


@dataclass(frozen=True, eq=False)
class Histogram:
    grid: Grid
    counts: np.ndarray
    deviation: float

    def clear(self, deviations: float) -> np.ndarray:
        """The cells that stand out of the noise, the largest first. A lone row is never one, however little noise."""
        order = np.argsort(-self.counts, kind="stable")
        return order[self.counts[order] > deviations * self.deviation + 1]

    @property
    def edges(self) -> np.ndarray:
        assert self.grid.edges is not None
        return self.grid.edges

    @property
    def inner(self) -> np.ndarray:
        """The counts between the edges, but for the zeros."""
        return np.where(self._zeros, 0, self.counts[1:-2])

    @property
    def _zeros(self) -> np.ndarray:
        return (self.edges[1:] == 0) & (self.edges[:-1] == -_POWERS[0])

    @property
    def has_zeros(self) -> bool:
        return bool((self.counts[1:-2][self._zeros] > _CLEAR_COUNT * self.deviation + 1).any())

    def finer(self, keep_ends: bool) -> Grid:
        """The cells that stand out, each split as far as its count allows, and the gaps between them."""
        edges = [np.array([-_POWERS[0], 0])] if self.has_zeros else []
        edges += [self.edges[[0, -1]]] if keep_ends else []
        for (low, high), count in zip(pairwise(self.edges), self.inner, strict=True):
            if count > _CLEAR_CELL * self.deviation + 1:
                edges.append(np.linspace(low, high, 1 + int(np.clip(count / self.deviation, 1, _MOST_SPLITS))))
        return replace(self.grid, edges=np.unique(np.concatenate(edges)) if edges else np.zeros(1))

    @property
    def crowded(self) -> bool:
        return self.inner.max(initial=0) > max(_CROWDED * self.inner.sum(), 2 * _CLEAR_CELL * self.deviation)

    def below(self) -> np.ndarray:
        """The rows other than zeros up to each edge, made to rise."""
        return np.maximum(isotonic_regression(np.append(0, self.inner.cumsum())).x, 0)

    def cut_points(self) -> np.ndarray:
        """Even quantiles of the values other than zeros, one at most in a cell; and 0, if it stands out."""
        below = self.below()
        if below[-1] <= below[0]:
            return np.array([0, _POWERS[0]] if self.has_zeros else [0])
        mostly_zero = self.counts[1:-2][self._zeros].sum() > below[-1]
        pieces = int(
            np.clip(_PIECES * (_SKEWED if mostly_zero else 1) * np.sqrt(below[-1] / self.deviation), 1, _MOST_PIECES)
        )
        levels = below[0] + np.linspace(_TAIL, 1 - _TAIL, pieces + 1) * (below[-1] - below[0])
        places = np.interp(levels, below, np.arange(len(below)))
        cells = np.minimum(places.astype(int), len(below) - 2)
        points = self.edges[cells] + rounded(places - cells) * np.diff(self.edges)[cells]
        firsts = np.unique(np.searchsorted(self.edges, points), return_index=True)[1]
        return np.union1d(points[firsts if len(firsts) > 1 else [0, -1]], [0] if self.has_zeros else [])


def _grid(field: Field) -> Grid:
    if field.kind == "category":
        return Grid((field.name,), levels=field.levels)
    if field.bounds:
        low, high = field.bounds
        within = _COARSE[(low <= _COARSE) & (high > _COARSE)]
        return Grid((field.name,), np.union1d(within, [low - _POWERS[0], high]))
    return Grid((field.name,), np.array([0.5]) if field.kind == "boolean" else _COARSE)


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


def _category(field: Field, found: Histogram) -> _Input:
    if field.levels is None:
        cells = np.sort(found.clear(_CLEAR_CODE)[:MAX_LEVELS])
        column = Column(field.name, "category", max(len(cells), 1))
        return _Input(Coded(column, tuple(cells.tolist())), found.counts[cells].tolist() or [0.0])
    missing = len(found.grid) - 1
    cells = np.array([*range(len(field.levels)), *[missing][: int(missing in found.clear(_CLEAR_COUNT))]])
    part = OneHot(Column(field.name, "category", len(cells)), (*field.levels, None)[: len(cells)], False)
    return _Input(part, found.counts[cells].tolist())


def _number(field: Field, found: Histogram) -> _Input:
    absent = [found.counts[-1]] if found.counts[-1] > _CLEAR_CELL * found.deviation + 1 else []
    column = Column(field.name, field.kind, 1 + len(absent))  # type: ignore[arg-type]
    if field.kind == "boolean":
        return _Input(Scaler(column, 0.0, 1.0), [found.counts[1], *absent])
    points = found.cut_points()
    if field.bounds and len(points) < 2:
        points = np.array(field.bounds)
    centre = 0.0 if 0 in points else float(np.median(points))
    scale = float(np.ptp(points)) or 1.0
    values = np.array([found.edges[0], *(found.edges[1:] + found.edges[:-1]) / 2, found.edges[-1], centre])
    totals = [found.counts @ np.clip((values - low) / (high - low), 0, 1) for low, high in pairwise(points)]
    encoded = ((points - centre) / scale).tolist()
    return _Input(
        Scaler(column, centre, scale),
        [0.0, *absent],
        tuple(encoded * (2 if len(points) < 2 else 1)),
        tuple(totals or [0.0]),
    )


def _design(inputs: list[_Input], study: Study, groups: tuple[int, ...], units: float) -> Design:
    ramps: list[Ramp] = []
    totals: list[float] = []
    at = 0
    for one in inputs:
        ramps += [Ramp(at, low, high) for low, high in pairwise(one.points)]
        totals += one.totals[1:] if one.points else one.totals
        at += one.part.column.width
    totals += [total for one in inputs for total in one.ramp_totals]
    centre = rounded((np.array(totals) / units).clip(0, 1)).astype(np.float32)
    return Design(Encoder(tuple(one.part for one in inputs)), Basis(tuple(ramps), centre), study.group, groups)


def survey(study: Study, units: float) -> Asking[Design]:
    """The design, from up to three sums."""
    grids = [*map(_grid, study.fields), *([Grid(study.group)] if study.group else [])]
    found = yield from _histograms(study, grids, _COARSE_SHARE)
    numbers = [at for at, field in enumerate(study.fields) if field.kind in ("number", "date")]
    asked = numbers
    for again in (False, True):
        if asked:
            share = _FINER_SHARE * len(asked) / len(study.fields)
            finer = yield from _histograms(study, [found[at].finer(keep_ends=again) for at in asked], share)
            for at, histogram in zip(asked, finer, strict=True):
                found[at] = histogram
        asked = [at for at in numbers if found[at].crowded]
    inputs = [
        (_category if field.kind == "category" else _number)(field, histogram)
        for field, histogram in zip(study.fields, found, strict=False)
    ]
    groups = tuple(np.sort(found[-1].clear(_CLEAR_CODE)).tolist()) if study.group else ()
    return _design(inputs, study, groups, units)
