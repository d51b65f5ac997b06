"""The server's auxiliary data, simulated by a sample of the validation rows. ε does not protect these rows."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from fbhelpers.data.limits import MANY_CLASSES
from fbhelpers.data.rows import Rows
from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.engine import Engine
from fbhelpers.training.fusion.interface import Brief

_SAMPLE_ROWS = 512
_ROWS_PER_CLASS = 32


class CannotProbe(InputError):
    """The server has no rows, or the model has no linear output layer whose gradients it could read."""


class ServerRows:
    """The server's rows. `pool` gives the rows to sample from, and is called only if a rule needs them."""

    def __init__(self, pool: Callable[[], Rows], engine: Engine, learning_rate: float, seed: int) -> None:
        self._pool = pool
        self._engine = engine
        self._learning_rate = learning_rate
        self._seed = seed

    @cached_property
    def _shuffled(self) -> Rows:
        pooled = self._pool()
        if not len(pooled.targets):
            raise CannotProbe("The server's rows are taken from the validation rows, and this federation has none.")
        return pooled.take(stream(self._seed, "server rows").permutation(len(pooled.targets)))

    @cached_property
    def sample(self) -> Any:
        return self._engine.hold(self._shuffled.take(slice(_SAMPLE_ROWS)))

    @cached_property
    def _by_class(self) -> list[Any]:
        rows = self._shuffled
        by_class = []
        for code in range(self._engine.classes):
            indices = np.flatnonzero(rows.targets == code)[:_ROWS_PER_CLASS]
            by_class.append(self._engine.hold(rows.take(indices)))
        return by_class

    @cached_property
    def outputs(self) -> np.ndarray:
        """The positions of the output layer's weights and bias in a model's vector, indexed [class, input]."""
        classes = self._engine.classes
        *_, matrix, bias = [(), *self._engine.shapes]
        if len(matrix) != 2 or matrix[0] != classes or bias != (classes,):
            raise CannotProbe("The server reads the output layer, so the model must end in a linear layer with a bias.")
        positions = len(self._engine.initial_weights) + np.arange(-classes * (matrix[1] + 1), 0)
        return np.column_stack([positions[:-classes].reshape(matrix), positions[-classes:]])

    def loss(self, model: np.ndarray) -> float:
        return self._engine.predict(np.asarray(model, np.float32), self.sample)[1]

    def gradients(self, model: np.ndarray, clip: float = math.inf) -> np.ndarray:
        """Return the output layer's mean gradient on each class's rows, indexed [the rows' class, output, input]."""
        from fbhelpers.training.draws import Draws  # loads Numba

        if self._engine.classes > MANY_CLASSES:
            raise CannotProbe(
                f"The server reads a gradient for each pair of classes, so it takes {MANY_CLASSES} at most."
            )
        brief = Brief(model).checked(len(self._engine.initial_weights))
        gradients = np.zeros((len(self.outputs), *self.outputs.shape))
        for code, rows in enumerate(self._by_class):
            count = len(rows.targets)
            if not count:
                continue
            # One noiseless step on all the rows moves the weights by the learning rate times their mean gradient.
            plan = PrivacyPlan(
                rows=count, sample_rate=1.0, steps_per_round=1, rounds=1, clip=clip, noise_multiplier=0.0, delta=0.0
            )
            stepped, _ = self._engine.train(brief, rows, plan, Draws.make(plan, self._seed, "server", 0), clip)
            gradients[code] = (brief.start - stepped)[self.outputs] / self._learning_rate
        return gradients
