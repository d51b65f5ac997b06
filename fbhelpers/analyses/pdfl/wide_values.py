"""Measure a wide cohort's clients as `fb.valuate` and `fb.compare` would, but on far more rows than they hold."""

from dataclasses import dataclass, replace

import numpy as np

from fbhelpers.analyses.compare.alone import Alone
from fbhelpers.analyses.compare.arms import refitted_logits
from fbhelpers.analyses.compare.folds import Holding, Places
from fbhelpers.analyses.compare.simulated_study import (
    SimulatedStudy,
    as_wide_as_a_study,
    study_recipe,
    study_schema,
    why_no_study,
)
from fbhelpers.analyses.pdfl.examples import WIDE_TARGETS
from fbhelpers.analyses.pdfl.setting import Setting
from fbhelpers.analyses.pdfl.valuation import recipe_alone
from fbhelpers.analyses.pdfl.wide_dealing import WideCohort
from fbhelpers.data.federation import TEST, TRAIN, Federation
from fbhelpers.metrics.differences import merit_of
from fbhelpers.metrics.measures import MEASURES
from fbhelpers.training.simulation import Training

WIDE_VERSION = 2  # part of a stored cohort's key; raise it with any change to the dealing or to these values


@dataclass(frozen=True, eq=False)
class Values:
    """Measured values, indexed [seed, client, target]. Each seed trains anew and is scored on its own test rows."""

    values: np.ndarray


def _resampled(weights: np.ndarray, turn: int, turns: int) -> np.ndarray:
    """Resample this seed's share of the test rows systematically, each row in proportion to its weight."""
    rows = np.arange(turn, len(weights), turns)
    shares = weights[rows].cumsum()
    return rows[np.searchsorted(shares, (np.arange(len(rows)) + 0.5) / len(rows) * shares[-1])]


def _difference(score: str, first: np.ndarray, second: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> float:
    if not len(rows):
        return np.nan
    scoring = MEASURES[score]
    return merit_of(scoring, first[rows], classes[rows]) - merit_of(scoring, second[rows], classes[rows])


def _holding(federation: Federation, client: int) -> Holding:
    shard = federation.rows(TRAIN, client)
    return Holding(shard, np.arange(len(shard.targets)), federation.rows(TEST))


def _alone(federation: Federation, clients: list[int], delta: float, seed: int) -> list[np.ndarray]:
    """Return the logits on the test rows of each of these clients' own best model."""
    if not why_no_study(federation, None, {}):
        federation = replace(federation, table=as_wide_as_a_study(federation.table))
    alone = Alone(federation.table, "tuned", {}, Setting("tuned").settled(federation), delta)
    return alone.logits(federation, [_holding(federation, client) for client in clients], seed)


def _personalised(federation: Federation, clients: list[int], setting: Setting, seed: int) -> list[np.ndarray]:
    """Return those of the model that `fb.compare` scores by default, refitted by each of these clients."""
    table = federation.table
    if why_no_study(federation, None, {}):
        tuned = setting._replace(recipe="tuned").settled(federation)
        training = Training(federation, tuned, setting.epsilon, setting.delta, seed)
        progress = training.final(range(len(federation.clients)))
        return [refitted_logits(training, progress, _holding(federation, client))[1] for client in clients]
    recipe = study_recipe(table, {"noise": setting.noise})
    study = SimulatedStudy.of(federation, study_schema(table), recipe, setting.epsilon, setting.delta, seed)
    tested = np.flatnonzero(federation.part == TEST)
    places = (Places(np.flatnonzero(federation.owner == client), tested) for client in clients)
    return [study.logits(own, table.people)[1] for own in places]


def measure(cohort: WideCohort, seeds: list[int]) -> Values:
    """Measure the gain, benefit and contribution of the cohort's chosen clients, once for each seed."""
    federation = cohort.federation
    setting = cohort.setting
    test = federation.rows(TEST)
    everyone = set(range(len(federation.clients)))
    pooled_weights = cohort.likeness / np.maximum(cohort.likeness.sum(axis=0), 1e-300) @ federation.sizes
    recipe = setting.settled(federation)
    by_itself = recipe_alone(setting.recipe, setting.overrides, recipe, setting.situation(federation))
    best_alone = _alone(federation, cohort.measured, setting.delta, seeds[0])
    values = np.empty((len(seeds), len(cohort.measured), len(WIDE_TARGETS)))
    for turn, seed in enumerate(seeds):
        training = Training(federation, recipe, setting.epsilon, setting.delta, seed)
        apart = Training(federation, by_itself, None, setting.delta, seed)
        held = training.engine.hold(test)
        together = training.engine.logits(training.final(everyone).weights, held)
        personalised = _personalised(federation, cohort.measured, setting, seed)
        for place, client in enumerate(cohort.measured):
            rows = _resampled(cohort.likeness[:, client], turn, len(seeds))
            own_classes = federation.rows(TRAIN, client).targets
            ranked = rows[np.isin(test.targets[rows], own_classes)]  # AUC is over the classes that it has
            trained_alone = training.engine.logits(apart.final({client}).weights, held)
            without = training.engine.logits(training.final(everyone - {client}).weights, held)
            values[turn, place] = (
                _difference("auc", personalised[place], best_alone[place], test.targets, ranked),
                _difference("f1", together, trained_alone, test.targets, rows),
                _difference("f1", together, without, test.targets, _resampled(pooled_weights, turn, len(seeds))),
            )
    return Values(values)
