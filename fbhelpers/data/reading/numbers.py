"""Numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12), 12-, $5 and 70 kg."""

import re

import pandas as pd

PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
SET_DECIMAL = " (set decimal)"  # ends the text of a number whose value depends on a mark that is not stated
_WITH_EXPONENT = r"[-+]?\d+\.\d+[eE][-+]?\d+"  # as a workbook's own numbers come, whatever its text uses


def _written_with(mark: str, other: str) -> str:
    """A number with this decimal mark. Its thousands may be set off in threes, or the Indian way: 12,34,567."""
    grouped = rf"[1-9]\d{{0,2}}(([{other} '’]\d{{3}})+|([{other}]\d\d)+[{other}]\d{{3}})"
    return rf"[-+]?({grouped}([{mark}]\d*)?|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?)"


WRITTEN = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def as_floats(values: pd.Series) -> pd.Series:
    """Convert the values that are plain numbers, and give NaN for the others."""
    return values.where(values.str.fullmatch(PLAIN, case=False)).astype("float64[pyarrow]").astype("float64")


def bare(values: pd.Series, unit: str | None) -> pd.Series:
    """Take this unit or currency off each value, and write accountants' signs as a minus."""
    is_odd = values.str.contains(r"[^\d.,-]|.-") & values.str.contains(r"[0-9０-９]")
    if not is_odd.any():
        return values
    text = values[is_odd].str.replace("[−–]", "-", regex=True)
    is_wide = text.str.contains("[！-～]")
    if is_wide.any():
        text[is_wide] = text[is_wide].str.normalize("NFKC")
    if unit:
        escaped = re.sub(r"([\\.^$*+?()\[\]{}|])", r"\\\1", unit)
        text = text.str.replace(rf"(?i)^([-+(]?){escaped} ?| ?{escaped}([-)]?)$", r"\1\2", regex=True)
    text = text.str.replace(r"^\(([\d., ]+)\)$", r"-\1", regex=True).str.replace(r"^([\d., ]+)-$", r"-\1", regex=True)
    return values.mask(is_odd, text)


def plain_numbers(values: pd.Series, mark: str | None, unit: str | None, points_in_doubt: bool) -> pd.Series:
    """Write each number as Python does. Other values stay as they are, or get a note so that they read as none.

    Without a stated `mark`, a value is read by the only mark that fits it. If both do, as in 1.234, a point is a
    decimal point unless that is in doubt.
    """
    text = bare(values, unit)
    by_point, by_comma = (text.str.fullmatch(pattern) for pattern in WRITTEN.values())
    if mark == ".":
        by_comma &= False
    elif mark == ",":
        by_point = text.str.fullmatch(_WITH_EXPONENT)
        values = values.mask(text.str.fullmatch(PLAIN) & text.str.contains(".", regex=False), values + " (a point)")
    else:
        is_ambiguous = by_point & by_comma & text.str.contains("[.,]" if points_in_doubt else ",")
        values = values.mask(is_ambiguous, values + SET_DECIMAL)
        by_point &= ~is_ambiguous
        by_comma &= ~is_ambiguous
    if by_comma.any():
        values = values.mask(by_comma, text.str.replace("[. '’]", "", regex=True).str.replace(",", "."))
    return values.mask(by_point, text.str.replace("[, '’]", "", regex=True))
