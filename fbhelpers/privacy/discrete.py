"""Exact discrete Gaussian noise on integers, and its accounting by zero-concentrated DP (zCDP).

A sum that one unit moves by Δ, with noise of deviation σ, costs ρ = Δ² / 2σ², and the ρ add up, also when each is
chosen from earlier answers. That holds for the sum of several clients' discrete Gaussians too (Kairouz, Liu and
Steinke, 2021) but for a term in exp(−π²σ²), which at the thousands of integers that σ spans here is below 10⁻³⁰⁰.
"""

import math
from functools import lru_cache

import numpy as np
from scipy.optimize import brentq, minimize_scalar


def add_discrete_gaussian(values: np.ndarray, deviation: float) -> np.ndarray:
    """Add noise to integers with OpenDP's exact sampler, whose cryptographic generator takes no seed.

    OpenDP does the adding, since its guarantee then holds even where a sum saturates 64 bits.
    """
    from opendp import domains, measurements, metrics, mod

    mod.enable_features("contrib")
    space = domains.vector_domain(domains.atom_domain(T="i64")), metrics.l2_distance(T="i64")
    return np.array(measurements.make_gaussian(*space, deviation)(values), np.int64)


def epsilon_of(rho: float, delta: float) -> float:
    """Convert ρ to ε by the bound of Canonne, Kamath and Steinke (2020), which holds at every order."""

    def at_order(log_excess: float) -> float:
        order = 1 + math.exp(log_excess)
        return order * rho + math.log1p(-1 / order) - math.log(delta * order) / (order - 1)

    return max(float(minimize_scalar(at_order, bounds=(-10, 20), method="bounded").fun), 0.0)


@lru_cache(maxsize=2**10)
def rho_for(epsilon: float, delta: float) -> float:
    """Find the ρ that spends just under this ε."""
    return math.exp(brentq(lambda log_rho: epsilon_of(math.exp(log_rho), delta) - epsilon * (1 - 1e-6), -40, 20))
