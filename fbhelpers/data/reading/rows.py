"""Read sheets by a schema. What a row becomes depends on the rows of its own person alone."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.file_format import ColumnFormat
from fbhelpers.data.limits import TOKEN_IDS, check_size
from fbhelpers.data.options import Options
from fbhelpers.data.people import number_people
from fbhelpers.data.reading.cells import RawColumn
from fbhelpers.data.reading.columns import Part, Typed, prepared, typed, whole_if_possible, with_classes_only
from fbhelpers.data.reading.recoding import RECODED, rule_mark
from fbhelpers.data.reading.sheet import Sheet
from fbhelpers.data.schema import OTHER, Meaning, Variable
from fbhelpers.data.threads import by_column
from fbhelpers.errors import InputError, counted, listing

_NOUNS = {
    "number": "numbers",
    "boolean": "0 and 1, or true and false",
    "date": "dates",
    "time": "times of day",
    "token": f"token ids, which are whole numbers from 0 to {TOKEN_IDS - 1:,}",
}


def raw_column(sheet: Sheet, name: str, role: str | None) -> RawColumn:
    """Return a sheet's column. If it lacks it, all rows have the sheet's client, or else a missing value."""
    found = sheet.column(name)
    if found:
        return found
    labels = [sheet.client] if role == "client" and sheet.client else []
    return RawColumn(pd.Series(pd.Categorical.from_codes(np.full(len(sheet.index), len(labels) - 1), labels)))


def column_format(sheet: Sheet, name: str) -> ColumnFormat:
    how = sheet.format.of_column(name)
    if sheet.recoded and rule_mark(name, how.rule) in sheet.recoded:
        return how._replace(rule={}, missing=None)
    return how


def joined(parts: Sequence[Typed]) -> Typed:
    """Put the sheets' parts of a column together."""
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.values) for part in parts)])
    unfit = pd.concat(part.unfit.set_axis(part.unfit.index + start) for part, start in zip(parts, starts, strict=False))
    if not isinstance(parts[0].values, pd.Categorical):
        values = pd.concat([pd.Series(part.values) for part in parts])
        return Typed(values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array, unfit)
    levels = pd.Index(list(dict.fromkeys(level for part in parts for level in part.values.categories)))
    codes = [part.values.set_categories(levels).codes for part in parts]
    return Typed(pd.Categorical.from_codes(np.concatenate(codes), levels), unfit)


