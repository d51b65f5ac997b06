"""What lies between the table and a model: binning and centring of the inputs, and the scale of a target."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fbhelpers.data.table import Column

_SPIKE = 0.3  # a value with this share of the rows, such as 0, is set aside before the others are cut
_TAIL = 0.02  # the share of the rows that lies beyond each outer cut point


class Ramp(NamedTuple):
    """An input that rises from 0 to 1 as the encoded input at `source` goes from `low` to `high`."""

    source: int
    low: float
    high: float


class TargetScale(NamedTuple):
    """A model learns a continuous target as (value − `centre`) / `scale`, clipped to ±`limit`."""

    centre: float
    scale: float
    limit: float = 1e6  # keeps a wild value from overflowing 32-bit arithmetic

    @classmethod
    def fit(cls, values: np.ndarray, bounds: tuple[float, float] | None) -> "TargetScale":
        """Standardise the values. With public bounds no value is read, and their range counts as four deviations."""
        if bounds is not None:
            low, high = bounds
            return cls((low + high) / 2, (high - low) / 4, 2.0)
        return cls(float(values.mean()), float(values.std()) or 1.0)

    def standardised(self, values: np.ndarray) -> np.ndarray:
        return ((values - self.centre) / self.scale).clip(-self.limit, self.limit).astype(np.float32)

    def restored(self, outputs: np.ndarray) -> np.ndarray:
        return self.centre + self.scale * outputs.astype(float)


def cut_points(values: np.ndarray, counts: np.ndarray, pieces: int) -> np.ndarray:
    """Pick up to `pieces` + 2 of these sorted values: a very common one, if any, and quantiles of the others."""
    spike = (counts == counts.max()) & (counts >= _SPIKE * counts.sum())
    spike &= spike.cumsum() == 1
    cumulative = np.where(spike, 0, counts).cumsum()
    levels = np.linspace(_TAIL, 1 - _TAIL, pieces + 1) * cumulative[-1]
    quantiles = values[np.searchsorted(cumulative, levels)] if cumulative[-1] else []
    return np.union1d(values[spike], quantiles)


def numeric_columns(columns: tuple[Column, ...]) -> dict[int, Column]:
    """Return the numeric and date columns, keyed by the position of their encoded input."""
    numeric = {}
    position = 0
    for column in columns:
        if column.kind in ("number", "date"):
            numeric[position] = column
        position += column.width
    return numeric


def _column_cut_points(column: Column, position: int, features: np.ndarray, pieces: int) -> np.ndarray:
    """Cut a column with public bounds evenly, without reading a row. Cut any other at its quantiles."""
    if column.bounds is not None:
        return np.linspace(-1, 1, pieces + 2)
    values = features[:, position]
    if column.width > 1:  # the next input flags the rows in which the value is missing
        values = values[features[:, position + 1] < 0.5]
    if not len(values):
        return np.zeros(1)
    distinct, counts = np.unique(values, return_counts=True)
    return cut_points(distinct, counts, pieces)


@dataclass(frozen=True, eq=False)
class Basis:
    """Maps encoded inputs to those that no ramp replaces, followed by the ramps, and subtracts `centre`.

    `target` is None unless the target is continuous.
    """

    ramps: tuple[Ramp, ...] = ()
    centre: np.ndarray | None = None
    target: TargetScale | None = None

    @classmethod
    def fit(cls, columns: tuple[Column, ...], features: np.ndarray, pieces: int) -> "Basis":
        """Fit `pieces` + 1 ramps to each numeric feature.

        Ramps that a feature does not need are flat, so the model's shape depends on the columns and not on the values.
        """
        if not pieces:
            return cls()
        ramps = []
        for position, column in numeric_columns(columns).items():
            points = _column_cut_points(column, position, features, pieces)
            edges = np.pad(points, (0, pieces + 2 - len(points)), "edge").tolist()
            ramps += [Ramp(position, low, high) for low, high in pairwise(edges)]
        return cls(tuple(ramps))

    def centred(self, features: np.ndarray, tokens: Collection[int] = ()) -> "Basis":
        """Subtract each input's mean, except at the positions of `tokens`."""
        centre = self(features).mean(axis=0, dtype=np.float64).astype(np.float32)
        centre[list(tokens)] = 0
        return replace(self, centre=centre)

    def parts(self, inputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the positions of the inputs that are kept, and each ramp's source, start and slope."""
        sources, lows, highs = np.array(self.ramps, float).reshape(-1, 3).T
        slopes = np.divide(1, highs - lows, out=np.zeros(len(lows)), where=highs - lows > 1e-30)
        kept = np.setdiff1d(np.arange(inputs), sources)
        return kept, sources.astype(np.int64), lows.astype(np.float32), slopes.astype(np.float32)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if self.ramps:
            kept, sources, lows, slopes = self.parts(features.shape[1])
            features = np.hstack([features[:, kept], ((features[:, sources] - lows) * slopes).clip(0, 1)])
        return features if self.centre is None else features - self.centre
