"""From a path to a `Sheet`. A file's format is told from its first bytes, not from its name."""

import glob
import gzip
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, cast

import numpy as np
import pandas as pd
import pyarrow as pa

from fbhelpers.data.account import Account
from fbhelpers.data.limits import check_limit, check_size
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.cells import as_arrow, is_text
from fbhelpers.data.reading.columns import with_plain_dtype
from fbhelpers.data.reading.excel import WORKBOOK_ERRORS, check_unpacked_size, worksheets
from fbhelpers.data.reading.layout import Sheet, Source, clean_name, holds_table, read_sheet
from fbhelpers.data.reading.parquet import read_parquet
from fbhelpers.data.reading.statistics import is_arff, read_arff, read_statistics, statistics_format
from fbhelpers.data.reading.text import Opener, Text
from fbhelpers.errors import InputError, counted, listing, unknown

_DELIMITED = (".csv", ".tsv", ".txt", ".data", ".dat")
_OF_STATISTICS = (".dta", ".sav", ".zsav", ".por", ".sas7bdat", ".xpt", ".arff")
SUFFIXES = (*_DELIMITED, ".gz", ".zip", ".xlsx", ".xls", ".parquet", *_OF_STATISTICS)
UNPACKING_ERRORS = (zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, EOFError)


def expand(path: Path) -> list[Path]:
    """The file itself, the tables in a folder, or the files that match a pattern such as clinics/*.csv."""
    path = path.expanduser()
    if path.is_dir():
        found = [
            one for one in path.iterdir() if one.suffix.lower() in SUFFIXES and not one.name.startswith((".", "~$"))
        ]
    else:
        found = [path] if path.exists() else [Path(one) for one in glob.glob(str(path))]  # noqa: PTH207
    return sorted(found)


def from_frame(frame: pd.DataFrame, name: str, options: Options, account: Account, form: str) -> Sheet:
    check_size(len(frame), frame.shape[1], name)
    if frame.empty:
        raise InputError(f"{name} is empty.")
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, parts)) for parts in frame.columns], axis=1)
    if options.columns is not None:
        if len(options.columns) != frame.shape[1]:
            raise InputError(f"columns names {len(options.columns)} columns, but {name} has {frame.shape[1]}.")
        frame = frame.set_axis(options.columns, axis=1)
    wanted = set(map(fold, options.roles)) - set(map(fold, frame.columns))
    if levels := [level for level in frame.index.names if level is not None and fold(level) in wanted]:
        frame = frame.reset_index(levels)
    if not frame.index.is_unique:
        frame = frame.reset_index(drop=True)
        account.steps.append(f"{name}: its index has repeats, so the rows are numbered anew.")
    account.steps.append(f"{name}: read as {form}, with {counted(len(frame), 'row')}.")
    plain = ((clean_name(column), with_plain_dtype(values)) for column, values in frame.items())
    columns = [(column, as_arrow(values) if is_text(values) else values) for column, values in plain]
    return Sheet(name, columns, frame.index, np.arange(len(frame)), unit="position")


def _choose(parts: Mapping[str, Callable[[], Source]], path: Path, options: Options, account: Account) -> str:
    """The sheet or archive member that is named, or else the only one that holds the table."""
    if options.sheet is not None:
        named = [name for name in parts if fold(options.sheet) in (fold(name), fold(PurePosixPath(name).name))]
        if not named:
            raise unknown(f"sheet of {path.name}", options.sheet, parts)
        return named[0]
    if not parts:
        raise InputError(f"{path.name} holds no CSV or other delimited text. Unpack it, and name the file inside.")
    fitting = list(parts) if len(parts) == 1 else [name for name, part in parts.items() if holds_table(part(), options)]
    if len(fitting) != 1:
        which = f"{listing(fitting)} each hold" if fitting else f"none of {listing(parts)} holds"
        raise InputError(f"In {path.name}, {which} a table with the target {options.target!r}. Choose with sheet.")
    if others := [name for name in parts if name != fitting[0]]:
        account.steps.append(f"{path.name}: {listing(others)} left unread, for lack of the target column.")
    return fitting[0]


def _read_workbook(path: Path, options: Options, account: Account) -> Sheet:
    sheets = worksheets(path)
    chosen = _choose({title: partial(sheets.__getitem__, title) for title in sheets}, path, options, account)
    return read_sheet(sheets[chosen], options, account)


def _read_text(opener: Opener, name: str, options: Options, account: Account) -> Sheet:
    source = Text.of(opener, name, options, account)
    if is_arff(source.text):
        return from_frame(read_arff(source.text, name), name, options, account, "ARFF")
    return read_sheet(source, options, account)


def _read_archive(archive: zipfile.ZipFile, path: Path, options: Options, account: Account) -> Sheet:
    check_limit("unpacked bytes", sum(member.file_size for member in archive.infolist()), path.name)
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise InputError(f"{path.name} has a password. Unpack it, and name the file inside.")
    if "xl/workbook.xml" in archive.namelist():
        check_unpacked_size(archive, path.name)
        return _read_workbook(path, options, account)
    members = {
        name: partial(Text.of, partial(archive.open, name), f"{path.name}/{name}", options, Account())
        for name in archive.namelist()
        if PurePosixPath(name).suffix.lower() in _DELIMITED and not PurePosixPath(name).name.startswith(".")
    }
    chosen = _choose(members, path, options, account)
    return _read_text(partial(archive.open, chosen), f"{path.name}/{PurePosixPath(chosen).name}", options, account)


def _read(path: Path, options: Options, account: Account) -> Sheet:
    with path.open("rb") as file:
        start = file.read(512)
    if start.startswith(b"PAR1"):
        return from_frame(read_parquet(path), path.name, options, account, "Parquet")
    if start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(path) as archive:
            return _read_archive(archive, path, options, account)
    if start.startswith(b"\x1f\x8b"):
        return _read_text(lambda: cast(IO[bytes], gzip.open(path)), path.name, options, account)
    check_limit("unpacked bytes", path.stat().st_size, path.name)
    if start.startswith(b"\xd0\xcf\x11\xe0"):
        return _read_workbook(path, options, account)
    if found := statistics_format(start):
        maker, reader = found
        return from_frame(read_statistics(path, reader, options, account), path.name, options, account, maker)
    return _read_text(lambda: path.open("rb"), path.name, options, account)


def read_file(path: Path, options: Options, account: Account) -> Sheet:
    try:
        return _read(path, options, account)
    except (*UNPACKING_ERRORS, *WORKBOOK_ERRORS, NotImplementedError, pa.ArrowException) as error:
        raise InputError(f"{path.name} is damaged or cut short ({error}). Copy or save it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None
