"""Simulate a `Federation` in one process: its clients and a server, trained round by round."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.streams import stream
from fbhelpers.training.basis import Basis, TargetScale
from fbhelpers.training.checks import check_training, clients_with_rows
from fbhelpers.training.client import Client, ClientState, make_client
from fbhelpers.training.counts import calibrated, fit_offsets, weighted
from fbhelpers.training.dense import dense_widths
from fbhelpers.training.engine import Engine, make_engine
from fbhelpers.training.evaluation import Evaluator, final_scores
from fbhelpers.training.fusion.averaging import FedAvg
from fbhelpers.training.fusion.catalogue import is_built_in, resolve_fusion
from fbhelpers.training.messages import Reply
from fbhelpers.training.outcome import Outcome, ledger_row
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server, fusion_weights
from fbhelpers.training.server_rows import ServerRows
from fbhelpers.training.sharing import honest_clients
from fbhelpers.usercode.state import on_copies

_SAME_STEP = 1e-3  # two steps count as the same if they differ by this share of their length


@contextmanager
def reproducible(recipe: Recipe) -> Iterator[None]:
    """Make a run independent of earlier runs and of the number of workers.

    The user's own code works on copies of its state. Torch uses one thread, since the order of a parallel sum varies.
    """
    with ExitStack() as stack:
        if not is_built_in(recipe.fusion):
            stack.enter_context(on_copies(recipe.fusion))
        for code in recipe.torch_code.values():
            stack.enter_context(on_copies(code))
        if not recipe.fused:
            import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

            stack.enter_context(threadpool_limits(1))
        yield


def basis_for(recipe: Recipe, federation: Federation) -> Basis:
    """Fit the recipe's binning and centring of the inputs, and a continuous target's scale, to the training rows."""
    table = federation.table
    basis = Basis()
    if recipe.cuts or recipe.centre:
        features = federation.training_inputs
        basis = Basis.fit(table.inputs, features, recipe.cuts)
        if recipe.centre:
            basis = basis.centred(features, table.tokens)
    if not table.continuous:
        return basis
    bounds = table.full_schema.variables[str(table.target)].bounds
    return replace(basis, target=TargetScale.fit(table.targets[federation.part == TRAIN], bounds))


def engine_for(recipe: Recipe, federation: Federation, seed: int) -> Engine:
    return make_engine(recipe, federation.table, seed, basis_for(recipe, federation))


def trust(federation: Federation, recipe: Recipe, epsilon: float | None) -> dict[str, Any]:
    """Return the fields `noise` and `honest` of an `Outcome`: who adds the noise, and how many must be honest."""
    if epsilon is None:
        return {"noise": "none", "honest": 0}
    if recipe.unit == "client":
        return {"noise": "server", "honest": 0}
    if recipe.noise == "local":
        return {"noise": "local", "honest": 1}
    return {"noise": "shared", "honest": honest_clients(recipe.honest, clients_with_rows(federation))}


def _pick_faulty(federation: Federation, count: int, seed: int) -> np.ndarray:
    """Flag `count` of the clients that have rows. A larger count keeps the clients that a smaller one flags."""
    faulty = np.zeros(len(federation.clients), bool)
    if count:
        candidates: list[int] = np.flatnonzero(federation.sizes).tolist()
        candidates.sort(key=lambda index: stream(seed, "faults", federation.clients[index]).random())
        faulty[candidates[:count]] = True
    return faulty


def _draw_participation(federation: Federation, recipe: Recipe, seed: int) -> np.ndarray:
    """Return whether each client takes part in each round, indexed [client, round]. One without rows never does."""
    uniforms = (stream(seed, "participation", name).random(recipe.rounds) for name in federation.clients)
    sampled = np.array([uniform < recipe.participation for uniform in uniforms])
    return sampled & (federation.sizes > 0)[:, None]


@dataclass(eq=False)
class Progress:
    """The state of a run after a round. Clients are indexed by their position in the federation.

    Attributes:
        attended: How many rounds each client has taken part in.
        shares: Each client's weight in the aggregate, summed over the rounds.
        present: The clients that took part in the latest round.
        weights: The model that the run would give if it ended now.
        number: The latest round, counted from 1.
        has_effect: Whether the fusion rule has yet given another step than FedAvg would have.
    """

    server: Server
    clients: list[Client]
    states: list[ClientState]
    attended: np.ndarray
    shares: np.ndarray
    present: list[int]
    weights: np.ndarray
    number: int = 0
    has_effect: bool = False

    @property
    def trained(self) -> list[Client]:
        return list(compress(self.clients, self.attended))


class Training:
    """A federation that is ready to train, with all its clients or with any coalition of them.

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
        self._has_rule = type(resolve_fusion(recipe.fusion)) is not FedAvg
        self._seed = seed
        self._server_plan = recipe.server_plan(len(federation.clients), epsilon, delta)
        self._faulty = _pick_faulty(federation, recipe.faulty, seed)
        self._participates = _draw_participation(federation, recipe, seed)
        self._clients_with_rows = clients_with_rows(federation)
        self._shares_noise = recipe.noise == "shared" and epsilon is not None
        self._exchanges_per_round = 1
        if self._shares_noise:  # all clients take the same number of steps, and each step ends in a secure sum
            batches = recipe.steps_per_epoch(federation.sizes.sum() / self._clients_with_rows)
            self.recipe = replace(recipe, batches=batches)
            self._exchanges_per_round = batches * recipe.epochs
        self.clients = [self._make_client(index, delta) for index in range(len(federation.clients))]

    def _make_client(self, index: int, delta: float) -> Client:
        """Make a client whose privacy plan covers exactly the rounds that it will take part in.

        The server sees who takes part, so a record gains no privacy from its client's being sampled.
        """
        recipe = self.recipe
        federation = self.federation
        table = federation.table
        rows = federation.rows(TRAIN, index)
        fault = recipe.fault if self._faulty[index] else ""
        if fault == "flip" and self.basis.target:
            rows = rows._replace(targets=2 * self.basis.target.centre - rows.targets)
        elif fault == "flip":
            rows = rows._replace(targets=(rows.targets + 1) % len(table.classes.names))
        people = None
        privacy_units = len(rows.targets)
        if recipe.unit == "person" and self._epsilon is not None:
            people = federation.people(index)
            privacy_units = len(people.sizes)
        plan = recipe.plan(privacy_units, self._epsilon, delta, int(self._participates[index].sum()))
        if self._shares_noise and plan.steps:  # to a client, each sum is a round of one step
            plan = replace(plan, rounds=plan.steps, steps_per_round=1)
        client = make_client(federation.clients[index], rows, plan, recipe, self.engine, self._seed, people)
        if plan.steps and not self._shares_noise:
            (client,) = self._with_row_weights([client])
        factor = {"scale": recipe.fault_scale, "reverse": -recipe.fault_scale}.get(fault, 1.0)
        return replace(client, update_factor=factor, positive=table.positive_code, group_count=len(table.groups.names))

    def _with_row_weights(self, clients: list[Client]) -> list[Client]:
        if not self.recipe.evens_classes and not self.recipe.group_weights:
            return clients
        return weighted(clients, self.recipe, self.federation.table.label_counts, self._seed)

    def _with_shared_noise(self, members: list[int]) -> list[Client]:
        """Return all clients, with `members` sharing the noise.

        A coalition allows for as many dishonest clients as the whole federation does.
        """
        dishonest = self._clients_with_rows - honest_clients(self.recipe.honest, self._clients_with_rows)
        honest = max(len(members) - dishonest, 1)
        sharing = [self.clients[index] for index in members]
        sharing = [replace(client, plan=replace(client.plan, honest=honest)) for client in sharing]
        clients = list(self.clients)
        for index, client in zip(members, self._with_row_weights(sharing), strict=True):
            clients[index] = client
        return clients

    def _start(self, members: Sequence[int]) -> Progress:
        """Return the state of a run of these clients before its first round."""
        clients = self.clients
        noise_sharers = [index for index in members if self._shares_noise and clients[index].plan.steps]
        if noise_sharers:
            clients = self._with_shared_noise(noise_sharers)
        server_plan = None
        if self._server_plan and members:
            server_plan = replace(self._server_plan, rows=len(members))
        sizes = [clients[index].plan.rows for index in members]
        total_weight = sum(sizes) if self.recipe.weighting == "size" else np.count_nonzero(sizes)
        server = Server(
            recipe=replace(self.recipe, rounds=self.recipe.rounds * self._exchanges_per_round),
            start=self.engine.initial_weights,
            plan=server_plan,
            seed=self._seed,
            rows=self.server_rows,
            parties=len(noise_sharers),
            total_weight=float(total_weight),
        )
        return Progress(
            server=server,
            clients=clients,
            states=[client.start() for client in clients],
            attended=np.zeros(len(clients)),
            shares=np.zeros(len(clients)),
            present=[],
            weights=self.engine.initial_weights,
        )

    @np.errstate(all="ignore")
    def _differs_from_fedavg(self, server: Server, replies: list[Reply], states: list[ClientState]) -> bool:
        """Compare a round's step with the mean update, less what the rule added to that at the clients."""
        assert server.updates
        shares = fusion_weights(replies, self.recipe)
        steering = sum(share * state.steering for share, state in zip(shares / shares.sum(), states, strict=True))
        plain = np.average(server.updates.vectors, axis=0, weights=server.updates.weights) - steering
        return not np.linalg.norm(server.fused - plain) <= _SAME_STEP * np.linalg.norm(plain)

    def rounds(self, coalition: Iterable[int] | None = None) -> Iterator[Progress]:
        """Train from the start, and yield the progress after each round. A round that diverges is the last."""
        members = range(len(self.clients)) if coalition is None else sorted(coalition)
        progress = self._start(members)
        server = progress.server
        for participates in self._participates.T:
            present = [index for index in members if participates[index]]
            participants = [(progress.clients[index], progress.states[index]) for index in present]
            for _ in range(self._exchanges_per_round):
                replies = run_round(server, participants)
                if self._has_rule and replies and not progress.has_effect:
                    progress.has_effect = self._differs_from_fedavg(
                        server, replies, [state for _, state in participants]
                    )
            progress.number += 1
            progress.present = present
            progress.attended[present] += 1
            progress.shares[present] += [reply.rows for reply in replies] if server.parties else server.shares
            progress.weights = server.released
            is_last = progress.number == self.recipe.rounds
            if self.recipe.calibrate and is_last and progress.trained and not server.diverged:
                widths = dense_widths(self.recipe, self.federation.table)
                progress.weights = calibrated(server.released, progress.trained, widths, self.basis.target, self._seed)
            yield progress
            if server.diverged:
                return

    def final(self, coalition: Iterable[int]) -> Progress:
        """Train this coalition to the end."""
        return deque(self.rounds(coalition), maxlen=1)[0]

    def guarantee(self, server: Server) -> str:
        """Return the unit that ε protects, "void" if something in the run escapes ε, or "none" without DP.

        Client-level DP covers a client's whole data, whatever the client does to its own rows.
        """
        if self._epsilon is None:
            return "none"
        if not self.recipe.add_noise:
            return "void"
        resampling = self.federation.resampling
        if self.recipe.unit == "client":  # dynamic resampling depends on the other clients' sizes too
            void = server.read_rows or (resampling is not None and resampling.method == "dynamic")
        else:
            void = server.read_losses or resampling is not None
        return "void" if void else self.recipe.unit

    def run(self, watch: Callable[[int, Callable[[], dict[str, float]]], None] | None = None) -> Outcome:
        """Train the whole federation, scoring its models along the way.

        After each round, `watch` gets its number and a function that scores the model on the test rows.
        """
        evaluator = Evaluator(self.federation, self.recipe, self.engine)
        offsets = np.empty(0)
        for progress in self.rounds():
            if progress.server.diverged:
                break
            if self.recipe.thresholds and progress.number == self.recipe.rounds:
                table = self.federation.table
                offsets = fit_offsets(progress.weights, progress.trained, table, self.recipe.thresholds, self._seed)
            local_models = {index: progress.states[index].model for index in progress.present}
            evaluator.after_round(progress.number, progress.weights, local_models, offsets)
            if watch is not None:
                watch(progress.number, partial(evaluator.on_test_rows, progress.weights))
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
            further=np.array([state.extra_numbers_sent for state in progress.states]),
            guarantee=self.guarantee(server),
            no_effect=self._has_rule and not progress.has_effect,
            diverged=progress.number if server.diverged else 0,
            **trust(self.federation, self.recipe, self._epsilon),
            **final_scores(self.federation, self.engine, progress.weights, offsets),
        )
