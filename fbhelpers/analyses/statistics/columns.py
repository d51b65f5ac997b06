"""How an analysis reads a column. Each cell is read by itself, by what the schema says."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import as_numbers
from fbhelpers.data.matching import as_known, find_column
from fbhelpers.data.positive import usual_positive
from fbhelpers.data.schema import OTHER, Schema
from fbhelpers.errors import InputError, counted, listing

_DAYS_IN_A_YEAR = 365.2425


@dataclass(frozen=True)
class Number:
    """A number, clipped to any declared bounds. A date is read in years, such as 2020.5."""

    name: str
    bounds: tuple[float, float] | None = None
    is_date: bool = False

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        values = as_numbers(frame[self.name])
        values = np.where(np.isfinite(values), values, np.nan)
        if self.is_date:
            return 1970 + values / _DAYS_IN_A_YEAR
        return values.clip(*self.bounds) if self.bounds else values


@dataclass(frozen=True)
class Factor:
    """A category with listed levels, or a boolean."""

    name: str
    levels: tuple[str, ...]
    is_boolean: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        """The levels, and for a category one more for all that are not listed."""
        return self.levels if self.is_boolean or OTHER in self.levels else (*self.levels, OTHER)

    def codes(self, frame: pd.DataFrame) -> np.ndarray:
        """Return each row's position in `labels`, or −1 where the value is missing."""
        if self.is_boolean:
            return np.nan_to_num(as_numbers(frame[self.name]).clip(0, 1), nan=-1).astype(int)
        values = pd.Categorical(frame[self.name])
        return _positions(self, tuple(values.categories))[values.codes]


@lru_cache(maxsize=256)
def _positions(factor: Factor, values: tuple[object, ...]) -> np.ndarray:
    """Find these values among a factor's labels. A last position is for a missing value."""
    known = as_known(pd.Series([*values, None], dtype=object), factor.levels)
    codes = pd.Index(factor.labels).get_indexer(known)
    return np.where(known.isna(), -1, np.where(codes < 0, factor.labels.index(OTHER), codes))


@dataclass(frozen=True)
class Event:
    """Whether a factor has its `positive` level: 1 or 0, and NaN for a missing or an unlisted value."""

    factor: Factor
    positive: str

    @property
    def name(self) -> str:
        return self.factor.name

    def __str__(self) -> str:
        is_flag = self.factor.is_boolean and self.positive == self.factor.levels[-1]
        return f"“{self.name}”" if is_flag else f"“{self.name} = {self.positive}”"

    def values(self, frame: pd.DataFrame) -> np.ndarray:
        codes = self.factor.codes(frame)
        is_listed = (codes >= 0) & (codes < len(self.factor.levels))
        return np.where(is_listed, codes == self.factor.levels.index(self.positive), np.nan)


def column_of(schema: Schema, name: str, role: str) -> Number | Factor:
    name = find_column(name, schema.variables, role)
    variable = schema.variables[name]
    if name == schema.person:
        raise InputError(f"{name!r} says whose each row is, so it cannot be the {role} column.")
    if variable.type == "token":
        raise InputError(f"{name!r} holds token ids, so it cannot be the {role} column. Give it the type category.")
    if variable.type == "boolean":
        return Factor(name, variable.levels or ("0", "1"), is_boolean=True)
    if not variable.is_category:
        return Number(name, variable.bounds, variable.type == "date")
    if not variable.labels:
        raise InputError(f"The schema lists no levels of {name!r}, and the {role} column needs them. Add them there.")
    return Factor(name, variable.labels)


def factor_of(schema: Schema, name: str, role: str) -> Factor:
    column = column_of(schema, name, role)
    if isinstance(column, Number):
        raise InputError(f"The {role} column {column.name!r} holds numbers. Give it cuts in the schema to make bands.")
    return column


def check_between(frame: pd.DataFrame, name: str, high: float, what: str) -> None:
    """Refuse a column with values below 0 or above `high`."""
    values = as_numbers(frame[name])
    count = int(((values < 0) | (values > high)).sum())
    if count:
        wrong = "negative" if high == np.inf else f"not from 0 to {high:g}"
        raise InputError(
            f"{name!r} is {wrong} in {counted(count, 'row')}, which {what} cannot be. Correct them, or if such a value "
            "stands for an unknown one, list it under missing."
        )


def number_of(schema: Schema, name: str, role: str) -> Number:
    column = column_of(schema, name, role)
    if isinstance(column, Factor) and column.is_boolean:
        return Number(column.name, (0.0, 1.0))
    if isinstance(column, Factor) or column.is_date:
        raise InputError(f"The {role} column must hold numbers, and the schema does not say so of {column.name!r}.")
    return column


def event_of(schema: Schema, name: str, role: str) -> Event:
    """Read a column as yes or no. Of the target, "yes" is its positive class, and otherwise the level that says yes."""
    column = column_of(schema, name, role)
    if isinstance(column, Factor) and column.name == schema.target:
        return Event(column, column.levels[-1] if column.is_boolean and not schema.positive else schema.positive_class)
    if isinstance(column, Number) or len(column.levels) != 2:
        raise InputError(f"The {role} column {column.name!r} must have two values. Recode it to 0 and 1.")
    by_order = {usual_positive(levels, np.ones(2)) for levels in (column.levels, column.levels[::-1])}
    if len(by_order) > 1:
        raise InputError(
            f"Which of {listing(column.levels)} is the event in {column.name!r}? Recode that to 1 and the other to 0, "
            "or make the column the target and name its positive class."
        )
    return Event(column, by_order.pop())
