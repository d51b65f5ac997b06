"""Measures of a continuous target's predictions. An error is the predicted value minus the actual one.

The fitters take the predictions as one row, as those of `probabilities` take a row for each class.
"""

import numpy as np

from fbhelpers.metrics.fits import UNDEFINED, Fit, loss_interval
from fbhelpers.metrics.intervals import ratio

SUMS = ("rows", "errors", "absolute errors", "squared errors", "values", "squared values")
_ADVERSE = 3.0  # one more adverse row has an error of so many times the usual size


def sums(groups: np.ndarray, actual: np.ndarray, predicted: np.ndarray, n_groups: int) -> np.ndarray:
    """Return the `SUMS`, indexed [group, 0, sum]. Like confusion counts, they add up over groups and clients."""
    errors = predicted - actual
    terms = (np.ones(len(actual)), errors, abs(errors), errors**2, actual, actual**2)
    return np.stack([np.bincount(groups, term, n_groups) for term in terms], axis=-1)[:, None].astype(float)


def values_of(summed: np.ndarray) -> dict[str, np.ndarray]:
    """Return each measure, and the number of rows, from `sums`."""
    rows, errors, absolute, squared, values, squared_values = np.moveaxis(summed[..., 0, :], -1, 0)
    variation = squared_values - ratio(values**2, rows)
    variation = np.where(variation > 1e-12 * squared_values, variation, 0)
    return {
        "rmse": np.sqrt(ratio(squared, rows)),
        "mae": ratio(absolute, rows),
        "r2": 1 - ratio(squared, variation),
        "mean_error": ratio(errors, rows),
        "n": rows.astype(np.int64),
    }


def without_intervals(summed: np.ndarray) -> np.ndarray:
    """Return `values_of` indexed [..., measure, field of `Estimate`]."""
    *measures, rows = values_of(summed).values()
    unknown = np.full(rows.shape, np.nan)
    return np.stack([np.stack([value, unknown, unknown, rows], axis=-1) for value in measures], axis=-2)


def rmse(predicted: np.ndarray, actual: np.ndarray) -> Fit:
    squares = (predicted[0] - actual) ** 2
    value = np.sqrt(squares.mean())
    influence = (squares - value**2) / (2 * (value or 1) * len(actual))
    return Fit(value, influence, _ADVERSE**2 * value / (2 * len(actual)))


def mae(predicted: np.ndarray, actual: np.ndarray) -> Fit:
    sizes = abs(predicted[0] - actual)
    return Fit(sizes.mean(), (sizes - sizes.mean()) / len(actual), _ADVERSE * sizes.mean() / len(actual))


def r2(predicted: np.ndarray, actual: np.ndarray) -> Fit:
    """Compute R² as scikit-learn does, against these rows' own mean. It is undefined if their values are all alike."""
    if not np.ptp(actual):
        return UNDEFINED
    squares = (predicted[0] - actual) ** 2
    deviations = (actual - actual.mean()) ** 2
    unexplained = squares.sum() / deviations.sum()
    influence = (unexplained * deviations - squares) / deviations.sum()
    return Fit(1 - unexplained, influence, _ADVERSE**2 * unexplained / len(actual))


def mean_error(predicted: np.ndarray, actual: np.ndarray) -> Fit:
    errors = predicted[0] - actual
    size = np.sqrt(np.mean(errors**2))
    return Fit(errors.mean(), (errors - errors.mean()) / len(actual), _ADVERSE * size / len(actual))


def error_interval(fit: Fit) -> tuple[float, float]:
    """Return a gamma interval for a mean of errors, allowing for one more as large as the largest. They have tails."""
    return loss_interval(fit._replace(grain=max(fit.grain, fit.influence.max())))


def rmse_interval(fit: Fit) -> tuple[float, float]:
    low, high = error_interval(Fit(fit.value**2, 2 * fit.value * fit.influence, 2 * fit.value * fit.grain))
    return np.sqrt(low), np.sqrt(high)


def r2_interval(fit: Fit) -> tuple[float, float]:
    low, high = error_interval(Fit(1 - fit.value, -fit.influence, fit.grain))
    return 1 - high, 1 - low
