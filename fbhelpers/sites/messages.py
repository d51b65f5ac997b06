"""The messages of a study. The coordinator sends the sites' public keys and then totals, and never a question."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.errors import InputError
from fbhelpers.version import __version__

_PROTOCOL = 4  # raise it with any change to the messages, the tallies or the analyses' questions
VERSION = f"{__version__} (protocol {_PROTOCOL}.{RELEASE_VERSION})"
HELLO, RELEASED = "hello", "released"
Message = dict[str, Any]
DECLINED: Message = {"declined": True}  # a site's reply to any message, once it has closed the study
# A 64-bit integer takes up to 22 bytes of JSON, so this holds three million. The second moments have 245,350 at most.
MAX_MESSAGE_BYTES = 64 * 2**20


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Greeting(_Strict):
    """A site's reply to HELLO: its key for the masks, and which of the `earlier` studies it has finished.

    The signature is of that key and of the roster: the sites that take part.
    """

    mask_key: str
    signature: str
    earlier: list[str]


class Instruction(_Strict):
    """A message from the coordinator.

    Attributes:
        fbhelpers, study: The coordinator's version, and the fingerprint of its study file.
        step: HELLO, the number of the next sums, or RELEASED after the last.
        terms: With HELLO, the coordinator's study file, so that a site can say where its own differs.
        earlier: With HELLO, the finished studies that this one could be compared with.
        without: With HELLO, the study's sites that the others are asked to do without.
        greetings: With the first step of each roster, the greetings of its sites.
        total: With each other step, the totals of the step before it, end to end.
        transcript: The coordinator's hash of the study so far, which must equal the site's own.
    """

    fbhelpers: str
    study: str
    step: int | Literal["hello", "released"]
    terms: dict[str, Any] = {}
    earlier: list[str] = []
    without: list[str] = []
    greetings: dict[str, Greeting] = {}
    total: Annotated[list[Annotated[int, Field(ge=-(2**63), lt=2**63)]], Field(fail_fast=True)] = []
    transcript: str = ""


class Answer(_Strict):
    """A site's part of a sum, noised and masked."""

    masked: Annotated[list[Annotated[int, Field(ge=0, lt=2**64)]], Field(fail_fast=True)]


def digest(value: Any) -> str:
    """Return the SHA-256 of a JSON value. A number that is not finite raises ValueError."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, allow_nan=False).encode()).hexdigest()


def _strict_json(message: Message) -> bytes:
    """Encode a message. A number that is not finite, or text that is not Unicode, raises ValueError."""
    return json.dumps(message, allow_nan=False, ensure_ascii=False).encode()


def to_bytes(message: Message) -> bytes:
    """Encode a message, unless it is too large for the other party to read."""
    content = _strict_json(message)
    if len(content) > MAX_MESSAGE_BYTES:
        raise InputError(
            f"A message of this study takes {len(content):,} bytes, and the limit is {MAX_MESSAGE_BYTES:,}. "
            "Agree a study with fewer columns or levels."
        )
    return content


def from_bytes(content: bytes) -> Message | None:
    """Decode a message. Return None for anything but a JSON object that `to_bytes` could encode."""
    try:
        message = json.loads(content.decode())
        _strict_json(message)
    except (ValueError, RecursionError):
        return None
    if not isinstance(message, dict):
        return None
    return message
