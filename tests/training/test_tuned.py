import numpy as np
import pandas as pd
import pytest
import torch
from samples import make_table, needs, table_of, value, with_sizes
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.data.table import Column
from fbhelpers.training.basis import Basis, cut_points
from fbhelpers.training.calibration import band_counts, calibration_from, knots_for


def test_a_spike_is_set_aside_and_the_rest_cut_evenly():
    counts = np.append(900, np.ones(100))
    assert cut_points(np.arange(101.0), counts, 2).tolist() == [0, 2, 50, 98]
    assert cut_points(np.array([3.0]), np.array([10]), 2).tolist() == [3]


def test_a_number_with_public_bounds_is_cut_without_reading_a_row():
    basis = Basis.fit((Column("age", "number", 1, (0, 100)),), np.empty((0, 1)), 3)
    assert basis(np.float32([[0.25]])).tolist() == [[1, 1, 0.5, 0]]
    assert fb.train(fb.federate(make_table(3000)), "tuned", rounds=1, centre=False).recipe.cuts == 0


def test_cuts_fit_what_a_line_cannot_and_every_form_of_the_model_agrees(tmp_path):
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=4000) * (rng.random(4000) < 0.6)
    frame = pd.DataFrame({"x": np.where(rng.random(4000) < 0.05, np.nan, x), "y": pd.Categorical((x > 0) & (x < 1.5))})
    federation = fb.federate(table_of(frame), clients=4)
    run, whole = (fb.train(federation, "tuned", **settings) for settings in ({}, {"cuts": 0}))
    assert value(run.metrics, "overall", "accuracy") > 0.9 > 0.7 > value(whole.metrics, "overall", "accuracy")
    run.predictor.save(tmp_path / "model.json")
    test = frame[federation.part == TEST]
    loaded = fb.Predictor.load(tmp_path / "model.json")
    assert loaded.predict(test).tolist() == run.predictions["predicted"].tolist()
    module = run.model(torch.tensor(federation.encoder.transform(test))).softmax(1).detach().numpy()
    assert module == pytest.approx(loaded.probabilities(test).to_numpy(), abs=1e-5)


def test_from_exact_counts_calibration_is_logistic_regression():
    rng = np.random.default_rng(0)
    margin = rng.normal(0, 2.5, 20_000)
    classes = (rng.random(20_000) < expit(0.4 * margin - 0.5)).astype(int)
    knots = knots_for(20_000, 0.0)
    counts = band_counts(np.column_stack([0 * margin, margin]), classes, np.ones(20_000), knots)
    exact = LogisticRegression(C=1e9).fit(margin[:, None], classes)
    assert counts.sum() == 20_000
    assert calibration_from(counts, knots, 0.0, 2) == pytest.approx((exact.coef_[0, 0], exact.intercept_[0]), abs=0.01)


@pytest.mark.parametrize("classes", [2, 4])
def test_calibration_mends_what_clipping_does(classes):
    federation = fb.federate(make_table(20_000, classes, numbers=2), clients=2)
    settings = {"epsilon": 1, "clip": 0.2, "learning_rate": 5, "hidden": []}
    slopes = [
        value(fb.train(federation, "tuned", calibrate=calibrate, **settings).metrics, "overall", "calibration_slope")
        for calibrate in (False, True)
    ]
    assert slopes[0] < 0.6
    assert slopes[1] == pytest.approx(1, abs=0.12)


def test_tuned_calibrates_only_where_that_is_covered_and_undoes_nothing():
    federation = fb.federate(make_table(), clients=5)
    for settings in ({}, {"class_weights": True}, {"fusion": "median"}, {"unit": "client"}):
        assert fb.train(federation, "tuned", epsilon=1, rounds=1, **settings).recipe.calibrate == (not settings)
    with pytest.raises(fb.InputError, match="would undo class_weights"):
        fb.train(federation, calibrate=True, class_weights=True)
    with pytest.raises(fb.InputError, match="would undo undersample"):
        fb.train(federation, calibrate=True, undersample=True)
    with pytest.raises(fb.InputError, match="counts behind calibrate"):
        fb.train(federation, epsilon=1, unit="client", calibrate=True)


def test_clients_of_any_size_take_the_same_steps():
    run = fb.train(with_sizes(make_table(), [2, 400, 50]), epsilon=1, rounds=2, batches=4)
    assert run.privacy[["sample_rate", "steps"]].drop_duplicates().to_numpy().tolist() == [[0.25, 8]]


def mean(grid, name):
    return fb.summarise(grid, name, by="epsilon").set_index("epsilon")["value"]


@pytest.mark.slow
def test_adult_with_shared_noise():
    grid = fb.sweep(
        fb.load("adult-full"), ["iid"], [0.1, 1], range(5), recipe="tuned", noise="shared", evaluate_every=100
    )
    assert (mean(grid, "auc") >= [0.896, 0.910]).all()
    assert (mean(grid, "accuracy") >= [0.843, 0.853]).all()
    assert 0.85 <= mean(grid, "calibration_slope")[1] <= 1.15


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_stroke_trial_s_very_unequal_countries():
    table = fb.load("stroke")
    grid = fb.sweep(table, ["natural"], [0.1, None], [0], recipe="tuned", noise="shared", evaluate_every=100, jobs=1)
    federation = fb.federate(table)
    inputs = federation.encoder.transform(table.frame)
    train, test = federation.part == TRAIN, federation.part == TEST
    pooled = LogisticRegression(max_iter=1000).fit(inputs[train], table.classes.codes[train])
    best = roc_auc_score(table.classes.codes[test], pooled.decision_function(inputs[test]))
    assert mean(grid, "auc")[np.inf] > best - 0.005
    assert mean(grid, "auc")[0.1] > best - 0.02


@needs("heart")
@pytest.mark.parametrize("noise", ["local", "shared"])
def test_heart_is_calibrated(noise):
    grid = fb.sweep(fb.load("heart"), ["natural"], [1], range(5), recipe="tuned", noise=noise, jobs=1)
    assert 0.75 <= mean(grid, "calibration_slope")[1] <= 1.3
