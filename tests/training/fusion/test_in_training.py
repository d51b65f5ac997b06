import numpy as np
import pytest
import torch
from samples import make_table, value, with_sizes

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.training.fusion.catalogue import RULES
from fbhelpers.training.modules import build_module, get_weights, set_weights
from fbhelpers.training.simulation import Training

TABLE = make_table(700)
FEDERATION = fb.federate(TABLE, "quantity", 6)
SMALL = {"rounds": 3, "hidden": [8], "batch_size": 40, "learning_rate": 0.2}


@pytest.mark.filterwarnings("ignore:ε is void")
@pytest.mark.parametrize("rule", RULES)
def test_the_engines_agree_under_every_rule(rule):
    settings = {"epsilon": 4.0, "fusion": rule, "faulty": 1, "fault": "flip", "participation": 0.9, **SMALL}
    fused, opacus = (fb.train(FEDERATION, engine=engine, **settings) for engine in ("fused", "opacus"))
    np.testing.assert_allclose(fused.outcome.weights, opacus.outcome.weights, atol=2e-5)
    assert fused.clients["influence"].sum() == pytest.approx(1)
    assert set(fused.privacy["guarantee"]) == {"void" if rule == "q-fedavg" else "record"}


@pytest.mark.parametrize("rule", ["fedprox(mu=2)", "fed+(alpha=2, rho=3)"])
def test_local_steps_follow_the_papers(rule):
    """Two clients, two rounds of three full-batch steps, written out with autograd."""
    federation = with_sizes(TABLE, [60, 20])
    recipe = fb.Recipe(rounds=2, epochs=3, batch_size=None, learning_rate=0.3, hidden=(), fusion=rule)
    module = build_module(recipe, TABLE, 0)

    def gradient(weights, rows):
        set_weights(module, weights)
        loss = torch.nn.functional.cross_entropy(module(torch.tensor(rows.features)), torch.tensor(rows.targets))
        return torch.cat([one.flatten() for one in torch.autograd.grad(loss, module.parameters())]).numpy()

    shared = get_weights(module)
    own, theta = [shared, shared], 1 / (1 + 2 * 0.3)
    for _ in range(2):
        for at in range(2):
            rows, w, z = (
                federation.rows(TRAIN, at),
                shared if "prox" in rule else own[at],
                0.75 * shared + 0.25 * own[at],
            )
            for _ in range(3):
                stepped = w - 0.3 * gradient(w, rows)
                w = stepped - 0.3 * 2 * (w - shared) if "prox" in rule else theta * stepped + (1 - theta) * z
            own[at] = w
        shared = 0.75 * own[0] + 0.25 * own[1]
    np.testing.assert_allclose(fb.train(federation, recipe).outcome.weights, shared, atol=1e-6)


@pytest.mark.filterwarnings("ignore:Training diverged")
@pytest.mark.parametrize("epsilon", [None, 1.0])
@pytest.mark.slow
def test_two_of_ten_reversed_updates_ruin_fedavg_and_no_robust_rule(adult, epsilon):
    federation = fb.federate(adult, "iid", 10)

    def accuracy(rule, faulty):
        run = fb.train(federation, epsilon=epsilon, fusion=rule, faulty=faulty, rounds=30, learning_rate=0.15)
        assert run.clients["faulty"].sum() == faulty
        return np.nan_to_num(value(run.metrics, "overall", "accuracy"))

    assert accuracy("fedavg", 2) < 0.3 < 0.81 < accuracy("fedavg", 0)
    for rule in ("median", "trimmed-mean", "krum", "multi-krum", "zeno"):
        clean = accuracy(rule, 0)
        assert 0.81 < clean < accuracy(rule, 2) + 0.02, (rule, clean)


def sent(**settings):
    seen = []
    run = fb.train(FEDERATION, fusion=lambda updates: seen.append(updates) or updates.mean(), **SMALL | settings)
    return run, seen


@pytest.mark.parametrize(("fault", "gain"), [("scale", 4), ("reverse", -4)])
def test_a_fault_changes_only_the_faulty_clients_updates(fault, gain):
    (_, (clean,)), (run, (faulty,)) = sent(rounds=1), sent(rounds=1, faulty=2, fault=fault, fault_scale=4)
    assert np.array_equal(faulty.vectors, clean.vectors * np.where(run.clients["faulty"], gain, 1)[:, None])


