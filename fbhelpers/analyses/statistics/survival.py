"""Kaplan–Meier curves, from counts of events and of censored rows in equal intervals of time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pandas as pd
from pydantic import Field
from scipy.optimize import isotonic_regression

from fbhelpers.analyses.release.site import Asking, together
from fbhelpers.analyses.statistics.analysis import (
    Analysis,
    Findings,
    left_out_in_words,
    methods_of,
    weighting_in_words,
    with_interval,
)
from fbhelpers.analyses.statistics.asking import CLEAR, Asker, Grouped
from fbhelpers.analyses.statistics.columns import Factor, Number, check_between
from fbhelpers.analyses.statistics.families import EventTime
from fbhelpers.analyses.statistics.groups import OVERALL, by_group, group_names, groups_of, is_small
from fbhelpers.analyses.statistics.spread import spreads
from fbhelpers.data.schema import OTHER, Name, Schema
from fbhelpers.errors import listing
from fbhelpers.metrics.intervals import CRITICAL_Z

_TIMES = 60  # at most, on a curve
_EXACT_INTERVALS = 3_000  # an exact curve is computed on a finer grid than it shows
_SPREAD_SHARE = 0.1
_UNKNOWN_SHARE = 0.02
_POWERS = [float(f"1e{power}") for power in range(-12, 21)]
_STEPS = [float(f"{digit}e{power}") for power in range(-12, 21) for digit in (1, 2, 3, 5)]
_MOST_PRINTED = 7


def _at_least(least: float, choices: list[float]) -> float:
    return next((choice for choice in choices if choice >= least), choices[-1])


@dataclass(frozen=True)
class Unknown:
    """The count of the rows that lack their duration, their event or their group."""

    time: EventTime
    by: Factor | None
    shape = (1,)
    norm = 1.0

    def __str__(self) -> str:
        return "a count of incomplete rows"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        lacks_group = self.by.codes(frame) < 0 if self.by else False
        return (np.isnan(self.time.follow_up(frame)[0]) | lacks_group) - 1, ()


@dataclass(frozen=True)
class LifeTable:
    """For each interval of `width`: the events, the rows that are censored within it, and those censored at its end.

    The first interval is the time 0 alone. Rows that are followed beyond the `used` ones count as censored in the next.
    """

    time: EventTime
    width: float
    used: int
    intervals: int
    norm = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return self.intervals + 2, 3

    def __str__(self) -> str:
        return f"counts of {self.time.event} and of censored rows by {self.time.duration}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        durations, events = self.time.follow_up(frame)
        places = np.round(np.nan_to_num(durations) / self.width, 9)
        ends = np.ceil(places)
        cells = np.where(ends > self.used, 3 * self.used + 5, 3 * ends + np.where(events == 1, 0, 1 + (ends == places)))
        return np.where(np.isnan(durations), -1, cells).astype(int), ()


def _curve(counts: np.ndarray, deviation: float, design_effect: float) -> np.ndarray:
    """Return, after each interval of a life table: survival, its band, and the rows that are followed any longer.

    The variance of its logarithm is Greenwood's, plus that of the noise in the events and in the numbers at risk.
    """
    following = counts.sum(axis=1)[::-1].cumsum()[::-1]
    cells_following = 3 * np.arange(len(counts), 0, -1) - 2
    events, censored_within, _ = counts[:-1].T
    at_risk = following[:-1] - censored_within / 2
    is_known = np.logical_and.accumulate(at_risk > 2 * CLEAR * deviation * np.sqrt(cells_following[:-1]))
    at_risk = np.where(is_known, at_risk, np.inf)
    hazards = np.minimum(events / at_risk, 1)
    survival = isotonic_regression(np.cumprod(1 - hazards.clip(-1)), increasing=False).x.clip(0, 1)
    per_event = 1 / np.maximum(at_risk - events, 0.5)
    per_row = (hazards * per_event).cumsum()
    noise = ((per_event - per_row) ** 2 + 2 * per_row**2).cumsum() + cells_following[1:] * per_row**2
    variance = design_effect * np.maximum.accumulate(per_row).clip(0) + deviation**2 * noise
    factor = np.exp(np.minimum(CRITICAL_Z * np.sqrt(variance), 30))
    followed = np.rint(isotonic_regression(following[1:], increasing=False).x).clip(0)
    return np.where(is_known, [survival, survival / factor, (survival * factor).clip(max=1), followed], np.nan).T


@dataclass(frozen=True)
class Curves:
    """The measurement of survival at each of the first `times` multiples of `step`."""

    time: EventTime
    step: float
    times: int
    shape = (_TIMES + 1, 4)

    def __str__(self) -> str:
        return f"survival curve of {self.time.name}"

    def measured(self, asker: Asker, by: Factor | None) -> Asking[np.ndarray]:
        width = _at_least(self.step * self.times / _EXACT_INTERVALS, _POWERS) if asker.is_exact else self.step
        parts = max(round(self.step / width), 1)
        table = LifeTable(self.time, width, parts * self.times, _EXACT_INTERVALS if asker.is_exact else _TIMES)
        (groups,), deviation = yield from asker.count([Grouped(table, by)], 1)
        curves = np.full((len(group_names(by)), *self.shape), np.nan)
        for curve, counts in zip(curves[-len(groups) :], groups, strict=True):  # by group, there is no overall curve
            counts = counts[: table.used + 2].copy()
            counts[0, 1] = counts[-1, 0] = counts[-1, 1] = 0  # these hold noise alone
            curve[: self.times + 1] = _curve(counts, deviation, asker.clustering.design_effect)[::parts]
            _withhold(asker, curve, np.c_[counts[:, 0], counts[:, 1:].sum(axis=1)].cumsum(axis=0)[:-1:parts])
        return curves


def _withhold(asker: Asker, curve: np.ndarray, passed: np.ndarray) -> None:
    """Blank a point that few events set apart from the last, and a number at risk that few censored rows do."""
    events_shown = censored_shown = 0
    for point, (events, censored) in zip(curve, passed, strict=False):
        if is_small(asker, np.array([events - events_shown, point[-1]])).any():
            point[:] = np.nan
            continue
        events_shown = events
        if is_small(asker, censored - censored_shown):
            point[-1] = np.nan
        else:
            censored_shown = censored


class Survival(Analysis):
    """The arguments of `fb.survival`."""

    kind: Literal["survival"]
    duration: str
    event: str
    by: Name = None
    horizon: Annotated[float | None, Field(gt=0)] = None

    def check_rows(self, schema: Schema, frame: pd.DataFrame) -> None:
        check_between(frame, EventTime.of(schema, self.duration, self.event, None).duration, np.inf, "a duration")

    def _curves(self, asker: Asker, time: EventTime, groups: int) -> Asking[Curves]:
        """Choose round times up to the horizon, or as far as rows are seen. More noise allows fewer of them."""
        (spread,) = yield from spreads(asker, [Number(time.duration, time.bounds)], _SPREAD_SHARE)
        times = _TIMES
        if not asker.is_exact:
            times = int(np.clip(spread.total / (20 * asker.deviation(1) * groups), 4, _TIMES))
        last = self.horizon or max(spread.quantiles(1 - spread.unseen)[0], _STEPS[0])
        steps = [step for step in _STEPS if step >= last / times * (1 - 1e-9)] or _STEPS[-1:]
        step = next((step for step in steps[:3] if self.horizon and round(last / step, 9) % 1 == 0), steps[0])
        count = math.floor(round(last / step, 9)) if self.horizon else math.ceil(last / step)
        return Curves(time, step, 0 if spread.is_lost and not self.horizon else int(np.clip(count, 1, _TIMES)))

    def steps(self, asker: Asker) -> Asking[Findings]:
        time = EventTime.of(asker.study.schema, self.duration, self.event, None)
        by = groups_of(asker.study.schema, self.by)
        asker, curves = yield from together(
            asker.knowing_people(1 - _SPREAD_SHARE), self._curves(asker, time, len(by.levels) if by else 1)
        )
        results, ((unknown,), deviation) = yield from together(
            by_group(asker.part(1 - _UNKNOWN_SHARE), curves, by), asker.count([Unknown(time, by)], _UNKNOWN_SHARE)
        )
        times = [float(f"{curves.step * number:.12g}") for number in range(_TIMES + 1)]
        index = pd.MultiIndex.from_product([group_names(by), times], names=["by", "time"])
        table = pd.DataFrame(results.reshape(-1, 4), index, ["value", "low", "high", "at_risk"])
        table = table.dropna(subset="value").reset_index()
        table = table[(table["by"] == OVERALL) == (by is None)].reset_index(drop=True)

        left_out = left_out_in_words(asker, unknown[0], deviation, "a value")
        lost = [name for name in (by.levels if by else [OVERALL]) if name not in set(table["by"]) and name != OTHER]
        cautions = [f"There are too few rows for a curve of {listing(lost)}."] if lost else []
        groups = f", by {by.name}" if by else ""
        noise = "" if asker.is_exact else f", on intervals of {curves.step:g} {time.duration}, with the noise added"
        methods = methods_of(
            asker,
            f"We estimated the share of rows without {time.event} over {time.duration}{groups}, "
            f"by Kaplan and Meier's method. Bands are pointwise 95% intervals from Greenwood's formula{noise}.",
            "Bands take a person's rows to be fully correlated." if asker.study.person else "",
            weighting_in_words(asker),
            left_out,
        )
        title = f"Time to {time.event}{groups}"
        summary = f"{_in_words(table, time)} {left_out}".strip()
        return Findings(self.kind, title, summary, table, _printed(table, time), methods, cautions)


def printed_times(table: pd.DataFrame) -> np.ndarray:
    """Choose a few evenly spaced times of these curves."""
    times = np.unique(table["time"])
    if len(times) <= _MOST_PRINTED:
        return times
    multiples = np.rint(times / np.diff(times).min())
    every = next(count for count in (1, 2, 3, 5, 6, 10, 12, 15, 20, 30) if multiples[-1] / count < _MOST_PRINTED)
    return times[multiples % every == 0]


def _printed(table: pd.DataFrame, time: EventTime) -> pd.DataFrame:
    rows = table[table["time"].isin(printed_times(table))]
    cells = {
        "group": rows["by"],
        time.duration: rows["time"].map("{:g}".format),
        "at risk": rows["at_risk"].map("{:,.0f}".format, na_action="ignore").fillna("–"),
        "survival (95% interval)": [with_interval(*row) for row in rows[["value", "low", "high"]].to_numpy()],
    }
    return pd.DataFrame(cells).reset_index(drop=True)


def _in_words(table: pd.DataFrame, time: EventTime) -> str:
    """Give the highest and the lowest survival, at the last time when a tenth of the rows are still followed."""
    followed = table.groupby("by")["at_risk"].ffill().groupby(table["time"]).sum()
    times = followed.index[(followed >= followed.max() / 10) & (followed.index > 0)]
    if times.empty:
        return ""
    rows = table[table["time"] == times[-1]].sort_values("value", ascending=False)
    ends = rows.iloc[[0, -1]].drop_duplicates("by").itertuples()
    said = [
        with_interval(row.value, row.low, row.high) + (f" for {row.by}" if row.by != OVERALL else "") for row in ends
    ]
    levels = f"from {said[1]} to {said[0]}" if len(rows) > 2 else " and ".join(said)
    return f"At {times[-1]:g} {time.duration}, the share without {time.event} is {levels}."
