"""Train the four models of one fold, and return their logits on the rows that the fold holds out."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.analyses.compare.folds import Folds, Holding, holdings_of
from fbhelpers.data.federation import Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Column, Table
from fbhelpers.metrics.probabilities import log_loss, log_probabilities
from fbhelpers.streams import stream
from fbhelpers.training.basis import Basis, numeric_columns
from fbhelpers.training.client import make_client
from fbhelpers.training.dense import dense_layers, dense_widths, last_inputs
from fbhelpers.training.engine import Engine
from fbhelpers.training.evaluation import logits_of
from fbhelpers.training.fusion.catalogue import is_built_in, resolve_fusion
from fbhelpers.training.fusion.heterogeneous import RatioLoss
from fbhelpers.training.fusion.robust import Zeno
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import FAIRNESS_REMEDIES, Recipe
from fbhelpers.training.ridge import Linear, averaged, personalised, ridge_path, shares_of
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server
from fbhelpers.training.simulation import Progress, Training, engine_for, reproducible

ARMS = ALONE, FEDERATED, PERSONALISED, POOLED = ("alone", "federated", "personalised", "pooled")
COMPARISON_VERSION = 1  # part of a stored fold's key; raise it with any change to these models or to the folds
_ROWS_TO_A_PIECE = 12  # A numeric feature gets √rows / this many bins, so larger tables get more.
_MOST_PIECES = 12
_MOST_RAMPS = 200
_FEWEST_FOR_NETWORK = 100  # people
_NO_REMEDIES = dict.fromkeys((*FAIRNESS_REMEDIES, "undersample"), False)
_NO_FEDERATION = {"fusion": "fedavg", "participation": 1.0, "faulty": 0, **_NO_REMEDIES}


class ArmTask(NamedTuple):
    """One fold's federated and personalised models or, without a recipe, its models trained alone and pooled."""

    repeat: int
    fold: int
    recipe: Recipe | None = None
    epsilon: float | None = None


@dataclass(frozen=True, eq=False)
class Scored:
    """`logits` is indexed [the task's two arms, held-out row in table order, class]."""

    logits: np.ndarray
    guarantee: str = "none"


def is_linear(recipe: Recipe) -> bool:
    return recipe.model == "dense" and not recipe.hidden


