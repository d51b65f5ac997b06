"""Dates and times. Those with an offset become UTC."""

import warnings

import pandas as pd

from fbhelpers.data.reading.cells import Cells
from fbhelpers.data.reading.numbers import MOSTLY
from fbhelpers.errors import InputError

_YEAR = r"(1[6-9]|2[0-2])\d\d"
_CLOCK = r"([T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"{_YEAR}([-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}|-(0[1-9]|1[0-2]))"
_YEAR_LAST = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.]({_YEAR}|\d\d){_CLOCK}"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_IN_WORDS = rf"(\d{{1,2}}[- ]{_MONTH}[-, ]+({_YEAR}|\d\d)|{_MONTH} (\d{{1,2}},? )?{_YEAR}){_CLOCK}"
_PARTS = r"^(\d+)[-/.](\d+)[-/.](\d+)(.*)$"


def _shaped(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}", case=False)


def looks_like_dates(cells: Cells) -> bool:
    return cells.share(_shaped(cells.values)) >= MOSTLY


def _day_comes_first(values: pd.Series, name: str) -> bool:
    first, second = (values.str.replace(_PARTS, part, regex=True).astype(int) for part in (r"\1", r"\2"))
    day_first = (first > 12) & (second <= 12)
    month_first = (second > 12) & (first <= 12)
    if day_first.any() and month_first.any():
        raise InputError(
            f"Column {name!r} has dates with the day first ({values[day_first].iloc[0]}) and with the month first "
            f"({values[month_first].iloc[0]}). Write them one way, or leave the column out with drop."
        )
    if not day_first.any() and not month_first.any() and (first != second).any():
        raise InputError(
            f"In column {name!r}, {values[first != second].iloc[0]} could have the day or the month first, and no date "
            "there decides it. Set dayfirst to True or False, or leave the column out with drop."
        )
    return bool(day_first.any())


def parse_dates(values: pd.Series, name: str, dayfirst: bool | None) -> tuple[pd.Series, list[str]]:
    """The dates, with NaT for what is none, and remarks on how they were read."""
    text = values.where(_shaped(values))
    remarks = []
    if (year_last := text.str.fullmatch(_YEAR_LAST)).any():
        dayfirst = _day_comes_first(text[year_last], name) if dayfirst is None else dayfirst
        remarks.append("day first" if dayfirst else "month first")
        reordered = text[year_last].str.replace(_PARTS, r"\3-\2-\1\4" if dayfirst else r"\3-\1-\2\4", regex=True)
        if reordered.str.match(r"\d\d-").any():
            remarks.append("two-digit years read as 1969 to 2068")
            reordered = reordered.str.replace(r"^(69|[7-9]\d)-", r"19\1-", regex=True)
            reordered = reordered.str.replace(r"^(\d\d)-", r"20\1-", regex=True)
        text = text.mask(year_last, reordered)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # The slower, lenient parser would swap an impossible month with the day, so it gets only dates with words in them.
    if (rest := dates.isna() & text.str.contains(rf"{_MONTH}|[ap]m|utc|,", case=False)).any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dates[rest] = pd.to_datetime(text[rest], format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    return dates.dt.tz_localize(None), remarks
