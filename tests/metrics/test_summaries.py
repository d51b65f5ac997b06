"""The registry of measures, and statistics over seeds, through the public interface."""

import numpy as np
import pandas as pd
import pytest
from samples import make_table
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score, recall_score

import fbhelpers as fb
from fbhelpers.metrics.measures import MEASURES

TABLE = make_table(1500, classes=3)
SETTINGS = {"rounds": 5, "learning_rate": 0.3}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBHELPERS_CACHE", str(tmp_path_factory.mktemp("store")))
        return fb.sweep(TABLE, ["iid", "quantity"], [None, 2], [0, 1, 2], clients=3, details=True, jobs=1, **SETTINGS)


def test_derived_measures_equal_scikit_learn_s(runs):
    rows = fb.train(fb.federate(TABLE, "iid", 3), **SETTINGS).predictions
    few = rows[rows["group"] != "g0"]
    expected = {
        "balanced_accuracy": balanced_accuracy_score(rows["target"], rows["predicted"]),
        "macro_f1": f1_score(rows["target"], rows["predicted"], average="macro"),
        "small_group_recall": recall_score(few["target"] == TABLE.positive, few["predicted"] == TABLE.positive),
    }
    first = fb.per_run(runs.metrics, expected).query("scenario == 'iid' and epsilon > 2 and seed == 0")
    assert first["value"].tolist() == pytest.approx(list(expected.values()))


def widened(interval, seeds=3):
    """By Nadeau and Bengio's correction, for a fifth of the rows held out."""
    return np.mean(interval) + np.array([-1, 1]) * np.ptp(interval) / 2 * np.sqrt(1 + seeds / 4)


def test_a_summary_is_scipy_s_interval_over_seeds_widened_for_their_shared_rows(runs):
    values = (
        runs.metrics.query("scope == 'overall' and metric == 'f1' and epsilon == 2").groupby("seed")["value"].mean()
    )
    row = fb.summarise(runs.metrics, "f1", by="epsilon").set_index("epsilon").loc[2]
    plain = stats.ttest_1samp(values, 0).confidence_interval()
    assert [row["low"], row["high"]] == pytest.approx(widened(plain))
    independent = fb.summarise(values.reset_index().assign(kind="a"), by="kind").iloc[0]
    assert [independent["low"], independent["high"]] == pytest.approx(list(plain))
    assert len(fb.summarise(runs.metrics, "f1")) == 4  # nothing but seeds is averaged unless that is asked for


def test_differences_are_scipy_s_paired_ones_widened_and_corrected_for_their_number(runs):
    many_rows = runs.metrics.assign(n=10**6)
    found = fb.differences(many_rows, "accuracy", of="scenario", against="iid").set_index("epsilon").loc[2]
    values = fb.per_run(runs.metrics, "accuracy").query("epsilon == 2").pivot_table("value", "seed", "scenario")
    expected = stats.ttest_rel(values["quantity"], values["iid"]).confidence_interval(1 - 0.05 / 2)
    assert [found["low"], found["high"]] == pytest.approx(widened(expected))


def test_tied_seeds_on_few_rows_prove_nothing_and_an_interval_stays_where_its_measure_can_lie():
    tied = pd.DataFrame({"seed": [0, 1, 0, 1], "deal": list("aabb"), "value": [0.8, 0.8, 0.897, 0.897], "n": 13})
    change = fb.differences(tied.assign(measure="accuracy"), of="deal", against="a").iloc[0]
    assert change["side"] == 0
    assert change["low"] < -0.1
    apart = fb.summarise(tied.assign(measure="AUC", value=[0.3, 0.7, 0.5, 0.5]), by="deal")
    assert apart[["low", "high"]].iloc[0].tolist() == [0, 1]


@pytest.mark.parametrize("seeds", [2, 5, 30])
def test_intervals_over_splits_of_one_small_table_cover_the_rate_in_new_rows(seeds):
    rng = np.random.default_rng(0)
    right = rng.random((400, 65)) < 0.85
    splits = [(at, seed, rng.choice(rows, 13, False).mean()) for at, rows in enumerate(right) for seed in range(seeds)]
    found = fb.summarise(pd.DataFrame(splits, columns=["table", "seed", "value"]).assign(n=13), by="table")
    assert ((found["low"] <= 0.85) & (found["high"] >= 0.85)).mean() >= 0.93


