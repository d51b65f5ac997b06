"""The messages between the server and a client in a round."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Message(NamedTuple):
    """The server's message: the round, counted from 1, the global model, and what the fusion rule broadcasts."""

    round: int
    model: np.ndarray
    broadcast: Mapping[str, Any] = {}


class Reply(NamedTuple):
    """A client's reply: its local model minus the global one, and its number of training rows.

    `extra` and `statistic` are what the fusion rule asked for, and `noise` is the standard deviation of the noise on
    the statistic. In a sum of replies, `client` is None.
    """

    update: np.ndarray
    rows: int
    client: Hashable = None
    steps: int = 1
    extra: np.ndarray | None = None
    statistic: np.ndarray | None = None
    noise: float = 0.0
