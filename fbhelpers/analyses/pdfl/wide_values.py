"""Measure a wide cohort's clients as `fb.valuate` and `fb.compare` would, but on far more rows than they hold."""

from dataclasses import dataclass

import numpy as np

from fbhelpers.analyses.compare.arms import Alone, refitted_logits
from fbhelpers.analyses.compare.folds import Holding
from fbhelpers.analyses.pdfl.examples import WIDE_TARGETS
from fbhelpers.analyses.pdfl.valuation import recipe_alone
from fbhelpers.analyses.pdfl.wide_dealing import WideCohort
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.metrics.differences import merit_of
from fbhelpers.metrics.measures import MEASURES
from fbhelpers.training.simulation import Training

WIDE_VERSION = 1  # part of a stored cohort's key; raise it with any change to the dealing or to these values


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


def measure(cohort: WideCohort, seeds: list[int]) -> Values:
    """Measure the gain, benefit and contribution of the cohort's chosen clients, once for each seed."""
    federation = cohort.federation
    setting = cohort.setting
    test = federation.rows(TEST)
    everyone = set(range(len(federation.clients)))
    holdings = {}
    for client in cohort.measured:
        shard = federation.rows(TRAIN, client)
        holdings[client] = Holding(shard, np.arange(len(shard.classes)), test, np.arange(len(test.classes)))
    pooled_weights = cohort.likeness / np.maximum(cohort.likeness.sum(axis=0), 1e-300) @ federation.sizes
    recipe = setting.settled(federation)
    by_itself = recipe_alone(setting.recipe, setting.overrides, recipe, setting.situation(federation))
    compared = setting._replace(recipe="tuned")
    alone = Alone(federation.table, "tuned", {}, compared._replace(epsilon=None).settled(federation), setting.delta)
    best_alone = dict(zip(holdings, alone.logits(federation, list(holdings.values()), seeds[0]), strict=True))
    values = np.empty((len(seeds), len(holdings), len(WIDE_TARGETS)))
    for turn, seed in enumerate(seeds):
        training = Training(federation, recipe, setting.epsilon, setting.delta, seed)
        apart = Training(federation, by_itself, None, setting.delta, seed)
        held = training.engine.hold(test)
        progress = training.final(everyone)
        together = training.engine.logits(progress.weights, held)
        tuned = training
        if compared != setting:
            tuned = Training(federation, compared.settled(federation), setting.epsilon, setting.delta, seed)
            progress = tuned.final(everyone)
        for place, (client, holding) in enumerate(holdings.items()):
            rows = _resampled(cohort.likeness[:, client], turn, len(seeds))
            ranked = rows[np.isin(test.classes[rows], holding.rows.classes)]  # AUC is over the classes that it has
            personalised = refitted_logits(tuned, progress, holding)[1]
            trained_alone = training.engine.logits(apart.final({client}).weights, held)
            without = training.engine.logits(training.final(everyone - {client}).weights, held)
            values[turn, place] = (
                _difference("auc", personalised, best_alone[client], test.classes, ranked),
                _difference("f1", together, trained_alone, test.classes, rows),
                _difference("f1", together, without, test.classes, _resampled(pooled_weights, turn, len(seeds))),
            )
    return Values(values)
