"""What a site or a coordinator keeps on disk of each study. A record is written whole, before it is acted on."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fbhelpers.errors import InputError
from fbhelpers.folders import PRIVATE_FILE, make_private_folder, write_whole
from fbhelpers.sites.messages import RELEASED, VERSION
from fbhelpers.sites.study_file import StudyFile

FORMAT = "fbhelpers study record"
FORMAT_VERSION = 2
STUDIES = "studies"
CLOSED = "closed"
Record = dict[str, Any]


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def write_record(path: Path, record: Record, private: bool = True) -> Record:
    """Write a record, and return it as it will be read."""
    text = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "time": now()} | record, allow_nan=False)
    write_whole(path, text, private)
    return json.loads(text)


def read_record(path: Path) -> Record:
    try:
        record = json.loads(path.read_bytes())
        if record["format"] == FORMAT and record["version"] <= FORMAT_VERSION:
            return record
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged. Restore it from a backup: the study cannot go on without it.") from None
    raise InputError(f"{path} is not a study record of version {FORMAT_VERSION} or below. Upgrade fbhelpers.")


@dataclass(frozen=True)
class Journal:
    """One party's records of one study: `start`, a step for each sum, and `released` or `closed` at the end."""

    folder: Path

    @classmethod
    def of(cls, party: Path, study: StudyFile) -> "Journal":
        """Open a party's journal of this study, which may still be empty."""
        journal = cls(party / STUDIES / study.fingerprint[:16])
        if "start" in journal and journal.study.fingerprint != study.fingerprint:
            raise InputError(f"{journal.folder} holds another study, whose fingerprint begins alike. Rename this one.")
        return journal

    @classmethod
    def all(cls, party: Path) -> list["Journal"]:
        """List a party's journals, the oldest first."""
        journals = [cls(path.parent) for path in party.glob(f"{STUDIES}/*/start.json")]
        return sorted(journals, key=lambda journal: journal["start"]["time"])

    def _path(self, name: str | int) -> Path:
        if isinstance(name, int):
            return self.folder / f"step-{name:02}.json"
        return self.folder / f"{name}.json"

    def __contains__(self, name: str | int) -> bool:
        return self._path(name).exists()

    def __getitem__(self, name: str | int) -> Record:
        return read_record(self._path(name))

    def write(self, name: str | int, record: Record) -> Record:
        if not self.folder.is_dir():
            make_private_folder(self.folder.parent)
            make_private_folder(self.folder)
        return write_record(self._path(name), record)

    def check_version(self) -> None:
        """Refuse to go on with a study that another version began, since its questions would differ."""
        if RELEASED not in self and self["start"].get("fbhelpers") != VERSION:
            raise InputError(
                f"The study {self.study.title} was begun with another version of fbhelpers. Give it a new name to "
                "start again. What it has spent still counts."
            )

    @property
    def study(self) -> StudyFile:
        return StudyFile.of(self["start"]["study"])

    @property
    def step_count(self) -> int:
        return len(list(self.folder.glob("step-*.json")))

    @property
    def steps(self) -> list[Record]:
        return [read_record(path) for path in sorted(self.folder.glob("step-*.json"))]


@contextmanager
def sole_use(party: Path) -> Iterator[None]:
    """Lock a party's folder, since two processes with one ledger could each spend what is left of it."""
    make_private_folder(party)
    lock = FileLock(party / "lock", timeout=2, mode=PRIVATE_FILE)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(f"Another fbhelpers is using {party}. Stop it, or wait for its study to end.") from None
    try:
        yield
    finally:
        lock.release()
