"""Measure a cohort: counts, shares, means, standard deviations, quartiles and missing values."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.site import Asking, together
from fbhelpers.analyses.statistics.asking import CLEAR, Asker, Grouped, Levels
from fbhelpers.analyses.statistics.columns import Factor, Number
from fbhelpers.analyses.statistics.counts import consistent, counts_with_intervals, ratio
from fbhelpers.analyses.statistics.groups import is_small, with_complements
from fbhelpers.analyses.statistics.quartiles import InGroup, exact_quartiles, noised_quartiles
from fbhelpers.analyses.statistics.spread import Bins, Spread, spreads
from fbhelpers.data.schema import OTHER

ROWS = "all rows"
_SPREAD_SHARE = 0.2
_CELLS = 24
_MOST_BEYOND = 0.1  # of the values. If more lie beyond those that were seen, their range is not trusted
_SUMMARIES = ("mean", "sd", "q1", "median", "q3")


@dataclass(frozen=True)
class Moments:
    """For a number's missing values and then for its others: their count, and the sums of t and of 2t² − 1.

    t is the number less `centre`, over `scale`. Under DP it is clipped to ±1.
    """

    number: Number
    centre: float
    scale: float
    limit: float
    shape = (2, 3)
    norm = 3**0.5

    @classmethod
    def of(cls, asker: Asker, number: Number, spread: Spread) -> "Moments":
        low, high = spread.range
        if asker.is_exact:  # this scale keeps the digits of usual values, and the squares of wild ones in range
            centre, scale = spread.scaling
            return cls(number, centre, math.sqrt(scale * (high - low)), math.inf)
        low, high = number.bounds or (low, high)
        return cls(number, (low + high) / 2, (high - low) / 2, 1)

    def __str__(self) -> str:
        return f"sums and sums of squares of {self.number.name}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        scaled = ((self.number.values(frame) - self.centre) / self.scale).clip(-self.limit, self.limit)
        return np.isnan(scaled) * 1, [scaled, 2 * scaled * scaled - 1]

    def _clipped_off(self, spread: Spread, rows: float) -> np.ndarray:
        """Return the most that clipping may have taken from the mean of t, on either side, and from that of t²."""
        if self.number.bounds or self.limit > 1:
            return np.zeros(3)
        farthest = (spread.farthest(rows) - self.centre) / self.scale
        below, above = (farthest * [-1, 1] - 1).clip(0).sum(axis=0)
        return np.array([-below, above, (farthest**2 - 1).clip(0).sum()]) / max(rows, 1)

    def mean_and_sd(self, sums: np.ndarray, deviation: np.ndarray, spread: Spread) -> np.ndarray:
        """Take each group's three sums, and their noise. Return an array by group, statistic, and value or bound."""
        count, total, squares = sums.T
        mean = ratio(total, count, deviation**2, deviation**2).clip(-self.limit, self.limit)
        square = (ratio(squares, count, deviation**2, deviation**2).clip(-1, 2 * self.limit - 1) + 1) / 2
        clipped_off = np.array([self._clipped_off(spread, rows) for rows in count])
        mean[:, 1:] += clipped_off[:, :2]
        square[:, 2] += clipped_off[:, 2]
        nearest_to_zero = np.clip(0, mean[:, 1], mean[:, 2])
        variance = square - np.c_[mean[:, 0], np.abs(mean).max(axis=1), nearest_to_zero] ** 2
        sd = np.sqrt(variance.clip(0) * (count / np.maximum(count - 1, 1)).clip(1, 2)[:, None])
        return np.stack([self.centre + self.scale * mean, self.scale * sd], axis=1)


def _with_overall(groups: np.ndarray, by: Factor | None) -> np.ndarray:
    return np.concatenate([groups.sum(axis=0, keepdims=True), groups]) if by else groups


