"""The randomness of local training. Both engines take theirs from here, so one seed gives both the same run."""

from dataclasses import dataclass

import numpy as np
from numba import njit

from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.streams import stream


@njit(cache=True)
def poisson_batches(rng: np.random.Generator, rows: int, rate: float, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Put each row in each step's batch independently with chance `rate`. Batch s is `members[edges[s]:edges[s+1]]`.

    Walks the steps × rows grid in geometric gaps, so the cost follows the rows drawn, not the size of the grid.
    """
    members = np.empty(int(rows * rate * steps * 1.1) + rows, np.int32)
    edges = np.zeros(steps + 1, np.int64)
    mean_gap = -1 / np.log1p(-rate) if rate < 1 else 0.0
    filled = 0
    for step in range(steps):
        if filled + rows > len(members):
            members = np.concatenate((members, members))
        filled = _draw_batch(rng, rows, mean_gap, members, filled)
        edges[step + 1] = filled
    return members[:filled], edges


@njit(cache=True)
def _draw_batch(rng: np.random.Generator, rows: int, mean_gap: float, members: np.ndarray, filled: int) -> int:
    row = int(rng.standard_exponential() * mean_gap)
    while row < rows:
        members[filled] = row
        filled += 1
        row += 1 + int(rng.standard_exponential() * mean_gap)
    return filled


@dataclass(frozen=True)
class Draws:
    """One client's batches for one round, and the stream from which each step takes a standard normal per weight."""

    members: np.ndarray
    edges: np.ndarray
    noise: np.random.Generator

    @classmethod
    def make(cls, plan: PrivacyPlan, seed: int, client: object, round_: int) -> "Draws":
        rng = stream(seed, "batches", client, round_)
        members, edges = poisson_batches(rng, plan.rows, plan.sample_rate, plan.steps_per_round)
        return cls(members, edges, stream(seed, "noise", client, round_))

    @property
    def steps(self) -> int:
        return len(self.edges) - 1
