"""What users stored with a release opens whole."""

import shutil
import sys

import pandas as pd
import pytest
import sklearn
from processes import entries
from released import ROOT, checked_out
from samples import make_table
from stored_analyses import ANALYSES, SKLEARN_VERSION, fit_predictor
from stored_work import WORK

import fbhelpers as fb
from fbhelpers.analyses.drift import experiments as drift
from fbhelpers.analyses.pdfl import cohort_tables
from fbhelpers.analyses.pdfl.examples import Examples
from fbhelpers.experiments.store import Store
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.outcome import Outcome


@pytest.mark.parametrize("kind", [kind for kind in WORK if kind != "a stream"])
def test_the_release_s_entries_are_found_and_equal_what_is_computed_today(kind, store_folder, monkeypatch):
    """If they differ because training has changed, raise ALGORITHM_VERSION."""
    fresh = WORK[kind]()
    shutil.rmtree(store_folder)
    shutil.copytree(ROOT / "tests/formats/store-1-release", store_folder)
    before = entries(store_folder)
    monkeypatch.setattr(Workers, "run", None)
    # Another processor rounds differently, which can change the answer for a row or two.
    pd.testing.assert_frame_equal(WORK[kind](), fresh, atol=0.01, rtol=0.02)
    assert entries(store_folder) == before


def test_the_release_s_stream_opens_but_today_s_detectors_run_anew(store_folder, monkeypatch):
    shutil.copytree(ROOT / "tests/formats/store-1-release", store_folder, dirs_exist_ok=True)
    before = len(entries(store_folder))
    WORK["a stream"]()
    assert len(entries(store_folder)) == before + 1
    monkeypatch.setattr(drift, "DRIFT_VERSION", 1)
    monkeypatch.setattr(Workers, "run", None)
    assert WORK["a stream"]().query("detector == 'default'")["detected"].all()


def test_stored_poster_cohorts_are_found_and_equal_what_is_computed_today(store_folder):
    simulate = ANALYSES["the poster's cohorts"]
    fresh = simulate()
    shutil.rmtree(store_folder)
    shutil.copytree(ROOT / "tests/formats/store-1-4478b6d", store_folder)
    before = entries(store_folder)
    pd.testing.assert_frame_equal(simulate(), fresh, atol=0.01, rtol=0.02)
    assert entries(store_folder) == before


@pytest.mark.parametrize("kind", ["folds of a linear model", "folds of a network", "wide cohorts"])
def test_stored_gains_open_but_are_measured_anew_against_today_s_baseline(kind, store_folder, monkeypatch):
    shutil.copytree(ROOT / "tests/formats/store-1-4478b6d", store_folder, dirs_exist_ok=True)
    before = entries(store_folder)
    with monkeypatch.context() as released:
        released.setattr(sys.modules[fb.compare.__module__], "COMPARISON_VERSION", 1)
        released.setattr(cohort_tables, "_WIDE", cohort_tables._WIDE._replace(version=1))
        assert ANALYSES[kind]()["gain"].notna().any()
    assert entries(store_folder) == before
    ANALYSES[kind]()
    assert entries(store_folder).items() > before.items()


@pytest.mark.skipif(sklearn.__version__ != SKLEARN_VERSION, reason="the key includes scikit-learn's version")
def test_the_predictor_s_stored_cross_validation_is_found_and_equals_today_s(store_folder):
    fresh = fit_predictor()
    shutil.rmtree(store_folder)
    shutil.copytree(ROOT / "tests/formats/store-1-4478b6d", store_folder)
    before = entries(store_folder)
    pd.testing.assert_frame_equal(fit_predictor(), fresh)
    assert entries(store_folder) == before


def test_the_entry_in_git_history_has_today_s_weights(tmp_path, store_folder):
    (old,) = checked_out(tmp_path, "tests/formats").glob("tests/formats/store-1-algorithm-2/*.npz")
    fb.sweep(make_table(), "dirichlet", [2], [1], clients=3, rounds=3, hidden=[4], jobs=1)
    (new,) = store_folder.iterdir()
    weights = [Store(path.parent).get(path.stem, Outcome).weights for path in (old, new)]
    assert weights[0] == pytest.approx(weights[1], abs=1e-4)


def test_the_release_s_model_predicts(tmp_path):
    """The logit of yes is (age − 40) / 10 + 1 for ward B − 0.5, and women get 1 more."""
    model = fb.Predictor.load(checked_out(tmp_path, "tests/formats") / "tests/formats/model-1.json")
    rows = pd.DataFrame({"age": [40, 40, 40, 50], "ward": list("AABA"), "sex": list("MFMM")})
    assert model.predict(rows).tolist() == ["no", "yes", "yes", "yes"]


def test_the_release_s_cohort_table_is_read_whole(tmp_path):
    path = "fbhelpers/analysis/pdfl/shipped/cohorts.csv.gz"
    examples = Examples.of(checked_out(tmp_path, path) / path)
    assert examples.about["cohort"].nunique() == 900
    assert examples.about["benefit"].tolist() == pd.read_csv(tmp_path / path)["benefit"].tolist()
