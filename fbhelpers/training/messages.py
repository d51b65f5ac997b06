"""All that travels between the server and a client in a round."""

from typing import NamedTuple

import numpy as np


class Message(NamedTuple):
    """From the server: the round's number, from 1, and the global model."""

    round: int
    model: np.ndarray


class Reply(NamedTuple):
    """From a client: its model minus the global one, and its number of training rows."""

    update: np.ndarray
    rows: int
