"""A column as a source holds it, and as its distinct texts. Rules work on those, so a million rows cost one pass."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import MAYBE_MISSING, SURELY_MISSING

SPREADSHEET_EPOCH = "1899-12-30"
_BLANKS = ("", "?", ".", "NA", "N/A", "NULL", "null", "None", "#N/A")  # as programs write them
_INVISIBLE = r"[\x00-\x08\x{200b}\x{feff}]"
_UNTIDY = re.compile(r"[^ -~]|^ | $|  ")
_SHORT = 30  # values, up to which a loop is quicker than a call to Arrow
_NOTHING = pa.scalar(None, pa.large_string())
_NUMBER = re.compile(r"[-+]?[.\d]+([eE][-+]?\d+)?")
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([T ][\d:.]+)?")
_EARLIEST, _LATEST = np.array(["1600", "2300"], "datetime64[us]")


def typed_text(value: object) -> str:
    """Write a cell that has a type of its own. A fraction gets an exponent, so that 1.234 is never a thousand."""
    if not isinstance(value, float) or not np.isfinite(value):
        return str(value)
    text = label_text(value)
    return text if value.is_integer() or "e" in text else f"{text}e0"


def as_arrow(text: pd.Series | Sequence[str | None] | np.ndarray) -> pa.Array:
    values = pa.array(text, pa.large_string(), from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def as_mask(flags: pa.Array) -> np.ndarray:
    return (flags.fill_null(False) if flags.null_count else flags).to_numpy(zero_copy_only=False)


@lru_cache
def _one_of(words: tuple[str, ...]) -> pc.SetLookupOptions:
    return pc.SetLookupOptions(pa.array(words, pa.large_string()))


def _blanked(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(pc.is_in(text, options=_one_of(_BLANKS)), _NOTHING, text)


def _cast(text: pa.ChunkedArray, kind: pa.DataType, pattern: re.Pattern[str]) -> np.ndarray | None:
    """Convert a column in which each cell is blank or, to Arrow, of this kind. Return None for any other.

    A cast that fails is slow, so the first values must have the pattern.
    """
    start = text[:8].to_pylist()
    filled = [word for word in map(str.strip, filter(None, start)) if word not in _BLANKS]
    if not all(map(pattern.fullmatch, filled)):
        return None
    attempts = [_blanked, lambda cells: _blanked(pc.ascii_trim_whitespace(cells))]
    if filled == start and "" not in text[:40].to_pylist():
        attempts.insert(0, lambda cells: cells)
    for tidied in attempts:
        with suppress(pa.ArrowInvalid):
            values = tidied(text).cast(kind)
            return values.to_numpy() if values.null_count < len(values) else None
    return None


@dataclass(frozen=True)
class Cells:
    """Row `i` holds `values[codes[i]]`. Values are trimmed, may repeat, and are null where they are missing.

    The values are Arrow's, since pandas's own cost for each call would outweigh the work in a wide table.
    """

    codes: np.ndarray
    values: pa.Array

    @classmethod
    def trimmed(cls, codes: np.ndarray, values: pa.Array) -> "Cells":
        cells = cls(codes, values)
        if len(values) <= _SHORT and not any(map(_UNTIDY.search, filter(None, cells.labels))):
            return cells
        if not as_mask(pc.ascii_is_printable(values)).all():
            values = pc.replace_substring_regex(pc.utf8_normalize(values, "NFC"), _INVISIBLE, "")
            values = pc.replace_substring_regex(values, r"[\s\v\pZ\x{85}]+", " ")
        if as_mask(pc.match_substring(values, "  ")).any():
            values = pc.replace_substring_regex(values, " +", " ")
        return cls(codes, pc.ascii_trim_whitespace(values))

    @classmethod
    def joined(cls, parts: Sequence["Cells"]) -> "Cells":
        if len(parts) == 1:
            return parts[0]
        starts = np.cumsum([0, *(len(part.values) for part in parts)])
        codes = np.concatenate([part.codes + start for part, start in zip(parts, starts, strict=False)])
        return cls(codes, pa.concat_arrays([part.values for part in parts]))

    @cached_property
    def text(self) -> pd.Series:
        return pd.Series(self.values, dtype="str")

    @cached_property
    def labels(self) -> list[str | None]:
        return self.values.to_pylist()

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    @cached_property
    def filled(self) -> np.ndarray:
        return as_mask(self.values.is_valid()) if self.values.null_count else np.ones(len(self.values), bool)

    def among(self, words: tuple[str, ...]) -> np.ndarray:
        """Tell which values are, in lower case, among these words."""
        if len(self.values) <= _SHORT:
            return np.array([label is not None and label.lower() in words for label in self.labels], bool)
        return as_mask(pc.is_in(pc.utf8_lower(self.values), options=_one_of(words)))

    @cached_property
    def sure(self) -> "Cells":
        """The cells without the words that mean a missing value among numbers or dates."""
        return self.without(self.among(MAYBE_MISSING + SURELY_MISSING))

    def search(self, pattern: str) -> np.ndarray:
        return as_mask(pc.match_substring_regex(self.values, pattern))

    def holding(self, text: pd.Series | Sequence[str | None]) -> "Cells":
        return replace(self, values=as_arrow(text))

    def without(self, absent: np.ndarray) -> "Cells":
        if not absent.any():
            return self
        return replace(self, values=pc.if_else(pa.array(absent), _NOTHING, self.values))

    def count(self, chosen: np.ndarray | pd.Series) -> int:
        """Count the filled cells whose value is chosen."""
        return int(self.counts[np.asarray(chosen) & self.filled].sum())

    def share(self, chosen: np.ndarray | pd.Series) -> float:
        return self.count(chosen) / max(self.count(self.filled), 1)


def cells_of_typed(values: pd.Series | np.ndarray) -> Cells:
    """Write numbers, dates, booleans or a pandas category as text. A category's values keep their order."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, distinct = pd.Categorical(values).codes, values.dtype.categories
    else:
        codes, distinct = pd.factorize(values)
    if distinct.dtype.kind in "iu":
        text = pa.array(np.asarray(distinct)).cast(pa.large_string())
    else:
        text = as_arrow(list(map(label_text, distinct)))
    with_missing = pa.concat_arrays([text, pa.nulls(1, pa.large_string())])
    return Cells.trimmed(np.where(codes < 0, np.int64(len(text)), codes), with_missing)


