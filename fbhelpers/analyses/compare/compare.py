"""`fb.compare`: what each client gets alone, from the federation, from that personalised, and from pooling."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.alone import is_linear
from fbhelpers.analyses.compare.arms import (
    ALONE,
    COMPARISON_VERSION,
    FEDERATED,
    PERSONALISED,
    POOLED,
    Arms,
    ArmTask,
    Scored,
)
from fbhelpers.analyses.compare.comparison import Comparison, Model
from fbhelpers.analyses.compare.folds import Folds
from fbhelpers.analyses.compare.simulated_study import (
    STUDY_SETTINGS,
    as_wide_as_a_study,
    study_recipe,
    study_schema,
    why_no_study,
)
from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.data.federation import Federation
from fbhelpers.data.limits import check_limit
from fbhelpers.data.table import Table
from fbhelpers.errors import DataWarning, InputError, whole
from fbhelpers.experiments.grid import checked_axis
from fbhelpers.experiments.keys import Key, training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.provenance import record
from fbhelpers.training.checks import check_training
from fbhelpers.training.engine import with_built_model
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.run import why_void
from fbhelpers.training.sharing import against
from fbhelpers.training.simulation import trust


def _settled(recipe: str | Recipe, overrides: Mapping[str, Any], situation: TrainingContext) -> Recipe:
    """Resolve the recipe with shared noise, unless the user chose the noise or the recipe cannot share it."""
    if "noise" in overrides or isinstance(recipe, Recipe):
        return resolve_recipe(recipe, overrides, situation)
    shared = resolve_recipe(recipe, {**overrides, "noise": "shared"}, situation)
    try:
        shared.check_sharing()
    except InputError:
        return resolve_recipe(recipe, overrides, situation)
    return shared


def _recipes(
    folds: Folds, recipe: str | Recipe, overrides: Mapping[str, Any], budgets: list[float | None], delta: float
) -> list[Recipe]:
    """Settle the recipe for each ε, with one and the same model."""
    table = folds.table
    trained = folds.federation(0, 0).sizes.sum() / len(table)
    situations = [TrainingContext(table, len(folds.whole.clients), epsilon, delta, trained) for epsilon in budgets]
    recipes = [_settled(recipe, overrides, situation) for situation in situations]
    model = with_built_model(recipes[0], table, folds.seed).model
    return [replace(settled, model=model) for settled in recipes]


def _encoded_width(table: Table) -> int:
    """Estimate how many inputs the models have, which cut a number into about ten pieces."""
    numbers = [column.name for column in table.inputs if column.kind in ("number", "date")]
    return table.n_features + int((table.frame[numbers].nunique().clip(2, 11) - 2).sum())


def plan_comparison(
    source: Table | Federation,
    epsilons: Iterable[float | None],
    folds: int,
    repeats: int,
    seed: int,
    recipe: str | Recipe | None = None,
    delta: float = 1e-5,
    **overrides: Any,
) -> tuple[Arms, list[ArmTask]]:
    """Check the arguments and list the comparison's tasks. The tasks without a recipe come first."""
    design = Folds.of(source, folds, repeats, whole("seed", seed, 0))
    table = design.table
    table.require_regression_fits("fb.compare", continuous_too=True)
    budgets = checked_axis("epsilons", epsilons, check_epsilon)
    check_limit("runs", len(budgets) * design.count * design.repeats, "The comparison")
    check_limit("rows × inputs to compare", len(table) * _encoded_width(table), table.name)
    check_delta(delta)
    schema = None
    if why_no_study(design.whole, recipe, overrides):
        plain, *recipes = _recipes(design, recipe or "tuned", overrides, [None, *budgets], delta)
    else:
        schema = study_schema(table)
        design = replace(design, whole=replace(design.whole, table=as_wide_as_a_study(table)))
        plain = study_recipe(table, overrides)
        recipes = [plain] * len(budgets)
    settings = [(None, None), *zip(recipes, budgets, strict=True)]
    unshared = {name: value for name, value in overrides.items() if name != "honest"}
    arms = Arms(design, recipe or "tuned", unshared, plain, delta, schema)
    tasks = []
    for (task_recipe, epsilon), repeat, fold in product(settings, range(design.repeats), range(design.count)):
        task = ArmTask(repeat, fold, task_recipe, epsilon)
        if task_recipe:
            check_training(arms.federation(task), task_recipe, epsilon, delta)
        tasks.append(task)
    return arms, tasks


def _key(arms: Arms, task: ArmTask) -> Key | None:
    folds = arms.folds
    subject = ["fold", COMPARISON_VERSION, folds.whole.fingerprint, folds.count, folds.seed + task.repeat, task.fold]
    if task.recipe:
        if arms.schema:
            subject += [RELEASE_VERSION, str(arms.schema)]
        if task.recipe.statistic_share:
            subject.append(folds.table.positive)
        return training_key(subject, task.recipe, task.epsilon, arms.delta)
    if is_linear(arms.plain):
        return training_key([*subject, "apart"], Recipe(), None, 0.0)
    return training_key([*subject, "apart", repr((arms.recipe, sorted(arms.overrides.items())))], arms.plain, None, 0.0)


def _as_recorded(arms: Arms, recipe: Recipe) -> dict[str, Any]:
    """Return the settings that provenance shows. A study has only a few of a recipe's."""
    if arms.schema is None:
        return {"recipe": recipe}
    return {"model": "a study's"} | {name: getattr(recipe, name) for name in STUDY_SETTINGS}


