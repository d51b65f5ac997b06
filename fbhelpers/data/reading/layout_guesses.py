"""Guess from a file's first records where its table is. Nothing here runs under a declared schema."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fbhelpers.data.matching import fold, means_missing
from fbhelpers.data.reading.sheet import Request
from fbhelpers.data.reading.text import Record
from fbhelpers.errors import InputError

_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*")
_MEASUREMENT = re.compile(r"\s*(?i:[<>≤≥]=?|less than|under|below|over|above)?\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\+?\s*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)
_MOST_LABEL_ROWS = 3
_MOST_COLUMNS = 100  # in which a row of labels is looked for


def filled(fields: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, fields)))


def full_records(top: list[Record]) -> list[int]:
    """List the records that are about as full as the table's rows. A title or an export's details are not."""
    counts = [filled(fields) for _, fields in top]
    usual = sorted(counts)[len(counts) * 3 // 4]
    return [place for place, count in enumerate(counts) if count >= min(usual, 2) and count > usual / 2]


def _naming(top: list[Record], request: Request) -> int | None:
    """Find the header by the first of the columns that the user named."""
    name = fold(request.names[0])
    spellings = {name, *(fold(old) for old, new in request.format.rename.items() if fold(new) == name)}
    found = []
    for place in full_records(top):
        # Folding every field of a wide table is slow, so only the records that hold the name's words are searched.
        text = fold("\0".join(top[place][1]))
        if any(spelling in text for spelling in spellings) and spellings & set(map(fold, set(top[place][1]))):
            found.append(place)
    # The first that is nearly as full as any: a saved index has no name, and a class may be named like the target.
    fullest = max((filled(top[place][1]) for place in found), default=0)
    return next((place for place in found if filled(top[place][1]) >= max(fullest - 2, fullest * 2 / 3)), None)


def holds_table(top: list[Record], request: Request) -> bool:
    if len(top) < 2:
        return False
    if request.names:
        return _naming(top, request) is not None
    return sum(filled(fields) > 1 for _, fields in top) > len(top) / 2


def header_position(top: list[Record], source: str, request: Request) -> int:
    named = _naming(top, request) if request.names else None
    if named is not None:
        return named
    first = full_records(top)[0]
    line, fields = top[first]
    if len(top) > 1 and sum(bool(_NUMBER.fullmatch(field)) for field in fields) * 3 >= filled(fields):
        unnamed = f", and no line names {request.names[0]!r}" if request.names else ""
        raise InputError(
            f"{source} seems to have no header: line {line} holds numbers{unnamed}. "
            "Name its columns with columns=[...]."
        )
    return first


def have_row_names(rows: list[list[str]], width: int) -> bool:
    """R writes no name above its row names. Rows that merely end in a separator have nothing in their last field."""
    rows = [fields for fields in rows if len(fields) > 1]
    if not rows or any(len(fields) != width + 1 for fields in rows):
        return False
    last = [fields[-1].strip() for fields in rows]
    names = [fields[0].strip() for fields in rows]
    counted_up = len(rows) > 2 and names == [str(number) for number in range(1, len(rows) + 1)]
    return all(last) or (len(set(names)) == len(names) and (counted_up or sum(map(bool, last)) > 1))


def _holds_labels(row: list[str], below: list[list[str]]) -> bool:
    """Return whether a row has words where the rows below have numbers, and no cell that one of them could have."""
    above_numbers = above_levels = 0
    for place, cell in enumerate(map(str.strip, row[:_MOST_COLUMNS])):
        if means_missing(cell):
            continue
        values = Counter(fields[place].strip() for fields in below if place < len(fields))
        del values[""]
        if _MEASUREMENT.fullmatch(cell) or values[cell] > 1:
            return False
        if values.total() >= 3 and all(_MEASUREMENT.fullmatch(value) or means_missing(value) for value in values):
            above_numbers += 1
        elif values.total() >= 4 * len(values) > 0:
            above_levels += 1
    return above_numbers > 1 or (above_numbers == 1 and filled(row) < len(row)) or above_numbers + above_levels > 2


def _telling_cells(row: Sequence[str], names: Sequence[str]) -> dict[str, str]:
    """Pick up to three cells by which a row is known again."""
    cells = [(name, cell.strip()) for name, cell in zip(names, row, strict=False) if cell.strip()]
    return dict(cells[:3])


def label_rows(rows: list[list[str]], names: Sequence[str]) -> list[dict[str, str]]:
    """Find the rows of units, questions or import codes that an export puts below its header."""
    count = 0
    for number in range(min(_MOST_LABEL_ROWS, len(rows) - 1), 0, -1):  # the rows below the last of them are data
        if all(_holds_labels(row, rows[number:]) for row in rows[:number]):
            count = number
            break
    for number, row in enumerate(rows[:_MOST_LABEL_ROWS], 1):
        if row[0].startswith('{"ImportId"'):
            count = max(count, number)
    return [_telling_cells(row, names) for row in rows[:count]]


def totals_rows(rows: pa.Table, names: Sequence[str]) -> list[dict[str, str]]:
    """Find a last row that has a word such as Total, which no other row has, and else only numbers."""
    for last in range(len(rows) - 1, max(len(rows) - _MOST_COLUMNS, 0), -1):
        cells = ((place, column[last].as_py()) for place, column in enumerate(rows.columns))
        texts = ((place, cell) for place, cell in cells if cell.strip())
        place, label = next(texts, (0, None))
        if label is None:
            continue
        is_total = _TOTAL.fullmatch(label.strip()) and all(_NUMBER.fullmatch(cell) for _, cell in texts)
        if is_total and pc.index(rows[place], label).as_py() == last:
            return [{names[place]: label.strip()}]
        break
    return []
