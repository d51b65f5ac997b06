"""The server's side of a run: fusion, client-level DP, momentum, and the mean of the later models."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.fusion.catalogue import fusion_label, resolve_fusion
from fbhelpers.training.fusion.interface import Updates
from fbhelpers.training.recipe import Recipe


def noised_mean(vectors: np.ndarray, plan: PrivacyPlan, rng: np.random.Generator) -> np.ndarray:
    """The sum of the clipped updates, with noise, over the expected number of clients. One that is not finite is 0."""
    norms = np.linalg.norm(vectors.astype(float), axis=1)
    finite = np.isfinite(norms)
    clipped = np.einsum("c,cp->p", np.minimum(1, plan.clip / (norms[finite] + 1e-12)), vectors[finite], dtype=float)
    return (clipped + plan.noise_deviation * rng.standard_normal(vectors.shape[1])) / plan.divisor


class Server:
    """`model` is what the clients start from, and `released` what the run would give if it ended now.

    `plan` is the server's own, under client-level DP. `read_losses` says whether the rule has asked for the clients'.
    """

    def __init__(
        self,
        recipe: Recipe,
        start: np.ndarray,
        plan: PrivacyPlan | None,
        seed: int,
        loss: Callable[[np.ndarray], float],
    ) -> None:
        self.rule, self.ledger = resolve_fusion(recipe.fusion), Ledger(plan) if plan else None
        self.model = self.released = start
        self.read_losses = False
        self._recipe, self._seed, self._loss = recipe, seed, loss
        self._memory: dict[str, Any] = {}
        self._velocity, self._mean = np.zeros(len(start)), np.zeros(len(start))

    def step(
        self, number: int, vectors: np.ndarray, sizes: np.ndarray, losses: Callable[[], np.ndarray]
    ) -> np.ndarray | None:
        """Fuse one round's updates, of which there may be none. Returns each one's share in the result, if known."""
        recipe, shares = self._recipe, None

        def client_losses() -> np.ndarray:
            if self.ledger:
                raise InputError("Client-level DP does not cover the clients' losses, and this fusion rule reads them.")
            self.read_losses = True
            return losses()

        with np.errstate(all="ignore"):  # a run that diverges says so itself
            weights = sizes if recipe.weighting == "size" else np.ones(len(sizes))
            if self.ledger:
                self.ledger.charge(1)
                shares, weights = np.full(len(vectors), 1 / max(len(vectors), 1)), np.ones(1)
                vectors = noised_mean(vectors, self.ledger.plan, stream(self._seed, "server noise", "", number))[None]
            if len(vectors):
                rate = recipe.learning_rate
                updates = Updates(self.model.copy(), vectors, weights, rate, self._memory, client_losses, self._loss)
                self._velocity = self._fuse(updates) + (recipe.momentum * self._velocity if recipe.momentum else 0)
                self.model = (self.model + self._velocity).astype(np.float32)
                shares = updates.shares if shares is None else shares
            averaged = number - (recipe.rounds - math.ceil(recipe.average * recipe.rounds))
            if averaged > 0:
                self._mean += (self.model - self._mean) / averaged
            self.released = self._mean.astype(np.float32) if averaged > 0 else self.model
        return shares

    def _fuse(self, updates: Updates) -> np.ndarray:
        step = self.rule.fuse(updates)
        if np.shape(step) != self.model.shape:
            raise InputError(
                f"The fusion rule {fusion_label(self._recipe.fusion)!r} must return one number for each of the model's "
                f"{len(self.model):,} weights, but returned {type(step).__name__} of shape {np.shape(step)}."
            )
        return np.asarray(step)
