"""Training on rows as they arrive, with the signals that detectors watch and a response to their alarms."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fbhelpers.analysis.drift.signals import Reports
from fbhelpers.analysis.drift.streams import Arrivals
from fbhelpers.analysis.drift.watching import Monitor
from fbhelpers.analysis.imbalance import count_measures
from fbhelpers.data.federation import Client, Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.recipe import Recipe

RESPONSES = ("none", "leave-out", "restart")
RECIPE = Recipe(batch_size=50, learning_rate=0.1)
SETTINGS = ("epochs", "batch_size", "learning_rate", "clip", "model", "hidden", "weighting", "engine", "device")
_CATCH_UP = 15  # rounds that a restarted model trains on the alarm's own rows
_REFERENCE_ROWS = 400
_INPUT_LIMIT = 3.0  # a mean of a few hundred values with long tails is far from normal


@dataclass(frozen=True, eq=False)
class Step:
    """After a round: what the clients reported, None if there were none, and the global model."""

    reports: Reports | None
    weights: np.ndarray


class Online:
    """A row is trained on only in the round in which it arrives, so `epsilon` covers it for the whole stream."""

    def __init__(self, table: Table, recipe: Recipe, epsilon: float | None, delta: float, seed: int) -> None:
        self._recipe, self._privacy, self._seed = recipe, (epsilon, delta), seed
        self._classes = len(table.classes.names)
        self.engine = make_engine(recipe, table, seed)

    def _train(
        self, weights: np.ndarray, held: dict[Client, tuple[Rows, object]], number: int, rounds: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """The new global model, and the models without each client in turn."""
        from fbhelpers.training.draws import Draws  # loads Numba

        recipe = replace(self._recipe, rounds=rounds)
        plans = {name: recipe.plan(len(rows.classes), *self._privacy) for name, (rows, _) in held.items()}
        shares = np.array([plan.rows if recipe.weighting == "size" else 1 for plan in plans.values()], float)
        local = np.empty((len(held), len(weights)), np.float32)

        def mean(shares: np.ndarray) -> np.ndarray:
            return np.einsum("c,cp->p", shares / shares.sum(), local, dtype=np.float64).astype(np.float32)

        for turn in range(rounds):
            for at, (name, plan) in enumerate(plans.items()):
                draws = Draws.make(plan, self._seed, (name, turn, rounds), number)
                local[at], _ = self.engine.train(Brief(weights), held[name][1], plan, draws, plan.clip)
            weights = mean(shares)
        if not np.isfinite(weights).all():
            raise InputError(f"Training diverged in round {number}. Lower learning_rate.")
        others = (np.arange(len(held)) != at for at in range(len(held) if len(held) > 1 else 0))
        return weights, np.array([mean(shares * keep) for keep in others])

    def _reports(self, weights: np.ndarray, held: dict[Client, tuple[Rows, object]]) -> Reports:
        inputs = [rows.features.clip(-_INPUT_LIMIT, _INPUT_LIMIT) for rows, _ in held.values()]
        means = np.array([np.einsum("ij->j", one) / len(one) for one in inputs], float)
        squares = np.array([np.einsum("ij,ij->j", one, one) / len(one) for one in inputs], float)
        counts = np.array([np.bincount(rows.classes, minlength=self._classes) for rows, _ in held.values()])
        losses = np.array([self.engine.predict(weights, ready)[1] for _, ready in held.values()])
        return Reports(tuple(held), counts, losses, means, np.maximum(squares - means**2, 0))

    def _contributions(
        self, arrivals: Arrivals, weights: np.ndarray, without: dict[Client, np.ndarray]
    ) -> np.ndarray | None:
        """What each client's last update does for the loss on this round's rows, which no model has seen yet."""
        if not without:
            return None
        every = -(-sum(len(rows.classes) for rows in arrivals.values()) // _REFERENCE_ROWS)
        pooled = Rows(
            *(np.concatenate([part[::every] for part in parts]) for parts in zip(*arrivals.values(), strict=True))
        )
        reference = self.engine.hold(pooled)
        loss = self.engine.predict(weights, reference)[1]
        return np.array(
            [self.engine.predict(without[name], reference)[1] - loss if name in without else 0.0 for name in arrivals]
        )

    def run(self, stream: Iterable[Arrivals], monitor: Monitor, response: str = "none") -> Iterator[Step]:
        """The monitor sees a round's rows before they are trained on.

        On an alarm, "leave-out" drops the named client for good, and "restart" trains a new model on the round's rows.
        """
        weights, left_out = self.engine.initial_weights, set[object]()
        without: dict[Client, np.ndarray] = {}
        for number, everyone in enumerate(stream, 1):
            arrivals = {name: rows for name, rows in everyone.items() if name not in left_out}
            held = {name: (rows, self.engine.hold(rows)) for name, rows in arrivals.items()}
            reports = None
            if held:
                reports = replace(
                    self._reports(weights, held), contributions=self._contributions(arrivals, weights, without)
                )
            alarms, rounds = monitor.see(reports), 1
            if alarms and response == "leave-out":
                left_out |= {alarm.client for alarm in alarms}
                held = {name: one for name, one in held.items() if name not in left_out}
            if alarms and response == "restart":
                weights, rounds = self.engine.initial_weights, _CATCH_UP
                monitor.forget()
            if held:
                weights, others = self._train(weights, held, number, rounds)
                without = dict(zip(held, others, strict=False))
            yield Step(reports, weights)


def timeline(steps: Iterable[Step]) -> pd.DataFrame:
    """A row per round and client that reported: rows, LDI against its own first rounds, loss and contribution."""
    frames, first = [], dict[object, list[np.ndarray]]()
    for number, step in enumerate(steps, 1):
        if (reports := step.reports) is not None:
            moved = []
            for name, counts in zip(reports.clients, reports.counts, strict=True):
                early = first[name] = [*first.get(name, ()), counts][:5]
                moved.append(count_measures(counts[None], np.sum(early, axis=0))["LDI"][0])
            signals = {
                "rows": reports.rows,
                "LDI": moved,
                "loss": reports.losses,
                "contribution": reports.contributions,
            }
            frames.append(
                pd.DataFrame({"round": number, "client": reports.clients, **signals}).astype({"contribution": float})
            )
    return pd.concat(frames, ignore_index=True)
