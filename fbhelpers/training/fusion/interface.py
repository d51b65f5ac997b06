"""What a fusion rule is given, and what it must do."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.metrics.predictions import Predictions


def as_numbers(values: Any, who: str, method: str) -> np.ndarray:
    """Convert what a rule's method returned to an array, and refuse anything but numbers."""
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError):
        array = np.asarray(None)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{who} must return an array of numbers from {method}, but returned {type(values).__name__}.")
    return array


class Brief(NamedTuple):
    """How a client is to train in one round.

    It starts at `start`, and each step is w ← w − pace · learning_rate · (gradient + correction + pull · (w − anchor)).
    The anchor is the start unless given. `class_weights` multiply the gradients of each class's rows. Under DP they
    come after the clip, and the noise grows by the largest of them.
    """

    start: np.ndarray
    anchor: np.ndarray | None = None
    pull: float = 0.0
    pace: float = 1.0
    correction: np.ndarray | None = None
    class_weights: np.ndarray | None = None

    def checked(self, weights: int, classes: int = 0) -> "Brief":
        """Check the shapes, and convert the arrays to the types that the engines rely on."""
        start = np.ascontiguousarray(self.start, np.float32)
        anchor = start if self.anchor is None else np.ascontiguousarray(self.anchor, np.float32)
        correction = None if self.correction is None else np.ascontiguousarray(self.correction, np.float32)
        if not start.shape == anchor.shape == (weights,) or (correction is not None and correction.shape != (weights,)):
            raise InputError(
                f"A Brief's start and anchor, and any correction, must be vectors of the model's {weights:,} weights."
            )
        class_weights = None
        if self.class_weights is not None:
            class_weights = np.asarray(self.class_weights, float)
            valid = class_weights.shape == (classes,) and class_weights.min() >= 0 and class_weights.max() > 0
            if not valid:
                raise InputError(f"A Brief's class_weights must be {classes} numbers, none below 0 and not all 0.")
        return Brief(start, anchor, float(self.pull), float(self.pace), correction, class_weights)


class Turn(NamedTuple):
    """What a client has in one round, besides its rows. A rule never sees those, so nothing that it does here costs ε.

    Attributes:
        client: Its name. Under shared noise it is None, since all must then train alike.
        round: The round's number, counted from 1.
        model: The global model.
        own: Its local model, as its last round left it.
        learning_rate: The recipe's learning rate.
        steps: How many local steps it takes in this round.
        memory: The client's state, kept from round to round. It is empty at the start of every run.
        broadcast: What the server has put into `updates.broadcast` so far.
    """

    client: Hashable
    round: int
    model: np.ndarray
    own: np.ndarray
    learning_rate: float
    steps: int
    memory: dict[str, Any]
    broadcast: Mapping[str, Any]


