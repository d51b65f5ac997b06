"""Describe each column of some sheets, and read it by that description."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from fbhelpers.data import screening
from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting import variables
from fbhelpers.data.drafting.formats import find_day_order, find_number_formats, find_value_labels
from fbhelpers.data.drafting.rules import check_holds_numbers, checked_rule
from fbhelpers.data.drafting.variables import A_NUMBER, CATEGORY, DATE, TRUE_OR_FALSE, VERBATIM, cells_of
from fbhelpers.data.matching import find_column, fold
from fbhelpers.data.options import NUMERIC_TYPES, Options
from fbhelpers.data.reading.cells import RawColumn
from fbhelpers.data.reading.rows import Reading, column_format, raw_column
from fbhelpers.data.reading.sheet import HALVES, NO_NAME, Sheet
from fbhelpers.data.schema import Variable
from fbhelpers.data.threads import by_column
from fbhelpers.errors import InputError, listing

_NAMING_ROLES = ("client", "person", "split")  # their values are never read as numbers
_LONG = 10_000  # rows


def _why_no_column(name: str, sheet: Sheet, is_first: bool) -> str | None:
    """Say why something in a sheet's header is not one of the table's columns, or return None if it is."""
    original = name.rpartition(" (")[0]
    if original in sheet.columns and sheet.is_copy(name, original):
        return "a copy of the earlier column of that name"
    if not NO_NAME.fullmatch(name):
        return None
    cells = sheet.columns[name].cells.sure
    filled = cells.count(cells.filled)
    if is_first and filled == cells.filled.sum() == len(sheet.index):
        return "a saved index"
    if filled < len(sheet.index) / 2:
        return "it has no name, and is mostly empty" if filled else ""
    return None


def column_names(sheets: Sequence[Sheet], options: Options, account: Account) -> list[str]:
    """List the columns of all sheets, each under its name in the first sheet that has it."""
    wanted = set(map(fold, [*options.roles, *options.types]))
    names: dict[str, str] = {}
    for sheet in sheets:
        is_first = True
        earlier = set(map(fold, names))
        for name in sheet.columns:
            reason = None if fold(name) in wanted else _why_no_column(name, sheet, is_first)
            if reason:
                account.dropped_columns[name] = reason
            if reason is not None:
                continue
            is_first = False
            original = name.removesuffix(" (2)")
            if original != name and original in sheet.columns and fold(original) in map(fold, options.roles):
                raise InputError(f"{sheet.name} has two different columns named {original!r}. Rename one of them.")
            if fold(name) not in earlier:
                names[name] = name
    return list(names)


def check_alike(sheets: Sequence[Sheet], names: Sequence[str], options: Options, account: Account) -> None:
    """Refuse a client's file that lacks a column with a role, and warn of any other that it lacks."""
    for sheet in sheets if len(sheets) > 1 else ():
        try:
            for name, role in options.roles.items():
                if role != "client":
                    find_column(name, sheet.columns, role)
        except InputError as error:
            raise InputError(f"{sheet.name}: {error}") from None
        absent = [name for name in names if not sheet.column(name) and name not in (*options.drop, options.client)]
        if absent:
            account.warn(f"{sheet.name} lacks {listing(absent)}, which its rows get as missing values.")


