"""Evaluate the global model and the clients' local models during training."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.federation import TEST, VALIDATION, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.metrics import regression
from fbhelpers.metrics.confusion import count, headline, matrix_shape
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.metrics.probabilities import bands
from fbhelpers.metrics.scores import probability_estimates, score_many
from fbhelpers.training.engine import Engine
from fbhelpers.training.outcome import CLIENT_VIEWS, Outcome
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.thresholds import decide, row_offsets

_MAX_COUNTS = 250_000_000  # 1 GB
TENTHS = 10


def history_shape(recipe: Recipe, table: Table, clients: int) -> tuple[int, ...]:
    """Return the shape of `Outcome.confusion`, and refuse one that would not fit in memory."""
    classes = table.outputs
    evaluations = math.ceil(recipe.rounds / recipe.evaluate_every)
    tally_shape = (1, len(regression.SUMS)) if table.continuous else matrix_shape(classes)
    shape = (evaluations, 1 + len(CLIENT_VIEWS) * clients, len(table.groups.names), *tally_shape)
    size = math.prod(shape)
    if size > _MAX_COUNTS:
        raise InputError(
            f"Scoring {clients:,} clients {evaluations:,} times over {shape[2]} groups and {classes} classes would "
            f"keep {size:,} counts; the limit is {_MAX_COUNTS:,}. Raise evaluate_every, or use fewer clients or groups."
        )
    return shape


def predicted_classes(logits: np.ndarray, rows: Rows, offsets: np.ndarray, table: Table) -> np.ndarray:
    """Return each row's predicted class, under the groups' thresholds if there are `offsets`, or its value."""
    if table.continuous:
        return logits[:, 0]
    if not len(offsets):
        return logits.argmax(axis=1)
    return decide(logits, row_offsets(offsets, rows.groups), table.positive_code)


def tally(groups: np.ndarray, actual: np.ndarray, predicted: np.ndarray, n_groups: int, table: Table) -> np.ndarray:
    """Return each group's confusion counts, or for a continuous target its `regression.sums`."""
    if table.continuous:
        origin = table.targets[0]  # any value near the others keeps their squares precise
        return regression.sums(groups, actual - origin, predicted - origin, n_groups)
    return count(groups, actual, predicted, n_groups, table.outputs)


class Answers(NamedTuple):
    """A model's output on some rows, and each row's client as a position among the federation's."""

    rows: Rows
    logits: np.ndarray
    predicted: np.ndarray
    clients: np.ndarray

    def predictions(self, table: Table) -> Predictions:
        groups = len(table.groups.names)
        said = Predictions.of(self.logits, self.rows, table.positive_code, groups, self.predicted)
        return replace(said, clients=self.clients.copy())

    def by_client(self, federation: Federation) -> pd.DataFrame:
        """Return the overall scores on each client's rows, after a column `client`."""
        table = federation.table
        counts = []
        estimated = []
        for position in range(len(federation.clients)):
            own = np.flatnonzero(self.clients == position)
            rows, logits = self.rows.take(own), self.logits[own]
            counted = tally(rows.groups, rows.targets, self.predicted[own], len(table.groups.names), table)
            counts.append(np.where(np.isnan(logits).any(), 0, counted))  # a model that diverged counts no row
            estimated.append(probability_estimates(logits, rows, federation.group_hosts))
        keys = pd.DataFrame({"client": federation.clients})
        frame = score_many(np.stack(counts), table, keys, estimated=np.stack(estimated))
        return frame[frame["scope"] == "overall"].reset_index(drop=True)


def answers_of(engine: Engine, outcome: Outcome, federation: Federation, part: int) -> Answers:
    """Return the final model's output on the test rows, or on all clients' validation rows.

    Randomised thresholds are drawn client by client, as they were when the model was evaluated.
    """
    table = federation.table
    if part == TEST:
        shards = [federation.rows(TEST)]
        clients = federation.test_clients
    else:
        shards = [federation.rows(part, index) for index in range(len(federation.clients))]
        clients = np.repeat(np.arange(len(shards)), [len(rows.targets) for rows in shards])
    logits = []
    predicted = []
    for rows in shards:
        logits.append(logits_of(engine, outcome.weights, rows, table))
        predicted.append(predicted_classes(logits[-1], rows, outcome.offsets, table))
    return Answers(Rows.concatenate(shards), np.concatenate(logits), np.concatenate(predicted), clients)


