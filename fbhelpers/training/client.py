"""A client's step: from its own rows, its own state and the server's message, to its reply."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from fbhelpers.data.people import People
from fbhelpers.data.rows import Rows
from fbhelpers.errors import InputError
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.engine import Engine
from fbhelpers.training.fusion.catalogue import resolve_fusion, the_rule
from fbhelpers.training.fusion.interface import Brief, Fusion, Turn, as_numbers, overrides
from fbhelpers.training.fusion.statistic import by_row
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import call_user_code

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws


@dataclass(frozen=True, eq=False)
class Client:
    """What stays the same all through a run. `make_client` makes one.

    Attributes:
        held: `rows`, in the form that the engine takes.
        rule_name: Starts a message about the rule.
        positive, group_count: The table's, for a rule's statistic.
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
    rule_name: str
    learning_rate: float
    seed: int
    draws: Callable[[int], "Draws"]
    people: People | None = None
    shares_noise: bool = False
    gain: float = 1.0
    positive: int = 0
    group_count: int = 1

    @property
    def shares(self) -> np.ndarray:
        """What each row adds to a count."""
        return np.ones(len(self.rows.classes)) if self.people is None else self.people.shares

    @cached_property
    def trains_plainly(self) -> bool:
        """Whether it has no fault, and the rule leaves its turn alone."""
        methods = ("row_statistic", "start_turn", "brief", "end_turn")
        return self.gain == 1 and not any(overrides(self.rule, one) or one in vars(self.rule) for one in methods)

    def holding(self, weights: np.ndarray | None = None) -> "Client":
        edges = None if self.people is None else self.people.edges
        return replace(self, held=self.engine.hold(self.rows, weights, edges))

    def start(self) -> "ClientState":
        return ClientState(Ledger(self.plan), self.engine.initial_weights, self.plan.clip)

    def loss(self, model: np.ndarray) -> float:
        """Exact, and so outside ε."""
        return self.engine.predict(model, self.held)[1]

    def statistic(self, message: Message) -> np.ndarray:
        """The rule's, summed and noised. A person's rows share the length of one."""
        logits = self.engine.logits(message.model, self.held)
        values = by_row(self.rule, self.rule_name, Predictions.of(logits, self.rows, self.positive, self.group_count))
        rng = stream(self.seed, "statistic", self.name, message.round)
        return self.plan.noised(np.tensordot(self.shares, values, 1), self.plan.round_statistic_noise, rng)


@dataclass(eq=False)
class ClientState:
    """What a client keeps between rounds: its ledger, its own last model, its clipping bound and the rule's memory.

    `further` counts the numbers that it has sent beside its updates.
    """

    ledger: Ledger
    model: np.ndarray
    bound: float
    memory: dict[str, Any] = field(default_factory=dict)
    further: int = 0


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
    rule = resolve_fusion(recipe.fusion), the_rule(recipe.fusion)
    shares_noise = recipe.noise == "shared" and plan.private
    client = Client(name, rows, None, plan, engine, *rule, recipe.learning_rate, seed, draws, people, shares_noise)
    return client.holding() if plan.steps else client


def _brief(client: Client, turn: Turn) -> Brief:
    brief = client.rule.start_turn(turn)
    if not isinstance(brief, Brief):
        raise InputError(f"Its brief or start_turn must return an fb.Brief, but returned {type(brief).__name__}.")
    return brief.checked(len(turn.model), client.engine.classes)


def _weighted(client: Client, class_weights: np.ndarray | None) -> tuple[Any, PrivacyPlan]:
    """The rows get weights of at most 1, so that the clip still bounds each. The divisor makes up the rest."""
    if class_weights is None:
        return client.held, client.plan
    largest = class_weights.max()
    held = client.engine.scaled(client.held, (class_weights / largest)[client.rows.classes])
    return held, replace(client.plan, mean_weight=client.plan.mean_weight / largest)


def client_step(client: Client, state: ClientState, message: Message, draws: "Draws | None" = None) -> Reply:
    """Train for one round. The ledger is charged first, so a step that the plan does not cover is never taken."""
    draws = draws or client.draws(message.round)
    state.ledger.charge(draws.steps)
    with np.errstate(all="ignore"):  # a run that diverges says so itself
        if client.trains_plainly:
            brief = Brief(message.model)
            state.model, state.bound = client.engine.train(brief, client.held, client.plan, draws, state.bound)
            return Reply(state.model - message.model, client.plan.rows, client.name, draws.steps)
        statistic = client.statistic(message) if overrides(client.rule, "row_statistic") else None
        name, own = (None, message.model) if client.shares_noise else (client.name, state.model)
        about = client.learning_rate, draws.steps, state.memory, dict(message.broadcast)
        turn = Turn(name, message.round, message.model, own, *about)
        brief = call_user_code(client.rule_name, _brief, client, turn)
        held, plan = _weighted(client, brief.class_weights)
        state.model, state.bound = client.engine.train(brief, held, plan, draws, state.bound)
        update = client.gain * (state.model - message.model)
        if (extra := call_user_code(client.rule_name, client.rule.end_turn, turn, state.model)) is not None:
            extra = as_numbers(extra, client.rule_name, "end_turn")
    state.further += sum(one.size for one in (extra, statistic) if one is not None)
    return Reply(update, plan.rows, client.name, draws.steps, extra, statistic, plan.round_statistic_noise)
