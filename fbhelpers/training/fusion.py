"""How the server turns the clients' models into the next global model."""

from collections.abc import Callable

import numpy as np


def fedavg(models: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weighted mean of the models, which are the rows of `models`."""
    return np.einsum("c,cp->p", weights / weights.sum(), models, dtype=np.float64).astype(np.float32)


RULES: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {"fedavg": fedavg}
