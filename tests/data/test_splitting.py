from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.data.splitting import PARTS, TEST


@given(st.integers(2, 7), st.integers(0, 99))
def test_folds_test_every_row_once_and_spread_each_client_s_classes_evenly(count, seed):
    frame = make_frame(90, seed=seed).assign(site=pd.Categorical(np.arange(90) ** 2 // 2000))
    table = table_of(frame, "site")
    tested = np.array([fb.federate(table, fold=(at, count), seed=seed).part == TEST for at in range(count)])
    assert (tested.sum(axis=0) == 1).all()
    for by in (["site"], ["site", "y"]):
        sizes = pd.DataFrame(tested.T).groupby([frame[name] for name in by], observed=True).sum()
        assert (sizes.max(axis=1) - sizes.min(axis=1) <= 1).all()


def test_a_fold_keeps_a_person_whole_and_does_not_depend_on_the_scenario():
    table = make_table(300)
    table = replace(table, frame=table.frame.assign(who=np.arange(300) % 70), person="who")
    even, skewed = (fb.federate(table, name, 3, fold=(1, 4)).part == TEST for name in ("iid", "normal"))
    assert (even == skewed).all()
    assert pd.Series(even).groupby(table.people).nunique().max() == 1


def test_test_size_is_that_share_of_every_class_and_group():
    table = make_table(1000)
    tested = fb.federate(table, test_size=0.3).part == TEST
    assert (np.bincount(table.cells[tested]) == -(-3 * np.bincount(table.cells) // 10)).all()
    assert fb.federate(table, test_size=0.2).fingerprint == fb.federate(table).fingerprint


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ({"test_size": 30}, "test_size"),
        ({"test_size": 0}, "test_size"),
        ({"fold": 2}, "must be a pair"),
        ({"fold": (5, 5)}, "fold's number"),
        ({"fold": (0, 1)}, "number of folds"),
        ({"fold": (0, 5), "test_size": 0.3}, "Both test_size and fold"),
    ],
)
def test_a_split_that_makes_no_sense_is_refused(given, says):
    with pytest.raises(fb.InputError, match=says):
        fb.federate(make_table(), **given)


def test_the_table_s_own_split_is_not_overridden():
    table = make_table()
    frame = table.frame.assign(part=pd.Categorical.from_codes(np.arange(600) % 3, PARTS))
    with pytest.raises(fb.InputError, match="Both the table's split and fold"):
        fb.federate(replace(table, frame=frame, split="part"), fold=(0, 5))
