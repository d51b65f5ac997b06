"""The first layer for inputs that are mostly zeros, as one-hot ones are.

It adds the same products in the same order as the dense passes, less those that are zero, so it changes no result.
"""

from typing import NamedTuple

import numpy as np

from fbhelpers.training.compiling import contracted_kernel, kernel
from fbhelpers.training.fused.lanes import LANES, at_least, fma, load, plus, prefetch, spread, spread_at, store
from fbhelpers.training.fused.layout import BIAS_AT, BLOCK, INPUTS, OUTPUT_AT, OUTPUTS, STRIDE, padded
from fbhelpers.training.fused.tiles import SQUARE, transpose_all

Array = np.ndarray
PAIR = 2 * LANES  # units that are computed together
_MOST_FILLED = 1 / 3


class Sparse(NamedTuple):
    """Row r's inputs that are not zero lie from `starts[r]` to `starts[r + 1]`. Dense rows have no `starts`.

    `places` are where an input's weights start in a matrix that is laid out [input, unit]. `squares` has each row's sum
    of squares.
    """

    starts: Array
    places: Array
    values: Array
    squares: Array

    @classmethod
    def of(cls, inputs: Array, units: int) -> "Sparse":
        """For a first hidden layer of so many units. `DENSE` if that would be no faster."""
        if padded(units) % PAIR:
            return DENSE
        filled = np.count_nonzero(inputs != 0)
        if filled >= _MOST_FILLED * inputs.size:
            return DENSE
        sparse = cls._empty(len(inputs) + 1, int(filled) + 1)
        _fill(np.ascontiguousarray(inputs, np.float32), padded(units), sparse, np.zeros(4, np.float32))
        return sparse

    @classmethod
    def _empty(cls, rows: int, filled: int) -> "Sparse":
        return cls(
            np.zeros(rows, np.uint64),
            np.empty(filled, np.uint32),
            np.empty(filled, np.float32),
            np.empty(rows, np.float32),
        )


DENSE = Sparse._empty(0, 0)


@contracted_kernel
def _fill(inputs: Array, units: int, sparse: Sparse, sums: Array) -> None:
    filled = 0
    for row in range(len(inputs)):
        first = filled
        for at in range(inputs.shape[1]):
            sparse.places[filled] = at
            sparse.values[filled] = inputs[row, at]
            filled += inputs[row, at] != 0
        for at in range(4):
            sums[at] = 0
        for at in range(first, filled):
            sums[sparse.places[at] % 4] += sparse.values[at] * sparse.values[at]
            sparse.places[at] *= units
        sparse.squares[row] = (sums[0] + sums[1]) + (sums[2] + sums[3])
        sparse.starts[row + 1] = filled


@kernel
def fetch(sparse: Sparse, members: Array) -> None:
    for row in members:
        prefetch(sparse.values, sparse.starts[np.uintp(row)])
        prefetch(sparse.places, sparse.starts[np.uintp(row)])


@kernel
def turn_weights(layers: Array, weights: Array, turned: Array) -> None:
    """Copy the first layer's weights as [input, unit]."""
    first = layers[0]
    transpose_all(weights, 0, first[STRIDE], turned, 0, layers[1, STRIDE], first[OUTPUTS], first[INPUTS])


@kernel
def sparse_forward(
    layers: Array, weights: Array, turned: Array, sparse: Sparse, members: Array, by_row: Array, active: Array
) -> None:
    """The first layer's activations, both as [row, unit] and as [unit, row]."""
    starts, places, values, _ = sparse
    units = layers[1, STRIDE]
    out_at = layers[0, OUTPUT_AT]
    rows = -(-len(members) // LANES) * LANES  # the last row fills up its vector
    for unit in range(0, units, PAIR):
        bias_at = layers[0, BIAS_AT] + unit
        for row in range(rows):
            member = np.uintp(members[np.uintp(min(row, len(members) - 1))])
            low = high = spread(0.0)
            for at in range(starts[member], starts[member + np.uintp(1)]):
                value = spread_at(values, at)
                low = fma(load(turned, places[at] + unit), value, low)
                high = fma(load(turned, places[at] + unit + LANES), value, high)
            to = out_at + row * units + unit
            store(by_row, to, at_least(spread(0.0), plus(low, load(weights, bias_at))))
            store(by_row, to + LANES, at_least(spread(0.0), plus(high, load(weights, bias_at + LANES))))
    transpose_all(by_row, out_at, units, active, out_at, BLOCK, rows, layers[0, OUTPUTS])


@kernel
def sparse_gradient(
    layers: Array, sparse: Sparse, members: Array, errors: Array, by_row: Array, of_block: Array, turned: Array
) -> None:
    """Add the first layer's gradient to `turned`, as [input, unit]. `of_block` is zeros, and is left so."""
    starts, places, values, _ = sparse
    units = layers[1, STRIDE]
    out_at = layers[0, OUTPUT_AT]
    transpose_all(errors, out_at, BLOCK, by_row, out_at, units, units, len(members))
    for unit in range(0, units, PAIR):
        for row in range(len(members)):
            member = np.uintp(members[row])
            low = load(by_row, out_at + row * units + unit)
            high = load(by_row, out_at + row * units + unit + LANES)
            for at in range(starts[member], starts[member + np.uintp(1)]):
                value = spread_at(values, at)
                to = places[at] + unit
                store(of_block, to, fma(low, value, load(of_block, to)))
                store(of_block, to + LANES, fma(high, value, load(of_block, to + LANES)))
    for at in range(0, layers[0, INPUTS] * units, LANES):
        store(turned, at, plus(load(turned, at), load(of_block, at)))
        store(of_block, at, spread(0.0))


@kernel
def turn_gradient(layers: Array, turned: Array, gradient: Array) -> None:
    """Move the first layer's gradient to its place."""
    first = layers[0]
    units = layers[1, STRIDE]
    transpose_all(turned, 0, units, gradient, 0, first[STRIDE], first[INPUTS], first[OUTPUTS])
    for at in range(0, -(-first[INPUTS] // SQUARE) * SQUARE * units, LANES):
        store(turned, at, spread(0.0))
