"""Estimates and tests from counts that carry Gaussian noise of a known variance."""

from typing import NamedTuple

import numpy as np

from fbhelpers.metrics.intervals import CRITICAL_Z

_CANDIDATE_SHARES = np.linspace(0, 1, 2001)
_MIN_SHARE = 0.05  # a rarer cell's count is far from normal, so it is given this share's variance


class NoisedCounts(NamedTuple):
    """One histogram, and the variance of the noise in each cell."""

    cells: np.ndarray
    noise: float

    def plus(self, other: "NoisedCounts") -> "NoisedCounts":
        return NoisedCounts(self.cells + other.cells, self.noise + other.noise)

    def share(self, chosen: int | slice) -> tuple[float, float, float]:
        """Estimate the share of the chosen cells, with the bounds of its 95% interval.

        The interval is Wilson's, with the noise added to the variance.
        """
        total = self.cells.sum()
        if total <= 0:
            return np.nan, 0.0, 1.0
        inside = np.atleast_1d(self.cells[chosen])
        cells_outside = len(self.cells) - len(inside)
        shares = _CANDIDATE_SHARES
        noise = self.noise * (len(inside) * (1 - shares) ** 2 + cells_outside * shares**2)
        variance = total * shares * (1 - shares) + noise
        plausible = shares[(inside.sum() - shares * total) ** 2 <= CRITICAL_Z**2 * variance]
        value = float(np.clip(inside.sum() / total, 0, 1))
        return value, float(plausible.min(initial=value)), float(plausible.max(initial=value))

    def _shift_variance(self, other: "NoisedCounts") -> np.ndarray:
        """Return the variance that this histogram's noise adds to the numerator of `shift`."""
        return self.noise * ((other.cells.sum() - other.cells) ** 2 + (len(self.cells) - 1) * other.cells**2)

    def shift(self, before: "NoisedCounts") -> np.ndarray:
        """Return a z-score for the change in each cell's share. No total is a divisor, since one may be pure noise."""
        rows = self.cells.sum()
        rows_before = before.cells.sum()
        if min(rows, rows_before) <= 0:
            return np.zeros(len(self.cells))
        pooled = np.clip((self.cells + before.cells) / (rows + rows_before), _MIN_SHARE, 1 - _MIN_SHARE)
        sampling = rows * rows_before * (rows + rows_before) * pooled * (1 - pooled)
        variance = sampling + self._shift_variance(before) + before._shift_variance(self)
        return (self.cells * rows_before - before.cells * rows) / np.sqrt(variance)
