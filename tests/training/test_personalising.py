import json

import numpy as np
import pandas as pd
import pytest
from samples import make_frame, table_of
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fbhelpers as fb
from fbhelpers.training import ridge


@pytest.mark.parametrize("classes", [2, 3])
def test_a_fit_and_its_left_out_loss_are_scikit_learn_s(classes, monkeypatch):
    monkeypatch.setattr(ridge, "_PENALTIES", (3.0,))
    monkeypatch.setattr(ridge, "_INTERCEPT_PENALTY", 1e-6)
    monkeypatch.setattr(ridge, "_TOLERANCE", 1e-9)
    frame = make_frame(80, classes, groups=0)
    inputs, actual = frame.drop(columns="y").to_numpy() / 2, frame["y"].cat.codes.to_numpy(int)
    (fit,) = ridge.ridge_path(inputs, np.zeros((80, classes)), actual, np.arange(80))

    def theirs(rows):
        return LogisticRegression(C=1 / 3, tol=1e-8).fit(inputs[rows], actual[rows]).predict_proba(inputs)

    np.testing.assert_allclose(softmax(fit(inputs), axis=1), theirs(slice(None)), atol=2e-3)
    left_out = np.array([theirs(np.arange(80) != at)[at] for at in range(80)])
    assert fit.loss == pytest.approx(log_loss(actual, left_out, normalize=False), rel=0.01 if classes == 2 else 0.05)


def test_a_person_s_copies_are_left_out_together():
    rng = np.random.default_rng(0)
    inputs, actual = np.tile(rng.normal(size=(40, 15)), (5, 1)), np.tile(rng.integers(2, size=40), 5)
    by_person, by_row = (
        ridge.averaged(ridge.ridge_path(inputs, np.zeros((200, 2)), actual, people))
        for people in (np.arange(200) % 40, np.arange(200))
    )
    assert np.linalg.norm(by_person.weights) < 0.3 * np.linalg.norm(by_row.weights)


@pytest.fixture(scope="module")
def table():
    """The site b has far more positives than its inputs explain."""
    rng = np.random.default_rng(0)
    frame = (
        pd.DataFrame(rng.normal(size=(3000, 3)))
        .add_prefix("x")
        .assign(kind=pd.Categorical(np.resize(["p", "q", "r"], 3000)))
    )
    site = np.where(np.arange(3000) < 2500, "a", "b")
    ill = rng.random(3000) < expit(frame["x0"] - 1 + 2.5 * (site == "b"))
    return table_of(frame.assign(y=pd.Categorical(np.where(ill, "yes", "no")), site=pd.Categorical(site)), "site")


@pytest.mark.parametrize("maker", ["tuned", "thesis", "release"])
def test_a_personalised_model_fits_its_site_and_is_saved_without_a_guarantee(table, maker, tmp_path):
    federation = fb.federate(table)
    own = table.frame[table.frame["site"] == "b"]
    held_out = own[federation.assignment["part"][own.index] == "test"]
    if maker == "release":
        shared = fb.release(table, 2.0)
        own.drop(held_out.index).to_csv(tmp_path / "own.csv", index=False)
        model = shared.personalised(tmp_path / "own.csv")
    else:
        run = fb.train(federation, maker, epsilon=2.0, rounds=30)
        shared, model = run.predictor, run.personalised("b")
    share = (held_out["y"] == "yes").mean()
    assert shared.probabilities(held_out)["yes"].mean() < share - 0.25
    assert model.probabilities(held_out)["yes"].mean() == pytest.approx(share, abs=0.06)
    with pytest.warns(UserWarning, match=f"refitted on {len(own) - len(held_out)} rows without DP"):
        model.save(tmp_path / "own.json", outside_epsilon=maker != "release")
    loaded = fb.Predictor.load(tmp_path / "own.json")
    pd.testing.assert_frame_equal(loaded.probabilities(held_out), model.probabilities(held_out))
    assert (loaded.privacy["guarantee"], loaded.privacy["epsilon"]) == ("none", None)
    assert json.loads((tmp_path / "own.json").read_text())["version"] == 3


def test_rows_that_cannot_serve_are_refused(table):
    run = fb.train(fb.federate(table), "tuned", rounds=2)
    rows = table.frame.head(20)
    for given, says in [
        (rows.drop(columns="y"), "needs the columns 'y'"),
        (rows.assign(y="maybe"), "has 'maybe', but the model knows"),
        (rows.assign(y=None), "No row has a value"),
    ]:
        with pytest.raises(fb.InputError, match=says):
            run.predictor.personalised(given)
    with pytest.raises(fb.InputError, match="client 'c'"):
        run.personalised("c")
    assert run.predictor.personalised(rows.assign(y=["YES ", None] * 10)).privacy["personalised"] == 10
