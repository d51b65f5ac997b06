"""The norm above which a row's gradient is clipped. Global-Adapt (Esipova et al., 2023) moves it after every step."""

import math

from fbhelpers.training.compiling import kernel

_SHARE_ABOVE = 0.1  # η: the bound settles where this share of the rows exceeds it
_STEADY = 0.1  # a noisier share is damped to this deviation, or the bound would wander off
_MOST = 1e4  # times the clip


@kernel
def next_bound(bound: float, clip: float, above: float, normal: float, deviation: float, expected: float) -> float:
    """Z·exp(b − η), where b is the share of the batch above Z, from a count with noise of this deviation."""
    share = (above + deviation * normal) / expected
    damping = min(1.0, _STEADY * expected / deviation)
    return min(max(bound * math.exp(damping * (share - _SHARE_ABOVE)), clip), _MOST * clip)
