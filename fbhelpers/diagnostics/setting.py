"""How a federation trains, as far as the predictions tell ways apart."""

from typing import NamedTuple

import numpy as np

from fbhelpers.data.federation import Federation
from fbhelpers.diagnostics import cohorts
from fbhelpers.privacy.accounting import gaussian_budget
from fbhelpers.training.named_recipes import Situation, resolve_recipe
from fbhelpers.training.recipe import Recipe

DELTA = 1e-5
RECIPES = ("tuned", "thesis")
NOISES = ("local", "shared")


class Setting(NamedTuple):
    recipe: str
    epsilon: float | None = None
    noise: str = "local"
    delta: float = DELTA

    def situation(self, federation: Federation) -> Situation:
        share = federation.sizes.sum() / len(federation.table)
        return Situation(federation.table, len(federation.clients), self.epsilon, self.delta, share)

    @property
    def overrides(self) -> dict[str, object]:
        """The thesis's recipe runs as in the poster's cohorts."""
        poster = {"rounds": cohorts.RECIPE.rounds, "learning_rate": cohorts.RECIPE.learning_rate, "batch_size": "auto"}
        return {"noise": self.noise} | (poster if self.recipe == "thesis" else {})

    def settled(self, federation: Federation) -> Recipe:
        return resolve_recipe(self.recipe, self.overrides, self.situation(federation))

    def pull(self, sizes: np.ndarray) -> np.ndarray:
        """Each client's share in the model. Under the thesis's recipe a larger one also takes more steps."""
        weights = sizes ** (1.5 if self.recipe == "thesis" else 1.0)
        return weights / weights.sum()

    def deviations(self, sizes: np.ndarray) -> tuple[float, np.ndarray]:
        """DP's noise on a coordinate of the whole run's mean gradient, in clips; and the same without each client."""
        if self.epsilon is None:
            return 0.0, np.zeros(len(sizes))
        pull = self.pull(sizes)
        variances = (pull / sizes / gaussian_budget(self.epsilon, self.delta)) ** 2
        variances /= len(sizes) if self.noise == "shared" else 1
        return float(np.sqrt(variances.sum())), np.sqrt(variances.sum() - variances) / (1 - pull)

    def measures(self, sizes: np.ndarray) -> dict[str, np.ndarray]:
        """What the predictors know of the setting. Noise is taken together with that from the draw of the rows."""
        noise, without = self.deviations(sizes)
        drawn = 0.1 / np.sqrt(sizes.sum())
        level = np.log(np.hypot(noise, drawn))
        measures = {
            "thesis": self.recipe == "thesis",
            "pooled_rows": np.log(sizes.sum()),
            "noise_level": level,
            "noise_over_pooled_draw": level - np.log(drawn),
            "noise_over_own_draw": level + np.log(sizes) / 2,
            "noise_saved": np.arcsinh(1e3 * (without - noise)),
        }
        return {name: np.broadcast_to(values, len(sizes)).astype(float) for name, values in measures.items()}
