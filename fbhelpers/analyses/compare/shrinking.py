"""Estimate each party's gain from its own measurement, from the other parties', and from the other ε.

Few parties have enough rows to measure their own gain clearly. But gains follow a party's size, so a random-effects
regression on size predicts each from the others (Fay and Herriot, 1979).
"""

import numpy as np
import pandas as pd
from scipy.optimize import isotonic_regression
from scipy.special import softmax

from fbhelpers.metrics.intervals import CRITICAL_Z

GAIN = ["gain", "gain_low", "gain_high"]
SHRUNK = ["shrunk", "shrunk_low", "shrunk_high"]
_PRIOR = np.array([0.05, 0.5])  # the deviations of the intercept, and of the slope on 1 / √(rows of the rarer class)
# Quantiles of a half-Cauchy prior on how far the true gain of a party of median size lies from the regression.
_SPREADS = 0.01 * np.tan(np.pi / 2 * (np.arange(100) + 0.5) / 100)
_POOLED_ROWS = 20  # the weight, in rows of the rarer class, of all parties' variances in a party's own
_UNUSUAL = 2.0  # standard errors
FEWEST_PARTIES = 3


def is_unusual(values: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Flag the parties whose score is clearly below the median party's."""
    return values + _UNUSUAL * np.sqrt(variances) < np.median(values)


def shrunk(gains: np.ndarray, variances: np.ndarray, rarer: np.ndarray, model_variance: float) -> np.ndarray:
    """Return the posterior mean of each party's gain with its 95% interval, indexed [party, value or low or high].

    A party's true gain departs from the regression with a variance in proportion to that of its measurement, since
    small parties also differ more. So all measurements get the same weight, which is integrated out.

    Args:
        gains, variances: As measured. A small party's variance is itself uncertain, so it is pooled with the others'.
        rarer: Each party's rows outside its commonest class.
        model_variance: The part of the error that comes from the federated model, which all parties share. More parties
            do not reduce it.
    """
    variances = (rarer * variances + _POOLED_ROWS * np.mean(rarer * variances) / rarer) / (rarer + _POOLED_ROWS)
    design = np.column_stack([np.ones(len(gains)), rarer**-0.5]) * _PRIOR
    means, squares, evidence = [], [], []
    for weight in _SPREADS**2 / (_SPREADS**2 + np.median(variances)):
        precisions = (1 - weight) / variances
        covariance = np.linalg.inv(np.eye(2) + (design.T * precisions) @ design)
        predicted = design @ covariance @ design.T.dot(precisions * gains)
        uncertainty = (design @ covariance * design).sum(axis=1) + model_variance
        means.append(weight * gains + (1 - weight) * predicted)
        squares.append(means[-1] ** 2 + weight * variances + (1 - weight) ** 2 * uncertainty)
        misfit = precisions * gains @ (gains - predicted)
        evidence.append((np.log(precisions).sum() + np.log(np.linalg.det(covariance)) - misfit) / 2)
    posterior = softmax(evidence)
    mean = posterior @ means
    margin = CRITICAL_Z * np.sqrt(posterior @ squares - mean**2)
    return np.column_stack([mean, mean - margin, mean + margin])


def smoothed(estimates: pd.DataFrame, epsilons: pd.Series) -> pd.DataFrame:
    """Make each column rise with ε, by isotonic regression. Less noise cannot lower a gain, other than by chance."""
    known = estimates.loc[epsilons.sort_values().index].dropna()
    if len(known) < 2:
        return estimates
    return known.apply(lambda values: isotonic_regression(values).x).reindex(estimates.index)


def with_smoothed(scores: pd.DataFrame, estimates: pd.DataFrame, *by: str) -> pd.DataFrame:
    """Add the columns `SHRUNK`: the estimates of some rows of `scores`, smoothed over ε within each arm and `by`."""
    result = pd.DataFrame(np.nan, scores.index, SHRUNK)
    for _, rows in scores.loc[estimates.index].groupby(["arm", *by], sort=False):
        result.loc[rows.index] = smoothed(estimates.loc[rows.index], rows["epsilon"]).to_numpy()
    return scores.join(result)
