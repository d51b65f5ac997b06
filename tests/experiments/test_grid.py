"""`grid=`, and choosing among its cells."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.recipe import SETTINGS

TABLE = make_table(700)
SMALL = {"clients": 3, "rounds": 3, "jobs": 1}
RATES = {"learning_rate": [0.001, 0.3, 1.0]}


def test_every_cell_is_the_run_with_those_keywords():
    grid = {"learning_rate": np.array([0.05, 0.2]), "hidden": [[], [4]], "alpha": [0.3, 5], "batch_size": [None, 50]}
    swept = fb.sweep(TABLE, "dirichlet", [2], grid=grid, **SMALL)
    assert list(swept)[:7] == ["scenario", "epsilon", "seed", *grid]
    assert len(fb.summarise(swept)) == 16
    rows = swept.query("learning_rate == 0.2 and hidden == '[4]' and alpha == 5 and batch_size == 'None'")
    settings = {"learning_rate": 0.2, "hidden": [4], "batch_size": None, "rounds": 3}
    run = fb.train(fb.federate(TABLE, "dirichlet", 3, alpha=5), epsilon=2, **settings)
    np.testing.assert_array_equal(rows["value"], run.metrics["value"])


@pytest.mark.parametrize("name", SETTINGS)
def test_any_setting_of_the_recipe_can_be_a_column_of_every_table(name):
    value = 2 if name == "honest" else getattr(fb.Recipe(rounds=2), name)
    others = {key: one for key, one in {"rounds": 2, "noise": "shared"}.items() if key != name}
    runs = fb.sweep(TABLE, "iid", [None], grid={name: [value]}, clients=2, jobs=1, details=True, **others)
    assert name in runs.metrics
    for frame in (runs.history, runs.privacy, runs.clients):
        assert frame.columns.is_unique
        assert {name, f"grid_{name}"} & set(frame.columns[:4])


def test_the_scenario_s_settings_can_too():
    grid = {"percent": [0, 100], "n": [1, 3], "clients": [3, 6]}
    swept = fb.per_run(fb.sweep(TABLE, "non-iid", [None], grid=grid, rounds=3, jobs=1), "log_loss")
    named = fb.per_run(fb.sweep(TABLE, "non-iid-100", [None], n=1, **SMALL), "log_loss")
    assert swept.query("percent == 100 and grid_n == 1 and clients == 3")["value"].item() == named["value"].item()


def test_a_summary_of_the_history_keeps_a_numeric_setting_apart():
    history = fb.sweep(TABLE, "iid", [None], grid=RATES, details=True, **SMALL).history
    assert len(fb.summarise(history.query("model == 'global' and part == 'test'").drop(columns="client"), "loss")) == 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"grid": {"learning_rat": [1]}}, "Did you mean 'learning_rate'"),
        ({"grid": {"clip": []}}, r"grid\['clip'\] is empty"),
        ({"grid": {"clip": [1, 1]}}, "lists 1 twice"),
        ({"grid": {"clip": [1, -1]}}, "clip must be above 0"),
        ({"grid": {"clip": [1]}, "clip": 2}, "both as a keyword and in grid"),
        ({"grid": {"epsilon": [1]}}, "Give its values as epsilons="),
        ({"grid": {"alpha": [1, 2]}}, r"'dirichlet\(alpha=3\)' sets alpha itself"),
        ({"grid": {"mu": [1, 2]}}, "None of the scenarios"),
        ({"grid": ["clip"]}, "grid must be"),
        ({"grid": {"clip": [1]}, "variants": {"a": {"b": {"clip": 2}}}}, "both by a variant and in grid"),
    ],
)
def test_a_bad_grid_is_refused_before_any_training(settings, message, monkeypatch):
    monkeypatch.setattr(Workers, "run", None)
    with pytest.raises(fb.InputError, match=message):
        fb.sweep(TABLE, "dirichlet(alpha=3)", [1], **SMALL, **settings)


@pytest.mark.parametrize(("measure", "pick"), [("accuracy", "idxmax"), ("log_loss", "idxmin")])
def test_each_seed_s_choice_goes_by_its_validation_rows_alone(measure, pick):
    runs = fb.sweep(TABLE, "iid", [None, 3], [0, 1], fusions=["fedavg", "median"], grid=RATES, details=True, **SMALL)
    best = runs.best(measure)
    validated = fb.per_run(runs.validation, measure)
    places = validated.groupby(["fusion", "epsilon", "seed"], sort=False)["value"].agg(pick)
    assert best.chosen["learning_rate"].tolist() == validated["learning_rate"][places].tolist()
    assert (
        fb.per_run(best.metrics, measure)["value"].tolist()
        == fb.per_run(runs.metrics, measure)["value"][places].tolist()
    )
    assert len(fb.summarise(best.metrics)) == 4

    blind = [replace(one, confusion=one.confusion.copy(), estimated=one.estimated.copy()) for one in runs.outcomes]
    for outcome in blind:
        outcome.final_counts[:] = outcome.estimated[0] = 1
    pd.testing.assert_frame_equal(replace(runs, outcomes=blind).best(measure).chosen, best.chosen)


def test_a_run_that_diverged_is_not_chosen_and_there_must_be_a_choice():
    runs = fb.sweep(TABLE, "iid", [None], grid={"learning_rate": [1e30, 0.1]}, details=True, **SMALL)
    assert len(runs.diverged) == 1
    assert runs.best("brier").chosen["learning_rate"].tolist() == [0.1]
    with pytest.raises(fb.InputError, match="nothing to choose among"):
        runs.best().best()


@given(st.sampled_from(["group", "target"]), st.floats(0.001, 0.4), st.integers(50, 300), st.integers(0, 99))
def test_a_minority_gets_its_share_and_the_test_rows_stay(minority, share, rows, seed):
    federation = fb.federate(TABLE, "quantity", 2, seed, minority=minority, minority_share=share, dealt_rows=rows)
    sizes = TABLE.frame["g" if minority == "group" else "y"].value_counts()
    dealt = federation.assignment.query("part in ['train', 'validation']")
    assert len(dealt) == rows == federation.assignment["client"].count()
    assert dealt[minority].isin(sizes.index[sizes < sizes.mean()]).sum() == round(share * rows)
    assert (federation.assignment["part"] == "test").equals(fb.federate(TABLE, seed=seed).assignment["part"] == "test")


def test_unused_rows_reach_no_model_and_no_comparison():
    table = table_of(make_frame(700).assign(site=np.resize(["a", "b"], 700)), "site")
    federation = fb.federate(table, minority_share=0.05)
    unused = federation.assignment["part"] == "unused"
    changed = replace(table, frame=table.frame.assign(x0=table.frame["x0"] + 9 * unused))
    one, other = (fb.train(replace(federation, table=own), "tuned", rounds=3).outcome for own in (table, changed))
    assert unused.sum() > 100
    assert np.array_equal(one.weights, other.weights)
    assert fb.compare(federation, [None], 2, 1, rounds=2, jobs=1, details=True).rows.sum() == 700 - unused.sum()
    with pytest.raises(
        fb.InputError, match=r"dealt_rows=550 is more than the \d+ that can be dealt with minority_share"
    ):
        fb.federate(table, minority_share=0.05, dealt_rows=550)