@dataclass
class Drafter:
    """Guesses the columns' descriptions, and writes what it finds of each file into that sheet's format."""

    reading: Reading
    options: Options
    variables: dict[str, Variable] = field(default_factory=dict)

    def describe(self, names: Sequence[str]) -> None:
        """Describe and read these columns. The client comes first, since a rule of recode may hold for one only."""
        roles, types = self.options.roles, self.options.types
        may_be_numbers = [
            name
            for name in names
            if name in self.options.cuts
            or (types.get(name, "number") in NUMERIC_TYPES and roles.get(name) not in _NAMING_ROLES)
        ]
        numeric: set[str] = set()
        for sheet in self.reading.sheets:
            by_column(RawColumn.convert_ahead, filter(None, map(sheet.column, names)), len(sheet.index))
            numeric |= find_number_formats(sheet, may_be_numbers, self.reading.account)
        client_first = sorted(names, key=lambda name: name != self.options.client)
        made = {name: self._describe(name, name in numeric) for name in client_first}
        self.reading.columns = {new: self.reading.columns[new] for name in names for new in made[name]}

    def read(self, name: str, variable: Variable) -> None:
        self.variables[name] = variable
        self.reading.columns[name] = self.reading.read(name, variable, self.options.roles.get(name))

    def as_codes(self, name: str, as_written: bool) -> None:
        """Read a column of numbers again, as a category."""
        parts = self.reading.parts(name, CATEGORY if as_written else A_NUMBER, None)
        self.read(name, variables.with_levels(CATEGORY, name, parts, as_written, Account()))

    def _check_rule(self, name: str, probe: Variable) -> None:
        reading = self.reading
        rule = column_format(reading.sheets[0], name).rule
        if not rule:
            return
        without = [replace(sheet, format=replace(sheet.format, recode={})) for sheet in reading.sheets]
        before = cells_of(Reading(without, Account()).parts(name, probe, self.options.roles.get(name)))
        clients = reading.clients_of(0)
        rule = checked_rule(rule, name, before, None if clients is None else list(clients.categories), reading.account)
        for sheet in reading.sheets:
            sheet.format.recode[name] = rule

    def _type_of(self, name: str, raws: list[RawColumn], probe: Variable) -> Variable:
        options = self.options
        if name in options.cuts:
            banded = Variable(type="category", cuts=options.cuts[name])
            cells = cells_of(self.reading.parts(name, A_NUMBER, None))
            if not cells.text.isin(banded.bands).any():
                check_holds_numbers(cells, name, "make bands of")
            return banded
        if options.roles.get(name) in _NAMING_ROLES:
            return VERBATIM if options.types.get(name) == "verbatim" else CATEGORY
        if name in options.types:
            return Variable.of({"type": options.types[name]})
        if not column_format(self.reading.sheets[0], name).rule:
            if all(raw.is_categorical for raw in raws):
                return CATEGORY
            if all(isinstance(raw.values, pd.Series) and raw.values.dtype.kind == "b" for raw in raws):
                return TRUE_OR_FALSE
            if probe is CATEGORY and all(raw.dates is not None for raw in raws):
                return DATE
            if probe is CATEGORY and not any(raw.labels or variables.may_have_a_type(raw.cells) for raw in raws):
                return CATEGORY
        return variables.guess_type(name, self.reading.parts(name, probe, None), self.reading.account)

    def _leave_out_if_all_differ(self, name: str, raws: list[RawColumn]) -> bool:
        """Leave out a long column of text in which no cell repeats. Making categories of it would take long."""
        cells = raws[0].cells
        if len(raws) > 1 or len(cells.values) < max(len(cells.codes), _LONG):
            return False
        sample = Distinct.of(pd.Series(cells.values[:1000], dtype="str").astype("category"))
        self.reading.account.dropped_columns[name] = screening.reason_to_drop(name, sample) or screening.IDENTIFIER
        return True

    def _describe(self, name: str, looks_numeric: bool) -> list[str]:
        """Describe and read a column. Return its name, those of its halves if it holds pairs, or none."""
        reading, account = self.reading, self.reading.account
        role = self.options.roles.get(name)
        raws = [raw_column(sheet, name, role) for sheet in reading.sheets if role or sheet.column(name)]
        if self.options.types.get(name) not in ("number", "token") and name not in self.options.cuts:
            find_value_labels(reading.sheets, name, account)
        has_numbers = any(isinstance(raw.values, pd.Series) and raw.values.dtype.kind in "iuf" for raw in raws)
        probe = A_NUMBER if looks_numeric or has_numbers else CATEGORY
        self._check_rule(name, probe)
        variable = self._type_of(name, raws, probe)

        is_recoded = bool(column_format(reading.sheets[0], name).rule or variable.cuts)
        if variable.is_category and not (role or is_recoded or name in self.options.types):
            if variables.holds_pairs(raws[0].cells):
                account.steps.append(f"Column {name!r} holds pairs of numbers, and becomes two columns.")
                for half in HALVES:
                    self.read(name + half, A_NUMBER)
                return [name + half for half in HALVES]
            if self._leave_out_if_all_differ(name, raws):
                return []
        if variable.is_category and role not in ("person", "split"):
            if all(raw.is_categorical for raw in raws) and not is_recoded:
                variable = variables.of_pandas_category(reading.parts(name, VERBATIM, role))
            else:
                parts = reading.parts(name, variable, role)
                variable = variables.with_levels(variable, name, parts, role == "client", account)
        if variable.type == "date":
            find_day_order(reading.sheets, name)
        self.read(name, variable)
        if variable.type == "date":
            variables.warn_of_short_years(name, reading.parts(name, DATE, role), reading.columns[name].values, account)
        return [name]
