"""Numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12), 12-, $5 and 70 kg."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fbhelpers.data.account import Account
from fbhelpers.data.options import Options
from fbhelpers.data.reading.cells import SHORT, Cells, as_mask, cast_all
from fbhelpers.data.threads import by_column
from fbhelpers.errors import InputError

MOSTLY = 0.8  # a column is one of numbers or dates when this share of its filled cells is
PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
FEW = 10  # so few distinct numbers beside a word such as "3+" are levels, not measurements
_ROUGHLY = r"^[^A-Za-z0-9]{0,3}\d[\d.,'’ ]*([eE][-+]?\d+)?\D{0,10}[23]?$|[０-９]"
_BOUND = r"^([<>≤≥]|[Ll]ess than|[Uu]nder|[Bb]elow|[Oo]ver|[Aa]bove)"
_LEAST_OF_LENGTH = np.array([0, 0, *10.0 ** np.arange(1, 16)])  # the whole numbers that need so many digits
_CURRENCY = "[$€£¥₹]"


def _written_with(mark: str, other: str) -> str:
    """A number with this decimal mark. Its thousands may be set off in threes, or the Indian way: 12,34,567."""
    grouped = rf"[1-9]\d{{0,2}}(([{other} '’]\d{{3}})+|([{other}]\d\d)+[{other}]\d{{3}})"
    return rf"[-+]?({grouped}([{mark}]\d*)?|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?)"


_WRITTEN = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def as_floats(values: pd.Series) -> pd.Series:
    """The values that are plain numbers, and NaN for the others."""
    return values.where(values.str.fullmatch(PLAIN, case=False)).astype("float64[pyarrow]").astype("float64")


def _are_codes(text: pa.ChunkedArray, numbers: np.ndarray) -> bool:
    """Whether any has leading zeros, or more digits than a float holds."""
    rows = (numbers == np.rint(numbers)).nonzero()[0]
    whole = numbers.take(rows)
    least = _LEAST_OF_LENGTH.take(pc.binary_length(text).to_numpy().take(rows).astype(int), mode="clip")
    rows = rows[((whole >= 0) & (whole < least)) | (whole >= 1e15)]
    if len(rows) <= SHORT:
        return any(text[row].as_py().isdigit() for row in rows.tolist())
    return bool(pc.any(pc.ascii_is_decimal(text.take(rows))).as_py())


def clean_numbers(text: pa.ChunkedArray, mark: str) -> np.ndarray | None:
    """The numbers of a column that holds nothing but digits, signs, this decimal mark and blanks; else None."""
    if mark == ",":
        if pc.any(pc.match_substring(text, ".")).as_py():
            return None
        text = pc.replace_substring(text, ",", ".")
    found = cast_all(text, pa.float64(), r"[-+.\d]+([eE][-+]?\d+)?")
    return None if found is None or _are_codes(*found) else found[1]


def mostly_numbers(cells: Cells, fits: np.ndarray | pd.Series) -> bool:
    """Nearly all cells are numbers; or there are many different ones, beside a few words and bounds such as <2.5."""
    cells = cells.without(cells.doubtful)
    if cells.share(fits) >= MOSTLY:
        return True
    if (numbers := np.count_nonzero(fits & cells.filled)) <= FEW:
        return False
    return bool(np.count_nonzero(cells.filled & ~fits & ~cells.search(_BOUND)) <= min(numbers / 2, 3 * FEW))


def _bare(values: pd.Series) -> pd.Series:
    """Without currency, a unit that all share, or accountants' signs."""
    odd = values.str.contains(r"[^\d.,]") & ~values.str.fullmatch(r"-[\d.,]+") & values.str.contains(r"[0-9０-９]")
    if not odd.any():
        return values
    text = values[odd].str.replace("[−–]", "-", regex=True)
    if (wide := text.str.contains("[！-～]")).any():
        text[wide] = text[wide].str.normalize("NFKC")
    marks = text.str.replace(rf"^[^$€£¥₹%]*({_CURRENCY}|%)?.*$", r"\1", regex=True)
    if marks[marks != ""].nunique() == 1:
        text = text.str.replace(rf" ?({_CURRENCY}|%) ?", "", regex=True)
    units = text.str.replace(r"^[-+]?[\d., ]*\d ?", "", regex=True)
    # Few values such as "4y" and "6y" are more likely labels than measurements.
    if len(text) > 10 and units.nunique() == 1 and units.str.fullmatch(r"[^\d\s.,()+-]{1,8}[23]?").all():
        text = text.str.removesuffix(units.iloc[0]).str.strip()
    text = text.str.replace(r"^\(([\d., ]+)\)$", r"-\1", regex=True).str.replace(r"^([\d., ]+)-$", r"-\1", regex=True)
    return values.mask(odd, text)


