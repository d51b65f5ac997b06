"""Holding rows out: the test set, and each client's validation rows."""

from collections.abc import Iterator

import numpy as np

PARTS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)


def _fifth(count: int) -> int:
    """20%, rounded up, but never the last row."""
    return min(-(-count // 5), count - 1)


def shuffled_by_label(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Positions sorted by label, in random order within a label."""
    order = rng.permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]


def each_label(labels: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
    """Each label that occurs, with its positions in random order."""
    present, counts = np.unique(labels, return_counts=True)
    return zip(present.tolist(), np.split(shuffled_by_label(labels, rng), np.cumsum(counts)[:-1]), strict=False)


def hold_out_test(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A mask of the test rows: a fifth of every cell (a group and class pair), as in the thesis."""
    mask = np.zeros(len(cells), bool)
    for _, rows in each_label(cells, rng):
        mask[rows[: _fifth(len(rows))]] = True
    return mask


def hold_out_validation(cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The positions of a fifth of one client's rows, spread over its cells in proportion."""
    count = _fifth(len(cells))
    if count <= 0:
        return np.empty(0, np.int64)
    picks = (np.arange(count) * len(cells) + rng.integers(len(cells))) // count
    return shuffled_by_label(cells, rng)[picks]
