"""The fused engine: a client's whole round is one call into compiled code."""

from itertools import pairwise

import numpy as np

from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.basis import Basis
from fbhelpers.training.dense import dense_start, dense_widths
from fbhelpers.training.draws import Draws
from fbhelpers.training.engine import Kept
from fbhelpers.training.fused.kernels import Buffers, PackedRows, Step, score_rows, train_steps
from fbhelpers.training.fused.lanes import LANES
from fbhelpers.training.fused.layout import Layout, aligned_zeros, padded
from fbhelpers.training.fused.sparse import DENSE, Sparse
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.noise import step_length
from fbhelpers.training.recipe import Recipe

_NONE = np.empty(0, np.float32)


class FusedEngine:
    def __init__(self, recipe: Recipe, table: Table, seed: int, basis: Basis) -> None:
        widths = dense_widths(recipe, table)
        self.initial_weights = dense_start(widths, seed)
        self._learning_rate = recipe.learning_rate
        self._basis = basis
        self.classes = widths[-1]
        self.shapes = [(outputs, inputs)[:axes] for inputs, outputs in pairwise(widths) for axes in (2, 1)]
        self._noise_length = step_length(len(self.initial_weights))
        self._layout = layout = Layout.of(widths)
        self._first_hidden = widths[1] if len(widths) > 2 else 0
        turned = padded(widths[0]) * padded(self._first_hidden)
        self._buffers = Buffers(
            weights=aligned_zeros(len(layout.real)),
            anchor=aligned_zeros(len(layout.real)),
            shift=aligned_zeros(len(layout.real)),
            gradient=aligned_zeros(len(layout.real)),
            personal=aligned_zeros(len(layout.real)),
            flat=aligned_zeros(self._noise_length + LANES),
            inputs_by_row=aligned_zeros(layout.activation_count),
            activations=aligned_zeros(layout.activation_count),
            errors=aligned_zeros(layout.activation_count),
            turned_weights=aligned_zeros(turned),
            turned_gradient=aligned_zeros(turned),
            turned_block=aligned_zeros(turned),
        )

    def hold(self, rows: Rows, weights: np.ndarray | None = None, people: np.ndarray | None = None) -> PackedRows:
        inputs = self._basis(rows.features)
        count, width = inputs.shape
        sparse = Sparse.of(inputs, self._first_hidden) if self._first_hidden and people is None else DENSE
        features = inputs.reshape(-1)
        if sparse is not DENSE:
            features = _NONE
        elif width != padded(width) or inputs is not rows.features:
            features = aligned_zeros(count * padded(width))
            features.reshape(count, padded(width))[:, :width] = inputs
        edges = np.empty(0, np.int64) if people is None else people
        singles = count if people is None else int((np.diff(people) == 1).sum())
        scales = _NONE if weights is None else weights.astype(np.float32)
        targets = self._basis.target.standardised(rows.targets) if self._basis.target else rows.targets
        return PackedRows(features, targets.astype(np.float32), scales, edges, singles, sparse)

    def scaled(self, held: PackedRows, factors: np.ndarray) -> PackedRows:
        return held._replace(weights=(factors * held.weights if len(held.weights) else factors).astype(np.float32))

    def train(
        self, brief: Brief, held: PackedRows, plan: PrivacyPlan, draws: Draws, bound: float, kept: Kept = None
    ) -> tuple[np.ndarray, float]:
        rate = self._learning_rate * brief.pace
        step = Step(
            size=rate / plan.divisor,
            pull=rate * brief.pull,
            clip=plan.clip,
            deviation=plan.noise_deviation,
            count_deviation=plan.bound_noise,
            expected_rows=plan.expected_batch_size,
            noise_length=self._noise_length,
        )
        anchor = brief.start if brief.anchor is None else brief.anchor
        shift = _NONE if brief.correction is None else np.float32(rate) * brief.correction
        bound = train_steps(self._layout, self._buffers, brief.start, anchor, shift, held, draws, step, bound)
        return self._buffers.flat[: len(brief.start)].copy(), bound

    def _score(self, weights: np.ndarray, held: PackedRows, rows: int) -> tuple[np.ndarray, float, np.ndarray]:
        logits = np.empty((rows, self.classes), np.float32)
        predicted = np.empty(len(held.targets), np.int64)
        return predicted, score_rows(self._layout, self._buffers, weights, held, predicted, logits), logits

    def predict(self, weights: np.ndarray, held: PackedRows) -> tuple[np.ndarray, float]:
        if self._basis.target:
            outputs = self._score(weights, held, len(held.targets))[2][:, 0]
            return self._basis.target.restored(outputs), float(np.mean((outputs - held.targets.astype(float)) ** 2)) / 2
        predicted, loss, _ = self._score(weights, held, 0)
        return predicted, loss / len(predicted)

    def logits(self, weights: np.ndarray, held: PackedRows) -> np.ndarray:
        logits = self._score(weights, held, len(held.targets))[2]
        return self._basis.target.restored(logits) if self._basis.target else logits
