"""One round in one process. Training, valuation, drift and the audit all go through it."""

from collections.abc import Sequence

import numpy as np

from fbhelpers.privacy.sums import Summer, plain_sum
from fbhelpers.training.client import Client, ClientState, client_step
from fbhelpers.training.messages import Reply
from fbhelpers.training.server import Server
from fbhelpers.training.sharing import sum_replies


def run_round(server: Server, present: Sequence[tuple[Client, ClientState]], add: Summer = plain_sum) -> list[Reply]:
    """Send the server's message to the clients that are present, and their replies to the server.

    Under shared noise the server gets only the sum of the replies, which `add` computes.
    """
    message = server.message()
    all_draws = [client.draws(message.round) for client, _ in present]  # a little faster than between the steps
    replies = []
    for (client, state), draws in zip(present, all_draws, strict=True):
        replies.append(client_step(client, state, message, draws))
    seen = [sum_replies(replies, server.parties, add)] if server.parties else replies
    server.step(seen, lambda: np.array([client.loss(message.model) for client, _ in present]))
    return replies
