"""The lower bound on ε that one run's guesses prove (Steinke, Nasr and Jagielski, 2023)."""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from fbhelpers.metrics.intervals import ALPHA


def p_value(canaries: int, guesses: int, right: int, epsilon: float, delta: float) -> float:
    """Return an upper bound on the probability of this many right guesses, if training is (ε, δ)-DP."""
    chance = expit(epsilon)
    steps = np.arange(1, right + 1)
    just_below = np.cumsum(binom.pmf(right - steps, guesses, chance)) / steps
    return float(binom.sf(right - 1, guesses, chance) + 2 * canaries * delta * just_below.max(initial=0))


def lower_bound(canaries: int, guesses: int, right: int, delta: float, alpha: float = ALPHA) -> float:
    """Find the largest ε that the guesses refute at the significance level `alpha`, or 0 if they refute none.

    Each of the `canaries` was included with probability ½. Of the attacker's `guesses`, so many were `right`.
    """

    def excess(epsilon: float) -> float:
        return p_value(canaries, guesses, right, epsilon, delta) - alpha

    if excess(0.0) >= 0:
        return 0.0
    return float(brentq(excess, 0.0, 30.0, xtol=1e-6))
