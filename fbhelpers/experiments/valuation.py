"""`fb.valuate`: measure what each client gains and gives, by training coalitions of the federation."""

import warnings
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analysis.pdfl.differences import SCORES, paired_difference, score_of
from fbhelpers.analysis.pdfl.shapley import DEFAULT_ORDERS, EXACT_UP_TO, Coalition, Shapley
from fbhelpers.data.federation import TEST, TRAIN, VALIDATION, Federation, Rows, check_federation
from fbhelpers.errors import InputError, one_of
from fbhelpers.experiments.stored import run_stored, training_key
from fbhelpers.experiments.workers import Workers
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.streams import resolve_seed, stream
from fbhelpers.training.cookbook import Situation, resolve_recipe
from fbhelpers.training.engine import engine_for
from fbhelpers.training.loop import Training, check_training, repeatably
from fbhelpers.training.recipe import Recipe

Task = tuple[Coalition, bool]  # who trains, and whether it is one client by itself, outside the federation
_WORTH_WORKERS = 10**9  # inputs × rows × rounds of the fused engine, below which starting workers takes longer


@dataclass(frozen=True, eq=False)
class _Model:
    weights: np.ndarray


@dataclass
class _Trainer:
    federation: Federation
    settings: dict[bool, tuple[Recipe, float | None]]  # the recipe and ε, by whether a client trains by itself
    delta: float
    seed: int
    ready: dict[bool, Training] = field(default_factory=dict)

    def __call__(self, task: Task) -> _Model:
        members, alone = task
        with repeatably(self.settings[alone][0]):
            if alone not in self.ready:
                self.ready[alone] = Training(self.federation, *self.settings[alone], self.delta, self.seed)
            return _Model(self.ready[alone].final(members).weights)


def _game(shapley: object, players: int, seed: int) -> Shapley | None:
    if shapley is False or shapley is None:
        return None
    if shapley == "exact" or (shapley is True and players <= EXACT_UP_TO):
        return Shapley.exact(players)
    if isinstance(shapley, str):
        raise InputError(f"shapley must be True, False, 'exact' or a number of sampled orders, but is {shapley!r}.")
    return Shapley.sampled(players, DEFAULT_ORDERS if shapley is True else shapley, seed)  # type: ignore[arg-type]


def _train(
    trainer: _Trainer, tasks: list[Task], stored: bool, workers: Workers, progress: bool
) -> dict[Task, np.ndarray]:
    federation, recipe = trainer.federation, trainer.settings[False][0]
    subject = ["coalition", federation.fingerprint, trainer.seed]
    keys = [
        stored and training_key([*subject, sorted(members)], *trainer.settings[alone], trainer.delta)
        for members, alone in tasks
    ]
    rows = (federation.part == TRAIN).sum() * sum(len(members) for members, _ in tasks) / len(federation.clients)
    if (
        workers.jobs is None
        and recipe.fused
        and rows * recipe.rounds * recipe.epochs * federation.table.n_features < _WORTH_WORKERS
    ):
        workers = replace(workers, jobs=1)
    keyed = [(key or None, task) for key, task in zip(keys, tasks, strict=True)]
    models = run_stored(trainer, _Model, keyed, workers=workers, progress="coalitions trained" if progress else None)
    return {task: model.weights for task, model in zip(tasks, models, strict=True)}


def valuate(
    federation: Federation,
    recipe: str | Recipe = "thesis",
    *,
    epsilon: float | None = None,
    delta: float = 1e-5,
    seed: int | None = 0,
    score: str = "f1",
    shapley: bool | int | str = False,
    jobs: int | None = None,
    scheduler: Any = None,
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
        score: "f1" (weighted), "accuracy", "precision", "recall" or "balanced_accuracy".
        shapley: Adds `shapley` and its standard error `shapley_error`. True is exact for up to 8 clients and samples
            40 orders for more; "exact" and a number of orders choose. The values add up to `.attrs["total"]`.
        jobs, scheduler, progress: As for `fb.sweep`. Trained coalitions are stored like its cells.
    """
    check_federation(federation)
    epsilon, delta, scorer = check_epsilon(epsilon), check_delta(delta), SCORES[one_of("score", score, SCORES)]
    situation = Situation(federation.table, len(federation.clients), epsilon, delta)
    together = resolve_recipe(recipe, overrides, situation)
    # By itself a client has the same kind of model, but no server, no fault and no round off.
    by_itself = {"hidden": together.hidden, "fusion": "fedavg", "participation": 1.0, "faulty": 0}
    alone = resolve_recipe(recipe, overrides | by_itself, replace(situation, epsilon=None))
    check_training(federation, together, epsilon, delta)
    trainer = _Trainer(federation, {False: (together, epsilon), True: (alone, None)}, delta, resolve_seed(seed))
    engine, classes = engine_for(together, federation, trainer.seed), len(federation.table.classes.names)
    positions = range(len(federation.clients))
    everyone, game = frozenset(positions), _game(shapley, len(positions), trainer.seed)

    coalitions = [everyone, *(everyone - {at} for at in positions), *(game.coalitions if game else ())]
    tasks: list[Task] = [
        *((members, False) for members in coalitions),
        *((frozenset({at}), True) for at in positions),
    ]
    models = _train(trainer, list(dict.fromkeys(tasks)), seed is not None, Workers(jobs, scheduler), progress)
    if failed := [task for task, weights in models.items() if not np.isfinite(weights).all()]:
        warnings.warn(
            f"{len(failed)} trainings diverged, and what rests on them is NaN. Lower learning_rate.", stacklevel=2
        )

    def difference(name: str, rows: Rows, other: Task, at: int) -> dict[str, float]:
        estimate, pair = (np.nan,) * 3, ((everyone, False), other)
        if len(rows.classes) and not set(pair) & set(failed):
            first, second = (engine.predict(models[task], engine.hold(rows))[0] for task in pair)
            rng = stream(trainer.seed, name, federation.clients[at])
            estimate = paired_difference(scorer, rows.classes, first, second, classes, rng)
        return dict(
            zip((name, f"{name}_low", f"{name}_high", f"{name}_n"), (*estimate, len(rows.classes)), strict=True)
        )

    test = federation.rows(TEST)
    rows = [
        difference("benefit", federation.rows(VALIDATION, at), (frozenset({at}), True), at)
        | difference("contribution", test, (everyone - {at}, False), at)
        for at in positions
    ]
    frame = pd.DataFrame(rows, pd.Index(federation.clients, name="client"))
    if game is not None:
        held = engine.hold(test)

        def utility(members: Coalition) -> float:
            task = members, False
            return (
                np.nan
                if task in failed
                else score_of(scorer, test.classes, engine.predict(models[task], held)[0], classes)
            )

        frame["shapley"], frame["shapley_error"] = game.values(utility)
        frame.attrs["total"] = utility(everyone) - utility(frozenset())
    return frame
