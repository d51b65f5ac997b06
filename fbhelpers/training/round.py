"""One round in one process. Training, valuation, drift and the audit all go through it."""

from collections.abc import Sequence

import numpy as np

from fbhelpers.training.client import Client, ClientState, client_step
from fbhelpers.training.messages import Reply
from fbhelpers.training.server import Server


def run_round(server: Server, present: Sequence[tuple[Client, ClientState]]) -> list[Reply]:
    """Send the server's message to the clients that are present, and their replies to the server."""
    message = server.message()
    replies = [client_step(client, state, message) for client, state in present]
    server.step(replies, lambda: np.array([client.loss(message.model) for client, _ in present]))
    return replies
