"""A `Federation` as clients and a server in one process, trained round by round."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.data.limits import check_limit
from fbhelpers.errors import InputError, counted
from fbhelpers.streams import stream
from fbhelpers.training.basis import Basis
from fbhelpers.training.client import Client, ClientState, make_client
from fbhelpers.training.counts import calibrated, fit_offsets, weighted
from fbhelpers.training.dense import dense_widths
from fbhelpers.training.engine import Engine, make_engine
from fbhelpers.training.evaluation import Evaluator, final_scores, history_shape
from fbhelpers.training.fusion.catalogue import check_rule, is_built_in, resolve_fusion, the_rule
from fbhelpers.training.fusion.statistic import check_statistic
from fbhelpers.training.outcome import Outcome, ledger_row
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server
from fbhelpers.training.server_rows import ServerRows
from fbhelpers.training.sharing import honest_clients
from fbhelpers.usercode.state import on_copies

_WORKING_COPIES = 10  # of the model, in the engine and the server


@contextmanager
def repeatably(recipe: Recipe) -> Iterator[None]:
    """A run inside depends neither on earlier runs nor on the number of workers.

    The user's rule and model work on copies of their state. Torch keeps to one thread, since parallel sums come in
    any order.
    """
    with ExitStack() as stack:
        if not is_built_in(recipe.fusion):
            stack.enter_context(on_copies(recipe.fusion))
        if callable(recipe.model):
            stack.enter_context(on_copies(recipe.model))
        if not recipe.fused:
            import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

            stack.enter_context(threadpool_limits(1))
        yield


def _check_size(federation: Federation, recipe: Recipe, epsilon: float | None) -> None:
    clients = len(federation.clients)
    rows = int(federation.sizes.max())
    history_shape(recipe, federation.table, clients)
    check_limit("clients × rounds", clients * recipe.rounds, "The run")
    if epsilon is not None and recipe.noise == "shared":
        sums = recipe.plan(math.ceil(federation.sizes.sum() / np.count_nonzero(federation.sizes)), None, 0.0).steps
        check_limit("rounds", sums, "With a sum for every step, the run")
        check_limit("clients × rounds", clients * sums, "With a sum for every step, the run")
    check_limit("rows × epochs", rows * recipe.epochs, "The largest client")
    steps = recipe.plan(rows, None, 0.0).steps
    if (epsilon is not None and recipe.unit != "client") or recipe.batches:
        check_limit("private steps", steps, "The largest client")
    check_limit("rows × epochs", (recipe.batches or 1) * recipe.epochs, "A round of so many batches")
    if recipe.model == "dense":
        weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(dense_widths(recipe, federation.table)))
        check_limit("weights in all its models", weights * (clients + _WORKING_COPIES), "The run")


def check_training(federation: Federation, recipe: Recipe, epsilon: float | None, delta: float) -> None:
    """Raise now whatever this federation cannot do with this recipe."""
    holders = int(np.count_nonzero(federation.sizes))
    _check_size(federation, recipe, epsilon)
    check_rule(recipe.fusion, holders)
    rule = resolve_fusion(recipe.fusion)
    if rule.needs_groups:
        federation.table.require_groups(the_rule(recipe.fusion), "use another rule")
    if recipe.statistic_share and epsilon is not None:
        check_statistic(rule, the_rule(recipe.fusion), federation.table)
    if epsilon is not None and recipe.noise == "shared":
        recipe.check_sharing()
        honest_clients(recipe.honest, holders)
    recipe.server_plan(len(federation.clients), epsilon, delta)
    if recipe.unit == "person" and federation.table.person is None:
        raise InputError("unit='person' needs a column that says whose each row is. Name it with person= in fb.load.")
    if recipe.faulty > holders:
        raise InputError(f"faulty={recipe.faulty} is more than the {counted(holders, 'client')} with training rows.")
    for name in ("group_weights", "thresholds"):
        if getattr(recipe, name):
            federation.table.require_groups(name, f"leave {name} out")


def basis_for(recipe: Recipe, federation: Federation) -> Basis:
    if not recipe.cuts and not recipe.centre:
        return Basis()
    features = federation.training_inputs
    basis = Basis.fit(federation.table.inputs, features, recipe.cuts)
    return basis.centred(features) if recipe.centre else basis


def engine_for(recipe: Recipe, federation: Federation, seed: int) -> Engine:
    return make_engine(recipe, federation.table, seed, basis_for(recipe, federation))


def trust(federation: Federation, recipe: Recipe, epsilon: float | None) -> dict[str, Any]:
    """`noise` and `honest`, for an `Outcome`."""
    if epsilon is None or recipe.unit == "client":
        return {"noise": "none" if epsilon is None else "server", "honest": 0}
    holders = int(np.count_nonzero(federation.sizes))
    return {"noise": recipe.noise, "honest": honest_clients(recipe.honest, holders) if recipe.noise == "shared" else 1}


def pick_faulty(federation: Federation, count: int, seed: int) -> np.ndarray:
    """A flag per client. Each client with rows draws its own lot, so a larger count only adds to those of a smaller."""
    holders: list[int] = np.flatnonzero(federation.sizes).tolist() if count else []
    chosen = sorted(holders, key=lambda at: stream(seed, "faults", federation.clients[at]).random())[:count]
    return np.isin(np.arange(len(federation.clients)), chosen)


@dataclass(eq=False)
class Progress:
    """A run so far. All goes by the client's position; `present` lists those of the latest round."""

    server: Server
    clients: list[Client]
    states: list[ClientState]
    attended: np.ndarray
    shares: np.ndarray
    present: list[int]
    weights: np.ndarray
    number: int = 0

    @property
    def trained(self) -> list[Client]:
        return list(compress(self.clients, self.attended))


