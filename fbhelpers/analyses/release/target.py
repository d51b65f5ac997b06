"""Find a continuous target's centre and scale under DP.

Noise gives a histogram false tails, so that only says where to look. Two clipped sums then measure the target there.
"""

from dataclasses import dataclass

import numpy as np

from fbhelpers.analyses.release.histogram import Histogram
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import INSIDE, UNIT
from fbhelpers.analyses.release.site import Asking, ask
from fbhelpers.analyses.release.study import Field, Study
from fbhelpers.training.basis import TargetScale
from fbhelpers.training.calibration import Residuals

_SHARE = 0.03  # of ρ, for each of the two sums
_CLEAR_SIDE = 3.0  # standard deviations of noise
_TO_DEVIATION = 1.25  # a normal's standard deviation over its mean absolute deviation


@dataclass(frozen=True)
class Spread:
    """Ask for the sums of the targets' distances from `centre`, with and without their signs, as shares of `reach`."""

    centre: float
    reach: float
    sensitivity = 2**0.5
    size = 2

    def answer(self, rows: OwnRows) -> np.ndarray:
        distances = np.nan_to_num((rows.targets - self.centre) / self.reach).clip(-1, 1)
        whole = np.trunc(distances * rows.people.shares * INSIDE / UNIT)
        return np.array([whole.sum(), abs(whole).sum()]) * UNIT


def _first_guess(field: Field, histogram: Histogram) -> tuple[float, float]:
    """Return a centre and a scale, from the middle of the nonzero values and the share of zeros."""
    below = histogram.below()
    if below[-1] <= below[0]:
        return TargetScale.fit(np.zeros(1), field.bounds)[:2]
    low, median, high = np.interp([0.3, 0.5, 0.7], (below - below[0]) / np.ptp(below), histogram.edges)
    zeros = histogram.zeros / (histogram.zeros + np.ptp(below)) if histogram.has_zeros else 0.0
    return float(median * (1 - zeros)), float(max(high - low, abs(median) * (zeros * (1 - zeros)) ** 0.5)) or 1.0


def target_scale(study: Study, field: Field, histogram: Histogram, units: float, signal: float) -> Asking[TargetScale]:
    centre, scale = _first_guess(field, histogram)
    for _ in range(2):
        reach = scale * Residuals.for_noise(signal, _SHARE**-0.5).reach
        sums, deviation = yield from ask(study, Spread(centre, reach), _SHARE)
        shift, distance = (sums / units).clip(-1, 1)
        centre += reach * float(shift)
        scale = reach * _TO_DEVIATION * float(max(distance, deviation / units))
    if field.bounds:
        low, high = field.bounds
        return TargetScale(min(max(centre, low), high), min(scale, (high - low) / 2))
    return TargetScale(centre, scale)


def is_located(field: Field, sides: np.ndarray, deviation: float) -> bool:
    """Whether the centre is shown to lie within the target's range, from the noised counts of the rows on each side."""
    return bool(field.bounds or sides.min() > _CLEAR_SIDE * deviation)
