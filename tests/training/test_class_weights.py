import numpy as np
import pytest
import torch
from opacus.accountants import PRVAccountant
from samples import make_frame, table_of, value, with_sizes
from sklearn.linear_model import LogisticRegression

import fbhelpers as fb
from fbhelpers.data.federation import TRAIN
from fbhelpers.training.simulation import Training

FRAME = make_frame(3000, classes=3, groups=0, numbers=3)
TABLE = table_of(FRAME[(FRAME["y"] == "c0") | (FRAME.index % 4 == 0)].reset_index(drop=True))
WEIGHTED = fb.Recipe(class_weights=True, rounds=20)


def test_without_dp_they_are_scikit_learn_s_balanced_weights():
    federation = with_sizes(TABLE, [900])
    run = fb.train(federation, WEIGHTED, hidden=(), batch_size=900, rounds=3000, learning_rate=1.0, evaluate_every=3000)
    features, classes, _ = federation.rows(TRAIN, 0)
    oracle = LogisticRegression(C=np.inf, class_weight="balanced", tol=1e-8).fit(features, classes)
    np.testing.assert_allclose(
        run.model(torch.tensor(features)).softmax(1).detach(), oracle.predict_proba(features), atol=3e-3
    )


@pytest.mark.parametrize("undersample", [False, True])
@pytest.mark.parametrize("epsilon", [None, 2.0])
def test_the_engines_agree(epsilon, undersample):
    federation = with_sizes(TABLE, [800, 200, 2, 0])
    fused, opacus = (
        fb.train(federation, WEIGHTED, epsilon=epsilon, rounds=1, engine=name, undersample=undersample).outcome.weights
        for name in ("fused", "opacus")
    )
    np.testing.assert_allclose(fused, opacus, atol=1e-5)
    assert abs(fused - fb.train(federation, epsilon=epsilon, rounds=1).outcome.weights).max() > 1e-3


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("target", [0.2, 1.0, 10.0])
def test_the_counts_are_charged_to_epsilon(target):
    ledger = fb.train(with_sizes(TABLE, [900]), WEIGHTED, epsilon=target).privacy.loc[0]
    second, spent = PRVAccountant(), []
    for step in [(ledger["noise_multiplier"], ledger["sample_rate"], ledger["steps"]), (ledger["count_noise"], 1.0, 1)]:
        second.history.append(step)
        spent.append(second.get_epsilon(1e-5, eps_error=target / 500) - target / 500)
    assert ledger["guarantee"] == "record"
    assert spent[0] < 0.985 * ledger["epsilon"]
    assert spent[1] == pytest.approx(ledger["epsilon"], rel=0.005)
    assert 0.95 * target <= ledger["epsilon"] <= target


def test_weights_come_from_counts_with_the_planned_noise_and_never_exceed_1():
    plan, rng = WEIGHTED.plan(3000, 1.0, 1e-5), np.random.default_rng(0)
    noised = (plan.noised(np.array([2400, 600, 0]), plan.weights_noise, rng) for _ in range(2000))
    weights = np.array([plan.weighted(counts, plan.weights_noise).weights for counts in noised])
    assert weights.max() <= 1
    assert np.median(weights, axis=0) == pytest.approx([0.25, 1, 1], abs=0.01)
    plausible = weights[weights[:, 0] > 0.15, 0]
    assert (plausible * 2400).std() == pytest.approx(plan.count_noise * np.hypot(1, 0.25), rel=0.06)
    with pytest.raises(RuntimeError, match="no budget"):
        fb.Recipe().plan(3000, 1.0, 1e-5).noised(np.array([2400, 600]), 0.0, rng)


def test_under_dp_they_raise_the_rare_class_s_recall(adult):
    runs = (fb.train(fb.federate(adult), epsilon=1.0, rounds=60, class_weights=on) for on in (False, True))
    plain, weighted = (value(run.metrics, "class", "recall", ">50K") for run in runs)
    assert weighted > plain + 0.2


def kept_rows(table, **settings):
    training = Training(with_sizes(table, [900]), fb.Recipe(undersample=True, **settings), None, 1e-5, 0)
    return np.asarray(training.clients[0].engine_rows.weights), training.clients[0].rows.targets


def test_undersampling_keeps_about_as_many_rows_of_each_class_as_the_rarest_has():
    kept, classes = kept_rows(TABLE)
    assert set(kept) == {0, 1}
    assert np.bincount(classes, kept) == pytest.approx(np.bincount(classes).min(), rel=0.2)


def test_under_dp_undersampling_has_the_ledger_of_class_weights_and_the_others_lots_do_not_depend_on_a_row():
    federation = with_sizes(TABLE, [900])
    lots, weights = (
        fb.train(federation, epsilon=1.0, rounds=5, **{name: True}) for name in ("undersample", "class_weights")
    )
    assert lots.privacy.equals(weights.privacy)
    assert not np.array_equal(lots.outcome.weights, weights.outcome.weights)
    frame = TABLE.frame.copy()
    frame.loc[0, "x0"] = 9.0
    assert np.array_equal(kept_rows(TABLE)[0], kept_rows(table_of(frame))[0])
