import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table
from scipy import stats
from sklearn.linear_model import Ridge
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.analyses.pdfl import cohorts, diagnosis, moment_measures, predictor
from fbhelpers.analyses.pdfl.examples import TARGETS, Examples, shipped
from fbhelpers.analyses.pdfl.least_squares import with_intercept
from fbhelpers.cli import app
from fbhelpers.data.federation import TRAIN

SHIPPED = shipped("cohorts.csv.gz")


@given(
    st.lists(st.integers(0, 3000), min_size=1, max_size=9),
    st.integers(5, 20),
    st.floats(0.1, 10),
    st.floats(0.5, 10),
    st.integers(0, 99),
)
def test_every_row_is_dealt_and_every_client_has_25(classes, clients, label_alpha, quantity_alpha, seed):
    classes = np.array([2000, *classes])
    counts = cohorts.deal_counts(classes, clients, label_alpha, quantity_alpha, np.random.default_rng(seed))
    assert np.array_equal(counts.sum(axis=0), classes)
    assert counts.min() >= 0
    assert counts.sum(axis=1).min() >= 25


def test_the_shipped_cohorts_follow_the_specification():
    rows = SHIPPED.assign(rows=[sum(map(int, counts.split())) for counts in SHIPPED["counts"]])
    each = rows.groupby(["dataset", "cohort"]).agg(
        clients=("rows", "size"),
        rows=("rows", "sum"),
        **{name: (name, "first") for name in ("label_alpha", "quantity_alpha", "clustered")},
    )
    assert each.groupby("dataset").size().to_dict() == dict.fromkeys(cohorts.SHIPPED_DATASETS, 150)
    assert set(each["clients"]) == set(range(5, 21))
    assert each["rows"].between(2000, 8000).all()
    assert rows["rows"].min() == 25
    assert each["clustered"].mean() == 0.5
    assert stats.kstest(each["label_alpha"], stats.loguniform(0.1, 10).cdf).pvalue > 0.001
    assert stats.kstest(each["quantity_alpha"], stats.loguniform(0.5, 10).cdf).pvalue > 0.001
    purity = rows.groupby("clustered")["FI"].mean()
    assert purity[True] > 1.5 * purity[False]


@pytest.mark.slow
def test_the_shipped_cohorts_are_what_the_code_makes_today(adult):
    fresh, stored = fb.cohorts(adult, 1), SHIPPED.query("dataset == 'adult' and cohort == 0")
    assert fresh["counts"].tolist() == stored["counts"].tolist()
    np.testing.assert_allclose(
        fresh[moment_measures.MOMENTS[1:]], stored[moment_measures.MOMENTS[1:]], rtol=1e-3, atol=1e-6
    )
    # Another processor rounds differently, and training magnifies that.
    np.testing.assert_allclose(fresh[list(TARGETS)], stored[list(TARGETS)], atol=0.005)


def test_the_probe_is_a_weighted_ridge_fit_with_and_without_the_client():
    federation = fb.federate(make_table(1500, classes=3), "dirichlet", 4, by="target")
    shards = [federation.rows(TRAIN, at) for at in range(4)]
    inputs, targets = with_intercept(shards), np.eye(3)[np.concatenate([rows.targets for rows in shards])]
    owner = np.repeat(range(4), sizes := np.array([len(rows.targets) for rows in shards]))

    def loss(weights):
        fitted = Ridge(3e-3, fit_intercept=False).fit(inputs, targets, weights / weights.sum())
        return ((fitted.predict(inputs) - targets) ** 2).sum(axis=1).mean()

    expected = [loss(sizes[owner] ** 0.5 * (owner != at)) - loss(sizes[owner] ** 0.5) for at in range(4)]
    np.testing.assert_allclose(moment_measures.from_moments(shards, 3)["probe_loss"], expected, rtol=1e-6)


def test_a_table_too_small_for_cohorts_is_refused():
    with pytest.raises(fb.InputError, match="takes a table of 2,500"):
        fb.cohorts(make_table(600))


@pytest.mark.slow
def test_the_command_simulates_own_data_for_diagnose_to_learn_from(tmp_path, store_folder, monkeypatch):
    """With short trainings and few trees: other tests hold the real ones to the shipped tables."""
    monkeypatch.setattr(cohorts, "RECIPE", fb.Recipe(rounds=4, learning_rate=0.5))
    monkeypatch.setattr(cohorts, "_SCORED_ROUNDS", (4,))
    monkeypatch.setitem(predictor._TREES, "max_iter", 5)
    monkeypatch.setattr(diagnosis, "_shipped_predictor", diagnosis._shipped_predictor.__wrapped__)  # past its cache
    make_frame(2600, groups=0).to_csv(tmp_path / "own.csv", index=False)
    arguments = [
        "cohorts",
        str(tmp_path / "own.csv"),
        "-p",
        "target",
        "y",
        "--count",
        "10",
        "--out",
        str(tmp_path),
        "--jobs",
        "1",
    ]
    result = CliRunner().invoke(app, arguments)
    assert result.exit_code == 0, result.output
    assert len(list(store_folder.iterdir())) == 10
    assert set(pd.read_csv(tmp_path / "evaluation.csv")["cohorts"]) == {10}
    counts = pd.DataFrame([[300, 100], [90, 310], [200, 200], [150, 250], [260, 150]])
    own = fb.diagnose(counts, cohorts=tmp_path / "cohorts.csv.gz")
    assert own.notna().all(axis=None)
    assert not own.equals(fb.diagnose(counts))


def test_a_cohort_table_that_went_through_a_spreadsheet_reads_the_same(tmp_path):
    table = SHIPPED[:400]
    retyped = table.assign(dataset=table["dataset"].mask(table.index % 3 == 1, table["dataset"].str.upper()))
    text = retyped.rename(columns=str.upper).to_csv(sep=";", decimal=",")
    (tmp_path / "cohorts.csv").write_text(f"Cohorts\n\n{text}", encoding="utf-16")
    pd.testing.assert_frame_equal(Examples.of(tmp_path / "cohorts.csv").measures, Examples.of(table).measures)
