"""ε for the Poisson-subsampled Gaussian mechanism, and the noise that a target ε needs.

Neighbouring datasets differ by adding or removing one row. The accountant is dp-accounting's privacy loss
distribution with pessimistic rounding, so every ε is an upper bound whatever the grid.
"""

import math
from functools import lru_cache, reduce
from numbers import Real
from typing import NamedTuple

from scipy.optimize import brentq
from scipy.special import log_ndtr, ndtr

from fbhelpers.errors import InputError, finite

MIN_EPSILON = 1e-3
MAX_EPSILON = 500.0
MIN_DELTA = 1e-10
MAX_DELTA = 0.1
TOLERANCE = 0.01  # calibration ends between (1 − TOLERANCE) × target and the target


def check_epsilon(epsilon: object) -> float | None:
    if epsilon is None:
        return None
    if isinstance(epsilon, Real) and not isinstance(epsilon, bool) and MIN_EPSILON <= float(epsilon) <= MAX_EPSILON:
        return float(epsilon)
    nearest = ""
    if isinstance(epsilon, Real) and math.isfinite(epsilon):
        nearest = f" The nearest valid value is {min(max(float(epsilon), MIN_EPSILON), MAX_EPSILON):g}."
    raise InputError(
        f"epsilon (ε) must be a positive number from {MIN_EPSILON:g} to {MAX_EPSILON:g}, but is {epsilon!r}.{nearest} "
        "To train without privacy, use None (in a parameter: none)."
    )


def check_delta(delta: object) -> float:
    number = finite("delta (δ)", delta)
    if not MIN_DELTA <= number <= MAX_DELTA:
        raise InputError(
            f"delta (δ) must be from {MIN_DELTA:g} to {MAX_DELTA:g}, but is {delta!r}. "
            "Choose it well below 1 / rows; 1e-5 is usual."
        )
    return number


class Steps(NamedTuple):
    """Steps of DP-SGD. A `count_noise` other than 0 is that of one more Gaussian release, with a sensitivity of 1."""

    noise_multiplier: float
    sample_rate: float
    steps: int
    count_noise: float = 0.0

    @property
    def merged(self) -> "Steps":
        """Without sampling, Gaussian mechanisms compose into one."""
        if self.sample_rate < 1:
            return self
        return self._replace(noise_multiplier=self.noise_multiplier / math.sqrt(self.steps), steps=1)

    @property
    def grid(self) -> float:
        """A tenth of one step's typical loss, which overstates ε by about 0.1%.

        The floor bounds the time taken when rare large losses stretch the grid.
        """
        typical = self.sample_rate * math.sqrt(math.expm1(min(self.noise_multiplier**-2, 50)))
        reach = 10 / self.noise_multiplier + self.noise_multiplier**-2 / 2
        floor = math.log1p(self.sample_rate * math.expm1(min(reach, 500))) / 20_000
        return max(min(typical / 10, 0.02), floor)


@lru_cache(maxsize=2**16)
def epsilon_of_all(trainings: tuple[Steps, ...], delta: float) -> float:
    """Return the ε that these trainings on the same rows spend together. Each has a step or more."""
    from dp_accounting.pld.privacy_loss_distribution import from_gaussian_mechanism

    merged = [training.merged for training in trainings]
    grid = {"value_discretization_interval": min(training.grid for training in merged), "use_connect_dots": True}
    losses = []
    for noise_multiplier, sample_rate, steps, count_noise in merged:
        loss = from_gaussian_mechanism(noise_multiplier, sampling_prob=sample_rate, **grid)
        losses.append(loss.self_compose(steps) if steps > 1 else loss)
        if count_noise:
            losses.append(from_gaussian_mechanism(count_noise, **grid))
    return max(0.0, float(reduce(lambda total, loss: total.compose(loss), losses).get_epsilon_for_delta(delta)))


def epsilon_spent(
    noise_multiplier: float, sample_rate: float, steps: int, delta: float, count_noise: float = 0.0
) -> float:
    """Return the ε of one training's `Steps`."""
    return epsilon_of_all((Steps(noise_multiplier, sample_rate, steps, count_noise),), delta) if steps else 0.0


@lru_cache(maxsize=2**10)
def gaussian_budget(epsilon: float, delta: float) -> float:
    """Return the μ of Gaussian DP: one Gaussian release with noise 1 / μ spends exactly (ε, δ).

    Under composition, the squares of μ add up.
    """

    def excess(mu: float) -> float:
        return ndtr(mu / 2 - epsilon / mu) - math.exp(epsilon + log_ndtr(-mu / 2 - epsilon / mu)) - delta

    return float(brentq(excess, 1e-6, 100))


def _first_guess(epsilon: float, delta: float, sample_rate: float, steps: int, count_noise: float) -> float:
    """Estimate the noise by the central limit theorem of Gaussian DP. The estimate is close, but no guarantee."""
    mu = gaussian_budget(epsilon, delta)
    if count_noise:
        mu = math.sqrt(mu**2 - count_noise**-2)
    if sample_rate == 1:
        return math.sqrt(steps) / mu
    return math.log1p((mu / sample_rate) ** 2 / steps) ** -0.5


@lru_cache(maxsize=2**16)
def calibrate(epsilon: float, delta: float, sample_rate: float, steps: int, count_noise: float = 0.0) -> float:
    """Find a noise multiplier that spends at most `epsilon`, and within 1% of it, over these steps."""
    aim = epsilon * (1 - TOLERANCE / 2)
    too_little = 0.0
    enough = math.inf
    noise = _first_guess(aim, delta, sample_rate, steps, count_noise)
    slope = -1.2
    previous: tuple[float, float] | None = None
    for _ in range(60):
        spent = epsilon_spent(noise, sample_rate, steps, delta, count_noise)
        if (1 - TOLERANCE) * epsilon <= spent <= epsilon:
            return noise
        if spent > epsilon:
            too_little = noise
        else:
            enough = noise
        # Take secant steps on log ε against log σ, which is nearly a line. Bisect when a step leaves the bracket.
        log_noise = math.log(noise)
        log_spent = math.log(min(max(spent, 1e-12), 1e12))
        if previous is not None and log_noise != previous[0]:
            slope = min((log_spent - previous[1]) / (log_noise - previous[0]), -0.2)
        previous = log_noise, log_spent
        step = (math.log(aim) - log_spent) / slope
        noise *= math.exp(min(max(step, -0.7), 0.7))
        if not too_little < noise < enough:
            noise = math.sqrt(too_little * enough)
    if math.isinf(enough):
        raise InputError(f"No amount of noise reaches ε = {epsilon:g} at δ = {delta:g}. Use a larger ε or δ.")
    return enough
