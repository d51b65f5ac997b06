"""`fb.remedies`, and the functions of chapter 7."""

from math import inf

import numpy as np
import pandas as pd
import pytest
import yaml
from fairlearn.metrics import demographic_parity_difference, equalized_odds_difference, true_positive_rate_difference
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from notebooks import definitions

GAP = "recall gap between groups"
CLASS_GAP = "recall gap between classes"
RECALL = "recall of the positive class"
TABLE = make_table(3000)
POINTS = {  # accuracy, gap and recall on the validation rows
    (0.1, "plain"): (0.78, 0.30, 0.4),
    (0.1, "finds no positives"): (0.76, 0.00, 0.0),
    (0.5, "plain"): (0.82, 0.25, 0.5),
    (0.5, "fair"): (0.80, 0.08, 0.5),
    (0.5, "fairer"): (0.79, 0.02, 0.5),
    (0.5, "leaky"): (0.99, 0.00, 0.9),
    (inf, "fair"): (0.84, 0.03, 0.6),
}


def scores_of(points, part):
    """Made-up scores at one seed. The ε of the remedy "leaky" is void."""
    rows = []
    for (epsilon, remedy), values in points.items():
        guarantee = "void" if remedy == "leaky" else "record"
        for measure, value in zip(("accuracy", GAP, RECALL), values, strict=True):
            rows.append((epsilon, remedy, 0, guarantee, part, 99, measure, value))
    return pd.DataFrame(rows, columns=["epsilon", "remedy", "seed", "guarantee", "part", "n", "measure", "value"])


# The test rows say the opposite of the validation rows.
SCORES = pd.concat([scores_of(POINTS, "validation"), scores_of(POINTS, "test").eval("value = 1 - value")])


def scorecard_with_majority(share):
    frame = make_frame(2000)
    frame["y"] = np.where(np.arange(2000) < share * 2000, "no", "yes")
    return fb.remedies.Scorecard(table_of(frame))


@pytest.fixture(scope="module")
def scorecard():
    return scorecard_with_majority(0.6)


@pytest.mark.parametrize(
    ("floor", "cap", "expected"),
    [
        (0.7, 0.5, (0.1, "plain", True)),
        (0.7, 0.1, (0.5, "fair", True)),
        (0.7, 0.05, (0.5, "fairer", True)),
        (None, 0.1, (inf, "fair", True)),
        (0.9, 0.1, (inf, "fair", False)),
    ],
)
def test_the_choice_goes_by_validation_rows_and_is_never_void_or_blind(scorecard, floor, cap, expected):
    choice = fb.remedies.smallest_epsilon(SCORES, scorecard, floor, cap)
    assert (choice.epsilon, choice.remedy, choice.met) == expected
    assert choice.check.scores["value"]["accuracy"] == pytest.approx(1 - POINTS[expected[:2]][0])
    assert not choice.check.met


def test_nothing_is_chosen_if_every_epsilon_is_void(scorecard):
    with pytest.raises(fb.InputError, match="no recipe can be chosen"):
        fb.remedies.smallest_epsilon(SCORES.assign(guarantee="void"), scorecard)


@pytest.mark.parametrize(
    ("asked", "majority", "floor", "is_trivial"),
    [(None, 0.7, 0.82, False), (None, 0.83, 0.835, False), (None, 0.85, 0.839, True), (0.7, 0.75, 0.7, True)],
)
def test_a_floor_that_a_constant_answer_meets_is_avoided_or_named(asked, majority, floor, is_trivial):
    choice = fb.remedies.smallest_epsilon(SCORES, scorecard_with_majority(majority), asked)
    assert (choice.goal.accuracy_floor, choice.is_trivial) == (floor, is_trivial)
    assert (f"{majority:.3f}" in str(choice)) == is_trivial


@pytest.mark.parametrize(
    ("name", "level", "values", "remedy"),
    [
        ("auc", 0.9, (0.85, 0.92), "fairer"),
        ("brier", 0.12, (0.11, 0.10), "fair"),
        ("brier", 0.12, (0.13, 0.10), "fairer"),
        ("calibration_slope", 0.8, (1.3, 1.1), "fairer"),
    ],
)
def test_a_further_goal_counts_in_the_measure_s_own_direction(scorecard, name, level, values, remedy):
    scores = SCORES.query("epsilon == 0.5 and remedy in ['fair', 'fairer']")
    further = scores.query("measure == 'accuracy'").assign(measure=fb.available_measures()["label"][name])
    further["value"] = further["remedy"].map(dict(zip(["fair", "fairer"], values, strict=True)))
    choice = fb.remedies.smallest_epsilon(pd.concat([scores, further]), scorecard, 0.7, 0.1, {name: level})
    assert (choice.remedy, choice.met) == (remedy, True)


