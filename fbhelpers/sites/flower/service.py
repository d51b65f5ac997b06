"""What the coordinator and the sites have in common: the coordinator's address, and a message as bytes."""

import json
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from fbhelpers.errors import InputError
from fbhelpers.sites.messages import Message

# A 64-bit integer takes up to 22 bytes of JSON, so this holds three million. The second moments have 80,200 at most.
MAX_MESSAGE_BYTES = 64 * 2**20
MAX_ENVELOPE_BYTES = 4096  # for Flower's fields around a message, and for a call that carries no message
MAX_BODY_BYTES = MAX_MESSAGE_BYTES + MAX_ENVELOPE_BYTES


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, text: str, option: str) -> "Address":
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        raise InputError(f"{option} must be HOST:PORT, such as 127.0.0.1:9092, but is {text!r}.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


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
