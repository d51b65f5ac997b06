"""The score of one model, and the difference between two models' scores on the same rows."""

import numpy as np

from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.fits import Fit
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measure import Measure, Scorer
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.metrics.probabilities import outputs_to_score

_RESAMPLES = 400


def score_of(scorer: Scorer, actual: np.ndarray, predicted: np.ndarray, classes: int) -> float:
    return float(scorer(count(np.zeros_like(actual), actual, predicted, 1, classes)[0]))


def paired_difference(
    scorer: Scorer, actual: np.ndarray, first: np.ndarray, second: np.ndarray, classes: int, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Return the first model's score minus the second's, with a 95% bootstrap interval. All are NaN without rows.

    Half a row on which only the first is right, and half on which only the second is, keep the interval from having no
    width when a few rows happen to show no disagreement.
    """
    if len(actual) == 0:
        return np.nan, np.nan, np.nan
    value = score_of(scorer, actual, first, classes) - score_of(scorer, actual, second, classes)
    # Rows with the same true class and the same two predictions are resampled together.
    patterns, counts = np.unique(np.stack([actual, first, second]), axis=1, return_counts=True)
    common = np.bincount(actual).argmax()
    wrong = (common + 1) % classes
    patterns = np.hstack([patterns, [[common, common], [common, wrong], [wrong, common]]])
    weights = rng.gamma(np.append(counts, [0.5, 0.5]), size=(_RESAMPLES, patterns.shape[1]))  # the Bayesian bootstrap
    resamples = np.arange(_RESAMPLES).repeat(patterns.shape[1])
    actual, *answers = np.tile(patterns, _RESAMPLES)
    scores = [scorer(count(resamples, actual, said, _RESAMPLES, classes, weights.ravel())) for said in answers]
    low, high = np.quantile(scores[0] - scores[1], [ALPHA / 2, 1 - ALPHA / 2])
    return value, min(float(low), value), max(float(high), value)


def _merit_fit(measure: Measure, logits: np.ndarray, actual: np.ndarray) -> Fit:
    assert measure.fitter
    fit = measure.fitter(outputs_to_score(logits), actual)
    influence = fit.influence if measure.improves_upward_at(fit.value) else -fit.influence
    return Fit(measure.merit(fit.value), influence, fit.grain)


def merit_of(measure: Measure, logits: np.ndarray, actual: np.ndarray) -> float:
    """Return a model's score, transformed so that higher is better."""
    if measure.scorer:
        return score_of(measure.scorer, actual, logits.argmax(axis=1), logits.shape[1])
    return float(_merit_fit(measure, logits, actual).value)


def gain(
    measure: Measure, actual: np.ndarray, first: np.ndarray, second: np.ndarray, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Return how much better the first model's logits are than the second's, and the 95% interval."""
    if measure.scorer:
        classes = first.shape[1]
        return paired_difference(measure.scorer, actual, first.argmax(axis=1), second.argmax(axis=1), classes, rng)
    first_fit = _merit_fit(measure, first, actual)
    second_fit = _merit_fit(measure, second, actual)
    difference = Fit(
        value=first_fit.value - second_fit.value,
        influence=first_fit.influence - second_fit.influence,
        grain=max(first_fit.grain, second_fit.grain) / 2,
    )
    low, high = measure.difference_interval(difference)
    return float(difference.value), low, high


def own_gain(
    measure: Measure, first: Predictions, second: Predictions, rng: np.random.Generator
) -> tuple[float, float, float]:
    """Compute `gain` for a user's measure, by a bootstrap that is stratified so that no class goes missing."""

    def difference(rows: np.ndarray) -> float:
        return float(measure.merit(measure.of(first.take(rows))) - measure.merit(measure.of(second.take(rows))))

    strata = [np.flatnonzero(first.actual == code) for code in np.unique(first.actual)]
    if not first.probabilities.size:  # a continuous target
        strata = [np.arange(len(first))]
    resampled = []
    for _ in range(_RESAMPLES):
        rows = np.concatenate([rng.choice(stratum, len(stratum)) for stratum in strata])
        resampled.append(difference(rows))
    low, high = np.quantile(resampled, [ALPHA / 2, 1 - ALPHA / 2])
    value = difference(np.arange(len(first)))
    return value, float(np.minimum(low, value)), float(np.maximum(high, value))
