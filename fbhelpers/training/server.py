"""The server's step: fusion, client-level DP, momentum, and the mean of the later models."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.fusion.catalogue import resolve_fusion, the_rule
from fbhelpers.training.fusion.interface import Updates, as_numbers, no_rows
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import call_user_code

if TYPE_CHECKING:
    from fbhelpers.training.server_rows import ServerRows


def noised_mean(vectors: np.ndarray, plan: PrivacyPlan, rng: np.random.Generator) -> np.ndarray:
    """The sum of the clipped updates, with noise, over the expected number of clients. One that is not finite is 0."""
    norms = np.linalg.norm(vectors.astype(float), axis=1)
    finite = np.isfinite(norms)
    clipped = np.einsum("c,cp->p", np.minimum(1, plan.clip / (norms[finite] + 1e-12)), vectors[finite], dtype=float)
    return (clipped + plan.noise_deviation * rng.standard_normal(vectors.shape[1])) / plan.divisor


def fusion_weights(replies: Sequence[Reply], recipe: Recipe) -> np.ndarray:
    return np.array([reply.rows if recipe.weighting == "size" else 1 for reply in replies], float)


def _stacked(sent: list[np.ndarray | None], who: str, method: str) -> np.ndarray:
    shapes = {None if one is None else one.shape for one in sent}
    if len(shapes) > 1:
        raise InputError(f"{who} must return the same shape from {method} for every client, but returned {shapes}.")
    return np.empty((len(sent), 0)) if None in shapes else np.array(sent)


class Server:
    """The server's state, and its step.

    Args:
        start: The first global model.
        plan: The server's own, under client-level DP.
        rows: Its own, if it has any.
        parties: Under shared noise, how many clients each sum needs. The server then gets only that sum.
        total_weight: Of all clients, if some may be absent from a round.

    Attributes:
        model: What the clients start from.
        released: What the run would give if it ended now.
        shares: Each reply's share in the latest round's result; NaN if the rule does not say.
        updates: What the rule was given in the latest round; None if nobody came.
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
        self._rule_name = the_rule(recipe.fusion)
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

    @np.errstate(all="ignore")  # a run that diverges says so itself
    def step(self, replies: Sequence[Reply], ask_losses: Callable[[], np.ndarray]) -> None:
        """Fuse one round's replies, of which there may be none. `ask_losses` is called only if the rule needs them."""

        def client_losses() -> np.ndarray:
            if self.ledger or self.parties:
                cover = "Client-level DP" if self.ledger else "Shared noise"
                raise InputError(f"{cover} does not cover the clients' losses, and this fusion rule reads them.")
            self.read_losses = True
            return ask_losses()

        recipe = self._recipe
        self.rounds += 1
        vectors = np.array([reply.update for reply in replies], np.float32).reshape(-1, len(self.model))
        self.shares = np.full(len(replies), np.nan)
        if self.ledger:
            self.ledger.charge(1)
            vectors = noised_mean(vectors, self.ledger.plan, stream(self._seed, "server noise", "", self.rounds))[None]
            self.shares[:] = 1 / max(len(replies), 1)
            replies = [Reply(vectors[0], 1)]
        self.updates = updates = self._updates(replies, vectors, client_losses) if replies else None
        if updates is not None:
            self._velocity = self._fuse(updates) + (recipe.momentum * self._velocity if recipe.momentum else 0)
            self.model = (self.model + self._velocity).astype(np.float32)
            if updates.shares is not None and not self.ledger:
                self.shares = updates.shares
        self.released = self.model
        if (averaged := self.rounds - (recipe.rounds - math.ceil(recipe.average * recipe.rounds))) > 0:
            self._mean += (self.model - self._mean) / averaged
            self.released = self._mean.astype(np.float32)

    def _own_rows(self) -> "ServerRows":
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
            server_loss=lambda model: self._own_rows().loss(model),
            server_gradients=lambda model: self._own_rows().gradients(model),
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
        if step is None or (step := as_numbers(step, who, "fuse")).shape != self.model.shape:
            raise InputError(
                f"{who} must return one number for each of the model's {len(self.model):,} weights, but in round "
                f"{self.rounds} it returned {'nothing' if step is None else f'shape {step.shape}'}."
            )
        return step
