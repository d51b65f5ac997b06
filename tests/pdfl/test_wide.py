import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table, needs, table_of
from sklearn import metrics
from sklearn.linear_model import Ridge, RidgeCV
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.analyses.pdfl import least_squares, stand_ins, validation, wide_dealing
from fbhelpers.analyses.pdfl.examples import WIDE_TARGETS, Examples, shipped, shipped_examples
from fbhelpers.analyses.pdfl.own_measures import CURVE
from fbhelpers.analyses.pdfl.setting import Setting
from fbhelpers.cli import app
from fbhelpers.data.federation import TRAIN

SHIPPED = shipped("wide_cohorts.csv.gz")
TABLE = wide_dealing.for_wide_cohorts(make_table(3000, classes=3))


@given(st.integers(0, 999))
def test_a_cohort_is_in_range_and_scored_on_rows_that_nobody_trains_on(number):
    cohort = wide_dealing.draw(TABLE, 0, number)
    federation = cohort.federation
    assert 2 <= len(federation.clients) <= 100
    assert federation.sizes.sum() >= 300
    assert federation.table.frame.index.is_unique
    assert cohort.likeness.shape == ((federation.part != TRAIN).sum(), len(federation.clients))
    assert federation.sizes[cohort.measured].min() >= 5


def test_the_shipped_cohorts_span_what_users_bring():
    rows = SHIPPED.assign(rows=[sum(map(int, counts.split())) for counts in SHIPPED["counts"]])
    each = rows.groupby(["dataset", "cohort"])["rows"]
    assert (each.size().min(), each.size().max()) == (2, 100)
    assert (each.sum().min(), each.sum().max()) == pytest.approx((300, 100_000), rel=0.01)
    assert (each.max() / each.min()).max() > 1000
    assert set(rows.query("kind == 'real'")["dataset"]) == {"heart", "postures", "stroke", "oulad"}
    assert (rows["epsilon"].min(), rows["epsilon"].max()) == (0.1, 10)
    assert len(rows.groupby([rows["epsilon"].isna(), "recipe", "noise"])) == 6


@needs("heart")
@pytest.mark.slow
def test_the_shipped_cohorts_are_what_the_code_makes_today():
    fresh = fb.cohorts(fb.load("heart"), 2, wide=True, jobs=1)
    stored = SHIPPED.query("dataset == 'heart' and cohort < 2")
    assert fresh["counts"].tolist() == stored["counts"].tolist()
    # Another processor rounds differently, which can change the answer for a row.
    for names in ([*CURVE, *stand_ins.STAND_INS], list(WIDE_TARGETS)):
        np.testing.assert_allclose(fresh[names], stored[names], atol=0.02)


@pytest.mark.slow
def test_the_shipped_evaluation_is_what_the_code_finds_today():
    holdout = validation.Holdout(validation.UNSEEN, "oulad", "curves")
    fresh = validation.run_holdout(shipped_examples(wide=True), holdout)["evaluation"]
    stored = shipped("wide_evaluation.csv").merge(pd.DataFrame([holdout]))
    pd.testing.assert_frame_equal(fresh, stored, atol=0.015)


@pytest.mark.parametrize("rows", [20, 200])
def test_the_ridge_is_scikit_learn_s(rows):
    rng = np.random.default_rng(0)
    inputs, new = np.split(least_squares.normalised(rng.normal(size=(rows + 9, 30))), [rows])
    targets = np.eye(2)[(inputs[:, :3].sum(axis=1) > 0).astype(int)]
    oracle = RidgeCV(least_squares._PENALTIES, store_cv_results=True).fit(inputs, targets)
    own, others = np.split(least_squares.left_out(inputs, targets, new), [rows])
    np.testing.assert_allclose(others, oracle.predict(new), atol=1e-8)
    np.testing.assert_allclose(((own - targets) ** 2).mean() / (1 - 1 / rows) ** 2, -oracle.best_score_)


def test_the_scores_are_scikit_learn_s():
    rng = np.random.default_rng(0)
    targets = np.eye(3)[classes := rng.integers(3, size=200)]
    predicted = (0.3 * targets + rng.random((200, 3)) / 2).round(1)
    assert least_squares.merits(predicted, targets) == pytest.approx(
        [
            metrics.roc_auc_score(targets, predicted),
            metrics.f1_score(classes, predicted.argmax(axis=1), average="weighted"),
            metrics.r2_score(targets, predicted, multioutput="variance_weighted"),
        ]
    )


def test_the_stand_in_leaves_a_row_out_as_a_refit_would():
    federation = fb.federate(make_table(300), "quantity", 3)
    shards = [federation.rows(TRAIN, at) for at in range(3)]
    inputs, targets = least_squares.with_intercept(shards), np.eye(2)[np.concatenate([one.targets for one in shards])]
    model = stand_ins._Federated(inputs, targets, federation.sizes, Setting("thesis"))
    oracle = Ridge(0.005).fit(inputs[1:, :-1], targets[1:], model.weights[1:])
    np.testing.assert_allclose(model.predicted(np.array([0]))[0], oracle.predict(inputs[:1, :-1]), atol=1e-5)


def test_the_stand_ins_see_a_site_whose_labels_mean_the_opposite():
    frame = make_frame(3000, groups=0).assign(site=np.resize(list("abcde"), 3000))
    frame["y"] = frame["y"].where(
        frame["site"] != "e", frame["y"].map({"c0": "c1", "c1": "c0"}).astype(frame["y"].dtype)
    )
    with pytest.warns(UserWarning, match="Clients 'e' lie outside.*labels more at odds"):
        predicted = fb.diagnose(fb.federate(table_of(frame, "site"), "natural"))
    assert predicted["benefit"].idxmin() == "e"
    assert predicted.loc["e", "p_benefit"] < 1 / 3


def test_a_table_too_small_is_refused():
    with pytest.raises(fb.InputError, match="takes a table of 600"):
        fb.cohorts(make_table(500), wide=True)


@pytest.mark.slow
def test_the_command_simulates_own_wide_cohorts_for_diagnose_to_learn_from(tmp_path):
    make_frame(700, groups=0).to_csv(tmp_path / "own.csv", index=False)
    options = ["-p", "target", "y", "--wide", "--count", "10", "--out", str(tmp_path), "--jobs", "1"]
    result = CliRunner().invoke(app, ["cohorts", str(tmp_path / "own.csv"), *options])
    assert result.exit_code == 0, result.output
    assert pd.read_csv(tmp_path / "wide_evaluation.csv")["cohorts"].max() == 10
    counts = pd.DataFrame([[60, 40], [40, 70], [50, 50], [30, 60]])
    own = fb.diagnose(counts, epsilon=2, cohorts=tmp_path / "wide_cohorts.csv.gz")
    assert own.notna().all(axis=None)
    assert not own.equals(fb.diagnose(counts, epsilon=2))


def test_a_table_that_went_through_a_spreadsheet_reads_the_same(tmp_path):
    table = SHIPPED.query("dataset == 'bank' and cohort < 12")
    text = table.assign(recipe=table["recipe"].str.title()).rename(columns=str.upper).to_csv(sep=";", decimal=",")
    (tmp_path / "cohorts.csv").write_text(f"Cohorts\n\n{text}", encoding="utf-16")
    pd.testing.assert_frame_equal(Examples.of(tmp_path / "cohorts.csv").measures, Examples.of(table).measures)
