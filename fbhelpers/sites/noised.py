"""Estimates and tests from counts that carry Gaussian noise of a known deviation."""

from typing import NamedTuple

import numpy as np

from fbhelpers.metrics.intervals import CRITICAL_Z

_SHARES = np.linspace(0, 1, 2001)
_RAREST = 0.05  # a rarer cell's count is far from normal, so it is given this share's variance


class Counts(NamedTuple):
    """One histogram, and the variance of the noise in each cell."""

    cells: np.ndarray
    noise: float

    def plus(self, other: "Counts") -> "Counts":
        return Counts(self.cells + other.cells, self.noise + other.noise)

    def share(self, chosen: int | slice) -> tuple[float, float, float]:
        """Of these cells, with its 95% interval for new rows: Wilson's, with the noise added to the variance."""
        inside = np.atleast_1d(self.cells[chosen])
        total = self.cells.sum()
        noise = self.noise * (len(inside) * (1 - _SHARES) ** 2 + (len(self.cells) - len(inside)) * _SHARES**2)
        variance = max(total, 0) * _SHARES * (1 - _SHARES) + noise
        fitting = _SHARES[(inside.sum() - _SHARES * total) ** 2 <= CRITICAL_Z**2 * variance]
        if total <= 0:
            return np.nan, 0.0, 1.0
        value = float(np.clip(inside.sum() / total, 0, 1))
        return value, float(fitting.min(initial=value)), float(fitting.max(initial=value))

    def _noise_times(self, other: "Counts") -> np.ndarray:
        """The variance that this one's noise gives to `shift`'s numerator."""
        return self.noise * ((other.cells.sum() - other.cells) ** 2 + (len(self.cells) - 1) * other.cells**2)

    def shift(self, before: "Counts") -> np.ndarray:
        """For each cell, a z-score of the change in its share. It divides by no total, since one may be mere noise."""
        rows = self.cells.sum()
        earlier = before.cells.sum()
        if min(rows, earlier) <= 0:
            return np.zeros(len(self.cells))
        pooled = np.clip((self.cells + before.cells) / (rows + earlier), _RAREST, 1 - _RAREST)
        sampling = rows * earlier * (rows + earlier) * pooled * (1 - pooled)
        variance = sampling + self._noise_times(before) + before._noise_times(self)
        return (self.cells * earlier - before.cells * rows) / np.sqrt(variance)
