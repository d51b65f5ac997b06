"""Finished work on disk: one file each, written whole or not at all, with no pickles.

An entry is a dataclass as an .npz archive: its arrays, and `about`, JSON with the format version and the other fields.
"""

import json
import os
import re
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
from fbhelpers.folders import store_folder

FORMAT_VERSION = 1
Record = TypeVar("Record")
_ABANDONED_SECONDS = 3600
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class Store:
    folder: Path = field(default_factory=store_folder)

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
            self.folder.mkdir(parents=True, exist_ok=True)
            try:
                with partial.open("xb") as file:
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
            self.folder.mkdir(parents=True, exist_ok=True)
            probe.touch()
            probe.unlink()
            for path in self.folder.glob(f"{'[0-9a-f]' * 32}.partial"):
                with suppress(FileNotFoundError):
                    if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                        path.unlink()
        except OSError as error:
            raise self._unwritable(error) from error

    def files(self) -> list[Path]:
        """The entries, and what interrupted writes have left. Nothing else in the folder is the store's."""
        return [path for path in self.folder.glob("*.*") if re.fullmatch(r"[0-9a-f]{32}\.(npz|partial)", path.name)]

    def describe(self) -> str:
        facts = []
        for path in self.files():
            with suppress(FileNotFoundError):  # another run may be at work
                facts.append((path.stat(), path.suffix == ".npz"))
        if not facts:
            return f"The result store {self.folder} is empty."
        days = sorted(f"{datetime.fromtimestamp(stat.st_mtime):%Y-%m-%d %H:%M}" for stat, _ in facts)
        return (
            f"The result store {self.folder} holds {counted(sum(whole for _, whole in facts), 'result')} in "
            f"{sum(stat.st_size for stat, _ in facts) / 1e6:,.1f} MB, from {days[0]} to {days[-1]}."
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
