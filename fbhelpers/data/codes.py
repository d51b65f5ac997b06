"""Categories by a hash of their names, so that a model can know a level without anyone having sent its name."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.data.reading.matching import as_known
from fbhelpers.data.reading.recoding import label_key
from fbhelpers.data.table import Column, Labels

CODES = 1024  # part of the model format
_FLAGS = {"true": "1", "false": "0"}


def _keys(values: pd.Series) -> pd.Series:
    """Labels as reading new rows would match them. A missing one is empty."""
    known = as_known(values, ())
    keys = [_FLAGS.get(key, key) for key in map(label_key, known.cat.categories)]
    return pd.Series(np.array([*keys, ""], object)[known.cat.codes], dtype="category")


def coded_labels(columns: pd.DataFrame) -> tuple[Labels, np.ndarray]:
    """The rows' combinations of values, and for each a code below `CODES` that follows from nothing else."""
    keys = pd.DataFrame({at: _keys(values) for at, (_, values) in enumerate(columns.items())})
    labels = Labels.of(keys)
    examples = keys.iloc[np.unique(labels.codes, return_index=True)[1]].to_numpy()
    digests = (hashlib.blake2b("\x1f".join(row).encode(errors="replace"), digest_size=8).digest() for row in examples)
    return labels, np.array([int.from_bytes(digest, "little") % CODES for digest in digests], np.int64)


def codes_of(columns: pd.DataFrame) -> np.ndarray:
    labels, codes = coded_labels(columns)
    return codes[labels.codes]


@dataclass(frozen=True)
class Coded:
    """An input for each of these codes. A level with another code sets none."""

    column: Column
    codes: tuple[int, ...]

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        out[:, : len(self.codes)] = codes_of(values.to_frame())[:, None] == np.array(self.codes, np.int64)
