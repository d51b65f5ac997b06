"""How well risks discriminate and are calibrated, from counts and sums in bands of risk."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.asking import CLEAR, Asker, Grouped
from fbhelpers.analyses.statistics.columns import Event, Factor
from fbhelpers.analyses.statistics.groups import is_small
from fbhelpers.analyses.statistics.spread import Bins, Quantity, Spread
from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.metrics.noised import NoisedCounts

# Each metric's scale, on which its error is about normal, and the way back.
SCALES = {"auc": (logit, expit), "observed_expected": (np.log, np.exp), "calibration_slope": (np.positive, np.positive)}
GROUPS = 10  # of a calibration plot, at most
_BANDS = {True: 1_000, False: 12}  # if the sums are exact, and if they are not
_SPREAD_SHARE = 0.08
_ODDS = np.cumprod(np.full(22, 1.5))
_GRID = np.concatenate([[-1e-9], 1 / (1 + _ODDS[::-1]), [0.5], _ODDS / (1 + _ODDS), [1]])
_STEEPEST = 20
_UNSEEN = 8  # standard deviations of noise: so many rows are taken to be spread evenly over all risks


@dataclass(frozen=True, eq=False)
class RiskBands:
    """By band of risk and by outcome: the count, and the sum of the risks' positions in the band, from −½ to ½."""

    risk: Quantity
    event: Event
    edges: np.ndarray
    is_asked: bool = True

    @property
    def norm(self) -> float:
        return 1.25**0.5 * self.is_asked

    @classmethod
    def of(cls, asker: Asker, risk: Quantity, event: Event, spread: Spread, groups: int) -> "RiskBands":
        """Make as many bands as each of so many groups can fill, given the noise.

        Groups that would all be lost in it are not asked about, which leaves their budget to the overall result.
        """
        most = _BANDS[asker.is_exact]
        signal = np.inf if asker.is_exact else spread.total / asker.deviation(1)
        used = int(np.clip(signal / groups / 12, 3, most))
        edges = spread.quantiles(*np.minimum(np.arange(most + 1) / used, 1))
        return cls(risk, event, edges.clip(0, 1), groups == 1 or signal > 60)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.edges) - 1, 2, 2

    def __str__(self) -> str:
        return f"counts and sums of {self.risk.name} in bands, by {self.event.name}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        risks, events = self.risk.values(frame), self.event.values(frame)
        bands = np.searchsorted(self.edges[1:], risks.clip(max=self.edges[-1])).clip(max=self.shape[0] - 1)
        positions = (risks - self.edges[bands]) / np.diff(self.edges)[bands].clip(1e-300)
        return np.where(np.isnan(risks + events) | (not self.is_asked), -1, 2 * bands + events).astype(int), [
            positions.clip(0, 1) - 0.5
        ]


