"""Sentences on made-up results that point one way and then the other, so that a reversed conclusion fails."""

import re
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.report import phrases

TABLE = make_table()


def estimates(column, values, margin=0.002, n=500):
    rows = pd.DataFrame({"measure": "accuracy", column: list(values), "value": list(values.values())})
    rows = rows.assign(low=rows["value"] - margin, high=rows["value"] + margin, n=n)
    return rows.assign(side=(rows["low"] > 0).astype(int) - (rows["high"] < 0))


def numbers(text):
    return [float(number.replace("−", "-")) for number in re.findall(r"[−+]?\d+(?:\.\d+)?", text)]


def test_a_level_gives_each_value_with_its_setting():
    assert numbers(fb.text.level(estimates("epsilon", {np.inf: 0.83, 2: 0.82, 0.5: 0.7}))) == [0.83, 0.82, 2, 0.7, 0.5]


def test_of_many_levels_the_extremes_are_given():
    assert numbers(fb.text.level(estimates("clip", {1: 0.8, 2: 0.6, 3: 0.9, 4: 0.7}))) == [0.6, 2, 0.9, 3]


@pytest.mark.parametrize(("margin", "doubted"), [(0.04, False), (0.06, True), (np.nan, True)])
def test_groups_whose_intervals_overlap_may_differ_by_chance(margin, doubted):
    assert ("chance" in fb.text.level(estimates("name", {"a": 0.5, "b": 0.6}, margin))) == doubted


def test_a_group_with_few_rows_says_how_few_but_not_under_five():
    assert numbers(fb.text.level(estimates("name", {"a": 0.5, "b": 0.6, "c": 0.7}, n=[30, 12, 3]))) == [
        0.5,
        0.6,
        12,
        0.7,
        5,
    ]


@pytest.mark.parametrize(("change", "said", "unsaid"), [(-0.02, "lower", "higher"), (0.02, "higher", "lower")])
def test_a_clear_difference_has_its_direction_and_size(change, said, unsaid):
    for changes in ({"a": change}, {"a": change, "b": change / 2}):
        text = fb.text.difference(estimates("rule", changes), "FedAvg")
        assert (said in text, unsaid in text, "chance" in text) == (True, False, False)
        assert abs(numbers(text)[0]) == 0.02


@pytest.mark.parametrize("changes", [{"a": -0.004}, {"a": 0.001, "b": -0.004}])
def test_an_unclear_difference_comes_with_the_size_that_is_ruled_out(changes):
    text = fb.text.difference(estimates("rule", changes, margin=0.0101), "FedAvg")
    assert (numbers(text)[-1], "lower" in text, "higher" in text) == (0.015, False, False)
    assert "at most" not in fb.text.difference(estimates("rule", changes, margin=0.7), "FedAvg")


def test_a_small_clear_difference_does_not_hide_a_large_unclear_one():
    changes = estimates("rule", {"a": 0.01, "b": -0.2}, margin=np.array([0.002, 0.3]))
    assert numbers(fb.text.difference(changes, "FedAvg")) == [0.01, -0.2]


def test_one_seed_makes_no_difference_clear():
    text = fb.text.difference(estimates("rule", {"a": -0.2}, margin=np.nan), "FedAvg")
    assert (numbers(text), "chance" in text, "lower" in text) == ([-0.2], True, False)


@pytest.mark.parametrize(("margin", "doubted"), [(0.01, False), (0.05, True)])
def test_a_choice_is_set_against_the_usual_value(margin, doubted):
    tested = estimates("recipe", {"yours": 0.8, "tuned": 0.83, "other": 0.9}, margin)
    text = fb.text.choice(tested, "recipe", "tuned", "yours")
    assert (numbers(text), "chance" in text) == ([0.83, 0.8], doubted)
    assert numbers(fb.text.choice(tested, "recipe", "yours", "yours")) == []