def _gathered(arms: Arms, done: list[tuple[ArmTask, Scored]], no_study: str) -> Comparison:
    """Put each fold's logits at its rows, and note the privacy guarantee of each ε."""
    folds = arms.folds
    numbers = folds.numbers[:, folds.numbers[0] >= 0]
    logits: dict[Model, np.ndarray] = {}
    recipes = {}
    privacy = {}
    for task, scored in done:
        epsilon = task.epsilon or math.inf
        names = (FEDERATED, PERSONALISED) if task.recipe else (ALONE, POOLED)
        for arm, fold_logits in zip(names, scored.logits, strict=True):
            if (arm, epsilon) not in logits:
                logits[arm, epsilon] = np.empty((*numbers.shape, fold_logits.shape[1]), fold_logits.dtype)
            logits[arm, epsilon][task.repeat, numbers[task.repeat] == task.fold] = fold_logits
        if task.recipe and epsilon not in recipes:
            recipes[epsilon] = task.recipe
            # Count clients in the whole federation, since a fold may hold out a client's only row.
            trusted = trust(folds.whole, task.recipe, task.epsilon)
            adversary = "nobody"
            if scored.guarantee not in ("none", "void"):
                adversary = against(**trusted, clients=int(np.count_nonzero(folds.whole.sizes)))
            privacy[epsilon] = {"guarantee": scored.guarantee, "delta": arms.delta, **trusted, "against": adversary}
    return Comparison(folds, recipes, pd.DataFrame.from_dict(privacy, "index").rename_axis("epsilon"), logits, no_study)


def compare(
    table: Table | Federation,
    epsilons: Iterable[float | None] = (1.0,),
    folds: int = 5,
    repeats: int = 2,
    seed: int = 0,
    *,
    recipe: str | Recipe | None = None,
    delta: float = 1e-5,
    details: bool = False,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> Any:
    """Is joining better than going alone? Four models for each client, cross-validated on its own rows.

    - `alone`: the best that it would do with its own rows, without DP.
    - `federated`: the model that a study across sites would give them at ε, from the steps of `fb.release`.
    - `personalised`: that one, refitted on its own rows. It never leaves the client, so it costs no ε.
    - `pooled`: one model from all rows, without DP.

    The result has a row per `client`, `epsilon` (∞ for no DP), `arm` and `metric` (auc, brier, log_loss,
    calibration_slope and accuracy): `value`, its 95% interval `low` and `high`, and the `n` rows scored; then `gain`,
    `gain_low` and `gain_high` against alone, where above zero is better. For AUC, `shrunk`, `shrunk_low` and
    `shrunk_high` are the best estimate of that gain, which also draws on the other clients and the other ε. What is
    undefined, such as the AUC of a client with one class, is NaN. `.attrs["against"]` says whom each ε holds against,
    and `.attrs["model"]` whether the model is a study's. The scores themselves lie outside ε.

    For a continuous target the metrics are r2, rmse, mae and mean_error, and R² takes the place of the AUC.

    Args:
        table: One with a client column. Or a `Federation`, whose simulated clients hold all but its test rows.
        epsilons: Budgets; None is no DP.
        folds: Each row is held out in one of so many, together with its person's other rows and with any copies of it.
            A table with its own `split` is scored on its test rows instead.
        repeats: How often to do so, with new folds and new noise.
        seed: Decides both.
        recipe, delta, **overrides: As for `fb.train`. A study has `delta`, `noise`, `honest`, `class_weights`,
            `group_weights` and `thresholds`. With a recipe or any other setting, and on images, the model is trained as
            by `fb.train`, with "tuned" by default, and is no study's. The noise is "shared" unless you give `noise` or
            a `Recipe`, or the fusion rule or the unit cannot take it. Models are scored without `thresholds`.
        details: Return an `fb.Comparison`, which also has verdicts, means over clients, groups and calibration. It
            marks a void ε and a run that diverged in its tables, and gives no warning of them.
        jobs, scheduler, trusted_network, progress: As for `fb.sweep`. Finished folds are stored like its cells.
    """
    arms, tasks = plan_comparison(table, epsilons, folds, repeats, seed, recipe, delta, **overrides)
    design = {"folds": folds, "repeats": repeats, "seed": seed, "delta": delta}
    trained = (design | _as_recorded(arms, task.recipe) | {"epsilon": task.epsilon} for task in tasks if task.recipe)
    record("compare", arms.folds.whole.table, trained)
    keyed = [(_key(arms, task), task) for task in tasks]
    counting = "folds trained" if progress else None
    done = run_stored(arms, Scored, keyed, workers=Workers(jobs, scheduler, trusted_network), progress=counting)
    comparison = _gathered(arms, list(zip(tasks, done, strict=True)), why_no_study(arms.folds.whole, recipe, overrides))
    if details:
        return comparison
    if not all(np.isfinite(scored.logits).all() for scored in done):
        warnings.warn("Some trainings diverged, and what rests on them is NaN. Lower learning_rate.", stacklevel=2)
    if "void" in set(comparison.privacy["guarantee"]):
        warnings.warn(why_void(next(iter(comparison.recipes.values()))), stacklevel=2)
    if comparison.copies_note:
        warnings.warn(comparison.copies_note, DataWarning, stacklevel=2)
    comparison.scores.attrs |= {"against": comparison.privacy["against"].to_dict(), "model": comparison.model}
    return comparison.scores
