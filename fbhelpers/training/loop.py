"""The round loop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.training.engine import make_engine
from fbhelpers.training.evaluation import Evaluator
from fbhelpers.training.fusion import RULES
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.recipe import Recipe


def plan_privacy(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> list[PrivacyPlan]:
    """Each client's own plan for all its steps of all rounds."""
    sizes = np.bincount(federation.owner[federation.part == TRAIN], minlength=len(federation.clients))
    schedule = {"rounds": recipe.rounds, "batch_size": recipe.batch_size, "epochs": recipe.epochs}
    return [
        PrivacyPlan.make(rows, epsilon=epsilon, delta=delta, clip=recipe.clip, **schedule) for rows in sizes.tolist()
    ]


def repeatably(recipe: Recipe) -> AbstractContextManager[object]:
    """Keeps torch to one thread: the order of parallel sums would make results depend on the number of workers."""
    if recipe.fused:
        return nullcontext()
    import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

    return threadpool_limits(1)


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

        self.recipe, self.plans = recipe, plans
        self.engine = make_engine(recipe, federation.table, seed)
        self._held = {at: self.engine.hold(federation.rows(TRAIN, at)) for at, plan in enumerate(plans) if plan.rows}
        reusable = keep_draws and recipe.fused and not plans[0].private
        self._draws: Callable[[int, int], Draws] = cache(draws) if reusable else draws

    def rounds(self, members: Iterable[int] | None = None) -> Iterator[Round]:
        """Train from the start, and stop early only after a round that diverged. Members without rows take no part."""
        recipe, plans = self.recipe, self.plans
        active = sorted(self._held.keys() if members is None else self._held.keys() & set(members))
        shares = np.array([plans[at].rows if recipe.weighting == "size" else 1 for at in active], float)
        weights, ledgers = self.engine.initial_weights, [Ledger(plan) for plan in plans]
        for number in range(1, recipe.rounds + 1):
            local = {}
            for at in active:
                draws = self._draws(at, number)
                ledgers[at].charge(draws.steps)
                local[at] = self.engine.train(weights, self._held[at], plans[at], draws)
            if local:
                weights = RULES[recipe.fusion](np.stack(list(local.values())), shares)
            yield (state := Round(number, weights, local, ledgers))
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
        (one.epsilon, one.plan.delta, one.plan.noise_multiplier, one.plan.sample_rate, one.steps)
        for one in last.ledgers
    ]
    return Outcome(
        clients=federation.clients,
        weights=last.weights,
        rounds=evaluator.rounds,
        confusion=evaluator.confusion,
        loss=evaluator.loss,
        ledgers=np.array(spent),
        guarantee="record" if plans[0].private else "none",
        diverged=last.number if last.diverged else 0,
    )
