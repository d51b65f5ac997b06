"""The interface of an engine, which runs a client's SGD steps and computes a model's outputs."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.basis import Basis, TargetScale
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.recipe import Recipe

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws

Kept = dict[str, Any] | None  # what an engine keeps for one client, from round to round


class Engine(Protocol):
    """An engine takes and returns a model as one float32 vector, in the order of its trainable parameters."""

    initial_weights: np.ndarray
    shapes: list[tuple[int, ...]]  # of those parameters
    classes: int  # or 1, for a continuous target

    def hold(self, rows: Rows, weights: np.ndarray | None = None, people: np.ndarray | None = None) -> Any:
        """Convert rows to the form that the other methods take as `held`.

        A row's weight, at most 1, scales its clipped gradient. With `people`, the edges of a `People`, a batch samples
        people. A person's weighted gradients are summed, and clipped together to the clip times their largest weight.
        """

    def scaled(self, held: Any, factors: np.ndarray) -> Any:
        """Return the same rows, with each one's weight multiplied by its factor."""

    def train(
        self, brief: Brief, held: Any, plan: PrivacyPlan, draws: "Draws", bound: float, kept: Kept = None
    ) -> tuple[np.ndarray, float]:
        """Take one step per batch in `draws`, privately if the plan is. Return the new weights and the bound.

        A row's gradient g is scaled by clip / max(bound, ‖g‖). The bound is the clip, unless the plan adapts it.
        A client's optimizer lives in `kept`. Without that, the steps are those of plain SGD.
        """

    def predict(self, weights: np.ndarray, held: Any) -> tuple[np.ndarray, float]:
        """Return each row's predicted class or value, and the mean loss.

        That is the cross-entropy, or half the squared error of a standardised continuous target.
        """

    def logits(self, weights: np.ndarray, held: Any) -> np.ndarray:
        """Return the logits, indexed [row, class]. For a continuous target, the one column has its predicted value."""


def make_engine(recipe: Recipe, table: Table, seed: int, basis: Basis | None = None) -> Engine:
    """Make the engine that the recipe asks for. Every row's inputs pass through `basis`."""
    basis = basis or Basis(target=TargetScale(0.0, 1.0) if table.continuous else None)
    if recipe.fused:
        from fbhelpers.training.fused.engine import FusedEngine

        return FusedEngine(recipe, table, seed, basis)
    from fbhelpers.training.opacus_engine import OpacusEngine

    return OpacusEngine(recipe, table, seed, basis)


def with_built_model(recipe: Recipe, table: Table, seed: int) -> Recipe:
    """Build the user's own model once, so that every engine made from the result has the same frozen layers."""
    if not callable(recipe.model):
        return recipe
    from fbhelpers.training.modules import build_module

    return replace(recipe, model=build_module(recipe, table, seed))
