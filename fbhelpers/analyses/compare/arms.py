"""Train the four models of one fold, and return their logits on the rows that the fold holds out."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from fbhelpers.analyses.compare.alone import Alone
from fbhelpers.analyses.compare.folds import Folds, Holding, holdings_of, places_of
from fbhelpers.analyses.compare.simulated_study import SimulatedStudy
from fbhelpers.data.federation import Federation
from fbhelpers.data.rows import Rows
from fbhelpers.data.schema import Schema
from fbhelpers.streams import stream
from fbhelpers.training.dense import dense_layers, dense_widths, last_inputs
from fbhelpers.training.evaluation import logits_of
from fbhelpers.training.fusion.catalogue import may_read_rows
from fbhelpers.training.predictor import in_units_of
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.ridge import Linear, personalised
from fbhelpers.training.simulation import Progress, Training, reproducible

ARMS = ALONE, FEDERATED, PERSONALISED, POOLED = ("alone", "federated", "personalised", "pooled")
COMPARISON_VERSION = 2  # part of a stored fold's key; raise it with any change to these models or to the folds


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


def refitted_logits(training: Training, progress: Progress, holding: Holding) -> np.ndarray:
    """Return the logits on a party's test rows, from the federated model and from its personalised version."""
    table = training.federation.table
    recipe = training.recipe
    classes = table.outputs
    if recipe.model == "dense":
        layers = dense_layers(progress.weights, dense_widths(recipe, table))
        last = Linear(*layers[-1])
    else:  # Other models have no known last layer, so a linear map of their logits is fitted.
        last = Linear(np.eye(classes), np.zeros(classes))
    target = training.basis.target
    if target:
        last = Linear(*in_units_of(target, last.weights, last.bias))

    def inputs(rows: Rows) -> np.ndarray:
        if recipe.model == "dense":
            return last_inputs(layers, training.basis(rows.features))
        logits = logits_of(training.engine, progress.weights, rows, table)
        return (logits - target.centre) / target.scale if target else logits

    new = inputs(holding.test)
    if progress.server.diverged:
        return np.full((2, len(new), classes), np.nan)
    refitted = last
    if len(holding.people) and len(new):
        refitted = personalised(last, inputs(holding.rows), holding.rows.targets, holding.people)
    return np.stack([last(new), refitted(new)])


@dataclass(frozen=True, eq=False)
class Arms:
    """Runs an `ArmTask`.

    Attributes:
        recipe, overrides: As the user gave them.
        plain: Their result without DP.
        schema: The study's, if the federated model is a study's, and otherwise None.
    """

    folds: Folds
    recipe: str | Recipe
    overrides: Mapping[str, Any]
    plain: Recipe
    delta: float
    schema: Schema | None

    def federation(self, task: ArmTask) -> Federation:
        """Return the task's fold. It has validation rows for Zeno, Ratio Loss and the user's own fusion rules."""
        needs_rows = task.recipe is not None and may_read_rows(task.recipe.fusion)
        return self.folds.federation(task.repeat, task.fold, needs_rows)

    def __call__(self, task: ArmTask) -> Scored:
        federation = self.federation(task)
        seed = int(stream(self.folds.seed + task.repeat, "fold", task.fold).integers(2**63))
        with reproducible(task.recipe or self.plain), threadpool_limits(1):
            logits, guarantee = self._logits(federation, task, seed)
        order = np.argsort(np.concatenate([places.tested for places in places_of(federation)]))
        return Scored(logits[:, order].astype(float if self.folds.table.continuous else np.float32), guarantee)

    def _logits(self, federation: Federation, task: ArmTask, seed: int) -> tuple[np.ndarray, str]:
        """Return the task's two arms' logits on the held-out rows, party after party, and the privacy guarantee."""
        units = self.folds.units
        if task.recipe and self.schema:
            study = SimulatedStudy.of(federation, self.schema, task.recipe, task.epsilon, self.delta, seed)
            logits = [study.logits(places, units) for places in places_of(federation)]
            return np.concatenate(logits, axis=1), task.recipe.unit if task.epsilon else "none"
        holdings = holdings_of(federation, units)
        if task.recipe:
            training = Training(federation, task.recipe, task.epsilon, self.delta, seed)
            progress = training.final(range(len(holdings)))
            logits = [refitted_logits(training, progress, holding) for holding in holdings]
            return np.concatenate(logits, axis=1), training.guarantee(progress.server)
        alone = Alone(self.folds.table, self.recipe, self.overrides, self.plain, self.delta)
        *by_party, pooled = alone.logits(federation, [*holdings, Holding.pooled(holdings)], seed)
        return np.stack([np.concatenate(by_party), pooled]), "none"
