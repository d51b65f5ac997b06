"""Confusion counts, and the scores that are computed from them without intervals.

An argument `confusion` is indexed [..., true class, predicted class].
"""

import numpy as np

from fbhelpers.metrics.intervals import margins, ratio, weighted_value

SMALL = 30  # a score on fewer rows than this is flagged wherever it is shown


def count(groups: np.ndarray, actual: np.ndarray, predicted: np.ndarray, n_groups: int, n_classes: int) -> np.ndarray:
    """Count the rows by [group, true class, predicted class]."""
    cells = (groups * n_classes + actual) * n_classes + predicted
    return np.bincount(cells, minlength=n_groups * n_classes**2).reshape(n_groups, n_classes, n_classes)


def correct_and_total(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of rows that are predicted correctly, and the number of all rows."""
    return np.einsum("...ii->...", confusion), confusion.sum(axis=(-1, -2))


def accuracy(confusion: np.ndarray) -> np.ndarray:
    return ratio(*correct_and_total(confusion))


def balanced_accuracy(confusion: np.ndarray) -> np.ndarray:
    """Return the unweighted mean recall of the classes that have rows."""
    correct, actual, _ = margins(confusion)
    return ratio(ratio(correct, actual, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    correct, actual, predicted = margins(confusion)
    return ratio(ratio(2 * correct, actual + predicted, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def headline(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Return accuracy and the support-weighted precision, recall and F1 over all groups, without intervals."""
    pooled = confusion.sum(axis=-3)
    n = pooled.sum(axis=(-1, -2))
    share_correct = accuracy(pooled)
    precision = weighted_value(pooled, "precision")
    f1 = weighted_value(pooled, "f1")
    return {"accuracy": share_correct, "precision": precision, "recall": share_correct, "f1": f1, "n": n}
