import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus.accountants import PRVAccountant
from scipy.stats import norm

import fbhelpers as fb
from fbhelpers.experiments.grid import THESIS_EPSILONS
from fbhelpers.privacy.accounting import calibrate, check_delta, check_epsilon, epsilon_spent
from fbhelpers.privacy.plan import Ledger
from fbhelpers.training.recipe import Recipe


def plan(rows, epsilon=1.0, rounds=500):
    return Recipe(rounds=rounds).plan(rows, epsilon, 1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("rows", [300, 2945, 10_000])
@pytest.mark.parametrize("target", THESIS_EPSILONS[1:])
def test_opacus_s_accountant_confirms_the_thesis_s_plans(target, rows):
    made = plan(rows, target)
    ours = made.epsilon_after(made.steps)
    assert 0.99 * target <= ours <= target
    second = PRVAccountant()
    second.history = [(made.noise_multiplier, made.sample_rate, made.steps)]
    error = 0.005 * target
    theirs = second.get_epsilon(1e-5, eps_error=error) - error  # it returns its estimate plus the error
    assert 0.95 * target <= theirs <= target
    assert theirs == pytest.approx(ours, rel=0.01)


@pytest.mark.parametrize("target", THESIS_EPSILONS[1:])
def test_a_full_batch_meets_the_gaussian_mechanism_s_closed_form(target):
    made = plan(40, target)
    mu = math.sqrt(made.steps) / made.noise_multiplier

    def delta(epsilon):  # Balle and Wang 2018, Theorem 8
        return norm.cdf(mu / 2 - epsilon / mu) - math.exp(epsilon + norm.logcdf(-mu / 2 - epsilon / mu))

    assert (made.sample_rate, made.expected_batch_size) == (1, 40)
    assert delta(made.epsilon_after(made.steps)) - 1e-14 <= 1e-5 < delta(0.98 * target)


@settings(max_examples=25)
@given(st.floats(-3, math.log10(499)), st.floats(-10, -3), st.integers(1, 300), st.integers(1, 500))
def test_calibration_lands_just_under_any_target(log_epsilon, log_delta, per_epoch, rounds):
    target, delta, rate, steps = 10**log_epsilon, 10**log_delta, 1 / per_epoch, per_epoch * rounds
    assert 0.95 * target <= epsilon_spent(calibrate(target, delta, rate, steps), rate, steps, delta) <= target


@given(st.integers(1, 30_000))
def test_an_epoch_expects_each_row_once(rows):
    made = plan(rows, None)
    assert made.steps_per_round * made.expected_batch_size == pytest.approx(rows)
    assert 0 < made.expected_batch_size <= 256 + 1e-9


def test_the_ledger_grows_with_the_steps_and_refuses_to_overspend():
    ledger, spent = Ledger(plan(2945, rounds=3)), []
    for _ in range(3):
        spent.append(ledger.epsilon)
        ledger.charge(12)
    assert 0 == spent[0] < spent[1] < spent[2] < ledger.epsilon <= 1
    with pytest.raises(RuntimeError, match="overspend"):
        ledger.charge(1)


@pytest.mark.parametrize("bad", [0, -1, math.nan, math.inf, 1e9, "1", True])
def test_bad_budgets_are_refused(bad):
    with pytest.raises(fb.InputError, match="epsilon"):
        check_epsilon(bad)
    with pytest.raises(fb.InputError, match="delta"):
        check_delta(bad)
