"""A client's steps of DP-SGD, and scoring, compiled.

Numba's cache notices edits to this file only. After editing one that it calls into, delete __pycache__.
"""

import numpy as np

from fbhelpers.training.bound import next_bound
from fbhelpers.training.compiling import compiled, kernel
from fbhelpers.training.fused.lanes import LANES, fma, load, minus, prefetch, spread, store, where_positive
from fbhelpers.training.fused.layout import BLOCK, OUTPUT_AT, OUTPUTS, STRIDE
from fbhelpers.training.fused.passes import add_gradients, backward, clip_factors, forward, softmax
from fbhelpers.training.noise import fill_normal

Array = np.ndarray
Places = tuple[Array, Array, Array]  # a `Layout`'s layers, sources and real
Buffers = tuple[Array, Array, Array, Array, Array, Array, Array]
_WORTH_PREFETCHING = 128  # inputs; the processor sees longer rows coming by itself


@kernel
def _pack(sources: Array, real: Array, vector: Array, flat: Array, out: Array) -> None:
    for at in range(len(vector)):
        flat[at] = vector[at]
    for index in range(len(sources)):
        store(out, index * LANES, where_positive(load(real, index * LANES), load(flat, sources[index])))


@compiled
def train_steps(
    places: Places,
    buffers: Buffers,
    start: Array,
    anchor: Array,
    held: tuple[Array, Array, Array],
    draws: tuple[Array, Array, Array],
    noise_length: int,
    privacy: tuple[float, float, float, float, float],
    step_size: float,
    pull: float,
) -> tuple[Array, float]:
    """For each batch: w −= step_size × (noise + the weighted sum of clipped gradients) + pull × (w − anchor).

    Returns the weights, and the bound.
    """
    (layers, sources, real), (features, classes, row_weights), (members, edges, noise) = places, held, draws
    weights, target, gradient, flat, by_row, active, errors = buffers
    clip, deviation, bound, count_deviation, expected = privacy
    factors, norms, state = np.zeros(BLOCK, np.float32), np.zeros(BLOCK, np.float32), noise.copy()
    stride = layers[0, STRIDE]
    _pack(sources, real, start, flat, weights)
    if pull:
        _pack(sources, real, anchor, flat, target)
    for step in range(len(edges) - 1):
        above = 0
        for first in range(edges[step], edges[step + 1], BLOCK):
            block = members[first : min(first + BLOCK, edges[step + 1])]
            rows = len(block)
            forward(layers, weights, features, block, by_row, active)
            for row in members[first + rows : first + rows + BLOCK * (stride <= _WORTH_PREFETCHING)]:
                for unit in range(0, stride, LANES):
                    prefetch(features, row * stride + unit)
            backward(layers, weights, classes, block, active, errors)
            for row in range(BLOCK):
                factors[row] = row < rows
            for row in range(rows if len(row_weights) else 0):
                factors[row] = row_weights[block[row]]
            if np.isfinite(clip):
                clip_factors(layers, rows, active, errors, clip, bound, norms, factors)
            for row in range(rows if count_deviation else 0):
                above += norms[row] > bound
            add_gradients(layers, rows, by_row, active, errors, factors, gradient)
        if deviation:
            fill_normal(state, flat[:noise_length])
        if count_deviation:
            bound = next_bound(bound, clip, above, flat[len(start)], count_deviation, expected)
        for index in range(len(sources)):
            at = index * LANES
            summed, now = load(gradient, at), load(weights, at)
            if deviation:
                summed = fma(spread(deviation), where_positive(load(real, at), load(flat, sources[index])), summed)
            if pull:
                now = fma(spread(pull), minus(load(target, at), now), now)
            store(weights, at, fma(spread(-step_size), summed, now))
            store(gradient, at, spread(0.0))
    for index in range(len(sources)):  # in order, so that each vector overwrites the padding of the one before
        store(flat, sources[index], load(weights, index * LANES))
    return flat[: len(start)].copy(), bound


@compiled
def score_rows(
    places: Places, buffers: Buffers, vector: Array, features: Array, classes: Array, logits: Array
) -> tuple[Array, float]:
    """Each row's likeliest class, and the summed cross-entropy. Fills `logits` too, unless that has no rows."""
    (layers, sources, real), (weights, _, _, flat, by_row, active, errors) = places, buffers
    everyone, predicted, loss = np.arange(len(classes), dtype=np.int32), np.empty(len(classes), np.int64), 0.0
    at, outputs = layers[-1, OUTPUT_AT], layers[-1, OUTPUTS]
    scores = active[at : at + outputs * BLOCK].reshape(outputs, BLOCK)
    chances = errors[at : at + outputs * BLOCK].reshape(outputs, BLOCK)
    _pack(sources, real, vector, flat, weights)
    for first in range(0, len(classes), BLOCK):
        block = everyone[first : first + BLOCK]
        forward(layers, weights, features, block, by_row, active)
        softmax(layers, len(block), active, errors)
        likelihood = 1.0  # of the likeliest classes: one logarithm serves the block
        for row in range(len(block)):
            best = 0
            for unit in range(1, outputs):
                best = unit if scores[unit, row] > scores[best, row] else best
            predicted[first + row] = best
            likelihood *= chances[best, row]
            loss += scores[best, row] - scores[classes[first + row], row]
            for unit in range(outputs if len(logits) else 0):
                logits[first + row, unit] = scores[unit, row]
        loss -= np.log(likelihood)
    return predicted, loss
