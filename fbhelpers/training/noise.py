"""Standard normal numbers, several times as fast as NumPy's, for both engines.

The bits are those of NumPy's SFC64 generator, and the Box–Muller transform is written so that the compiler vectorises
it. The tails are not cut off. Half the squared radius is exponential, so beyond any point it starts afresh: a radius
whose 32 bits put it far out is drawn again from there, as often as it takes.
"""

import math

import numpy as np

from fbhelpers.training.bits import random_bits
from fbhelpers.training.compiling import compiled, contracted_kernel

_FAR_BITS = 16
_FAR = 2 ** (32 - _FAR_BITS)  # a radius is far out, beyond 4.7, if its bits are below this
_PAIRS = 512  # made at a time
f32 = np.float32
i32 = np.int32
u64 = np.uint64


@contracted_kernel
def box_muller(radii: np.ndarray, angles: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.uint32:
    """Make two normals from each pair of an unsigned and a signed 32-bit word. Return the smallest radius word."""
    least = np.uint32(2**32 - 1)
    for index in range(len(radii)):
        least = min(least, radii[index])
        # u = 2ᵉ·m with m within √2 of 1, and log m = 2·atanh(s)
        bits = f32((f32(radii[index]) + f32(0.5)) * f32(2.0**-32)).view(i32)
        exponent = i32(i32(bits - i32(0x3F3504F3)) >> 23)
        m = i32(bits - i32(exponent << 23)).view(f32)
        s = (m - f32(1)) / (m + f32(1))
        q = s * s
        atanh = s * (f32(1) + q * (f32(1 / 3) + q * (f32(1 / 5) + q * (f32(1 / 7) + q * f32(1 / 9)))))
        radius = np.sqrt(f32(exponent) * f32(-2 * math.log(2)) - f32(4) * atanh)
        # The series for half the angle, which lies within ±π/2
        h = f32(angles[index]) * f32(math.pi * 2.0**-32)
        q = h * h
        sine = f32(1 / 120) + q * (f32(-1 / 5040) + q * (f32(1 / 362880) + q * f32(-1 / 39916800)))
        sine = h * (f32(1) + q * (f32(-1 / 6) + q * sine))
        cosine = f32(-1 / 720) + q * (f32(1 / 40320) + q * (f32(-1 / 3628800) + q * f32(1 / 479001600)))
        cosine = f32(1) + q * (f32(-1 / 2) + q * (f32(1 / 24) + q * cosine))
        first[index] = radius * (cosine * cosine - sine * sine)
        second[index] = radius * f32(2) * sine * cosine
    return least


@compiled
def _far_radius(state: np.ndarray) -> float:
    word = np.zeros(1, np.uint64)
    depth = 0
    while word[0] >> u64(64 - _FAR_BITS) == 0:
        random_bits(state, word)
        depth += _FAR_BITS
    return math.sqrt(2 * ((depth + 64) * math.log(2) - math.log(float(word[0]))))


@compiled
def fill_normal(state: np.ndarray, out: np.ndarray) -> None:
    """Fill `out`, float32 of even length, and advance `state`."""
    words = np.empty(_PAIRS, np.uint64)
    for start in range(0, len(out), 2 * _PAIRS):
        pairs = min(_PAIRS, (len(out) - start) // 2)
        random_bits(state, words[:pairs])
        radii = words.view(np.uint32)[:pairs]
        angles = words.view(np.int32)[pairs : 2 * pairs]
        first = out[start : start + pairs]
        second = out[start + pairs : start + 2 * pairs]
        if box_muller(radii, angles, first, second) < _FAR:
            for index in np.flatnonzero(radii < _FAR):
                stretch = _far_radius(state) / math.hypot(first[index], second[index])
                first[index] *= stretch
                second[index] *= stretch


def step_length(weights: int) -> int:
    """Return how many normals a step takes: one per weight and one for Global-Adapt's count, rounded up to even."""
    return weights // 2 * 2 + 2
