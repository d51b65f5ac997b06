"""From encoded inputs to what the first layer takes: numbers cut into ramps, and everything centred."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fbhelpers.data.table import Column

_SPIKE = 0.3  # a value with this share of the rows, such as 0, is set aside before the others are cut
_TAIL = 0.02  # of the rows, beyond each outer cut point


class Ramp(NamedTuple):
    """An input that rises from 0 to 1 as the encoded input at `source` goes from `low` to `high`."""

    source: int
    low: float
    high: float


def cut_points(values: np.ndarray, counts: np.ndarray, pieces: int) -> np.ndarray:
    """Up to `pieces` + 2 of these sorted values: the spike, if there is one, and even quantiles of the others."""
    spike = (counts == counts.max()) & (counts >= _SPIKE * counts.sum())
    spike &= spike.cumsum() == 1
    shares = np.where(spike, 0, counts).cumsum()
    levels = np.linspace(_TAIL, 1 - _TAIL, pieces + 1) * shares[-1]
    return np.union1d(values[spike], values[np.searchsorted(shares, levels)] if shares[-1] else [])


def numbers_at(columns: tuple[Column, ...]) -> dict[int, Column]:
    """The columns that can be cut, by the position of their encoded input."""
    starts = np.cumsum([0, *(column.width for column in columns)]).tolist()
    return {at: column for at, column in zip(starts, columns, strict=False) if column.kind in ("number", "date")}


@dataclass(frozen=True, eq=False)
class Basis:
    """The inputs that no ramp stands for, then the ramps, less `centre`."""

    ramps: tuple[Ramp, ...] = ()
    centre: np.ndarray | None = None

    @classmethod
    def fit(cls, columns: tuple[Column, ...], features: np.ndarray, pieces: int) -> "Basis":
        """`pieces` + 1 ramps for each number, whatever its values, so that the model's shape follows from the table.

        Those that it does not need are flat. A number with public bounds is cut evenly, and no row is read.
        """
        ramps = []
        for at, column in numbers_at(columns).items() if pieces else ():
            points = np.linspace(-1, 1, pieces + 2)
            if column.bounds is None:
                present = features[:, at] if column.width == 1 else features[features[:, at + 1] < 0.5, at]
                points = cut_points(*np.unique(present, return_counts=True), pieces) if len(present) else np.zeros(1)
            edges = np.pad(points, (0, pieces + 2 - len(points)), "edge").tolist()
            ramps += [Ramp(at, edges[piece], edges[piece + 1]) for piece in range(pieces + 1)]
        return cls(tuple(ramps))

    def centred(self, features: np.ndarray) -> "Basis":
        return replace(self, centre=self(features).mean(axis=0, dtype=np.float64).astype(np.float32))

    def parts(self, inputs: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the inputs that stay; and each ramp's source, start and slope."""
        sources, lows, highs = np.array(self.ramps, float).reshape(-1, 3).T
        slopes = np.divide(1, highs - lows, out=np.zeros(len(lows)), where=highs - lows > 1e-30)
        kept = np.setdiff1d(np.arange(inputs), sources)
        return kept, sources.astype(np.int64), lows.astype(np.float32), slopes.astype(np.float32)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        if self.ramps:
            kept, sources, lows, slopes = self.parts(features.shape[1])
            features = np.hstack([features[:, kept], ((features[:, sources] - lows) * slopes).clip(0, 1)])
        return features if self.centre is None else features - self.centre
