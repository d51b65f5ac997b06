"""Guess how a file writes its numbers, dates and value labels. What is found goes into its sheet's format."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fbhelpers.data.account import Account
from fbhelpers.data.file_format import EVERY_COLUMN, converts
from fbhelpers.data.matching import fold
from fbhelpers.data.reading.cells import Cells, RawColumn, as_mask
from fbhelpers.data.reading.dates import leading_parts
from fbhelpers.data.reading.numbers import WRITTEN, bare
from fbhelpers.data.reading.sheet import Sheet
from fbhelpers.data.schema import Meaning
from fbhelpers.errors import InputError, listing

MOSTLY = 0.8  # a column is one of numbers or dates when this share of its filled cells is
FEW = 10  # so few distinct numbers beside a word such as "3+" are levels, not measurements
_SAMPLE = 200
_NUMERAL = re.compile(r"[^A-Za-z]{0,3}\d|[A-Za-z]{3,9}\.? \d")
_ROUGHLY = r"^[^A-Za-z0-9]{0,3}\d[\d.,'’ ]*([eE][-+]?\d+)?\D{0,10}[23]?$|[０-９]"
_BOUND = r"^([<>≤≥]|[Ll]ess than|[Uu]nder|[Bb]elow|[Oo]ver|[Aa]bove)"
_TICKED = r"^\d{1,2}(,\d{1,2})*$"


def has_numerals(cells: Cells) -> bool:
    """Return whether a sample has anything that starts as a number or a date does. If not, it is a column of words."""
    if len(cells.values) < 2 * _SAMPLE:
        sample = cells.labels
    else:
        rows = cells.codes[:: len(cells.codes) // _SAMPLE + 1]
        sample = cells.values.take(np.append(rows, range(_SAMPLE))).to_pylist()
    return any(map(_NUMERAL.match, filter(None, sample)))


def are_stray(cells: Cells, chosen: np.ndarray | pd.Series) -> bool:
    """Return whether so few cells have these values that they are slips, and say nothing of the column."""
    return cells.count(chosen) <= 2 and cells.share(chosen) < 0.05


def mostly_numbers(cells: Cells, fits: np.ndarray | pd.Series) -> bool:
    """Nearly all cells are numbers; or there are many different ones, beside a few words and bounds such as <2.5."""
    cells = cells.sure
    if cells.share(fits) >= MOSTLY:
        return True
    numbers = np.count_nonzero(fits & cells.filled)
    words = np.count_nonzero(cells.filled & ~fits & ~cells.search(_BOUND))
    return bool(numbers > FEW and words <= min(numbers / 2, 3 * FEW))


def _unit(cells: Cells, words_too: bool) -> str | None:
    """Find the currency or the unit that a column's numbers carry, if nearly all that carry one agree."""
    text = cells.text.dropna()
    symbols = text.str.extract(r"^[-+(]?([$€£¥₹])|\d ?([$€£¥₹%])[-)]?$").bfill(axis=1)[0].dropna()
    words = text.str.extract(r"^[-+−]?[\d., ]*\d ?([^\d\s.,()+-]{1,8}[23]?)$")[0].dropna()
    # Few values such as "4y" and "6y" are more likely labels than measurements.
    units = symbols if len(symbols) or not words_too or len(words) <= FEW else words
    if units.empty:
        return None
    rows = pd.Series(cells.counts[units.index]).groupby(units.to_numpy()).sum()
    unit = str(rows.idxmax())
    is_a_flag = re.fullmatch(r"[A-Z]{1,2}|\*+", unit) and rows.max() < cells.count(cells.filled) / 2  # as in 152H
    return unit if rows.max() >= MOSTLY * rows.sum() and not is_a_flag else None


class _Numbers:
    """What a column's own values say of its decimal mark.

    Attributes:
        mark: The mark, if they show it.
        either: The values that mean one thing with a decimal point, and another with a decimal comma.
    """

    def __init__(self, cells: Cells, unit: str | None) -> None:
        self.cells = cells
        text = bare(cells.text, unit)
        point, comma = (text.str.fullmatch(pattern) for pattern in WRITTEN.values())
        self.is_numeric = mostly_numbers(cells, point | comma)
        is_either = point & comma & text.str.contains("[.,]")
        self.either = text[is_either]
        # An exponent says nothing of how the file writes other numbers: a workbook's own numbers come with one.
        telling = ~text.str.contains("[eE]")
        votes = {".": point & ~comma & telling, ",": comma & ~point & telling}
        self.mark: str | None = max(votes, key=lambda mark: cells.count(votes[mark]))
        voters = votes[self.mark]
        other = "," if self.mark == "." else "."
        # One 1,02 among many like 1.020 must not make them thousands.
        against = cells.count(is_either & text.str.contains(other, regex=False))
        is_outvoted = (
            are_stray(cells, voters) and against > FEW and not text[voters].str.contains(other, regex=False).any()
        )
        if not voters.any() or is_outvoted:
            self.mark = None


