"""Categories by a hash of their names, so that a model can know a level without anyone having sent its name."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import ColumnEncoder
from fbhelpers.data.reading.matching import means_missing
from fbhelpers.data.reading.recoding import label_key
from fbhelpers.data.table import MISSING, label_text

CODES = 1024  # part of the model format
_FLAGS = {"true": "1", "false": "0"}


@lru_cache(maxsize=2**16)
def _code(labels: tuple[str, ...]) -> int:
    """Of labels as reading new rows would match them. A missing one is empty."""
    keys = ("" if label == MISSING or means_missing(label) else label_key(label) for label in labels)
    text = "\x1f".join(_FLAGS.get(key, key) for key in keys)
    return int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest(), "little") % CODES


def codes_of(*columns: pd.Series) -> np.ndarray:
    """For each row, a code below `CODES` that follows from its own values alone."""
    places, combinations = np.zeros(len(columns[0]), np.int64), [tuple[str, ...]()]
    for values in columns:
        own, distinct = pd.factorize(values.array)
        labels = [MISSING, *map(label_text, distinct)]
        places, pairs = pd.factorize(places * len(labels) + own + 1)
        combinations = [(*combinations[pair // len(labels)], labels[pair % len(labels)]) for pair in pairs]
    return np.array([*map(_code, combinations)], np.int64)[places]


@dataclass(frozen=True)
class Coded(ColumnEncoder):
    """An input for each of these codes. A level with another code sets none."""

    codes: tuple[int, ...]

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        out[:, : len(self.codes)] = codes_of(values)[:, None] == np.array(self.codes, np.int64)
