"""Find the table among a file's records: its header, its rows, and what surrounds them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from fbhelpers.data.account import Account, at_lines
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.matching import fold
from fbhelpers.data.reading import layout_guesses as guesses
from fbhelpers.data.reading.cells import RawColumn, as_mask
from fbhelpers.data.reading.excel import Worksheet
from fbhelpers.data.reading.layout_guesses import filled
from fbhelpers.data.reading.sheet import Request, Sheet, column_names
from fbhelpers.data.reading.text import SEPARATORS, Body, Record, Text
from fbhelpers.errors import InputError, counted

Source = Text | Worksheet
_TOP = 100  # records in which the header is looked for
_TOP_CELLS = 30_000


def _top(source: Source) -> list[Record]:
    top: list[Record] = []
    cells = 0
    for record in source.records():
        count = filled(record[1])
        if count:
            top.append(record)
            cells += count
        if len(top) == _TOP or cells > _TOP_CELLS:
            break
    return top


def _named_header(source: Source, request: Request) -> tuple[float, Record | None]:
    """Find the first record that holds most of a schema's names, or else the best. Also return their share."""
    best: tuple[float, Record | None] = 0.0, None
    records = (record for record in source.records() if filled(record[1]))
    for record in islice(records, 1 if request.format.columns else _TOP):
        share = request.share_named(record[1])
        if share > best[0]:
            best = share, record
        if share > 0.5:
            break
    return best


def with_header_s_separator(source: Source, request: Request) -> Source:
    """Under a schema, the separator is the one that splits the header into its names. No row has a say in it."""
    if request.drafting or not isinstance(source, Text):
        return source
    if request.format.columns and (request.format.separator or request.guess):
        return source
    best = -1.0, source
    for separator in dict.fromkeys([request.format.separator or ",", *SEPARATORS]):
        candidate = replace(source, given_separator=separator)
        try:
            share = _named_header(candidate, request)[0]
        except InputError:  # with the wrong separator, quotation marks need not pair up
            continue
        if share > 0.5:
            return candidate
        best = max(best, (share, candidate), key=lambda found: found[0])
    return best[1]


def holds_table(source: Source, request: Request) -> bool:
    """Return whether this sheet or archive member has the table that is asked for."""
    width = len(request.format.columns)
    if width:
        return any(width in (len(fields), filled(fields)) for _, fields in _top(source))
    if not request.drafting:
        return _named_header(with_header_s_separator(source, request), request)[0] > 0.5
    return guesses.holds_table(_top(source), request)


def _header(source: Source, request: Request) -> tuple[list[str], int, int]:
    """Return the header's fields, the line on which the table starts, and the line after which its rows do."""
    given = list(request.format.columns)
    if not request.drafting:
        share, record = _named_header(source, request)
        if record and (share == 1 or not given):
            return record[1], record[0], record[0]
        if given and not request.guess:
            return given, 0, 0
    top = _top(source)
    if not top:
        raise InputError(f"{source.name} is empty.")
    check_limit("columns", max(len(fields) for _, fields in top), source.name)
    if not given:
        line, fields = top[guesses.header_position(top, source.name, request)]
        return fields, line, line
    start = guesses.full_records(top)[0]
    if isinstance(source, Text):
        usual = Counter(len(fields) for _, fields in top).most_common(1)[0][0]
        # A first row with many missing values is still a row.
        start = next((place for place, (_, fields) in enumerate(top) if len(fields) == usual and filled(fields) > 1), 0)
        if usual < len(given) or all(filled(fields[len(given) :]) for _, fields in top[start:]):
            raise InputError(
                f"columns names {len(given)} columns, but the rows of {source.name} have {usual} fields. To change "
                "some names of a header, use rename."
            )
    line, fields = top[start]
    if list(map(fold, fields)) == list(map(fold, given)):
        return given, line, line
    return given, line, top[start - 1][0] if start else 0


def _rows_like(rows: pa.Table, cells: Mapping[int, str]) -> np.ndarray:
    """Find the rows that have these cells at these positions, but for padding. A column or two rule out nearly all."""
    found = np.arange(len(rows))
    for position, cell in cells.items():
        if not len(found):
            break
        column = rows[position] if len(found) == len(rows) else rows[position].take(found)
        found = found[as_mask(pc.equal(pc.utf8_trim_whitespace(column), cell.strip()))]
    return found


