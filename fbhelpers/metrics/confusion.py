"""Confusion counts, and the scores that are computed from them without intervals.

An argument `confusion` is indexed [..., true class, predicted class]. With over `MANY_CLASSES` classes, its last
axis has only the three `margins`, which is all that the scores need.
"""

import numpy as np

from fbhelpers.data.limits import MANY_CLASSES
from fbhelpers.metrics import regression
from fbhelpers.metrics.intervals import margins, ratio, weighted_value

SMALL = 30  # a score on fewer rows than this is flagged wherever it is shown


def matrix_shape(classes: int) -> tuple[int, int]:
    return classes, 3 if classes > MANY_CLASSES else classes


def count(
    groups: np.ndarray,
    actual: np.ndarray,
    predicted: np.ndarray,
    n_groups: int,
    n_classes: int,
    weights: np.ndarray | None = None,
) -> np.ndarray:
    """Count the rows by [group, true class, predicted class]."""
    size = n_groups * n_classes
    cells = groups * n_classes + actual
    if n_classes <= MANY_CLASSES:
        counts = np.bincount(cells * n_classes + predicted, weights, size * n_classes)
    else:
        correct = np.where(actual == predicted, cells, size)
        tallies = [np.bincount(of, weights, size)[:size] for of in (correct, cells, groups * n_classes + predicted)]
        counts = np.stack(tallies, axis=-1)
    return counts.reshape(n_groups, *matrix_shape(n_classes))


def correct_and_total(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of rows that are predicted correctly, and the number of all rows."""
    correct, actual, _ = margins(confusion)
    return correct.sum(axis=-1), actual.sum(axis=-1)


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
    """Return accuracy and the support-weighted precision, recall and F1 over all groups, without intervals.

    Given the sums of a continuous target, which have a single row, return its measures.
    """
    pooled = confusion.sum(axis=-3)
    if pooled.shape[-2] == 1:
        return regression.values_of(pooled)
    correct, n = correct_and_total(pooled)
    share_correct = ratio(correct, n)
    precision = weighted_value(pooled, "precision")
    f1 = weighted_value(pooled, "f1")
    return {"accuracy": share_correct, "precision": precision, "recall": share_correct, "f1": f1, "n": n}
