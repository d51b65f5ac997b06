"""Read one column by its description. What a cell becomes depends on that cell and its row's client alone."""

from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fbhelpers.data.distinct import is_whole
from fbhelpers.data.file_format import ColumnFormat, converts
from fbhelpers.data.limits import TOKEN_IDS
from fbhelpers.data.matching import LOOSELY, SPELLINGS, SURELY_MISSING, as_values, finder, fold, means_missing
from fbhelpers.data.matching import spelling_key as by_spelling
from fbhelpers.data.reading.cells import Cells, RawColumn, cells_of_typed
from fbhelpers.data.reading.dates import parse_dates, parse_times
from fbhelpers.data.reading.numbers import as_floats, plain_numbers
from fbhelpers.data.reading.recoding import recoded
from fbhelpers.data.schema import OTHER, Variable
from fbhelpers.data.splitting import PARTS

_HUGE = 1e150  # its square would overflow
_MOST_SORTED = 10_000  # levels. More are identifiers, whose order does not matter
_PART_NAMES = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation", "testing": "test"}
_NO_CELLS = pd.Series([], pd.Index([], int), "str")


class Part(NamedTuple):
    """One sheet's part of a column: its `prepared` values, and what they were made from."""

    values: Cells | np.ndarray
    raw: RawColumn
    how: ColumnFormat


class Typed(NamedTuple):
    """A column's values, and the text of each cell that did not fit, indexed by the position of its row."""

    values: Any  # a NumPy array, or a pandas array of categories or booleans
    unfit: pd.Series = _NO_CELLS


def _unfit(cells: Cells, is_unfit: np.ndarray) -> pd.Series:
    if not is_unfit.any():
        return _NO_CELLS
    rows = np.flatnonzero(is_unfit[cells.codes])
    return pd.Series(cells.text.array.take(cells.codes[rows]), rows)


def _without_missing(cells: Cells, how: ColumnFormat, variable: Variable) -> Cells:
    """An empty cell is missing. So are "?" and a spreadsheet's errors, unless they are levels or `missing` is empty."""
    words: tuple[str, ...] = ("",) if how.missing == () or variable.type == "verbatim" else SURELY_MISSING
    if variable.levels:
        levels = set(map(str.lower, variable.levels))
        words = tuple(word for word in words if word not in levels)
    is_missing = cells.among((*words, *(word.strip().lower() for word in how.missing or ())))
    if how.missing_numbers:
        numbers = as_floats(cells.text.str.replace(r",(\d\d?)$", r".\1", regex=True))
        is_missing = is_missing | numbers.isin(how.missing_numbers).to_numpy()
    return cells.without(is_missing)


def _value_labels(raw: RawColumn, how: ColumnFormat, variable: Variable) -> dict[str, str]:
    """Choose the labels that replace codes. A file's own win over the schema's, since files may number them anew."""
    if how.labels is not None:
        return dict(how.labels and (raw.labels or how.labels))
    if raw.labels and any(finder(variable.labels)(label) is not None for label in raw.labels.values()):
        return dict(raw.labels)
    return {}


def _at_once(raw: RawColumn, how: ColumnFormat, variable: Variable) -> np.ndarray | None:
    """Convert a column of clean numbers or dates in one step. It gives what reading each cell would."""
    if how.rule or how.labels:
        return None
    if variable.type == "date":
        return None if how.missing else raw.dates
    if not variable.is_numeric or (how.decimal is None and raw.points_in_doubt):
        return None
    numbers = raw.numbers(how.decimal or ".")
    if numbers is None or not how.missing_numbers:
        return numbers
    return np.where(np.isin(numbers, how.missing_numbers), np.nan, numbers)


def prepared(
    raw: RawColumn, how: ColumnFormat, variable: Variable, clients: pd.Categorical | None
) -> Cells | np.ndarray:
    """Undo how a file writes a column: its missing codes, value labels, way of writing numbers, and `recode`."""
    values = _at_once(raw, how, variable)
    if values is not None:
        return values
    cells = _without_missing(raw.cells, how, variable)
    labels = _value_labels(raw, how, variable)
    if labels:
        cells = recoded(cells, how.name, labels, None)
    if raw.is_text and (variable.is_numeric or variable.cuts or converts(how.rule)):
        cells = cells.holding(plain_numbers(cells.text, how.decimal, how.unit or variable.unit, raw.points_in_doubt))
    elif raw.is_text and not raw.is_delimited:
        cells = cells.holding(pc.replace_substring_regex(cells.values, r"^(-?\d+\.\d+)e0$", r"\1"))
    if how.missing:
        cells = _without_missing(cells, how, variable)
    return recoded(cells, how.name, how.rule, clients) if how.rule else cells


def _parsed(cells: Cells, parse: Callable[[pd.Series], pd.Series]) -> Typed:
    cells = cells.sure
    values = parse(cells.text)
    return Typed(values.to_numpy().take(cells.codes), _unfit(cells, cells.filled & values.isna().to_numpy()))


def _without(column: Typed, is_unfit: np.ndarray) -> Typed:
    """Make these rows of numbers or dates missing, and count them as unfit."""
    if not is_unfit.any():
        return column
    values = pd.Series(column.values)
    cells = cells_of_typed(values[is_unfit])
    more = pd.Series(cells.text.array.take(cells.codes), np.flatnonzero(is_unfit))
    return Typed(values.mask(is_unfit).to_numpy(), pd.concat([column.unfit, more]).sort_index())


