"""The passes of a dense ReLU network over one block of rows.

For a linear layer, a row's squared gradient norm is (‖input‖² + 1) · ‖error‖². So the clip factors need only the
activations and the errors, and the clipped sum is one matrix product per layer: per-row gradients are never built.
"""

import numpy as np

from fbhelpers.training.compiling import kernel
from fbhelpers.training.fused.lanes import (
    LANES,
    at_least,
    exp,
    fma,
    load,
    minus,
    over,
    plus,
    root,
    spread,
    spread_at,
    store,
    times,
    total,
    where_positive,
)
from fbhelpers.training.fused.layout import (
    BIAS_AT,
    BLOCK,
    INPUT_AT,
    INPUTS,
    OUTPUT_AT,
    OUTPUTS,
    STRIDE,
    WEIGHTS_AT,
)
from fbhelpers.training.fused.tiles import TILE, product, transpose_all

Array = np.ndarray


@kernel
def gather(layers: Array, features: Array, members: Array, by_row: Array, active: Array) -> None:
    """These rows' inputs, both as [row, unit] and as [unit, row]."""
    rows = len(members)
    stride = layers[0, STRIDE]
    for row in range(-(-rows // LANES) * LANES):  # the last row fills up its vector
        source = members[min(row, rows - 1)] * stride
        for unit in range(0, stride, LANES):
            store(by_row, row * stride + unit, load(features, source + unit))
    transpose_all(by_row, 0, stride, active, 0, BLOCK, -(-rows // LANES) * LANES, layers[0, INPUTS])


@kernel
def forward(layers: Array, first: int, weights: Array, rows: int, active: Array) -> None:
    """Fill `active` with the activations of the layers from `first` on. The last layer's are the logits."""
    for index in range(first, len(layers)):
        inputs, outputs, stride, weights_at, bias_at, in_at, out_at = _unpacked(layers, index)
        floor = spread(0.0 if index < len(layers) - 1 else -np.inf)
        for row in range(0, rows, LANES):
            for unit in range(0, outputs, TILE):
                sums = product(weights, weights_at + unit * stride, stride, 1, active, in_at + row, BLOCK, inputs)
                for k in range(TILE):
                    value = plus(sums[k], spread_at(weights, bias_at + unit + k))
                    store(active, out_at + (unit + k) * BLOCK + row, at_least(floor, value))


@kernel
def _unpacked(layers: Array, index: int) -> tuple[int, int, int, int, int, int, int]:
    one = layers[index]
    return one[INPUTS], one[OUTPUTS], one[STRIDE], one[WEIGHTS_AT], one[BIAS_AT], one[INPUT_AT], one[OUTPUT_AT]


@kernel
def softmax(layers: Array, rows: int, active: Array, errors: Array) -> None:
    """Write each class's probability where the last layer's errors go."""
    for first in range(layers[-1, OUTPUT_AT], layers[-1, OUTPUT_AT] + rows, LANES):
        end = first + layers[-1, OUTPUTS] * BLOCK
        top = load(active, first)
        mass = spread(0.0)
        for at in range(first, end, BLOCK):
            top = at_least(top, load(active, at))
        for at in range(first, end, BLOCK):
            # The floor keeps errors out of the subnormal range, where arithmetic is very slow.
            store(errors, at, exp(at_least(spread(-30.0), minus(load(active, at), top))))
            mass = plus(mass, load(errors, at))
        for at in range(first, end, BLOCK):
            store(errors, at, over(load(errors, at), mass))


@kernel
def backward(layers: Array, weights: Array, targets: Array, members: Array, active: Array, errors: Array) -> None:
    """Fill `errors` with each row's derivative of its loss by every layer's output.

    The loss is the cross-entropy, or for a single output half the squared error.
    """
    rows = len(members)
    logits_at = layers[-1, OUTPUT_AT]
    if layers[-1, OUTPUTS] == 1:
        for row in range(BLOCK):
            errors[logits_at + row] = active[logits_at + row] - targets[members[row]] if row < rows else 0
    else:
        softmax(layers, rows, active, errors)
        for row in range(rows):
            errors[np.uintp(logits_at + int(targets[np.uintp(members[row])]) * BLOCK + row)] -= np.float32(1)
    for index in range(len(layers) - 1, 0, -1):
        inputs, outputs, stride, weights_at, _, in_at, out_at = _unpacked(layers, index)
        for row in range(0, rows, LANES):
            for unit in range(0, inputs, TILE):
                sums = product(weights, weights_at + unit, 1, stride, errors, out_at + row, BLOCK, outputs)
                for k in range(TILE):
                    at = in_at + (unit + k) * BLOCK + row
                    store(errors, at, where_positive(load(active, at), sums[k]))


@kernel
def _squares(values: Array, start: int, units: int) -> object:
    """Each lane's sum of squares over these units. Four sums, so that none waits for the one before."""
    a = b = c = d = spread(0.0)
    for at in range(start, start + units * BLOCK, 4 * BLOCK):
        a = fma(load(values, at), load(values, at), a)
        b = fma(load(values, at + BLOCK), load(values, at + BLOCK), b)
        c = fma(load(values, at + 2 * BLOCK), load(values, at + 2 * BLOCK), c)
        d = fma(load(values, at + 3 * BLOCK), load(values, at + 3 * BLOCK), d)
    return plus(plus(a, b), plus(c, d))


@kernel
def clip_factors(
    layers: Array,
    first: int,
    rows: int,
    active: Array,
    errors: Array,
    clip: float,
    bound: float,
    norms: Array,
    factors: Array,
) -> None:
    """Write each row's gradient norm, and multiply its factor by clip / max(bound, norm).

    If the dense layers start at a `first` of 1, `norms` comes with the inputs' sums of squares.
    """
    for row in range(0, rows, LANES):
        squared = spread(0.0)
        for index in range(len(layers)):
            inputs, outputs, _, _, _, in_at, out_at = _unpacked(layers, index)
            of_inputs = load(norms, row) if index < first else _squares(active, in_at + row, inputs)
            from_input = plus(of_inputs, spread(1.0))
            squared = fma(from_input, _squares(errors, out_at + row, outputs), squared)
        norm = plus(root(squared), spread(1e-6))
        store(norms, row, norm)
        store(factors, row, times(load(factors, row), over(spread(clip), at_least(spread(bound), norm))))


@kernel
def add_gradients(
    layers: Array, first: int, rows: int, by_row: Array, active: Array, errors: Array, factors: Array, gradient: Array
) -> None:
    """Scale each row's errors by its factor, and add its gradient: of all biases, and of the weights from `first` on.

    The factors beyond the last row must be 0.
    """
    for index in range(len(layers)):
        inputs, outputs, stride, weights_at, bias_at, in_at, out_at = _unpacked(layers, index)
        for unit in range(outputs):
            bias = spread(0.0)
            for row in range(0, rows, LANES):
                scaled = times(load(errors, out_at + unit * BLOCK + row), load(factors, row))
                store(errors, out_at + unit * BLOCK + row, scaled)
                bias = plus(bias, scaled)
            gradient[np.uintp(bias_at + unit)] += total(bias)
        if index > first:
            transpose_all(active, in_at, BLOCK, by_row, in_at, stride, inputs, rows)
        for column in range(0, stride if index >= first else 0, LANES):
            for unit in range(0, outputs, TILE):
                sums = product(errors, out_at + unit * BLOCK, BLOCK, 1, by_row, in_at + column, stride, rows)
                for k in range(TILE):
                    at = weights_at + (unit + k) * stride + column
                    store(gradient, at, plus(load(gradient, at), sums[k]))
