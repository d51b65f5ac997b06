"""From one or more sheets to typed columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.limits import check_size
from fbhelpers.data.options import Options, find_column, fold
from fbhelpers.data.reading.cells import Cells
from fbhelpers.data.reading.columns import Typer, Unfinished, as_text
from fbhelpers.data.reading.dates import clean_dates
from fbhelpers.data.reading.layout import Sheet
from fbhelpers.data.reading.numbers import read_numbers
from fbhelpers.data.reading.pairs import holds_pairs, split_pairs
from fbhelpers.data.reading.recoding import recoded
from fbhelpers.errors import InputError, listing

_NO_NAME = r"|Unnamed: \d+"


@dataclass(frozen=True)
class Origins:
    """For each row of the frame: its sheet's number, and its line in that sheet."""

    sheets: Sequence[tuple[str, str]]  # name and unit
    sheet: np.ndarray
    line: np.ndarray

    def of(self, rows: np.ndarray) -> list[tuple[str, str, list[int]]]:
        """Name, unit and lines, for each sheet that has some of the rows in this mask."""
        sheet = self.sheet[rows]
        line = self.line[rows]
        return [(*self.sheets[at], line[sheet == at].tolist()) for at in np.unique(sheet)]

    def where(self, rows: np.ndarray) -> str:
        places = self.of(rows)
        named = [
            (f"{name} " if len(self.sheets) > 1 else "") + at_lines(lines, unit) for name, unit, lines in places[:3]
        ]
        return "; ".join([*named, "other files"] if len(places) > 3 else named)


def _named(sheet: Sheet, options: Options, account: Account) -> Sheet:
    """The sheet with a name of its own for each column."""
    columns: dict[str, pa.ChunkedArray | pd.Series] = {}
    for at, (name, values) in enumerate(sheet.columns):
        if re.fullmatch(_NO_NAME, name):
            name = name or f"column {at + 1}"
            cells = values if isinstance(values, pd.Series) else values.to_pandas().str.strip().replace("", None)
            if cells.isna().all():
                continue
            if not columns and cells.is_unique and fold(name) not in map(fold, [*options.roles, *options.types]):
                account.dropped_columns[name] = "a saved index"
                continue
        if name in columns:
            if type(values) is type(columns[name]) and values.equals(columns[name]):
                account.dropped_columns[f"{name} (column {at + 1})"] = "a copy of the earlier column of that name"
                continue
            if fold(name) in map(fold, options.roles):
                raise InputError(f"{sheet.name} has two different columns named {name!r}. Rename one of them.")
            name = next(new for count in range(2, len(columns) + 3) if (new := f"{name} ({count})") not in columns)
            account.remark(name, "renamed, since an earlier column has its name")
        columns[name] = values
    return replace(sheet, columns=list(columns.items()))


def _aligned(sheets: list[Sheet], options: Options, account: Account) -> list[Sheet]:
    """Each later sheet with its columns named as the earlier ones name them."""
    names = dict(sheets[0].columns)
    aligned = sheets[:1]
    for sheet in sheets[1:]:
        own = dict(sheet.columns)
        known = {fold(name): name for name in names if name not in own}
        columns = [(name if name in names else known.pop(fold(name), name), values) for name, values in own.items()]
        names |= dict(columns)
        aligned.append(replace(sheet, columns=columns))
    for sheet in aligned if len(aligned) > 1 else ():
        own = dict(sheet.columns)
        try:
            for name, role in options.roles.items():
                if role != "client":
                    find_column(name, own, role)
        except InputError as error:
            raise InputError(f"{sheet.name}: {error}") from None
        if absent := [name for name in names if name not in own and fold(name) not in map(fold, options.drop)]:
            account.warn(f"{sheet.name} lacks {listing(absent)}, which its rows get as missing values.")
    return aligned


def _with_numbers(sheet: Sheet, options: Options, account: Account) -> dict[str, Unfinished]:
    """Each file may write numbers in its own way, so this comes before the files are joined."""
    columns: dict[str, Unfinished] = {}
    text = {}
    for name, values in sheet.columns:
        if name in options.drop and name not in options.roles:
            continue
        columns[name] = values
        if isinstance(values, pd.Series):
            continue
        if options.types.get(name, "number") != "number":
            columns[name] = Cells.of(values, options.missing_words(name))
        elif name in options.types or options.missing_in(name) or (dates := clean_dates(values)) is None:
            text[name] = values
        else:
            columns[name] = dates
    return columns | read_numbers(text, sheet.name, sheet.separator, options, account)


