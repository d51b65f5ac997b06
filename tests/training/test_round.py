"""The client's step and the server's step, by themselves and as all that trains goes through them."""

import pickle
import sys

import numpy as np
import pytest
import torch
from samples import make_frame, make_table, value
from torch import nn

import fbhelpers as fb
from fbhelpers.analyses.audit.canaries import Audit, run_audit
from fbhelpers.analyses.audit.membership import row_losses
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.training.client import client_step, make_client
from fbhelpers.training.counts import weighted
from fbhelpers.training.engine import make_engine
from fbhelpers.training.server import Server

TABLE = make_table(900)
FEDERATION = fb.federate(TABLE, "quantity", 3)
RECIPE = fb.Recipe(rounds=3, batch_size=32, class_weights=True, clipping="global-adapt", fusion="fed+", momentum=0.5)


def site(at):
    """A client with an engine of its own, and nothing of the others."""
    rows = FEDERATION.rows(TRAIN, at)
    plan = RECIPE.plan(len(rows.targets), 2.0, 1e-5)
    client = make_client(at, rows, plan, RECIPE, make_engine(RECIPE, TABLE, 0), 0)
    return weighted([client], RECIPE, TABLE.label_counts, 0)[0]


def test_steps_that_share_only_messages_give_the_simulator_s_run():
    def sent(thing):
        return pickle.loads(pickle.dumps(thing))

    states = [site(at).start() for at in range(3)]
    server = Server(RECIPE, states[0].model)
    for _ in range(RECIPE.rounds):
        states = sent(states)  # a real site is a new process in every round, and keeps its state on disk
        server.step([sent(client_step(site(at), states[at], sent(server.message()))) for at in range(3)], None)
    run = fb.train(FEDERATION, RECIPE, epsilon=2.0)
    assert np.array_equal(server.released, run.outcome.weights)
    assert [state.ledger.epsilon for state in states] == run.privacy["epsilon"].tolist()


def test_a_client_refuses_a_round_beyond_its_plan():
    client = site(0)
    state = client.start()
    message = Server(RECIPE, state.model).message()
    for _ in range(RECIPE.rounds):
        client_step(client, state, message)
    with pytest.raises(RuntimeError, match="overspend"):
        client_step(client, state, message)


@pytest.mark.parametrize(
    "work",
    [
        lambda: fb.train(FEDERATION, rounds=1),
        lambda: fb.valuate(FEDERATION, rounds=1),
        lambda: fb.monitor(TABLE, 3, in_row_order=True),
        lambda: run_audit(Audit(1.0, canaries=100)),
    ],
    ids=["training", "valuation", "drift", "the audit"],
)
def test_no_engine_trains_outside_a_client_s_step(work, monkeypatch):
    engine = type(make_engine(fb.Recipe(), TABLE, 0))
    callers, real = set(), engine.train
    monkeypatch.setattr(engine, "train", lambda *all: callers.add(sys._getframe(1).f_code) or real(*all))
    work()
    assert callers == {client_step.__code__}


@pytest.mark.parametrize("response", ["none", "restart"])
def test_a_stream_s_rows_have_ledgers(response):
    frame = make_frame(3000, groups=0)
    table = fb.load(frame.assign(x0=frame["x0"] + 3 * (frame.index > 2000)), target="y")
    alarms, signals = fb.monitor(table, 12, in_row_order=True, epsilon=0.5, response=response, details=True)
    assert len(alarms) > 0
    assert signals["spent"].between(0.495, 0.5).all()


def frozen(inputs, classes):
    return nn.Sequential(nn.Linear(inputs, 16).requires_grad_(False), nn.Tanh(), nn.Linear(16, classes))


def frozen_from_numpy(inputs, classes):
    module = frozen(inputs, classes)
    module[0].weight.copy_(torch.tensor(np.random.default_rng().normal(size=(16, inputs))))
    return module


@pytest.mark.parametrize(("model", "seed"), [(frozen, None), (frozen, 3), (frozen_from_numpy, 3)])
def test_predictions_and_the_model_have_the_frozen_layers_that_trained(model, seed):
    run = fb.train(FEDERATION, model=model, seed=seed, rounds=8, learning_rate=0.5)
    test, accuracy = FEDERATION.rows(TEST), value(run.metrics, "overall", "accuracy")
    assert run.predictions.eval("target == predicted").mean() == accuracy
    assert (run.model(torch.tensor(test.features)).argmax(1).numpy() == test.targets).mean() == accuracy


def test_the_membership_test_sees_the_frozen_layers_that_trained():
    run = fb.train(FEDERATION, model=frozen, seed=3, rounds=2)
    losses = row_losses(FEDERATION, run.recipe, run.outcome.weights, 3)
    assert losses[FEDERATION.part == TEST].mean() == pytest.approx(run.history["loss"][0], rel=1e-5)