@dataclass(frozen=True, eq=False)
class _Bands:
    """One group's totals by band and outcome. A metric comes with its derivatives by counts and by positions."""

    counts: np.ndarray
    positions: np.ndarray
    middles: np.ndarray
    widths: np.ndarray

    @property
    def risks(self) -> np.ndarray:
        """The mean risk in each band."""
        positions = self.positions.sum(axis=1) / self.counts.sum(axis=1).clip(1)
        return (self.middles + self.widths * positions.clip(-0.5, 0.5)).clip(1e-9, 1 - 1e-9)

    def auc(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Within a band, the chance that a positive outranks a negative is ½ plus the gap in their mean positions."""
        sizes = self.counts.sum(axis=0)
        below = (self.counts.cumsum(axis=0) - self.counts / 2) / sizes
        by_position = self.counts[:, ::-1] * [-1, 1] / sizes.prod()
        value = self.counts[:, 1] @ below[:, 0] / sizes[1] + np.sum(by_position * self.positions)
        by_count = (np.c_[1 - below[:, 1], below[:, 0]] - value) / sizes
        edge = 0.5 / max(sizes.min(), 2)
        value = float(np.clip(value, 1e-9, 1 - 1e-9))
        slope = 1 / max(value * (1 - value), edge)
        return logit(value), by_count * slope, by_position * slope

    def observed_expected(self) -> tuple[float, np.ndarray, np.ndarray]:
        observed = self.counts[:, 1].sum()
        expected = self.counts.sum(axis=1) @ self.middles + self.positions.sum(axis=1) @ self.widths
        by_count = np.array([0, 1]) / observed - self.middles[:, None] / expected
        return np.log(observed / expected), by_count, np.c_[self.widths, self.widths] / -expected

    def calibration_slope(self) -> tuple[float, np.ndarray, np.ndarray]:
        """Fit a logistic regression of the outcome on the logit of each band's mean risk."""
        rows = self.counts.sum(axis=1).clip(0)
        risks = self.risks
        inputs = np.c_[np.ones(len(rows)), logit(risks)]
        fit = np.zeros(2)
        for _ in range(40):
            means = expit(inputs @ fit)
            inverse = np.linalg.pinv(inputs.T * (rows * means * (1 - means)) @ inputs, hermitian=True)
            step = inverse @ inputs.T @ (self.counts[:, 1] - rows * means)
            fit += step / max(np.abs(step).max() / 2, 1)
            if np.abs(step).max() < 1e-9:
                break
        leverage = inputs @ inverse[1]
        by_position = -leverage * fit[1] * means * (1 - means) * self.widths / (risks * (1 - risks))
        is_fitted = np.abs(step).max() < 1e-6 and abs(fit[1]) < _STEEPEST and np.linalg.matrix_rank(inverse) == 2
        by_count = leverage[:, None] * (np.array([0, 1]) - means[:, None])
        return fit[1] if is_fitted else np.nan, by_count, np.c_[by_position, by_position]


@dataclass(frozen=True)
class Performance:
    """The measurement of the metrics in `SCALES`, and then of the points of a calibration plot.

    Each has its value and its bounds. A metric then has its standard error on its scale, and a point its mean risk.
    """

    risk: Quantity
    event: Event
    shape = (len(SCALES) + GROUPS, 4)

    def __str__(self) -> str:
        return f"AUC and calibration of {self.risk.name}"

    def measured(self, asker: Asker, by: Factor | None) -> Asking[np.ndarray]:
        (counts,), deviation = yield from asker.count([Bins(self.risk, _GRID)], _SPREAD_SHARE)
        counts = np.where(counts[1:-1] > CLEAR * deviation, counts[1:-1], 0) + _UNSEEN * deviation * np.diff(_GRID)
        spread = Spread(_GRID, counts, deviation, (0, 1))
        tables = [Grouped(RiskBands.of(asker, self.risk, self.event, spread, 1), None)]
        if by:
            tables.append(Grouped(RiskBands.of(asker, self.risk, self.event, spread, len(by.levels)), by))
        totals, deviation = yield from asker.count(tables, 1 - _SPREAD_SHARE)
        results = []
        for table, groups in zip(tables, totals, strict=True):
            assert isinstance(table.table, RiskBands)
            edges = table.table.edges
            is_used = np.diff(edges) > 0
            middles, widths = (edges[:-1] + edges[1:])[is_used] / 2, np.diff(edges)[is_used]
            for sums in groups[:, is_used] * table.table.is_asked:
                results.append(self._results(asker, _Bands(sums[..., 0], sums[..., 1], middles, widths), deviation))
        return np.array(results)

    def _results(self, asker: Asker, bands: _Bands, deviation: float) -> np.ndarray:
        results = np.full(self.shape, np.nan)
        least = asker.smallest_cell if asker.is_exact else max(CLEAR * deviation * len(bands.counts) ** 0.5, 3)
        if bands.counts.sum(axis=0).min() < least:
            return results
        for row, (name, (_, back)) in zip(results, SCALES.items(), strict=False):
            with np.errstate(all="ignore"):
                value, by_count, by_position = getattr(bands, name)()
                by_row = by_count + by_position * (bands.positions / bands.counts.clip(1)).clip(-0.5, 0.5)
                sampling = asker.clustering.design_effect * np.sum(bands.counts.clip(0) * by_row**2)
                error = np.sqrt(sampling + deviation**2 * np.sum(by_count**2 + by_position**2))
                row[:] = *back(value + CRITICAL_Z * error * np.array([0, -1, 1])), error
        rows = bands.counts.sum(axis=1).clip(0)
        tenths = ((rows.cumsum() - rows / 2) / rows.sum() * GROUPS).astype(int).clip(0, GROUPS - 1)
        for point, is_in in zip(results[len(SCALES) :], np.arange(GROUPS)[:, None] == tenths, strict=True):
            counts = bands.counts[is_in].sum(axis=0)
            if counts.sum() > max(2 * CLEAR * deviation, 0) and not is_small(asker, counts).any():
                effect = asker.clustering.design_effect
                share = NoisedCounts(counts / effect, is_in.sum() * (deviation / effect) ** 2).share(1)
                point[:] = *share, np.average(bands.risks[is_in], weights=rows[is_in])
        return results
