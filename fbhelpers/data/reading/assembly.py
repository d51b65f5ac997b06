"""From one or more sheets to one frame of typed columns."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.limits import check_size
from fbhelpers.data.options import Options, find_column, fold
from fbhelpers.data.reading.cells import Cells, is_text
from fbhelpers.data.reading.columns import Typer, as_text, with_plain_dtype
from fbhelpers.data.reading.layout import Sheet, clean_name
from fbhelpers.data.reading.numbers import plain_numbers
from fbhelpers.errors import InputError, listing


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


def _is_blank(values: pd.Series) -> bool:
    return bool((values.isna() | (values.str.strip() == "") if is_text(values) else values.isna()).all())


def _named(sheet: Sheet, options: Options, account: Account) -> Sheet:
    """The sheet with plain types and a name of its own for each column."""
    columns: dict[str, pd.Series] = {}
    for at, (raw, values) in enumerate(sheet.frame.items()):
        name = clean_name(raw)
        values = with_plain_dtype(values)
        if not name or re.fullmatch(r"Unnamed: \d+", name):
            name = name or f"column {at + 1}"
            if _is_blank(values):
                continue
            if not columns and values.is_unique and fold(name) not in map(fold, [*options.roles, *options.types]):
                account.dropped_columns[name] = "a saved index"
                continue
        if name in columns:
            if values.equals(columns[name]):
                account.dropped_columns[f"{name} (column {at + 1})"] = "a copy of the earlier column of that name"
                continue
            if fold(name) in map(fold, options.roles):
                raise InputError(f"{sheet.name} has two different columns named {name!r}. Rename one of them.")
            name = next(new for count in range(2, len(columns) + 3) if (new := f"{name} ({count})") not in columns)
            account.remark(name, "renamed, since an earlier column has its name")
        columns[name] = values
    return replace(sheet, frame=pd.DataFrame(columns, copy=False))


def _aligned(sheets: list[Sheet], options: Options, account: Account) -> list[Sheet]:
    """Each later sheet with its columns named as the earlier ones name them."""
    names = dict.fromkeys(sheets[0].frame)
    aligned = sheets[:1]
    for sheet in sheets[1:]:
        known = {fold(name): name for name in names if name not in sheet.frame}
        frame = sheet.frame.rename(
            columns={name: known.pop(fold(name), name) for name in sheet.frame if name not in names}
        )
        names |= dict.fromkeys(frame)
        aligned.append(replace(sheet, frame=frame))
    for sheet in aligned if len(aligned) > 1 else ():
        try:
            for name, role in options.roles.items():
                if role != "client":
                    find_column(name, sheet.frame, role)
        except InputError as error:
            raise InputError(f"{sheet.name}: {error}") from None
        if absent := [name for name in names if name not in sheet.frame and fold(name) not in map(fold, options.drop)]:
            account.warnings.append(f"{sheet.name} lacks {listing(absent)}, which its rows get as missing values.")
    return aligned


def _with_plain_numbers(sheet: Sheet, options: Options, account: Account) -> pd.DataFrame:
    """Each file may write numbers in its own way, so this comes before the files are joined."""
    cells = {
        name: Cells.of(values, ())
        for name, values in sheet.frame.items()
        if is_text(values) and options.types.get(name, "number") == "number"
    }
    rewritten = plain_numbers(cells, sheet.name, sheet.separator, options.decimal, account)
    frame = sheet.frame.copy(deep=False)
    for name, values in rewritten.items():
        if not values.equals(cells[name].values):
            frame[name] = cells[name].spread(values, frame.index)
    return frame


def _joined(frames: list[pd.DataFrame]) -> pd.DataFrame:
    """A column that the frames type differently is joined as text, to be typed once for all."""
    if len(frames) == 1:
        return frames[0]
    columns = {}
    for name in dict.fromkeys(name for frame in frames for name in frame):
        parts = [frame[name] if name in frame else pd.Series(np.nan, frame.index) for frame in frames]
        numeric = all(is_numeric_dtype(part) and not is_bool_dtype(part) for part in parts)
        alike = numeric or len({part.dtype for part in parts}) == 1
        columns[name] = pd.concat(parts if alike else map(as_text, parts), ignore_index=True)
    return pd.DataFrame(columns, copy=False)


def assemble(
    sheets: list[Sheet], clients: Sequence[str] | None, options: Options, account: Account
) -> tuple[pd.DataFrame, Options, Origins]:
    """The typed frame, and the options with the frame's own column names. `clients` names one client per sheet."""
    sheets = _aligned([_named(sheet, options, account) for sheet in sheets], options, account)
    names = list(dict.fromkeys(name for sheet in sheets for name in sheet.frame))
    sizes = [len(sheet.frame) for sheet in sheets]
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
    sheets = [replace(sheet, frame=sheet.frame.drop(columns=unwanted, errors="ignore")) for sheet in sheets]
    frame = _joined([_with_plain_numbers(sheet, options, account) for sheet in sheets])
    which = np.repeat(np.arange(len(sheets)), sizes)
    origins = Origins([(sheet.name, sheet.unit) for sheet in sheets], which, np.concatenate([s.lines for s in sheets]))
    typer = Typer(options, account, origins.where)
    columns = {name: typer.typed(values) for name, values in frame.items()}
    if added is not None:
        columns[added] = pd.Series(pd.Categorical.from_codes(which, list(clients or ())), frame.index)
    return pd.DataFrame(columns, copy=False), options, origins