class _Column:
    """Which of a column's values can be read with a decimal point, and which with a decimal comma."""

    def __init__(self, cells: Cells) -> None:
        self.cells = cells
        self.bare = _bare(cells.text)
        self.fits = {mark: self.bare.str.fullmatch(pattern) for mark, pattern in _WRITTEN.items()}
        point, comma = self.fits.values()
        self.is_numeric = mostly_numbers(cells, point | comma)
        # An exponent says nothing of how the file writes other numbers: a workbook's own numbers come with one.
        telling = ~self.bare.str.contains("[eE]")
        votes = {".": cells.counts[point & ~comma & telling].sum(), ",": cells.counts[comma & ~point & telling].sum()}
        self.mark = max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None
        self.either = self.bare[point & comma & self.bare.str.contains("[.,]")]

    def plain(self, mark: str) -> pd.Series:
        text = self.bare.str.replace(rf"[{',' if mark == '.' else '.'} '’]", "", regex=True).str.replace(",", ".")
        return self.cells.text.mask(self.fits[mark], text)


def _mark_without_evidence(name: str, column: _Column, source: str, separator: str | None, account: Account) -> str:
    example = column.either.iloc[0]
    if separator != ";" and not column.either.str.contains(",").any():
        return "."
    if separator == ",":
        account.warn(
            f"{source}: the commas in the numbers of {name!r} are read as thousands separators. If they are decimal "
            "commas, set decimal to ','."
        )
        return "."
    raise InputError(
        f"{source}: in column {name!r}, {example} could be about {example[:-4]} or {example[:-4]} thousand, and "
        "nothing else in the file decides it. Set decimal to '.' or ','."
    )


def _shows_its_mark(column: pa.ChunkedArray, mark: str) -> bool:
    """Whether one of its first values has the mark where no thousands separator could stand."""
    pattern = rf"[{mark}](\d{{0,2}}|\d{{4,}})$|^[-+]?0?[{mark}]\d*$|\d{{4}}[{mark}]\d*$"
    return bool(as_mask(pc.match_substring_regex(column[:1000], pattern)).any())


def read_numbers(
    columns: Mapping[str, pa.ChunkedArray], source: str, separator: str | None, options: Options, account: Account
) -> dict[str, np.ndarray | Cells]:
    """The text columns of one file: clean numbers as numbers, and the rest as cells, with numbers in Python's way.

    A column's own values decide its decimal mark. Where all could be read both ways, the file's other columns do.
    """
    marks = [options.decimal] if options.decimal else [".", ","] if separator in (";", "\t") else ["."]

    def first_reading(name: str) -> tuple[str, np.ndarray] | Cells:
        text = columns[name]
        found = next(((mark, numbers) for mark in marks if (numbers := clean_numbers(text, mark)) is not None), None)
        return found or Cells.of(text, options.missing_words(name))

    rows = max(map(len, columns.values()), default=0)
    first = dict(zip(columns, by_column(first_reading, columns, rows), strict=True))
    clean = {name: found for name, found in first.items() if isinstance(found, tuple)}
    read: dict[str, np.ndarray | Cells] = {name: found for name, found in first.items() if isinstance(found, Cells)}
    numeric = {
        name: _Column(cells)
        for name, cells in first.items()
        if isinstance(cells, Cells) and cells.has_numerals and mostly_numbers(cells, cells.search(_ROUGHLY))
    }

    evident = set()
    in_doubt = not options.decimal and (numeric or separator == ";" or any(mark == "," for mark, _ in clean.values()))
    for name, (mark, numbers) in clean.items():
        if in_doubt and _shows_its_mark(columns[name], mark):
            evident.add(mark)
        elif in_doubt and as_mask(pc.match_substring(columns[name], mark)).any():
            numeric[name] = _Column(Cells.of(columns[name], options.missing_words(name)))
            continue
        read[name] = numbers
        if mark == "," and (numbers % 1 > 0).any():
            account.remark(name, "decimal commas")

    numeric = {name: column for name, column in numeric.items() if column.is_numeric or name in clean}
    evident |= {column.mark for column in numeric.values() if column.mark}
    for name, column in numeric.items():
        mark = options.decimal or column.mark or (next(iter(evident)) if len(evident) == 1 else "")
        if not mark:
            mark = _mark_without_evidence(name, column, source, separator, account) if len(column.either) else "."
        read[name] = column.cells.holding(column.plain(mark))
        if mark == "," and column.bare.str.contains(",").any():
            account.remark(name, "decimal commas")
        if column.bare.str.contains(r"\d[ '’]\d|" + ("," if mark == "." else r"\.[^e]*$"))[column.fits[mark]].any():
            account.remark(name, "thousands separators")
        if not column.bare.equals(column.cells.text):
            account.remark(name, "signs or units around the numbers")
    return read
