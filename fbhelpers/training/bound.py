"""The norm above which a row's gradient is clipped. Global-Adapt (Esipova et al., 2023) moves it after every step."""

import math

from fbhelpers.training.compiling import kernel

_SHARE_ABOVE = 0.1  # η: the bound settles where this share of the rows exceeds it
_MAX_DEVIATION = 0.1  # a noisier share is damped to this standard deviation, or the bound would drift
_MAX_BOUND = 1e4  # as a multiple of the clip


@kernel
def next_bound(bound: float, clip: float, above: float, normal: float, deviation: float, expected: float) -> float:
    """Return Z·exp(b − η), where b is the noised share of the batch whose gradients exceed the bound Z."""
    share = (above + deviation * normal) / expected
    damping = min(1.0, _MAX_DEVIATION * expected / deviation)
    return min(max(bound * math.exp(damping * (share - _SHARE_ABOVE)), clip), _MAX_BOUND * clip)
