"""Finished work on disk: one file each, written whole or not at all, with no pickles.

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
Record = TypeVar("Record")
_ABANDONED_SECONDS = 3600
_ENTRY_NAME = re.compile(r"[0-9a-f]{32}\.(npz|partial)")
_OPEN_TO_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, NotImplementedError, RuntimeError)


def _close_to_others(path: str | Path, mode: int) -> None:
    """Take away all access but the owner's, which stays as it is, so that a read-only store stays read-only."""
    if mode & _OPEN_TO_OTHERS:
        Path(path).chmod(stat.S_IMODE(mode) & ~_OPEN_TO_OTHERS)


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

    def get(self, key: str, kind: type[Record]) -> Record | None:
        """The stored record. None if there is none, or if the entry is damaged and must be computed again."""
        try:
            with self.path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                about = json.loads(entry["about"].tobytes())
                if about["format"] <= FORMAT_VERSION:
                    plain = {
                        name: tuple(one) if isinstance(one, list) else one
                        for name, one in about.items()
                        if name != "format"
                    }
                    return kind(**plain, **{name: entry[name] for name in entry if name != "about"})
        except (OSError, *_DAMAGE):
            return None
        raise InputError(
            f"{self.path(key)} has store format {about['format']}, and this version of fbhelpers reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fbhelpers, or set FBHELPERS_CACHE to another folder."
        )

    def put(self, key: str, record: object) -> None:
        arrays: dict[str, Any] = {name: value for name, value in vars(record).items() if isinstance(value, np.ndarray)}
        about = {"format": FORMAT_VERSION} | {name: value for name, value in vars(record).items() if name not in arrays}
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
        """Fail now, not after the first cell has trained; and clear away what killed runs have left."""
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
        """The entries, and what interrupted writes have left. Nothing else in the folder is the store's."""
        return [path for path in self.folder.glob("*.*") if _ENTRY_NAME.fullmatch(path.name)]

    def describe(self) -> str:
        facts = []
        for path in self.files():
            with suppress(FileNotFoundError):  # another run may be at work
                facts.append((path.stat(), path.suffix == ".npz"))
        if not facts:
            return f"The result store {self.folder} is empty."
        days = sorted(f"{datetime.fromtimestamp(status.st_mtime):%Y-%m-%d %H:%M}" for status, _ in facts)
        return (
            f"The result store {self.folder} holds {counted(sum(whole for _, whole in facts), 'result')} in "
            f"{sum(status.st_size for status, _ in facts) / 1e6:,.1f} MB, from {days[0]} to {days[-1]}."
        )

    def clear(self) -> int:
        """Delete every entry. Returns how many there were."""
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
