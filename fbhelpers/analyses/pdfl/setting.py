"""The training settings that the predictors distinguish: the recipe, the privacy budget and the kind of noise."""

from typing import NamedTuple

import numpy as np

from fbhelpers.analyses.pdfl import cohorts
from fbhelpers.data.federation import Federation
from fbhelpers.privacy.accounting import gaussian_budget
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import Recipe

DELTA = 1e-5
RECIPES = ("tuned", "thesis")
NOISES = ("local", "shared")


class Setting(NamedTuple):
    recipe: str
    epsilon: float | None = None
    noise: str = "local"
    delta: float = DELTA

    def situation(self, federation: Federation) -> TrainingContext:
        share = federation.sizes.sum() / len(federation.table)
        return TrainingContext(federation.table, len(federation.clients), self.epsilon, self.delta, share)

    @property
    def overrides(self) -> dict[str, object]:
        """The changes to the named recipe. The thesis's recipe runs as it does in the poster's cohorts."""
        if self.recipe != "thesis":
            return {"noise": self.noise}
        poster = cohorts.RECIPE
        return {
            "noise": self.noise,
            "rounds": poster.rounds,
            "learning_rate": poster.learning_rate,
            "batch_size": "auto",
        }

    def settled(self, federation: Federation) -> Recipe:
        return resolve_recipe(self.recipe, self.overrides, self.situation(federation))

    def pull(self, sizes: np.ndarray) -> np.ndarray:
        """Return each client's weight in the model. Under the thesis's recipe a larger client takes more steps."""
        weights = sizes ** (1.5 if self.recipe == "thesis" else 1.0)
        return weights / weights.sum()

    def deviations(self, sizes: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the DP noise's standard deviation with all clients, and without each client in turn.

        It is that of one coordinate of the whole run's mean gradient, in units of the clipping norm.
        """
        if self.epsilon is None:
            return 0.0, np.zeros(len(sizes))
        pull = self.pull(sizes)
        variances = (pull / sizes / gaussian_budget(self.epsilon, self.delta)) ** 2
        if self.noise == "shared":
            variances /= len(sizes)
        return float(np.sqrt(variances.sum())), np.sqrt(variances.sum() - variances) / (1 - pull)

    def measures(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        """Compute the predictors' inputs for this setting. The noise level includes sampling noise."""
        noise, without = self.deviations(sizes)
        sampling = 0.1 / np.sqrt(sizes.sum())
        level = np.log(np.hypot(noise, sampling))
        measures = {
            "thesis": self.recipe == "thesis",
            "pooled_rows": np.log(sizes.sum()),
            "noise_level": level,
            "noise_over_pooled_draw": level - np.log(sampling),
            "noise_over_own_draw": level + np.log(sizes) / 2,
            "noise_saved": np.arcsinh(1e3 * (without - noise)),
        }
        return {name: np.broadcast_to(values, len(sizes)).astype(float) for name, values in measures.items()}
