"""From a path or a DataFrame to a `Sheet`. A file's format is told from its first bytes, not from its name."""

import glob
import gzip
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

import pandas as pd
import pyarrow as pa

from fbhelpers.data.account import Account
from fbhelpers.data.limits import check_limit
from fbhelpers.data.matching import fold
from fbhelpers.data.reading.excel import WORKBOOK_ERRORS, check_unpacked_size, worksheets
from fbhelpers.data.reading.frames import from_frame
from fbhelpers.data.reading.layout import Source, holds_table, read_sheet
from fbhelpers.data.reading.parquet import read_parquet
from fbhelpers.data.reading.sheet import Request, Sheet
from fbhelpers.data.reading.statistics import EPOCHS, is_arff, read_arff, read_statistics, statistics_format
from fbhelpers.data.reading.text import Opener, Text
from fbhelpers.errors import InputError, listing, unknown

_DELIMITED = (".csv", ".tsv", ".tab", ".txt", ".data", ".dat")
_OF_STATISTICS = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt", ".arff")
SUFFIXES = (*_DELIMITED, ".gz", ".zip", ".xlsx", ".xlsm", ".xls", ".parquet", *_OF_STATISTICS)
UNPACKING_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)
_ABOUT_THE_DATA = re.compile(r"read ?me|notes?|about|info\w*|cover|code ?book|(data )?dictionary|legend|metadata")


def is_table(path: Path) -> bool:
    """Return whether a file in a folder is taken for a table."""
    return path.suffix.lower() in SUFFIXES and fold(path.stem) not in ("readme", "read me")


def visible_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))


def expand(path: Path) -> list[Path]:
    """List the file itself, the tables in a folder, or the files that match a pattern such as clinics/*.csv."""
    path = path.expanduser()
    if path.is_dir():
        return list(filter(is_table, visible_files(path)))
    if path.exists():
        return [path]
    return sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207


def _choose(parts: Mapping[str, Callable[[], Source]], path: Path, request: Request, account: Account) -> str:
    """Choose the sheet or archive member that is named, or else the only one that holds the table."""
    wanted = request.format.sheet
    named = [name for name in parts if wanted and fold(wanted) in (fold(name), fold(PurePosixPath(name).name))]
    if named:
        return named[0]
    if wanted and not request.every_row:  # new rows for a model may be in a sheet of another name
        raise unknown(f"sheet of {path.name}", wanted, parts)
    if not parts:
        raise InputError(f"{path.name} holds no CSV or other delimited text. Unpack it, and name the file inside.")
    fitting = list(parts) if len(parts) == 1 else [name for name, part in parts.items() if holds_table(part(), request)]
    fitting = [name for name in fitting if not _ABOUT_THE_DATA.fullmatch(fold(PurePosixPath(name).stem))] or fitting
    table = f"a table with the column {request.names[0]!r}" if request.names else "a table"
    if not fitting:
        raise InputError(f"In {path.name}, none of {listing(parts)} holds {table}. Choose with sheet.")
    if len(fitting) > 1:
        each = "" if request.every_row else f", or take each as a client with sheet={fitting!r}"
        raise InputError(f"In {path.name}, {listing(fitting)} each hold {table}. Choose one with sheet{each}.")
    others = [name for name in parts if name != fitting[0]]
    if others:
        account.steps.append(f"{path.name}: {listing(others)} left unread, since the table is in {fitting[0]!r}.")
    return fitting[0]


def _read_workbook(path: Path, request: Request, account: Account) -> Sheet:
    sheets = worksheets(path)
    chosen = _choose({title: partial(sheets.__getitem__, title) for title in sheets}, path, request, account)
    return read_sheet(sheets[chosen], request, account)


def _read_text(opener: Opener, name: str, request: Request, account: Account) -> Sheet:
    source = Text.of(opener, name, request, account)
    if is_arff(source.start):
        return from_frame(read_arff(source.data.decode(), name), name, request, account, "ARFF")
    return read_sheet(source, request, account)


def _read_archive(archive: zipfile.ZipFile, path: Path, request: Request, account: Account) -> Sheet:
    check_limit("unpacked bytes", sum(member.file_size for member in archive.infolist()), path.name)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path.name} has a password. Unpack it, and name the file inside.")
    if "xl/workbook.xml" in archive.namelist():
        check_unpacked_size(archive, path.name)
        return _read_workbook(path, request, account)
    members = {
        name: partial(Text.of, partial(archive.open, name), f"{path.name}/{name}", request, Account())
        for name in archive.namelist()
        if PurePosixPath(name).suffix.lower() in _DELIMITED and not PurePosixPath(name).name.startswith(".")
    }
    chosen = _choose(members, path, request, account)
    return _read_text(partial(archive.open, chosen), f"{path.name}/{PurePosixPath(chosen).name}", request, account)


def _read_statistics(path: Path, maker: str, reader: str, request: Request, account: Account) -> Sheet:
    encoding = request.format.encoding
    frame, labels = read_statistics(path, reader, None if (encoding or "").startswith("utf-16") else encoding)
    sheet = from_frame(frame, path.name, request, account, maker)
    columns = {
        name: replace(column, labels=labels.get(written, {}), epoch=EPOCHS.get(maker, column.epoch))
        for written, (name, column) in zip(frame, sheet.columns.items(), strict=True)
    }
    return replace(sheet, columns=columns)


def _read(path: Path, request: Request, account: Account) -> Sheet:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PAR1"):
        return from_frame(read_parquet(path), path.name, request, account, "Parquet")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path, request, account)
    if start.startswith(b"\x1f\x8b"):
        return _read_text(lambda: cast(IO[bytes], gzip.open(path)), path.name, request, account)
    check_limit("unpacked bytes", path.stat().st_size, path.name)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return _read_workbook(path, request, account)
    found = statistics_format(start)
    if found:
        return _read_statistics(path, *found, request, account)
    return _read_text(lambda: path.open("rb"), path.name, request, account)


def open_sheet(source: Path | pd.DataFrame, request: Request, account: Account, name: str = "the DataFrame") -> Sheet:
    """Read a file's table, or take a DataFrame's under this name."""
    if isinstance(source, pd.DataFrame):
        return from_frame(source, name, request, account, "given")
    try:
        return _read(source, request, account)
    except (*UNPACKING_ERRORS, *WORKBOOK_ERRORS, NotImplementedError, pa.ArrowException) as error:
        raise InputError(f"{source.name} is damaged or cut short ({error}). Copy or save it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None


def stem(path: Path) -> str:
    while path.suffix.lower() in SUFFIXES:  # as in north.csv.gz
        path = path.with_suffix("")
    return path.name
