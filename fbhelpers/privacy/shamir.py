"""Shamir's threshold shares: any `threshold` of them give the secret back, and fewer say nothing about it.

The cryptography library has none. A secret is cut into 16-bit pieces, and each is shared by a polynomial of its own
modulo 65,537, so that dealing and recovering are small matrix products.
"""

import os
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

PRIME = 65_537


@lru_cache(maxsize=4)
def _powers(holders: int, threshold: int) -> np.ndarray:
    """Return the powers of each holder's point. They are floats, which multiply faster and are exact at this size."""
    powers = np.ones((holders, threshold))
    for degree in range(1, threshold):
        powers[:, degree] = powers[:, degree - 1] * np.arange(1, holders + 1) % PRIME
    return powers


def deal(secret: bytes, holders: int, threshold: int) -> np.ndarray:
    """Split a secret into shares. Row `i` is the share of holder `i`: the polynomials' values at i + 1."""
    pieces = np.frombuffer(secret, "<u2")
    random = np.frombuffer(os.urandom(8 * len(pieces) * (threshold - 1)), np.uint64) % PRIME
    coefficients = np.vstack([pieces, random.reshape(-1, len(pieces))])
    return (_powers(holders, threshold) @ coefficients).astype(np.int64) % PRIME


@lru_cache(maxsize=4)
def _lagrange_weights(holders: tuple[int, ...]) -> np.ndarray:
    weights = []
    for holder in holders:
        top = bottom = 1
        for other in holders:
            if other != holder:
                top = top * (other + 1) % PRIME
                bottom = bottom * (other - holder) % PRIME
        weights.append(top * pow(bottom, -1, PRIME) % PRIME)
    return np.array(weights, np.int64)


def recover(holders: Sequence[int], shares: np.ndarray) -> bytes:
    return (_lagrange_weights(tuple(holders)) @ shares % PRIME).astype("<u2").tobytes()
