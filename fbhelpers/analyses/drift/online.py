"""Training on rows as they arrive, with the signals that detectors watch and a response to their alarms."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.ranking import surprise
from fbhelpers.analyses.drift.signals import Signals
from fbhelpers.analyses.drift.streams import Arrivals
from fbhelpers.analyses.drift.watching import Monitor
from fbhelpers.analyses.pdfl.imbalance import count_measures
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.metrics.probabilities import log_probabilities
from fbhelpers.privacy.plan import Ledger
from fbhelpers.training.client import Client, make_client
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.interface import weighted_sum
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server, fusion_weights

RESPONSES = ("none", "leave-out", "restart")
RECIPE = Recipe(batch_size=50, learning_rate=0.1)
SETTINGS = ("epochs", "batch_size", "learning_rate", "clip", "model", "hidden", "weighting", "engine", "device")
_CATCH_UP = 15  # rounds that a restarted model trains on the alarm's own rows
_REFERENCE_ROWS = 400
_BASELINE_ROUNDS = 5  # of a client, against which the timeline takes its LDI
_KEPT_ROWS = 1_000  # a client's first so many are those that it ranks new rows among
_WILD = 8.0  # standard deviations at which an input is capped, so that one mistyped value cannot wreck the model
_INPUT_LIMIT = 3.0  # a mean of a few hundred values with long tails is far from normal


@dataclass(frozen=True, eq=False)
class Step:
    """After a round: what the clients reported, None if there were none; the model; the ledgers of the round's rows."""

    signals: Signals | None
    weights: np.ndarray
    ledgers: dict[Hashable, Ledger]


def _capped(rows: Rows) -> Rows:
    return rows._replace(features=rows.features.clip(-_WILD, _WILD))


