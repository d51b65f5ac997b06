"""The messages of a study. The coordinator sends the sites' public keys and then totals, and never a question."""

import hashlib
import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.version import __version__

_PROTOCOL = 3  # raise it with any change to the messages, the tallies or the analyses' questions
VERSION = f"{__version__} (protocol {_PROTOCOL}.{RELEASE_VERSION})"
HELLO, RELEASED = "hello", "released"
Message = dict[str, Any]


class _Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)


class Greeting(_Strict):
    """A site's reply to HELLO: its signed key for the masks, and which of the `earlier` studies it has finished."""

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
        greetings: With the first sum, every site's greeting.
        total: With each later step, the totals of the step before it, end to end.
        transcript: The coordinator's hash of the study so far, which must equal the site's own.
    """

    fbhelpers: str
    study: str
    step: int | Literal["hello", "released"]
    terms: dict[str, Any] = {}
    earlier: list[str] = []
    greetings: dict[str, Greeting] = {}
    total: Annotated[list[Annotated[int, Field(ge=-(2**63), lt=2**63)]], Field(fail_fast=True)] = []
    transcript: str = ""


class Answer(_Strict):
    """A site's part of a sum, noised and masked."""

    masked: Annotated[list[Annotated[int, Field(ge=0, lt=2**64)]], Field(fail_fast=True)]


def digest(value: Any) -> str:
    """Return the SHA-256 of a JSON value. A number that is not finite raises ValueError."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, allow_nan=False).encode()).hexdigest()
