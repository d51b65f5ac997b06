"""By default, `fb.compare` scores the model that a study across sites gives."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from decision import simulated_frame, simulated_sites
from scipy.special import softmax
from scipy.stats import binomtest

import fbhelpers as fb
from fbhelpers.analyses.compare import simulated_study
from fbhelpers.analyses.compare.arms import Arms
from fbhelpers.analyses.release.release import predictor_of, run_release, sites_of
from fbhelpers.data.limits import LIMITS
from fbhelpers.sites.drafting import StudyParameters, draft
from fbhelpers.sites.tallies import model_study

ONCE = {"folds": 2, "repeats": 1, "jobs": 1, "progress": False, "details": True}


def sites():
    return simulated_sites(np.ones((4, 3)), 150, np.random.default_rng(0))


@pytest.mark.parametrize("settings", [{}, {"noise": "local"}, {"honest": 2, "class_weights": True}])
def test_the_federated_model_is_that_of_a_drafted_study_with_as_much_noise(settings, monkeypatch):
    """In place of noise, every total is moved by one standard deviation of it."""

    def moved(scale):
        return lambda exact, deviation: exact + round(scale * deviation)

    frame = simulated_frame(np.ones((4, 3)), 500, np.random.default_rng(0))
    frame["part"] = np.where(frame.index % 5, "train", "test")
    table = fb.load(frame, target="ill", client="site", split="part")
    is_test = (frame["part"] == "test").to_numpy()
    monkeypatch.setattr(simulated_study, "simulated_noise", lambda rng: moved(1))
    found = fb.compare(table, [5.0], **ONCE, **settings)

    study = model_study(draft(table, StudyParameters.of({"epsilon": 5.0, **settings})))
    study = replace(study, schema=table.schema)
    model = predictor_of(study, run_release(study, sites_of(table, study, moved(1 / 2), ~is_test)))
    risks = softmax(found.logits["federated", 5.0][0], axis=1)
    np.testing.assert_allclose(risks, model.probabilities(frame[is_test]), atol=2e-3)
    assert np.ptp(risks[:, 1]) > 0.5
    assert found.model == "The federated model is the one that a study across sites would give."


@pytest.mark.parametrize(
    ("settings", "because"),
    [({"recipe": "tuned", "rounds": 5}, "a recipe was chosen"), ({"rounds": 5}, "a study has no setting 'rounds'")],
)
def test_another_model_is_said_to_be_no_study_s(settings, because):
    found = fb.compare(sites(), **ONCE, **settings)
    assert f"no study's, because {because}" in found.model
    assert found.recipes[1.0].rounds == 5


def test_a_scenario_s_feature_noise_is_not_left_out():
    assert fb.compare(fb.federate(sites(), "feature-noise", clients=3), **ONCE).no_study


@pytest.mark.parametrize(
    ("given", "taken"),
    [
        ({"rounds": 7, "noise": "local"}, {"noise": "local"}),
        ({"rounds": 7, "clip": 2}, {"recipe": "tuned", "rounds": 7}),
        ({"rounds": 7, "recipe": "thesis"}, {"recipe": "thesis", "rounds": 7}),
    ],
)
def test_the_workbook_s_pace_does_not_replace_a_study_s_model(given, taken):
    settings = fb.Parameters.of(given).comparing
    assert {name: settings[name] for name in ("recipe", "rounds", "noise") if name in settings} == taken


def test_observed_over_expected_shows_a_site_s_own_level_and_personalising_mends_it():
    rng = np.random.default_rng(0)
    frame = simulated_frame(np.ones((4, 3)), 600, rng)
    frame["ill"] &= (frame["site"] > 0) | (rng.random(len(frame)) < 0.6)
    found = fb.compare(fb.load(frame, target="ill", client="site", positive=True), [10], **ONCE)
    ratios = found.observed_expected.query("client == '0'").set_index("arm")
    expected = softmax(found.logits["federated", 10][0, :600], axis=1)[:, 1].mean()
    ill = frame["ill"][:600].sum()
    shares = pd.Series([ill / 600, *binomtest(int(ill), 600).proportion_ci()])
    assert ratios.loc["federated", ["value", "low", "high"]].tolist() == pytest.approx(list(shares / expected), 1e-5)
    assert ratios.loc["federated", "high"] < 0.85
    assert ratios.loc["personalised", "value"] == pytest.approx(1, abs=0.03)


def test_a_table_that_would_take_too_much_memory_is_refused(monkeypatch):
    monkeypatch.setitem(LIMITS, "rows × inputs to compare", 1_000)
    monkeypatch.setattr(Arms, "__call__", None)
    with pytest.raises(fb.InputError, match=r"18,000 rows × inputs to compare .* Use a sample"):
        fb.compare(sites(), **ONCE)
