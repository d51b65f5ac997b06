from dataclasses import replace

import numpy as np
import pytest
from scipy import optimize, stats

import fbhelpers as fb
from fbhelpers.analyses.audit import lower_bound
from fbhelpers.analyses.audit.canaries import RECIPE, Audit, run_audit
from fbhelpers.privacy.plan import Ledger, PrivacyPlan
from fbhelpers.training.fused.engine import FusedEngine
from fbhelpers.training.opacus_engine import OpacusEngine

TRAINERS = {
    "fused": replace(RECIPE, engine="fused"),
    "opacus": replace(RECIPE, engine="opacus"),
    "hidden layer": replace(RECIPE, hidden=(8,)),
    "remedies": replace(RECIPE, class_weights=True, clipping="global-adapt"),
    "shared": replace(RECIPE, noise="shared", honest=3),
    "client": replace(RECIPE, unit="client", participation=0.5, rounds=6),
}


def audit(trainer, epsilon=1.0, **settings):
    return run_audit(Audit(epsilon, recipe=TRAINERS[trainer], canaries=1000, **settings))


def test_the_bound_matches_the_paper_s_examples():
    assert lower_bound(100, 100, 75, 0) == pytest.approx(0.702, abs=5e-4)
    assert lower_bound(1000, 100, 75, 1e-4) == pytest.approx(0.673, abs=5e-4)
    assert lower_bound(100, 100, 0, 1e-5) == lower_bound(100, 100, 55, 1e-5) == 0


def test_against_randomised_response_the_bound_errs_one_time_in_twenty_at_most():
    too_high = [right for right in range(201) if lower_bound(200, 200, right, 0) > 1]
    assert 0.03 < stats.binom.pmf(too_high, 200, np.e / (1 + np.e)).sum() <= 0.05


@pytest.mark.parametrize("trainer", TRAINERS)
def test_correct_training_stays_under_its_claim_and_the_audit_still_sees_something(trainer):
    low, high = audit(trainer, 1.0), audit(trainer, 8.0)
    assert low.bound < low.claimed <= 1
    assert 0.5 < high.bound < high.claimed <= 8


def no_clipping(monkeypatch):
    """The same noise, on gradients that are never clipped."""
    for engine in (FusedEngine, OpacusEngine):

        def train(self, brief, held, plan, draws, bound, kept=None, real=engine.train):
            if plan.private:
                plan, bound = replace(plan, clip=1e6, noise_multiplier=plan.noise_deviation / 1e6), 1e6
            return real(self, brief, held, plan, draws, bound, kept)

        monkeypatch.setattr(engine, "train", train)


def a_tenth_of_the_noise(monkeypatch):
    real = PrivacyPlan.noise_deviation.fget
    monkeypatch.setattr(PrivacyPlan, "noise_deviation", property(lambda plan: real(plan) / 10))


def a_new_ledger_each_round(monkeypatch):
    real = PrivacyPlan.calibrated
    monkeypatch.setattr(
        PrivacyPlan, "calibrated", lambda plan, e: replace(real(replace(plan, rounds=1), e), rounds=plan.rounds)
    )
    monkeypatch.setattr(Ledger, "charge", lambda ledger, steps: setattr(ledger, "steps", steps))


@pytest.mark.parametrize("trainer", ["fused", "opacus"])
@pytest.mark.parametrize("break_it", [no_clipping, a_tenth_of_the_noise, a_new_ledger_each_round])
def test_a_broken_trainer_is_caught(monkeypatch, trainer, break_it):
    break_it(monkeypatch)
    found = audit(trainer)
    assert 0.99 <= found.claimed <= 1 < found.bound


def test_a_server_that_adds_a_tenth_of_the_noise_is_caught(monkeypatch):
    a_tenth_of_the_noise(monkeypatch)
    found = audit("client")
    assert found.claimed <= 1 < found.bound


def test_clients_that_share_the_noise_among_more_than_there_are_are_caught(monkeypatch):
    monkeypatch.setattr("fbhelpers.training.simulation.honest_clients", lambda *_: 200)
    found = audit("shared")
    assert found.claimed <= 1 < found.bound


def test_the_unit_person_hides_eight_rows_where_the_unit_record_does_not():
    record, person = (
        run_audit(Audit(1.0, recipe=replace(RECIPE, unit=unit), canaries=1000, copies=8))
        for unit in ("record", "person")
    )
    assert person.bound < person.claimed <= 1 < record.bound


def test_the_audit_s_power_is_measured_on_trainers_with_too_little_noise():
    trainers = {"sound": {}, "broken": {"noise_scale": 0.1}}
    found = fb.audit.canary_test(trainers, [1], range(3), canaries=500, jobs=1)
    assert found.groupby("trainer")["refuted"].agg(list).to_dict() == {"sound": [False] * 3, "broken": [True] * 3}
    assert found["guesses"].tolist() == [50] * 6


@pytest.mark.parametrize(
    ("trainers", "epsilons", "cause"),
    [
        ({"t": {"nose_scale": 0.5}}, [1], "noise_scale"),
        ({"t": {"noise_scale": 2}}, [1], "at most 1"),
        ({"t": {"copies": 0}}, [1], "copies"),
        ({"t": {"unit": "client", "noise_scale": 0.5}}, [1], "the server adds it"),
        ({"t": {"model": "cnn"}}, [1], "dense"),
        ({"noise": "shared"}, [1], "name: settings"),
        ({"t": {}}, [None], "nothing to audit"),
    ],
)
def test_an_audit_that_would_mean_nothing_is_refused(trainers, epsilons, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.audit.canary_test(trainers, epsilons)


def test_duplicates_have_the_epsilon_of_a_gaussian_with_that_many_times_the_sensitivity():
    def delta(epsilon, mu):
        return stats.norm.cdf(mu / 2 - epsilon / mu) - np.exp(epsilon) * stats.norm.cdf(-mu / 2 - epsilon / mu) - 1e-5

    found = run_audit(Audit(1.0, recipe=replace(RECIPE, batch_size=None, rounds=3), canaries=1000, copies=6))
    mu = optimize.brentq(lambda mu: delta(found.claimed, mu), 0.01, 5)
    assert found.per_person == pytest.approx(optimize.brentq(delta, 0, 50, args=(6 * mu,)), rel=0.005)
    assert found.claimed < found.bound < found.per_person
