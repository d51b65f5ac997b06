"""What `fb.valuate` and `fb.compare` measure, for a wide cohort's clients and on far more rows than they hold."""

from dataclasses import dataclass

import numpy as np

from fbhelpers.comparing.arms import Alone, refitted_logits
from fbhelpers.comparing.folds import Holding
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.diagnostics.examples import WIDE_TARGETS
from fbhelpers.diagnostics.valuation import recipe_alone
from fbhelpers.diagnostics.wide_dealing import WideCohort
from fbhelpers.metrics.differences import merit_of
from fbhelpers.metrics.measures import MEASURES
from fbhelpers.training.simulation import Training

WIDE_VERSION = 1  # part of a stored cohort's key; raise it with any change to the dealing or to these values


@dataclass(frozen=True, eq=False)
class Values:
    """Indexed [seed, measured client, target]. Each seed trains anew, and is scored on its own part of the rows."""

    values: np.ndarray


def _resampled(weights: np.ndarray, turn: int, turns: int) -> np.ndarray:
    """Positions among this seed's part of the rows, each as often as its weight says."""
    own = np.arange(turn, len(weights), turns)
    shares = weights[own].cumsum()
    return own[np.searchsorted(shares, (np.arange(len(own)) + 0.5) / len(own) * shares[-1])]


def _difference(score: str, first: np.ndarray, second: np.ndarray, classes: np.ndarray, rows: np.ndarray) -> float:
    if not len(rows):
        return np.nan
    one, other = (merit_of(MEASURES[score], logits[rows], classes[rows]) for logits in (first, second))
    return one - other


def measure(cohort: WideCohort, seeds: list[int]) -> Values:
    federation = cohort.federation
    setting = cohort.setting
    test = federation.rows(TEST)
    everyone = set(range(len(federation.clients)))
    shards = {at: federation.rows(TRAIN, at) for at in cohort.measured}
    holdings = {
        at: Holding(rows, np.arange(len(rows.classes)), test, np.arange(len(test.classes)))
        for at, rows in shards.items()
    }
    everybody = cohort.likeness / np.maximum(cohort.likeness.sum(axis=0), 1e-300) @ federation.sizes
    recipe = setting.settled(federation)
    by_itself = recipe_alone(setting.recipe, setting.overrides, recipe, setting.situation(federation))
    compared = setting._replace(recipe="tuned")
    alone = Alone(federation.table, "tuned", {}, compared._replace(epsilon=None).settled(federation), setting.delta)
    own_best = dict(zip(holdings, alone.logits(federation, list(holdings.values()), seeds[0]), strict=True))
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
        for place, (at, own) in enumerate(holdings.items()):
            rows = _resampled(cohort.likeness[:, at], turn, len(seeds))
            ranked = rows[np.isin(test.classes[rows], own.rows.classes)]  # AUC is over the classes that it has
            personalised = refitted_logits(tuned, progress, own)[1]
            its_own = training.engine.logits(apart.final({at}).weights, held)
            without = training.engine.logits(training.final(everyone - {at}).weights, held)
            values[turn, place] = (
                _difference("auc", personalised, own_best[at], test.classes, ranked),
                _difference("f1", together, its_own, test.classes, rows),
                _difference("f1", together, without, test.classes, _resampled(everybody, turn, len(seeds))),
            )
    return Values(values)
