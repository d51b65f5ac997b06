"""Read new rows by a model's schema. Every row is kept in its place, and one row is read like a million."""

import os
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.drafting.formats import with_completed_format
from fbhelpers.data.file_format import client_parts
from fbhelpers.data.labels import COMMON
from fbhelpers.data.matching import finder, fold
from fbhelpers.data.options import READING_OPTIONS, Options
from fbhelpers.data.reading.files import open_sheet, stem
from fbhelpers.data.reading.recoding import rule_mark
from fbhelpers.data.reading.rows import check_columns, read_rows
from fbhelpers.data.reading.sheet import Request, Sheet
from fbhelpers.data.schema import Schema, Variable
from fbhelpers.errors import InputError, one_of

_OTHER_MARK = r"^[-+]?[\d. ]*\d,\d+$| \(a point\)$"


class NewRows(NamedTuple):
    """Rows as read. `unfit` has the cells that did not fit, for each column with any."""

    frame: pd.DataFrame
    sheet: Sheet
    unfit: dict[str, pd.Series]
    warnings: list[str]


def _with_options(schema: Schema, given: Mapping[str, Any]) -> Schema:
    """Apply options of `predict`. Its `recode` replaces all rules, and what it says of other columns is ignored."""
    for name in given:
        one_of("option of predict", name, READING_OPTIONS)
    options = Options.of(given)
    if options.sheets:
        raise InputError("A model reads one sheet at a time. Give sheet one name.")
    if given.get("recode") is not None:
        files = {client: replace(file, recode={}) for client, file in schema.files.items()}
        schema = schema.but(file=replace(schema.file, recode={}), files=files)
    known = set(map(fold, schema.variables))
    cuts = {name: points for name, points in options.cuts.items() if fold(name) in known}
    return schema.edited(replace(options, cuts=cuts, file=options.file.only(schema.variables))) if given else schema


def _client_of(sheet: Sheet, schema: Schema, name: str | None) -> str | None:
    """Say whose rows a sheet without the client column holds, if a rule of recode depends on that."""
    rules = [
        column
        for column, rule in sheet.format.recode.items()
        if client_parts(rule) and rule_mark(column, rule) not in sheet.recoded
    ]
    if not rules or not schema.client or sheet.column(schema.client):
        return None
    if sheet.format.client:
        return sheet.format.client
    known = (*schema.variables[schema.client].levels, *client_parts(sheet.format.recode[rules[0]]))
    if name is None or finder(known)(name) is None:
        raise InputError(
            f"The model recodes {rules[0]!r} by client, and {sheet.name} has no column {schema.client!r}. Add that "
            "column, or give the rule for these rows with recode."
        )
    return name


def read_new_rows(source: Any, schema: Schema, names: Collection[str], given: Mapping[str, Any]) -> NewRows:
    """Read these columns of a DataFrame or a file. `given` holds reading options, which override the schema's.

    What the schema does not state, such as the decimal mark of a file of another kind, is guessed from the file.
    """
    added = {name: Variable(type="category") for name in names if name not in schema.variables}
    if added:
        schema = schema.but(columns=schema.columns | added)
    schema = _with_options(schema, given).only(names)
    account = Account()
    if isinstance(source, pd.DataFrame):
        name = None
        opened: Any = source.reset_index(drop=True)
    elif isinstance(source, str | os.PathLike):
        opened = Path(source).expanduser()
        name = stem(opened)
    else:
        raise InputError(f"Cannot predict from {type(source).__name__}. Give a DataFrame or the path of a file.")
    sheet = open_sheet(opened, Request(schema.format_of(name), tuple(names), guess=True, every_row=True), account)
    sheet = replace(sheet, client=_client_of(sheet, schema, name))
    absent = [column for column in (schema.client, schema.person) if column and column not in names]
    absent = [column for column in absent if not sheet.column(column)]
    check_columns(sheet, schema, "The model", optional=absent)
    reading = read_rows([with_completed_format(sheet, schema, account, units_too=False)], schema, account)
    frame = reading.frame()
    if isinstance(source, pd.DataFrame):
        frame = frame.set_axis(source.index)
    unfit = {column: typed.unfit for column, typed in reading.columns.items() if len(typed.unfit)}
    for column, cells in unfit.items():
        has_other_mark = schema.variables[column].type == "number" and cells.str.contains(_OTHER_MARK).sum()
        if has_other_mark >= max(COMMON, frame[column].count()):
            raise InputError(
                f"In {sheet.name}, the numbers of {column!r} have another decimal mark than the model expects, as in "
                f"{cells.iloc[0]!r}. Set decimal."
            )
    return NewRows(frame, sheet, unfit, account.warnings)
