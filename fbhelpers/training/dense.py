"""The dense network's shape and starting weights, without torch."""

from itertools import pairwise

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.streams import stream
from fbhelpers.training.basis import numbers_at
from fbhelpers.training.recipe import Recipe


def dense_widths(recipe: Recipe, table: Table) -> tuple[int, ...]:
    return (table.n_features + recipe.cuts * len(numbers_at(table.inputs)), *recipe.hidden, len(table.classes.names))


def dense_start(widths: tuple[int, ...], seed: int) -> np.ndarray:
    """Uniform in ±1/√inputs for every weight and bias, which is torch's default for a linear layer."""
    rng = stream(seed, "initial weights")
    layers = [rng.uniform(-1, 1, (inputs + 1) * outputs) / np.sqrt(inputs) for inputs, outputs in pairwise(widths)]
    return np.concatenate(layers).astype(np.float32)
