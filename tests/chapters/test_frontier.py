import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import true_positive_rate_difference
from samples import make_table

import fbhelpers as fb
from fbhelpers.chapters.fusion import analysis as robustness
from fbhelpers.chapters.fusion.parameters import usable_rules
from fbhelpers.chapters.remedies import analysis as frontier
from fbhelpers.chapters.remedies import findings

POINTS = {  # accuracy, gap and recall on the validation rows
    (0.1, "plain"): (0.78, 0.30, 0.4),
    (0.1, "finds no positives"): (0.76, 0.00, 0.0),
    (0.5, "plain"): (0.82, 0.25, 0.5),
    (0.5, "fair"): (0.80, 0.08, 0.5),
    (0.5, "fairer"): (0.79, 0.02, 0.5),
    (0.5, "leaky"): (0.99, 0.00, 0.9),
    (np.inf, "fair"): (0.84, 0.03, 0.6),
}
SCORES = pd.DataFrame(
    {"epsilon": epsilon, "remedy": remedy, "seed": 0, "part": part, "n": 99, "measure": measure}
    | {"value": value if part == "validation" else 1 - value, "guarantee": "void" if remedy == "leaky" else "record"}
    for (epsilon, remedy), values in POINTS.items()
    for measure, value in zip((frontier.ACCURACY, frontier.GROUP_GAP, frontier.RECALL), values, strict=True)
    for part in ("validation", "test")
)


@pytest.mark.parametrize(
    ("floor", "cap", "expected"),
    [
        (0.7, 0.5, (0.1, "plain", True)),
        (0.7, 0.1, (0.5, "fair", True)),
        (0.7, 0.05, (0.5, "fairer", True)),
        (None, 0.1, (np.inf, "fair", True)),
        (0.9, 0.1, (np.inf, "fair", False)),
    ],
)
def test_the_choice_goes_by_validation_rows_and_is_never_void_or_blind(floor, cap, expected):
    choice = frontier.choose(SCORES, frontier.GROUP_GAP, floor, cap)
    assert (choice.epsilon, choice.remedy, choice.met) == expected


@pytest.mark.parametrize(
    ("asked", "majority", "floor", "warns"),
    [(None, 0.7, 0.82, False), (None, 0.83, 0.835, False), (None, 0.85, 0.839, True), (0.7, 0.75, 0.7, True)],
)
def test_a_floor_that_a_constant_answer_meets_is_avoided_or_named(asked, majority, floor, warns):
    choice = frontier.choose(SCORES, frontier.GROUP_GAP, asked, 0.1, majority=majority)
    assert choice.floor == floor
    text = findings.headline(choice, {frontier.GROUP_GAP: "gap"})
    assert (f"commonest answer alone scores {majority:.3f}" in text) == warns


def test_the_frontier_holds_what_nothing_beats():
    points = pd.DataFrame({"accuracy": [0.8, 0.7, 0.7, 0.9, np.nan], "gap": [0.2, 0.1, 0.3, 0.4, 0]})
    assert frontier.efficient(points, "gap").tolist() == [True, True, False, True, False]


def test_the_gap_pools_groups_by_one_column_as_fairlearn_does(adult):
    run, (gap, compared) = fb.train(fb.federate(adult), "tuned", rounds=10), frontier.choose_gap(adult, None)
    runs = fb.sweep(adult, ["iid"], [None], recipe="tuned", rounds=10, details=True, jobs=1)
    target, predicted = (run.predictions[name] == ">50K" for name in ("target", "predicted"))
    expected = true_positive_rate_difference(target, predicted, sensitive_features=adult.frame.loc[target.index, "sex"])
    found = frontier.remedy_scores(runs, compared).set_index(["part", "measure"])["value"]
    assert found["test", gap] == pytest.approx(expected)
    assert found["test", frontier.RECALL] == pytest.approx(predicted[target].mean())
    assert frontier.choose_gap(adult, "Race")[1].names == ("Asian-Pac-Islander", "Black", "White")


