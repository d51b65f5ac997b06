"""Numbers as people write them: 1,234.5, 1.234,5, 1 234,5, (12), 12-, $5 and 70 kg."""

from collections.abc import Mapping

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.reading.cells import Cells
from fbhelpers.errors import InputError

MOSTLY = 0.8  # a column is one of numbers or dates when this share of its filled cells is
_PLAIN = r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)"
_CURRENCY = "[$€£¥₹]"


def _written_with(mark: str, other: str) -> str:
    """A number with this decimal mark. Its thousands may be set off in threes, or the Indian way: 12,34,567."""
    grouped = rf"[1-9]\d{{0,2}}(([{other} '’]\d{{3}})+|([{other}]\d\d)+[{other}]\d{{3}})"
    return rf"[-+]?({grouped}([{mark}]\d*)?|(\d+([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?)"


_WRITTEN = {".": _written_with(".", ","), ",": _written_with(",", ".")}


def as_floats(values: pd.Series) -> pd.Series:
    """The values that are plain numbers, and NaN for the others."""
    return values.where(values.str.fullmatch(_PLAIN, case=False)).astype("float64[pyarrow]").astype("float64")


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
        self.bare = _bare(cells.values)
        self.fits = {mark: self.bare.str.fullmatch(pattern) for mark, pattern in _WRITTEN.items()}
        point, comma = self.fits.values()
        self.is_numeric = cells.without(cells.doubtful).share(point | comma) >= MOSTLY
        # An exponent says nothing of how the file writes other numbers: a workbook's own numbers come with one.
        telling = ~self.bare.str.contains("[eE]")
        votes = {".": cells.counts[point & ~comma & telling].sum(), ",": cells.counts[comma & ~point & telling].sum()}
        self.mark = max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None
        self.either = self.bare[point & comma & self.bare.str.contains("[.,]")]

    def plain(self, mark: str) -> pd.Series:
        text = self.bare.str.replace(rf"[{',' if mark == '.' else '.'} '’]", "", regex=True).str.replace(",", ".")
        return self.cells.values.mask(self.fits[mark], text)


def _mark_without_evidence(name: str, column: _Column, source: str, separator: str | None, account: Account) -> str:
    example = column.either.iloc[0]
    if separator != ";" and not column.either.str.contains(",").any():
        return "."
    if separator == ",":
        account.warnings.append(
            f"{source}: the commas in the numbers of {name!r} are read as thousands separators. If they are decimal "
            "commas, set decimal to ','."
        )
        return "."
    raise InputError(
        f"{source}: in column {name!r}, {example} could be about {example[:-4]} or {example[:-4]} thousand, and "
        "nothing else in the file decides it. Set decimal to '.' or ','."
    )


def plain_numbers(
    columns: Mapping[str, Cells], source: str, separator: str | None, decimal: str | None, account: Account
) -> dict[str, pd.Series]:
    """New values for the columns of one file that hold numbers, written as Python writes them.

    A column's own values decide its decimal mark. Where all could be read both ways, the file's other columns do.
    """
    numeric = {name: column for name, cells in columns.items() if (column := _Column(cells)).is_numeric}
    evident = {column.mark for column in numeric.values()} - {None}
    rewritten = {}
    for name, column in numeric.items():
        mark = decimal or column.mark or (next(iter(evident)) if len(evident) == 1 else None)
        if mark is None:
            mark = _mark_without_evidence(name, column, source, separator, account) if len(column.either) else "."
        rewritten[name] = column.plain(mark)
        if mark == "," and column.bare.str.contains(",").any():
            account.remark(name, "decimal commas")
        if column.bare.str.contains(r"\d[ '’]\d|" + ("," if mark == "." else r"\.[^e]*$"))[column.fits[mark]].any():
            account.remark(name, "thousands separators")
        if not column.bare.equals(column.cells.values):
            account.remark(name, "signs or units around the numbers")
    return rewritten
