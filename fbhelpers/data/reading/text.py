"""Delimited text: bytes to characters, and characters to fields."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import IO, NamedTuple

import clevercsv
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from bs4 import UnicodeDammit

from fbhelpers.data.account import Account
from fbhelpers.data.labels import TINY
from fbhelpers.data.limits import check_limit
from fbhelpers.data.reading.sheet import Request
from fbhelpers.errors import InputError, counted, listing

Opener = Callable[[], IO[bytes]]
Record = tuple[int, list[str]]  # the line on which it ends, and its fields
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_CHUNK = 1 << 20
_LONGEST_LINE = 1 << 23
_SAMPLE = 6_000  # characters, from which the separator is told
_LONG_WORD = re.compile(r'([^,;\t| "]{30})[^,;\t| "]+')  # on which the sniffer would spend minutes
_QUOTED = '"(?:[^"]|"")*"'


class Body(NamedTuple):
    """The records below a header: those that have a field for each name, with their lines, and the others."""

    rows: pa.Table
    lines: np.ndarray
    irregular: list[Record]


def _line_ends(data: bytes) -> int:
    letters = np.frombuffer(data, np.uint8)
    return max(int(np.count_nonzero(letters == end)) if end in data else 0 for end in b"\n\r")


def _count_lines(opener: Opener, name: str) -> int:
    """One pass that keeps nothing, so that too large a file is refused before it costs memory."""
    size = lines = line_length = 0
    with opener() as file:
        while chunk := file.read(_CHUNK):
            size += len(chunk)
            ends = _line_ends(chunk)
            lines += ends
            line_length = 0 if ends else line_length + len(chunk)
            check_limit("unpacked bytes", size, name)
            check_limit("rows", lines - 1, name)
            if line_length >= _LONGEST_LINE:
                raise InputError(f"{name} has a line of over {_LONGEST_LINE:,} bytes, so it is not a table.")
    return lines


def _foreign_sample(text: str) -> str:
    """Words outside ASCII from the first line, or that many rows share. A rare one may be a name: only its letters."""
    start = re.search(r"[^\0-\x7f]", text)
    at = max(start.start() - 50, 0) if start else 0
    words = Counter(word for word in re.findall(r'[^\s,;|"]{1,30}', text[at : at + 500_000]) if not word.isascii())
    header = text[:_SAMPLE].partition("\n")[0]
    shown = [word for word, count in words.most_common(50) if count >= TINY or word in header]
    return listing(shown[:3] or sorted({letter for word in words for letter in word if not letter.isascii()})[:8])


def _decode(data: bytes, name: str, stated: str | None, account: Account) -> tuple[str, str]:
    """Return the text, and the encoding that it was read in. No byte changes how those of another row are read."""
    encoding: str = json.detect_encoding(data)  # from the first bytes, which tell UTF-16 and a byte-order mark
    if encoding == "utf-8" and stated and not stated.startswith("utf"):
        encoding = stated
    text = data.decode(encoding, errors="replace")
    if "\ufffd" in text:
        letters = counted(text.count("\ufffd"), "letter")
        account.warn(f"{name} has {letters} that cannot be read as {encoding}. Set encoding, such as 'cp1252'.")
    return text, encoding.removesuffix("-sig")


def _decode_by_guess(data: bytes, name: str, stated: str | None, account: Account) -> tuple[str, str]:
    """Like `_decode`, but text that is valid Unicode is read as such, and other text as Windows-1252 by default."""
    likely = stated if stated and not stated.startswith("utf") else "cp1252"
    decoded = UnicodeDammit(data, user_encodings=[json.detect_encoding(data), likely])
    text = decoded.unicode_markup or ""
    encoding = (decoded.original_encoding or "utf-8").removesuffix("-sig")
    is_binary = len(re.findall("[\0-\x08]", text[:2000])) > len(text[:2000]) / 100 + 2
    if is_binary or decoded.contains_replacement_characters:
        raise InputError(f"{name} is not a table that can be read. Save it as CSV, xlsx or Parquet, or set encoding.")
    if not encoding.startswith("utf") and encoding != stated:
        account.warn(
            f"{name} is not Unicode, so its letters are a guess. Read as {encoding}, it has {_foreign_sample(text)}. "
            "If that looks garbled, set encoding, such as 'cp1251' for Cyrillic, 'cp1250', 'gbk' or 'shift_jis'.",
            shared=f"{name} is not Unicode, so its letters are a guess. If {encoding} garbles them, set encoding.",
        )
    return text, encoding


def _separator(text: str) -> str:
    lines = (line[0] for line in re.finditer(r"[^\r\n]+", text) if line[0].strip())
    sample: list[str] = []
    for line in lines:
        if sum(map(len, sample[:-1])) >= _SAMPLE:
            break
        sample.append(_LONG_WORD.sub(r"\1", line[: 20 * _SAMPLE].replace("\0", "")))
    present = [separator for separator in SEPARATORS if any(separator in line for line in sample)]
    if present in ([], [","]):
        return ","
    dialect = clevercsv.Sniffer().sniff("\n".join(sample), list(SEPARATORS))
    return dialect.delimiter if dialect and dialect.delimiter in SEPARATORS else ","


def _without_padding(text: str, separator: str) -> str:
    """Arrow takes a space for part of the field, so that it would miss a quotation mark after one."""
    if separator == " ":
        single = re.sub(rf"({_QUOTED}|[^\s]+)[ \t]+", r"\1 ", text)
        return re.sub(r"(?m)^[ \t]+|[ \t]+(?=\r|$)", "", single)
    return re.sub(rf"(?m)(^|{re.escape(separator)}) *({_QUOTED})", r"\1\2", text)


@dataclass(frozen=True)
class Text:
    """Delimited text. `data` is in UTF-8, whatever the file's `encoding`."""

    data: bytes
    encoding: str
    name: str
    given_separator: str | None
    length: int  # in lines

    @classmethod
    def of(cls, opener: Opener, name: str, request: Request, account: Account) -> "Text":
        length = _count_lines(opener, name)
        with opener() as file:
            data = file.read()
        decode = _decode_by_guess if request.guess and data else _decode
        is_ascii = data.isascii()  # then its start tells all, and decoding the rest would only take time
        text, encoding = decode(data[:_SAMPLE] if is_ascii else data, name, request.format.encoding, account)
        if not is_ascii:
            data = text.encode(errors="replace")
        elif encoding != "utf-8":  # such as UTF-16 without a byte-order mark
            data = data.decode(encoding, errors="replace").encode(errors="replace")
        return cls(data, encoding, name, request.format.separator, length)

    @property
    def start(self) -> str:
        return self.data[:_CHUNK].decode(errors="ignore")

    @cached_property
    def separator(self) -> str:
        return self.given_separator or _separator(self.start)

    @cached_property
    def _delimiter(self) -> str:
        """Arrow takes one byte."""
        return self.separator if self.separator.isascii() else "\x1f"

    @cached_property
    def _data(self) -> bytes:
        data = self.data
        if self._delimiter != self.separator:
            data = data.replace(self.separator.encode(), self._delimiter.encode())
        if self._delimiter == " " or (self._has_quotes and b' "' in data):
            return _without_padding(data.decode(), self._delimiter).encode()
        return data

    @cached_property
    def _has_quotes(self) -> bool:
        return b'"' in self.data

    @property
    def _ends_a_line(self) -> bool:
        return self.data.endswith((b"\n", b"\r"))

    @property
    def description(self) -> str:
        encoding = "Windows-1252 (it is not UTF-8)" if self.encoding == "cp1252" else self.encoding.upper()
        return f"text in {encoding}, separated by {SEPARATORS.get(self.separator, repr(self.separator))}"

    def _lines(self) -> Iterator[str]:
        return io.TextIOWrapper(io.BytesIO(self._data), "utf-8", newline="")

    def are_empty(self, lines: np.ndarray) -> np.ndarray:
        """Tell which of these lines have not even a separator."""
        empty = [number for number, line in enumerate(self._lines(), 1) if not line.strip(" \r\n")]
        return np.isin(lines, empty)

    def _unclosed(self, line: int) -> InputError:
        return InputError(f"{self.name}, line {line}: a quotation mark is never closed. Check the marks there.")

    def _check_quotes(self, spans: Iterable[tuple[int, int]]) -> None:
        """Refuse a record of several lines that is not quoted properly: a stray mark would swallow other rows."""
        lines = list(self._lines())
        for first, last in spans:
            try:
                list(csv.reader(lines[first - 1 : last], delimiter=self._delimiter, strict=True))
            except csv.Error:
                raise self._unclosed(first) from None

    def records(self) -> Iterator[Record]:
        """One by one, which suits the first few."""
        reader = csv.reader(self._lines(), delimiter=self._delimiter)
        line = 0
        try:
            for fields in reader:
                line = reader.line_num
                yield line, fields
        except csv.Error:
            raise self._unclosed(line + 1) from None

    def _parse(self, data: pa.Buffer, width: int, irregular: dict[int, str] | None = None) -> pa.Table:
        """Only on one thread can Arrow number the irregular records. Without a place for them, one is an error."""

        def set_aside(row: pa.csv.InvalidRow) -> str:
            if irregular is None:
                return "error"
            irregular[row.number - 1] = row.text
            return "skip"

        names = list(map(str, range(width)))
        block = max(_CHUNK, 4096 * width) if irregular is None else 4 * _LONGEST_LINE
        parsing = {"newlines_in_values": self._has_quotes, "ignore_empty_lines": False}
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(use_threads=irregular is None, block_size=block, column_names=names),
            pa.csv.ParseOptions(delimiter=self._delimiter, invalid_row_handler=set_aside, **parsing),
            pa.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, pa.large_string())),
        )

    def body(self, after: int, width: int) -> Body:
        """All records after this line."""
        data = pa.py_buffer(self._data)[sum(len(line.encode()) for line in islice(self._lines(), after)) :]
        with suppress(pa.ArrowInvalid):
            rows = self._parse(data, width)
            is_a_line_each = len(rows) == self.length - after + (not self._ends_a_line)
            if is_a_line_each and not rows[-1][-1].as_py().endswith(("\n", "\r")):
                return Body(rows, after + 1 + np.arange(len(rows)), [])
        return self._irregular_body(data, after, width)

    def _irregular_body(self, data: pa.Buffer, after: int, width: int) -> Body:
        """A blank line is put at each end. Only a quotation that is never closed swallows the last."""
        end = b"\r\n" if not len(data) or self._ends_a_line else b"\r\n\r\n"
        others: dict[int, str] = {}
        rows = self._parse(pa.py_buffer(b"".join([b"\r\n", data, end])), width, others)
        regular = np.ones(len(rows) + len(others), bool)
        regular[list(others)] = False
        heights = np.ones(len(regular), np.int64)
        if self._has_quotes:
            breaks = r"\r\n?|\n"
            heights[regular] += sum(pc.count_substring_regex(column, breaks).to_numpy() for column in rows.columns)
            heights[~regular] += np.array([len(re.findall(breaks, text)) for text in others.values()], np.int64)
        lines = after - 1 + np.cumsum(heights)
        if not regular[-1] or rows[-1][-1].as_py():
            raise self._unclosed(lines[-2] + 1)
        if (heights > 1).any():
            self._check_quotes(zip((lines - heights + 1)[heights > 1], lines[heights > 1], strict=True))
        try:
            fields = list(csv.reader(others.values(), delimiter=self._delimiter))
        except csv.Error:
            raise self._unclosed(lines[max(others, key=lambda at: len(others[at])) - 1] + 1) from None
        return Body(rows[1:-1], lines[regular][1:-1], list(zip(lines[~regular].tolist(), fields, strict=True)))
