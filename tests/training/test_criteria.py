"""Thresholds for each criterion of fairness."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_table
from thresholds import CRITERIA, scored
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.training.thresholds import FEW_EDGES, randomised_offsets_from

TABLE = make_table(3000, numbers=2, groups=2)
BY_LOT = ["demographic-parity", "equalised-odds"]


@pytest.mark.parametrize("criterion", CRITERIA)
def test_without_dp_each_is_as_accurate_and_as_fair_as_fairlearn_s_on_the_same_scores(criterion):
    table = fb.load("adult", group="sex")
    rows = pd.DataFrame(row for seed in range(3) for row in scored(table, criterion, seed, rounds=30))
    means = rows.groupby("by")[["accuracy", "disparity"]].mean()
    assert ((means.loc["ours"] - means.loc["Fairlearn"]).abs() <= [0.01, 0.02]).all(), means
    assert means.loc["ours", "disparity"] < means.loc["untouched", "disparity"] / 3


def selected(counts, offsets, edges):
    """The expected share that is called positive, by [group, positive rows and the others]."""
    middles = np.append(edges - 1e-6, edges[-1] + 1)
    chances = (middles[:, None] + offsets[:, None] > 0).mean(axis=2)
    return np.einsum("gkb,gb->gk", counts, chances)


def test_lots_by_hand():
    """Above the one edge, the first group has 80% of its positives and 20% of the others, and the second 60% and 40%.

    The second can do no better, so the first is given its rates: it keeps its threshold in a third of its lots.
    """
    counts = np.array([[[20, 80], [80, 20]], [[40, 60], [60, 40]], [[5, 5], [99, 99]]])
    offsets = randomised_offsets_from(counts, np.zeros(1), 0, "equalised-odds")
    assert selected(counts[:2], offsets[:2], np.zeros(1)) == pytest.approx(np.array([[60, 40], [60, 40]]), abs=0.3)
    assert (offsets == 0).mean(axis=1) == pytest.approx([1 / 3, 1, 1], abs=0.003)


@pytest.mark.parametrize("criterion", BY_LOT)
@given(groups=st.integers(2, 6), seed=st.integers(0, 999))
def test_the_counted_rows_get_equal_rates(criterion, groups, seed):
    counts = np.random.default_rng(seed).integers(5, 500, (groups, 2, 6))
    called = selected(counts, randomised_offsets_from(counts, FEW_EDGES, 0, criterion), FEW_EDGES)
    totals = counts.sum(axis=2)
    rates = called / totals if criterion == "equalised-odds" else called.sum(axis=1) / totals.sum(axis=1)
    assert np.ptp(rates, axis=0).max() < 0.005


@pytest.mark.parametrize("criterion", BY_LOT)
def test_they_cost_what_equal_opportunity_does_and_see_only_noised_counts(criterion, monkeypatch):
    seen = []
    monkeypatch.setattr(
        "fbhelpers.training.counts.randomised_offsets_from", lambda counts, *_: seen.append(counts) or np.zeros(40)
    )
    federation = fb.federate(make_table(1500, groups=40), clients=4)
    run, plain = (fb.train(federation, epsilon=0.05, thresholds=one, rounds=1) for one in (criterion, True))
    pd.testing.assert_frame_equal(run.privacy, plain.privacy)
    assert seen[0].std() == pytest.approx(2 * run.privacy.loc[0, "count_noise"], rel=0.1)


def test_a_saved_model_keeps_its_lots(tmp_path):
    frame = TABLE.frame.assign(x0=TABLE.frame["x0"].mask(TABLE.frame["g"] == "g1", 0.0))
    table = fb.load(frame, target="y", group="g")
    run = fb.train(fb.federate(table), "tuned", thresholds="Equalized_Odds", rounds=20)
    path = tmp_path / "model.json"
    run.predictor.save(path)
    model, rows = fb.Predictor.load(path), table.frame.loc[run.predictions.index]
    assert model.predict(rows, seed=0).tolist() == run.predictions["predicted"].tolist()
    assert 0 < (model.predict(rows) != model.predict(rows)).mean() < 0.5
    saved = json.loads(path.read_text())
    assert saved["version"] == 3
    path.write_text(json.dumps(saved | {"offsets": [[["g0"], [1.0, 2.0]], [["g1"], 1.0]]}))
    with pytest.raises(fb.InputError, match="different numbers of thresholds"):
        fb.Predictor.load(path)


def test_a_criterion_s_name_is_checked_in_python_and_in_a_parameter():
    assert fb.Recipe(thresholds="equal opportunity") == fb.Recipe(thresholds=True)
    assert [fb.Parameters.of({"thresholds": one}).thresholds for one in ("yes", BY_LOT[0])] == [True, BY_LOT[0]]
    with pytest.raises(fb.InputError, match="'demographic-parity', 'equalised-odds', but is 'parity'"):
        fb.Recipe(thresholds="parity")
    with pytest.raises(fb.InputError, match="equal opportunity alone"):
        fb.release(TABLE, thresholds="equalised-odds")


def test_a_study_across_sites_refuses_a_criterion_that_it_would_not_meet(tmp_path):
    def draft(criterion):
        flags = ["-p", "client", "workclass", "-p", "sample", "2000", "-p", "thresholds", criterion]
        return CliRunner().invoke(app, ["study", *flags, "--out", str(tmp_path / "study.yaml")])

    assert "equal opportunity alone" in draft("equalised-odds").stderr
    assert draft("equal-opportunity").exit_code == 0
    assert "thresholds: true" in (tmp_path / "study.yaml").read_text()
