"""Encode categories by a hash of their names, so that a model can use a level whose name no client has sent."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import ColumnEncoder
from fbhelpers.data.labels import MISSING, label_text
from fbhelpers.data.matching import label_key, means_missing

CODES = 1024  # part of the model format
_FLAGS = {"true": "1", "false": "0"}


@lru_cache(maxsize=2**16)
def _code(labels: tuple[str, ...]) -> int:
    """Hash a combination of labels. Spellings that reading treats as the same label get the same code."""
    keys = []
    for label in labels:
        key = "" if label == MISSING or means_missing(label) else label_key(label)
        keys.append(_FLAGS.get(key, key))
    digest = hashlib.blake2b("\x1f".join(keys).encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little") % CODES


def codes_of(*columns: pd.Series) -> np.ndarray:
    """Give each row a code below `CODES` that depends only on its own values in these columns."""
    combinations: list[tuple[str, ...]] = [()]  # only those that occur, so that each is hashed once
    row_combinations = np.zeros(len(columns[0]), np.int64)
    for values in columns:
        row_levels, levels = pd.factorize(values.array)
        labels = [MISSING, *map(label_text, levels)]
        row_combinations, pairs = pd.factorize(row_combinations * len(labels) + row_levels + 1)
        combinations = [(*combinations[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs]
    return np.array([*map(_code, combinations)], np.int64)[row_combinations]


@dataclass(frozen=True)
class Coded(ColumnEncoder):
    """One-hot encodes a column by its hashed codes. A level whose code is not in `codes` sets no input."""

    codes: tuple[int, ...]

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        out[:, : len(self.codes)] = codes_of(values)[:, None] == np.array(self.codes, np.int64)