def test_a_gap_on_few_rows_is_kept_with_a_warning_and_a_fallback_is_said():
    gap, compared = frontier.choose_gap(few := make_table(300), None)
    assert gap == frontier.GROUP_GAP
    assert f"only about {compared.fewest} test rows" in findings.doubt_about_gap(few, compared, None)
    fewer = make_table(90)
    assert frontier.choose_gap(fewer, None) == (frontier.CLASS_GAP, None)
    assert "says nothing of fairness between groups" in findings.doubt_about_gap(fewer, None, None)
    assert findings.doubt_about_gap(fewer, None, "classes") == ""
    with pytest.raises(fb.InputError, match="needs two values"):
        frontier.choose_gap(fewer, "g")
    with pytest.raises(fb.InputError, match="Unknown gap 'sex'"):
        frontier.choose_gap(make_table(300), "sex")


def test_voice_is_1_under_fedavg_and_0_when_the_minority_s_holders_are_set_aside():
    federation = fb.federate(table := make_table(1000, groups=2), "non-iid-100", 4, n=1)
    shares = robustness.minority_shares(federation)
    rules = ["fedavg", lambda updates: updates.mean(1 - shares)]
    runs = fb.sweep(table, ["non-iid-100"], [None], clients=4, fusions=rules, rounds=2, details=True, jobs=1)
    found = robustness.rule_scores(runs)
    assert sorted(shares) == [0, 0, 1, 1]
    assert found.query("measure == 'voice'")["value"].tolist() == pytest.approx([1, 0])


def test_a_rule_withstands_a_fault_only_if_it_keeps_its_scores_and_does_not_diverge():
    faults = {"no fault": {}, "reversed": {"faulty": 1, "fault_scale": 1e20}}
    settings = {"fusions": ["fedavg", "median"], "rounds": 30, "learning_rate": 0.5, "clients": 5, "jobs": 1}
    runs = fb.sweep(make_table(1500), ["iid"], [None], variants={"fault": faults}, details=True, **settings)
    damage = robustness.damage(robustness.rule_scores(runs)).set_index("fusion")
    assert damage[["diverged", "withstands"]].to_numpy().tolist() == [[True, False], [False, True]]
    assert damage.loc["fedavg", "value"] < -0.2


@pytest.mark.parametrize(
    ("name", "level", "values", "remedy"),
    [
        ("auc", 0.9, (0.85, 0.92), "fairer"),
        ("brier", 0.12, (0.11, 0.10), "fair"),
        ("brier", 0.12, (0.13, 0.10), "fairer"),
        ("calibration_slope", 0.8, (1.3, 1.1), "fairer"),
    ],
)
def test_a_further_goal_counts_in_the_measure_s_own_direction(name, level, values, remedy):
    scores = SCORES.query("epsilon == 0.5 and remedy in ['fair', 'fairer']")
    further = scores[scores["measure"] == frontier.ACCURACY].assign(measure=fb.available_measures()["label"][name])
    further["value"] = further["remedy"].map(dict(zip(["fair", "fairer"], values, strict=True)))
    choice = frontier.choose(pd.concat([scores, further]), frontier.GROUP_GAP, 0.7, 0.1, {name: level})
    assert (choice.remedy, choice.met) == (remedy, True)


@pytest.mark.parametrize(("goal", "cause"), [({"aucc": 0.9}, "Did you mean 'auc'"), ({"auc": 90}, "at most 1")])
def test_a_bad_goal_is_refused(goal, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.Parameters.of({"goal": goal})


def test_with_four_clients_a_robust_rule_gets_the_f_of_the_fault_or_says_that_it_has_none():
    rules, _ = usable_rules(["zeno", "trimmed-mean", "multi-krum", "median", "zeno(f=0)"], 4)
    assert rules == ["fedavg", "zeno(f=1)", "trimmed-mean(f=1)", "multi-krum", "median", "zeno(f=0)"]
    assert usable_rules(["zeno"], 10)[0] == ["fedavg", "zeno"]
    assert usable_rules(["zeno"], 10, faulty=3)[0] == ["fedavg", "zeno(f=3)"]
    federation = fb.federate(make_table(), clients=4)
    with pytest.warns(UserWarning, match="Zeno has f = 0, and allows for no fault. Give f=1"):
        fb.train(federation, rounds=1, fusion="zeno")
    with pytest.warns(UserWarning, match="f=1 takes 5 clients"):
        fb.sweep(federation.table, ["iid"], [None], clients=4, rounds=1, fusion="multi-krum", jobs=1)
