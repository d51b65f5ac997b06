"""How a federation trains, as far as the predictions tell ways apart."""

from typing import NamedTuple

from fbhelpers.data.federation import Federation
from fbhelpers.diagnostics import cohorts
from fbhelpers.training.named_recipes import Situation, resolve_recipe
from fbhelpers.training.recipe import Recipe

DELTA = 1e-5


class Setting(NamedTuple):
    """`recipe` is "tuned" or "thesis", and `noise` "local" or "shared"."""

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
