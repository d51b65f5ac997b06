"""NumPy's SFC64 generator inside compiled code, with the same numbers.

A client needs a new generator in every round, and making and calling NumPy's would take a tenth of the round.
"""

import math

import numpy as np

from fbhelpers.training.compiling import kernel

u32 = np.uint32
u64 = np.uint64
State = tuple[u64, u64, u64, u64]
_TAIL = 7.69711747013104972  # where the tail begins, and each layer's area, for a ziggurat of 256 layers
_AREA = 3.949659822581572e-3


@kernel
def _next(state: State) -> tuple[u64, State]:
    a, b, c, counter = state
    word = a + b + counter
    return word, (b ^ (b >> u64(11)), c + (c << u64(3)), ((c << u64(24)) | (c >> u64(40))) + word, counter + u64(1))


@kernel
def random_bits(state: np.ndarray, out: np.ndarray) -> None:
    """Fill `out` with the next outputs, and advance the state of four words."""
    now = state[0], state[1], state[2], state[3]
    for at in range(len(out)):
        out[at], now = _next(now)
    state[0], state[1], state[2], state[3] = now


@kernel
def _hashed(word: u32, key: u32, factor: int) -> tuple[u32, u32]:
    """The word's hash, and the next key."""
    after = u32(key * factor)
    word = u32((word ^ key) * after)
    return u32(word ^ (word >> 16)), after


@kernel
def seeded(seed: np.ndarray, pool: np.ndarray) -> State:
    """The state of `SFC64(seed)` for four 32-bit words, by O'Neill's seed sequence. `pool` is room for ten more."""
    key = u32(0x43B0D7E5)
    for at in range(4):
        pool[at], key = _hashed(seed[at], key, 0x931E8875)
    for source in range(4):
        for at in range(4):
            if at != source:
                word, key = _hashed(pool[source], key, 0x931E8875)
                word = u32(0xCA01F9DD * pool[at] - 0x4973F715 * word)
                pool[at] = word ^ (word >> 16)
    key = u32(0x8B51F9DD)
    for at in range(6):
        pool[4 + at], key = _hashed(pool[at % 4], key, 0x58F38DED)
    words = pool.view(u64)
    state = words[2], words[3], words[4], u64(1)
    for _ in range(12):
        state = _next(state)[1]
    return state


def _ziggurat() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each layer: its width for each of 2⁵³ steps, the steps that lie wholly under the density, and its floor."""
    edges = [_TAIL]
    for _ in range(254):
        edges.insert(0, -math.log(_AREA / edges[0] + math.exp(-edges[0])))
    widths = np.array([_AREA / math.exp(-_TAIL), *edges])
    inside = np.array([_TAIL, 0, *edges[:-1]]) / widths
    return widths / 2**53, (inside * 2**53).astype(np.int64), np.exp(-np.array([0, *edges]))


_WIDTHS, _INSIDE, _FLOORS = _ziggurat()


@kernel
def exponential(state: State) -> tuple[float, State]:
    """`standard_exponential`, by the ziggurat of Marsaglia and Tsang (2000)."""
    while True:
        word, state = _next(state)
        layer = (word >> u64(3)) & u64(255)
        steps = np.int64(word >> u64(11))
        value = steps * _WIDTHS[layer]
        if steps < _INSIDE[layer]:
            return value, state
        word, state = _next(state)
        uniform = np.int64(word >> u64(11)) * 2.0**-53
        if layer == 0:
            return _TAIL - math.log1p(-uniform), state
        if (_FLOORS[layer - u64(1)] - _FLOORS[layer]) * uniform + _FLOORS[layer] < math.exp(-value):
            return value, state