class Online:
    """A row is trained on only in the round in which it arrives, so `epsilon` covers it for the whole stream."""

    def __init__(self, table: Table, recipe: Recipe, epsilon: float | None, delta: float, seed: int) -> None:
        self.engine = make_engine(recipe, table, seed)
        self._recipe = recipe
        self._epsilon = epsilon
        self._delta = delta
        self._seed = seed
        self._shape = table.label_counts
        self._held: dict[Hashable, tuple[Rows, Any]] = {}  # each client's earlier rows, which soon stop changing

    def _client(self, name: Hashable, rows: Rows, recipe: Recipe, number: int) -> Client:
        """New rows have their own plan, and their own batches and noise."""
        from fbhelpers.training.draws import Draws  # loads Numba

        plan = recipe.plan(len(rows.classes), self._epsilon, self._delta)
        client = make_client(name, rows, plan, recipe, self.engine, self._seed)
        return replace(client, draws=lambda turn: Draws.make(plan, self._seed, (name, turn - 1, plan.rounds), number))

    def _train(
        self, weights: np.ndarray, arrivals: Arrivals, number: int, rounds: int
    ) -> tuple[np.ndarray, dict[Hashable, np.ndarray], dict[Hashable, Ledger]]:
        """The new global model, the models without each client's last update, and the clients' ledgers."""
        recipe = replace(self._recipe, rounds=rounds)
        server = Server(recipe, weights)
        clients = [self._client(name, rows, recipe, number) for name, rows in arrivals.items()]
        present = [(client, client.start()) for client in clients]
        for _ in range(rounds):
            before = server.model
            replies = run_round(server, present)
        if server.diverged:
            raise InputError(f"Training diverged in round {number}. Lower learning_rate.")
        updates = np.array([reply.update for reply in replies])
        others = fusion_weights(replies, recipe) * (1 - np.eye(len(replies)))
        without = {
            client.name: (before + weighted_sum(updates, shares / shares.sum())).astype(np.float32)
            for client, shares in zip(clients, others, strict=True)
            if shares.any()
        }
        return server.model, without, {client.name: state.ledger for client, state in present}

    def _losses(self, weights: np.ndarray, rows: Rows, held: Any = None) -> np.ndarray:
        logs = log_probabilities(self.engine.logits(weights, held or self.engine.hold(rows)))
        return -logs[rows.classes, np.arange(len(rows.classes))]

    def _surprise(self, weights: np.ndarray, losses: np.ndarray, name: Hashable, earlier: Rows) -> float:
        if not len(earlier.classes):
            return surprise(losses, ()).mean()
        if self._held.get(name, (None,))[0] is not earlier:
            self._held[name] = earlier, self.engine.hold(earlier)
        return surprise(losses, self._losses(weights, *self._held[name])).mean()

    def _signals(
        self, weights: np.ndarray, arrivals: Arrivals, earlier: Arrivals, without: dict[Hashable, np.ndarray]
    ) -> Signals:
        losses = {name: self._losses(weights, rows) for name, rows in arrivals.items()}
        surprises = [self._surprise(weights, losses[name], name, earlier[name]) for name in arrivals]
        inputs = [rows.features.clip(-_INPUT_LIMIT, _INPUT_LIMIT) for rows in arrivals.values()]
        means = np.array([np.einsum("ij->j", one) / len(one) for one in inputs], float)
        squares = np.array([np.einsum("ij,ij->j", one, one) / len(one) for one in inputs], float)
        return Signals(
            clients=tuple(arrivals),
            counts=np.array([np.bincount(rows.classes, minlength=self._shape[1]) for rows in arrivals.values()]),
            losses=np.array([own.mean() for own in losses.values()]),
            means=means,
            variances=np.maximum(squares - means**2, 0),
            contributions=self._contributions(weights, arrivals, without) if without else None,
            surprises=np.array(surprises),
        )

    def _contributions(
        self, weights: np.ndarray, arrivals: Arrivals, without: dict[Hashable, np.ndarray]
    ) -> np.ndarray:
        """What each client's last update does for the loss on this round's rows, which no model has seen yet."""
        every = -(-sum(len(rows.classes) for rows in arrivals.values()) // _REFERENCE_ROWS)
        reference = self.engine.hold(Rows.concatenate(rows.take(slice(0, None, every)) for rows in arrivals.values()))
        loss = self.engine.predict(weights, reference)[1]
        return np.array(
            [self.engine.predict(without[name], reference)[1] - loss if name in without else 0.0 for name in arrivals]
        )

    def run(self, stream: Iterable[Arrivals], monitor: Monitor, response: str = "none") -> Iterator[Step]:
        """The monitor sees a round's rows before they are trained on.

        On an alarm, "restart" trains a new model on the round's rows, and "leave-out" drops the named client for good,
        unless that would leave nobody in the round.
        """
        weights = self.engine.initial_weights
        left_out: set[Hashable] = set()
        earlier: Arrivals = {}
        without: dict[Hashable, np.ndarray] = {}
        for number, everyone in enumerate(stream, 1):
            arrivals = {name: _capped(rows) for name, rows in everyone.items() if name not in left_out}
            earlier = {name: rows.take(slice(0)) for name, rows in arrivals.items()} | earlier
            signals = self._signals(weights, arrivals, earlier, without) if arrivals else None
            alarms = monitor.see(signals)
            named = {alarm.client for alarm in alarms}
            for name, rows in arrivals.items():
                if room := _KEPT_ROWS - len(earlier[name].classes):
                    earlier[name] = Rows.concatenate([earlier[name], rows.take(slice(room))])
            earlier = {name: rows for name, rows in earlier.items() if named.isdisjoint({name, None})}
            rounds = 1
            if response == "leave-out" and arrivals.keys() - named:
                left_out |= named
                arrivals = {name: rows for name, rows in arrivals.items() if name not in left_out}
            if alarms and response == "restart":
                weights = self.engine.initial_weights
                rounds = _CATCH_UP
                monitor.forget()
            ledgers: dict[Hashable, Ledger] = {}
            if arrivals:
                weights, without, ledgers = self._train(weights, arrivals, number, rounds)
            yield Step(signals, weights, ledgers)


def timeline(steps: Iterable[Step]) -> pd.DataFrame:
    """A row per round and client: rows; LI, LDI and QI among the round's rows; `own_LDI`, against its own first rounds;
    loss, surprise and contribution; and the ε `spent`.
    """
    frames = []
    first: dict[Hashable, list[np.ndarray]] = {}
    for number, step in enumerate(steps, 1):
        if (signals := step.signals) is None:
            continue
        moved = []
        for name, counts in zip(signals.clients, signals.counts, strict=True):
            first[name] = [*first.get(name, ()), counts][:_BASELINE_ROUNDS]
            moved.append(count_measures(counts[None], np.sum(first[name], axis=0))["LDI"][0])
        columns = {
            "round": number,
            "client": signals.clients,
            "rows": signals.rows,
            **count_measures(signals.counts, signals.counts.sum(axis=0)),
            "own_LDI": moved,
            "loss": signals.losses,
            "surprise": signals.surprises,
            "contribution": np.nan if signals.contributions is None else signals.contributions,
            "spent": [step.ledgers[name].epsilon if name in step.ledgers else 0.0 for name in signals.clients],
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames, ignore_index=True)
