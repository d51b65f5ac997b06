"""Tables for a reader, and for a spreadsheet."""

import math
import re
import zlib
from collections.abc import Iterable
from functools import partial
from numbers import Integral, Real
from pathlib import Path

import pandas as pd
from pandas.io.formats.style import Styler

from fbhelpers.data.labels import TINY
from fbhelpers.data.rare_labels import masked_label
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.derived import ESTIMATE_COLUMNS
from fbhelpers.metrics.measures import BY_LABEL
from fbhelpers.report.direction import without_controls

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
_LONG_CELL = 30  # characters, beyond which a column's text wraps
_LONG_NAME = 14  # the same for the first column, which stays in view on a narrow screen
MOST_ROWS = 120
UNDER_FIVE = f"<{TINY}"
# The names of columns that count rows or people.
_SIZE_COLUMN = re.compile(
    r"n|count|train|validation|test|before|removed|added|after|(.*[ _])?(rows|people|positives)", re.IGNORECASE
)


def number(value: object, digits: int = 3) -> str:
    """A value as a report shows it: "–" for undefined, a real minus sign, and thousands separated."""
    if pd.isna(value):
        return "–"
    if isinstance(value, bool) or not isinstance(value, Real):
        return str(value)
    if math.isinf(value):
        return "∞"
    digits = 0 if isinstance(value, Integral) or abs(float(value)) >= 100 else digits
    return f"{float(value):z,.{digits}f}".replace("-", "−")


def decimals(rows: pd.DataFrame | pd.Series) -> int:
    """How many decimals these estimates need: three, unless they are in a continuous target's units."""
    frame = rows if isinstance(rows, pd.DataFrame) else rows.to_frame().T
    needed = []
    for name, values in frame.groupby("measure")["value"] if "measure" in frame else ():
        needed.append(BY_LABEL[str(name)].decimals(values.abs().max()) if name in BY_LABEL else 3)
    return max(needed, default=3)


def size(count: float) -> str:
    """A number of rows or people as a report writes it, which for one to four is "under 5"."""
    if 0 < count < TINY:
        return f"under {TINY}"
    return f"{count:,.0f}"


def n_label(count: float) -> str:
    """The number of rows beside an estimate in a figure: "n = 120", or "n < 5"."""
    if 0 < count < TINY:
        return f"n < {TINY}"
    return f"n = {size(count)}"


def epsilon_label(epsilon: float) -> str:
    return "no DP" if math.isinf(epsilon) else f"ε = {epsilon:g}"


def interval(row: pd.Series) -> str:
    """The value, and the interval in brackets if there is one."""
    value, low, high = (number(row.get(field), decimals(row)) for field in ("value", "low", "high"))
    return value if pd.isna(row["low"]) else f"{value} ({low} to {high})"


def plus_minus(rows: pd.DataFrame) -> pd.Series:
    """Means over seeds with the half-width of their interval, and † where they rest on few rows."""
    write = partial(number, digits=decimals(rows))
    margins = []
    for value, high in zip(rows["value"], rows["high"], strict=True):
        margin = number(high - value, 0) if abs(value) >= 100 else write(high - value)
        margins.append("" if pd.isna(high - value) else f" ±{margin}")
    flags = ["†" if 0 < n < SMALL else "" for n in rows.get("n", [0] * len(rows))]
    return pd.Series([write(v) + m + f for v, m, f in zip(rows["value"], margins, flags, strict=True)], rows.index)


def wide(rows: pd.DataFrame, index: str | list[str], columns: str, values: pd.Series | None = None) -> pd.DataFrame:
    """A summary as a table to read, with a row for each `index` and a column for each value of `columns`.

    A cell is the mean ± half its interval, with † if it rests on under 30 rows; or else its text in `values`.
    """
    if rows.empty:
        return pd.DataFrame()
    rows = rows.assign(cell=plus_minus(rows) if values is None else values)
    if "epsilon" in rows:
        rows = rows.sort_values("epsilon", kind="stable").assign(
            epsilon=lambda frame: frame["epsilon"].map(epsilon_label)
        )
    grid = rows.pivot_table("cell", index, columns, aggfunc="first", sort=False)
    return grid.rename_axis(columns=None, index=lambda name: "privacy" if name == "epsilon" else name)


