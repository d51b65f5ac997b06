"""Finding the table among a file's records: its header, its rows, and what surrounds them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.excel import Worksheet
from fbhelpers.data.reading.text import Record, Text
from fbhelpers.errors import InputError, counted

Source = Text | Worksheet
_TOP = 100  # records in which the header is looked for
_CELLS_AT_ONCE = 5_000
_NUMBER = re.compile(r"\s*[-+]?[\d.,]*\d(e[-+]?\d+)?\s*")
_TOTAL = re.compile(r"(grand )?(totals?|sum|summe|gesamt|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Sheet:
    """One source's table. `lines[i]` is where row `i` stands in the source, counted in `unit`s."""

    name: str
    frame: pd.DataFrame
    lines: np.ndarray
    unit: str = "line"
    separator: str | None = None


def _filled(fields: Sequence[str]) -> int:
    return sum(bool(field.strip()) for field in fields)


def _is_data(fields: Sequence[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(field)) for field in fields) * 3 >= _filled(fields)


def _candidates(top: list[Record]) -> list[int]:
    """The records that are about as full as the table's rows. A title or an export's details are not."""
    filled = [_filled(fields) for _, fields in top]
    usual = sorted(filled)[len(filled) * 3 // 4]
    return [index for index, count in enumerate(filled) if count >= min(usual, 2) and count > usual / 2]


def _naming_target(top: list[Record], target: str | None) -> int | None:
    found = [index for index in _candidates(top) if target is not None and fold(target) in map(fold, top[index][1])]
    # The first that is nearly as full as any: a saved index has no name, and a class may be named like the target.
    fullest = max((_filled(top[index][1]) for index in found), default=0)
    return next((index for index in found if _filled(top[index][1]) >= max(fullest - 2, fullest * 2 / 3)), None)


def _top(records: Iterable[Record]) -> list[Record]:
    return list(islice((record for record in records if _filled(record[1])), _TOP))


def holds_table(source: Source, options: Options) -> bool:
    """Whether this sheet or archive member has the table that the options describe."""
    with closing(source.records()) as records:
        top = _top(records)
    if len(top) < 2 or options.columns:
        return any(len(fields) == len(options.columns or ()) for _, fields in top)
    return _naming_target(top, options.target) is not None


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
    if rows and all(len(fields) == len(names) + 1 and fields[-1].strip() for fields in rows):
        return ["", *names], at, at + 1  # R writes no name above its row names
    extra = max(map(len, rows), default=0) - len(names) if isinstance(source, Worksheet) else 0
    return [*names, *[""] * extra], at, at + 1


def _is_units_row(rows: list[Record]) -> bool:
    """Whether the first row has words, and no number, where the rows below have numbers."""
    first, *rest = (fields for _, fields in rows)
    below = ([fields[at] for fields in rest if at < len(fields) and fields[at].strip()] for at in range(len(first)))
    numeric = [
        cell for cell, cells in zip(first, below, strict=True) if len(cells) > 2 and all(map(_NUMBER.fullmatch, cells))
    ]
    words = [cell for cell in numeric if fold(cell) not in ("", "?", "na", "n/a", "nan", "null", "none")]
    return bool(words) and not any(map(_NUMBER.fullmatch, first)) and (len(words) > 1 or _filled(first) < len(first))


def _rows(records: Iterable[Record], names: list[str], source: Source, account: Account) -> Iterator[Record]:
    """The records that are rows of the table, each with exactly one field per name."""
    width = len(names)
    is_text = isinstance(source, Text)
    dropped: dict[str, list[int]] = {"blank": [], "the header again": [], "a note or a comment": []}
    short = []
    for record in records:
        line, fields = record
        if not (fields and fields[0].strip()) and not _filled(fields):
            dropped["blank"].append(line)
        elif fields == names:
            dropped["the header again"].append(line)
        elif len(fields) == width:
            yield record
        elif width > 2 and (len(fields) == 1 or fields[0].startswith("# ")):
            dropped["a note or a comment"].append(line)
        elif _filled(fields[width:]):
            raise InputError(
                f"{source.name}, line {line}: {len(fields)} fields, but the table has {width} columns. Put quotation "
                "marks around a value that holds the separator, or name the right one with separator."
            )
        else:
            short += [line] * (is_text and len(fields) < width)
            yield line, [*fields, *[""] * width][:width]
    for reason, lines in dropped.items():
        account.drop_rows(source.name, reason, lines)
    if short:
        account.warnings.append(
            f"{source.name}: {counted(len(short), 'row')} had too few fields ({at_lines(short)}). The last columns are "
            "taken to be empty there; check that no field is missing further left."
        )


def _as_frame(rows: Iterator[Record], width: int, name: str) -> tuple[pd.DataFrame, np.ndarray]:
    """Rows become Arrow text a few at a time, which takes a tenth of the memory of Python's strings."""
    pieces = []
    lines = []
    count = 0
    while batch := list(islice(rows, _CELLS_AT_ONCE // width + 200)):
        count += len(batch)
        check_size(count, width, name)
        lines.append(np.array([line for line, _ in batch]))
        pieces.append([pa.array(column, pa.large_string()) for column in zip(*(f for _, f in batch), strict=True)])
    if not pieces:
        raise InputError(f"{name} has a header, but no rows.")
    columns = {at: pd.array(pa.chunked_array(parts), "str") for at, parts in enumerate(zip(*pieces, strict=True))}
    return pd.DataFrame(columns, copy=False), np.concatenate(lines)


def _is_totals_row(frame: pd.DataFrame) -> bool:
    at, label = next((at, cell) for at, cell in enumerate(frame.iloc[-1]) if cell.strip())
    few_words = sum(not _NUMBER.fullmatch(cell) for cell in frame.iloc[-1] if cell.strip()) == 1
    return len(frame) > 1 and few_words and bool(_TOTAL.fullmatch(label.strip())) and (frame[at] == label).sum() == 1


def clean_name(name: object) -> str:
    return " ".join(unicodedata.normalize("NFC", str(name)).replace("\ufeff", "").split())


def read_sheet(source: Source, options: Options, account: Account) -> Sheet:
    """The source's table, with every cell as text."""
    with closing(source.records()) as records:
        if not (top := _top(records)):
            raise InputError(f"{source.name} is empty.")
        check_limit("columns", max(len(fields) for _, fields in top), source.name)
        names, start, first_row = _header(top, source, options)
        check_size(source.length - top[start][0], len(names), source.name)
        account.drop_rows(source.name, "above the table", [line for line, _ in top[:start]])
        if len(top) > first_row + 1 and _is_units_row(top[first_row:]):
            account.drop_rows(source.name, "names or units, where the other rows have numbers", [top[first_row][0]])
            first_row += 1
        last_skipped = top[first_row - 1][0] if first_row else 0
    with closing(source.records()) as records:
        body = dropwhile(lambda record: record[0] <= last_skipped, records)
        frame, lines = _as_frame(_rows(body, names, source, account), len(names), source.name)
    if _is_totals_row(frame):
        account.drop_rows(source.name, "totals", lines[-1:].tolist())
        frame = frame[:-1]
        lines = lines[:-1]
    header = "the column names as given" if options.columns else f"the header on line {top[start][0]}"
    account.steps.append(
        f"{source.name}: read as {source.description}, with {header} and {counted(len(frame), 'row')}."
    )
    return Sheet(source.name, frame.set_axis(names, axis=1), lines, separator=source.separator)
