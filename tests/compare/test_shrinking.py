"""The estimate of a party's gain that also draws on the other parties'."""

import numpy as np
import pytest
from decision import simulated_sites
from scipy.stats import multivariate_normal

import fbhelpers as fb
from fbhelpers.analyses.compare import shrinking
from fbhelpers.analyses.compare.shrinking import shrunk

RARER = np.geomspace(10, 1_000, 30)
ERRORS = 0.25 / RARER**0.5


def with_intervals(values, errors):
    return np.column_stack([values, values - 1.959964 * errors, values + 1.959964 * errors])


def test_it_is_the_posterior_of_a_gaussian_mixture():
    values = np.random.default_rng(0).normal(0.2 / RARER**0.5, 1.3 * ERRORS)
    design = np.column_stack([np.ones(30), RARER**-0.5]) * shrinking._PRIOR
    means, variances, likelihoods = [], [], []
    for spread in shrinking._SPREADS:
        prior = design @ design.T + np.diag(ERRORS**2 * spread**2 / np.median(ERRORS**2))
        marginal = prior + np.diag(ERRORS**2)
        means.append(prior @ np.linalg.solve(marginal, values))
        variances.append(np.diag(prior - prior @ np.linalg.solve(marginal, prior)))
        likelihoods.append(multivariate_normal(cov=marginal).pdf(values))
    mean = np.average(means, 0, likelihoods)
    deviation = np.average(variances + (means - mean) ** 2, 0, likelihoods) ** 0.5
    np.testing.assert_allclose(shrunk(values, ERRORS**2, RARER, 0.0), with_intervals(mean, deviation), atol=1e-6)


@pytest.mark.parametrize("spread", [0, 0.01, 0.05])
def test_its_intervals_cover_the_truth_and_are_narrower(spread):
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(60):
        truth = rng.normal(0.2 / RARER**0.5, spread)
        _, low, high = shrunk(rng.normal(truth, ERRORS), ERRORS**2, RARER, 0.0).T
        covered.append((low < truth) & (truth < high))
        assert np.mean(high - low) < np.mean(2 * 1.96 * ERRORS)
    assert np.mean(covered) > 0.9


def test_an_error_that_all_parties_share_does_not_average_out():
    _, low, high = shrunk(0.2 / RARER**0.5, ERRORS**2, RARER, 0.02**2).T
    assert (high - low).min() > 2 * 0.02 * 1.7


def test_a_site_unlike_the_others_keeps_its_own_gain_and_the_others_are_told_to_join():
    rules = np.full((20, 12), 0.5) * np.where(np.arange(20), 1, -1)[:, None]
    table = simulated_sites(rules, 60, np.random.default_rng(0))
    parties = fb.compare(table, [5], repeats=1, jobs=1, details=True).decision(5).parties
    odd, others = parties.loc["0"], parties.drop("0")
    assert odd["value"] == odd["measured"]
    assert odd["verdict"] != "join"
    assert (others["verdict"] == "join").sum() > 2 * (others["measured_low"] > 0).sum()
