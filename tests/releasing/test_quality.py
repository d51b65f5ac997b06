"""How good a released model is on columns and targets that are hard under DP."""

import numpy as np
import pandas as pd
import pytest
from samples import load_declared
from scipy.special import expit
from sklearn.metrics import cohen_kappa_score, roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.release import shrinking
from fbhelpers.analyses.release.release import predictor_of, run_release, sites_of, study_of
from fbhelpers.analyses.release.site import simulated_noise

NEW = 3_000  # rows to score on


def released(frame, seed=0, epsilon=1.0):
    """Return a model of all but the last rows, and its risks for those."""
    table = load_declared(frame[:-NEW], target="y")
    study = study_of(table, epsilon)
    sites = sites_of(table, study, simulated_noise(np.random.default_rng(seed)))
    model = predictor_of(study, run_release(study, sites))
    return model, model.probabilities(frame[-NEW:]).iloc[:, 1]


def with_target(frame, logits, rng):
    return frame.assign(y=(rng.random(len(frame)) < expit(logits)).astype(int))


@pytest.mark.parametrize(
    "written",
    [
        lambda x: 51.5 + 0.01 * x,
        lambda x: -1e12 + 100 * x,
        lambda x: (2015 + 3 * x).round(),
        lambda x: pd.Timestamp("2024-03-01") + pd.to_timedelta((3 * x).round(), "D"),
    ],
    ids=["latitude", "near 1e12", "year", "two weeks"],
)
def test_a_column_whose_spread_is_small_beside_its_size_is_kept(written):
    rng = np.random.default_rng(0)
    x, other = rng.normal(size=(2, 5_000 + NEW))
    logits = 2 * x + 0.5 * other
    frame = with_target(pd.DataFrame({"x": written(x), "other": other}), logits, rng)
    actual = frame["y"][-NEW:]
    assert roc_auc_score(actual, released(frame)[1]) > roc_auc_score(actual, logits[-NEW:]) - 0.02


@pytest.mark.slow
def test_each_of_300_declared_levels_gets_an_input(tmp_path):
    rng = np.random.default_rng(0)
    level = rng.integers(300, size=50_000 + NEW)
    logits = rng.normal(0, 2, 300)[level]
    frame = with_target(pd.DataFrame({"ward": [f"ward {number}" for number in level]}), logits, rng)
    model, risks = released(frame)
    actual = frame["y"][-NEW:]
    assert roc_auc_score(actual, risks) > roc_auc_score(actual, logits[-NEW:]) - 0.02
    model.save(tmp_path / "model.json")
    again = fb.Predictor.load(tmp_path / "model.json").probabilities(frame[-NEW:]).iloc[:, 1]
    np.testing.assert_allclose(again, risks)


@pytest.mark.parametrize(("rows", "share", "epsilon"), [(5_000, 0.006, 1.0), (600, 0.4, 1.0), (600, 0.4, 100.0)])
def test_a_model_of_nothing_shrinks_to_the_base_rate_and_says_so(rows, share, epsilon):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(rows + NEW, 10))).add_prefix("x")
    frame["y"] = (rng.random(len(frame)) < share).astype(int)
    tried = [released(frame, seed, epsilon) for seed in range(6)]
    assert sum("base rate" in model.privacy.get("caution", "") for model, _ in tried) >= 5
    constant = [risks for model, risks in tried if model.privacy.get("shrinkage") == 1]
    assert len(constant) >= 3
    assert all(np.ptp(risks) == 0 for risks in constant)
    assert np.mean([risks.mean() for _, risks in tried]) == pytest.approx(share, abs=0.005 + share / 10)


def test_a_good_model_is_kept_whole_and_a_shrunk_one_gives_a_warning(monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.normal(size=2_000 + NEW)
    frame = with_target(pd.DataFrame({"x": x}), 2 * x, rng)
    assert {"shrinkage", "caution"}.isdisjoint(released(frame)[0].privacy)
    monkeypatch.setattr(shrinking, "_NO_EVIDENCE", 1e3)
    monkeypatch.setattr(shrinking, "_FULL_EVIDENCE", 2e3)
    with pytest.warns(UserWarning, match="not shown to beat the base rate"):
        assert "not shown to beat the base rate" in fb.release(load_declared(frame, target="y")).to_json()


@pytest.mark.parametrize("classes", [2, 4])
def test_without_noise_the_evidence_is_the_z_score_of_cohen_s_kappa(classes, monkeypatch):
    monkeypatch.setattr(shrinking, "_NO_EVIDENCE", 0)
    monkeypatch.setattr(shrinking, "_FULL_EVIDENCE", 10)
    monkeypatch.setattr(shrinking, "_OPTIMISM", 0)
    rng = np.random.default_rng(0)
    actual = rng.binomial(classes - 1, 0.3, 500)
    predicted = np.where(rng.random(500) < 0.2, actual, rng.integers(classes, size=500))
    by_chance = np.std([cohen_kappa_score(actual, rng.permutation(predicted)) for _ in range(400)])
    kept = shrinking.share_to_keep(pd.crosstab(actual, predicted).to_numpy(float), 0.0, 1, 0.0)
    assert 10 * kept == pytest.approx(cohen_kappa_score(actual, predicted) / by_chance, rel=0.1)