def whole_if_possible(numbers: np.ndarray) -> np.ndarray:
    if numbers.dtype.kind == "f" and is_whole(numbers) and max(numbers.max(), -numbers.min()) < 2**53:
        return numbers.astype(np.int64)
    return numbers


def _flag_values(text: pd.Series) -> pd.Series:
    words = text.str.lower()
    return as_floats(text).mask(words.isin(SPELLINGS["True"]), 1.0).mask(words.isin(SPELLINGS["False"]), 0.0)


def _numbers(values: Cells | np.ndarray, variable: Variable) -> Typed:
    parse = {"boolean": _flag_values, "time": parse_times}.get(variable.type, as_floats)
    column = _parsed(values, parse) if isinstance(values, Cells) else Typed(values)
    numbers = column.values
    if variable.type == "boolean":
        column = _without(column, (numbers != 0) & (numbers != 1) & (numbers == numbers))
    elif variable.type == "token":
        column = _without(column, (numbers < 0) | (numbers >= TOKEN_IDS) | (np.floor(numbers) < numbers))
    elif numbers.dtype.kind == "f" and max(np.fmax.reduce(numbers), -np.fmin.reduce(numbers)) > _HUGE:
        column = _without(column, np.abs(numbers) > _HUGE)
    if not variable.levels:
        return Typed(whole_if_possible(column.values), column.unfit)
    is_missing = column.values != column.values
    flags = column.values == 1
    return Typed(pd.arrays.BooleanArray(flags, is_missing) if is_missing.any() else flags, column.unfit)


@lru_cache  # the columns of a wide table often have the same few labels
def _dtype(labels: tuple[str, ...], as_text: bool, has_missing: bool) -> pd.CategoricalDtype:
    """Levels that are numbers have the type that a column of those numbers would have."""
    levels = pd.Index(labels if as_text else as_values(labels))
    return pd.CategoricalDtype(levels.astype(float) if has_missing and levels.dtype.kind == "i" else levels)


def _as_they_come(cells: Cells) -> Typed:
    encoded = pc.dictionary_encode(cells.values)
    codes = encoded.indices.fill_null(-1).to_numpy().take(cells.codes)
    values = pd.Categorical.from_codes(codes, pd.Index(encoded.dictionary, dtype="str"), validate=False)
    if len(values.categories) > _MOST_SORTED:
        return Typed(values)
    return Typed(values.reorder_categories(in_usual_order(list(values.categories))))


def in_usual_order(labels: Collection[str]) -> list[str]:
    """Sort labels by their value if all are numbers, and else by their spelling."""
    try:
        return sorted(labels, key=lambda label: (float(label), label))
    except ValueError:
        return sorted(labels, key=lambda label: (by_spelling(label), label))


def _categories(cells: Cells, variable: Variable, role: str | None) -> Typed:
    """An unlisted level is "other", but an unlisted class or part of the split is missing."""
    if variable.cuts:
        numbers = as_floats(cells.sure.text)
        bands = np.array(variable.bands)[np.digitize(numbers.fillna(0), variable.cuts)]
        cells = cells.holding(cells.sure.text.mask(numbers.notna(), bands))
    levels = variable.labels
    if role == "split":
        levels = PARTS
        cells = cells.holding([_PART_NAMES.get(fold(label), label) for label in cells.labels])
    if not levels:
        return _as_they_come(cells.sure if role == "person" else cells)

    names_someone = role in ("client", "person")  # 1.1 and 1.10 are then different
    keys: Any = (str,) if variable.type == "verbatim" else LOOSELY[:2] if names_someone else LOOSELY
    find = finder(levels, keys)
    codes = np.full(len(cells.labels), -1, np.min_scalar_type(-len(levels) - 2))
    is_unlisted = np.zeros(len(codes), bool)
    for position, label in enumerate(cells.labels):
        place = None if label is None else find(label)
        if place is not None:
            codes[position] = place
        elif label is not None:
            is_unlisted[position] = not means_missing(label)

    unfit = _unfit(cells, is_unlisted)
    if len(unfit) and role not in ("target", "split"):
        other = finder(levels)(OTHER)
        codes[is_unlisted] = len(levels) if other is None else other
    by_row = codes.take(cells.codes)
    has_missing = role != "target" and bool(by_row.min() < 0)
    dtype = _dtype(levels, names_someone or variable.type == "verbatim", has_missing)
    if codes.max() == len(levels):
        dtype = pd.CategoricalDtype([*dtype.categories, OTHER])
    return Typed(pd.Categorical.from_codes(by_row, dtype=dtype, validate=False), unfit)


def typed(part: Part, variable: Variable, role: str | None) -> Typed:
    """Give a prepared column its type."""
    values, raw, how = part
    if variable.is_category:
        assert isinstance(values, Cells)
        return _categories(values, variable, role)
    if variable.type != "date":
        return _numbers(values, variable)
    if isinstance(values, Cells):
        return _parsed(values, lambda text: parse_dates(text, how.name, how.dayfirst, raw.epoch))
    return Typed(values)


def with_classes_only(column: Typed, classes: tuple[str, ...]) -> Typed:
    """For a target of numbers or dates: a value that is no class is missing."""
    cells = cells_of_typed(pd.Series(column.values))
    is_unlisted = cells.filled & ~cells.text.isin(classes).to_numpy()
    return _without(column, is_unlisted[cells.codes])
