"""Carry a study's messages as sealed files, in a folder that the parties share or synchronise and do not trust.

A file's name, such as 3fa9c1d2-north-9b1e40-007-reply.sealed, has the study, the site, a serial number and a kind. The
name only says where to look. A file counts if it is whole and is signed as what its name says, so a copy is as good as
the original, and a file that is late or damaged is as if it had not come.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cryptography.hazmat.primitives.asymmetric.ec import EllipticCurvePrivateKey, EllipticCurvePublicKey

from fbhelpers.folders import make_folder, write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.messages import DECLINED, Message, digest, to_bytes
from fbhelpers.sites.records import Record, read_record, write_record
from fbhelpers.sites.sealing import MAX_SEALED_BYTES, decrypted, seal, signed_ciphertext
from fbhelpers.sites.study_file import StudyFile

_MESSAGE, _REPLY, _REFUSAL, _DECLINED = "message", "reply", "refusal", "declined"


class _Slot(NamedTuple):
    """A place for one file. A reply is tied to the message that it `answers`, by that message's hash."""

    site: str
    serial: int
    kind: str
    answers: str = ""


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class _Files:
    """One study's files in the folder, as one party sees them.

    They go by the study's name and coordinator, and not by its fingerprint, so that a site whose study file differs
    gets the first message and can say where.
    """

    def __init__(
        self, folder: Path, study: StudyFile, key: EllipticCurvePrivateKey, say: Callable[[str], None]
    ) -> None:
        make_folder(folder)
        self.folder = folder
        self._key = key
        self._say = say
        self._coordinator = keys.coordinator_public_key(study)
        self._sites = keys.public_keys(study)
        self.study_id = digest([study.name, self._coordinator.public_numbers().x])
        self._is_signed: dict[tuple[object, ...], bool] = {}

    def _prefix(self, site: str) -> str:
        """Keep to ASCII, which no archive or mail program changes."""
        readable = re.sub(r"[^a-z0-9]", "", site.lower())[:16] or "site"
        return f"{self.study_id[:8]}-{readable}-{digest(site)[:6]}-"

    def path(self, slot: _Slot) -> Path:
        return self.folder / f"{self._prefix(slot.site)}{slot.serial:03}-{slot.kind}.sealed"

    def _context(self, slot: _Slot) -> str:
        return json.dumps([self.study_id, *slot])

    def _sender(self, slot: _Slot) -> EllipticCurvePublicKey:
        return self._coordinator if slot.kind == _MESSAGE else self._sites[slot.site]

    def of_site(self, site: str) -> Iterator[tuple[int, str, Path]]:
        """Yield the serial number and the kind of each of a site's files, whatever was added around its name."""
        pattern = re.compile(rf"{self._prefix(site)}(\d{{3,9}})-({_MESSAGE}|{_REPLY}|{_REFUSAL}|{_DECLINED})")
        with suppress(OSError):  # a share may be away for a while
            for path in list(self.folder.iterdir()):
                found = pattern.search(path.name)
                if found and not path.name.startswith("."):  # such a file is still being written or copied
                    yield int(found[1]), found[2], path

    def _ciphertext(self, path: Path, slot: _Slot) -> bytes | None:
        with path.open("rb") as file:
            return signed_ciphertext(file.read(MAX_SEALED_BYTES), self._context(slot), self._sender(slot))

    def holds(self, path: Path, slot: _Slot) -> bool:
        """Return whether this is a whole file for the slot. It is read again only once it has changed."""
        with suppress(OSError):
            status = path.stat()
            state = path, slot, status.st_size, status.st_mtime_ns, status.st_ctime_ns
            if state not in self._is_signed:
                self._is_signed[state] = path.is_file() and self._ciphertext(path, slot) is not None
                if not self._is_signed[state]:
                    self._say(f"Passing over {path.name!r}, which is not whole yet, or is not what its name says.")
            return self._is_signed[state]
        return False

    def read(self, path: Path, slot: _Slot) -> bytes | None:
        with suppress(OSError):
            ciphertext = self._ciphertext(path, slot) if self.holds(path, slot) else None
            return ciphertext and decrypted(ciphertext, self._context(slot), self._key)
        return None

    def write(self, slot: _Slot, content: bytes) -> None:
        recipient = self._sites[slot.site] if slot.kind == _MESSAGE else self._coordinator
        write_whole(self.path(slot), seal(content, self._context(slot), self._key, recipient))


