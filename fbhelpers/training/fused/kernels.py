"""DP-SGD for dense ReLU networks, compiled.

For a linear layer, a row's squared gradient norm is (‖input‖² + 1) · ‖error‖². So the clip factors need only the
activations and the errors, and the clipped sum is one matrix product per layer: per-row gradients are never built.

Numba's cache notices edits to this file only. After editing lanes.py or layout.py, delete __pycache__.
"""

import numpy as np
from numba import njit

from fbhelpers.training.fused.lanes import LANES, fma, load, spread, spread_at, store, times, total, where_positive
from fbhelpers.training.fused.layout import (
    BIAS_AT,
    BLOCK,
    INPUT_AT,
    INPUT_STRIDE,
    INPUTS,
    OUTPUT_AT,
    OUTPUT_STRIDE,
    OUTPUTS,
    TILE,
    WEIGHTS_AT,
)

Array = np.ndarray
# The kernels allocate nothing, so they run without reference counting.
kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


@kernel
def _add_product(
    out: Array,
    out_at: int,
    a: Array,
    a_at: int,
    a_row: int,
    a_step: int,
    b: Array,
    b_at: int,
    shape: tuple[int, int, int],
) -> None:
    """out[m, n] += a[m, k] @ b[k, n] for shape (m, k, n), with a's strides given. Rounds m up to whole tiles."""
    rows, depth, width = shape
    for row in range(0, rows, TILE):
        for column in range(0, width, LANES):
            at = out_at + row * width + column
            s0, s1 = load(out, at), load(out, at + width)
            s2, s3 = load(out, at + 2 * width), load(out, at + 3 * width)
            s4, s5 = load(out, at + 4 * width), load(out, at + 5 * width)
            s6, s7 = load(out, at + 6 * width), load(out, at + 7 * width)
            for k in range(depth):
                right, left = load(b, b_at + k * width + column), a_at + row * a_row + k * a_step
                s0 = fma(spread_at(a, left), right, s0)
                s1 = fma(spread_at(a, left + a_row), right, s1)
                s2 = fma(spread_at(a, left + 2 * a_row), right, s2)
                s3 = fma(spread_at(a, left + 3 * a_row), right, s3)
                s4 = fma(spread_at(a, left + 4 * a_row), right, s4)
                s5 = fma(spread_at(a, left + 5 * a_row), right, s5)
                s6 = fma(spread_at(a, left + 6 * a_row), right, s6)
                s7 = fma(spread_at(a, left + 7 * a_row), right, s7)
            for offset, sums in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(out, at + offset * width, sums)


@kernel
def _clear(values: Array, start: int, count: int) -> None:
    for at in range(start, start + count, LANES):
        store(values, at, spread(0.0))


@kernel
def _forward(layers: Array, weights: Array, features: Array, members: Array, active: Array) -> None:
    """Fill `active` with every layer's activations for one block of rows. The last layer's are the logits."""
    rows, stride = len(members), layers[0, INPUT_STRIDE]
    for row in range(rows):
        source = members[row] * stride
        for unit in range(0, stride, LANES):
            store(active, row * stride + unit, load(features, source + unit))
    for index in range(len(layers)):
        layer = layers[index]
        width, out_at = layer[OUTPUT_STRIDE], layer[OUTPUT_AT]
        for unit in range(0, width, LANES):
            bias = load(weights, layer[BIAS_AT] + unit)
            for row in range(rows):
                store(active, out_at + row * width + unit, bias)
        shape = rows, layer[INPUTS], width
        _add_product(active, out_at, active, layer[INPUT_AT], layer[INPUT_STRIDE], 1, weights, layer[WEIGHTS_AT], shape)
        if index < len(layers) - 1:
            for at in range(out_at, out_at + rows * width, LANES):
                store(active, at, where_positive(load(active, at), load(active, at)))


@kernel
def _softmax(logits: Array, out: Array) -> tuple[int, np.float32]:
    """Write the unnormalised probabilities. Returns the likeliest class, whose entry is 1, and their sum."""
    best = 0
    for unit in range(1, len(logits)):
        best = unit if logits[unit] > logits[best] else best
    mass = np.float32(1)
    out[best] = 1
    for other in range(len(logits) - 1):
        unit = other + (other >= best)
        # The floor keeps errors out of the subnormal range, where arithmetic is very slow.
        out[unit] = np.exp(max(logits[unit] - logits[best], np.float32(-30)))
        mass += out[unit]
    return best, mass


@kernel
def _backward(layers: Array, transposed: Array, classes: Array, members: Array, active: Array, errors: Array) -> None:
    """Fill `errors` with each row's derivative of its cross-entropy by every layer's output."""
    rows, last = len(members), layers[-1]
    for row in range(rows):
        at = last[OUTPUT_AT] + row * last[OUTPUT_STRIDE]
        error = errors[at : at + last[OUTPUTS]]
        _, mass = _softmax(active[at : at + last[OUTPUTS]], error)
        truth = classes[members[row]]
        for unit in range(len(error)):
            error[unit] = error[unit] / mass - np.float32(unit == truth)
    for index in range(len(layers) - 1, 0, -1):
        layer = layers[index]
        width, in_at = layer[INPUT_STRIDE], layer[INPUT_AT]
        _clear(errors, in_at, rows * width)
        shape = rows, layer[OUTPUTS], width
        _add_product(
            errors, in_at, errors, layer[OUTPUT_AT], layer[OUTPUT_STRIDE], 1, transposed, layer[WEIGHTS_AT], shape
        )
        for at in range(in_at, in_at + rows * width, LANES):
            store(errors, at, where_positive(load(active, at), load(errors, at)))


