"""What a fusion rule is given, and what it must do."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fbhelpers.errors import InputError


class Brief(NamedTuple):
    """How a client is to train in one round.

    It starts at `start`, and each step is w ← w − pace · learning_rate · (gradient + pull · (w − anchor)). The anchor
    is the start unless given.
    """

    start: np.ndarray
    anchor: np.ndarray | None = None
    pull: float = 0.0
    pace: float = 1.0

    def checked(self, weights: int) -> "Brief":
        """In the form that the engines rely on."""
        start = np.ascontiguousarray(self.start, np.float32)
        anchor = start if self.anchor is None else np.ascontiguousarray(self.anchor, np.float32)
        if not start.shape == anchor.shape == (weights,):
            raise InputError(f"A Brief's start and anchor must be vectors of the model's {weights:,} weights.")
        return Brief(start, anchor, float(self.pull), float(self.pace))


def weighted_sum(vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The shares are per vector, or per vector and coordinate. What has no share has no effect, even if not finite."""
    if shares.ndim == 1:
        used = slice(None) if shares.all() else shares != 0
        return np.einsum("c,cp->p", shares[used], vectors[used], dtype=np.float64)
    return np.einsum("cp,cp->p", shares, np.where(shares != 0, vectors, 0))


@dataclass(eq=False)
class Updates:
    """What the server has at the end of a round. A model is one vector of all its weights.

    Attributes:
        model: The global model with which the round began.
        vectors: A row per client that took part: its model minus `model`. A faulty client's can hold NaN.
        weights: Each client's training rows, or ones under `weighting="uniform"`.
        learning_rate: The recipe's.
        memory: Kept from round to round, for the rule's own use.
        client_losses: Called with nothing, it gives each client's exact loss of `model` on its training rows. That
            makes a record-level ε void.
        server_loss: Called with a model, it gives the loss on the server's own rows.
    """

    model: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray
    learning_rate: float
    memory: dict[str, Any]
    client_losses: Callable[[], np.ndarray]
    server_loss: Callable[[np.ndarray], float]
    shares: np.ndarray | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.vectors)

    def mean(self, weights: np.ndarray | None = None) -> np.ndarray:
        """The mean update under these weights, which are per client or per client and coordinate.

        An update with no weight has no effect, even if it is not finite. The weights of the round's last mean are
        what `run.clients` reports as each client's influence.
        """
        weights = np.asarray(self.weights if weights is None else weights, float)
        shares = weights / weights.sum(axis=0)
        self.shares = shares if shares.ndim == 1 else shares.mean(axis=1)
        return weighted_sum(self.vectors, shares)


class Fusion:
    """A fusion rule. Subclass it and write `fuse`; a plain function of `Updates` does as well.

    Set `needs_only_mean` if the rule reads nothing of the clients but `updates.mean()`. It can then run under
    client-level DP, where it is given one update: the noised mean.
    """

    needs_only_mean: ClassVar[bool] = False

    def fuse(self, updates: Updates) -> np.ndarray:
        """What to add to the global model."""
        raise NotImplementedError

    def brief(self, model: np.ndarray, own: np.ndarray, learning_rate: float) -> Brief:
        """How a client is to train, from the global model and from its own last one."""
        return Brief(model)

    def check(self, clients: int) -> None:
        """Raise `InputError`, before any training, if the rule cannot serve this many clients."""

    def caution(self, clients: int) -> str:
        """A warning, if with this many clients the rule does less than its name promises."""
        return ""
