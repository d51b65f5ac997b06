"""Giving a column its type: number, boolean, date or category."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeAlias

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import is_whole
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.cells import Cells, among, as_arrow, is_text
from fbhelpers.data.reading.dates import looks_like_dates, parse_dates
from fbhelpers.data.reading.numbers import FEW, PLAIN, as_floats, mostly_numbers
from fbhelpers.data.table import MAX_LEVELS, label_text
from fbhelpers.errors import InputError, counted, listing

Unfinished: TypeAlias = pd.Series | np.ndarray | Cells  # a column as given, as clean numbers or dates, or as text
_CODE = r"[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?|\d+[A-Z]"  # as diagnoses have them: V57, E909.1
_LONG = 10_000
_HUGE = 1e150  # its square would overflow
_UP_TO_A_DATE = r"\w (to|at|on|by|per|as of|since|until|till|before|after|from)\b.* date\b"  # income_year_to_date


def as_text(values: pd.Series) -> pd.Series:
    if is_text(values):
        return values
    codes, distinct = pd.factorize(values)
    return pd.Series(pd.array([*map(label_text, distinct), None], "str").take(codes), values.index, name=values.name)


def with_plain_dtype(values: pd.Series) -> pd.Series:
    """A DataFrame's column as NumPy numbers, booleans, naive dates, a category or text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_unused_categories()
    if values.dtype == object:
        kind = dtypes.infer_dtype(values, skipna=True)
        if kind not in ("integer", "floating", "mixed-integer-float", "decimal"):
            return values.astype("str")
        return values.where(values.notna(), np.nan).astype("float64")
    if dtypes.is_bool_dtype(values):
        return values.astype("boolean" if values.hasnans else bool)
    if dtypes.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if dtypes.is_datetime64_any_dtype(values):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    if dtypes.is_numeric_dtype(values) and not dtypes.is_complex_dtype(values):
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"
        return (
            values
            if plain
            else values.astype("int64" if dtypes.is_integer_dtype(values) and not values.hasnans else "float64")
        )
    return values.astype("str")


def _is_named_as_dates(name: str) -> bool:
    words = fold(name)
    return "date" in words.split() and not re.search(_UP_TO_A_DATE, words)


def _serial_dates(days: pd.Series) -> pd.Series | None:
    """Numbers as the dates from 1941 to 2118 that a spreadsheet means by them."""
    if not days.notna().any() or not days.dropna().between(15_000, 80_000).all():
        return None
    return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s").dt.as_unit("us")


def _without_case_or_stop(label: str) -> str:
    key = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"(?<=[a-z])\.$", "", key) if key.endswith(".") else key


def _dtype(labels: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(labels, "str"))


_shared_dtype = lru_cache(_dtype)  # the columns of a wide table often have the same few labels


