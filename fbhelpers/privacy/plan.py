"""One client's plan for a whole run, and the ledger of what it has really done."""

import math
from dataclasses import dataclass, replace

import numpy as np

from fbhelpers.privacy.accounting import calibrate, epsilon_spent, gaussian_budget

_COUNT_SHARE = 0.05  # of the squared Gaussian budget; it raises the gradients' noise by under 3%
_MOST_WEIGHT_RATIO = 10  # the noise, relative to the signal, grows with the ratio between the weights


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
    count_noise: float = 0.0
    class_weights: tuple[float, ...] | None = None
    mean_weight: float = 1.0

    @classmethod
    def make(
        cls,
        rows: int,
        *,
        epsilon: float | None,
        delta: float,
        rounds: int,
        batch_size: int,
        epochs: int,
        clip: float,
        counts: bool = False,
    ) -> "PrivacyPlan":
        """Plan `rounds` rounds of `epochs` epochs. An epoch is ⌈rows / batch_size⌉ steps and expects each row once.

        With `counts`, the budget also pays for the noised class counts that `weighted` takes.
        """
        per_epoch = -(-rows // batch_size)
        rate, per_round = (1 / per_epoch if rows else 0.0), per_epoch * epochs
        if epsilon is None:
            return cls(rows, rate, per_round, rounds, math.inf, 0.0, 0.0)
        count_noise = 1 / (gaussian_budget(epsilon, delta) * math.sqrt(_COUNT_SHARE)) if counts and rows else 0.0
        noise = calibrate(epsilon, delta, rate, per_round * rounds, count_noise) if rows else 0.0
        return cls(rows, rate, per_round, rounds, clip, noise, delta, count_noise)

    def weighted(self, counts: np.ndarray, rng: np.random.Generator) -> "PrivacyPlan":
        """The plan with class weights that even out these counts, which under DP are noised first.

        A weight is at most 1 and scales the clipped gradient, so the clip still bounds a row. Applied before clipping,
        the clip would undo most of it. A class that is lost in the noise gets the weight of the rarest that is not.
        """
        if self.private and self.rows and not self.count_noise:
            raise RuntimeError("This plan has no budget for class counts.")
        noised = counts + rng.normal(0, self.count_noise, len(counts))
        if not (seen := noised > 2 * self.count_noise).any():
            return self
        rarest = max(noised[seen].min(), noised.max() / _MOST_WEIGHT_RATIO)
        weights = rarest / np.where(seen, np.maximum(noised, rarest), rarest)
        mean = float(np.average(weights[seen], weights=noised[seen]))
        return replace(self, class_weights=tuple(weights.tolist()), mean_weight=mean)

    @property
    def private(self) -> bool:
        return math.isfinite(self.clip)

    @property
    def steps(self) -> int:
        return self.steps_per_round * self.rounds

    @property
    def expected_batch_size(self) -> float:
        return self.rows * self.sample_rate

    @property
    def divisor(self) -> float:
        """What the noised sum is divided by. The size or weight of the batch that was drawn would leak."""
        return self.expected_batch_size * self.mean_weight

    @property
    def noise_deviation(self) -> float:
        return self.noise_multiplier * self.clip if self.private else 0.0

    def epsilon_after(self, steps: int) -> float:
        if steps == 0:
            return 0.0
        return (
            epsilon_spent(self.noise_multiplier, self.sample_rate, steps, self.delta, self.count_noise)
            if self.private
            else math.inf
        )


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
