"""Shared noise: each client adds a share of the noise, and the server sees only a secure sum."""

from collections.abc import Sequence

import numpy as np

from fbhelpers.errors import InputError, counted
from fbhelpers.privacy.sums import Summer, plain_sum
from fbhelpers.training.messages import Reply


def honest_clients(honest: int | None, clients: int) -> int:
    """How many clients' shares make up the whole noise: all but one, unless the user says."""
    if honest is not None and honest > clients:
        raise InputError(
            f"honest={honest} is more than the {counted(clients, 'client')} that take part. Give 1 to {clients}, or "
            "leave it out for all but one."
        )
    return max(clients - 1, 1) if honest is None else honest


def summed(replies: Sequence[Reply], parties: int, add: Summer = plain_sum) -> Reply:
    """All replies as one. A sum that lacks a client's share of the noise is never opened."""
    if len(replies) < parties:
        raise InputError(
            f"Only {len(replies)} of {parties} clients replied, so their sum has too little noise to open."
        )
    total = add(np.append(reply.rows * reply.update.astype(float), reply.rows) for reply in replies)
    return Reply(total[:-1] / total[-1], round(total[-1]))


def against(noise: str, honest: int, clients: int) -> str:
    """Whom ε holds against, to follow "ε holds against"."""
    if noise == "server":
        return "all but the server, which adds the noise"
    if clients == 1:
        return "anyone but the one client that holds the rows"
    if noise == "local" or honest == 1:
        return "the server and all other clients together"
    others = clients - honest
    allies = f"together with any {counted(others, 'client') if others > 1 else 'one client'}" if others else "alone"
    return f"the server {allies}, given a secure sum"
