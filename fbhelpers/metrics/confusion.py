"""Confusion counts, and the plain scores that follow from them."""

import numpy as np

from fbhelpers.metrics.intervals import margins, ratio, weighted_value

SMALL = 30  # a score on fewer rows than this is flagged wherever it is shown


def count(groups: np.ndarray, actual: np.ndarray, predicted: np.ndarray, n_groups: int, n_classes: int) -> np.ndarray:
    """Indexed [group, true class, predicted class]."""
    cells = (groups * n_classes + actual) * n_classes + predicted
    return np.bincount(cells, minlength=n_groups * n_classes**2).reshape(n_groups, n_classes, n_classes)


def right_of_all(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows that are right, and all rows. Of counts indexed [..., true class, predicted class], as are the next."""
    return np.einsum("...ii->...", confusion), confusion.sum(axis=(-1, -2))


def accuracy(confusion: np.ndarray) -> np.ndarray:
    return ratio(*right_of_all(confusion))


def balanced_accuracy(confusion: np.ndarray) -> np.ndarray:
    """The plain mean of the recall of the classes that have rows."""
    right, actual, _ = margins(confusion)
    return ratio(ratio(right, actual, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def macro_f1(confusion: np.ndarray) -> np.ndarray:
    right, actual, predicted = margins(confusion)
    return ratio(ratio(2 * right, actual + predicted, 0.0).sum(axis=-1), (actual > 0).sum(axis=-1))


def headline(confusion: np.ndarray) -> dict[str, np.ndarray]:
    """Accuracy and the support-weighted precision, recall and F1 over all groups, without intervals."""
    pooled = confusion.sum(axis=-3)
    n = pooled.sum(axis=(-1, -2))
    right = accuracy(pooled)
    precision = weighted_value(pooled, "precision")
    f1 = weighted_value(pooled, "f1")
    return {"accuracy": right, "precision": precision, "recall": right, "f1": f1, "n": n}
