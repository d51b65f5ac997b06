"""The dense network's shape and starting weights, without torch."""

from itertools import pairwise

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.streams import stream
from fbhelpers.training.basis import numeric_columns
from fbhelpers.training.recipe import Recipe

Layers = tuple[tuple[np.ndarray, np.ndarray], ...]


def dense_widths(recipe: Recipe, table: Table) -> tuple[int, ...]:
    """Return the width of each layer, from the inputs to the outputs."""
    inputs = table.n_features + recipe.cuts * len(numeric_columns(table.inputs))
    return (inputs, *recipe.hidden, table.outputs)


def dense_layers(weights: np.ndarray, widths: tuple[int, ...]) -> Layers:
    """Split a vector of weights into each layer's matrix, indexed [output, input], and bias."""
    layers = []
    for inputs, outputs in pairwise(widths):
        matrix, bias, weights = np.split(weights, [inputs * outputs, (inputs + 1) * outputs])
        layers.append((matrix.reshape(outputs, inputs), bias))
    return tuple(layers)


def last_inputs(layers: Layers, values: np.ndarray) -> np.ndarray:
    """Run the hidden layers on these values, and return the inputs of the last layer."""
    for weights, bias in layers[:-1]:
        values = np.maximum(values @ weights.T + bias, 0)
    return values


def dense_start(widths: tuple[int, ...], seed: int) -> np.ndarray:
    """Draw every weight and bias uniformly from ±1/√inputs, which is torch's default for a linear layer."""
    rng = stream(seed, "initial weights")
    layers = [rng.uniform(-1, 1, (inputs + 1) * outputs) / np.sqrt(inputs) for inputs, outputs in pairwise(widths)]
    return np.concatenate(layers).astype(np.float32)