def _as_written(values: Unfinished, sheet: Sheet, name: str) -> pd.Series:
    """Text for what a file's column was read as. A code such as 250.00 keeps its zeros."""
    if isinstance(values, Cells):
        return values.spread(values.text, sheet.index)
    if isinstance(values, np.ndarray):
        return dict(sheet.columns)[name].to_pandas().str.replace(",", ".").where(values == values)
    return as_text(values)


def _joined(sheets: list[Sheet], options: Options, account: Account) -> dict[str, Unfinished]:
    """A column that the files type differently is joined as text, to be typed once for all."""
    files = [_with_numbers(sheet, options, account) for sheet in sheets]
    if len(files) == 1:
        return files[0]
    columns = {}
    for name in dict.fromkeys(name for file in files for name in file):
        pairs = zip(files, sheets, strict=True)
        parts = [file[name] if name in file else pd.Series(np.nan, sheet.index) for file, sheet in pairs]
        dtypes = {None if isinstance(part, Cells) else part.dtype for part in parts}
        if None in dtypes or not (len(dtypes) == 1 or all(dtype.kind in "iuf" for dtype in dtypes if dtype)):
            parts = [_as_written(part, sheet, name) for part, sheet in zip(parts, sheets, strict=True)]
        columns[name] = pd.concat(map(pd.Series, parts), ignore_index=True)
    return columns


def _typed(columns: dict[str, Unfinished], typer: Typer) -> dict[str, pd.Series]:
    """The client column comes first, since a rule of recode may hold for one client only."""
    options = typer.options

    def typed(name: str, clients: pd.Series | None) -> pd.Series:
        values = columns[name]
        if name in options.recode:
            values = values.spread(values.text, typer.index) if isinstance(values, Cells) else values
            text = as_text(pd.Series(values, typer.index))
            values = recoded(text, name, clients, options, typer.account)
        return typer.typed(name, values)

    clients = None if options.client is None else typed(options.client, None)
    frame: dict[str, pd.Series] = {}
    for name in columns:
        values = clients if name == options.client else typed(name, clients)
        if name not in options.roles and name not in options.types and holds_pairs(values):
            frame |= split_pairs(values, name, typer.account)
        else:
            frame[name] = values
    return frame


def assemble(
    sheets: list[Sheet], clients: Sequence[str] | None, options: Options, account: Account
) -> tuple[dict[str, pd.Series], Options, Origins]:
    """The typed columns, and the options with the columns' own names. `clients` names one client per sheet."""
    sheets = _aligned([_named(sheet, options, account) for sheet in sheets], options, account)
    names = list(dict.fromkeys(name for sheet in sheets for name, _ in sheet.columns))
    sizes = [len(sheet.index) for sheet in sheets]
    check_size(sum(sizes), len(names), "The data")
    added = None
    if clients is not None and (options.client is None or fold(options.client) not in map(fold, names)):
        added = options.client or next(
            name for name in ("client", "file", "source file") if name not in map(fold, names)
        )
        options = replace(options, client=added)
    already_out = [name for name in options.drop if fold(name) in map(fold, account.dropped_columns)]
    options = replace(options, drop=tuple(name for name in options.drop if name not in already_out))
    options = options.matched([*names, *filter(None, [added])])

    unwanted = [name for name in options.drop if name not in options.roles]
    account.dropped_columns |= dict.fromkeys(unwanted, "named in drop")
    account.only_roles = {name: options.roles[name] for name in options.drop if name in options.roles}
    columns = _joined(sheets, options, account)
    index = sheets[0].index if len(sheets) == 1 else pd.RangeIndex(sum(sizes))
    which = np.repeat(np.arange(len(sheets)), sizes)
    origins = Origins([(sheet.name, sheet.unit) for sheet in sheets], which, np.concatenate([s.lines for s in sheets]))
    if added is not None:
        columns[added] = pd.Series(pd.Categorical.from_codes(which, list(clients or ())), index)
    return _typed(columns, Typer(options, account, origins.where, index)), options, origins
