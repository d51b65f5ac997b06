"""One client's plan for a whole run, and the ledger of what it has really done."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fbhelpers.privacy.accounting import calibrate, epsilon_spent, gaussian_budget

# Shares of the squared Gaussian budget. A share of 0.05 raises the gradients' noise by under 3%.
_WEIGHTS_SHARE = 0.05
_THRESHOLDS_SHARE = 0.15
_CALIBRATION_SHARE = 0.1
_BOUND_SHARE = 0.05
_TRACE = 1e-9
_MOST_WEIGHT_RATIO = 10  # the noise, relative to the signal, grows with the ratio between the weights


def even_weights(noised: np.ndarray, deviation: float) -> tuple[np.ndarray, float]:
    """Return a weight for each label that balances its noised count, and the mean weight over the rows.

    `deviation` is the standard deviation of the counts' noise. A label whose count is lost in that noise gets the
    weight of the rarest label that is not.

    A weight is at most 1 and scales the clipped gradient, so the clip still bounds a row. If it were applied before
    clipping, the clip would undo most of it.
    """
    seen = noised > 2 * deviation
    if not seen.any():
        return np.ones(len(noised)), 1.0
    rarest = max(noised[seen].min(), noised.max() / _MOST_WEIGHT_RATIO)
    weights = rarest / np.where(seen, np.maximum(noised, rarest), rarest)
    return weights, float(np.average(weights[seen], weights=noised[seen]))


@dataclass(frozen=True)
class PrivacyPlan:
    """The one source of a client's sampler, clip, noise, divisor and reported ε, so that they cannot disagree.

    Without privacy the batches are drawn in the same way, the clip is infinite and there is no noise. Under
    client-level DP the server has a plan too, whose rows are the clients and whose steps are the rounds. Under the unit
    `person`, its rows are people.

    Each noise level here is the one that the accountant uses. Under shared noise, that is the noise in the sum over
    `honest` clients, and one client adds 1 / `honest` of its variance.
    """

    rows: int
    sample_rate: float
    steps_per_round: int
    rounds: int
    clip: float
    noise_multiplier: float
    delta: float
    weights_noise: float = 0.0
    thresholds_noise: float = 0.0
    calibration_noise: float = 0.0
    adaptive: bool = False
    honest: int = 1
    weights: tuple[float, ...] | None = None
    mean_weight: float = 1.0
    statistic_noise: float = 0.0  # of one release that costs what a fusion rule's statistics of all rounds do

    @classmethod
    def make(
        cls,
        rows: int,
        *,
        epsilon: float | None,
        delta: float,
        rounds: int,
        batches: int,
        steps_per_round: int,
        clip: float,
        weights: bool = False,
        thresholds: bool = False,
        calibration: bool = False,
        adaptive: bool = False,
        statistic_share: float = 0.0,
    ) -> "PrivacyPlan":
        """Plan `rounds` rounds of steps that each expect one in `batches` of the rows.

        The budget also pays for the noised counts behind `weights`, `thresholds`, `calibration` and an `adaptive`
        clipping bound, and `statistic_share` of it for a fusion rule's statistic in every round.
        """
        plan = cls(rows, 0.0, 0, rounds, clip=math.inf, noise_multiplier=0.0, delta=0.0)
        if rows:
            plan = replace(plan, sample_rate=1 / batches, steps_per_round=steps_per_round)
        if epsilon is None:
            return plan
        plan = replace(plan, clip=clip, delta=delta)
        if not plan.steps:
            return plan
        whole_budget_noise = 1 / gaussian_budget(epsilon, delta)

        def noise_for(share: float) -> float:
            return whole_budget_noise / math.sqrt(share) if share else 0.0

        return replace(
            plan,
            weights_noise=noise_for(weights * _WEIGHTS_SHARE),
            thresholds_noise=noise_for(thresholds * _THRESHOLDS_SHARE),
            calibration_noise=noise_for(calibration * _CALIBRATION_SHARE),
            adaptive=adaptive,
            statistic_noise=noise_for(statistic_share),
        ).calibrated(epsilon)

    def calibrated(self, epsilon: float) -> "PrivacyPlan":
        noise = calibrate(epsilon, self.delta, self.sample_rate, self.steps, self.count_noise)
        return replace(self, noise_multiplier=noise)

    def without_noise(self) -> "PrivacyPlan":
        """Reduce every noise to a trace. Whatever needs noise to be switched on, such as an adaptive clip, stays on."""
        noises = ("noise_multiplier", "weights_noise", "thresholds_noise", "calibration_noise", "statistic_noise")
        traces: dict[str, Any] = {name: _TRACE for name in noises if getattr(self, name)}
        return replace(self, **traces)

    def noised(self, counts: np.ndarray, deviation: float, rng: np.random.Generator) -> np.ndarray:
        if self.private and not deviation:
            raise RuntimeError("This plan has no budget for these counts.")
        return counts + rng.normal(0, deviation / math.sqrt(self.honest), counts.shape)

    def weighted(self, noised: np.ndarray, deviation: float) -> "PrivacyPlan":
        weights, mean = even_weights(noised, deviation)
        return replace(self, weights=tuple(weights.tolist()), mean_weight=mean)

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
    def count_noise(self) -> float:
        """The noise of the one Gaussian release that costs what all the counts do together."""
        noises = (self.weights_noise, self.thresholds_noise, self.calibration_noise, self.statistic_noise)
        precision = sum(noise**-2 for noise in noises if noise)
        return precision**-0.5 if precision else 0.0

    @property
    def round_statistic_noise(self) -> float:
        return self.statistic_noise * math.sqrt(self.rounds)

    @property
    def noise_deviation(self) -> float:
        """The standard deviation of the noise that this client adds to a step's sum of gradients."""
        if not self.private:
            return 0.0
        share = (1 - _BOUND_SHARE * self.adaptive) * self.honest
        return self.noise_multiplier * self.clip / math.sqrt(share)

    @property
    def bound_noise(self) -> float:
        """The standard deviation of the noise on a step's count of gradients above the bound.

        The count shares the gradients' batch, so the two are one mechanism, of multiplier (σ_g⁻² + σ_count⁻²)^−½.
        It steers this client's own bound and is never summed, so its noise is never shared.
        """
        return self.noise_multiplier / math.sqrt(_BOUND_SHARE) if self.adaptive else 0.0

    def epsilon_after(self, steps: int) -> float:
        if steps == 0:
            return 0.0
        if self.noise_multiplier > _TRACE:
            return epsilon_spent(self.noise_multiplier, self.sample_rate, steps, self.delta, self.count_noise)
        return math.inf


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
