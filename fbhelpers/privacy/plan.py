"""One client's plan for a whole run, and the ledger of what it has really done."""

import math
from dataclasses import dataclass

from fbhelpers.privacy.accounting import calibrate, epsilon_spent


@dataclass(frozen=True)
class PrivacyPlan:
    """The one source of a client's sampler, clip, noise, divisor and reported ε, so that they cannot disagree.

    Without privacy the batches are drawn in the same way, the clip is infinite and there is no noise.
    """

    rows: int
    sample_rate: float
    steps_per_round: int
    rounds: int
    clip: float
    noise_multiplier: float
    delta: float

    @classmethod
    def make(
        cls, rows: int, *, epsilon: float | None, delta: float, rounds: int, batch_size: int, epochs: int, clip: float
    ) -> "PrivacyPlan":
        """Plan `rounds` rounds of `epochs` epochs. An epoch is ⌈rows / batch_size⌉ steps and expects each row once."""
        per_epoch = -(-rows // batch_size)
        rate, per_round = (1 / per_epoch if rows else 0.0), per_epoch * epochs
        if epsilon is None:
            return cls(rows, rate, per_round, rounds, math.inf, 0.0, 0.0)
        noise = calibrate(epsilon, delta, rate, per_round * rounds) if rows else 0.0
        return cls(rows, rate, per_round, rounds, clip, noise, delta)

    @property
    def private(self) -> bool:
        return math.isfinite(self.clip)

    @property
    def steps(self) -> int:
        return self.steps_per_round * self.rounds

    @property
    def expected_batch_size(self) -> float:
        """The divisor of the noised sum. The size of the batch that was drawn would leak."""
        return self.rows * self.sample_rate

    @property
    def noise_deviation(self) -> float:
        return self.noise_multiplier * self.clip if self.private else 0.0

    def epsilon_after(self, steps: int) -> float:
        if steps == 0:
            return 0.0
        return epsilon_spent(self.noise_multiplier, self.sample_rate, steps, self.delta) if self.private else math.inf


@dataclass
class Ledger:
    """Counts one client's steps over the whole run. Its ε comes from that count, not from the target."""

    plan: PrivacyPlan
    steps: int = 0

    def charge(self, steps: int) -> None:
        if self.steps + steps > self.plan.steps:
            raise RuntimeError(f"{self.steps + steps:,} steps would overspend a plan for {self.plan.steps:,}.")
        self.steps += steps

    @property
    def epsilon(self) -> float:
        return self.plan.epsilon_after(self.steps)
