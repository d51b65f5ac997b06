"""Where a regression starts, before any sum of its own: from marginal counts, as if the inputs had no effect."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from fbhelpers.analyses.release.rounding import rounded, rounded_up
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.families import Outcome, link, mean_of
from fbhelpers.analyses.statistics.formula import Terms
from fbhelpers.analyses.statistics.spread import Spread

# A bound is a typical person's largest value, times a slack, or for the score its root. Simulations set these.
_LEAST_SLACK = 1.4
_PEOPLE_FOR_SLACK = 32  # times the noise of the sums
_RIDGE = 0.4
_MOST_HAZARD = 1.5


def second_moments(terms: Terms, marginals: Mapping[str, np.ndarray | Spread]) -> np.ndarray:
    """Return the mean products of 1 and the inputs, if the columns were independent. A factor gives its counts."""
    inputs = [dict(parts) for parts in ((), *terms.inputs)]
    moments = np.ones((len(inputs), len(inputs)))
    for name, marginal in marginals.items():
        if isinstance(marginal, Spread):
            centre, scale = marginal.scaling
            values = (marginal.quantiles(*np.arange(1, 100, 2) / 100) - centre) / scale
            chances = np.ones(len(values))
            factors = np.array([values if name in parts else chances for parts in inputs])
        else:
            chances = marginal.clip(1)
            levels = np.arange(len(chances))
            factors = np.array([levels == parts.get(name, levels) for parts in inputs])
        moments *= factors * (chances / chances.sum()) @ factors.T
    return moments


@dataclass(frozen=True)
class Start:
    """What is known of a fit before its first step.

    Attributes:
        coefficients: The intercept of each period, and then 0 for each input.
        hessian: That of an average person.
        bounds: Those of a person's score and Hessian, once whitened. Exact sums have none.
        ridge: What whitening adds to the Hessian. Magnifying a rare level any more would only lower its rows' weight.
    """

    people: float
    coefficients: np.ndarray
    hessian: np.ndarray
    bounds: tuple[float, float] | None
    ridge: float

    @classmethod
    def of(cls, asker: Asker, outcome: Outcome, baseline: np.ndarray, deviation: float, moments: np.ndarray) -> "Start":
        """Take the totals of `Baseline` with their noise, and the inputs' `second_moments`."""
        least = max(deviation, 0.5)
        counts = np.maximum(baseline[:, 0], 2 * deviation + 1e-3) * outcome.is_used
        sums = np.clip(baseline[:, 1] + counts / 2, least, np.maximum(counts - least, least))
        exposure = counts[::-1].cumsum()[::-1] - (outcome.family == "hazards") * counts / 2
        low, high = outcome.ends
        means = low + (high - low) * sums / np.maximum(exposure, 2 * least)
        intercepts = link(outcome.family, means)
        slopes = mean_of(outcome.family, intercepts)[1] * outcome.is_used
        people = counts.sum() / asker.clustering.mean
        curvatures = slopes * exposure / people
        with_inputs = np.outer(curvatures, moments[0, 1:])
        hessian = np.block([[np.diag(curvatures), with_inputs], [with_inputs.T, curvatures.sum() * moments[1:, 1:]]])
        coefficients = rounded(np.append(intercepts, np.zeros(len(moments) - 1)))
        curvature = max(curvatures.sum(), 1e-9)
        if asker.is_exact:
            return cls(people, coefficients, hessian, None, 1e-3 * curvature)

        # The more people there are for the noise, the fewer are weighted down.
        noise = asker.deviation(1)
        width = len(hessian)
        slack = max(people / (_PEOPLE_FOR_SLACK * noise * width * max(noise, width**0.5)), _LEAST_SLACK)
        squared_norm = width * slack
        residual = np.abs(means[0] - outcome.ends).max()
        if outcome.family == "hazards":  # a survivor's residual is their cumulative hazard, which has no upper bound
            residual = max(slopes.sum(), min(math.sqrt(slack / _LEAST_SLACK), _MOST_HAZARD))
        rows = asker.clustering.design_effect
        score = residual * rows * math.sqrt(squared_norm / curvature)
        trace = 1.1 * rows * squared_norm * slopes.sum() / curvature
        bounds = rounded_up(max(score, 1e-3), 3), rounded_up(max(trace, 1e-3), 3)
        return cls(people, coefficients, hessian, bounds, _RIDGE * curvature / squared_norm)