@dataclass(frozen=True)
class Cohort:
    """The measurement of a Table 1. Each column has its counts, that of its missing values, and then the rest."""

    columns: tuple[Number | Factor, ...]

    def __str__(self) -> str:
        return f"description of {', '.join(column.name for column in self.columns)}"

    @property
    def rows(self) -> pd.DataFrame:
        rows = [(ROWS, "", "count")]
        for column in self.columns:
            levels = column.labels if isinstance(column, Factor) else ("",)
            rows += [*((column.name, level, "count") for level in levels), (column.name, "", "missing")]
            if isinstance(column, Factor):
                rows += [(column.name, level, "share") for level in levels]
            else:
                rows += [(column.name, "", statistic) for statistic in _SUMMARIES]
        return pd.DataFrame(rows, columns=["column", "level", "statistic"])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), 3

    def measured(self, asker: Asker, by: Factor | None) -> Asking[np.ndarray]:
        numbers = [column for column in self.columns if isinstance(column, Number)]
        found = dict(zip(numbers, (yield from spreads(asker, numbers, _SPREAD_SHARE)), strict=True))
        moments = {number: Moments.of(asker, number, spread) for number, spread in found.items()}
        bins = {number: Bins(number, spread.finer(_CELLS)) for number, spread in found.items()}
        tables = [Levels((column,)) if isinstance(column, Factor) else moments[column] for column in self.columns]
        asked = [Grouped(table, by) for table in (*tables, *bins.values())]
        totals, deviation = yield from asker.count(asked, 1 - _SPREAD_SHARE * bool(numbers))
        sums = dict(zip(self.columns, totals, strict=False))
        histograms = dict(zip(numbers, totals[len(tables) :], strict=True))
        noise = np.sqrt(_with_overall(np.full(len(totals[0]), deviation**2), by))

        cells = [sums[column][..., 0] if column in moments else sums[column] for column in self.columns]
        is_other = [np.isin([*getattr(column, "labels", [""]), ""], OTHER) for column in self.columns]
        is_other_group = np.isin(by.labels if by else "", OTHER).ravel()
        sizes, sizes_noise, fitted = consistent(cells, is_other, is_other_group, deviation)
        blocks = [counts_with_intervals(_with_overall(sizes[:, None], by), noise[:, None] * sizes_noise)]
        for column, raw, counts in zip(self.columns, cells, fitted, strict=True):
            raw, counts = _with_overall(raw, by), _with_overall(counts, by)
            blocks.append(counts_with_intervals(counts, noise[:, None], raw))
            if isinstance(column, Factor):
                blocks.append(_shares(counts[:, :-1], raw[:, :-1], noise[:, None]))
                continue
            summaries = moments[column].mean_and_sd(_with_overall(sums[column][:, 0], by), noise, found[column])
            by_rows = _with_overall(histograms[column], by)
            quartiles = np.full((len(by_rows), 3, 3), np.nan)
            if not asker.is_exact:
                edges, limits = bins[column].edges, found[column].limits
                quartiles[:] = [noised_quartiles(edges, *group, limits) for group in zip(by_rows, noise, strict=True)]
                beyond = by_rows[0, 0] + by_rows[0, -1] - CLEAR * noise[0]
                if not column.bounds and (found[column].is_lost or beyond > _MOST_BEYOND * counts[0, 0]):
                    summaries[:] = [(np.nan, -np.inf, np.inf), (np.nan, 0, np.inf)]
            summaries = np.concatenate([summaries, quartiles], axis=1)
            if found[column].is_lost:
                summaries[..., 0] = np.nan
            summaries[counts[:, 0] < np.maximum(CLEAR * noise, 1), :, 0] = np.nan
            blocks.append(summaries)
        results = np.concatenate(blocks, axis=1)
        if asker.is_exact:
            strands = [
                exact_quartiles(asker, Bins(InGroup(number, by, group), bins[number].edges), counts)
                for number in numbers
                for group, counts in enumerate(_with_overall(histograms[number], by))
            ]
            exact = np.reshape((yield from together(*strands)), (len(numbers), len(results), 3))
            is_quartile = self.rows["statistic"].isin(_SUMMARIES[2:])
            results[:, is_quartile] = exact.transpose(1, 0, 2).reshape(len(results), -1, 1)
            results = self.disclosable(asker, results)
        return results

    def disclosable(self, asker: Asker, results: np.ndarray) -> np.ndarray:
        """Withhold the small counts, those that would give them away, and all that rests on either."""
        rows = self.rows
        is_hidden = np.isnan(results[..., 0])
        counts = np.nan_to_num(results[..., 0])
        is_hidden |= is_small(asker, counts) & rows["statistic"].isin(["count", "missing"]).to_numpy()
        is_hidden[:, :1] = with_complements(is_hidden[:, :1], counts[:, :1])
        is_hidden |= is_hidden[:, :1]
        for column in self.columns:
            places = np.flatnonzero(rows["column"][1:] == column.name) + 1
            cells, rest = np.split(places, [len(getattr(column, "labels", [""])) + 1])
            is_few = is_small(asker, counts[:, cells[:1]])
            is_hidden[:, cells] = with_complements(is_hidden[:, cells], counts[:, cells])
            if isinstance(column, Factor):
                is_hidden[:, rest] |= is_hidden[:, cells[:-1]] | is_hidden[:, cells[-1:]]
            else:
                is_mean_hidden = is_few | (is_hidden[:, rest[:1]] & (is_hidden | (counts > 0))[:, cells[:1]])
                is_hidden[:, rest] |= with_complements(is_mean_hidden, counts[:, :1])
        return np.where(is_hidden[..., None], np.nan, results)


def _shares(counts: np.ndarray, raw: np.ndarray, noise: np.ndarray) -> np.ndarray:
    shares = ratio(raw, raw.sum(axis=1, keepdims=True), noise**2, noise**2 * raw.shape[1], noise**2).clip(0, 1)
    known = counts.sum(axis=1, keepdims=True)
    value = counts / np.where(known > CLEAR * noise, known, np.nan)
    return np.stack([value, np.fmin(shares[..., 1], value), np.fmax(shares[..., 2], value)], axis=-1)