def test_flipped_labels_teach_the_opposite():
    right, wrong = (fb.train(FEDERATION, faulty=count, fault="flip", **SMALL | {"rounds": 30}) for count in (0, 6))
    assert value(wrong.metrics, "overall", "accuracy") < 0.3 < 0.7 < value(right.metrics, "overall", "accuracy")


@pytest.mark.slow
def test_a_function_or_a_subclass_is_a_rule_and_a_sweep_dimension(store_folder):
    class Plain(fb.Fusion):
        def fuse(self, updates):
            return np.average(updates.vectors, axis=0, weights=updates.weights)

    def frozen(updates):
        return 0 * updates.model

    rules = ["fedavg", Plain(), frozen]
    swept = fb.sweep(TABLE, ["iid"], [None, 1], [0], fusions=rules, clients=3, jobs=2, **SMALL)
    by_rule = {name: rows["value"].to_numpy() for name, rows in swept.groupby("fusion", sort=False)}
    assert list(by_rule) == ["fedavg", "Plain", "frozen"]
    np.testing.assert_allclose(by_rule["Plain"], by_rule["fedavg"])
    assert not np.allclose(by_rule["frozen"], by_rule["fedavg"], equal_nan=True)
    assert len(list(store_folder.iterdir())) == 6
    assert fb.train(FEDERATION, fusion=Plain(), **SMALL).clients["influence"].isna().all()


def test_any_rule_that_reads_the_clients_losses_voids_epsilon():
    def by_loss(updates):
        return updates.mean(updates.client_losses())

    with pytest.warns(UserWarning, match="exact loss"):
        assert "(void)" in repr(fb.train(FEDERATION, epsilon=1.0, fusion=by_loss, **SMALL))
    with pytest.warns(UserWarning, match="exact loss"):
        swept = fb.sweep(TABLE, ["iid"], [None, 1], [0], fusions=["q-fedavg", "zeno"], jobs=1, **SMALL)
    assert swept.groupby(["fusion", "epsilon"])["guarantee"].first().tolist() == ["void", "none", "record", "none"]


def test_the_server_s_rows_are_no_test_or_training_rows():
    federation = fb.federate(TABLE, "quantity", 6)
    training = Training(federation, fb.Recipe(fusion="zeno"), None, 1e-5, 0)
    first_inputs = training.server_rows.sample[0].reshape(len(training.server_rows.sample[1]), -1)[:, 0]
    others = [federation.rows(TEST), *(federation.rows(TRAIN, at) for at in range(6))]
    assert len(first_inputs) == (federation.assignment["part"] == "validation").sum()
    assert not np.isin(first_inputs, np.concatenate([rows.features[:, 0] for rows in others])).any()


def test_partial_participation_spends_the_budget_on_the_rounds_attended():
    run, seen = sent(epsilon=1.0, participation=0.3, rounds=400)
    full = fb.train(FEDERATION, epsilon=1.0, **SMALL | {"rounds": 400})
    assert run.clients["rounds"].sum() == sum(map(len, seen)) == pytest.approx(0.3 * 6 * 400, abs=4 * 22.5)
    assert len(seen) < 400  # nobody came to some rounds
    assert (run.privacy["steps"] == full.privacy["steps"] / 400 * run.clients["rounds"]).all()
    assert run.privacy["epsilon"].between(0.99, 1).all()
    assert (run.privacy["noise_multiplier"] < full.privacy["noise_multiplier"]).all()


def test_momentum_and_averaging_by_hand():
    """A step of 1 in every round, with momentum ½, puts the model at 1, 2.5, 4.25 and 6.125."""
    recipe = fb.Recipe(rounds=4, momentum=0.5, average=0.5, fusion=lambda updates: np.ones_like(updates.model))
    training = Training(FEDERATION, recipe, None, 1e-5, 0)
    moved = [float((state.weights - training.engine.initial_weights).mean()) for state in training.rounds()]
    assert moved == pytest.approx([1, 2.5, 4.25, (4.25 + 6.125) / 2])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"fusion": "krum(f=2)"}, "needs 7 clients or more.*6 clients.*f=1"),
        ({"fusion": "trimmed-mean(f=3)"}, "needs 7 clients"),
        ({"faulty": 7}, "more than the 6 clients"),
        ({"participation": 0}, "participation must be at least"),
        ({"fusion": lambda updates: updates.vectors}, "one number for each"),
    ],
)
def test_what_cannot_work_is_refused(settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.train(FEDERATION, **SMALL | settings)
