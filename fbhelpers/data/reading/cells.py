"""A column of text as its distinct values. Every rule works on those, so a million rows cost one pass."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# These mean “missing” among numbers or dates, and may be a category among words.
MAYBE_MISSING = ("na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "-", "--", ".")
_INVISIBLE = r"[\x00-\x08\x{200b}\x{feff}]"
_NOTHING = pa.scalar(None, pa.large_string())


def is_text(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.StringDtype)


def as_arrow(column: pd.Series) -> pa.Array:
    text = pa.array(column.array, pa.large_string())
    return text.combine_chunks() if isinstance(text, pa.ChunkedArray) else text


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


def among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    return as_mask(pc.is_in(text, pa.array(words, pa.large_string())))


def masked(text: pa.Array, absent: np.ndarray) -> pa.Array:
    return pc.if_else(pa.array(absent), _NOTHING, text) if absent.any() else text


@dataclass(frozen=True)
class Cells:
    """Row `i` holds `values[codes[i]]`. Values are trimmed, and a missing value is null.

    The values are Arrow's, since pandas's own cost for each call would outweigh the work in a wide table.
    """

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def of(cls, column: pd.Series, missing: tuple[str, ...]) -> "Cells":
        """`missing` holds the words, in lower case, that mean a missing value."""
        encoded = pc.dictionary_encode(as_arrow(column), "encode")
        values = encoded.dictionary
        if not as_mask(pc.ascii_is_printable(values)).all():
            values = pc.replace_substring_regex(pc.utf8_normalize(values, "NFC"), _INVISIBLE, "")
            values = pc.replace_substring_regex(values, r"[\s\v\pZ\x{85}]+", " ")
        if as_mask(pc.match_substring(values, "  ")).any():
            values = pc.replace_substring_regex(values, " +", " ")
        values = pc.ascii_trim_whitespace(values)
        return cls(encoded.indices.to_numpy(), masked(values, among(pc.utf8_lower(values), missing)))

    @cached_property
    def text(self) -> pd.Series:
        return pd.Series(self.values, dtype="str")

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def filled(self) -> np.ndarray:
        return as_mask(self.values.is_valid())

    @cached_property
    def lowered(self) -> pa.Array:
        return pc.utf8_lower(self.values)

    @cached_property
    def doubtful(self) -> np.ndarray:
        return among(self.lowered, MAYBE_MISSING)

    @cached_property
    def has_numerals(self) -> bool:
        """Whether any value starts as a number does, or holds a year. If none does, the column is one of words."""
        return bool(self.search(r"^[^A-Za-z]{0,3}[0-9０-９]|\d{4}").any())

    def search(self, pattern: str) -> np.ndarray:
        return as_mask(pc.match_substring_regex(self.values, pattern))

    def holding(self, text: pd.Series) -> "Cells":
        return replace(self, values=as_arrow(text))

    def without(self, absent: np.ndarray) -> "Cells":
        return replace(self, values=masked(self.values, absent)) if absent.any() else self

    def share(self, chosen: np.ndarray | pd.Series) -> float:
        """The share of the filled cells whose value is chosen."""
        return float(self.counts[np.asarray(chosen) & self.filled].sum() / max(self.counts[self.filled].sum(), 1))

    def spread(self, per_value: pd.Series, index: pd.Index) -> pd.Series:
        """A column in which each row has its value's entry of `per_value`."""
        return pd.Series(per_value.array.take(self.codes), index, copy=False)