def regression_logits(
    columns: tuple[Column, ...], classes: int, rows: Rows, people: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Predict `inputs` with the average of two ridge regressions on `rows`: one linear, one piecewise linear."""
    blank = np.zeros((len(rows.classes), classes))
    if not len(blank):
        return np.zeros((len(inputs), classes))
    numbers = list(numeric_columns(columns))
    scales = np.ones(inputs.shape[1])
    spreads = rows.features[:, numbers].std(axis=0, dtype=float)
    scales[numbers] = np.where(spreads > 1e-6, spreads, 1.0)
    views = [(rows.features / scales, inputs / scales)]
    pieces = max(round(len(blank) ** 0.5 / _ROWS_TO_A_PIECE), 1)
    pieces = min(pieces, _MOST_PIECES, _MOST_RAMPS // len(numbers)) if numbers else 0
    if pieces:
        basis = Basis.fit(columns, rows.features, pieces)
        views.append((basis(rows.features), basis(inputs)))
    fits = []
    logits = []
    for training_inputs, new_inputs in views:
        fit = averaged(ridge_path(training_inputs, blank, rows.classes, people))
        fits.append(fit)
        logits.append(fit(new_inputs))
    return np.average(logits, axis=0, weights=shares_of(fits))


@dataclass(frozen=True, eq=False)
class Alone:
    """Trains the best model that a party can get from its own rows. The fields are as in `Arms`."""

    table: Table
    recipe: str | Recipe
    overrides: Mapping[str, Any]
    plain: Recipe
    delta: float

    def logits(self, federation: Federation, holdings: list[Holding], seed: int) -> list[np.ndarray]:
        """Return the logits on each party's test rows."""
        engine = None if is_linear(self.plain) else engine_for(self.plain, federation, seed)
        return [self._best_logits(holding, engine, seed) for holding in holdings]

    def _best_logits(self, holding: Holding, engine: Engine | None, seed: int) -> np.ndarray:
        """Use regression, or the recipe's network if that does better on a held-out fifth of the party's people."""
        table = self.table
        classes = len(table.classes.names)
        if not len(holding.tested):
            return np.empty((0, classes))
        persons = np.unique(holding.people)
        if engine is not None and len(persons) >= _FEWEST_FOR_NETWORK:
            aside = np.isin(holding.people, stream(seed, "choice of model").permutation(persons)[::5])
            learn = holding.rows.take(~aside)
            check = holding.rows.take(aside)
            network = self._network_logits(learn, check, engine, seed)
            regression = regression_logits(table.inputs, classes, learn, holding.people[~aside], check.features)
            network_loss = log_loss(log_probabilities(network), check.classes).value
            regression_loss = log_loss(log_probabilities(regression), check.classes).value
            if network_loss < regression_loss:
                return self._network_logits(holding.rows, holding.test, engine, seed)
        return regression_logits(table.inputs, classes, holding.rows, holding.people, holding.test.features)

    def _network_logits(self, rows: Rows, scored: Rows, engine: Engine, seed: int) -> np.ndarray:
        table = self.table
        same_model = {name: getattr(self.plain, name) for name in ("model", "hidden", "cuts", "centre")}
        situation = TrainingContext(table, 1, None, self.delta, len(rows.classes) / len(table))
        recipe = resolve_recipe(self.recipe, {**self.overrides, **same_model, **_NO_FEDERATION}, situation)
        client = make_client("alone", rows, recipe.plan(len(rows.classes), None, self.delta), recipe, engine, seed)
        state = client.start()
        server = Server(recipe, engine.initial_weights, None, seed)
        while server.rounds < recipe.rounds and not server.diverged:
            run_round(server, [(client, state)])
        return logits_of(engine, server.released, scored, table)


def refitted_logits(training: Training, progress: Progress, holding: Holding) -> np.ndarray:
    """Return the logits on a party's test rows, from the federated model and from its personalised version."""
    table = training.federation.table
    recipe = training.recipe
    classes = len(table.classes.names)
    if recipe.model == "dense":
        layers = dense_layers(progress.weights, dense_widths(recipe, table))
        last = Linear(*layers[-1])
    else:  # Other models have no known last layer, so a linear map of their logits is fitted.
        last = Linear(np.eye(classes), np.zeros(classes))

    def inputs(rows: Rows) -> np.ndarray:
        if recipe.model == "dense":
            return last_inputs(layers, training.basis(rows.features))
        return logits_of(training.engine, progress.weights, rows, table)

    new = inputs(holding.test)
    if progress.server.diverged:
        return np.full((2, len(new), classes), np.nan)
    refitted = last
    if len(holding.people) and len(new):
        refitted = personalised(last, inputs(holding.rows), holding.rows.classes, holding.people)
    return np.stack([last(new), refitted(new)])


@dataclass(frozen=True, eq=False)
class Arms:
    """Runs a `ArmTask`. `recipe` and `overrides` are as the user gave them, and `plain` is their result without DP."""

    folds: Folds
    recipe: str | Recipe
    overrides: Mapping[str, Any]
    plain: Recipe
    delta: float

    def federation(self, task: ArmTask) -> Federation:
        """Return the task's fold. It has validation rows for Zeno, Ratio Loss and the user's own fusion rules."""
        rule = task.recipe.fusion if task.recipe else "fedavg"
        needs_rows = not is_built_in(rule) or isinstance(resolve_fusion(rule), Zeno | RatioLoss)
        return self.folds.federation(task.repeat, task.fold, needs_rows)

    def __call__(self, task: ArmTask) -> Scored:
        federation = self.federation(task)
        holdings = holdings_of(federation)
        seed = int(stream(self.folds.seed + task.repeat, "fold", task.fold).integers(2**63))
        with reproducible(task.recipe or self.plain), threadpool_limits(1):
            if task.recipe is None:
                scored = self._apart(federation, holdings, seed)
            else:
                scored = self._together(Training(federation, task.recipe, task.epsilon, self.delta, seed), holdings)
        order = np.argsort(np.concatenate([holding.tested for holding in holdings]))
        return replace(scored, logits=scored.logits[:, order].astype(np.float32))

    def _apart(self, federation: Federation, holdings: list[Holding], seed: int) -> Scored:
        alone = Alone(self.folds.table, self.recipe, self.overrides, self.plain, self.delta)
        *by_party, pooled = alone.logits(federation, [*holdings, Holding.pooled(holdings)], seed)
        return Scored(np.stack([np.concatenate(by_party), pooled]))

    def _together(self, training: Training, holdings: list[Holding]) -> Scored:
        progress = training.final(range(len(holdings)))
        logits = np.concatenate([refitted_logits(training, progress, holding) for holding in holdings], axis=1)
        return Scored(logits, training.guarantee(progress.server))
