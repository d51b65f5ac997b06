"""The fused engine: a client's whole round is one call into compiled code."""

import numpy as np

from fbhelpers.data.federation import Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.dense import dense_start, dense_widths
from fbhelpers.training.draws import Draws
from fbhelpers.training.fused.kernels import predict_rows, train_steps
from fbhelpers.training.fused.layout import Layout, aligned_zeros, padded
from fbhelpers.training.recipe import Recipe

Held = tuple[np.ndarray, np.ndarray]


class FusedEngine:
    def __init__(self, recipe: Recipe, table: Table, seed: int) -> None:
        widths = dense_widths(recipe, table)
        self.initial_weights = dense_start(widths, seed)
        self._learning_rate, self._even = recipe.learning_rate, np.ones(widths[-1], np.float32)
        self._layout = layout = Layout.of(widths)
        self._buffers = (
            aligned_zeros(layout.weight_count),  # weights
            aligned_zeros(layout.weight_count),  # their transpose
            aligned_zeros(layout.weight_count),  # gradient
            aligned_zeros(layout.activation_count),  # activations
            aligned_zeros(layout.activation_count),  # errors
        )

    def hold(self, rows: Rows) -> Held:
        count, width = rows.features.shape
        if width == padded(width):
            return rows.features.reshape(-1), rows.classes
        features = aligned_zeros(count * padded(width))
        features.reshape(count, padded(width))[:, :width] = rows.features
        return features, rows.classes

    def train(self, weights: np.ndarray, held: Held, plan: PrivacyPlan, draws: Draws) -> np.ndarray:
        return train_steps(
            self._layout.layers,
            self._layout.places,
            self._buffers,
            weights,
            *held,
            draws.members,
            draws.edges,
            draws.noise,
            plan.noise_deviation,
            plan.clip,
            self._learning_rate / plan.divisor,
            self._even if plan.class_weights is None else np.array(plan.class_weights, np.float32),
        )

    def predict(self, weights: np.ndarray, held: Held) -> tuple[np.ndarray, float]:
        packed, _, _, active, _ = self._buffers
        predicted, loss = predict_rows(self._layout.layers, self._layout.places, packed, active, weights, *held)
        return predicted, loss / len(predicted)
