"""The best model that a party can train from its own rows, without DP."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri

from fbhelpers.analyses.compare.folds import Holding
from fbhelpers.data.encoding import MOST_LEVELS
from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import MAX_LEVELS, Column, Table
from fbhelpers.metrics.probabilities import log_loss, outputs_to_score
from fbhelpers.metrics.regression import rmse
from fbhelpers.streams import stream
from fbhelpers.training.basis import Basis, numeric_columns
from fbhelpers.training.client import make_client
from fbhelpers.training.engine import Engine
from fbhelpers.training.evaluation import logits_of
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import FAIRNESS_REMEDIES, Recipe
from fbhelpers.training.ridge import averaged, ridge_path, shares_of
from fbhelpers.training.round import run_round
from fbhelpers.training.server import Server
from fbhelpers.training.simulation import engine_for

_ROWS_TO_A_PIECE = 12  # A numeric feature gets √rows / this many bins, so larger tables get more.
_MOST_PIECES = 12
_MOST_RAMPS = 200
_FEWEST_FOR_NETWORK = 100  # people
_NO_REMEDIES = dict.fromkeys((*FAIRNESS_REMEDIES, "undersample"), False)
_NO_FEDERATION = {"fusion": "fedavg", "participation": 1.0, "faulty": 0, **_NO_REMEDIES}


def is_linear(recipe: Recipe) -> bool:
    return recipe.model == "dense" and not recipe.hidden


def with_all_levels(column: Column, levels: int) -> Column:
    """Widen a category with so many listed levels to the inputs that a study gives it, so that going alone has them."""
    if column.width < MAX_LEVELS:
        return column
    return replace(column, width=max(min(levels, MOST_LEVELS) + 1, MAX_LEVELS))


def _as_normal_scores(numbers: Mapping[int, Column], features: np.ndarray, fitted: int) -> np.ndarray:
    """Replace each number by the normal quantile of its rank among the first `fitted` rows. A missing one is 0."""
    scores = features.copy()
    for position, column in numbers.items():
        values = features[:, position]
        is_known = features[:, position + 1] < 0.5 if column.width > 1 else np.ones(len(values), bool)
        distinct, counts = np.unique(values[:fitted][is_known[:fitted]], return_counts=True)
        if len(distinct):
            quantiles = ndtri((counts.cumsum() - counts / 2) / counts.sum())
            scores[:, position] = np.where(is_known, np.interp(values, distinct, quantiles), 0)
    return scores


def _views(columns: tuple[Column, ...], features: np.ndarray, fitted: int) -> Iterator[np.ndarray]:
    """Yield the inputs with the numbers standardised, as normal scores, and piecewise linear in those scores.

    The last two do not depend on a number's scale, such as whether it is a laboratory value or its logarithm. Each view
    is fitted to the first `fitted` rows.
    """
    numbers = numeric_columns(columns)
    scales = np.ones(features.shape[1], features.dtype)
    spreads = features[:fitted, list(numbers)].std(axis=0, dtype=float)
    scales[list(numbers)] = np.where(spreads > 1e-6, spreads, 1.0)
    yield features / scales
    if not numbers:
        return
    scores = _as_normal_scores(numbers, features, fitted)
    yield scores
    pieces = min(max(round(fitted**0.5 / _ROWS_TO_A_PIECE), 1), _MOST_PIECES, _MOST_RAMPS // len(numbers))
    if pieces:
        unbounded = tuple(replace(column, bounds=None) for column in columns)
        yield Basis.fit(unbounded, scores[:fitted], pieces)(scores)


def regression_logits(
    columns: tuple[Column, ...], classes: int, rows: Rows, people: np.ndarray, inputs: np.ndarray
) -> np.ndarray:
    """Predict `inputs` with ridge regressions on each view of `rows`, averaged by their leave-one-out likelihood."""
    count = len(rows.targets)
    if not count:
        return np.zeros((len(inputs), classes))
    offset = 0.0
    if classes == 1:  # A continuous target is pulled toward its mean. Its error has no limit, so nothing extrapolates.
        offset = rows.targets.mean()
        inputs = inputs.clip(rows.features.min(axis=0), rows.features.max(axis=0))
    fits = []
    logits = []
    for view in _views(columns, np.concatenate([rows.features, inputs]), count):
        fits.append(averaged(ridge_path(view[:count], np.full((count, classes), offset), rows.targets, people)))
        logits.append(fits[-1](view[count:]))
    return offset + np.average(logits, axis=0, weights=shares_of(fits))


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
        return [self._best_logits(holding, federation, engine, seed) for holding in holdings]

    def _best_logits(self, holding: Holding, federation: Federation, engine: Engine | None, seed: int) -> np.ndarray:
        """Use regression, or the recipe's network if that does better on a held-out fifth of the party's people."""
        table = self.table
        classes = table.outputs
        if not len(holding.test.targets):
            return np.empty((0, classes))
        if table.continuous and not len(holding.people):  # a party without rows knows only a typical value
            return np.full((len(holding.test.targets), 1), table.targets[federation.part == TRAIN].mean())
        persons = np.unique(holding.people)
        if engine is not None and len(persons) >= _FEWEST_FOR_NETWORK:
            aside = np.isin(holding.people, stream(seed, "choice of model").permutation(persons)[::5])
            learn = holding.rows.take(~aside)
            check = holding.rows.take(aside)
            network = self._network_logits(learn, check, engine, seed)
            regression = regression_logits(table.inputs, classes, learn, holding.people[~aside], check.features)
            loss = rmse if table.continuous else log_loss
            network_loss = loss(outputs_to_score(network), check.targets).value
            regression_loss = loss(outputs_to_score(regression), check.targets).value
            if network_loss < regression_loss:
                return self._network_logits(holding.rows, holding.test, engine, seed)
        return regression_logits(table.inputs, classes, holding.rows, holding.people, holding.test.features)

    def _network_logits(self, rows: Rows, scored: Rows, engine: Engine, seed: int) -> np.ndarray:
        table = self.table
        same_model = {name: getattr(self.plain, name) for name in ("model", "hidden", "cuts", "centre")}
        situation = TrainingContext(table, 1, None, self.delta, len(rows.targets) / len(table))
        recipe = resolve_recipe(self.recipe, {**self.overrides, **same_model, **_NO_FEDERATION}, situation)
        client = make_client("alone", rows, recipe.plan(len(rows.targets), None, self.delta), recipe, engine, seed)
        state = client.start()
        server = Server(recipe, engine.initial_weights, None, seed)
        while server.rounds < recipe.rounds and not server.diverged:
            run_round(server, [(client, state)])
        return logits_of(engine, server.released, scored, table)
