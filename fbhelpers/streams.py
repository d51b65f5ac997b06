"""Random streams, each derived from (seed, purpose, client, round).

No stream depends on another having been drawn. Removing a client therefore changes nobody else's batches or noise,
and the number of workers changes no result.
"""

import hashlib
import secrets

import numpy as np

from fbhelpers.errors import whole


def resolve_seed(seed: int | None) -> int:
    """The seed itself, or 128 bits from the operating system for `None`."""
    return secrets.randbits(128) if seed is None else whole("seed", seed, 0)


def _digest(size: int, seed: int, purpose: str, client: object, round_: int) -> bytes:
    return hashlib.blake2b(repr((seed, purpose, str(client), round_)).encode(), digest_size=size).digest()


def stream_seed(seed: int, purpose: str, client: object = "", round_: int = 0) -> np.ndarray:
    return np.frombuffer(_digest(16, seed, purpose, client, round_), np.uint32)


def stream(seed: int, purpose: str, client: object = "", round_: int = 0) -> np.random.Generator:
    return np.random.Generator(np.random.SFC64(stream_seed(seed, purpose, client, round_)))


def stream_words(seed: int, purpose: str, client: object, round_: int) -> np.ndarray:
    """Four random 64-bit words: the state of a generator that runs in compiled code."""
    return np.frombuffer(_digest(32, seed, purpose, client, round_), "<u8").astype(np.uint64)
