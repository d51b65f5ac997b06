"""A column of text as its distinct values. Every rule works on those, so a million rows cost one pass."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

# These mean “missing” among numbers or dates, and may be a category among words.
MAYBE_MISSING = ("na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "-", "--", ".")
_BLANKS = ("", "?", ".", "NA", "N/A", "NULL", "null", "None", "#N/A")  # as programs write them
_INVISIBLE = r"[\x00-\x08\x{200b}\x{feff}]"
_NUMERAL = re.compile(r"[^A-Za-z]{0,3}\d|[A-Za-z]{3,9}\.? \d")
_SAMPLE = 200
SHORT = 30  # values, up to which a loop is quicker than a call to Arrow
_NOTHING = pa.scalar(None, pa.large_string())


def is_text(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.StringDtype)


def as_arrow(column: pd.Series) -> pa.ChunkedArray:
    text = pa.array(column.array)
    return (text if isinstance(text, pa.ChunkedArray) else pa.chunked_array([text])).cast(pa.large_string())


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


@lru_cache
def _one_of(words: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, pa.large_string()))


def among(text: pa.Array, words: tuple[str, ...]) -> np.ndarray:
    if len(text) <= SHORT:
        return np.array([word in words for word in text.to_pylist()], bool)
    return as_mask(pc.is_in(text, options=_one_of(words)))


def masked(text: pa.Array, absent: np.ndarray) -> pa.Array:
    return pc.if_else(pa.array(absent), _NOTHING, text) if absent.any() else text


def _blanked(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(text, options=_one_of(_BLANKS)), _NOTHING, text)


def cast_all(text: pa.ChunkedArray, kind: pa.DataType, pattern: str) -> tuple[pa.ChunkedArray, np.ndarray] | None:
    """The trimmed text and the values of a column in which each is blank or, to Arrow, of this kind. Else None.

    A cast that fails is slow, so the first values must have the pattern.
    """
    start = text[:8].to_pylist()
    filled = [word for cell in start if (word := (cell or "").strip()) not in _BLANKS]
    if not all(map(re.compile(pattern).fullmatch, filled)):
        return None
    unchanged = [lambda: text] if filled == start and "" not in text[:100].to_pylist() else []
    for tidied in (*unchanged, lambda: _blanked(text), lambda: _blanked(pc.ascii_trim_whitespace(text))):
        with suppress(pa.ArrowInvalid):
            values = (tidy := tidied()).cast(kind)
            return (tidy, values.to_numpy()) if values.null_count < len(values) else None
    return None


@dataclass(frozen=True)
class Cells:
    """Row `i` holds `values[codes[i]]`. Values are trimmed, and a missing value is null.

    The values are Arrow's, since pandas's own cost for each call would outweigh the work in a wide table.
    """

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def of(cls, column: pa.ChunkedArray, missing: tuple[str, ...]) -> "Cells":
        """`missing` holds the words, in lower case, that mean a missing value."""
        encoded = pc.dictionary_encode(column, "encode").combine_chunks()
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
        return as_mask(self.values.is_valid()) if self.values.null_count else np.ones(len(self.values), bool)

    @cached_property
    def lowered(self) -> pa.Array:
        return pc.utf8_lower(self.values)

    @cached_property
    def doubtful(self) -> np.ndarray:
        return among(self.lowered, MAYBE_MISSING)

    @cached_property
    def has_numerals(self) -> bool:
        """Whether a sample has anything that starts as a number or a date does. If not, the column is one of words."""
        rows = self.codes[:: len(self.codes) // _SAMPLE + 1]
        sample = self.values if len(self.values) < 2 * _SAMPLE else self.values.take(np.append(rows, range(_SAMPLE)))
        return any(map(_NUMERAL.match, filter(None, sample.to_pylist())))

    def search(self, pattern: str) -> np.ndarray:
        return as_mask(pc.match_substring_regex(self.values, pattern))

    def holding(self, text: pd.Series) -> "Cells":
        return replace(self, values=as_arrow(text).combine_chunks())

    def without(self, absent: np.ndarray) -> "Cells":
        return replace(self, values=masked(self.values, absent)) if absent.any() else self

    def share(self, chosen: np.ndarray | pd.Series) -> float:
        """The share of the filled cells whose value is chosen."""
        chosen = np.asarray(chosen) & self.filled
        return float(self.counts[chosen].sum() / self.counts[self.filled].sum()) if chosen.any() else 0.0

    def spread(self, per_value: pd.Series, index: pd.Index) -> pd.Series:
        """A column in which each row has its value's entry of `per_value`."""
        return pd.Series(per_value.array.take(self.codes), index, copy=False)
