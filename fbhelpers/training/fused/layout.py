"""Where a dense network's numbers lie in the kernels' flat, padded buffers."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from fbhelpers.training.fused.lanes import LANES
from fbhelpers.training.fused.tiles import SQUARE

BLOCK = 48  # rows of a batch that pass through the network together; few enough to stay in the first-level cache

# The columns of `Layout.layers`, which has a row per layer.
INPUTS, OUTPUTS, STRIDE, WEIGHTS_AT, BIAS_AT, INPUT_AT, OUTPUT_AT = range(7)


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(count + LANES, np.float32)
    start = -spare.ctypes.data % (4 * LANES) // 4
    return spare[start : start + count]


class Layout(NamedTuple):
    """A layer's weights lie as [output, input] with padded rows, followed by its bias. The padding stays zero.

    The activations and the errors of a block of rows lie as [unit, row], one layer after another, so that a vector
    holds 16 rows. For the gradient, each layer's inputs are also kept as [row, unit], at the same offset of another
    buffer.

    The v-th vector of the weights' buffer starts at `sources[v]` of torch's parameter vector. `real` is 0 for padding.
    """

    layers: np.ndarray
    sources: np.ndarray
    real: np.ndarray
    activation_count: int

    @classmethod
    def of(cls, widths: tuple[int, ...]) -> "Layout":
        layers = []
        places = []
        weights_at = input_at = 0
        for inputs, outputs in pairwise(widths):
            stride = padded(inputs)
            units = np.arange(outputs)
            bias_at = weights_at + padded(outputs, SQUARE) * stride
            output_at = input_at + BLOCK * stride
            layers.append((inputs, outputs, stride, weights_at, bias_at, input_at, output_at))
            places += [(weights_at + units[:, None] * stride + np.arange(inputs)).ravel(), bias_at + units]
            weights_at = bias_at + padded(outputs)
            input_at = output_at
        real = aligned_zeros(weights_at)
        real[np.concatenate(places)] = 1
        sources = np.searchsorted(np.concatenate(places), np.arange(0, weights_at, LANES))
        return cls(np.array(layers, np.int64), sources, real, input_at + BLOCK * padded(widths[-1]))
