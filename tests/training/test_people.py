from dataclasses import replace

import numpy as np
import pytest
import torch
from samples import make_frame, table_of

import fbhelpers as fb
from fbhelpers.data.federation import TRAIN
from fbhelpers.data.people import People
from fbhelpers.training.client import client_step
from fbhelpers.training.messages import Message
from fbhelpers.training.modules import build_module
from fbhelpers.training.simulation import Training

SIZES = [1] * 60 + [2] * 30 + [5] * 10 + [70] * 5  # 70 rows fill more than one of the fused engine's blocks


def people_table(client=None):
    persons = np.random.default_rng(0).permutation(np.repeat(np.arange(len(SIZES)), SIZES))
    frame = make_frame(len(persons))
    if client:
        frame[client] = np.arange(len(frame)) % 2
    table = table_of(frame, client)
    return replace(table, frame=table.frame.assign(who=persons), person="who")


@pytest.mark.parametrize("engine", ["fused", "opacus"])
@pytest.mark.parametrize("class_weights", [False, True])
def test_a_person_s_gradients_are_added_and_clipped_as_one(engine, class_weights):
    federation = fb.federate(people_table(), clients=1)
    settings = {"engine": engine, "class_weights": class_weights, "hidden": (6,), "clip": 1.5, "learning_rate": 1}
    recipe = fb.Recipe(unit="person", batch_size=None, **settings)
    training = Training(federation, recipe, 100, 1e-5, 0)
    client = training.clients[0]
    client = replace(client, plan=replace(client.plan, noise_multiplier=0.0))
    update = client_step(client, client.start(), Message(1, training.engine.initial_weights)).update

    module = build_module(recipe, federation.table, 0)
    rows = federation.rows(TRAIN, 0)
    persons = federation.table.frame["who"].to_numpy()[federation.part == TRAIN]
    weights = torch.tensor(client.plan.weights or (1.0, 1.0))[rows.targets]
    expected = 0
    for own in (persons == person for person in np.unique(persons)):
        logits = module(torch.tensor(rows.features[own]))
        losses = torch.nn.functional.cross_entropy(logits, torch.tensor(rows.targets[own]), reduction="none")
        gradient = torch.cat([g.flatten() for g in torch.autograd.grad(losses @ weights[own], module.parameters())])
        expected += gradient * min(1, 1.5 * weights[own].max() / gradient.norm())
    assert client.plan.rows == len(np.unique(persons))
    assert -update * client.plan.divisor == pytest.approx(expected.numpy(), abs=2e-3)


@pytest.mark.parametrize(
    "settings",
    [
        {"clipping": "global-adapt"},
        {"noise": "shared", "thresholds": True},
        {"undersample": True, "group_weights": True},
    ],
)
def test_the_engines_agree_on_batches_of_people(settings):
    federation = fb.federate(people_table(), clients=3)
    fused, opacus = (
        fb.train(federation, epsilon=5, rounds=3, batch_size=8, engine=engine, **settings)
        for engine in ("fused", "opacus")
    )
    assert fused.outcome.weights == pytest.approx(opacus.outcome.weights, abs=1e-3)


def test_a_person_adds_at_most_one_to_a_count():
    persons = np.array([7, 3, 7, 9, 7, 3, 1])
    people = People.of(persons)
    assert persons[people.order].tolist() == [1, 9, 3, 3, 7, 7, 7]
    totals = np.add.reduceat(people.shares, people.edges[:-1])
    assert ((totals > 0.999) & (totals <= 1)).all()


def test_the_person_is_the_unit_where_the_table_has_one():
    federation = fb.federate(people_table(), clients=2)
    for recipe in ("thesis", "tuned", fb.Recipe()):
        assert set(fb.train(federation, recipe, epsilon=1, rounds=2).privacy["guarantee"]) == {"person"}
    assert set(fb.train(federation, epsilon=1, rounds=2, unit="record").privacy["guarantee"]) == {"record"}
    assert set(fb.sweep(federation.table, ["iid"], [1], clients=2, rounds=2, jobs=1)["guarantee"]) == {"person"}
    with pytest.raises(fb.InputError, match="Name it with person="):
        fb.train(fb.federate(replace(federation.table, person=None)), epsilon=1, unit="person")


def test_a_person_at_two_clients_is_said_to_be_two_units():
    table = people_table("site")
    torn = (table.frame.groupby("who")["site"].nunique() > 1).sum()
    with pytest.warns(UserWarning, match=f"{torn} people have rows at more than one client"):
        fb.train(fb.federate(table), epsilon=1, rounds=2)
    with pytest.warns(UserWarning, match="counts as two units"):
        assert "at one client" in fb.release(table, 20).privacy["neighbours"]
