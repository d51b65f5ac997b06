import fairlearn.metrics as fairlearn
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from samples import make_table, value
from sklearn.metrics import accuracy_score, precision_recall_fscore_support

import fbhelpers as fb
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.scores import score

FOUR = ["accuracy", "precision", "recall", "f1"]
TABLE = make_table(classes=2, groups=3)


@pytest.fixture(scope="module", params=["adult", "seven classes"])
def run(request, adult):
    table = adult if request.param == "adult" else make_table(3000, classes=7)
    return fb.train(fb.federate(table), rounds=15, learning_rate=0.3)


def weighted_scores(rows):
    three = precision_recall_fscore_support(rows["target"], rows["predicted"], average="weighted", zero_division=0)[:3]
    return [accuracy_score(rows["target"], rows["predicted"]), *three]


def test_overall_and_group_scores_equal_scikit_learn_s(run):
    assert [value(run.metrics, "overall", m) for m in FOUR] == pytest.approx(weighted_scores(run.predictions))
    for name, rows in run.predictions.groupby("group"):
        assert [value(run.metrics, "group", m, name) for m in FOUR] == pytest.approx(weighted_scores(rows))


def test_class_scores_equal_scikit_learn_s(run):
    names = run.federation.table.classes.names
    expected = precision_recall_fscore_support(
        run.predictions["target"], run.predictions["predicted"], labels=names, zero_division=np.nan
    )
    for metric, values in zip([*FOUR[1:], "accuracy"], [*expected[:3], expected[1]], strict=True):
        assert [value(run.metrics, "class", metric, name) for name in names] == pytest.approx(values, nan_ok=True)
    assert run.metrics.query("scope == 'class' and metric == 'recall'")["n"].tolist() == expected[3].tolist()


def test_rates_and_gaps_equal_fairlearn_s(run):
    rows, positive = run.predictions, run.federation.table.positive
    data = {
        "y_true": (rows["target"] == positive) * 1,
        "y_pred": (rows["predicted"] == positive) * 1,
        "sensitive_features": rows["group"],
    }
    rates = {name: getattr(fairlearn, name) for name in ("true_positive_rate", "false_positive_rate", "selection_rate")}
    for (name, metric), expected in fairlearn.MetricFrame(metrics=rates, **data).by_group.stack().items():
        assert value(run.metrics, "group", metric, name) == pytest.approx(expected)
    for ours, theirs in [("demographic_parity",) * 2, ("equal_opportunity",) * 2, ("equalised_odds", "equalized_odds")]:
        expected = getattr(fairlearn, f"{theirs}_difference")(**data)
        assert value(run.metrics, "overall", f"{ours}_gap") == pytest.approx(expected)
    accuracy = (rows["target"] == rows["predicted"]).groupby(rows["group"]).mean()
    assert value(run.metrics, "overall", "worst_group_accuracy") == pytest.approx(accuracy.min())
    assert run.worst_group == accuracy.idxmin()


@given(st.integers(0, 1000))
def test_shuffling_rows_changes_nothing(seed):
    rng = np.random.default_rng(seed)
    rows = np.stack([rng.integers(3, size=80), rng.integers(2, size=80), rng.integers(2, size=80)])
    assert score(count(*rows, 3, 2), TABLE).equals(score(count(*rng.permutation(rows, axis=1), 3, 2), TABLE))


@given(arrays(np.int64, (3, 2, 2), elements=st.integers(0, 50)))
def test_every_defined_score_lies_in_its_interval(confusion):
    scores = score(confusion, TABLE)
    assert scores["value"].isna().equals(scores["low"].isna())
    defined = scores.dropna()
    assert (np.diff(defined[["low", "value", "high"]], prepend=0, append=1) >= -1e-12).all()
    assert (defined["n"] > 0).all()


def test_a_group_without_positives_has_no_recall_and_sets_no_gap():
    confusion = np.array([[[5, 1], [2, 8]], [[5, 0], [5, 5]], [[9, 1], [0, 0]]])
    confusion = confusion if TABLE.positive == "c1" else confusion[:, ::-1, ::-1]
    scores = score(confusion, TABLE)
    assert np.isnan(value(scores, "group", "true_positive_rate", "g2"))
    assert value(scores, "overall", "equal_opportunity_gap") == pytest.approx(0.3)


def test_a_table_without_groups_has_no_group_scores():
    run = fb.train(fb.federate(make_table(groups=0)), rounds=1)
    assert set(run.metrics["scope"]) == {"overall", "class"}
    assert run.worst_group is None
