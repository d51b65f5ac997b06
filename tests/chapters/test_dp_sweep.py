"""The analysis in chapter 2's notebook, and the public functions that it brought with it."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from samples import make_table
from scipy import stats
from sklearn.metrics import f1_score, precision_score

import fbhelpers as fb
from fbhelpers.data.federation import TEST
from fbhelpers.experiments.sampling_noise import noise_of_counts
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.scores import score_many
from notebooks import definitions, run_here

notebook = definitions("02_dp_sweep", main="accuracy", worse=-1)


def made_up(bias, privacy, seeds=5, noise=0.001, draw=0):
    """Scores with these two effects, and with large differences between seeds, which pairing must remove."""
    rng = np.random.default_rng(draw)
    luck = rng.normal(0, 0.05, seeds)
    keys = product(["iid", "normal", "non-iid-100"], [np.inf, 1.0, 0.5], range(seeds))
    scores = pd.DataFrame(keys, columns=["scenario", "epsilon", "seed"]).assign(measure="accuracy")
    effect = bias * (scores["scenario"] != "iid") + privacy / scores["epsilon"]
    return scores.assign(value=0.6 + luck[scores["seed"]] + effect + rng.normal(0, noise, len(scores)))


def verdicts(scores):
    """On the claims that bias raises accuracy, and that privacy lowers it."""
    bias = notebook.compare(scores, ["accuracy"], "scenario", "iid", [])
    privacy = notebook.compare(scores, ["accuracy"], "epsilon", np.inf, [])
    return [notebook.judge(bias, +1)["verdict"], notebook.judge(privacy, -1)["verdict"]]


@pytest.mark.parametrize(
    ("bias", "privacy", "expected"),
    [
        (0.02, -0.02, ["supported", "supported"]),
        (-0.02, 0.02, ["contradicted", "contradicted"]),
        (0, -0.02, ["inconclusive", "supported"]),
        (-0.02, 0, ["contradicted", "inconclusive"]),
    ],
)
def test_each_claim_is_judged_apart(bias, privacy, expected):
    assert verdicts(made_up(bias, privacy, noise=0)) == expected


def test_clear_differences_both_ways_decide_nothing():
    scores = made_up(0.02, 0)
    scores["value"] -= 0.03 * (scores["scenario"] == "normal")
    changes = notebook.compare(scores, ["accuracy"], "scenario", "iid", [])
    assert notebook.judge(changes, +1) == {
        "verdict": "inconclusive",
        "as predicted": 1,
        "the opposite": 1,
        "unclear": 0,
    }


def test_a_small_steady_gain_does_not_outvote_a_large_unsteady_loss():
    scores = made_up(0.02, 0)
    scores["value"] -= (scores["scenario"] == "non-iid-100") * (scores["seed"] % 2) * 0.5
    changes = notebook.compare(scores, ["accuracy"], "scenario", "iid", [])
    assert notebook.judge(changes, +1) == {
        "verdict": "inconclusive",
        "as predicted": 1,
        "the opposite": 0,
        "unclear": 1,
    }


def test_noise_alone_seldom_gives_a_verdict():
    found = [verdict for draw in range(60) for verdict in verdicts(made_up(0, 0, draw=draw))]
    assert np.mean(np.array(found) != "inconclusive") <= 0.09


def test_one_seed_or_no_baseline_decides_nothing():
    assert verdicts(made_up(0.1, -0.1, seeds=1)) == ["inconclusive", "inconclusive"]
    assert verdicts(made_up(0.1, -0.1).query("scenario != 'iid'")) == ["inconclusive", "supported"]


@pytest.mark.parametrize(("joint", "confidence"), [(True, 1 - 0.05 / 2), (False, 0.95)])
def test_intervals_are_scipy_s_paired_ones(joint, confidence):
    scores = made_up(0.02, -0.02)
    row = fb.differences(scores, of="epsilon", against=np.inf, by=[], joint=joint).set_index("epsilon").loc[1.0]
    means = scores.pivot_table("value", "seed", "epsilon")
    expected = stats.ttest_rel(means[1.0], means[np.inf]).confidence_interval(confidence)
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_rows_of_one_seed_count_once():
    row = fb.summarise(pd.DataFrame({"name": "a", "seed": [0, 0, 1, 2], "value": [0.0, 2.0, 2.0, 6.0]})).iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp([1, 2, 6], 0).confidence_interval())


def test_the_variation_reproduces_the_thesis_s_table_5_9():
    rows = notebook.variation(fb.published("wang2021").assign(seed=0, n=0), "accuracy", "epsilon")
    rows = rows.set_index(["name", "epsilon"])[["range", "deviation"]]
    assert rows.loc[("all", 0.2), :].tolist() == pytest.approx([0.054265, 0.016242], abs=2e-6)
    assert rows.loc[(">50K", np.inf), :].tolist() == pytest.approx([0.041539, 0.012389], abs=2e-6)


def test_the_thesis_s_scores_are_given_only_for_its_own_data(adult):
    assert len(fb.published("wang2021", adult)) == len(fb.published("wang2021")) > 300
    assert fb.published("wang2021", fb.load("adult", sample=3000)).empty


@pytest.mark.parametrize("settings", [{}, {"recipe": "tuned", "noise": "shared", "clip": 0.1}])
def test_a_run_without_noise_is_the_limit_of_a_large_epsilon_and_its_epsilon_is_void(settings):
    federation = fb.federate(make_table(), clients=3)
    loose = fb.train(federation, epsilon=500, rounds=5, **{"clip": 0.1} | settings)
    with pytest.warns(UserWarning, match="adds no noise"):
        clipped = fb.train(federation, loose.recipe, epsilon=0.1, add_noise=False)
    plain = fb.train(federation, loose.recipe)
    distance = np.linalg.norm(clipped.outcome.weights - plain.outcome.weights)
    assert distance > 0.01
    assert np.linalg.norm(clipped.outcome.weights - loose.outcome.weights) < 0.2 * distance
    assert set(zip(clipped.privacy["guarantee"], clipped.privacy["epsilon"], strict=True)) == {("void", np.inf)}


@pytest.mark.slow
def test_the_cost_splits_into_two_parts_that_add_up_to_it(tmp_path):
    flags = ["-p", "sample", 2000, "-p", "scenarios", "iid", "-p", "minority_shares", "none", "-p", "clip", 5]
    assert run_here("2", "-f", "smoke", *flags, cwd=tmp_path).exit_code == 0
    tables = tmp_path / "reports/tables/02_dp_sweep"
    parts = pd.read_csv(tables / "clipping_and_noise.csv").query("measure == 'accuracy'")
    accuracy = pd.read_csv(tables / "summary.csv").query("measure == 'accuracy'").set_index("epsilon")["value"]
    cost = accuracy.drop(np.inf) - accuracy[np.inf]
    assert parts.groupby("epsilon")["value"].sum().to_dict() == pytest.approx(cost.to_dict())


def test_the_best_recipe_on_the_validation_rows_keeps_its_epsilon():
    validation = pd.DataFrame(
        {"recipe": list("abc"), "value": [0.8, 0.9, 0.95], "guarantee": ["record", "record", "void"]}
    )
    validation = validation.assign(epsilon=1.0, seed=0, scope="overall", name="all", metric="accuracy", n=99)
    assert notebook.best_recipes(validation).to_dict() == {1.0: "b"}
    assert notebook.best_recipes(validation.drop(columns="guarantee")).to_dict() == {1.0: "c"}


def keys(seeds):
    return pd.DataFrame({"scenario": "iid", "epsilon": np.inf, "seed": range(seeds)})


def test_expected_noise_is_what_redrawing_the_test_rows_gives_a_fixed_model():
    table = make_table(1500, groups=4)
    predicted = (table.frame["x0"] > 0).to_numpy(int)
    tests = [fb.federate(table, clients=1, seed=seed).part == TEST for seed in range(600)]
    counts = np.stack([count(table.groups.codes[t], table.classes.codes[t], predicted[t], 4, 2) for t in tests])
    noise = noise_of_counts(counts, keys(600), table)
    np.testing.assert_allclose(noise["expected"], noise["between_seeds"], rtol=0.08)


def test_fairness_measures_on_counts_worked_by_hand():
    table = make_table(groups=3)
    # Recall: 80 of 100, 20 of 40, and 0 of 10, which is too few to stand alone.
    counts = np.array([[[[300, 0], [20, 80]], [[50, 0], [20, 20]], [[10, 0], [10, 0]]]])
    counts = counts if table.positive == "c1" else counts[..., ::-1, ::-1]
    gaps = ["class_recall_gap", "group_recall_gap", "small_group_shortfall"]
    found = fb.per_run(score_many(counts, table, keys(1)), gaps)["value"]
    assert found.tolist() == pytest.approx([1 - 100 / 150, 0.8 - 0.5, 0.8 - 20 / 50])


def test_a_class_size_is_recovered_from_three_weighted_scores():
    actual, predicted = [1] * 7 + [0] * 21, [1] * 4 + [0] * 22 + [1] * 2
    f1, precision = (scorer(actual, predicted, average="weighted") for scorer in (f1_score, precision_score))
    assert notebook.fewest_positives(28, 23 / 28, f1, precision) == 7


def test_the_thesis_s_groups_behave_like_random_rows_and_ours_do_not(adult):
    check = notebook.check_groups(fb.sweep(adult, ["iid"], [None], [0], rounds=40), fb.published("wang2021"))
    large = check.loc[["Male_White", "Female_White", "Female_Black"]]
    assert (large["thesis like random rows"] > 0.8).all()
    assert (large["ours like random rows"] == 0).all()
    assert check.loc["Female_White", "always the majority"] == pytest.approx(0.877, abs=5e-4)


def test_every_share_of_a_minority_gets_the_same_rows_and_one_of_under_a_row_is_left_out():
    table = make_table(2500, groups=2)
    sweep = fb.minority_sweeps(fb.federate(table), [0.6, 0.0001, 0.01])["group"]
    assert sweep["grid"] == {"minority_share": [0.01, 0.6]}
    available = fb.federate(table, seed=3).assignment.query("part != 'test'")
    assert sweep["dealt_rows"] == int((available["group"] == "g1").sum() / 0.6)
    for share in (0.01, 0.6):
        thinned = fb.federate(table, seed=3, minority_share=share, dealt_rows=sweep["dealt_rows"])
        assert thinned.assignment["client"].count() == sweep["dealt_rows"]
    assert fb.minority_sweeps(fb.federate(table, clients=500), [0.01, 0.3]) == {}


def test_a_second_sweep_gets_the_clients_of_the_first():
    table = make_table(groups=3)
    settings = {"rounds": 1, "jobs": 1, "details": True}
    runs = fb.sweep(table, ["iid", "non-iid-100"], [None], clients="auto", n=1, **settings)
    assert runs.clients["client"].nunique() == 9  # not the 10 that iid would get by itself
    for scenario in ("iid", "non-iid-100"):
        again = fb.sweep(table, **runs.partition(scenario), epsilons=[None], **settings)
        first = runs.metrics[runs.metrics["scenario"] == scenario].reset_index(drop=True)
        pd.testing.assert_frame_equal(again.metrics, first)