@pytest.mark.parametrize(("goal", "cause"), [({"aucc": 0.9}, "Did you mean 'auc'"), ({"auc": 90}, "at most 1")])
def test_a_bad_goal_is_refused(scorecard, goal, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.Parameters.of({"goal": goal})
    with pytest.raises(fb.InputError, match=cause):
        fb.remedies.smallest_epsilon(SCORES, scorecard, goal=goal)


@pytest.mark.parametrize(
    ("values", "margin", "expected"),
    [
        ((0.85, 0.05, 0.6), 0.01, (True, True, False)),
        ((0.85, 0.095, 0.6), 0.01, (True, False, False)),
        ((0.805, 0.05, 0.6), 0.01, (True, False, False)),
        ((0.85, 0.05, 0.6), np.nan, (True, False, False)),
        ((0.75, 0.05, 0.6), 0.01, (False, False, False)),
        ((0.85, 0.15, 0.6), 0.01, (False, False, False)),
        ((0.85, np.nan, 0.6), 0.01, (False, False, False)),
        ((0.85, 0.02, 0.09), 0.01, (True, True, True)),
    ],
)
def test_a_check_says_if_the_goal_is_met_surely_and_by_a_model_that_finds_anyone(scorecard, values, margin, expected):
    goal = fb.remedies.smallest_epsilon(SCORES, scorecard, 0.8, 0.1).goal
    summary = pd.DataFrame({"measure": ["accuracy", GAP, RECALL], "value": values})
    check = goal.check(summary.assign(low=summary["value"] - margin, high=summary["value"] + margin))
    assert (check.met, check.sure, check.finds_few) == expected
    assert f"{values[0]:.3f}" in str(check)


def test_the_gap_pools_groups_by_one_column_as_fairlearn_does(adult):
    run = fb.train(fb.federate(adult), "tuned", rounds=10)
    runs = fb.sweep(adult, ["iid"], [None], recipe="tuned", rounds=10, details=True, jobs=1)
    target, predicted = (run.predictions[name] == ">50K" for name in ("target", "predicted"))
    expected = true_positive_rate_difference(target, predicted, sensitive_features=adult.frame.loc[target.index, "sex"])
    found = fb.remedies.Scorecard(adult).scores(runs).set_index(["part", "measure"])["value"]
    assert found["test", GAP] == pytest.approx(expected)
    assert found["test", RECALL] == pytest.approx(predicted[target].mean())
    assert fb.remedies.Scorecard(adult, "Race").groups == ("Asian-Pac-Islander", "Black", "White")


def test_a_gap_on_few_rows_is_kept_with_a_warning_and_a_fallback_is_said(scorecard):
    def verdict(scorecard):
        return scorecard.gap, bool(scorecard.groups), bool(scorecard.caution)

    assert verdict(scorecard) == (GAP, True, False)
    assert verdict(fb.remedies.Scorecard(make_table(300))) == (GAP, True, True)
    assert verdict(fb.remedies.Scorecard(make_table(300), "classes")) == (CLASS_GAP, True, False)
    assert verdict(fb.remedies.Scorecard(make_table(90))) == (CLASS_GAP, False, True)
    with pytest.raises(fb.InputError, match="needs two values"):
        fb.remedies.Scorecard(make_table(90), "g")
    with pytest.raises(fb.InputError, match="Unknown gap 'sex'"):
        fb.remedies.Scorecard(make_table(300), "sex")


@pytest.mark.parametrize(("epsilon", "moved"), [(None, True), (0.01, False)])
def test_the_criteria_s_gaps_are_fairlearn_s_and_a_threshold_that_stays_is_marked(epsilon, moved):
    settings = {"thresholds": "demographic-parity", "rounds": 20}
    runs = fb.sweep(TABLE, ["iid"], [epsilon], jobs=1, details=True, **settings)
    found = fb.remedies.Scorecard(TABLE).criteria(runs).set_index("measure")
    rows = fb.train(fb.federate(TABLE), epsilon=epsilon, **settings).predictions
    pair = (rows["target"] == TABLE.positive, rows["predicted"] == TABLE.positive)
    oracles = {"demographic parity gap": demographic_parity_difference, "equalised odds gap": equalized_odds_difference}
    for name, oracle in oracles.items():
        assert found["value"][name] == pytest.approx(oracle(*pair, sensitive_features=rows["group"]))
    assert set(found["moved"]) == {moved}


def test_the_saved_recipe_repeats_the_chosen_run_and_the_release_takes_over_its_remedy(tmp_path):
    variants = {"remedy": {"class weights": {"class_weights": True}}}
    runs = fb.sweep(TABLE, ["iid"], [2], recipe="tuned", rounds=5, variants=variants, jobs=1, details=True)
    scorecard = fb.remedies.Scorecard(TABLE)
    choice = fb.remedies.smallest_epsilon(scorecard.scores(runs), scorecard)
    choice.save_recipe(tmp_path / "recipe.yaml", runs, fb.Parameters.of({"dataset": str(tmp_path / "mine.csv")}))

    saved = fb.Parameters.of(yaml.safe_load((tmp_path / "recipe.yaml").read_text()))
    assert (saved.dataset, saved.epsilons, saved.focus_epsilon) == ("mine.csv", [2], 2)
    assert saved.clip == fb.remedies.settled_recipes(runs)["clip"].item()
    again = fb.sweep(TABLE, saved.scenarios, saved.epsilons, jobs=1, **saved.training)
    np.testing.assert_array_equal(again["value"], runs.metrics["value"])
    expected = {"epsilon": 2, "delta": 1e-5, "honest": None, "thresholds": False, "group_weights": False}
    assert choice.release_settings(runs) == expected | {"class_weights": True}


def test_a_release_is_saved_inside_epsilon_and_its_trials_score_like_it(tmp_path):
    saved = fb.remedies.save_release(tmp_path / "model.json", TABLE, {"epsilon": 8.0})
    model = fb.Predictor.load(tmp_path / "model.json")
    assert model.privacy == saved.model.privacy
    assert (model.privacy["covers"], model.privacy["epsilon"], model.privacy["seeded"]) == ("the whole file", 8, False)

    trials = fb.remedies.trial_releases(fb.remedies.Scorecard(TABLE), {"epsilon": 8.0}, [0, 1], jobs=1)
    accuracies = trials.query("measure == 'accuracy'")
    assert accuracies["seed"].tolist() == [0, 1]
    on_all_rows = (model.predict(TABLE.frame) == TABLE.frame[TABLE.target].astype(str)).mean()
    assert accuracies["value"].mean() == pytest.approx(on_all_rows, abs=0.05)


@pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
@pytest.mark.parametrize(
    ("epsilon", "declared", "is_saved"), [(None, True, False), (1.0, False, False), (1.0, True, True)]
)
def test_a_model_is_saved_and_tried_only_with_dp_and_a_declared_schema(tmp_path, epsilon, declared, is_saved):
    table = fb.load(make_frame(600), target="y", group="g")
    if declared:
        table = fb.load(make_frame(600), schema=table.schema.but(classes=["absent", "c0", "c1"]))
    path = tmp_path / "model.json"
    path.write_text("an earlier run's")
    saved = fb.remedies.save_release(path, table, {"epsilon": epsilon})
    trials = fb.remedies.trial_releases(fb.remedies.Scorecard(table), {"epsilon": epsilon}, [0], jobs=1)
    assert [path.exists(), saved.model is not None, not trials.empty] == [is_saved] * 3


def test_a_release_that_fails_leaves_no_earlier_file(tmp_path):
    path = tmp_path / "model.json"
    path.write_text("an earlier run's")
    with pytest.raises(fb.InputError, match="equal opportunity"):
        fb.remedies.save_release(path, TABLE, {"epsilon": 1.0, "thresholds": "demographic-parity"})
    assert not path.exists()


def test_the_frontier_holds_what_nothing_beats():
    frontier = definitions("07_remedies").frontier
    best = frontier(gaps=[0.2, 0.1, 0.3, 0.4, 0, 0.2, 0.5], accuracies=[0.8, 0.7, 0.7, 0.9, np.nan, 0.75, 0.9])
    assert best.index.tolist() == [1, 0, 3]


@pytest.mark.parametrize(
    ("rival", "values", "expected"),
    [
        ("thresholds", (0.79, 0.02, 0.5), "thresholds"),
        ("thresholds", (0.79, 0.3, 0.5), "tuned"),
        ("thresholds", (0.79, 0.2, 0.5), "tuned"),
        ("thresholds", (0.79, 0.0, 0.0), "tuned"),
        ("leaky", (0.79, 0.02, 0.5), "tuned"),
        ("thesis recipe", (0.79, 0.02, 0.5), "tuned"),
        ("tuned", (0.79, 0.0, 0.0), None),
    ],
)
def test_the_narrowest_gap_is_that_of_a_remedy_that_finds_positives_and_keeps_epsilon(rival, values, expected):
    scores = scores_of({(1.0, "tuned"): (0.8, 0.2, 0.5), (1.0, rival): values}, "validation")
    assert definitions("07_remedies").narrowest(fb.summarise(scores, by="remedy"), GAP) == expected