def by_tenth(actual: np.ndarray, answers: np.ndarray, table: Table) -> np.ndarray:
    """Count the rows by [tenth, true class, predicted class]. Row i falls in tenth i mod 10."""
    return tally(np.arange(len(actual)) % TENTHS, actual, answers, TENTHS, table)


def final_scores(federation: Federation, engine: Engine, weights: np.ndarray, offsets: np.ndarray) -> dict[str, Any]:
    """Return the fields `estimated`, `bands` and `tenths` of an `Outcome` with these weights and offsets."""
    table = federation.table
    test = federation.rows(TEST)
    validation = federation.validation_rows
    test_logits = logits_of(engine, weights, test, table)
    validation_logits = logits_of(engine, weights, validation, table)
    estimated = []
    tenths = []
    for rows, logits in ((test, test_logits), (validation, validation_logits)):
        estimated.append(probability_estimates(logits, rows, federation.group_hosts))
        counts = by_tenth(rows.targets, predicted_classes(logits, rows, offsets, table), table)
        tenths.append(np.where(np.isfinite(weights).all(), counts, 0))  # a model that diverged counts no row
    return {"estimated": np.stack(estimated), "bands": bands(test_logits, test.targets), "tenths": np.stack(tenths)}


def logits_of(engine: Engine, weights: np.ndarray, rows: Rows, table: Table) -> np.ndarray:
    """Return the model's logits for these rows. They are NaN if the model diverged."""
    if len(rows.targets) and np.isfinite(weights).all():
        return engine.logits(weights, engine.hold(rows))
    return np.full((len(rows.targets), table.outputs), np.nan)


class Evaluator:
    """Fills the arrays `confusion` and `loss` of an `Outcome` as training proceeds.

    A view is a pair of a model and the rows that it is scored on. One with no rows or no model keeps zero counts and an
    undefined loss.
    """

    def __init__(self, federation: Federation, recipe: Recipe, engine: Engine) -> None:
        shape = history_shape(recipe, federation.table, len(federation.clients))
        self.rounds = np.minimum(np.arange(1, shape[0] + 1) * recipe.evaluate_every, recipe.rounds)
        self.confusion = np.zeros(shape, float if federation.table.continuous else np.int32)
        self.loss = np.full(shape[:2], np.nan)
        self._evaluation_of_round = {int(round_): evaluation for evaluation, round_ in enumerate(self.rounds)}
        self._engine = engine
        self._table = federation.table
        self._test = self._with_engine_rows(federation.rows(TEST))
        self._validation = [
            self._with_engine_rows(federation.rows(VALIDATION, index)) for index in range(len(federation.clients))
        ]

    def _with_engine_rows(self, rows: Rows) -> tuple[Rows, Any]:
        return rows, self._engine.hold(rows)

    def after_round(
        self, round_: int, weights: np.ndarray, local_models: Mapping[int, np.ndarray], offsets: np.ndarray
    ) -> None:
        """Score the models if an evaluation is due after this round.

        `local_models` are those of this round, by the client's position. `offsets` apply to the global model only.
        """
        evaluation = self._evaluation_of_round.get(round_)
        if evaluation is None:
            return
        views: list[tuple[np.ndarray | None, tuple[Rows, Any]]] = [(weights, self._test)]
        for position, validation in enumerate(self._validation):
            models = {"global": weights, "local": local_models.get(position)}
            parts = {"test": self._test, "validation": validation}
            views += [(models[model], parts[part]) for model, part in CLIENT_VIEWS]
        groups = self.confusion.shape[2]
        for view, (model, (rows, engine_rows)) in enumerate(views):
            if model is not None and len(rows.targets):
                predicted, self.loss[evaluation, view] = self._engine.predict(model, engine_rows)
                if len(offsets) and model is weights:
                    predicted = predicted_classes(self._engine.logits(model, engine_rows), rows, offsets, self._table)
                self.confusion[evaluation, view] = tally(rows.groups, rows.targets, predicted, groups, self._table)

    def on_test_rows(self, weights: np.ndarray) -> dict[str, float]:
        """Return a model's loss and overall scores on the test rows."""
        rows, engine_rows = self._test
        predicted, loss = self._engine.predict(weights, engine_rows)
        scores = headline(tally(rows.groups, rows.targets, predicted, self.confusion.shape[2], self._table))
        return {"loss": loss} | {name: float(value) for name, value in scores.items()}
