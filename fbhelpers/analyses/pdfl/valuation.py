"""`fb.valuate`: measure what each client gains and gives, by training coalitions of the federation."""

import warnings
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.shapley import DEFAULT_ORDERS, EXACT_UP_TO, Coalition, Shapley
from fbhelpers.data.federation import TEST, VALIDATION, Federation, check_federation
from fbhelpers.data.rows import Rows
from fbhelpers.errors import InputError, listing
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.differences import gain, merit_of, own_gain
from fbhelpers.metrics.intervals import CRITICAL_Z
from fbhelpers.metrics.measures import check_suits, score_measure
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.provenance import record
from fbhelpers.streams import resolve_seed, stream
from fbhelpers.training.checks import check_training
from fbhelpers.training.engine import with_built_model
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.run import federation_settings
from fbhelpers.training.simulation import Training, engine_for, reproducible

_WORTH_WORKERS = 10**9  # inputs × rows × rounds of the fused engine, below which starting workers takes longer


class ValuationTask(NamedTuple):
    """One training: of a coalition, or with `alone` of one client outside the federation."""

    members: Coalition
    alone: bool = False


@dataclass(frozen=True, eq=False)
class _Model:
    weights: np.ndarray


@dataclass
class _Trainer:
    federation: Federation
    together: Recipe
    alone: Recipe
    epsilon: float | None
    delta: float
    seed: int
    ready: dict[bool, Training] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"ready": {}}  # each worker makes its own engines

    def setting(self, task: ValuationTask) -> tuple[Recipe, float | None, float]:
        if task.alone:
            return self.alone, None, self.delta
        return self.together, self.epsilon, self.delta

    def __call__(self, task: ValuationTask) -> _Model:
        with reproducible(self.together):
            if task.alone not in self.ready:
                self.ready[task.alone] = Training(self.federation, *self.setting(task), self.seed)
            return _Model(self.ready[task.alone].final(task.members).weights)


def recipe_alone(
    recipe: str | Recipe, overrides: dict[str, Any], together: Recipe, situation: TrainingContext
) -> Recipe:
    """Return the recipe for training alone: the model of `together`, without DP, fusion, faults or missed rounds."""
    by_itself = {
        "hidden": together.hidden,
        "cuts": together.cuts,
        "fusion": "fedavg",
        "participation": 1.0,
        "faulty": 0,
    }
    return resolve_recipe(recipe, overrides | by_itself, replace(situation, epsilon=None))


def _game(shapley: object, players: int, seed: int) -> Shapley | None:
    if shapley is False or shapley is None:
        return None
    if shapley == "exact" or (shapley is True and players <= EXACT_UP_TO):
        return Shapley.exact(players)
    if isinstance(shapley, str):
        raise InputError(f"shapley must be True, False, 'exact' or a number of sampled orders, but is {shapley!r}.")
    return Shapley.sampled(players, DEFAULT_ORDERS if shapley is True else shapley, seed)  # type: ignore[arg-type]


def _positions(federation: Federation, only: Iterable[Hashable] | None) -> list[int]:
    if only is None:
        only = federation.clients
    chosen = [only] if isinstance(only, str | int) else list(only)
    if not chosen or not set(chosen) <= set(federation.clients):
        raise InputError(f"only must name some of the clients, {listing(federation.clients)}, but is {chosen!r}.")
    return [position for position, name in enumerate(federation.clients) if name in chosen]


def _train(
    trainer: _Trainer, tasks: list[ValuationTask], stored: bool, workers: Workers, progress: bool
) -> dict[ValuationTask, np.ndarray]:
    federation = trainer.federation
    recipe = trainer.together
    subject = ["coalition", federation.fingerprint, trainer.seed]
    if recipe.statistic_share:
        subject.append(federation.table.positive)
    keyed = []
    for task in tasks:
        key = training_key([*subject, sorted(task.members)], *trainer.setting(task)) if stored else None
        keyed.append((key, task))
    rows = federation.sizes.mean() * sum(len(task.members) for task in tasks)
    little = rows * recipe.rounds * recipe.epochs * federation.table.n_features < _WORTH_WORKERS
    if workers.jobs is None and recipe.fused and little:
        workers = replace(workers, jobs=1)
    models = run_stored(trainer, _Model, keyed, workers=workers, progress="coalitions trained" if progress else None)
    return {task: model.weights for task, model in zip(tasks, models, strict=True)}


