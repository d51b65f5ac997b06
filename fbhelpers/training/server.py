"""The server's step: fusion, client-level DP, momentum, and the mean of the later models."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.fusion.catalogue import fusion_label, resolve_fusion
from fbhelpers.training.fusion.interface import Updates
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe


def noised_mean(vectors: np.ndarray, plan: PrivacyPlan, rng: np.random.Generator) -> np.ndarray:
    """The sum of the clipped updates, with noise, over the expected number of clients. One that is not finite is 0."""
    norms = np.linalg.norm(vectors.astype(float), axis=1)
    finite = np.isfinite(norms)
    clipped = np.einsum("c,cp->p", np.minimum(1, plan.clip / (norms[finite] + 1e-12)), vectors[finite], dtype=float)
    return (clipped + plan.noise_deviation * rng.standard_normal(vectors.shape[1])) / plan.divisor


def fusion_weights(replies: Sequence[Reply], recipe: Recipe) -> np.ndarray:
    return np.array([reply.rows if recipe.weighting == "size" else 1 for reply in replies], float)


def _no_rows(model: np.ndarray) -> float:
    raise InputError("This fusion rule scores models on rows of the server's own, and the server has none.")


class Server:
    """The server's state, and its step.

    Args:
        start: The first global model.
        plan: The server's own, under client-level DP.
        loss: From a model to its loss on the server's own rows.
        parties: Under shared noise, how many clients each sum needs. The server then gets only that sum.

    Attributes:
        model: What the clients start from.
        released: What the run would give if it ended now.
        shares: Each reply's share in the latest round's result; NaN if the rule does not say.
        read_losses: Whether the rule has asked for the clients' losses.
    """

    def __init__(
        self,
        recipe: Recipe,
        start: np.ndarray,
        plan: PrivacyPlan | None = None,
        seed: int = 0,
        loss: Callable[[np.ndarray], float] = _no_rows,
        parties: int = 0,
    ) -> None:
        self.parties = parties
        self.ledger = Ledger(plan) if plan else None
        self.model = self.released = start
        self.rounds = 0
        self.shares = np.empty(0)
        self.read_losses = False
        self._rule = resolve_fusion(recipe.fusion)
        self._recipe = recipe
        self._seed = seed
        self._loss = loss
        self._memory: dict[str, Any] = {}
        self._velocity = np.zeros(len(start))
        self._mean = np.zeros(len(start))

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.released).all()

    def message(self) -> Message:
        return Message(self.rounds + 1, self.model)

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
        weights = fusion_weights(replies, recipe)
        self.shares = np.full(len(replies), np.nan)
        if self.ledger:
            self.ledger.charge(1)
            vectors = noised_mean(vectors, self.ledger.plan, stream(self._seed, "server noise", "", self.rounds))[None]
            weights = np.ones(1)
            self.shares[:] = 1 / max(len(replies), 1)
        if len(vectors):
            rate = recipe.learning_rate
            updates = Updates(self.model.copy(), vectors, weights, rate, self._memory, client_losses, self._loss)
            self._velocity = self._fuse(updates) + (recipe.momentum * self._velocity if recipe.momentum else 0)
            self.model = (self.model + self._velocity).astype(np.float32)
            if updates.shares is not None and not self.ledger:
                self.shares = updates.shares
        self.released = self.model
        if (averaged := self.rounds - (recipe.rounds - math.ceil(recipe.average * recipe.rounds))) > 0:
            self._mean += (self.model - self._mean) / averaged
            self.released = self._mean.astype(np.float32)

    def _fuse(self, updates: Updates) -> np.ndarray:
        step = self._rule.fuse(updates)
        if np.shape(step) != self.model.shape:
            raise InputError(
                f"The fusion rule {fusion_label(self._recipe.fusion)!r} must return one number for each of the model's "
                f"{len(self.model):,} weights, but returned {type(step).__name__} of shape {np.shape(step)}."
            )
        return np.asarray(step)
