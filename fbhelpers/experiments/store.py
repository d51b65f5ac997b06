"""Finished cells on disk: one file each, written whole or not at all, with no pickles.

An entry is an .npz archive. Its `about` member is JSON with the format version and the outcome's other fields.
"""

import json
import os
import uuid
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from fbhelpers.errors import InputError
from fbhelpers.folders import store_folder
from fbhelpers.training.outcome import Outcome

FORMAT_VERSION = 1
_ARRAYS = ("weights", "rounds", "confusion", "loss", "ledgers")
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, TypeError, NotImplementedError, RuntimeError)


@dataclass(frozen=True)
class Store:
    folder: Path = field(default_factory=store_folder)

    def path(self, key: str) -> Path:
        return self.folder / f"{key}.npz"

    def get(self, key: str) -> Outcome | None:
        """The stored outcome. None if there is none, or if the entry is damaged and must be computed again."""
        try:
            with self.path(key).open("rb") as file, np.load(file, allow_pickle=False) as entry:
                about = json.loads(entry["about"].tobytes())
                if about["format"] <= FORMAT_VERSION:
                    return Outcome(
                        clients=tuple(about["clients"]),
                        guarantee=about["guarantee"],
                        diverged=about["diverged"],
                        **{name: entry[name] for name in _ARRAYS},
                    )
        except (OSError, *_DAMAGE):
            return None
        raise InputError(
            f"{self.path(key)} has store format {about['format']}, and this version of fbhelpers reads formats up to "
            f"{FORMAT_VERSION}. Upgrade fbhelpers, or set FBHELPERS_CACHE to another folder."
        )

    def put(self, key: str, outcome: Outcome) -> None:
        about = {
            "format": FORMAT_VERSION,
            "clients": outcome.clients,
            "guarantee": outcome.guarantee,
            "diverged": outcome.diverged,
        }
        arrays = {name: getattr(outcome, name) for name in _ARRAYS}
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
        """Fail now, not after the first cell has trained."""
        probe = self._partial_path()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            probe.touch()
            probe.unlink()
        except OSError as error:
            raise self._unwritable(error) from error

    def _partial_path(self) -> Path:
        return self.folder / f"{uuid.uuid4().hex}.partial"

    def _unwritable(self, error: OSError) -> InputError:
        return InputError(
            f"Cannot write to the result store {self.folder}: {error.strerror or error}. What it holds is kept. "
            "Make room there, or set FBHELPERS_CACHE to a folder that you can write to."
        )
