"""A client's step: from its own rows, its own state and the server's message, to its reply."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fbhelpers.data.people import People
from fbhelpers.data.rows import Rows
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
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
        people: Whose the rows are, under the unit `person`. `rows` are in its order.
        draws: From a round's number to its batches and noise.
        shares_noise: Whether its own model has only a share of the noise, and so must not steer its next step.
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
    people: People | None = None
    shares_noise: bool = False
    gain: float = 1.0

    @property
    def shares(self) -> np.ndarray:
        """What each row adds to a count."""
        return np.ones(len(self.rows.classes)) if self.people is None else self.people.shares

    def holding(self, weights: np.ndarray | None = None) -> "Client":
        edges = None if self.people is None else self.people.edges
        return replace(self, held=self.engine.hold(self.rows, weights, edges))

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


def make_client(
    name: Hashable,
    rows: Rows,
    plan: PrivacyPlan,
    recipe: Recipe,
    engine: Engine,
    seed: int,
    people: People | None = None,
) -> Client:
    from fbhelpers.training.draws import Draws  # loads Numba

    rows = rows if people is None else rows.take(people.order)
    draws = partial(Draws.make, plan, seed, name)
    rule = resolve_fusion(recipe.fusion)
    shares_noise = recipe.noise == "shared" and plan.private
    client = Client(name, rows, None, plan, engine, rule, recipe.learning_rate, draws, people, shares_noise)
    return client.holding() if plan.steps else client


def client_step(client: Client, state: ClientState, message: Message) -> Reply:
    """Train for one round. The ledger is charged first, so a step that the plan does not cover is never taken."""
    draws = client.draws(message.round)
    state.ledger.charge(draws.steps)
    with np.errstate(all="ignore"):  # a run that diverges says so itself
        own = message.model if client.shares_noise else state.model
        brief = client.rule.brief(message.model, own, client.learning_rate).checked(len(message.model))
        state.model, state.bound = client.engine.train(brief, client.held, client.plan, draws, state.bound)
        return Reply(client.gain * (state.model - message.model), client.plan.rows)
