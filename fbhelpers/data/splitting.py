"""Hold rows out: the test set, folds, and each client's validation rows. A stratum is a pair of class and group."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from fbhelpers.errors import InputError, counted
from fbhelpers.streams import stream

PARTS = ("train", "validation", "test")
TRAIN, VALIDATION, TEST = range(3)
UNUSED = -1  # neither given to a client nor tested on
FIFTH = 0.2


def check_split(parts: pd.Series, people: np.ndarray) -> None:
    """Refuse a split column that lacks a part, or that divides a person's rows."""
    for part in ("train", "test"):
        if not (parts == part).any():
            raise InputError(
                f"The split column {parts.name!r} marks no row as {part}. It needs both train and test rows."
            )
    divided = int((parts.groupby(people).nunique() > 1).sum())
    if divided:
        raise InputError(
            f"The split column {parts.name!r} puts the rows of {counted(divided, 'person', 'people')} in different "
            "parts. Mend it, or leave split out to have whole people drawn at random."
        )


def _held_out_count(count: int, share: float) -> int:
    """Return this share of `count` rows, rounded up, but always leave one row."""
    return min(math.ceil(round(count * share, 6)), count - 1)


def shuffled_by_label(labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the positions sorted by label, in random order within each label."""
    order = rng.permutation(len(labels))
    return order[np.argsort(labels[order], kind="stable")]


def each_label(labels: np.ndarray, rng: np.random.Generator) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each label that occurs, with its positions in random order."""
    present, counts = np.unique(labels, return_counts=True)
    return zip(present.tolist(), np.split(shuffled_by_label(labels, rng), np.cumsum(counts)[:-1]), strict=False)


def hold_out_test(strata: np.ndarray, rng: np.random.Generator, share: float = FIFTH) -> np.ndarray:
    """Return a mask of the test rows: this share of every stratum, as in the thesis."""
    mask = np.zeros(len(strata), bool)
    for _, rows in each_label(strata, rng):
        mask[rows[: _held_out_count(len(rows), share)]] = True
    return mask


def deal_folds(owners: np.ndarray, strata: np.ndarray, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Assign rows to folds in turn, so that each client's rows of each stratum are spread evenly."""
    fold = np.empty(len(strata), np.int64)
    fold[shuffled_by_label(owners * (strata.max() + 1) + strata, rng)] = np.arange(len(strata)) % folds
    return fold


def hold_out_validation(strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the positions of a stratified fifth of one client's rows, by systematic sampling."""
    count = _held_out_count(len(strata), FIFTH)
    if count <= 0:
        return np.empty(0, np.int64)
    picks = (np.arange(count) * len(strata) + rng.integers(len(strata))) // count
    return shuffled_by_label(strata, rng)[picks]


def with_validation(
    part: np.ndarray, owner: np.ndarray, strata: np.ndarray, clients: Sequence[object], seed: int
) -> np.ndarray:
    """Return the rows' parts, with a fifth of each client's training rows turned into validation rows."""
    part = part.copy()
    training = np.flatnonzero(part == TRAIN)
    ends = np.cumsum(np.bincount(owner[training], minlength=len(clients)))
    shards = np.split(training[np.argsort(owner[training], kind="stable")], ends[:-1])
    for client, shard in zip(clients, shards, strict=True):
        held_out = hold_out_validation(strata[shard], stream(seed, "validation split", client))
        part[shard[held_out]] = VALIDATION
    return part
