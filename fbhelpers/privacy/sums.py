"""How the clients' arrays are added: by a `SecureSum`, or plainly."""

from collections.abc import Callable, Iterable

import numpy as np

Summer = Callable[[Iterable[np.ndarray]], np.ndarray]


def plain_sum(vectors: Iterable[np.ndarray]) -> np.ndarray:
    """Add the vectors without masks. The result is the same as that of a secure sum."""
    return np.sum(list(vectors), axis=0)
