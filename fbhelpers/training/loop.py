"""The round loop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.streams import stream
from fbhelpers.training.engine import Engine, make_engine
from fbhelpers.training.evaluation import Evaluator
from fbhelpers.training.fusion import RULES
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.recipe import Recipe

if TYPE_CHECKING:
    from fbhelpers.training.draws import Draws


def plan_privacy(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> list[PrivacyPlan]:
    """Each client's own plan for all its steps of all rounds."""
    sizes = np.bincount(federation.owner[federation.part == TRAIN], minlength=len(federation.clients))
    return [recipe.plan(rows, epsilon, delta) for rows in sizes.tolist()]


def repeatably(recipe: Recipe) -> AbstractContextManager[object]:
    """Keeps torch to one thread: the order of parallel sums would make results depend on the number of workers."""
    if recipe.fused:
        return nullcontext()
    import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

    return threadpool_limits(1)


class Participant(NamedTuple):
    held: Any
    plan: PrivacyPlan
    draws: "Draws"


def fusion_shares(recipe: Recipe, plans: Iterable[PrivacyPlan]) -> np.ndarray:
    return np.array([plan.rows if recipe.weighting == "size" else 1 for plan in plans], float)


def train_round(
    engine: Engine, recipe: Recipe, weights: np.ndarray, participants: list[Participant]
) -> tuple[np.ndarray, np.ndarray]:
    """Each participant trains from the global model, and the server fuses. Returns the new global model and theirs."""
    if not participants:
        return weights, np.empty((0, len(weights)), np.float32)
    local = np.stack([engine.train(weights, *participant) for participant in participants])
    return RULES[recipe.fusion](local, fusion_shares(recipe, (one.plan for one in participants))), local


class Round(NamedTuple):
    """The state after a round. `local` and `ledgers` are by the client's position."""

    number: int
    weights: np.ndarray
    local: dict[int, np.ndarray]
    ledgers: list[Ledger]

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.weights).all()


class Training:
    """A federation made ready to train, with all its clients or with any coalition of them.

    A client's batches and noise are the same in every coalition. `keep_draws` saves drawing them again, at four
    bytes per row and round, where they hold no noise stream that training would use up.
    """

    def __init__(
        self, federation: Federation, recipe: Recipe, plans: list[PrivacyPlan], seed: int, keep_draws: bool = False
    ) -> None:
        from fbhelpers.training.draws import Draws  # loads Numba

        def draws(at: int, round_: int) -> Draws:
            return Draws.make(plans[at], seed, federation.clients[at], round_)

        if recipe.class_weights:
            counts = zip(plans, federation.counts().to_numpy(), federation.clients, strict=True)
            plans = [plan.weighted(own, stream(seed, "class counts", client)) for plan, own, client in counts]
        self.recipe, self.plans = recipe, plans
        self.engine = make_engine(recipe, federation.table, seed)
        self._held = {at: self.engine.hold(federation.rows(TRAIN, at)) for at, plan in enumerate(plans) if plan.rows}
        reusable = keep_draws and recipe.fused and not plans[0].private
        self._draws: Callable[[int, int], Draws] = cache(draws) if reusable else draws

    def rounds(self, members: Iterable[int] | None = None) -> Iterator[Round]:
        """Train from the start, and stop early only after a round that diverged. Members without rows take no part."""
        recipe, plans = self.recipe, self.plans
        active = sorted(self._held.keys() if members is None else self._held.keys() & set(members))
        weights, ledgers = self.engine.initial_weights, [Ledger(plan) for plan in plans]
        for number in range(1, recipe.rounds + 1):
            participants = [Participant(self._held[at], plans[at], self._draws(at, number)) for at in active]
            for at, participant in zip(active, participants, strict=True):
                ledgers[at].charge(participant.draws.steps)
            weights, local = train_round(self.engine, recipe, weights, participants)
            yield (state := Round(number, weights, dict(zip(active, local, strict=True)), ledgers))
            if state.diverged:
                return

    def final(self, members: Iterable[int]) -> np.ndarray:
        return deque(self.rounds(members), maxlen=1)[0].weights


def run_rounds(federation: Federation, recipe: Recipe, plans: list[PrivacyPlan], seed: int) -> Outcome:
    """Train the whole federation, scoring its models along the way."""
    training = Training(federation, recipe, plans, seed)
    evaluator = Evaluator(federation, recipe, training.engine)
    for last in training.rounds():
        if not last.diverged:
            evaluator.after_round(last.number, last.weights, last.local)
    spent = [
        (one.epsilon, one.plan.delta, one.plan.noise_multiplier, one.plan.sample_rate, one.steps, one.plan.count_noise)
        for one in last.ledgers
    ]
    return Outcome(
        clients=federation.clients,
        weights=last.weights,
        rounds=evaluator.rounds,
        confusion=evaluator.confusion,
        loss=evaluator.loss,
        ledgers=np.array(spent),
        guarantee="none" if not plans[0].private else "void" if federation.resampling else "record",
        diverged=last.number if last.diverged else 0,
    )
