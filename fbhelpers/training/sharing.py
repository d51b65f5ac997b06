"""Shared noise: each client adds a share of the noise, and the server sees only a secure sum."""

from collections.abc import Sequence

import numpy as np

from fbhelpers.errors import InputError, counted
from fbhelpers.privacy.sums import Summer, plain_sum
from fbhelpers.training.messages import Reply


def honest_clients(honest: int | None, clients: int) -> int:
    """Return how many clients' shares add up to the whole noise. By default it is all but one."""
    if honest is not None and honest > clients:
        raise InputError(
            f"honest={honest} is more than the {counted(clients, 'client')} that take part. Give 1 to {clients}, or "
            "leave it out for all but one."
        )
    return max(clients - 1, 1) if honest is None else honest


def sum_replies(replies: Sequence[Reply], parties: int, add: Summer = plain_sum) -> Reply:
    """Combine the replies into their weighted mean. Refuse a sum that lacks a client's share of the noise."""
    if len(replies) < parties:
        raise InputError(
            f"Only {len(replies)} of {parties} clients replied, so their sum has too little noise to open."
        )
    sent = np.ones((len(replies), len(replies[0].update) + 1))  # each client's update, and last its weight
    sent[:, :-1] = [reply.update for reply in replies]
    sent *= np.array([reply.rows for reply in replies])[:, None]
    total = add(sent)
    return Reply(total[:-1] / total[-1], round(total[-1]))


def against(noise: str, honest: int, clients: int) -> str:
    """Describe the adversary, in words that complete the sentence "ε holds against …"."""
    if noise == "server":
        return "all but the server, which adds the noise"
    if clients == 1:
        return "anyone but the one client that holds the rows"
    if noise == "local" or honest == 1:
        return "the server and all other clients together"
    dishonest = clients - honest
    if dishonest == 0:
        return "the server alone, given a secure sum"
    allies = counted(dishonest, "client") if dishonest > 1 else "one client"
    return f"the server together with any {allies}, given a secure sum"
