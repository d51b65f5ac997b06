"""`fb.train`, and the `Run` that it returns."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from fbhelpers.data.federation import TEST, Federation, check_federation
from fbhelpers.metrics import scores
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.streams import resolve_seed
from fbhelpers.training.engine import make_engine
from fbhelpers.training.loop import plan_privacy, run_rounds
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.recipe import Recipe, resolve_recipe

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """One trained federation. Its tables are computed when first asked for.

    `seed` is None if the randomness came from the operating system; that seed is kept nowhere.
    """

    federation: Federation
    recipe: Recipe
    epsilon: float | None
    seed: int | None
    outcome: Outcome

    def __repr__(self) -> str:
        privacy = "no DP" if self.epsilon is None else f"ε ≤ {self.epsilon:g}"
        privacy += " (void)" * (self.outcome.guarantee == "void")
        accuracy = scores.headline(self.outcome.final_counts)["accuracy"]
        result = f"diverged in round {self.outcome.diverged}" if self.outcome.diverged else f"accuracy {accuracy:.3f}"
        return f"<Run {self.federation.table.name}, {self.federation.scenario.label}, {privacy}: {result}>"

    @cached_property
    def metrics(self) -> pd.DataFrame:
        """The final global model on the test rows: scope, name, metric, value, low, high (95%) and n."""
        return scores.score(self.outcome.final_counts, self.federation.table)

    @cached_property
    def history(self) -> pd.DataFrame:
        """Loss and overall scores by round, model (global or local), client and part (test or validation)."""
        return self.outcome.history()

    @cached_property
    def metrics_by_round(self) -> pd.DataFrame:
        """Everything in `metrics`, for every row of `history`."""
        return self.outcome.metrics_by_round(self.federation.table)

    @cached_property
    def privacy(self) -> pd.DataFrame:
        """Per client: the ε spent, delta, noise_multiplier, sample_rate, steps, count_noise and guarantee."""
        return self.outcome.privacy()

    @property
    def worst_group(self) -> str | None:
        """The group with the lowest test accuracy; None for a table without groups."""
        accuracy = scores.select(self.metrics, "group", "accuracy").set_index("name")["value"].dropna()
        return str(accuracy.idxmin()) if len(accuracy) else None

    @cached_property
    def predictions(self) -> pd.DataFrame:
        """The test rows, indexed like `table.frame`: target, group and predicted."""
        federation = self.federation
        rows = federation.assignment.loc[federation.part == TEST, ["target", "group"]]
        if self.outcome.diverged:
            return rows.assign(predicted=None)
        engine = make_engine(self.recipe, federation.table, self.seed or 0)
        predicted, _ = engine.predict(self.outcome.weights, engine.hold(federation.rows(TEST)))
        return rows.assign(predicted=federation.table.target_values(predicted))

    @cached_property
    def model(self) -> "torch.nn.Module":
        """The final global model, on the CPU. It takes `federation.encoder.transform(frame)` and returns logits."""
        from fbhelpers.training.modules import build_module, set_weights

        module = build_module(self.recipe, self.federation.table, self.seed or 0)
        set_weights(module, self.outcome.weights)
        return module.eval()


def train(
    federation: Federation,
    recipe: str | Recipe = "thesis",
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    seed: int | None = 0,
    **overrides: Any,
) -> Run:
    """Train one model across the federation.

    Args:
        federation: From `fb.federate`.
        recipe: A recipe's name, or a `Recipe`.
        epsilon: What each client may spend per record over the whole run. None trains without privacy.
        delta: The δ of (ε, δ)-DP.
        seed: Decides the starting weights, the batches and the noise. Whoever knows it can remove the noise, so use
            None, which draws from the operating system, for a model that others will see.
        **overrides: Any field of `Recipe`, such as `rounds`, `batch_size` or `engine`.
    """
    check_federation(federation)
    recipe, epsilon = resolve_recipe(recipe, overrides), check_epsilon(epsilon)
    secret = resolve_seed(seed)
    outcome = run_rounds(federation, recipe, plan_privacy(federation, recipe, epsilon, check_delta(delta)), secret)
    if outcome.diverged:
        warnings.warn(f"Training diverged in round {outcome.diverged}. Lower learning_rate.", stacklevel=2)
    return Run(federation, recipe, epsilon, seed, outcome)