@pytest.mark.parametrize("guarantee", ["record", "void"])
@pytest.mark.parametrize("margin", [0.002, 0.3, np.nan])
@pytest.mark.parametrize("values", [{"a": 0.1}, dict.fromkeys("abcd", 0.1), {"a": 0.1, "b": 0.2, "c": 0.15, "d": 0.3}])
def test_every_template_marks_a_void_epsilon(guarantee, margin, values):
    rows = estimates("rule", values, margin).assign(guarantee="record")
    rows.loc[len(rows) // 2, "guarantee"] = guarantee
    rows.insert(1, "epsilon", 1.0)
    chosen = rows["rule"][len(rows) // 2]
    texts = [fb.text.level(rows), fb.text.difference(rows, "z")]
    texts += [fb.text.choice(rows, "rule", chosen, against) for against in ("a", chosen)]
    assert ["void" in text for text in texts] == [guarantee == "void"] * 4


@pytest.mark.parametrize(
    ("sizes", "expected"), [([330, 270], [1, 45]), ([480, 40, 40, 40], [3, 4, 20]), ([300, 300], [])]
)
def test_the_small_groups_are_named_with_their_share(sizes, expected):
    groups = pd.Categorical(np.repeat([f"g{place}" for place in range(len(sizes))], sizes))
    assert numbers(fb.text.minorities(table_of(make_frame().assign(g=groups)))) == expected


def test_no_rows_give_no_text_and_no_summary():
    grid = fb.sweep(TABLE, ["iid"], [None], rounds=1, jobs=1).head(0)
    summary = fb.summarise(grid, "accuracy", by="epsilon")
    changes = fb.differences(grid, "accuracy", of="epsilon", against=1.0)
    assert fb.text.level(summary) == fb.text.difference(changes, "z") == fb.text.choice(summary, "epsilon", 1, 2) == ""
    assert fb.wide(summary, "name", "epsilon").empty


def test_the_set_up_is_that_of_the_runs():
    runs = fb.sweep(TABLE, ["iid", "normal"], [None, 1], [0, 1], clients=3, rounds=7, hidden=[4], details=True, jobs=1)
    assert numbers(phrases.study_setting(runs)) == [3, 2, 8, 4, 2, 7, 2]  # clients, scenarios, widths, rounds, seeds
    assert numbers(phrases.training(runs))[:4] == [8, 2, 2, 2]


@pytest.mark.parametrize(("delta", "warned"), [(1e-5, False), (0.01, True)])
def test_a_delta_that_is_large_for_a_client_is_warned_of(delta, warned):
    runs = fb.sweep(TABLE, ["iid"], [1], clients=2, rounds=1, delta=delta, details=True, jobs=1)
    assert ("smaller delta" in phrases.training(runs)) == warned


def test_the_set_up_gives_the_clips_of_the_private_runs():
    runs = fb.sweep(TABLE, ["iid"], [None, 0.1, 100], recipe="tuned", clients=3, rounds=2, details=True, jobs=1)
    plain, tight, loose = (spec.recipe.clip for spec in runs.specs)
    assert tight < min(plain, loose)
    assert f"a norm of {tight:g} to {loose:g}, " in phrases.training(runs)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"rounds": 40, "evaluate_every": 20, "learning_rate": 0.5}, ""),
        ({"rounds": 20, "learning_rate": 1e12}, "1 run diverged"),
        ({"rounds": 6, "evaluate_every": 3, "learning_rate": 0.2}, "add rounds"),
        ({"rounds": 1, "learning_rate": 1e-9, "hidden": [1]}, "the same answer"),
    ],
)
def test_caveats(settings, said):
    text = phrases.caveats(fb.sweep(TABLE, ["iid"], [None], details=True, jobs=1, **settings))
    assert said in text
    assert bool(text) == bool(said)


@pytest.mark.parametrize(
    ("guarantee", "resample", "said"),
    [
        ("record", None, ""),
        ("client", None, "a whole client"),
        ("void", None, "exact loss"),
        ("void", "smote", "resampling"),
    ],
)
def test_a_guarantee_that_is_not_a_record_s_is_said_with_its_cause(guarantee, resample, said):
    text = phrases.guarantee(
        SimpleNamespace(
            guarantees=["none", guarantee], specs=[SimpleNamespace(resample=resample, recipe=fb.Recipe())] * 2
        )
    )
    assert said in text
    assert bool(text) == bool(said)


@pytest.mark.parametrize("changes", [{"a": 0.0}, {"a": 0.0, "b": 0.0}])
def test_runs_with_the_same_scores_are_called_identical(changes):
    text = fb.text.difference(estimates("rule", changes, margin=0), "FedAvg")
    assert ("identical" in text, "chance" in text, "at most" in text) == (True, False, False)


def test_only_the_runs_whose_epsilon_is_void_are_said_to_be():
    rules = {"rule": {"plain": {}, "reads losses": {"fusion": "q-fedavg"}}}
    runs = fb.sweep(TABLE, ["iid"], [None, 1], [0], variants=rules, clients=2, rounds=1, jobs=1, details=True)
    assert numbers(phrases.guarantee(runs)) == [1, 2]