def _are_ticked_boxes(cells: Cells, separator: str | None, others_have_points: bool) -> bool:
    """Return whether values such as 1,2 list the answers that someone ticked."""
    cells = cells.sure
    if cells.share(cells.search(_TICKED)) < 1 or not cells.search(",").any():
        return False
    answers = [list(map(int, label.split(","))) for label in cells.labels if label]
    if not all(ticked == sorted(set(ticked)) for ticked in answers):
        return False
    return others_have_points or separator == "," or max(map(len, answers)) > 2


def _shows_its_mark(raw: RawColumn, mark: str) -> bool:
    """Return whether one of its first values has the mark where no thousands separator could stand."""
    pattern = rf"[{mark}](\d{{0,2}}|\d{{4,}})$|^[-+]?0?[{mark}]\d*$|\d{{4}}[{mark}]\d*$"
    return bool(as_mask(pc.match_substring_regex(raw.values[:1000], pattern)).any())


def _mark_without_evidence(name: str, either: pd.Series, sheet: Sheet, account: Account) -> str:
    separator = sheet.format.separator
    if separator != ";" and not either.str.contains(",").any():
        return "."
    if separator == ",":
        account.warn(
            f"{sheet.name}: the commas in the numbers of {name!r} are read as thousands separators. If they are "
            "decimal commas, set decimal to ','."
        )
        return "."
    example = either.iloc[0]
    raise InputError(
        f"{sheet.name}: in column {name!r}, {example} could be about {example[:-4]} or {example[:-4]} thousand, and "
        "nothing else in the file decides it. Set decimal to '.' or ','."
    )


def find_number_formats(sheet: Sheet, names: Iterable[str], account: Account, units_too: bool = True) -> set[str]:
    """State the decimal marks and units of these columns, and return those that do look like numbers.

    A column's own values decide its mark. Where all could be read both ways, the file's other columns do.
    """
    file = sheet.format
    usual = [".", ","] if file.separator in (";", "\t") else ["."]
    clean: dict[str, tuple[RawColumn, str]] = {}
    written: dict[str, _Numbers] = {}
    for name in names:
        raw = sheet.column(name)
        if raw is None or isinstance(raw.values, pd.Series):
            continue
        how = file.of_column(name)
        mark = next((mark for mark in how.decimal or usual if raw.numbers(mark) is not None), None)
        if mark:
            clean[name] = raw, mark
        elif raw.dates is None and has_numerals(raw.cells) and mostly_numbers(raw.cells, raw.cells.search(_ROUGHLY)):
            unit = how.unit or _unit(raw.cells, units_too)
            written[name] = _Numbers(raw.cells, unit)
            if unit and written[name].is_numeric:
                file.units[name] = unit
    written = {name: numbers for name, numbers in written.items() if numbers.is_numeric}
    if EVERY_COLUMN in file.decimal:
        return {*clean, *written}

    marks: dict[str, str | None] = {}
    in_doubt = written or any(mark == "," or raw.points_in_doubt for raw, mark in clean.values())
    for name, (raw, mark) in clean.items():
        if not in_doubt and (marks or file.separator == ","):
            break
        if _shows_its_mark(raw, mark):
            marks[name] = mark
        elif in_doubt and as_mask(pc.match_substring(raw.values, mark)).any():
            written[name] = _Numbers(raw.cells, None)
    marks |= {name: numbers.mark for name, numbers in written.items()}
    for name in [name for name, mark in marks.items() if mark == "," and name not in file.decimal]:
        cells = written[name].cells if name in written else clean[name][0].cells
        if _are_ticked_boxes(cells, file.separator, "." in marks.values()):
            del marks[name]
            clean.pop(name, None)
            written.pop(name, None)
            account.warn(
                f"Column {name!r} seems to list ticked boxes, and is not read as numbers. If its commas are decimal "
                f"commas, set decimal to {{{name!r}: ','}}."
            )

    evident = set(filter(None, marks.values()))
    shared = next(iter(evident)) if len(evident) == 1 else None
    for name, numbers in written.items():
        if not (numbers.mark or shared or name in file.decimal) and len(numbers.either):
            marks[name] = _mark_without_evidence(name, numbers.either, sheet, account)
    if shared is None and file.separator == ",":
        shared = "."
    if shared:
        file.decimal[EVERY_COLUMN] = shared
    for name, mark in marks.items():
        if mark not in (None, shared):
            file.decimal.setdefault(name, str(mark))
    return {*clean, *written}