def valuate(
    federation: Federation,
    recipe: str | Recipe = "thesis",
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    seed: int | None = 0,
    score: Any = None,
    shapley: bool | int | str = False,
    only: Iterable[Hashable] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
    progress: bool = True,
    **overrides: Any,
) -> pd.DataFrame:
    """Each client's measured benefit and contribution, with `_low` and `_high` (95%) and `_n` (rows) for both.

    - `benefit`: the federated model's score minus that of the client's own model, on its validation rows.
    - `contribution`: the test score with everyone minus that without the client, on the same random streams.

    A client that trains alone shares nothing, so its own model is trained without DP whatever `epsilon` is. The
    empty coalition has the untrained model. The values come from many trainings and from held-out rows, so ε does not
    cover them. Models are scored without `thresholds`.

    Args:
        federation: From `fb.federate`.
        recipe, epsilon, delta, seed, **overrides: As for `fb.train`.
        score: "f1" (weighted, the default), "accuracy", "precision", "recall", "balanced_accuracy", "macro_f1",
            "auc", "brier", "log_loss" or "calibration_slope"; for a continuous target "rmse" (the default), "mae", "r2"
            or "mean_error"; or your own measure, as for `fb.sweep`. Above zero is always better: a lower loss, or a
            slope nearer 1.
        shapley: Adds `shapley` and its standard error `shapley_error`. True is exact for up to 8 clients and samples
            40 orders for more; "exact" and a number of orders choose. The values add up to `.attrs["total"]`.
        only: The clients to measure, each of which takes two trainings. By default, all.
        jobs, scheduler, trusted_network, progress: As for `fb.sweep`. Trained coalitions are stored like its cells.
    """
    check_federation(federation)
    situation = TrainingContext.of(federation, epsilon, delta)
    epsilon = situation.epsilon
    delta = situation.delta
    scoring = score_measure(score or ("rmse" if federation.table.continuous else "f1"))
    check_suits(scoring, federation.table)
    together = resolve_recipe(recipe, overrides, situation)
    alone = recipe_alone(recipe, overrides, together, situation)
    check_training(federation, together, epsilon, delta)
    record("valuate", federation.table, [federation_settings(federation, together, epsilon, delta, seed)])
    drawn = resolve_seed(seed)
    together = with_built_model(together, federation.table, drawn)
    trainer = _Trainer(federation, together, replace(alone, model=together.model), epsilon, delta, drawn)
    engine = engine_for(together, federation, drawn)
    positions = _positions(federation, only)
    game = _game(shapley, len(federation.clients), drawn)

    everyone = ValuationTask(frozenset(range(len(federation.clients))))
    without = {client: ValuationTask(everyone.members - {client}) for client in positions}
    by_themselves = {client: ValuationTask(frozenset({client}), alone=True) for client in positions}
    coalitions = map(ValuationTask, game.coalitions if game else ())
    tasks = dict.fromkeys([everyone, *without.values(), *coalitions, *by_themselves.values()])
    models = _train(trainer, list(tasks), seed is not None, Workers(jobs, scheduler, trusted_network), progress)
    failed = {task for task, weights in models.items() if not np.isfinite(weights).all()}
    if failed:
        warnings.warn(
            f"{len(failed)} trainings diverged, and what rests on them is NaN. Lower learning_rate.", stacklevel=2
        )

    def predictions(logits: np.ndarray, rows: Rows) -> Predictions:
        return Predictions.of(logits, rows, federation.table.positive_code, len(federation.table.groups.names))

    def difference(name: str, rows: Rows, other: ValuationTask, client: int) -> dict[str, float]:
        value = low = high = np.nan
        if len(rows.targets) and not {everyone, other} & failed:
            held = engine.hold(rows)
            first, second = (engine.logits(models[task], held) for task in (everyone, other))
            rng = stream(drawn, name, federation.clients[client])
            if scoring.own:
                value, low, high = own_gain(scoring, predictions(first, rows), predictions(second, rows), rng)
            else:
                value, low, high = gain(scoring, rows.targets, first, second, rng)
        return {name: value, f"{name}_low": low, f"{name}_high": high, f"{name}_n": len(rows.targets)}

    test = federation.rows(TEST)
    rows = [
        difference("benefit", federation.rows(VALIDATION, client), by_themselves[client], client)
        | difference("contribution", test, without[client], client)
        for client in positions
    ]
    frame = pd.DataFrame(rows, pd.Index(federation.clients, name="client")[positions])
    if game is not None:
        held = engine.hold(test)

        def utility(members: Coalition) -> float:
            if ValuationTask(members) in failed:
                return np.nan
            logits = engine.logits(models[ValuationTask(members)], held)
            if scoring.own:
                return scoring.merit(scoring.of(predictions(logits, test)))
            return merit_of(scoring, logits, test.targets)

        frame["shapley"], frame["shapley_error"] = np.array(game.values(utility))[:, positions]
        frame.attrs["total"] = utility(everyone.members) - utility(frozenset())
    return frame


def sample_clients(federation: Federation, most: int = 40, seed: int = 0) -> list[Hashable]:
    """Choose the clients to measure, for `only=`: all, or a random `most` of them, since each takes its own trainings.

    A client with under five training rows is never chosen, so the results are fit to share.
    """
    shown = [name for name in federation.clients if name not in federation.tiny]
    drawn = stream(seed, "measured clients").permutation(len(shown))[:most]
    return [shown[position] for position in np.sort(drawn)]


def contributions(federation: Federation, seeds: Iterable[int], **keywords: Any) -> pd.DataFrame:
    """Measure each client's contribution at several seeds, and return the mean `value` with `low` and `high` (95%).

    The interval allows for the luck of training and for the choice of test rows, which the seeds share.

    Args:
        **keywords: As for `fb.valuate`.
    """
    federation.table.require_classes("contributions", "Use fb.valuate.")
    rows = pd.concat([valuate(federation, seed=seed, **keywords) for seed in seeds])
    by_client = rows["contribution"].groupby("client", sort=False)
    of_rows = ((rows["contribution_high"] - rows["contribution_low"]) / 2).groupby("client", sort=False).mean()
    margin = np.hypot(of_rows, CRITICAL_Z * by_client.sem().fillna(0))
    value = by_client.mean()
    return pd.DataFrame({"value": value, "low": (value - margin).clip(-1), "high": (value + margin).clip(upper=1)})
