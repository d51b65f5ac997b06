"""Finding the table among a file's records: its header, its rows, and what surrounds them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.cells import as_mask
from fbhelpers.data.reading.excel import Worksheet
from fbhelpers.data.reading.text import Body, Record, Text
from fbhelpers.errors import InputError, counted

Source = Text | Worksheet
_TOP = 100  # records in which the header is looked for
_TOP_CELLS = 30_000
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """One source's table. `lines[i]` is where row `i` stands in the source, counted in `unit`s. Text is Arrow's."""

    name: str
    columns: list[tuple[str, pa.ChunkedArray | pd.Series]]
    index: pd.Index
    lines: np.ndarray
    unit: str = "line"
    separator: str | None = None


def _filled(fields: Sequence[str]) -> int:
    return sum(map(bool, map(str.strip, fields)))


def _is_data(fields: Sequence[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(field)) for field in fields) * 3 >= _filled(fields)


def _candidates(top: list[Record]) -> list[int]:
    """The records that are about as full as the table's rows. A title or an export's details are not."""
    filled = [_filled(fields) for _, fields in top]
    usual = sorted(filled)[len(filled) * 3 // 4]
    return [index for index, count in enumerate(filled) if count >= min(usual, 2) and count > usual / 2]


def _naming_target(top: list[Record], target: str | None) -> int | None:
    if target is None:
        return None
    wanted = fold(target)
    words = wanted.split()
    # Folding every field of a wide table is slow, so only the records that hold the name's words are searched.
    likely = (at for at in _candidates(top) if all(map(fold("\0".join(top[at][1])).__contains__, words)))
    found = [at for at in likely if wanted in map(fold, set(top[at][1]))]
    # The first that is nearly as full as any: a saved index has no name, and a class may be named like the target.
    fullest = max((_filled(top[index][1]) for index in found), default=0)
    return next((index for index in found if _filled(top[index][1]) >= max(fullest - 2, fullest * 2 / 3)), None)


def _top(records: Iterable[Record]) -> list[Record]:
    top: list[Record] = []
    cells = 0
    for record in records:
        if filled := _filled(record[1]):
            top.append(record)
            cells += filled
        if len(top) == _TOP or cells > _TOP_CELLS:
            break
    return top


def holds_table(source: Source, options: Options) -> bool:
    """Whether this sheet or archive member has the table that the options describe."""
    top = _top(source.records())
    if len(top) < 2 or options.columns:
        return any(len(options.columns or ()) in (len(fields), _filled(fields)) for _, fields in top)
    return _naming_target(top, options.target) is not None


def _have_row_names(rows: list[list[str]], width: int) -> bool:
    """R writes no name above its row names. Rows that merely end in a separator have nothing in their last field."""
    rows = [fields for fields in rows if len(fields) > 1]
    if not rows or any(len(fields) != width + 1 for fields in rows):
        return False
    last = [fields[-1].strip() for fields in rows]
    names = [fields[0].strip() for fields in rows]
    counted_up = len(rows) > 2 and names == [str(at + 1) for at in range(len(rows))]
    return all(last) or (len(set(names)) == len(names) and (counted_up or sum(map(bool, last)) > 1))


def _header(top: list[Record], source: Source, options: Options) -> tuple[list[str], int, int]:
    """The names, the index of the table's first record, and that of its first row."""
    if options.columns is not None:
        start = _candidates(top)[0]
        width = len(options.columns)
        if isinstance(source, Text):
            usual = Counter(len(fields) for _, fields in top).most_common(1)[0][0]
            # A first row with many missing values is still a row.
            start = next((at for at, (_, fields) in enumerate(top) if len(fields) == usual and _filled(fields) > 1), 0)
            if usual < width or all(_filled(fields[width:]) for _, fields in top[start:]):
                raise InputError(f"columns names {width} columns, but the rows of {source.name} have {usual} fields.")
        return list(options.columns), start, start + ([*map(fold, top[start][1])] == [*map(fold, options.columns)])
    at = _naming_target(top, options.target)
    if at is None and _is_data(top[_candidates(top)[0]][1]) and len(top) > 1:
        raise InputError(
            f"{source.name} seems to have no header: line {top[_candidates(top)[0]][0]} holds numbers, and no line "
            f"names the target{f' {options.target!r}' if options.target else ''}. Name its columns with columns=[...]."
        )
    at = _candidates(top)[0] if at is None else at
    names = top[at][1]
    rows = [fields for _, fields in top[at + 1 :]]
    if _have_row_names(rows, len(names)):
        return ["", *names], at, at + 1
    return names, at, at + 1


