"""The randomness of local training. Both engines take theirs from here, so one seed gives both the same run."""

import math
from typing import NamedTuple

import numpy as np

from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.streams import stream_seed, stream_words
from fbhelpers.training.bits import exponential, seeded
from fbhelpers.training.compiling import compiled


def poisson_batches(seed: np.ndarray, rows: int, rate: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Put each row in each step's batch independently with probability `rate`.

    Batch s is `members[edges[s]:edges[s+1]]`. The gaps between members are drawn from a geometric distribution, so the
    cost grows with the rows drawn, not with steps × rows.
    """
    mean_gap = -1 / math.log1p(-rate) if rate < 1 else 0.0
    expected = rows * rate * steps
    members = np.empty(int(expected + 3 * expected**0.5) + 1, np.int32)
    edges = np.zeros(steps + 1, np.int64)
    while True:
        filled = _fill_batches(seed, mean_gap, rows, members, edges)
        if filled >= 0:
            return members[:filled], edges
        members = np.empty(2 * len(members), np.int32)


@compiled
def _fill_batches(seed: np.ndarray, mean_gap: float, rows: int, members: np.ndarray, edges: np.ndarray) -> int:
    """Fill `members` and `edges`. Return the number of members, or −1 if they do not fit."""
    state = seeded(seed, np.empty(10, np.uint32))
    filled = 0
    gap = 0.0
    for step in range(1, len(edges)):
        row = -1
        while True:
            if mean_gap:
                gap, state = exponential(state)
            row += 1 + int(gap * mean_gap)
            if row >= rows:
                break
            if filled == len(members):
                return -1
            members[np.uintp(filled)] = row
            filled += 1
        edges[step] = filled
    return filled


class Draws(NamedTuple):
    """One client's batches for one round, and the state in which its noise generator starts."""

    members: np.ndarray
    edges: np.ndarray
    noise: np.ndarray

    @classmethod
    def make(cls, plan: PrivacyPlan, seed: int, client: object, round_: int) -> "Draws":
        batch_seed = stream_seed(seed, "batches", client, round_)
        members, edges = poisson_batches(batch_seed, plan.rows, plan.sample_rate, plan.steps_per_round)
        return cls(members, edges, stream_words(seed, "noise", client, round_))

    @property
    def steps(self) -> int:
        return len(self.edges) - 1
