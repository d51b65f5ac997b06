"""The sheets of an Excel workbook, as fields of text like those of a CSV file."""

import re
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

from fbhelpers.data.account import at_lines
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.reading.cells import typed_text
from fbhelpers.data.reading.text import Body, Record
from fbhelpers.errors import InputError, counted

WORKBOOK_ERRORS = (CalamineError,)
_CELL_BYTES = 32


def check_unpacked_size(archive: zipfile.ZipFile, name: str) -> None:
    """Calamine holds every cell up to the furthest, and a copy of a shared text in each cell that uses it."""
    parts = archive.namelist()
    shared = archive.read("xl/sharedStrings.xml").split(b"<si>")[1:] if "xl/sharedStrings.xml" in parts else []
    lengths = dict(enumerate(map(len, shared)))
    for xml in (archive.read(part) for part in parts if part.startswith("xl/worksheets/")):
        size = sum(lengths.get(int(at[1]), 0) for at in re.finditer(rb't="s"[^>]*><v>(\d{1,9})', xml))
        rows = columns = 0
        for filled in re.finditer(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^>/]*><[fvi]', xml):
            rows = max(rows, int(filled[2]))
            columns = max(columns, sum((letter - 64) * 26**at for at, letter in enumerate(filled[1][::-1])))
        check_size(rows - 1, columns, name)
        check_limit("unpacked bytes", size + rows * columns * _CELL_BYTES, name)


def _hidden_lines(path: Path, title: str) -> list[int]:
    """List the rows of an xlsx sheet that are hidden, by hand or by a filter. Calamine does not tell."""
    with zipfile.ZipFile(path) as archive:
        sheets = ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
        keys = next(sheet.attrib for sheet in sheets if sheet.get("name") == title)
        key = next(value for name, value in keys.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        xml = archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    rows = re.findall(rb'<(?:\w+:)?row\b[^>]*\bhidden="(?:1|true)"[^>]*>', xml)
    return [int(number) for row in rows for number in re.findall(rb'\br="(\d+)"', row)]


@dataclass(frozen=True)
class Worksheet:
    book: CalamineWorkbook
    path: Path
    title: str
    separator = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def description(self) -> str:
        return f"the sheet {self.title!r} of an Excel workbook"

    @cached_property
    def _cells(self) -> np.ndarray:
        """A merged block's value fills its rows."""
        sheet: Any = self.book.get_sheet_by_name(self.title, load_merged_cells=True)
        cells = pd.DataFrame(sheet.to_python(skip_empty_area=False), dtype=object).to_numpy(copy=True)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            cells[top : bottom + 1, left : left + 1] = cells[top : top + 1, left : left + 1]
        return cells

    @property
    def length(self) -> int:
        return len(self._cells)

    def _record(self, at: int) -> Record:
        return at + 1, list(map(typed_text, self._cells[at]))

    def records(self) -> Iterator[Record]:
        return map(self._record, np.flatnonzero((self._cells != "").any(axis=1)).tolist())

    def are_empty(self, lines: np.ndarray) -> np.ndarray:
        """A sheet's row always has its cells."""
        return np.zeros(len(lines), bool)

    def lines_to_skip(self, lines: np.ndarray, hidden_rows: str | None) -> list[int]:
        """List the hidden rows among these, if they are to be left out. Refuse them if that has not been said."""
        if hidden_rows == "include" or not zipfile.is_zipfile(self.path):
            return []
        hidden = np.intersect1d(_hidden_lines(self.path, self.title), lines).astype(int).tolist()
        hidden = [line for line in hidden if (self._cells[line - 1] != "").any()]
        if hidden and hidden_rows is None:
            raise InputError(
                f"In {self.name}, the sheet {self.title!r} has {counted(len(hidden), 'hidden row')} "
                f"({at_lines(hidden)}), perhaps behind a filter. Say which table is meant: set hidden_rows to "
                "'include' or 'exclude'."
            )
        return hidden

    def body(self, after: int, width: int) -> Body:
        """A row with its first cell alone is irregular, as a line of text without separators is."""
        filled = self._cells[after:] != ""
        alone = filled[:, 0] & ~filled[:, 1:].any(axis=1)
        beyond = filled[:, width:].any(axis=1)
        regular = after + np.flatnonzero(~alone & ~beyond)
        frame = pd.DataFrame(self._cells[regular], dtype=object).reindex(columns=range(width), fill_value="")
        rows = pa.table({str(at): pa.array(cells.map(typed_text), pa.large_string()) for at, cells in frame.items()})
        notes = [(at + 1, self._record(at)[1][:1]) for at in (after + np.flatnonzero(alone)).tolist()]
        return Body(rows, regular + 1, [*notes, *map(self._record, (after + np.flatnonzero(beyond)).tolist())])


def worksheets(path: Path) -> dict[str, Worksheet]:
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
    except CalamineError as error:
        raise InputError(
            f"{path.name} is a damaged or password-protected workbook ({error}). Save it again, as plain xlsx or CSV."
        ) from None
    titles = [sheet.name for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    return {title: Worksheet(book, path, title) for title in titles}
