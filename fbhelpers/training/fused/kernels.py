"""A client's steps of DP-SGD, and scoring, compiled."""

from typing import NamedTuple

import numpy as np

from fbhelpers.training.bound import next_bound
from fbhelpers.training.compiling import compiled, kernel
from fbhelpers.training.draws import Draws
from fbhelpers.training.fused.lanes import LANES, fma, load, minus, prefetch, spread, store, total, where_positive
from fbhelpers.training.fused.layout import BLOCK, OUTPUT_AT, OUTPUTS, STRIDE, Layout
from fbhelpers.training.fused.passes import add_gradients, backward, clip_factors, forward, gather, softmax
from fbhelpers.training.fused.sparse import Sparse, fetch, sparse_forward, sparse_gradient, turn_gradient, turn_weights
from fbhelpers.training.noise import fill_normal

Array = np.ndarray
_WORTH_PREFETCHING = 128  # inputs; the processor sees longer rows coming by itself


class Buffers(NamedTuple):
    """Scratch space, laid out as `Layout` says. `flat` holds weights or noise in torch's order.

    The `turned` ones are for a sparse first layer.
    """

    weights: Array
    anchor: Array
    shift: Array
    gradient: Array
    personal: Array
    flat: Array
    inputs_by_row: Array
    activations: Array
    errors: Array
    turned_weights: Array
    turned_gradient: Array
    turned_block: Array


class PackedRows(NamedTuple):
    """Rows with padded inputs, or else `sparse` ones. `targets` are floats, and `weights` is empty if there are none.

    A batch's member m is row m if it is below `singles`, and else the rows from `people[m]` to `people[m + 1]`.
    """

    features: Array
    targets: Array
    weights: Array
    people: Array
    singles: int
    sparse: Sparse


class Step(NamedTuple):
    """w −= size × (noise + the weighted sum of clipped gradients) + pull × (w − anchor) + shift"""

    size: float
    pull: float
    clip: float
    deviation: float
    count_deviation: float
    expected_rows: float
    noise_length: int


@kernel
def _pack(sources: Array, real: Array, vector: Array, flat: Array, out: Array) -> None:
    for at in range(len(vector)):
        flat[at] = vector[at]
    for index in range(len(sources)):
        store(out, index * LANES, where_positive(load(real, index * LANES), load(flat, sources[index])))


@kernel
def _sparse_layers(held: PackedRows) -> int:
    """1 or 0, which is also the number of the first dense layer."""
    return min(len(held.sparse.starts), 1)


@kernel
def _forward(layers: Array, buffers: Buffers, held: PackedRows, block: Array) -> None:
    weights = buffers.weights
    active = buffers.activations
    if _sparse_layers(held):
        sparse_forward(layers, weights, buffers.turned_weights, held.sparse, block, buffers.inputs_by_row, active)
    else:
        gather(layers, held.features, block, buffers.inputs_by_row, active)
    forward(layers, _sparse_layers(held), weights, len(block), active)


@kernel
def _add_person(
    layers: Array,
    buffers: Buffers,
    held: PackedRows,
    person: int,
    block: Array,
    factors: Array,
    clip: float,
    bound: float,
) -> bool:
    """Add one person's gradient, clipped as one. Returns whether it was above the bound."""
    start = held.people[person]
    stop = held.people[person + 1]
    own = buffers.personal
    active = buffers.activations
    errors = buffers.errors
    heaviest = 0.0 if len(held.weights) else 1.0
    for row in range(start, stop if len(held.weights) else 0):
        heaviest = max(heaviest, held.weights[row])
    if heaviest == 0:
        return False
    for first in range(start, stop, BLOCK):
        rows = min(BLOCK, stop - first)
        for row in range(BLOCK):
            block[row] = first + row
            factors[row] = row < rows
        for row in range(rows if len(held.weights) else 0):
            factors[row] = held.weights[first + row] / heaviest
        _forward(layers, buffers, held, block[:rows])
        backward(layers, buffers.weights, held.targets, block[:rows], active, errors)
        add_gradients(layers, _sparse_layers(held), rows, buffers.inputs_by_row, active, errors, factors, own)
    squares = spread(0.0)
    for at in range(0, len(own), LANES):
        squares = fma(load(own, at), load(own, at), squares)
    norm = np.sqrt(total(squares)) + 1e-6
    factor = spread(heaviest * clip / max(bound, norm))
    for at in range(0, len(own), LANES):
        store(buffers.gradient, at, fma(factor, load(own, at), load(buffers.gradient, at)))
        store(own, at, spread(0.0))
    return norm > bound