def weighted_sum(vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Sum the vectors, weighted by `shares` per vector, or per vector and coordinate.

    A value whose share is 0 has no effect, even if it is not finite.
    """
    if shares.ndim == 1:
        used = slice(None) if shares.all() else shares != 0
        return np.einsum("c,cp->p", shares[used], vectors[used], dtype=np.float64)
    return np.einsum("cp,cp->p", shares, np.where(shares != 0, vectors, 0))


def no_rows(*_: object) -> Any:
    raise InputError("It needs rows of the server's own, and the server has none.")


def _empty_array() -> np.ndarray:
    return np.empty(0)


@dataclass(eq=False)
class Updates:
    """What the server has at the end of a round. A model is one vector of all its weights.

    Attributes:
        model: The global model with which the round began.
        vectors: A row per client that took part: its model minus `model`. A faulty client's can hold NaN.
        weights: Each client's training rows, or ones under `weighting="uniform"`.
        learning_rate: The recipe's learning rate.
        memory: Kept from round to round, for the rule's own use. It is empty at the start of every run.
        client_losses: Called with nothing, it gives each client's exact loss of `model` on its training rows. That
            makes a record-level ε void.
        server_loss: Called with a model, it gives the loss on the server's own rows.
        server_gradients: Called with a model, it gives the output layer's mean gradient on up to 32 of the server's
            rows of each class, indexed [the rows' class, output, input]. The last input is the bias.
        round: The round's number, counted from 1.
        clients: Who sent each row of `vectors`. Where the server sees only a sum, there is one row, from None.
        steps: How many local steps each took.
        total_weight: The sum of `weights` over all the federation's clients, present or not.
        broadcast: What a rule puts here, every client finds in `turn.broadcast` from the next round on.
        extras: A row per client, from the rule's `end_turn`.
        statistics: A row per client: the noised sum of the rule's `row_statistic` over its training rows.
        statistic_noise: The standard deviation of each client's noise on that; 0 without DP.
        rng: A random generator that is seeded by the run's seed.
    """

    model: np.ndarray
    vectors: np.ndarray
    weights: np.ndarray
    learning_rate: float
    memory: dict[str, Any]
    client_losses: Callable[[], np.ndarray]
    server_loss: Callable[[np.ndarray], float]
    server_gradients: Callable[[np.ndarray], np.ndarray] = no_rows
    round: int = 1
    clients: tuple[Hashable, ...] = ()
    steps: np.ndarray = field(default_factory=_empty_array)
    total_weight: float = 1.0
    broadcast: dict[str, Any] = field(default_factory=dict)
    extras: np.ndarray = field(default_factory=_empty_array)
    statistics: np.ndarray = field(default_factory=_empty_array)
    statistic_noise: np.ndarray = field(default_factory=_empty_array)
    rng: np.random.Generator = field(default_factory=np.random.default_rng)
    shares: np.ndarray | None = field(default=None, init=False)

    def __len__(self) -> int:
        return len(self.vectors)

    def mean(self, weights: np.ndarray | None = None) -> np.ndarray:
        """Return the mean update under these weights, which are per client or per client and coordinate.

        An update with no weight has no effect, even if it is not finite. The weights of the round's last mean are
        what `run.clients` reports as each client's influence.
        """
        weights = np.asarray(self.weights if weights is None else weights, float)
        shares = weights / weights.sum(axis=0)
        self.shares = shares if shares.ndim == 1 else shares.mean(axis=1)
        return weighted_sum(self.vectors, shares)


class Fusion:
    """A fusion rule. Subclass it and write `fuse`; a plain function of `Updates` does as well.

    In each round every client that takes part runs `row_statistic` and `start_turn`, trains, and runs `end_turn`. Then
    the server runs `fuse`. Keep state in `turn.memory` and `updates.memory`, and settings on the object.

    Attributes:
        needs_only_mean: Set it if the rule reads nothing of the clients but `updates.mean()`. It can then run under
            shared noise and client-level DP, where it is given one update: the noised mean.
        needs_groups: Set it to refuse a table without groups.
        statistic_share: The share of the squared Gaussian budget that `row_statistic` takes, over the whole run.
        version: If you set one, runs are stored under it and the settings, in place of a hash of the code.
    """

    needs_only_mean: ClassVar[bool] = False
    needs_groups: ClassVar[bool] = False
    statistic_share: ClassVar[float] = 0.1

    def fuse(self, updates: Updates) -> np.ndarray:
        """Return what to add to the global model."""
        raise NotImplementedError

    def brief(self, model: np.ndarray, own: np.ndarray, learning_rate: float) -> Brief:
        """Return how a client is to train, given the global model and its last local model, `own`."""
        return Brief(model)

    def start_turn(self, turn: Turn) -> Brief:
        """Return how a client is to train. Override this instead of `brief` if the rule needs the whole `Turn`."""
        return self.brief(turn.model, turn.own, turn.learning_rate)

    def end_turn(self, turn: Turn, trained: np.ndarray) -> np.ndarray | None:
        """Return what the client sends beside its update, if anything, given its newly `trained` local model."""
        return None

    def row_statistic(self, rows: Predictions) -> np.ndarray:
        """Return a number or an array for each training row, from the global model's prediction of that row alone.

        Each is clipped to a norm of 1. Their sum is noised, charged to ε, and sent.
        """
        raise NotImplementedError

    def check(self, clients: int) -> None:
        """Raise `InputError`, before any training, if the rule cannot serve this many clients."""

    def caution(self, clients: int) -> str:
        """Return a warning, if with this many clients the rule does less than its name promises."""
        return ""


def overrides(rule: Fusion, method: str) -> bool:
    return getattr(type(rule), method) is not getattr(Fusion, method)


def reads_only_mean(rule: Fusion) -> bool:
    """Return whether the rule needs only the mean update. One that has clients send more never does."""
    return rule.needs_only_mean and not overrides(rule, "end_turn") and not overrides(rule, "row_statistic")
