"""Neither the scale of a column nor copies of rows pass for a gain."""

import numpy as np
import pandas as pd
import pytest
from decision import simulated_frame
from hypothesis import given, settings
from hypothesis import strategies as st

import fbhelpers as fb
from fbhelpers.data.copies import originals, units_of

ONCE = {"repeats": 1, "jobs": 1, "progress": False}


def rows():
    return simulated_frame(np.full((4, 6), 0.8), 300, np.random.default_rng(0))


def compared(frame):
    return fb.compare(fb.load(frame, target="ill", client="site"), details=True, **ONCE)


def aucs(comparison):
    return comparison.mean(metrics=["auc"]).set_index("arm")["value"]


def test_a_monotone_transform_costs_alone_and_pooled_under_a_hundredth():
    frame = rows()
    skewed = frame.assign(**np.exp(1.5 * frame.filter(like="x")))
    loss = aucs(compared(frame)) - aucs(compared(skewed))
    assert loss[["alone", "pooled"]].abs().max() < 0.01


def test_alone_has_an_input_for_each_level_that_a_study_has():
    rng = np.random.default_rng(0)
    level = rng.integers(120, size=6_000)
    ill = rng.random(6_000) < np.where(level % 2, 0.9, 0.1)
    frame = pd.DataFrame({"ward": [f"ward {one}" for one in level], "ill": ill, "site": np.arange(6_000) % 2})
    assert aucs(compared(frame))["alone"] > 0.88  # 0.9 is possible, and 0.76 with 50 inputs


@pytest.mark.parametrize("shift", [0, 1], ids=["at the same site", "at another site"])
def test_copies_share_a_fold_count_once_and_are_reported(shift):
    frame = rows()
    doubled = pd.concat([frame, frame.assign(site=(frame["site"] + shift) % 4)], ignore_index=True)
    once, twice = compared(frame), compared(doubled)
    np.testing.assert_array_equal(*np.split(twice.folds.numbers[0], 2))
    assert aucs(twice)["pooled"] == pytest.approx(aucs(once)["pooled"], abs=0.01)
    widths = [one.overall.query("metric == 'brier' and arm == 'pooled'").eval("high - low") for one in (once, twice)]
    assert widths[1].item() > 0.9 * widths[0].item()
    assert once.copies_note == ""
    with pytest.warns(UserWarning, match="1,200 rows are copies"):
        fb.compare(fb.load(doubled, target="ill", client="site"), **ONCE)


@pytest.mark.parametrize("name", ["adult", "stroke"])
def test_people_who_are_alike_by_chance_are_no_copies(name):
    table = fb.load(name)
    inputs = [column.name for column in table.inputs]
    assert table.frame.duplicated([*inputs, table.target]).any()
    assert (originals(table.frame, inputs, table.classes.codes) == np.arange(len(table))).all()


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 20)), min_size=1, max_size=20))
@settings(max_examples=50)
def test_a_unit_holds_a_person_s_rows_and_their_copies(pairs):
    people, copied = np.array(pairs).T
    copied %= len(pairs)
    units = units_of(people, copied)
    assert (units == units[copied]).all()
    assert pd.Series(units).groupby(people).nunique().max() == 1
    assert (units_of(people, np.arange(len(pairs))) == pd.factorize(people)[0]).all()