@kernel
def _squared_norm(values: Array, start: int, count: int) -> np.float32:
    sums = spread(0.0)
    for at in range(start, start + count, LANES):
        sums = fma(load(values, at), load(values, at), sums)
    return total(sums)


@kernel
def _clip_factors(layers: Array, active: Array, errors: Array, clip: float, factors: Array) -> None:
    factors[:] = 0
    for index in range(len(layers)):
        layer = layers[index]
        in_at, inputs, out_at, outputs = layer[INPUT_AT], layer[INPUT_STRIDE], layer[OUTPUT_AT], layer[OUTPUT_STRIDE]
        for row in range(len(factors)):
            from_input = _squared_norm(active, in_at + row * inputs, inputs) + np.float32(1)
            factors[row] += from_input * _squared_norm(errors, out_at + row * outputs, outputs)
    for row in range(len(factors)):
        factors[row] = min(np.float32(1), np.float32(clip) / (np.sqrt(factors[row]) + np.float32(1e-6)))


@kernel
def _add_gradients(layers: Array, active: Array, errors: Array, factors: Array, gradient: Array) -> None:
    """Add each row's gradient, times its factor."""
    rows = len(factors)
    for index in range(len(layers)):
        layer = layers[index]
        width, out_at = layer[OUTPUT_STRIDE], layer[OUTPUT_AT]
        for unit in range(0, width, LANES):
            bias = load(gradient, layer[BIAS_AT] + unit)
            for row in range(rows):
                at, factor = out_at + row * width + unit, spread_at(factors, row)
                bias = fma(load(errors, at), factor, bias)
                store(errors, at, times(load(errors, at), factor))
            store(gradient, layer[BIAS_AT] + unit, bias)
        shape = layer[INPUTS], rows, width
        _add_product(
            gradient, layer[WEIGHTS_AT], active, layer[INPUT_AT], 1, layer[INPUT_STRIDE], errors, out_at, shape
        )


@kernel
def _transpose(layers: Array, weights: Array, transposed: Array) -> None:
    """Copy the weights as [output, input] for the backward pass, which skips the first layer."""
    for index in range(1, len(layers)):
        layer = layers[index]
        at, inputs, outputs = layer[WEIGHTS_AT], layer[INPUT_STRIDE], layer[OUTPUT_STRIDE]
        for output in range(layer[OUTPUTS]):
            for unit in range(layer[INPUTS]):
                transposed[np.uintp(at + output * inputs + unit)] = weights[np.uintp(at + unit * outputs + output)]


@njit(cache=True, nogil=True)
def train_steps(
    layers: Array,
    places: Array,
    buffers: tuple[Array, Array, Array, Array, Array],
    start: Array,
    features: Array,
    classes: Array,
    members: Array,
    edges: Array,
    noise: np.random.Generator,
    deviation: float,
    clip: float,
    step_size: float,
    class_weights: Array,
) -> Array:
    """One step per batch: weights −= step_size × (noise + the weighted sum of the clipped gradients)."""
    weights, transposed, gradient, active, errors = buffers
    factors = np.ones(BLOCK, np.float32)
    _pack(places, start, weights)
    for step in range(len(edges) - 1):
        _clear(gradient, 0, len(gradient))
        if deviation > 0:
            for place in places:
                gradient[place] = deviation * noise.standard_normal()
        _transpose(layers, weights, transposed)
        for first in range(edges[step], edges[step + 1], BLOCK):
            block = members[first : min(first + BLOCK, edges[step + 1])]
            _forward(layers, weights, features, block, active)
            _backward(layers, transposed, classes, block, active, errors)
            factors[:] = 1
            if np.isfinite(clip):
                _clip_factors(layers, active, errors, clip, factors[: len(block)])
            for row in range(len(block)):
                factors[row] *= class_weights[classes[block[row]]]
            _add_gradients(layers, active, errors, factors[: len(block)], gradient)
        for at in range(0, len(weights), LANES):
            store(weights, at, fma(spread(-step_size), load(gradient, at), load(weights, at)))
    trained = np.empty_like(start)
    for index in range(len(places)):
        trained[index] = weights[places[index]]
    return trained


@kernel
def _pack(places: Array, vector: Array, weights: Array) -> None:
    _clear(weights, 0, len(weights))
    for index in range(len(places)):
        weights[places[index]] = vector[index]


@njit(cache=True, nogil=True)
def predict_rows(
    layers: Array, places: Array, weights: Array, active: Array, vector: Array, features: Array, classes: Array
) -> tuple[Array, float]:
    """Each row's likeliest class, and the summed cross-entropy."""
    last, everyone = layers[-1], np.arange(len(classes), dtype=np.int32)
    predicted, scratch, loss = np.empty(len(classes), np.int64), np.empty(last[OUTPUTS], np.float32), 0.0
    _pack(places, vector, weights)
    for first in range(0, len(classes), BLOCK):
        block = everyone[first : first + BLOCK]
        _forward(layers, weights, features, block, active)
        for row in range(len(block)):
            at = last[OUTPUT_AT] + row * last[OUTPUT_STRIDE]
            best, mass = _softmax(active[at : at + last[OUTPUTS]], scratch)
            predicted[first + row] = best
            loss += np.log(mass) + active[at + best] - active[at + classes[first + row]]
    return predicted, loss
