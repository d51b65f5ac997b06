"""Tables for a reader, and for a spreadsheet."""

import math
import re
from collections.abc import Sequence
from html import escape
from numbers import Integral, Real
from pathlib import Path

import pandas as pd

from fbhelpers.analysis.hypotheses import epsilon_label
from fbhelpers.metrics.scores import SMALL

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[-+]?\d+(\.\d+)?")
MOST_ROWS = 120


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


def interval(row: pd.Series) -> str:
    """The value, and the interval in brackets if there is one."""
    bounds = "" if pd.isna(row["low"]) else f" ({number(row['low'])} to {number(row['high'])})"
    return number(row["value"]) + bounds


def plus_minus(rows: pd.DataFrame) -> pd.Series:
    """Means over seeds with the half-width of their interval, and † where they rest on few rows."""
    margins = ["" if pd.isna(margin) else f" ±{number(margin)}" for margin in rows["high"] - rows["value"]]
    flags = ["†" if 0 < n < SMALL else "" for n in rows["n"]]
    return pd.Series([number(v) + m + f for v, m, f in zip(rows["value"], margins, flags, strict=True)], rows.index)


def wide(rows: pd.DataFrame, index: str | list[str], columns: str, values: pd.Series | None = None) -> pd.DataFrame:
    """Tidy estimates as a grid, in first-seen order; ε is in rising order, under its label."""
    rows = rows.assign(cell=plus_minus(rows) if values is None else values)
    if "epsilon" in rows:
        rows = rows.sort_values("epsilon", kind="stable").assign(
            epsilon=lambda frame: frame["epsilon"].map(epsilon_label)
        )
    grid = rows.pivot_table("cell", index, columns, aggfunc="first", sort=False)
    return grid.rename_axis(columns=None, index=lambda name: "privacy" if name == "epsilon" else name)


def beside(rows: pd.DataFrame) -> pd.DataFrame:
    """Cells of the form "ours / published", by ε and scenario."""
    return wide(rows, "epsilon", "scenario", rows["value"].map(number) + " / " + rows["published"].map(number))


def swing_table(swings: pd.DataFrame, columns: str, keep: Sequence[object] | None = None) -> pd.DataFrame:
    """Cells of the form "range / deviation", largest class or group first."""
    rows = swings if keep is None else swings[swings[columns].isin(keep)]
    rank = rows["scope"].map({"overall": 0, "class": 1, "group": 2})
    rows = rows.assign(rank=rank, n=rows["n"].round().astype(int)).sort_values(["rank", "n"], ascending=[True, False])
    cells = rows["range"].map(number) + " / " + rows["deviation"].map(number)
    return wide(
        rows.assign(n=rows.groupby(["scope", "name"])["n"].transform("max")), ["scope", "name", "n"], columns, cells
    )


def _flat(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index becomes columns, and any other is dropped."""
    return frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)


def to_html(frame: pd.DataFrame) -> str:
    """Every cell is escaped."""
    flat = _flat(frame)
    texts = flat.head(MOST_ROWS).astype(object).map(number)
    numeric = [cells.str.match(r"[\d−–∞]|$").all() for _, cells in texts.items()]
    long = [cells.str.len().max() > 30 for _, cells in texts.items()]
    kinds = [' class="long"' if a else ' class="number"' if b else "" for a, b in zip(long, numeric, strict=True)]

    def row(tag: str, cells: Sequence[object]) -> str:
        return (
            "<tr>" + "".join(f"<{tag}{k}>{escape(str(c))}</{tag}>" for k, c in zip(kinds, cells, strict=True)) + "</tr>"
        )

    body = "".join(row("td", cells) for cells in texts.to_numpy())
    rest = f"<p>The first {MOST_ROWS} of {len(flat):,} rows. The CSV file has all.</p>" if len(flat) > MOST_ROWS else ""
    return f"<table><thead>{row('th', list(flat.columns))}</thead><tbody>{body}</tbody></table>{rest}"


def _inert(value: object) -> object:
    is_formula = isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value)
    return f"'{value}" if is_formula else value


def write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    flat = _flat(frame).rename(columns=_inert)
    for place, dtype in enumerate(flat.dtypes):
        if not pd.api.types.is_numeric_dtype(dtype):
            flat.isetitem(place, flat.iloc[:, place].astype(object).map(_inert))
    flat.to_csv(path, index=False, lineterminator="\n")