def _is_units_row(rows: list[Record]) -> bool:
    """Whether the first row has words, and no number, where the rows below have numbers."""
    first, *rest = (fields for _, fields in rows)
    if any(map(_NUMBER.fullmatch, first)):
        return False

    def has_numbers_below(at: int) -> bool:
        cells = (fields[at] for fields in rest if at < len(fields) and fields[at].strip())
        return len(start := list(islice(cells, 3))) == 3 and all(map(_NUMBER.fullmatch, chain(start, cells)))

    numeric = [cell for at, cell in enumerate(first) if has_numbers_below(at)]
    words = [cell for cell in numeric if fold(cell) not in ("", "?", "na", "n/a", "nan", "null", "none")]
    return bool(words) and (len(words) > 1 or _filled(first) < len(first))


def _rows_like(rows: pa.Table, fields: Sequence[str]) -> np.ndarray:
    """The positions of the rows that have these fields, but for padding. A column or two rule out nearly all."""
    found = np.arange(len(rows))
    for at, field in enumerate(fields):
        if not len(found):
            break
        cells = rows[at] if len(found) == len(rows) else rows[at].take(found)
        found = found[as_mask(pc.equal(pc.utf8_trim_whitespace(cells), field.strip()))]
    return found


def _regular(body: Body, names: list[str], source: Source, account: Account) -> tuple[pa.Table, np.ndarray]:
    """The table's rows, each with exactly one field per name, and their lines."""
    width = len(names)
    notes = []
    short = []
    mended = {}
    for line, fields in body.irregular:
        if width > 2 and _filled(fields) and (len(fields) == 1 or fields[0].startswith("# ")):
            notes.append(line)
            continue
        if _filled(fields[width:]):
            raise InputError(
                f"{source.name}, line {line}: {len(fields)} fields, but the table has {width} columns. Put quotation "
                "marks around a value that holds the separator, or name the right one with separator."
            )
        mended[line] = [*fields, *[""] * width][:width]
        if isinstance(source, Text) and _filled(fields) and len(fields) < width:
            short.append(line)
    rows, lines, _ = body
    if mended:
        more = pa.table(list(zip(*mended.values(), strict=True)), schema=rows.schema)
        lines = np.append(lines, list(mended))
        rows = pa.concat_tables([rows, more]).take(np.argsort(lines))
        lines = np.sort(lines)
    keep = np.ones(len(rows), bool)
    for reason, fields in (("blank", [""] * width), ("the header again", names)):
        found = _rows_like(rows, fields)
        account.drop_rows(source.name, reason, lines[found].tolist())
        keep[found] = False
    account.drop_rows(source.name, "a note or a comment", notes)
    if short:
        account.warn(
            f"{source.name}: {counted(len(short), 'row')} had too few fields ({at_lines(short)}). The last columns are "
            "taken to be empty there; check that no field is missing further left."
        )
    if not keep.any():
        raise InputError(f"{source.name} has a header, but no rows.")
    return (rows, lines) if keep.all() else (rows.filter(keep), lines[keep])


def _is_totals_row(rows: pa.Table) -> bool:
    cells = ((at, column[-1].as_py()) for at, column in enumerate(rows.columns))
    filled = ((at, cell) for at, cell in cells if cell.strip())
    at, label = next(filled)
    if len(rows) < 2 or not _TOTAL.fullmatch(label.strip()):
        return False
    one_word = all(_NUMBER.fullmatch(cell) for _, cell in filled)
    return one_word and pc.index(rows[at], label).as_py() == len(rows) - 1


def clean_name(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())


def read_sheet(source: Source, options: Options, account: Account) -> Sheet:
    """The source's table, with every cell as text."""
    if not (top := _top(source.records())):
        raise InputError(f"{source.name} is empty.")
    check_limit("columns", max(len(fields) for _, fields in top), source.name)
    names, start, first_row = _header(top, source, options)
    check_size(source.length - top[start][0], len(names), source.name)
    account.drop_rows(source.name, "above the table", [line for line, _ in top[:start]])
    if len(top) > first_row + 1 and _is_units_row(top[first_row:]):
        account.drop_rows(source.name, "names or units, where the other rows have numbers", [top[first_row][0]])
        first_row += 1
    body = source.body(top[first_row - 1][0] if first_row else 0, len(names))
    rows, lines = _regular(body, names, source, account)
    if _is_totals_row(rows):
        account.drop_rows(source.name, "totals", lines[-1:].tolist())
        rows = rows[:-1]
        lines = lines[:-1]
    header = "the column names as given" if options.columns else f"the header on line {top[start][0]}"
    account.steps.append(f"{source.name}: read as {source.description}, with {header} and {counted(len(rows), 'row')}.")
    columns = list(zip(map(clean_name, names), rows.columns, strict=True))
    return Sheet(source.name, columns, pd.RangeIndex(len(rows)), lines, separator=source.separator)
