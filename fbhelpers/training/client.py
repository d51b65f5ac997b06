"""A client's step: from its own rows, its own state and the server's message, to its reply."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fbhelpers.data.rows import Rows
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.engine import Engine
from fbhelpers.training.fusion.catalogue import resolve_fusion
from fbhelpers.training.fusion.interface import Fusion
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws


@dataclass(frozen=True, eq=False)
class Client:
    """What stays the same all through a run. `make_client` makes one.

    Attributes:
        held: `rows`, in the form that the engine takes.
        draws: From a round's number to its batches and noise.
        gain: Multiplies the update that is sent. It is 1 unless the client is faulty.
    """

    name: Hashable
    rows: Rows
    held: Any
    plan: PrivacyPlan
    engine: Engine
    rule: Fusion
    learning_rate: float
    draws: Callable[[int], "Draws"]
    gain: float = 1.0

    def start(self) -> "ClientState":
        return ClientState(Ledger(self.plan), self.engine.initial_weights, self.plan.clip)

    def loss(self, model: np.ndarray) -> float:
        """Exact, and so outside ε."""
        return self.engine.predict(model, self.held)[1]


@dataclass(eq=False)
class ClientState:
    """What a client keeps from round to round: its ledger, its own last model, and its clipping bound."""

    ledger: Ledger
    model: np.ndarray
    bound: float


def _weighted(
    plan: PrivacyPlan, rows: Rows, recipe: Recipe, shape: tuple[int, int], rng: np.random.Generator
) -> tuple[PrivacyPlan, np.ndarray | None]:
    """The plan with its weights, and each row's weight. `shape` is the number of groups and of classes."""
    labels = np.zeros(len(rows.classes), np.int64)
    count = 1
    if recipe.group_weights:
        labels = rows.groups
        count = shape[0]
    if recipe.class_weights:
        labels = labels * shape[1] + rows.classes
        count *= shape[1]
    plan = plan.weighted(np.bincount(labels, minlength=count), rng)
    return plan, None if plan.weights is None else np.array(plan.weights)[labels]


def make_client(
    name: Hashable, rows: Rows, plan: PrivacyPlan, recipe: Recipe, engine: Engine, shape: tuple[int, int], seed: int
) -> Client:
    """`shape` is the number of groups and of classes in the whole study, which a client's own rows need not show."""
    from fbhelpers.training.draws import Draws  # loads Numba

    weights = None
    if plan.steps and (recipe.class_weights or recipe.group_weights):
        plan, weights = _weighted(plan, rows, recipe, shape, stream(seed, "class counts", name))
    held = engine.hold(rows, weights) if plan.steps else None
    draws = partial(Draws.make, plan, seed, name)
    return Client(name, rows, held, plan, engine, resolve_fusion(recipe.fusion), recipe.learning_rate, draws)


def client_step(client: Client, state: ClientState, message: Message) -> Reply:
    """Train for one round. The ledger is charged first, so a step that the plan does not cover is never taken."""
    draws = client.draws(message.round)
    state.ledger.charge(draws.steps)
    with np.errstate(all="ignore"):  # a run that diverges says so itself
        brief = client.rule.brief(message.model, state.model, client.learning_rate).checked(len(message.model))
        state.model, state.bound = client.engine.train(brief, client.held, client.plan, draws, state.bound)
        return Reply(client.gain * (state.model - message.model), client.plan.rows)
