"""The fused engine: a client's whole round is one call into compiled code."""

import numpy as np

from fbhelpers.data.federation import Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.dense import dense_start, dense_widths
from fbhelpers.training.draws import Draws
from fbhelpers.training.fused.kernels import score_rows, train_steps
from fbhelpers.training.fused.lanes import LANES
from fbhelpers.training.fused.layout import Layout, aligned_zeros, padded
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.noise import step_length
from fbhelpers.training.recipe import Recipe

Held = tuple[np.ndarray, np.ndarray, np.ndarray]
_NONE = np.empty(0, np.float32)


class FusedEngine:
    def __init__(self, recipe: Recipe, table: Table, seed: int, centre: np.ndarray | None) -> None:
        widths = dense_widths(recipe, table)
        self.initial_weights = dense_start(widths, seed)
        self._learning_rate, self._centre, self._classes = recipe.learning_rate, centre, widths[-1]
        self._noise_length = step_length(len(self.initial_weights))
        layout = Layout.of(widths)
        self._places = layout.layers, layout.sources, layout.real
        self._buffers = tuple(
            aligned_zeros(count)
            for count in (
                *[len(layout.real)] * 3,  # the weights, the anchor and the gradient
                self._noise_length + LANES,  # weights or noise, in torch's order
                *[layout.activation_count] * 3,  # inputs by row, activations and errors
            )
        )

    def hold(self, rows: Rows, weights: np.ndarray | None = None) -> Held:
        count, width = rows.features.shape
        features = rows.features.reshape(-1)
        if width != padded(width) or self._centre is not None:
            features = aligned_zeros(count * padded(width))
            inputs = features.reshape(count, padded(width))[:, :width]
            np.subtract(rows.features, np.float32(0) if self._centre is None else self._centre, out=inputs)
        return features, rows.classes, _NONE if weights is None else weights.astype(np.float32)

    def train(
        self, brief: Brief, held: Held, plan: PrivacyPlan, draws: Draws, bound: float
    ) -> tuple[np.ndarray, float]:
        rate = self._learning_rate * brief.pace
        return train_steps(
            self._places,
            self._buffers,  # type: ignore[arg-type]
            brief.start,
            brief.start if brief.anchor is None else brief.anchor,
            held,
            (draws.members, draws.edges, draws.noise),
            self._noise_length,
            (plan.clip, plan.noise_deviation, bound, plan.bound_noise, plan.expected_batch_size),
            rate / plan.divisor,
            rate * brief.pull,
        )

    def _score(self, weights: np.ndarray, held: Held, rows: int) -> tuple[np.ndarray, float, np.ndarray]:
        logits = np.empty((rows, self._classes), np.float32)
        return *score_rows(self._places, self._buffers, weights, *held[:2], logits), logits  # type: ignore[arg-type]

    def predict(self, weights: np.ndarray, held: Held) -> tuple[np.ndarray, float]:
        predicted, loss, _ = self._score(weights, held, 0)
        return predicted, loss / len(predicted)

    def logits(self, weights: np.ndarray, held: Held) -> np.ndarray:
        return self._score(weights, held, len(held[1]))[2]