@dataclass
class Reading:
    """The typed columns of some sheets, whose rows follow each other."""

    sheets: Sequence[Sheet]
    account: Account
    columns: dict[str, Typed] = field(default_factory=dict)
    client: str | None = None

    def __post_init__(self) -> None:
        check_size(len(self.index), max(len(sheet.columns) for sheet in self.sheets), "The data")

    @cached_property
    def index(self) -> pd.Index:
        if len(self.sheets) == 1:
            return self.sheets[0].index
        return pd.RangeIndex(sum(len(sheet.index) for sheet in self.sheets))

    @cached_property
    def _starts(self) -> np.ndarray:
        return np.cumsum([0, *(len(sheet.index) for sheet in self.sheets)])

    def clients_of(self, number: int) -> pd.Categorical | None:
        """Return the client of each row of a sheet, once the client column has been read."""
        if self.client not in self.columns:
            return None
        return self.columns[str(self.client)].values[self._starts[number] : self._starts[number + 1]]

    def parts(self, name: str, variable: Variable, role: str | None) -> list[Part]:
        """Prepare each sheet's part of a column for its type."""
        parts = []
        for number, sheet in enumerate(self.sheets):
            raw = raw_column(sheet, name, role)
            how = column_format(sheet, name)
            parts.append(Part(prepared(raw, how, variable, self.clients_of(number) if how.rule else None), raw, how))
        return parts

    def read(self, name: str, variable: Variable, role: str | None) -> Typed:
        return joined([typed(part, variable, role) for part in self.parts(name, variable, role)])

    def places(self, rows: np.ndarray) -> list[tuple[Sheet, list[int]]]:
        """List each sheet that has some of the rows at these positions, with their lines there."""
        numbers = np.searchsorted(self._starts, rows, "right") - 1
        return [
            (self.sheets[number], self.sheets[number].lines[rows[numbers == number] - self._starts[number]].tolist())
            for number in np.unique(numbers)
        ]

    def where(self, rows: np.ndarray) -> str:
        places = self.places(rows)
        named = [
            (f"{sheet.name} " if len(self.sheets) > 1 else "") + at_lines(lines, sheet.unit)
            for sheet, lines in places[:3]
        ]
        return "; ".join([*named, "other files"] if len(places) > 3 else named)

    def count_unfit(self, name: str, variable: Variable, role: str | None) -> None:
        """Tell the file's owner of the cells that do not fit a column. Reports get the warning without their text."""
        unfit = self.columns[name].unfit
        if unfit.empty:
            return
        self.account.unfit[name] = len(unfit)
        cells = f"{counted(len(unfit), 'cell')} ({self.where(unfit.index.to_numpy())})"
        if role in ("target", "split"):
            found = f"The {role} {name!r} holds none of its values in {cells}"
            advice = "Those rows are left out. Say what the cells mean with recode."
        elif variable.is_category:
            found = f"Column {name!r} has a level that the schema does not list in {cells}"
            advice = f"Those are read as {OTHER!r}. List the level, or say what it means with recode."
        else:
            found = f"Column {name!r} holds {_NOUNS[variable.type]}, but not in {cells}"
            advice = "Those are treated as missing. Give them values with recode, or confirm them with missing."
            if variable.type not in ("boolean", "token"):
                options = "dayfirst" if variable.type == "date" else "decimal and units"
                advice += f" If many are, check {options}, or make the column a category with types."
        examples = listing(unfit.str[:40].value_counts().index, 8)
        self.account.warn(f"{found}: {examples}. {advice}", shared=f"{found}. {advice}")

    def carry(self, names: Sequence[str], person: str) -> None:
        """Fill these columns from the same person's earlier rows, or from their only value."""
        keys = [number_people(pd.Series(self.columns[person].values))]
        if self.client in self.columns and self.client not in names:  # each client may number its people from 1
            keys.append(self.columns[str(self.client)].values.codes)
        people = pd.DataFrame({name: self.columns[name].values for name in names}).groupby(keys, sort=False)
        only_value = people.transform("first").where(people.transform("nunique") == 1)
        self.account.steps.append(f"{listing(names)}: carried along to the same person's other rows.")
        for name, values in people.ffill().fillna(only_value).items():
            filled = values.to_numpy() if isinstance(values.dtype, np.dtype) else values.array
            self.columns[name] = self.columns[name]._replace(values=filled)

    def complete_rows(self, meaning: Meaning | Options) -> np.ndarray:
        """Tell which rows have a target, a client and a part of the split, and list the others in the account."""
        keep = np.ones(len(self.index), bool)
        for role in ("target", "client", "split"):
            name = getattr(meaning, role)
            if name is None:
                continue
            lacking = pd.isna(self.columns[name].values) & keep
            for sheet, lines in self.places(np.flatnonzero(lacking)):
                self.account.drop_rows(sheet.name, f"no value for the {role}, {name!r}", lines, sheet.unit)
            keep &= ~lacking
            unfit = self.columns[name].unfit
            if not keep.any() and len(unfit):
                raise InputError(
                    f"The {role} {name!r} holds {listing(unfit.unique(), 6)}, and in no row one of its values. "
                    "Say what they mean with recode."
                )
            if not keep.any():
                raise InputError(f"The {role} column {name!r} is empty in every row.")
        return keep

    def arrays(self, keep: np.ndarray, roles: Iterable[str] = ()) -> dict[str, Any]:
        """Return the rows to keep of each column. Those with `roles` become integers if their gaps are gone."""
        columns = {name: column.values for name, column in self.columns.items()}
        if keep.all():
            return columns
        columns = {name: values[keep] for name, values in columns.items()}
        return columns | {name: whole_if_possible(columns[name]) for name in roles}

    def frame(self, keep: np.ndarray | None = None, roles: Iterable[str] = ()) -> pd.DataFrame:
        """Make a frame of the rows to keep. It remembers the rules of `recode` that it has had."""
        if keep is None:
            keep = np.ones(len(self.index), bool)
        frame = pd.DataFrame(self.arrays(keep, roles), self.index if keep.all() else self.index[keep], copy=False)
        rules = [rule for sheet in self.sheets for rule in sheet.format.recode.items()]
        marks = {rule_mark(name, applied) for name, rule in rules for applied in (rule, {})}
        if marks:
            frame.attrs[RECODED] = " ".join(sorted(marks))
        return frame


def check_columns(
    sheet: Sheet, meaning: Meaning, needer: str, optional: Collection[str] = (), example: str = "{{'its name': {!r}}}"
) -> None:
    """Refuse a sheet that lacks a column, or has two different ones of a name. `example` shows how to rename one."""
    given = [*optional, meaning.client if sheet.client else None]
    absent = [name for name in meaning.variables if not sheet.column(name) and name not in given]
    if absent:
        raise InputError(
            f"{needer} needs the columns {listing(absent)}, which {sheet.name} lacks. It has "
            f"{listing(sheet.columns, 20)}. If one of them is meant, say so with rename, as in "
            f"{example.format(absent[0])}."
        )
    for name in meaning.variables:
        twin = f"{name} (2)"
        if twin in sheet.columns and twin not in meaning.variables and not sheet.is_copy(twin, name):
            raise InputError(f"{sheet.name} has two different columns named {name!r}. Rename one of them.")


def read_rows(sheets: Sequence[Sheet], meaning: Meaning, account: Account) -> Reading:
    """Read every column of a schema, each sheet by its own format. No row is left out yet."""
    sheets = [replace(sheet, format=sheet.format.matched(meaning.variables)) for sheet in sheets]
    reading = Reading(sheets, account, client=meaning.client)

    def read(name: str) -> Typed:
        if name in reading.columns:
            return reading.columns[name]
        variable = meaning.variables[name]
        column = reading.read(name, variable, meaning.roles.get(name))
        if name == meaning.target and meaning.classes and not variable.is_category:
            return with_classes_only(column, meaning.classes)
        return column

    if meaning.client:  # first, since a rule of recode may hold for one client only
        reading.columns[meaning.client] = read(meaning.client)
    reading.columns = dict(zip(meaning.variables, by_column(read, meaning.variables, len(reading.index)), strict=True))
    for name, variable in meaning.variables.items():
        reading.count_unfit(name, variable, meaning.roles.get(name))
    carried = list(dict.fromkeys(name for sheet in sheets for name in sheet.format.carried))
    if carried and meaning.person:
        reading.carry(carried, meaning.person)
    return reading