@compiled
def train_steps(
    layout: Layout,
    buffers: Buffers,
    start: Array,
    anchor: Array,
    shift: Array,
    held: PackedRows,
    draws: Draws,
    settings: Step,
    bound: float,
) -> float:
    """One step for each batch. Returns the bound, and leaves the weights at the start of `buffers.flat`.

    `shift` is empty if there is none.

    No kernel returns an array: Numba runs Python code to make one, and a Ctrl-C in there becomes a SystemError.
    """
    layers = layout.layers
    sources = layout.sources
    real = layout.real
    weights = buffers.weights
    gradient = buffers.gradient
    flat = buffers.flat
    members = draws.members
    edges = draws.edges
    factors = np.zeros(BLOCK, np.float32)
    norms = np.zeros(BLOCK, np.float32)
    own_rows = np.zeros(BLOCK, np.int32)
    state = draws.noise.copy()
    stride = layers[0, STRIDE]
    sparse = _sparse_layers(held)
    by_row = buffers.inputs_by_row
    active = buffers.activations
    errors = buffers.errors
    turned = buffers.turned_gradient
    _pack(sources, real, start, flat, weights)
    if settings.pull:
        _pack(sources, real, anchor, flat, buffers.anchor)
    shifts = len(shift) > 0
    if shifts:
        _pack(sources, real, shift, flat, buffers.shift)
    for step in range(len(edges) - 1):
        above = 0
        if sparse:
            turn_weights(layers, weights, buffers.turned_weights)
        last = edges[step + 1]
        while last > edges[step] and members[last - 1] >= held.singles:  # a batch is in rising order
            last -= 1
            above += _add_person(layers, buffers, held, members[last], own_rows, factors, settings.clip, bound)
        for first in range(edges[step], last, BLOCK):
            block = members[first : min(first + BLOCK, last)]
            rows = len(block)
            _forward(layers, buffers, held, block)
            coming = members[first + rows : first + rows + BLOCK]
            if sparse:
                fetch(held.sparse, coming)
                for row in range(rows):
                    norms[row] = held.sparse.squares[np.uintp(block[row])]
            elif stride <= _WORTH_PREFETCHING:
                for row in coming:
                    for unit in range(0, stride, LANES):
                        prefetch(held.features, row * stride + unit)
            backward(layers, weights, held.targets, block, active, errors)
            for row in range(BLOCK):
                factors[row] = row < rows
            for row in range(rows if len(held.weights) else 0):
                factors[row] = held.weights[block[row]]
            if np.isfinite(settings.clip):
                clip_factors(layers, sparse, rows, active, errors, settings.clip, bound, norms, factors)
            for row in range(rows if settings.count_deviation else 0):
                above += norms[row] > bound
            add_gradients(layers, sparse, rows, by_row, active, errors, factors, gradient)
            if sparse:
                sparse_gradient(layers, held.sparse, block, errors, by_row, buffers.turned_block, turned)
        if sparse:
            turn_gradient(layers, turned, gradient)
        if settings.deviation:
            fill_normal(state, flat[: settings.noise_length])
        if settings.count_deviation:
            bound = next_bound(
                bound, settings.clip, above, flat[len(start)], settings.count_deviation, settings.expected_rows
            )
        for index in range(len(sources)):
            at = index * LANES
            summed = load(gradient, at)
            now = load(weights, at)
            if settings.deviation:
                summed = fma(
                    spread(settings.deviation), where_positive(load(real, at), load(flat, sources[index])), summed
                )
            if settings.pull:
                now = fma(spread(settings.pull), minus(load(buffers.anchor, at), now), now)
            if shifts:
                now = minus(now, load(buffers.shift, at))
            store(weights, at, fma(spread(-settings.size), summed, now))
            store(gradient, at, spread(0.0))
    for index in range(len(sources)):  # in order, so that each vector overwrites the padding of the one before
        store(flat, sources[index], load(weights, index * LANES))
    return bound


@compiled
def score_rows(
    layout: Layout, buffers: Buffers, vector: Array, held: PackedRows, predicted: Array, logits: Array
) -> float:
    """The summed cross-entropy. Fills in each row's likeliest class, and `logits` unless that has no rows."""
    layers = layout.layers
    classes = held.targets
    active = buffers.activations
    errors = buffers.errors
    everyone = np.arange(len(classes), dtype=np.int32)
    loss = 0.0
    at = layers[-1, OUTPUT_AT]
    outputs = layers[-1, OUTPUTS]
    scores = active[at : at + outputs * BLOCK].reshape(outputs, BLOCK)
    chances = errors[at : at + outputs * BLOCK].reshape(outputs, BLOCK)
    _pack(layout.sources, layout.real, vector, buffers.flat, buffers.weights)
    if _sparse_layers(held):
        turn_weights(layers, buffers.weights, buffers.turned_weights)
    for first in range(0, len(classes), BLOCK):
        block = everyone[first : first + BLOCK]
        _forward(layers, buffers, held, block)
        softmax(layers, len(block), active, errors)
        likelihood = 1.0  # of the likeliest classes: one logarithm serves the block
        for row in range(len(block)):
            best = 0
            for unit in range(1, outputs):
                best = unit if scores[unit, row] > scores[best, row] else best
            predicted[first + row] = best
            likelihood *= chances[best, row]
            loss += scores[best, row] - scores[int(classes[first + row]) if outputs > 1 else 0, row]
            for unit in range(outputs if len(logits) else 0):
                logits[first + row, unit] = scores[unit, row]
        loss -= np.log(likelihood)
    return loss
