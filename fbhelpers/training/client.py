"""A client's step: local training from the server's message to the client's reply."""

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
from fbhelpers.training.fusion.catalogue import describe_rule, resolve_fusion
from fbhelpers.training.fusion.interface import Brief, Fusion, Turn, as_numbers, overrides
from fbhelpers.training.fusion.statistic import clipped_row_statistics
from fbhelpers.training.messages import Message, Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.naming import call_user_code

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws


@dataclass(frozen=True, eq=False)
class Client:
    """The parts of a client that stay fixed during a run. Build one with `make_client`.

    Attributes:
        engine_rows: `rows`, in the form that the engine takes.
        rule_name: The words that start an error message about the fusion rule.
        draws: Gives the batches and the noise of a round, from the round's number.
        people: Which rows belong to one person, under the unit `person`. `rows` are sorted to match.
        shares_noise: Whether its local model has only a share of the noise, and so must not affect its next step.
        update_factor: Multiplies the update that is sent. It is 1 unless the client is faulty.
        positive, group_count: The table's positive class and number of groups, for a rule's statistic.
    """

    name: Hashable
    rows: Rows
    engine_rows: Any
    plan: PrivacyPlan
    engine: Engine
    rule: Fusion
    rule_name: str
    learning_rate: float
    seed: int
    draws: Callable[[int], "Draws"]
    people: People | None = None
    shares_noise: bool = False
    update_factor: float = 1.0
    positive: int = 0
    group_count: int = 1

    @property
    def shares(self) -> np.ndarray:
        """What each row adds to a count: 1, or under the unit `person` an equal part of 1."""
        return np.ones(len(self.rows.targets)) if self.people is None else self.people.shares

    @cached_property
    def trains_plainly(self) -> bool:
        """Whether the client is not faulty, and the fusion rule does not change local training."""
        hooks = ("row_statistic", "start_turn", "brief", "end_turn")
        has_hook = any(overrides(self.rule, hook) or hook in vars(self.rule) for hook in hooks)
        return self.update_factor == 1 and not has_hook

    def with_engine_rows(self, row_weights: np.ndarray | None = None) -> "Client":
        edges = None if self.people is None else self.people.edges
        return replace(self, engine_rows=self.engine.hold(self.rows, row_weights, edges))

    def start(self) -> "ClientState":
        return ClientState(Ledger(self.plan), self.engine.initial_weights, self.plan.clip)

    def loss(self, model: np.ndarray) -> float:
        """Return the model's exact loss on the training rows, which ε does not cover."""
        return self.engine.predict(model, self.engine_rows)[1]

    def statistic(self, message: Message) -> np.ndarray:
        """Return the noised sum of the rule's row statistic. All rows of one person count as one row."""
        logits = self.engine.logits(message.model, self.engine_rows)
        predictions = Predictions.of(logits, self.rows, self.positive, self.group_count)
        values = clipped_row_statistics(self.rule, self.rule_name, predictions)
        rng = stream(self.seed, "statistic", self.name, message.round)
        return self.plan.noised(np.tensordot(self.shares, values, 1), self.plan.round_statistic_noise, rng)


@dataclass(eq=False)
class ClientState:
    """What a client keeps between rounds: its ledger, its local model, its clipping bound and the rule's memory.

    `extra_numbers_sent` counts the numbers that it has sent beside its updates. `steering` is what the rule added to
    its last update, or NaN if the rule changed its training in some other way.
    """

    ledger: Ledger
    model: np.ndarray
    bound: float
    memory: dict[str, Any] = field(default_factory=dict)
    extra_numbers_sent: int = 0
    kept: dict[str, Any] = field(default_factory=dict)  # by the engine
    steering: np.ndarray | float = 0.0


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

    if people is not None:
        rows = rows.take(people.order)
    client = Client(
        name=name,
        rows=rows,
        engine_rows=None,
        plan=plan,
        engine=engine,
        rule=resolve_fusion(recipe.fusion),
        rule_name=describe_rule(recipe.fusion),
        learning_rate=recipe.learning_rate,
        seed=seed,
        draws=partial(Draws.make, plan, seed, name),
        people=people,
        shares_noise=recipe.noise == "shared" and plan.private,
    )
    return client.with_engine_rows() if plan.steps else client


def _start_turn(client: Client, turn: Turn) -> Brief:
    brief = client.rule.start_turn(turn)
    if not isinstance(brief, Brief):
        raise InputError(f"Its brief or start_turn must return an fb.Brief, but returned {type(brief).__name__}.")
    return brief.checked(len(turn.model), client.engine.classes)


def _with_class_weights(client: Client, class_weights: np.ndarray | None) -> tuple[Any, PrivacyPlan]:
    """Return the engine's rows and the plan under these class weights.

    The weights are scaled to at most 1, so that the clip still bounds each row. The plan's divisor undoes that scaling.
    """
    if class_weights is None or len(class_weights) == 1:
        return client.engine_rows, client.plan
    largest = class_weights.max()
    rows = client.engine.scaled(client.engine_rows, (class_weights / largest)[client.rows.targets])
    return rows, replace(client.plan, mean_weight=client.plan.mean_weight / largest)


def _steering(client: Client, brief: Brief, turn: Turn, takes_sgd_steps: bool) -> np.ndarray | float:
    """In a single step, a correction only shifts the update, and a pull toward the start does nothing."""
    is_reweighted = brief.class_weights is not None and (brief.class_weights != 1).any()
    if is_reweighted or brief.pace != 1 or not np.array_equal(brief.start, turn.model):
        return np.nan
    push = brief.pull * (brief.start - brief.anchor) + (0 if brief.correction is None else brief.correction)
    if turn.steps == 1 and takes_sgd_steps:
        return -client.update_factor * client.learning_rate * push
    return np.nan if push.any() or (brief.pull and turn.steps > 1) else 0.0


def client_step(client: Client, state: ClientState, message: Message, draws: "Draws | None" = None) -> Reply:
    """Train for one round. The ledger is charged first, so a step that the plan does not cover is never taken."""
    draws = draws or client.draws(message.round)
    state.ledger.charge(draws.steps)
    with np.errstate(all="ignore"):  # divergence is detected by the server, and reported once
        if client.trains_plainly:
            brief = Brief(message.model)
            rows, plan = client.engine_rows, client.plan
            state.model, state.bound = client.engine.train(brief, rows, plan, draws, state.bound, state.kept)
            return Reply(state.model - message.model, client.plan.rows, client.name, draws.steps)
        statistic = None
        if overrides(client.rule, "row_statistic"):
            statistic = client.statistic(message)
            state.extra_numbers_sent += statistic.size
        turn = Turn(
            client=None if client.shares_noise else client.name,
            round=message.round,
            model=message.model,
            own=message.model if client.shares_noise else state.model,
            learning_rate=client.learning_rate,
            steps=draws.steps,
            memory=state.memory,
            broadcast=dict(message.broadcast),
        )
        brief = call_user_code(client.rule_name, _start_turn, client, turn)
        rows, plan = _with_class_weights(client, brief.class_weights)
        state.model, state.bound = client.engine.train(brief, rows, plan, draws, state.bound, state.kept)
        state.steering = _steering(client, brief, turn, takes_sgd_steps=not state.kept)
        update = client.update_factor * (state.model - message.model)
        extra = call_user_code(client.rule_name, client.rule.end_turn, turn, state.model)
        if extra is not None:
            extra = as_numbers(extra, client.rule_name, "end_turn")
            state.extra_numbers_sent += extra.size
    return Reply(update, plan.rows, client.name, draws.steps, extra, statistic, plan.round_statistic_noise)
