from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_table, value, with_sizes
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN, VALIDATION

TABLE = make_table(1000, classes=3)
FEDERATION = fb.federate(TABLE, clients=4)


def weights(federation=FEDERATION, **settings):
    return fb.train(federation, **{"rounds": 1, "epsilon": 1.0} | settings).outcome.weights


def test_full_batch_logistic_regression_finds_scikit_learn_s_model():
    federation = with_sizes(make_table(900, classes=3, groups=0), [500, 150, 20])
    run = fb.train(federation, hidden=(), batch_size=1000, rounds=2000, learning_rate=1.0, evaluate_every=2000)
    features, classes, _ = (
        np.concatenate(parts) for parts in zip(*(federation.rows(TRAIN, at) for at in range(3)), strict=True)
    )
    oracle = LogisticRegression(C=np.inf, tol=1e-8, max_iter=1000).fit(features, classes)
    ours = run.model(torch.tensor(features)).softmax(1).detach()
    np.testing.assert_allclose(ours, oracle.predict_proba(features), atol=2e-3)


@pytest.mark.parametrize(("weighting", "shares"), [("size", [0.75, 0.25]), ("uniform", [0.5, 0.5])])
def test_fedavg_averages_models_that_do_not_depend_on_who_else_trains(weighting, shares):
    both = with_sizes(TABLE, [300, 100])
    alone = []
    for position in (0, 1):
        single = replace(both, part=np.where(both.owner == 1 - position, VALIDATION, both.part))
        vars(single)["encoder"] = both.encoder
        alone.append(weights(single))
    np.testing.assert_allclose(weights(both, weighting=weighting), np.average(alone, 0, shares), atol=1e-6)


def test_the_seed_decides_everything_and_none_is_fresh():
    assert np.array_equal(weights(seed=1), weights(seed=1))
    assert not np.array_equal(weights(seed=1), weights(seed=2))
    assert not np.array_equal(weights(seed=None), weights(seed=None))
    assert fb.train(FEDERATION, rounds=1, seed=None).seed is None


def test_evaluating_does_not_disturb_training():
    assert np.array_equal(weights(rounds=4, evaluate_every=1), weights(rounds=4, evaluate_every=9))


def test_each_client_has_one_ledger_for_the_whole_run():
    privacy = fb.train(with_sizes(TABLE, [600, 93, 1, 0]), epsilon=0.5, rounds=20, epochs=2, batch_size=100).privacy
    assert privacy["steps"].tolist() == [240, 40, 40, 0]
    assert privacy["sample_rate"].tolist() == [1 / 6, 1, 1, 0]
    assert privacy["epsilon"][:3].between(0.495, 0.5).all()
    assert privacy["epsilon"][3] == 0
    assert set(privacy["guarantee"]) == {"record"}


def test_without_dp_no_guarantee_is_claimed():
    privacy = fb.train(FEDERATION, rounds=1).privacy
    assert np.isinf(privacy["epsilon"]).all()
    assert set(privacy["guarantee"]) == {"none"}


def test_history_model_and_predictions_tell_one_story():
    run = fb.train(FEDERATION, rounds=7, evaluate_every=3, learning_rate=0.5)
    assert run.history.groupby("round").size().to_dict() == {3: 13, 6: 13, 7: 13}
    last = run.history.query("round == 7 and model == 'global'")
    for part, position, row in [(TEST, -1, last.iloc[0]), (VALIDATION, 2, last.query("client == 2").iloc[0])]:
        features, classes, _ = FEDERATION.rows(part, position)
        chances = run.model(torch.tensor(features)).softmax(1).detach().numpy()
        assert row["loss"] == pytest.approx(log_loss(classes, chances), rel=1e-4)
        assert (row["accuracy"], row["n"]) == (pytest.approx((chances.argmax(1) == classes).mean()), len(classes))
    inputs = FEDERATION.encoder.transform(TABLE.frame.loc[run.predictions.index])
    assert (
        TABLE.classes.named(run.model(torch.tensor(inputs)).argmax(1).numpy()).tolist()
        == run.predictions["predicted"].tolist()
    )
    final = run.metrics_by_round.query("round == 7 and model == 'global' and part == 'test'")
    assert final[run.metrics.columns].reset_index(drop=True).equals(run.metrics)


def test_a_client_s_own_model_is_scored_per_class():
    run = fb.train(fb.federate(TABLE, "non-iid-100", 3, by="target", n=1), rounds=1, epochs=20, learning_rate=0.5)
    recall = run.metrics_by_round.query(
        "model == 'local' and part == 'test' and scope == 'class' and metric == 'recall'"
    )
    held = run.federation.counts().idxmax(axis=1)
    assert recall["value"].tolist() == [float(held[row.client] == row.name) for row in recall.itertuples()]


def test_private_training_on_adult_beats_the_majority_class(adult):
    assert value(fb.train(fb.federate(adult, "normal"), epsilon=1.0, rounds=50).metrics, "overall", "accuracy") > 0.81


@pytest.mark.parametrize("engine", ["fused", "opacus"])
def test_divergence_is_said_and_gives_no_scores(engine):
    with pytest.warns(UserWarning, match="diverged"):
        run = fb.train(FEDERATION, rounds=20, learning_rate=1e12, engine=engine)
    assert run.metrics["value"].isna().all()
    assert run.predictions["predicted"].isna().all()
    assert "diverged" in repr(run)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"epsilon": -1}, "nearest valid value is 0.001"),
        ({"epsilon": float("nan")}, "but is nan"),
        ({"delta": 1}, "delta"),
        ({"round": 5}, "Did you mean 'rounds'"),
        ({"epsilom": 5}, "Did you mean 'epsilon'"),
        ({"rounds": 0}, "at least 1"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"clip": float("inf")}, "finite"),
        ({"hidden": 32}, "list of widths"),
        ({"recipe": "theses"}, "Did you mean 'thesis'"),
        ({"engine": "fuzed"}, "Did you mean 'fused'"),
        ({"engine": "fused", "device": "cuda"}, "CPU only"),
        ({"device": "nowhere"}, "cannot use device 'nowhere'"),
        ({"rounds": 10**6, "evaluate_every": 1}, "Raise evaluate_every"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.train(FEDERATION, **settings)
