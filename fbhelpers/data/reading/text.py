"""Delimited text: its encoding, its separator, and its records."""

import codecs
import csv
import io
from collections import Counter
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import IO, Any

from fbhelpers.data.limits import check_limit
from fbhelpers.data.options import Options
from fbhelpers.errors import InputError

Opener = Callable[[], IO[bytes]]
Record = tuple[int, list[str]]  # the line on which it ends, and its fields
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", " ": "spaces"}  # the first wins a tie
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_CHUNK = 1 << 22
_LONGEST_LINE = 1 << 23
_SAMPLE_LINES = 200


def _evident_encoding(start: bytes, name: str) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    even = start[0:2000:2].count(0)
    odd = start[1:2000:2].count(0)
    if max(even, odd) > len(start[:2000]) / 4 and min(even, odd) < max(even, odd) / 10:
        return "utf-16-le" if odd > even else "utf-16-be"
    if sum(byte < 9 for byte in start[:2000]) > len(start[:2000]) / 100 + 2:
        raise InputError(f"{name} is not a table that can be read. Save it as CSV, xlsx or Parquet.")
    return None


def _survey(opener: Opener, name: str, given: str | None) -> tuple[str, int]:
    """The encoding and the number of lines. One pass that keeps nothing, so that too large a file costs no memory."""
    size = feeds = returns = line_length = 0
    decoder = codecs.getincrementaldecoder("utf-8")()
    is_utf8 = True
    with opener() as file:
        chunk = file.read(_CHUNK)
        encoding = given or _evident_encoding(chunk, name)
        while chunk:
            size += len(chunk)
            feeds += chunk.count(b"\n")
            returns += chunk.count(b"\r")
            line_length = 0 if b"\n" in chunk or b"\r" in chunk else line_length + len(chunk)
            check_limit("unpacked bytes", size, name)
            check_limit("rows", max(feeds, returns) - 1, name)
            if line_length >= _LONGEST_LINE:
                raise InputError(f"{name} has a line of over {_LONGEST_LINE:,} bytes, so it is not a table.")
            try:
                if is_utf8 and not encoding:
                    decoder.decode(chunk)
            except UnicodeDecodeError:
                is_utf8 = False
            chunk = file.read(_CHUNK)
    return encoding or ("utf-8" if is_utf8 and not decoder.getstate()[0] else "cp1252"), max(feeds, returns)


def _reader(lines: Iterable[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _fit(lines: list[str], separator: str) -> float:
    """The share of the lines that this separator cuts into the same number of fields, two or more."""
    try:
        rows = [row for row in _reader(lines, separator) if "".join(row).strip()]
    except csv.Error:
        return 0.0
    widths = Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0.0
    width, count = widths.most_common(1)[0]
    first = next(row for row in rows if len(row) == width)
    if separator == " " and any(field.endswith((",", ";")) or field.count(",") > 1 or ";" in field for field in first):
        return 0.0  # another separator, with spaces after it or in its fields
    return count / len(rows)


@dataclass(frozen=True)
class Text:
    opener: Opener
    name: str
    encoding: str
    separator: str
    length: int  # in lines

    @classmethod
    def of(cls, opener: Opener, name: str, options: Options) -> "Text":
        encoding, length = _survey(opener, name, options.encoding)
        if options.separator:
            return cls(opener, name, encoding, options.separator, length)
        sample = list(islice(filter(str.strip, _lines(opener, name, encoding)), _SAMPLE_LINES))
        fits = {separator: _fit(sample, separator) for separator in _SEPARATORS}
        # Words line up by chance far more often than punctuation does.
        fits[" "] -= 0.0 if max(fits[mark] for mark in "\t;|") == 0 and fits[","] < 1 and _spaced(sample) else 0.5
        return cls(opener, name, encoding, max(fits, key=lambda separator: fits[separator]), length)

    @property
    def description(self) -> str:
        encoding = "Windows-1252 (it is not UTF-8)" if self.encoding == "cp1252" else self.encoding.upper()
        return f"text in {encoding}, separated by {_SEPARATORS.get(self.separator, repr(self.separator))}"

    def records(self) -> Generator[Record, None, None]:
        ended = False

        def lines() -> Generator[str, None, None]:
            nonlocal ended
            yield from _lines(self.opener, self.name, self.encoding)
            ended = True

        reader = _reader(lines(), self.separator)
        line = 0
        try:
            for fields in reader:
                if ended:  # the reader ran out of lines inside a field
                    raise csv.Error("a quotation mark is never closed")
                line = reader.line_num
                yield line, fields
        except csv.Error as error:
            raise InputError(f"{self.name}, line {line + 1}: {error}. Check the quotation marks there.") from None


def _spaced(lines: list[str]) -> bool:
    """Whether any commas in these lines lie between digits, as a decimal mark does."""
    return all(a[-1:].isdigit() and b[:1].isdigit() for line in lines[-20:] for a, b in pairwise(line.split(",")))


def _lines(opener: Opener, name: str, encoding: str) -> Generator[str, None, None]:
    codec = "utf-8-sig" if encoding == "utf-8" else encoding
    try:
        with io.TextIOWrapper(opener(), codec, newline="") as file:
            yield from file
    except UnicodeError:
        raise InputError(
            f"{name} is not valid {encoding}. Save it as UTF-8, or name its encoding with encoding."
        ) from None