@dataclass(frozen=True, eq=False)
class RawColumn:
    """One column of a source: Arrow's text, or a Series of numbers, booleans, dates or categories.

    Attributes:
        is_delimited: Whether it is from delimited text, in which no cell has a type of its own.
        points_in_doubt: Whether text such as 1.234 may well mean thousands, as it may in a workbook or by semicolons.
        labels: The value labels that its file holds.
        epoch: The date from which its file counts days.
    """

    values: pa.ChunkedArray | pd.Series
    is_delimited: bool = False
    points_in_doubt: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    epoch: str = SPREADSHEET_EPOCH
    _numbers: dict[str, np.ndarray | None] = field(default_factory=dict, init=False)

    @property
    def is_categorical(self) -> bool:
        return isinstance(self.values, pd.Series) and isinstance(self.values.dtype, pd.CategoricalDtype)

    @property
    def is_text(self) -> bool:
        return not isinstance(self.values, pd.Series) or self.is_categorical

    @cached_property
    def cells(self) -> Cells:
        if isinstance(self.values, pd.Series):
            return cells_of_typed(self.values)
        encoded = pc.dictionary_encode(self.values, "encode").combine_chunks()
        return Cells.trimmed(encoded.indices.to_numpy(), encoded.dictionary)

    def numbers(self, mark: str) -> np.ndarray | None:
        """Return the numbers at once if every cell is blank or a plain number with this decimal mark, and else None."""
        if isinstance(self.values, pd.Series):
            if self.values.dtype.kind == "b":
                return self.values.to_numpy(float, na_value=np.nan)
            return self.values.to_numpy() if self.values.dtype.kind in "iuf" else None
        if mark not in self._numbers:
            text = self.values
            if mark == ",":  # a point then becomes what no number has
                text = pc.replace_substring(pc.replace_substring(text, ".", "!"), ",", ".")
            self._numbers[mark] = _cast(text, pa.float64(), _NUMBER)
        return self._numbers[mark]

    @cached_property
    def dates(self) -> np.ndarray | None:
        """The dates at once if every cell is blank or in ISO 8601 without an offset, and else None."""
        if isinstance(self.values, pd.Series):
            return self.values.to_numpy() if self.values.dtype.kind == "M" else None
        dates = _cast(self.values, pa.timestamp("us"), _ISO_DATE)
        return None if dates is None or ((dates < _EARLIEST) | (dates >= _LATEST)).any() else dates

    @property
    def all_differ(self) -> bool:
        """Whether no cell is written like another."""
        if isinstance(self.values, pd.Series):
            return bool(self.values.is_unique)
        return all(len(pc.unique(part)) == len(part) for part in (self.values[:1000], self.values))

    def convert_ahead(self) -> None:
        """Do the slow part of reading now, which a caller can do for several columns at once."""
        if self.numbers(".") is None and self.dates is None:
            _ = self.cells

    def extracted(self, pattern: str, group: int) -> "RawColumn":
        """Make a column of the number in this group of a pattern. No other cell can be read as a number."""
        cells = self.cells.sure
        numbers = cells.text.str.replace(pattern, rf"\{group}e0", regex=True)
        text = numbers.where(cells.search(pattern), cells.text + " (no pair)")
        return RawColumn(pa.chunked_array([as_arrow(text).take(cells.codes)]))