def _regular(body: Body, width: int, source: Source, request: Request, account: Account) -> tuple[pa.Table, np.ndarray]:
    """Return the table's rows, each with exactly `width` fields, and their lines."""
    notes = []
    short = []
    long = []
    mended = {}
    for line, fields in body.irregular:
        if width > 2 and filled(fields) and (len(fields) == 1 or fields[0].startswith("# ")):
            notes.append(line)
        elif filled(fields[width:]) and request.guess:
            raise InputError(
                f"{source.name}, line {line}: {len(fields)} fields, but the table has {width} columns. Put quotation "
                "marks around a value that holds the separator, or name the right one with separator."
            )
        elif filled(fields[width:]):
            long.append(line)
        elif request.format.row_names and len(fields) == width - 1:
            mended[line] = ["", *fields]
        else:
            mended[line] = [*fields, *[""] * width][:width]
            if isinstance(source, Text) and filled(fields) and len(fields) < width:
                short.append(line)
    account.drop_rows(source.name, "a note or a comment", notes)
    account.drop_rows(source.name, "more fields than the table has columns", long)
    if long:
        account.warn(
            f"{source.name}: {counted(len(long), 'row')} had too many fields, and is left out ({at_lines(long)})."
        )
    if short:
        account.warn(
            f"{source.name}: {counted(len(short), 'row')} had too few fields ({at_lines(short)}). The last columns are "
            "taken to be empty there; check that no field is missing further left."
        )
    if not mended:
        return body.rows, body.lines
    more = pa.table(list(zip(*mended.values(), strict=True)), schema=body.rows.schema)
    lines = np.append(body.lines, list(mended))
    return pa.concat_tables([body.rows, more]).take(np.argsort(lines)), np.sort(lines)


def _other_rows(
    rows: pa.Table, lines: np.ndarray, header: Sequence[str], source: Source, request: Request
) -> dict[str, np.ndarray]:
    """Find the rows that are no data, by reason. Each is known by its own cells."""
    blank = _rows_like(rows, dict.fromkeys(range(len(header)), ""))
    if request.every_row and len(blank):  # a row of empty cells above the last filled one keeps its place
        last = np.setdiff1d(np.arange(len(rows)), blank).max(initial=-1)
        blank = blank[(blank > last) | source.are_empty(lines[blank])]
    found = {"blank": blank, "the header again": _rows_like(rows, dict(enumerate(header)))}
    if request.format.not_data:
        positions = {fold(name): place for place, name in enumerate(column_names(header, request.format))}
        named = [row for row in request.format.not_data if set(map(fold, row)) <= set(positions)]
        matches = [_rows_like(rows, {positions[fold(name)]: cell for name, cell in row.items()}) for row in named]
        found["labels, units or totals"] = np.unique(np.concatenate([blank[:0], *matches]))
    if isinstance(source, Worksheet):
        found["hidden"] = np.flatnonzero(np.isin(lines, source.lines_to_skip(lines, request.format.hidden_rows)))
    return found


def read_sheet(source: Source, request: Request, account: Account) -> Sheet:
    """Read the source's table, with every cell as text."""
    source = with_header_s_separator(source, request)
    header, start, after = _header(source, request)
    check_size(source.length - start, len(header), source.name)
    above = []
    for line, fields in source.records():
        if line >= start:
            break
        if filled(fields):
            above.append(line)
    account.drop_rows(source.name, "above the table", above)

    file = request.format
    first_rows = [fields for line, fields in _top(source) if line > after] if request.guess else []
    if file.row_names is None and not file.columns and guesses.have_row_names(first_rows, len(header)):
        file = replace(file, row_names=True)
    if file.row_names:
        header = ["", *header]
    names = column_names(header, file)
    body = source.body(after, len(header))
    rows, lines = _regular(body, len(header), source, replace(request, format=file), account)
    if request.guess and not request.every_row:
        found = [*guesses.label_rows(first_rows, names), *guesses.totals_rows(rows, names)]
        file = replace(file, not_data=(*file.not_data, *(row for row in found if row not in file.not_data)))

    keep = np.ones(len(rows), bool)
    for reason, positions in _other_rows(rows, lines, header, source, replace(request, format=file)).items():
        account.drop_rows(source.name, reason, lines[positions[keep[positions]]].tolist())
        keep[positions] = False
    if not keep.any():
        raise InputError(f"{source.name} has a header, but no rows.")
    if not keep.all():
        rows, lines = rows.filter(keep), lines[keep]
    how = f"the header on line {start}" if after == start > 0 else "the column names as given"
    account.steps.append(f"{source.name}: read as {source.description}, with {how} and {counted(len(rows), 'row')}.")

    if isinstance(source, Text):
        if file.separator not in (None, source.separator):  # the marks were stated for a file of another kind
            file = replace(file, decimal={})
        file = replace(file, separator=source.separator, encoding=source.encoding)
    raw = partial(RawColumn, is_delimited=isinstance(source, Text), points_in_doubt=source.separator in (";", None))
    columns = {name: raw(values) for name, values in zip(names, rows.columns, strict=True)}
    return Sheet(source.name, columns, pd.RangeIndex(len(rows)), lines, file)