class Training:
    """A federation made ready to train, with all its clients or with any coalition of them.

    A client's batches and noise are the same in every coalition.
    """

    def __init__(self, federation: Federation, recipe: Recipe, epsilon: float | None, delta: float, seed: int) -> None:
        check_training(federation, recipe, epsilon, delta)
        self.federation = federation
        self.recipe = recipe
        self.basis = basis_for(recipe, federation)
        self.engine = make_engine(recipe, federation.table, seed, self.basis)
        self.server_rows = ServerRows(lambda: federation.validation_rows, self.engine, recipe.learning_rate, seed)
        self._epsilon = epsilon
        self._seed = seed
        self._server_plan = recipe.server_plan(len(federation.clients), epsilon, delta)
        self._faulty = pick_faulty(federation, recipe.faulty, seed)
        lots = (stream(seed, "participation", name).random(recipe.rounds) for name in federation.clients)
        self._attends = np.array([lot < recipe.participation for lot in lots]) & (federation.sizes > 0)[:, None]
        self._holders = int(np.count_nonzero(federation.sizes))
        self._shared = recipe.noise == "shared" and epsilon is not None
        self._sums = 1  # in each round
        if self._shared:
            self.recipe = replace(recipe, batches=recipe.steps_per_epoch(federation.sizes.sum() / self._holders))
            self._sums = self.recipe.steps_per_epoch(0) * recipe.epochs
        self.clients = [self._client(at, delta) for at in range(len(federation.clients))]

    def _client(self, at: int, delta: float) -> Client:
        """A client knows beforehand in which rounds it takes part, and plans its budget for those.

        The server sees who takes part, so a record gains no privacy from its client's being sampled.
        """
        recipe = self.recipe
        federation = self.federation
        rows = federation.rows(TRAIN, at)
        fault = recipe.fault if self._faulty[at] else ""
        if fault == "flip":
            rows = rows._replace(classes=(rows.classes + 1) % len(federation.table.classes.names))
        people = federation.people(at) if recipe.unit == "person" and self._epsilon is not None else None
        units = len(rows.classes if people is None else people.sizes)
        plan = recipe.plan(units, self._epsilon, delta, int(self._attends[at].sum()))
        if self._shared and plan.steps:  # to a client, each sum is a round of one step
            plan = replace(plan, rounds=plan.steps, steps_per_round=1)
        client = make_client(federation.clients[at], rows, plan, recipe, self.engine, self._seed, people)
        if plan.steps and not self._shared:
            (client,) = self._weighted([client])
        gain = {"scale": recipe.fault_scale, "reverse": -recipe.fault_scale}.get(fault, 1.0)
        table = federation.table
        return replace(client, gain=gain, positive=table.positive_code, group_count=len(table.groups.names))

    def _weighted(self, clients: list[Client]) -> list[Client]:
        if not self.recipe.evens_classes and not self.recipe.group_weights:
            return clients
        return weighted(clients, self.recipe, self.federation.table.label_counts, self._seed)

    def _sharing(self, members: list[int]) -> list[Client]:
        """All clients, with these sharing the noise. A coalition distrusts as many clients as the whole federation."""
        honest = max(len(members) - self._holders + honest_clients(self.recipe.honest, self._holders), 1)
        chosen = [replace(self.clients[at], plan=replace(self.clients[at].plan, honest=honest)) for at in members]
        changed = dict(zip(members, self._weighted(chosen), strict=True))
        return [changed.get(at, client) for at, client in enumerate(self.clients)]

    def rounds(self, coalition: Iterable[int] | None = None) -> Iterator[Progress]:
        """Train from the start, and stop early only after a round that diverged."""
        count = len(self.clients)
        members = range(count) if coalition is None else sorted(coalition)
        plan = replace(self._server_plan, rows=len(members)) if self._server_plan and members else None
        sharers = [at for at in members if self._shared and self.clients[at].plan.steps]
        clients = self._sharing(sharers) if sharers else self.clients
        start = self.engine.initial_weights
        recipe = replace(self.recipe, rounds=self.recipe.rounds * self._sums)
        sizes = [clients[at].plan.rows for at in members]
        total_weight = float(sum(sizes) if recipe.weighting == "size" else np.count_nonzero(sizes))
        server = Server(recipe, start, plan, self._seed, self.server_rows, len(sharers), total_weight)
        states = [client.start() for client in clients]
        progress = Progress(server, clients, states, np.zeros(count), np.zeros(count), [], start)
        for attends in self._attends.T:
            progress.present = present = [at for at in members if attends[at]]
            for _ in range(self._sums):
                replies = run_round(server, [(clients[at], states[at]) for at in present])
            progress.number += 1
            progress.attended[present] += 1
            progress.shares[present] += [reply.rows for reply in replies] if sharers else server.shares
            progress.weights = server.released
            if recipe.calibrate and progress.number == self.recipe.rounds and progress.trained and not server.diverged:
                widths = dense_widths(recipe, self.federation.table)
                progress.weights = calibrated(server.released, progress.trained, widths, self._seed)
            yield progress
            if server.diverged:
                return

    def final(self, coalition: Iterable[int]) -> Progress:
        return deque(self.rounds(coalition), maxlen=1)[0]

    def guarantee(self, server: Server) -> str:
        """A client's whole data is covered under client-level DP, whatever it does to its own rows."""
        if self._epsilon is None:
            return "none"
        if not self.recipe.add_noise:
            return "void"
        resampling = self.federation.resampling
        if self.recipe.unit == "client":  # dynamic resampling goes by the other clients' sizes too
            return "void" if server.read_rows or (resampling and resampling.method == "dynamic") else "client"
        return "void" if resampling or server.read_losses else self.recipe.unit

    def run(self, watch: Callable[[int, Evaluator], None] | None = None) -> Outcome:
        """Train the whole federation, scoring its models along the way. `watch` is called after each round."""
        evaluator = Evaluator(self.federation, self.recipe, self.engine)
        offsets = np.empty(0)
        for progress in self.rounds():
            if progress.server.diverged:
                break
            if self.recipe.thresholds and progress.number == self.recipe.rounds:
                table = self.federation.table
                offsets = fit_offsets(progress.weights, progress.trained, table, self.recipe.thresholds, self._seed)
            local = {at: progress.states[at].model for at in progress.present}
            evaluator.after_round(progress.number, progress.weights, local, offsets)
            if watch is not None:
                watch(progress.number, evaluator)
        server = progress.server
        influence = progress.shares / (progress.shares.sum() or np.nan)
        return Outcome(
            clients=self.federation.clients,
            weights=progress.weights,
            offsets=offsets,
            rounds=evaluator.rounds,
            confusion=evaluator.confusion,
            loss=evaluator.loss,
            ledgers=np.array([ledger_row(server.ledger or state.ledger) for state in progress.states]),
            roles=np.column_stack([self.federation.sizes, progress.attended, influence, self._faulty]),
            further=np.array([state.further for state in progress.states]),
            guarantee=self.guarantee(server),
            diverged=progress.number if server.diverged else 0,
            **trust(self.federation, self.recipe, self._epsilon),
            **final_scores(self.federation, self.engine, progress.weights, offsets),
        )
