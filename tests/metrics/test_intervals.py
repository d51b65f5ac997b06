import numpy as np
import pytest
from scipy.stats import binom, binomtest

from fbhelpers.metrics import gaps
from fbhelpers.metrics.intervals import class_f1, rate, weighted

N = 28


def covered(estimate, truth):
    defined = ~np.isnan(estimate.value)
    return ((estimate.low <= truth + 1e-12) & (truth - 1e-12 <= estimate.high))[defined].mean()


def population(prevalence, recall, specificity):
    return np.array([[specificity, 1 - specificity], [1 - recall, recall]]) * [[1 - prevalence], [prevalence]]


POPULATIONS = [
    *(
        population(p, *quality)
        for p in (0.07, 0.25, 0.5)
        for quality in [(0.3, 0.99), (0.6, 0.92), (0.5, 0.5), (0.97, 0.97)]
    ),
    (np.eye(7) * 14 + 1) / (7 * 14 + 49),
]


@pytest.mark.parametrize("hits", [0, 1, 14, 28])
def test_rates_have_scipy_s_exact_interval(hits):
    assert rate(np.array(hits), np.array(N))[1:3] == pytest.approx(binomtest(hits, N).proportion_ci(method="exact"))


def test_rates_cover_at_every_true_value():
    hits = np.arange(N + 1)
    estimate = rate(hits, np.full(N + 1, N))
    for truth in np.linspace(0.001, 0.999, 200):
        assert binom.pmf(hits, N, truth)[(estimate.low <= truth) & (truth <= estimate.high)].sum() >= 0.95


@pytest.mark.parametrize("shares", POPULATIONS)
def test_precision_and_f1_cover_at_28_rows(shares):
    samples = np.random.default_rng(0).multinomial(N, shares.ravel(), 4000).reshape(-1, *shares.shape)
    for metric in ("precision", "f1"):
        estimate = weighted(samples, metric)
        assert covered(estimate, weighted(shares, metric).value) >= 0.93
        assert np.mean(estimate.high - estimate.low) < 0.5
    assert covered(class_f1(samples), class_f1(shares).value) >= 0.93


@pytest.mark.parametrize("truths", [[0.5, 0.5], [0.2, 0.8], [0.5] * 10, np.linspace(0.1, 0.9, 10)])
def test_gaps_and_the_worst_rate_cover_at_28_rows(truths):
    hits = np.random.default_rng(0).binomial(N, truths, (3000, len(truths)))
    n = np.full_like(hits, N)
    assert covered(gaps.gap(hits, n), np.ptp(truths)) >= 0.95
    assert covered(gaps.worst(hits, n), min(truths)) >= 0.95


def test_a_real_gap_is_told_from_zero():
    assert 0.25 < gaps.gap(np.array([600, 300]), np.array([1000, 1000])).low + 0.03 < 0.3
