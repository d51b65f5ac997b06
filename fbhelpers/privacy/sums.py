"""How the clients' arrays are added: by a `SecureSum`, or plainly."""

from collections.abc import Callable, Iterable

import numpy as np

Summer = Callable[[Iterable[np.ndarray]], np.ndarray]


def plain_sum(vectors: Iterable[np.ndarray]) -> np.ndarray:
    """What a secure sum gives, without the masks."""
    return np.sum(list(vectors), axis=0)
