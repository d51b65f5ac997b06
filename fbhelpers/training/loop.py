"""The round loop."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import VALIDATION, Federation, Rows
from fbhelpers.errors import InputError, counted
from fbhelpers.privacy.plan import Ledger
from fbhelpers.streams import stream
from fbhelpers.training.clients import make_members
from fbhelpers.training.engine import engine_for
from fbhelpers.training.evaluation import Evaluator, history_shape
from fbhelpers.training.fusion.catalogue import resolve_fusion
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.server import Server
from fbhelpers.training.thresholds import fit_offsets

SERVER_ROWS = 512


def repeatably(recipe: Recipe) -> AbstractContextManager[object]:
    """Keeps torch to one thread: the order of parallel sums would make results depend on the number of workers."""
    if recipe.fused:
        return nullcontext()
    import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

    return threadpool_limits(1)


def check_training(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> None:
    """Raise now whatever this federation cannot do with this recipe."""
    holders = int(np.count_nonzero(federation.sizes))
    history_shape(recipe, federation.table, len(federation.clients))
    resolve_fusion(recipe.fusion).check(holders)
    recipe.server_plan(len(federation.clients), epsilon, delta)
    if recipe.faulty > holders:
        raise InputError(f"faulty={recipe.faulty} is more than the {counted(holders, 'client')} with training rows.")
    for name in ("group_weights", "thresholds"):
        if getattr(recipe, name) and not federation.table.group:
            raise InputError(f"{name} needs a group column. Name one with group=, or leave {name} out.")


@dataclass(eq=False)
class Progress:
    """A run so far. Arrays and `local`, the models trained in the latest round, go by the client's position."""

    server: Server
    ledgers: list[Ledger]
    attended: np.ndarray
    shares: np.ndarray
    local: dict[int, np.ndarray]
    number: int = 0

    @property
    def weights(self) -> np.ndarray:
        return self.server.released

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.weights).all()


class Training:
    """A federation made ready to train, with all its clients or with any coalition of them.

    A client's batches and noise are the same in every coalition. `keep_draws` saves drawing them again, at four
    bytes per row and round.
    """

    def __init__(
        self,
        federation: Federation,
        recipe: Recipe,
        epsilon: float | None,
        delta: float,
        seed: int,
        keep_draws: bool = False,
    ) -> None:
        from fbhelpers.training.draws import Draws  # loads Numba

        def draws(at: int, round_: int) -> Draws:
            return Draws.make(self.members[at].plan, seed, federation.clients[at], round_)

        check_training(federation, recipe, epsilon, delta)
        self.federation, self.recipe, self._private, self._seed = federation, recipe, epsilon is not None, seed
        self.engine = engine_for(recipe, federation, seed)
        self.members = make_members(federation, recipe, self.engine, epsilon, delta, seed)
        self._server_plan = recipe.server_plan(len(federation.clients), epsilon, delta)
        self._draws: Callable[[int, int], Draws] = cache(draws) if keep_draws else draws

    @cached_property
    def _server_rows(self) -> Any:
        """A sample of the validation rows stands in for rows of the server's own."""
        shards = (self.federation.rows(VALIDATION, at) for at in range(len(self.members)))
        pooled = Rows(*map(np.concatenate, zip(*shards, strict=True)))
        if not len(pooled.classes):
            raise InputError("This fusion rule scores models on validation rows, and the federation has none.")
        chosen = stream(self._seed, "server rows").permutation(len(pooled.classes))[:SERVER_ROWS]
        return self.engine.hold(Rows(*(values[chosen] for values in pooled)))

    def _server_loss(self, weights: np.ndarray) -> float:
        return self.engine.predict(np.asarray(weights, np.float32), self._server_rows)[1]

    def rounds(self, coalition: Iterable[int] | None = None) -> Iterator[Progress]:
        """Train from the start, and stop early only after a round that diverged."""
        recipe, engine, members, start = self.recipe, self.engine, self.members, self.engine.initial_weights
        coalition = range(len(members)) if coalition is None else sorted(coalition)
        plan = replace(self._server_plan, rows=len(coalition)) if self._server_plan and coalition else None
        server = Server(recipe, start, plan, self._seed, self._server_loss)
        ledgers = [Ledger(one.plan) for one in members]
        state = Progress(server, ledgers, np.zeros(len(members)), np.zeros(len(members)), {})
        own, bounds = [start] * len(members), [one.plan.clip for one in members]
        for state.number in range(1, recipe.rounds + 1):
            present = [at for at in coalition if members[at].attends[state.number - 1]]
            vectors = np.empty((len(present), len(start)), np.float32)
            for at, vector in zip(present, vectors, strict=True):
                member, draws = members[at], self._draws(at, state.number)
                ledgers[at].charge(draws.steps)
                with np.errstate(all="ignore"):
                    brief = server.rule.brief(server.model, own[at], recipe.learning_rate).checked(len(start))
                    own[at], bounds[at] = engine.train(brief, member.held, member.plan, draws, bounds[at])
                    vector[:] = member.gain * (own[at] - server.model)

            def losses(present: list[int] = present) -> np.ndarray:
                return np.array([engine.predict(server.model, members[at].held)[1] for at in present])

            shares = server.step(state.number, vectors, self.federation.sizes[present].astype(float), losses)
            state.attended[present] += 1
            state.shares[present] += np.nan if shares is None else shares
            state.local = {at: own[at] for at in present}
            yield state
            if state.diverged:
                return

    def final(self, coalition: Iterable[int]) -> Progress:
        return deque(self.rounds(coalition), maxlen=1)[0]

    def guarantee(self, state: Progress) -> str:
        """A client's whole data is covered under client-level DP, whatever it does to its own rows."""
        if not self._private:
            return "none"
        resampling = self.federation.resampling
        if self.recipe.unit == "client":  # dynamic resampling goes by the other clients' sizes too
            return "void" if resampling and resampling.method == "dynamic" else "client"
        return "void" if resampling or state.server.read_losses else "record"

    def run(self, watch: Callable[[int, Evaluator], None] | None = None) -> Outcome:
        """Train the whole federation, scoring its models along the way. `watch` is called after each round."""
        table, offsets = self.federation.table, np.empty(0)
        evaluator = Evaluator(self.federation, self.recipe, self.engine)
        for state in self.rounds():
            if state.diverged:
                break
            if self.recipe.thresholds and state.number == self.recipe.rounds:
                offsets = fit_offsets(self.engine, state.weights, self.members, table, self._seed)
            evaluator.after_round(state.number, state.weights, state.local, offsets)
            if watch is not None:
                watch(state.number, evaluator)
        ledgers = [state.server.ledger] * len(self.members) if state.server.ledger else state.ledgers
        spent = [
            (
                one.epsilon,
                one.plan.delta,
                one.plan.noise_multiplier,
                one.plan.sample_rate,
                one.steps,
                one.plan.count_noise,
            )
            for one in ledgers
        ]
        influence = state.shares / (state.shares.sum() or np.nan)
        return Outcome(
            clients=self.federation.clients,
            weights=state.weights,
            offsets=offsets,
            rounds=evaluator.rounds,
            confusion=evaluator.confusion,
            loss=evaluator.loss,
            ledgers=np.array(spent),
            roles=np.column_stack([self.federation.sizes, state.attended, influence, [m.faulty for m in self.members]]),
            guarantee=self.guarantee(state),
            diverged=state.number if state.diverged else 0,
        )
