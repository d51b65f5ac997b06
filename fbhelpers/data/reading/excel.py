"""The sheets of an xlsx workbook, as records of text like those of a CSV file."""

import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from fbhelpers.data.limits import check_size
from fbhelpers.data.reading.text import Record
from fbhelpers.errors import InputError


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import openpyxl

    with path.open("rb") as file:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            yield book
        except (KeyError, ParseError) as error:
            raise InputError(f"{path.name} is a damaged workbook ({error}). Save it again.") from None


def _text(value: object) -> str:
    """A number gets an exponent, so that 1.234 cannot be mistaken for a thousand."""
    if isinstance(value, float) and not value.is_integer() and "e" not in repr(value):
        return f"{value!r}e0"
    return "" if value is None else str(value)


@dataclass(frozen=True)
class Worksheet:
    path: Path
    title: str
    length = 0  # not known before it is read: the size that a workbook declares is often wrong
    separator = None

    @property
    def name(self) -> str:
        return self.path.name

    @property
    def description(self) -> str:
        return f"the sheet {self.title!r} of an Excel workbook"

    def records(self) -> Generator[Record, None, None]:
        with _opened(self.path) as book:
            sheet = book[self.title]
            sheet.reset_dimensions()
            for line, row in enumerate(sheet.iter_rows(values_only=True), 1):
                fields = list(map(_text, row))
                while fields and not fields[-1]:
                    fields.pop()
                check_size(line - 1, len(fields), self.name)
                yield line, fields


def worksheets(path: Path) -> dict[str, Worksheet]:
    with _opened(path) as book:
        return {sheet.title: Worksheet(path, sheet.title) for sheet in book.worksheets}
