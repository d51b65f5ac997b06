"""The server's step: aggregation, client-level DP, momentum, and averaging over the last rounds."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.fusion.catalogue import describe_rule, resolve_fusion
from fbhelpers.training.fusion.interface import Updates, as_numbers, no_rows
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import call_user_code

if TYPE_CHECKING:
    from fbhelpers.training.server_rows import ServerRows


def noised_mean(vectors: np.ndarray, plan: PrivacyPlan, rng: np.random.Generator) -> np.ndarray:
    """Return the noised sum of the clipped updates, divided by the expected number of clients.

    An update that is not finite counts as 0.
    """
    norms = np.linalg.norm(vectors.astype(float), axis=1)
    finite = np.isfinite(norms)
    clip_factors = np.minimum(1, plan.clip / (norms[finite] + 1e-12))
    clipped_sum = np.einsum("c,cp->p", clip_factors, vectors[finite], dtype=float)
    return (clipped_sum + plan.noise_deviation * rng.standard_normal(vectors.shape[1])) / plan.divisor


def fusion_weights(replies: Sequence[Reply], recipe: Recipe) -> np.ndarray:
    if recipe.weighting == "uniform":
        return np.ones(len(replies))
    return np.array([reply.rows for reply in replies], float)


def _stacked(sent: list[np.ndarray | None], who: str, method: str) -> np.ndarray:
    """Stack what the rule's `method` returned at each client, as one row per client."""
    shapes = {None if array is None else array.shape for array in sent}
    if len(shapes) > 1:
        raise InputError(f"{who} must return the same shape from {method} for every client, but returned {shapes}.")
    return np.empty((len(sent), 0)) if None in shapes else np.array(sent)


class Server:
    """The server's state, and its step.

    Args:
        start: The first global model.
        plan: The server's privacy plan, under client-level DP.
        rows: The server's own rows, if it has any.
        parties: Under shared noise, how many clients each sum needs. The server then gets only that sum.
        total_weight: The summed weight of all clients, if some may be absent from a round.

    Attributes:
        model: The global model that the clients start from.
        released: The model that the run would give if it ended now.
        shares: Each reply's share in the latest round's result; NaN if the rule does not say.
        updates, fused: What the rule was given in the latest round, or None without any client, and what it returned.
        read_losses, read_rows: Whether the rule has asked for the clients' losses, and for the server's own rows.
    """

    def __init__(
        self,
        recipe: Recipe,
        start: np.ndarray,
        plan: PrivacyPlan | None = None,
        seed: int = 0,
        rows: "ServerRows | None" = None,
        parties: int = 0,
        total_weight: float | None = None,
    ) -> None:
        self.parties = parties
        self.ledger = Ledger(plan) if plan else None
        self.model = self.released = start
        self.rounds = 0
        self.shares = np.empty(0)
        self.read_losses = self.read_rows = False
        self.updates: Updates | None = None
        self._rule = resolve_fusion(recipe.fusion)
        self._recipe = recipe
        self._seed = seed
        self._rule_name = describe_rule(recipe.fusion)
        self._rows = rows
        self._total_weight = total_weight
        self._rng = stream(seed, "fusion rule")
        self._broadcast: dict[str, Any] = {}
        self._memory: dict[str, Any] = {}
        self._velocity = np.zeros(len(start))
        self._mean = np.zeros(len(start))

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.released).all()

    def message(self) -> Message:
        return Message(self.rounds + 1, self.model, self._broadcast)

    @np.errstate(all="ignore")  # divergence is reported once, through `diverged`
    def step(self, replies: Sequence[Reply], ask_losses: Callable[[], np.ndarray]) -> None:
        """Fuse one round's replies, of which there may be none. `ask_losses` is called only if the rule needs them."""

        def client_losses() -> np.ndarray:
            if self.ledger or self.parties:
                cover = "Client-level DP" if self.ledger else "Shared noise"
                raise InputError(f"{cover} does not cover the clients' losses, and this fusion rule reads them.")
            self.read_losses = True
            return ask_losses()

        self.rounds += 1
        vectors = np.array([reply.update for reply in replies], np.float32).reshape(-1, len(self.model))
        self.shares = np.full(len(replies), np.nan)
        if self.ledger:
            self.ledger.charge(1)
            rng = stream(self._seed, "server noise", "", self.rounds)
            vectors = noised_mean(vectors, self.ledger.plan, rng)[None]
            self.shares[:] = 1 / max(len(replies), 1)
            replies = [Reply(vectors[0], 1)]
        self.updates = None
        if replies:
            self.updates = self._updates(replies, vectors, client_losses)
            self._apply(self.updates)
        self._update_released()

    def _apply(self, updates: Updates) -> None:
        """Move the global model by the aggregated update, with momentum."""
        momentum = self._recipe.momentum
        carried = momentum * self._velocity if momentum else 0
        self.fused = self._fuse(updates)
        self._velocity = self.fused + carried
        self.model = (self.model + self._velocity).astype(np.float32)
        if updates.shares is not None and not self.ledger:
            self.shares = updates.shares

    def _update_released(self) -> None:
        """Release the global model, or in the last `average` of the rounds its running mean."""
        recipe = self._recipe
        rounds_before_averaging = recipe.rounds - math.ceil(recipe.average * recipe.rounds)
        rounds_averaged = self.rounds - rounds_before_averaging
        self.released = self.model
        if rounds_averaged > 0:
            self._mean += (self.model - self._mean) / rounds_averaged
            self.released = self._mean.astype(np.float32)

    def _read_rows(self) -> "ServerRows":
        self.read_rows = True
        return self._rows or no_rows()

    def _updates(self, replies: Sequence[Reply], vectors: np.ndarray, losses: Callable[[], np.ndarray]) -> Updates:
        weights = fusion_weights(replies, self._recipe)
        return Updates(
            model=self.model.copy(),
            vectors=vectors,
            weights=weights,
            learning_rate=self._recipe.learning_rate,
            memory=self._memory,
            client_losses=losses,
            server_loss=lambda model: self._read_rows().loss(model),
            server_gradients=lambda model: self._read_rows().gradients(model),
            round=self.rounds,
            clients=tuple(reply.client for reply in replies),
            steps=np.array([reply.steps for reply in replies]),
            total_weight=self._total_weight if self._total_weight and not self.ledger else float(weights.sum()),
            broadcast=self._broadcast,
            extras=_stacked([reply.extra for reply in replies], self._rule_name, "end_turn"),
            statistics=_stacked([reply.statistic for reply in replies], self._rule_name, "row_statistic"),
            statistic_noise=np.array([reply.noise for reply in replies]),
            rng=self._rng,
        )

    def _fuse(self, updates: Updates) -> np.ndarray:
        who = self._rule_name
        step = call_user_code(f"{who}, in round {self.rounds},", self._rule.fuse, updates)
        returned = "nothing"
        if step is not None:
            step = as_numbers(step, who, "fuse")
            if step.shape == self.model.shape:
                return step
            returned = f"shape {step.shape}"
        raise InputError(
            f"{who} must return one number for each of the model's {len(self.model):,} weights, but in round "
            f"{self.rounds} it returned {returned}."
        )
