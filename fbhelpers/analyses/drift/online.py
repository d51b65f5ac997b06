"""Training on rows as they arrive, with the signals that detectors watch and a response to their alarms."""

import math
from collections.abc import Hashable, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from fbhelpers.analyses.drift.ranking import surprise
from fbhelpers.analyses.drift.signals import Signals
from fbhelpers.analyses.drift.streams import Arrivals, RowNumbers
from fbhelpers.analyses.drift.watching import Monitor
from fbhelpers.analyses.pdfl.imbalance import count_measures
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, one_of
from fbhelpers.metrics.probabilities import log_probabilities
from fbhelpers.privacy.plan import Ledger
from fbhelpers.training.client import Client, make_client
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.interface import weighted_sum
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server, fusion_weights

RESPONSES = ("none", "leave-out", "restart")
_RECIPE = Recipe(batch_size=50, learning_rate=0.1)
_SETTINGS = ("epochs", "batch_size", "learning_rate", "clip", "model", "hidden", "weighting", "engine", "device")
_RESTART_ROUNDS = 15  # for which a restarted model trains on the rows of the alarm's round
_CONTRIBUTION_ROWS = 400  # about so many of a round's rows measure the contributions
_BASELINE_ROUNDS = 5  # a client's own_LDI is taken against its first so many rounds
_BASELINE_ROWS = 1_000  # a client ranks the losses of new rows among those of its first so many
_TRAINING_CAP = 8.0  # in standard deviations, so that one mistyped value cannot wreck the model
_SIGNAL_CAP = 3.0  # likewise, since a mean of a few hundred values with long tails is far from normal

Models = dict[Hashable, np.ndarray]


def online_recipe(settings: Mapping[str, Any], other_keywords: Iterable[str]) -> Recipe:
    """Make the recipe with these settings. An unknown one is refused, with the caller's other keywords as hints."""
    choices = [*_SETTINGS, *other_keywords]
    for name in settings:
        one_of("setting for monitoring,", name, choices)
    return replace(_RECIPE, **settings)


@dataclass(frozen=True, eq=False)
class Step:
    """The state after a round: what any clients reported, the model, the round's ledgers, and each client's rows."""

    signals: Signals | None
    weights: np.ndarray
    ledgers: dict[Hashable, Ledger]
    rows: list[int]


def _capped(rows: Rows) -> Rows:
    return rows._replace(features=rows.features.clip(-_TRAINING_CAP, _TRAINING_CAP))


def _person_means(values: np.ndarray, people: np.ndarray | None) -> np.ndarray:
    """Average each person's rows of `values`. Without `people`, each row is a person of its own."""
    if people is None:
        return values
    _, person, sizes = np.unique(people, return_inverse=True, return_counts=True)
    return sparse.csc_array((1 / sizes[person], person, np.arange(len(person) + 1))) @ values


