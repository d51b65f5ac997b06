"""Where a dense network's numbers lie in the kernels' flat, padded buffers."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from fbhelpers.training.fused.lanes import LANES

TILE = 8  # rows of a product that are computed together
BLOCK = 64  # rows of a batch that pass through the network together; small enough to stay in the first-level cache

# The columns of `Layout.layers`, which has a row per layer.
INPUTS, OUTPUTS, INPUT_STRIDE, OUTPUT_STRIDE, WEIGHTS_AT, BIAS_AT, INPUT_AT, OUTPUT_AT = range(8)


def padded(count: int, multiple: int = LANES) -> int:
    return -(-count // multiple) * multiple


def aligned_zeros(count: int) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector straddles two."""
    spare = np.zeros(count + LANES, np.float32)
    start = -spare.ctypes.data % (4 * LANES) // 4
    return spare[start : start + count]


@dataclass(frozen=True)
class Layout:
    """A layer's weights lie as [input, output] with padded rows, followed by its bias. The padding stays zero.

    The activations and the errors of a block of rows lie as [row, unit], one layer after another. `places[p]` is the
    position of the p-th number of torch's parameter vector.
    """

    layers: np.ndarray
    places: np.ndarray
    weight_count: int
    activation_count: int

    @classmethod
    def of(cls, widths: tuple[int, ...]) -> "Layout":
        layers, places = [], []
        weights_at = input_at = 0
        for inputs, outputs in pairwise(widths):
            input_stride, output_stride = padded(inputs), padded(outputs)
            bias_at, output_at = weights_at + input_stride * output_stride, input_at + BLOCK * input_stride
            layers.append((inputs, outputs, input_stride, output_stride, weights_at, bias_at, input_at, output_at))
            units = np.arange(outputs)
            places += [(weights_at + units[:, None] + np.arange(inputs) * output_stride).ravel(), bias_at + units]
            weights_at, input_at = bias_at + output_stride, output_at
        activation_count = input_at + BLOCK * padded(widths[-1])
        return cls(np.array(layers, np.int64), np.concatenate(places).astype(np.uint32), weights_at, activation_count)