def test_a_history_s_columns_are_measures_and_a_loss_is_not_cut_to_1(runs):
    test = runs.history.query("model == 'global' and part == 'test'")
    found = fb.summarise(test.assign(loss=test["loss"] + 5), ["accuracy", "loss"], by="round").set_index("measure")
    assert found.loc["accuracy", "value"] == pytest.approx(fb.per_run(runs.metrics, "accuracy")["value"].mean())
    assert found.loc["loss", "high"] > 5


def test_validation_scores_are_on_the_clients_own_rows(runs):
    held = (fb.federate(TABLE, "iid", 3).assignment["part"] == "validation").sum()
    assert fb.per_run(runs.validation, "accuracy")["n"][0] == held


def test_every_measure_that_is_listed_can_be_summarised_and_drawn(runs):
    available = fb.available_measures(runs.metrics)
    assert set(available.index) <= set(fb.available_measures().index)
    assert "group_recall_gap" not in fb.available_measures(runs.metrics.query("scope != 'group'")).index
    for name, row in available.iterrows():
        summary = fb.summarise(runs.metrics, name, by="epsilon")
        assert summary["value"].between(MEASURES[name].least, MEASURES[name].most).all()
        (ax,) = fb.plots.against_epsilon(summary).axes
        assert ax.get_title("left").lower() == row["label"].lower()
        assert np.isin(summary["value"], np.concatenate([line.get_ydata() for line in ax.lines])).all()


@pytest.mark.parametrize(("name", "darkest"), [("accuracy", np.argmin), ("class_recall_gap", np.argmax)])
def test_a_heat_map_is_darkest_where_the_measure_is_worst(runs, name, darkest):
    (mesh,) = fb.plots.heat_map(fb.summarise(runs.metrics, name)).axes[0].collections
    values = mesh.get_array().ravel()
    assert mesh.to_rgba(values)[:, :3].sum(axis=1).argmin() == darkest(values)


@pytest.mark.filterwarnings("ignore:ε is void")
def test_a_void_epsilon_stays_marked_in_summaries_and_figures():
    grid = fb.sweep(TABLE, ["iid"], [1], [0, 1], fusions=["fedavg", "q-fedavg"], rounds=1, jobs=1)
    assert fb.summarise(grid, by="fusion")["guarantee"].tolist() == ["record", "void"]
    assert fb.differences(grid, of="fusion", against="q-fedavg")["guarantee"].tolist() == ["void"]
    assert "void" in fb.plots.against_epsilon(fb.summarise(grid, by="epsilon")).axes[0].get_title("left")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda grid: fb.summarise(grid, "acuracy"), "Unknown measure 'acuracy'. Did you mean 'accuracy'"),
        (lambda grid: fb.summarise(fb.per_run(grid, "f1"), "accuracy"), "Unknown measure"),
        (lambda grid: fb.summarise(grid, "f1", by="senario"), "Did you mean 'scenario'"),
        (lambda grid: fb.summarise(grid, "macro_f1", scope="class"), "scope of macro_f1"),
        (lambda grid: fb.summarise(grid.query("scope != 'group'"), "selection_rate"), "does not have the groups"),
        (lambda grid: fb.summarise(grid, ["accuracy", "selection_rate"]), "only overall measures"),
        (lambda grid: fb.differences(grid, of="scenario", against="idd"), "Did you mean 'iid'"),
        (lambda grid: fb.differences(grid.assign(twin=grid["scenario"]), of="scenario", against="iid"), "No two runs"),
        (lambda grid: fb.plots.heat_map(grid), "fb.summarise"),
        (lambda grid: fb.plots.heat_map(fb.summarise(grid, "selection_rate")), "no place for 'name'"),
        (lambda grid: fb.plots.heat_map(fb.summarise(grid, by="epsilon")), "Unknown column of the summary, 'scenario'"),
    ],
)
def test_what_cannot_be_summarised_or_drawn_is_refused(runs, call, message):
    with pytest.raises(fb.InputError, match=message):
        call(runs.metrics)


def test_a_difference_s_interval_stays_within_what_its_measure_can_change_by():
    scores = pd.DataFrame({"seed": [0, 1, 0, 1], "scenario": list("aabb"), "value": [0.5, 0.5, 0.1, 0.9]})
    ends = {
        name: fb.differences(scores.assign(measure=name), of="scenario", against="a").loc[0, "high"]
        for name in ("accuracy", "loss")
    }
    assert ends == pytest.approx({"accuracy": 1, "loss": 0.4 * stats.t.ppf(0.975, 1)})
