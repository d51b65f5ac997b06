"""The first steps of a release, which fit an encoder to noised histograms. They need no bounds or category names."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fbhelpers.analyses.release.histogram import (
    CLEAR_CELL,
    CLEAR_CODE,
    CLEAR_COUNT,
    COARSE,
    MOST_SPLITS,
    NEAR_ZERO,
    Histogram,
)
from fbhelpers.analyses.release.own_rows import Design
from fbhelpers.analyses.release.questions import Grid, Histograms
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.release.site import Asking, ask
from fbhelpers.analyses.release.study import Field, Study
from fbhelpers.analyses.release.target import target_scale
from fbhelpers.analyses.release.zooming import zoomed
from fbhelpers.data.codes import Coded
from fbhelpers.data.encoding import MOST_LEVELS, Encoder, OneHot, Scaler
from fbhelpers.data.schema import OTHER
from fbhelpers.data.table import MAX_LEVELS, Column
from fbhelpers.training.basis import Basis, Ramp, TargetScale

_COARSE_SHARE = 0.14  # of ρ, for a histogram of every column
_FINER_SHARE = 0.18  # for each refinement, if it covered every column
_LEAST_SPLITS = 4  # of the range between bounds


def _grid(field: Field, splits: int) -> Grid:
    """Make a column's first grid. Between declared bounds it is already a fine one, of so many even cells."""
    if field.kind == "category":
        return Grid((field.name,), levels=field.levels)
    if field.bounds:
        low, high = field.bounds
        zeros = [-NEAR_ZERO, 0] if low <= 0 < high else []
        return Grid((field.name,), np.union1d(np.linspace(low, high, splits + 1)[1:], [low - NEAR_ZERO, *zeros]))
    if field.kind == "boolean":
        return Grid((field.name,), np.array([0.5]))
    return Grid((field.name,), COARSE)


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


def _many_levels(name: str, levels: tuple[str | None, ...], histogram: Histogram) -> _Input:
    """Give an input to each level that stands out of the noise, and one to all the others."""
    cells = np.sort(histogram.clear(CLEAR_COUNT)[:MOST_LEVELS])
    own = {levels[cell]: float(histogram.counts[cell]) for cell in cells}
    others = float(histogram.counts.sum()) - sum(own.values())
    return _Input(OneHot(Column(name, "category", len(own) + 1), tuple(own), True), [*own.values(), others])


def _category(field: Field, histogram: Histogram) -> _Input:
    if field.levels is None:
        cells = np.sort(histogram.clear(CLEAR_CODE)[:MOST_LEVELS])
        column = Column(field.name, "category", max(len(cells), 1))
        return _Input(Coded(column, tuple(cells.tolist())), histogram.counts[cells].tolist() or [0.0])
    levels: tuple[str | None, ...] = field.levels
    if len(levels) >= MAX_LEVELS:
        return _many_levels(field.name, (*levels, OTHER, None), histogram)
    totals = histogram.counts[: len(levels)].tolist()
    for cell, level, deviations in ((len(levels), OTHER, CLEAR_CELL), (len(levels) + 1, None, CLEAR_COUNT)):
        if cell in histogram.clear(deviations) and level not in levels:
            levels = (*levels, level)
            totals.append(float(histogram.counts[cell]))
    return _Input(OneHot(Column(field.name, "category", len(levels)), levels, False), totals)


def _number(field: Field, histogram: Histogram) -> _Input:
    absent = []  # the total of the input that flags missing values, if there are enough of them
    if histogram.counts[-1] > CLEAR_CELL * histogram.deviation + 1:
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


def _surveyed(study: Study) -> tuple[Field, ...]:
    return (*study.fields, study.target) if study.target else study.fields


def _design(
    inputs: list[_Input], study: Study, groups: tuple[int, ...], units: float, target: TargetScale | None
) -> Design:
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
    return Design(encoder, Basis(tuple(ramps), centre, target), study.group, groups)


def _refined(study: Study, histograms: dict[str, Histogram], keep_ends: bool) -> Asking[dict[str, Histogram]]:
    if not histograms:
        return {}
    grids = [histogram.finer(keep_ends) for histogram in histograms.values()]
    refined = yield from _histograms(study, grids, _FINER_SHARE * len(grids) / len(_surveyed(study)))
    return dict(zip(histograms, refined, strict=True))


def survey(study: Study, units: float, signal: float) -> Asking[Design]:
    """Find the design in up to four sums: histograms of all columns, and three closer looks at the numbers.

    No budget goes into finding the range of a number with bounds: it is refined only if its values crowd together.
    """
    fields = _surveyed(study)
    splits = int(np.clip(signal * (_COARSE_SHARE / len(fields)) ** 0.5, _LEAST_SPLITS, MOST_SPLITS))
    grids = [_grid(field, splits) for field in fields]
    if study.group:
        grids.append(Grid(study.group))
    first = yield from _histograms(study, grids, _COARSE_SHARE)
    histograms = {field.name: histogram for field, histogram in zip(fields, first, strict=False)}

    numbers = {field.name: histograms[field.name] for field in fields if field.kind in ("number", "date")}
    bounded = {field.name for field in fields if field.bounds}
    rough = {name: histogram for name, histogram in numbers.items() if name not in bounded or histogram.crowded}
    numbers |= yield from _refined(study, rough, keep_ends=False)
    numbers |= yield from zoomed(study, numbers, units / signal)
    crowded = {name: histogram for name, histogram in numbers.items() if histogram.crowded}
    numbers |= yield from _refined(study, crowded, keep_ends=True)
    histograms |= numbers

    inputs = []
    for field in study.fields:
        input_of = _category if field.kind == "category" else _number
        inputs.append(input_of(field, histograms[field.name]))
    groups: tuple[int, ...] = ()
    if study.group:
        groups = tuple(np.sort(first[-1].clear(CLEAR_CODE)).tolist())
    target = None
    if study.target:
        target = yield from target_scale(study, study.target, histograms[study.target.name], units, signal)
    return _design(inputs, study, groups, units, target)