@dataclass(frozen=True)
class Typer:
    """Types the columns of one table. `where` turns a mask of rows into words such as "lines 4, 9"."""

    options: Options
    account: Account
    where: Callable[[np.ndarray], str]
    index: pd.Index

    def typed(self, name: str, values: Unfinished) -> pd.Series:
        wanted = self.options.types.get(name)
        if isinstance(values, pd.Series):
            is_category = isinstance(values.dtype, pd.CategoricalDtype)
            retyped = (wanted == "date" and values.dtype.kind != "M") or (is_category and wanted == "number")
            if is_text(values) or retyped or (is_category and self.options.missing_in(name)):
                wanted = wanted or ("category" if is_category else None)
                values = Cells.of(as_arrow(as_text(values)), self.options.missing_words(name))
        if isinstance(values, Cells):
            column = self._from_text(values, name, wanted)
        else:
            column = (
                self._finite(values, name) if values.dtype.kind in "iuf" else pd.Series(values, self.index, copy=False)
            )
        is_number = column.dtype.kind in "iuf"
        if is_number and wanted is None and _is_named_as_dates(name) and (dates := _serial_dates(column)) is not None:
            self.account.remark(name, "a spreadsheet's day numbers")
            return dates
        return column.astype("category") if wanted in ("category", "verbatim") else column

    def _from_text(self, cells: Cells, name: str, wanted: str | None) -> pd.Series:
        if wanted == "verbatim":
            return cells.spread(cells.text, self.index)
        sure = cells.without(cells.doubtful)
        if wanted is None and sure.share(among(sure.lowered, ("true", "false"))) == 1:
            flags = pd.Series(pd.arrays.BooleanArray(among(sure.lowered, ("true",)), ~sure.filled))
            return with_plain_dtype(sure.spread(flags, self.index))
        if wanted == "date":
            return self._dates(sure, name)
        if wanted == "number" or (cells.has_numerals and self._are_numbers(sure, name, strictly=wanted == "category")):
            return self._finite(self._or_missing(sure, as_floats(sure.text), name, "numbers"), name)
        if cells.has_numerals and wanted is None and looks_like_dates(sure):
            return self._dates(sure, name)
        is_long_key = (
            len(cells.values) == len(cells.codes) > _LONG and wanted is None and name not in self.options.roles
        )
        if is_long_key and (labels := pd.Index(cells.text)).is_unique and cells.filled.all():
            return pd.Series(pd.Categorical.from_codes(cells.codes, labels), self.index)  # to be left out, so unsorted
        return self._categories(cells if self.options.settles_words(name) else self._settle_missing(cells, name), name)

    def _dates(self, cells: Cells, name: str) -> pd.Series:
        days = as_floats(cells.text)
        if cells.share(days.notna()) == 1 and (dates := _serial_dates(days)) is not None:
            self.account.remark(name, "a spreadsheet's day numbers")
        else:
            dates = parse_dates(cells.text, name, self.options.dayfirst, self.account)
        return self._or_missing(cells, dates, name, "dates")

    def _are_numbers(self, cells: Cells, name: str, strictly: bool) -> bool:
        fits = cells.search(f"(?i)^{PLAIN}$")
        if not mostly_numbers(cells, fits):
            return False
        others = cells.text[~fits].dropna()
        if cells.search(r"^(0\d+|\d{16,})$").any():
            self.account.remark(name, "codes, since there are leading zeros or very many digits")
        elif len(others) and (strictly or as_floats(cells.text).nunique() <= FEW or others.str.fullmatch(_CODE).all()):
            self.account.remark(name, "codes, since not all are numbers")
        else:
            return True
        return False

    def _or_missing(self, cells: Cells, parsed: pd.Series, name: str, noun: str) -> pd.Series:
        """Cells that cannot be read become missing values. The warning names the words that repeat."""
        unread = parsed.isna().to_numpy() & cells.filled
        if unread.any() and parsed.isna().all():
            raise InputError(f"Column {name!r} should hold {noun}, but none can be read from it.")
        if unread.any():
            counts = pd.Series(cells.counts[unread]).groupby(cells.text[unread].str[:30].to_numpy()).sum()
            words = counts[counts > 1].sort_values(ascending=False, kind="stable").index
            which = f", which hold {'' if len(words) == len(counts) else 'among others '}{listing(words, 8)}"
            where = self.where(unread[cells.codes])
            found = f"Column {name!r} holds {noun}, but not in {counted(counts.sum(), 'cell')} ({where})"
            advice = (
                "Those are treated as missing. Give them values with recode, confirm them with missing, or make the "
                "column a category with types."
            )
            self.account.warn(f"{found}{which if len(words) else ''}. {advice}", shared=f"{found}. {advice}")
        return cells.spread(parsed, self.index)

    def _finite(self, values: pd.Series | np.ndarray, name: str) -> pd.Series:
        """Infinite values, and numbers that the user says are missing, become NaN. Whole numbers become integers."""
        numbers = np.asarray(values)
        if (said := self.options.missing_numbers(name)) and (absent := np.isin(numbers, said)).any():
            numbers = np.where(absent, np.nan, numbers)
        if numbers.dtype.kind == "f":
            largest = max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers))
            if largest > _HUGE:
                infinite = np.abs(numbers) > _HUGE
                self.account.warn(
                    f"Column {name!r} has {counted(infinite.sum(), 'infinite value')} ({self.where(infinite)}), "
                    "treated as missing."
                )
                numbers = np.where(infinite, np.nan, numbers)
            elif largest < 2**53 and is_whole(numbers):
                numbers = numbers.astype(np.int64)
        return pd.Series(numbers, self.index, copy=False)

    def _settle_missing(self, cells: Cells, name: str) -> Cells:
        """Decide whether "NA", "None" and the like are missing or categories here, and say so."""
        if not cells.doubtful.any() or not (cells.filled & ~cells.doubtful).any():
            return cells.without(cells.doubtful)
        # Beside "EU" and "AS", or beside missing values that are written another way, "NA" is more likely a name.
        marks_missing_otherwise = not cells.filled.all()
        among_codes = cells.share(cells.doubtful | cells.search("^[A-Z]{2}$")) == 1
        absent = np.zeros(len(cells.values), bool)
        for word in dict.fromkeys(cells.values.filter(cells.doubtful).to_pylist()):
            holds = among(cells.values, (word,))
            count = counted(cells.counts[holds].sum(), "cell")
            is_kept = word.lower() in ("none", "-", "--") or marks_missing_otherwise or (word == "NA" and among_codes)
            absent[holds] = not is_kept
            self.account.warn(
                f"In column {name!r}, {word!r} ({count}) is kept as a category. If it means missing, set missing to "
                f"{{{name!r}: [{word!r}]}}."
                if is_kept
                else f"In column {name!r}, {word!r} ({count}) is read as missing. If it is a category, set missing to "
                f"{{{name!r}: []}}."
            )
        return cells.without(absent)

    def _categories(self, cells: Cells, name: str) -> pd.Series:
        """Labels that differ only in letter case or a final full stop are one, under the commonest spelling."""
        labels = cells.values.to_pylist()
        spellings = sorted(set(labels) - {None})
        keys = {label: _without_case_or_stop(label) for label in spellings}
        if merged := len(spellings) - len(set(keys.values())):
            rows = pd.Series(cells.counts).groupby(cells.text).sum()
            spellings = rows.sort_values(ascending=False, kind="stable").index.tolist()
            self.account.warn(
                f"In column {name!r}, {counted(merged, 'spelling')} differed from another only in letter case or a "
                f"full stop, and now count as that one. To keep them apart, set types to {{{name!r}: 'verbatim'}}."
            )
        chosen = dict(sorted({keys[label]: label for label in reversed(spellings)}.items()))
        levels = {key: at for at, key in enumerate(chosen)}
        codes = [-1 if label is None else levels[keys[label]] for label in labels]
        by_row = np.array(codes, np.min_scalar_type(-len(chosen) - 2)).take(cells.codes)
        dtype = (_shared_dtype if len(chosen) <= MAX_LEVELS else _dtype)(tuple(chosen.values()))
        return pd.Series(pd.Categorical.from_codes(by_row, dtype=dtype, validate=False), self.index, copy=False)
