"""What the round loop asks of an engine."""

from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from fbhelpers.data.federation import Rows
from fbhelpers.data.table import Table
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.recipe import Recipe

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws


class Engine(Protocol):
    """Weights travel as one float32 vector, in the order of the torch module's trainable parameters."""

    initial_weights: np.ndarray

    def hold(self, rows: Rows) -> Any:
        """The rows in the form that `train` and `predict` take."""

    def train(self, weights: np.ndarray, held: Any, plan: PrivacyPlan, draws: "Draws") -> np.ndarray:
        """The weights after one SGD step, private if the plan is, for each of the batches in `draws`."""

    def predict(self, weights: np.ndarray, held: Any) -> tuple[np.ndarray, float]:
        """Each row's predicted class, and the mean cross-entropy."""


def make_engine(recipe: Recipe, table: Table, seed: int) -> Engine:
    if recipe.fused:
        from fbhelpers.training.fused.engine import FusedEngine

        return FusedEngine(recipe, table, seed)
    from fbhelpers.training.opacus_engine import OpacusEngine

    return OpacusEngine(recipe, table, seed)
