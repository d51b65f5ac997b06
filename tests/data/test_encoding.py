from dataclasses import replace

import numpy as np
import pandas as pd
from samples import make_table
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import fbhelpers as fb
from fbhelpers.data.encoding import Encoder
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.data.table import MAX_LEVELS, Column


def encode(values, fit_rows, bounds=None):
    frame = pd.DataFrame({"a": values})
    return Encoder.fit((Column.of(frame["a"], bounds),), frame, np.array(fit_rows)).transform(frame)


def test_inputs_equal_scikit_learn_s(adult):
    federation = fb.federate(adult)
    training, test = adult.frame[federation.part == TRAIN], adult.frame[federation.part == TEST]
    blocks = []
    for column in adult.inputs:
        oracle = OneHotEncoder(sparse_output=False) if column.kind == "category" else StandardScaler()
        blocks.append(oracle.fit(training[[column.name]]).transform(test[[column.name]]))
    np.testing.assert_allclose(federation.rows(TEST).features, np.hstack(blocks), atol=1e-5)


def test_held_out_rows_do_not_reach_the_model():
    table = make_table()
    federation = fb.federate(table, clients=3)
    frame = table.frame.copy()
    frame.loc[federation.part != TRAIN, "x0"] = 1e4
    changed = fb.federate(replace(table, frame=frame), clients=3)
    assert np.array_equal(*(fb.train(one, rounds=2).outcome.weights for one in (federation, changed)))


def test_a_gap_is_the_mean_and_a_flag():
    assert encode([1.0, 3.0, np.nan], [0, 1, 2]).tolist() == [[-1, 0], [1, 0], [0, 1]]


def test_public_bounds_replace_fitting_and_clip():
    assert encode([0, 50, 100, 250], [1], bounds=(0, 100)).ravel().tolist() == [-1, 0, 1, 1]


def test_a_level_unseen_in_training_sets_no_input():
    assert encode(pd.Categorical(["a", None, "b"]), [0, 1]).tolist() == [[1, 0, 0], [0, 1, 0], [0, 0, 0]]


def test_rare_levels_share_one_input():
    common = [f"common{i}" for i in range(MAX_LEVELS - 1)] * 2
    inputs = encode(pd.Categorical([*common, "rare1", "rare2", "unseen"]), range(len(common) + 2))
    assert inputs.shape[1] == MAX_LEVELS
    assert inputs[:, -1].tolist() == [0] * len(common) + [1, 1, 1]
    assert (inputs.sum(axis=1) == 1).all()