def _day_order(dates: pd.Series, name: str) -> bool | None:
    first, second = leading_parts(dates)
    day_first = (first > 12) & (second <= 12)
    month_first = (second > 12) & (first <= 12)
    if day_first.any() and month_first.any():
        raise InputError(
            f"Column {name!r} has dates with the day first ({dates[day_first.idxmax()]}) and with the month first "
            f"({dates[month_first.idxmax()]}). Write them one way, or set dayfirst, so that the others are missing."
        )
    return bool(day_first.any()) if day_first.any() or month_first.any() else None


def find_day_order(sheets: Sequence[Sheet], name: str) -> None:
    """State for each file whether the day comes first in a column. One that does not show it follows the others."""
    texts = {}
    for sheet in sheets:
        raw = sheet.column(name)
        if raw and raw.is_text and raw.dates is None and sheet.format.of_column(name).dayfirst is None:
            texts[sheet] = raw.cells.text
    orders = {sheet: _day_order(dates, name) for sheet, dates in texts.items()}
    shown = set(orders.values()) - {None}
    for sheet, order in orders.items():
        first, second = leading_parts(texts[sheet])
        is_open = (first != second) & (first <= 12) & (second <= 12)
        if order is None and len(shown) == 1:
            (order,) = shown
        if order is not None:
            sheet.format.dayfirst[name] = order
        elif is_open.any():
            raise InputError(
                f"In column {name!r}, {texts[sheet][is_open.idxmax()]} could have the day or the month first, and no "
                "date there decides it. Set dayfirst to True or False, or leave the column out with drop."
            )


def find_value_labels(sheets: Sequence[Sheet], name: str, account: Account) -> None:
    """State that labels replace a column's codes if most codes have one. A few among many mark special values."""
    raws = [raw for raw in (sheet.column(name) for sheet in sheets) if raw]
    labels = {code: label for raw in raws for code, label in raw.labels.items()}
    how = sheets[0].format.of_column(name)
    if not labels or how.labels is not None:
        return
    missing = set(map(fold, how.missing or ()))
    codes = {code for raw in raws for code in raw.cells.labels if code}
    codes = {code for code in codes if missing.isdisjoint([fold(code), fold(labels.get(code, code))])}
    special = {code: label for code, label in labels.items() if code in codes}
    are_used = 2 * len(special) > len(codes)
    for sheet in sheets:
        sheet.format.labels[name] = labels if are_used else {}
        named = [code for code, label in labels.items() if fold(label) in missing]
        if named and not are_used:
            sheet.format.missing[name] = (*(how.missing or ()), *named)
    if special and not are_used:
        account.warn(
            f"Column {name!r} is read as numbers, though some have labels: "
            f"{listing(f'{code} = {label}' for code, label in special.items())}. If these are no measurements, set "
            f"missing to {{{name!r}: [{', '.join(special)}]}}.",
            shared=f"Column {name!r} is read as numbers, though some have labels. If these are no measurements, list "
            "them in missing.",
        )


def with_completed_format(sheet: Sheet, meaning: Meaning, account: Account, units_too: bool = True) -> Sheet:
    """Guess what a sheet's format leaves open, for columns whose meaning is settled."""
    sheet = replace(sheet, format=sheet.format.matched(meaning.variables))
    numeric = []
    for name, variable in meaning.variables.items():
        if variable.is_numeric or variable.cuts or converts(sheet.format.of_column(name).rule):
            numeric.append(name)
            if variable.unit and name not in sheet.format.recode:
                sheet.format.units.setdefault(name, variable.unit)
        elif variable.type == "date":
            find_day_order([sheet], name)
        elif not variable.labels:
            find_value_labels([sheet], name, Account())
    find_number_formats(sheet, numeric, account, units_too)
    return sheet