def varying(summary: pd.DataFrame, *besides: str | None) -> list[str]:
    """The columns that tell a summary's rows apart, but for these."""
    fixed = {*ESTIMATE_COLUMNS, "seeds", "side", "guarantee", "no_effect", *besides} - (
        {"name", "measure", "metric"} - set(besides)
    )
    return [name for name in summary if name not in fixed and summary[name].nunique() > 1]


def flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index becomes columns, and any other is dropped."""
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def _holds_sizes(name: object, cells: pd.Series) -> bool:
    if cells.dtype.kind not in "iuf" or not _SIZE_COLUMN.fullmatch(str(name)):
        return False
    return bool((cells.dropna() % 1 == 0).all())


def _shareable_column(name: object, cells: pd.Series, small_size: str | None) -> pd.Series:
    if _holds_sizes(name, cells):
        is_small = cells.isin(range(1, TINY))
        if is_small.any() and small_size is None:
            return cells.astype("Int64").mask(is_small)
        if is_small.any():
            return cells.astype("Int64").astype(object).mask(is_small, small_size)
    if cells.dtype.kind == "O":
        return pd.Series([masked_label(cell) for cell in cells], cells.index, object)
    return cells


def shareable(frame: pd.DataFrame, small_size: str | None = None) -> pd.DataFrame:
    """A table as a report may hold it: rare labels go by their aliases, and sizes of one to four become `small_size`.

    By default such a size is left empty, so that its column of a CSV file still holds numbers.
    """
    rows = flat(frame)
    for place, name in enumerate(rows.columns):
        rows.isetitem(place, _shareable_column(name, rows.iloc[:, place], small_size))
    index_width = rows.shape[1] - frame.shape[1]
    shared = rows.iloc[:, index_width:].set_axis(frame.columns, axis=1).rename(columns=masked_label)
    if index_width == 0:
        return shared
    return shared.set_axis(pd.MultiIndex.from_frame(rows.iloc[:, :index_width], names=frame.index.names))


def is_numeric(cells: Iterable[str]) -> bool:
    """Whether a column of text holds numbers, which are set to the right."""
    return all(re.match(r"<?[\d−+–∞]|$", cell) for cell in cells)


def to_html(frame: pd.DataFrame, whole: bool = False) -> str:
    """Every cell is escaped. A long table is cut short, unless it is wanted `whole`."""
    rows = flat(frame)
    texts = (rows if whole else rows.head(MOST_ROWS)).astype(object).map(number).map(without_controls)
    looks = []
    for at, (_, cells) in enumerate(texts.items()):
        if cells.str.len().max() > _LONG_CELL:
            looks.append({"selector": f".col{at}", "props": "white-space: normal"})
        if at == 0 and cells.str.len().max() > _LONG_NAME:
            looks.append(
                {"selector": "td.col0", "props": "white-space: normal; overflow-wrap: anywhere; min-width: 7em"}
            )
        if is_numeric(cells):
            looks.append({"selector": f".col{at}", "props": "text-align: right"})
    styler = Styler(texts, uuid=f"{zlib.crc32(repr(looks).encode()):x}", cell_ids=False, escape="html")
    grid = styler.hide().format_index(escape="html", axis=1).set_table_styles(looks).to_html()
    rest = (
        f"<p>The first {MOST_ROWS} of {len(rows):,} rows. The CSV file has all.</p>" if len(rows) > len(texts) else ""
    )
    return grid + rest


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def csv_text(frame: pd.DataFrame) -> str:
    """Write a frame as CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    rows = flat(frame).rename(columns=_inert)
    for place, dtype in enumerate(rows.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            rows.isetitem(place, rows.iloc[:, place].astype(object).map(_inert))
    return rows.to_csv(index=False, lineterminator="\n")


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    path.write_bytes(csv_text(frame).encode())
