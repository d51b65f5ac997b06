"""What the coordinator and the sites have in common: the coordinator's address, and the limits on a call."""

from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from fbhelpers.errors import InputError
from fbhelpers.sites.messages import MAX_MESSAGE_BYTES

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