class OnlineTraining:
    """FedAvg on a stream. A row is trained on in its own round only, so `epsilon` covers it for the whole stream.

    The unit of privacy is always a row, even if a person has several.
    """

    def __init__(self, table: Table, recipe: Recipe, epsilon: float | None, delta: float, seed: int) -> None:
        self.engine = make_engine(recipe, table, seed)
        self._table = table
        self._recipe = recipe
        self._epsilon = epsilon
        self._delta = delta
        self._seed = seed
        self._class_count = len(table.classes.names)
        self._baselines: dict[Hashable, tuple[Rows, Any]] = {}  # each client's first rows, also as the engine has them
        self._rounds = 0
        self._weights = self.engine.initial_weights
        self._models_without: Models = {}
        self._left_out: frozenset[Hashable] = frozenset()

    def copy(self) -> "OnlineTraining":
        """Return a training that can go on from here with other rows."""
        other = copy(self)
        other.engine = make_engine(self._recipe, self._table, self._seed)  # threads cannot share its buffers
        other._baselines = dict(self._baselines)
        return other

    def run(
        self, stream: Iterable[Arrivals], monitor: Monitor, response: str = "none", people: Iterable[RowNumbers] = ()
    ) -> Iterator[Step]:
        """Yield a step for each further round. The monitor sees a round's rows before they are trained on.

        On an alarm, "restart" trains a new model on the round's rows, and "leave-out" drops the named client for good,
        unless that would leave nobody in the round. `people` has the person of each row, if some have several.
        """
        people_by_round = iter(people)
        for everyone in stream:
            self._rounds += 1
            weights = self._weights
            arrivals = {name: _capped(rows) for name, rows in everyone.items() if name not in self._left_out}
            row_counts = [len(rows.targets) for rows in arrivals.values()]
            row_people = next(people_by_round, {})
            signals = self._signals(weights, arrivals, row_people, self._models_without) if arrivals else None
            alarms = monitor.see(signals)
            named = {alarm.client for alarm in alarms}
            self._update_baselines(arrivals, named)
            training_rounds = 1
            if response == "leave-out" and arrivals.keys() - named:
                self._left_out |= named
                arrivals = {name: rows for name, rows in arrivals.items() if name not in named}
            if response == "restart" and alarms:
                weights = self.engine.initial_weights
                training_rounds = _RESTART_ROUNDS
                monitor.forget()
            ledgers: dict[Hashable, Ledger] = {}
            if arrivals:
                weights, self._models_without, ledgers = self._train(weights, arrivals, self._rounds, training_rounds)
            self._weights = weights
            yield Step(signals, weights, ledgers, row_counts)

    def _update_baselines(self, arrivals: Arrivals, named: set[Hashable]) -> None:
        """Add new rows to each client's baseline until it is full. An alarm empties that of the client it names."""
        for name, rows in arrivals.items():
            baseline, _ = self._baselines.get(name, (rows.take(slice(0)), None))
            room = _BASELINE_ROWS - len(baseline.targets)
            if room:
                baseline = Rows.concatenate([baseline, rows.take(slice(room))])
                self._baselines[name] = baseline, self.engine.hold(baseline)
        if None in named:
            self._baselines.clear()
        for client in named:
            self._baselines.pop(client, None)

    def _client(self, name: Hashable, rows: Rows, recipe: Recipe, round_: int) -> Client:
        """Make a client for one round's rows, with its own privacy plan, batches and noise."""
        from fbhelpers.training.draws import Draws  # loads Numba

        plan = recipe.plan(len(rows.targets), self._epsilon, self._delta)
        client = make_client(name, rows, plan, recipe, self.engine, self._seed)
        return replace(client, draws=lambda turn: Draws.make(plan, self._seed, (name, turn - 1, plan.rounds), round_))

    def _train(
        self, weights: np.ndarray, arrivals: Arrivals, round_: int, training_rounds: int
    ) -> tuple[np.ndarray, Models, dict[Hashable, Ledger]]:
        """Return the new global model, the models without each client's last update, and the clients' ledgers."""
        recipe = replace(self._recipe, rounds=training_rounds)
        server = Server(recipe, weights)
        clients = [self._client(name, rows, recipe, round_) for name, rows in arrivals.items()]
        present = [(client, client.start()) for client in clients]
        for _ in range(training_rounds):
            previous_model = server.model
            replies = run_round(server, present)
        if server.diverged:
            raise InputError(f"Training diverged in round {round_}. Lower learning_rate.")
        updates = np.array([reply.update for reply in replies])
        weights_without = fusion_weights(replies, recipe) * (1 - np.eye(len(replies)))
        models_without = {}
        for client, shares in zip(clients, weights_without, strict=True):
            if shares.any():
                model = previous_model + weighted_sum(updates, shares / shares.sum())
                models_without[client.name] = model.astype(np.float32)
        return server.model, models_without, {client.name: state.ledger for client, state in present}

    def _losses(self, weights: np.ndarray, rows: Rows, on_engine: Any) -> np.ndarray:
        logs = log_probabilities(self.engine.logits(weights, on_engine))
        return -logs[rows.targets, np.arange(len(rows.targets))]

    def _surprises(self, weights: np.ndarray, name: Hashable, losses: np.ndarray) -> np.ndarray:
        if name not in self._baselines:
            return surprise(losses, ())
        return surprise(losses, self._losses(weights, *self._baselines[name]))

    def _signals(self, weights: np.ndarray, arrivals: Arrivals, people: RowNumbers, models_without: Models) -> Signals:
        counts, losses, surprises, inputs = [], [], [], []
        for name, rows in arrivals.items():
            by_person = partial(_person_means, people=people.get(name))
            row_losses = self._losses(weights, rows, self.engine.hold(rows))
            counts.append(by_person(np.eye(self._class_count, dtype=int)[rows.targets]).sum(axis=0))
            losses.append(by_person(row_losses).mean())
            surprises.append(by_person(self._surprises(weights, name, row_losses)).mean())
            inputs.append(by_person(rows.features.clip(-_SIGNAL_CAP, _SIGNAL_CAP)))
        means = np.array([np.einsum("ij->j", values) / len(values) for values in inputs], float)
        mean_squares = np.array([np.einsum("ij,ij->j", values, values) / len(values) for values in inputs], float)
        return Signals(
            clients=tuple(arrivals),
            counts=np.array(counts),
            losses=np.array(losses),
            means=means,
            variances=np.maximum(mean_squares - means**2, 0),
            contributions=self._contributions(weights, arrivals, models_without),
            surprises=np.array(surprises),
            people=tuple(np.unique(people[name]) for name in arrivals) if people else None,
        )

    def _contributions(self, weights: np.ndarray, arrivals: Arrivals, models_without: Models) -> np.ndarray | None:
        """Measure how far each client's last update lowers the loss on this round's rows, which no model has seen."""
        if not models_without:
            return None
        stride = math.ceil(sum(len(rows.targets) for rows in arrivals.values()) / _CONTRIBUTION_ROWS)
        sample = self.engine.hold(Rows.concatenate(rows.take(slice(0, None, stride)) for rows in arrivals.values()))
        _, loss = self.engine.predict(weights, sample)
        contributions = np.zeros(len(arrivals))
        for position, name in enumerate(arrivals):
            if name in models_without:
                _, loss_without = self.engine.predict(models_without[name], sample)
                contributions[position] = loss_without - loss
        return contributions


def signal_table(steps: Iterable[Step]) -> pd.DataFrame:
    """Gather the signals in a row for each round and client. `fb.monitor` describes the columns."""
    frames = []
    first_counts: dict[Hashable, list[np.ndarray]] = {}
    for round_, step in enumerate(steps, 1):
        signals = step.signals
        if signals is None:
            continue
        own_ldi = []
        for name, counts in zip(signals.clients, signals.counts, strict=True):
            first_counts[name] = [*first_counts.get(name, ()), counts][:_BASELINE_ROUNDS]
            own_ldi.append(count_measures(counts[None], np.sum(first_counts[name], axis=0))["LDI"][0])
        spent = {name: ledger.epsilon for name, ledger in step.ledgers.items()}
        columns = {
            "round": round_,
            "client": signals.clients,
            "rows": step.rows,
            **count_measures(signals.counts, signals.counts.sum(axis=0)),
            "own_LDI": own_ldi,
            "loss": signals.losses,
            "surprise": signals.surprises,
            "contribution": np.nan if signals.contributions is None else signals.contributions,
            "spent": [spent.get(name, 0.0) for name in signals.clients],
        }
        if signals.people is not None:
            columns["people"] = [len(people) for people in signals.people]
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
