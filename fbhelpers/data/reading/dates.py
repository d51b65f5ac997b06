"""Dates and times. Those with an offset become UTC."""

import re
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa

from fbhelpers.data.account import Account
from fbhelpers.data.options import fold
from fbhelpers.data.reading.cells import Cells, cast_all
from fbhelpers.data.reading.numbers import MOSTLY
from fbhelpers.errors import InputError

_YEAR = r"(1[6-9]|2[0-2])\d\d"
_EARLIEST, _LATEST = np.array(["1600", "2300"], "datetime64[us]")
_CLOCK = r"([T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"{_YEAR}([-/.]\d{{1,2}}[-/.]\d{{1,2}}{_CLOCK}|-(0[1-9]|1[0-2]))"
_YEAR_LAST = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.]({_YEAR}|\d\d){_CLOCK}"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_IN_WORDS = rf"(\d{{1,2}}[- ]{_MONTH}[-, ]+({_YEAR}|\d\d)|{_MONTH} (\d{{1,2}},? )?{_YEAR}){_CLOCK}"
_OF_SAS = rf"^(\d{{1,2}})([A-Za-z]{{3}})({_YEAR}|\d\d)(?::|$| )"  # 05MAR2020, and 05MAR2020:14:30:00
_SHORT_YEAR = r"\d{1,2}[-/. ]\w+\.?[-/., ]+\d\d(?:[T ,]|$)"
_OF_BIRTH = r"birth|\b(dob|born)\b|geburt|geboorte|naissance|nacimiento|nascimento|nascita"
_PARTS = r"^(\d+)[-/.](\d+)[-/.](\d+)(.*)$"


def _spaced(values: pd.Series) -> pd.Series:
    return values.str.replace(_OF_SAS, r"\1 \2 \3 ", regex=True).str.strip()


def _shaped(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}", case=False)


def looks_like_dates(cells: Cells) -> bool:
    roughly = cells.search(r"\d[-/.]\d+[-/.]\d|\d{4}-\d|[A-Za-z]{3}[-., ]*\d")
    return cells.share(roughly) >= MOSTLY and cells.share(_shaped(_spaced(cells.text))) >= MOSTLY


def clean_dates(column: pa.ChunkedArray) -> np.ndarray | None:
    """The dates of a column that holds nothing but ISO 8601 without offsets, and blanks; else None."""
    if (found := cast_all(column, pa.timestamp("us"), rf"{_YEAR}-\d\d-\d\d([T ][\d:.]+)?")) is None:
        return None
    dates = found[1]
    return None if ((dates < _EARLIEST) | (dates >= _LATEST)).any() else dates


def _with_centuries(dates: pd.Series, short: pd.Series, name: str, account: Account) -> pd.Series:
    """A year of two digits lies in 1969 to 2068, or if it is that of a birth, in the hundred years up to today."""
    century = pd.DateOffset(years=100)
    dates = dates.mask(short & (dates.dt.year > 2068), dates - century)
    dates = dates.mask(short & (dates.dt.year < 1969), dates + century)
    future = short & (dates > pd.Timestamp.now())
    if re.search(_OF_BIRTH, fold(name)):
        account.remark(name, "two-digit years read as the hundred up to today")
        account.warn(
            f"Column {name!r} has births with two-digit years, which are put in the last hundred years. Write four "
            "digits if anyone was born earlier."
        )
        return dates.mask(future, dates - century)
    account.remark(name, "two-digit years read as 1969 to 2068")
    if future.any():
        account.warn(
            f"Column {name!r} has two-digit years, read as 1969 to 2068, so some of its dates lie in the future. If "
            "they belong to the last century, write the years with four digits."
        )
    return dates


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


def parse_dates(values: pd.Series, name: str, dayfirst: bool | None, account: Account) -> pd.Series:
    """The dates, with NaT for what is none."""
    values = _spaced(values)
    text = values.where(_shaped(values))
    short = text.str.match(_SHORT_YEAR)
    if (year_last := text.str.fullmatch(_YEAR_LAST)).any():
        dayfirst = _day_comes_first(text[year_last], name) if dayfirst is None else dayfirst
        account.remark(name, "day first" if dayfirst else "month first")
        reordered = text[year_last].str.replace(_PARTS, r"\3-\2-\1\4" if dayfirst else r"\3-\1-\2\4", regex=True)
        text = text.mask(year_last, reordered.str.replace(r"^(\d\d)-", r"20\1-", regex=True))
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # The slower, lenient parser would swap an impossible month with the day, so it gets only dates with words in them.
    if (rest := dates.isna() & text.str.contains(rf"{_MONTH}|[ap]m|utc|,", case=False)).any():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            dates[rest] = pd.to_datetime(text[rest], format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    dates = dates.dt.tz_localize(None)
    return _with_centuries(dates, short, name, account) if short.any() else dates
