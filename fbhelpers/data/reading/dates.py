"""Dates, and times of day. A date with an offset becomes UTC."""

import re
import warnings

import pandas as pd

from fbhelpers.data.matching import fold
from fbhelpers.data.reading.numbers import as_floats

_YEAR = r"(1[6-9]|2[0-2])\d\d"
_CLOCK = r"([T ,]+\d{1,2}:\d\d.*)?"
_YEAR_FIRST = rf"{_YEAR}([-/.]\d{{1,2}}[-/.]\d{{1,2}}({_CLOCK}|[T ]\d\d)|-(0[1-9]|1[0-2]))"
_YEAR_LAST = rf"\d{{1,2}}[-/.]\d{{1,2}}[-/.]({_YEAR}|\d\d){_CLOCK}"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\\.?"
_IN_WORDS = rf"(\d{{1,2}}[- ]{_MONTH}[-, ]+({_YEAR}|\d\d)|{_MONTH} (\d{{1,2}},? )?{_YEAR}){_CLOCK}"
_OF_SAS = rf"^(\d{{1,2}})([A-Za-z]{{3}})({_YEAR}|\d\d)(?::|$| )"  # 05MAR2020, and 05MAR2020:14:30:00
COMPACT = rf"{_YEAR}(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(T?([01]\d|2[0-3])[0-5]\d([0-5]\d)?)?"  # 20220315
SHORT_YEAR = r"\d{1,2}(?:[-/. ]\w+\.?[-/., ]+|[A-Za-z]{3})\d\d(?:[T ,:]|$)"
TIME_OF_DAY = r"^([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))? ?([AaPp]\.?[Mm]\.?)?$"
_OF_BIRTH = r"birth|\b(dob|born)\b|geburt|geboorte|naissance|nacimiento|nascimento|nascita"
_PARTS = r"^(\d+)[-/.](\d+)[-/.](\d+)(.*)$"
_DAY_NUMBERS = pd.to_datetime(["1941-01-24", "2119-01-12"])  # the range in which a number is taken for a day


def _spaced(values: pd.Series) -> pd.Series:
    return values.str.replace(_OF_SAS, r"\1 \2 \3 ", regex=True).str.strip()


def are_dates(values: pd.Series) -> pd.Series:
    return _spaced(values).str.fullmatch(f"{_YEAR_FIRST}|{_YEAR_LAST}|{_IN_WORDS}", case=False)


def is_of_births(name: str) -> bool:
    return bool(re.search(_OF_BIRTH, fold(name)))


def leading_parts(values: pd.Series) -> tuple[pd.Series, pd.Series]:
    """Return the first two numbers of the dates that end in their year, such as 03/04/2024."""
    dates = values[values.str.fullmatch(_YEAR_LAST, case=False)]
    first, second = (dates.str.replace(_PARTS, part, regex=True).astype(int) for part in (r"\1", r"\2"))
    return first, second


def day_numbers(days: pd.Series, epoch: str) -> pd.Series:
    """Convert days since the epoch to dates, and give NaT for numbers that are unlikely to be such."""
    low, high = (_DAY_NUMBERS - pd.Timestamp(epoch)).days
    seconds = (days.where(days.between(low, high)) * 86_400).round()
    return (pd.Timestamp(epoch) + pd.to_timedelta(seconds, "s")).dt.as_unit("us")


def _year_first(text: pd.Series, dayfirst: bool | None) -> pd.Series:
    """Put the year of 03/04/2024 first. If the order is not stated, a date that could have either is left out."""
    first, second = leading_parts(text)
    if first.empty:
        return text
    dates = text[first.index]
    reordered = dates.str.replace(_PARTS, r"\3-\1-\2\4", regex=True)
    has_day_first = first > 12 if dayfirst is None else pd.Series(dayfirst, first.index)
    reordered = reordered.mask(has_day_first, dates.str.replace(_PARTS, r"\3-\2-\1\4", regex=True))
    if dayfirst is None:
        reordered = reordered.mask((first <= 12) & (second <= 12) & (first != second))
    return text.mask(text.index.isin(first.index), reordered.str.replace(r"^(\d\d)-", r"20\1-", regex=True))


def _with_centuries(dates: pd.Series, short: pd.Series, name: str) -> pd.Series:
    """A year of two digits lies in 1969 to 2068, or if it is that of a birth, in the hundred years up to today."""
    century = pd.DateOffset(years=100)
    dates = dates.mask(short & (dates.dt.year > 2068), dates - century)
    dates = dates.mask(short & (dates.dt.year < 1969), dates + century)
    return dates.mask(short & (dates > pd.Timestamp.now()), dates - century) if is_of_births(name) else dates


def parse_dates(values: pd.Series, name: str, dayfirst: bool | None, epoch: str) -> pd.Series:
    """Read each value as a date, and give NaT for what is none."""
    text = _year_first(_spaced(values).where(are_dates(values)), dayfirst)
    compact = values.str.replace(r"^(\d{8})(\d+)$", r"\1T\2", regex=True)
    text = text.mask(values.str.fullmatch(COMPACT), compact)
    dates = pd.to_datetime(text, format="ISO8601", utc=True, errors="coerce").dt.as_unit("us")
    # The slower, lenient parser would swap an impossible month with the day, so it gets only dates with words in them.
    rest = dates.isna() & text.str.contains(rf"{_MONTH}|[ap]m|utc|,", case=False)
    if rest.any():
        with warnings.catch_warnings(action="ignore"):
            dates[rest] = pd.to_datetime(text[rest], format="mixed", utc=True, errors="coerce").dt.as_unit("us")
    dates = dates.dt.tz_localize(None).fillna(day_numbers(as_floats(values), epoch))
    short = values.str.match(SHORT_YEAR)
    return _with_centuries(dates, short, name) if short.any() else dates


def parse_times(values: pd.Series) -> pd.Series:
    """Read each value as hours since midnight. A plain number up to 24 is such already."""
    parts = values.str.extract(TIME_OF_DAY)
    hours, minutes, seconds = (parts[place].astype(float) for place in range(3))
    is_afternoon = parts[3].str.lower().str.startswith("p")
    hours = hours.mask(parts[3].notna(), hours % 12 + 12 * is_afternoon)
    numbers = as_floats(values)
    return (hours + minutes / 60 + seconds.fillna(0) / 3600).fillna(numbers.where(numbers.between(0, 24)))
