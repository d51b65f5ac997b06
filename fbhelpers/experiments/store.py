"""The result store: one file for each result, written atomically and without pickles.

An entry is a dataclass as an .npz archive: its arrays, and `about`, JSON with the format version and the other fields.
Entries can reveal the data, so only their owner can read them.
"""

import json
import os
import re
import stat
import time
import uuid
import zipfile
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from fbhelpers.errors import InputError, counted
from fbhelpers.folders import PRIVATE_FILE, PRIVATE_FOLDER, create_private_file, has_other_uses, store_folder

FORMAT_VERSION = 1
Result = TypeVar("Result")
_ABANDONED_SECONDS = 3600
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(npz|partial)")
_OPEN_TO_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_DAMAGE_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, RuntimeError)


def _close_to_others(path: str | Path, mode: int) -> None:
    """Take away all access but the owner's, which stays as it is, so that a read-only store stays read-only."""
    if mode & _OPEN_TO_OTHERS:
        Path(path).chmod(stat.S_IMODE(mode) & ~_OPEN_TO_OTHERS)


def _json_fields(about: dict[str, Any]) -> dict[str, Any]:
    """Return the fields that an entry keeps as JSON. Tuples, which JSON turns into lists, are restored."""
    fields = {}
    for name, value in about.items():
        if name != "format":
            fields[name] = tuple(value) if isinstance(value, list) else value
    return fields


@dataclass(frozen=True)
class Store:
    folder: Path = field(default_factory=store_folder)

    def __post_init__(self) -> None:
        if os.name == "posix":
            with suppress(OSError):  # there is no store yet, or it cannot be listed or changed
                self._make_private()

    def _make_private(self) -> None:
        """Close this user's entries to other users, and the folder too if it serves nothing but this user's store.

        FBHELPERS_CACHE may name a folder that has other uses or other users, and they must keep their access to it.
        """
        user = os.geteuid()
        is_shared = has_other_uses(self.folder)
        for entry in list(os.scandir(self.folder)):
            if not _ENTRY_NAME.fullmatch(entry.name):
                is_shared = True
                continue
            with suppress(OSError):  # another run may have renamed it
                status = entry.stat(follow_symlinks=False)
                if status.st_uid == user and stat.S_ISREG(status.st_mode):
                    _close_to_others(entry.path, status.st_mode)
                else:
                    is_shared = True
        if not is_shared:
            _close_to_others(self.folder, self.folder.stat().st_mode)

    def _make_folder(self) -> None:
        if not self.folder.is_dir():
            self.folder.mkdir(PRIVATE_FOLDER, parents=True, exist_ok=True)
            with suppress(OSError):  # some file systems have no permissions
                self.folder.chmod(PRIVATE_FOLDER)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"

    def get(self, key: str, kind: type[Result]) -> Result | None:
        """Read a stored result. Return None if there is none, or if it is damaged and must be computed again."""
        try:
            with self.path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                about = json.loads(entry["about"].tobytes())
                if about["format"] <= FORMAT_VERSION:
                    arrays = {name: entry[name] for name in entry if name != "about"}
                    return kind(**_json_fields(about), **arrays)
        except (OSError, *_DAMAGE_ERRORS):
            return None
        raise InputError(
            f"{self.path(key)} has store format {about['format']}, and this version of fbhelpers reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fbhelpers, or set FBHELPERS_CACHE to another folder."
        )

    def put(self, key: str, result: object) -> None:
        arrays: dict[str, Any] = {name: value for name, value in vars(result).items() if isinstance(value, np.ndarray)}
        about = {"format": FORMAT_VERSION} | {name: value for name, value in vars(result).items() if name not in arrays}
        partial = self._partial_path()
        try:
            self._make_folder()
            try:
                with create_private_file(partial) as file:
                    np.savez_compressed(file, about=np.frombuffer(json.dumps(about).encode(), np.uint8), **arrays)
                    file.flush()
                    os.fsync(file.fileno())
                partial.replace(self.path(key))
            finally:
                partial.unlink(missing_ok=True)
        except OSError as error:
            raise self._unwritable(error) from error

    def check_writable(self) -> None:
        """Fail before any training if the store cannot be written to, and delete the partial files of killed runs."""
        probe = self._partial_path()
        try:
            self._make_folder()
            probe.touch(PRIVATE_FILE)
            probe.unlink()
            for path in self.folder.glob(f"{'[0-9a-f]' * 32}.partial"):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                        path.unlink()
        except OSError as error:
            raise self._unwritable(error) from error

    def files(self) -> list[Path]:
        """List the entries and the partial files of interrupted writes. No other file in the folder is the store's."""
        return [path for path in self.folder.glob("*.*") if _ENTRY_NAME.fullmatch(path.name)]

    def describe(self) -> str:
        results = 0
        size = 0
        times = []
        for path in self.files():
            with suppress(FileNotFoundError):  # another run may have renamed or deleted it
                status = path.stat()
                results += path.suffix == ".npz"
                size += status.st_size
                times.append(datetime.fromtimestamp(status.st_mtime))
        if not times:
            return f"The result store {self.folder} is empty."
        return (
            f"The result store {self.folder} holds {counted(results, 'result')} in {size / 1e6:,.1f} MB, "
            f"from {min(times):%Y-%m-%d %H:%M} to {max(times):%Y-%m-%d %H:%M}."
        )

    def clear(self) -> int:
        """Delete every entry, and return how many there were."""
        files = self.files()
        try:
            for path in files:
                path.unlink(missing_ok=True)
        except OSError as error:
            raise self._unwritable(error) from error
        return sum(path.suffix == ".npz" for path in files)

    def _partial_path(self) -> Path:
        return self.folder / f"{uuid.uuid4().hex}.partial"

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the result store {self.folder}: {error.strerror or error}. What it holds is kept. "
            "Make room there, or set FBHELPERS_CACHE to a folder that you can write to."
        )