def _remove(path: Path) -> None:
    with suppress(OSError):  # a party may not be allowed to remove another's file
        path.unlink()


class FolderPost:
    """The coordinator's end. Its home keeps the last serial number, so that a restart offers the same files."""

    def __init__(self, folder: Path, study: StudyFile, home: Path, say: Callable[[str], None]) -> None:
        self._files = _Files(folder, study, keys.coordinator_key(home, study), say)
        self._last = keys.coordinator_folder(home) / f"exchange-{self._files.study_id[:16]}.json"
        self._names = study.names

    def send(self, content: bytes, sites: Collection[str]) -> None:
        self._content, self._hash = content, _hash(content)
        last: Record = read_record(self._last) if self._last.exists() else {"serial": 0, "message": ""}
        if last["message"] != self._hash:
            last = write_record(self._last, {"serial": last["serial"] + 1, "message": self._hash})
        self._serial = last["serial"]
        for site in sites:
            self._offer(site)
        for site in self._names:
            for serial, kind, path in self._files.of_site(site):
                if serial < self._serial and kind != _DECLINED:
                    _remove(path)

    def _offer(self, site: str) -> None:
        """Write the site's message, unless it is there and whole."""
        slot = _Slot(site, self._serial, _MESSAGE)
        if not self._files.holds(self._files.path(slot), slot):
            self._files.write(slot, self._content)

    def reply(self, site: str) -> bytes | None:
        """A refusal is taken out once it is read, and gives way to a reply, since the site may mend its cause."""
        found = list(self._files.of_site(site))
        slots = (_Slot(site, self._serial, kind, self._hash) for kind in (_REPLY, _REFUSAL))
        for slot in (*slots, _Slot(site, 0, _DECLINED)):
            for serial, kind, path in found:
                content = self._files.read(path, slot) if (serial, kind) == (slot.serial, slot.kind) else None
                if content is not None:
                    if kind == _REFUSAL:
                        _remove(path)
                    return content
        self._offer(site)
        return None


class FolderRoute:
    """A site's end. `sent` is the file of its reply to the newest message, once there is one."""

    def __init__(
        self, folder: Path, study: StudyFile, name: str, key: EllipticCurvePrivateKey, say: Callable[[str], None]
    ) -> None:
        self._files = _Files(folder, study, key, say)
        self._reply = _Slot(name, 0, _REPLY)
        self._content = b""
        self.sent: Path | None = None

    def receive(self) -> bytes | None:
        site = self._reply.site
        for serial, kind, path in sorted(self._files.of_site(site), reverse=True):
            if kind == _MESSAGE and serial > self._reply.serial:
                content = self._files.read(path, _Slot(site, serial, kind))
                if content is not None:
                    self._content = content
                    self._reply = _Slot(site, serial, _REPLY, _hash(content))
            if kind == _MESSAGE and serial == self._reply.serial and self._content:
                if not self._files.holds(self._files.path(self._reply), self._reply):
                    return self._content
                self.sent = self._files.path(self._reply)
                break
        return None

    def send(self, reply: Message) -> None:
        """Word that the site declines needs no message, and answers every one."""
        slot = self._reply._replace(kind=_REFUSAL if "refusal" in reply else _REPLY)
        if reply == DECLINED:
            slot = _Slot(slot.site, 0, _DECLINED)
        self._files.write(slot, to_bytes(reply))
        self.sent = self._files.path(slot)
