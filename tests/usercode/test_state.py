"""Wherever a rule keeps its state, every run starts without it."""

from functools import partial
from threading import Lock

import numpy as np
import pandas as pd
import pytest
from samples import make_table

import fbhelpers as fb

TABLE = make_table(500)
FEDERATION = fb.federate(TABLE, clients=3)
SMALL = {"rounds": 4, "hidden": [4], "learning_rate": 0.5}
CALLS = []
COUNT = 0
LOCK = Lock()


class OnItself(fb.Fusion):
    def fuse(self, updates):
        self.calls = getattr(self, "calls", 0) + 1
        return updates.mean() / self.calls


class InAList(fb.Fusion):
    """It passes values to the clients through its own attributes."""

    def __init__(self, pace=1.0):
        self.pace = pace
        self.norms = []

    def brief(self, model, own, learning_rate):
        return fb.Brief(model, pace=self.pace / (1 + len(self.norms)))

    def fuse(self, updates):
        self.norms.append(np.linalg.norm(updates.mean()))
        return updates.mean()


class OnItsClass(fb.Fusion):
    calls = 0

    def fuse(self, updates):
        OnItsClass.calls += 1
        return updates.mean() / self.calls


class InASlot(fb.Fusion):
    __slots__ = ("calls",)

    def fuse(self, updates):
        self.calls = getattr(self, "calls", 0) + 1
        return updates.mean() / self.calls


def in_a_global(updates):
    CALLS.append(1)
    return updates.mean() / len(CALLS)


def in_a_global_of_code_that_cannot_be_pickled(updates):
    with LOCK:
        return in_a_global(updates)


def count():
    global COUNT
    COUNT += 1
    return COUNT


def in_a_helper(updates):
    return updates.mean() / count()


def in_a_default(updates, calls=[]):  # noqa: B006
    calls.append(1)
    return updates.mean() / len(calls)


def in_an_attribute(updates):
    in_an_attribute.calls = getattr(in_an_attribute, "calls", 0) + 1
    return updates.mean() / in_an_attribute.calls


def in_a_closure():
    calls = 0

    def rule(updates):
        nonlocal calls
        calls += 1
        return updates.mean() / calls

    return rule


def in_memory(updates):
    return updates.mean() / updates.round


IN_OBJECTS = [OnItself(), InASlot(), OnItself().fuse]
LEAKY = [
    *IN_OBJECTS,
    partial(in_a_default, calls=[]),
    OnItsClass(),
    in_a_global,
    in_a_global_of_code_that_cannot_be_pickled,
    in_a_helper,
    in_a_default,
    in_an_attribute,
    in_a_closure(),
]


@pytest.mark.parametrize("rule", LEAKY, ids=fb.named)
def test_seed_1_after_seed_0_is_seed_1_of_a_rule_without_state(rule):
    found, wanted = (fb.sweep(TABLE, "iid", [None], [0, 1], fusion=one, jobs=1, **SMALL) for one in (rule, in_memory))
    pd.testing.assert_frame_equal(found, wanted)


@pytest.mark.parametrize("rule", IN_OBJECTS, ids=fb.named)
def test_a_second_training_is_the_first(rule):
    first, second = (fb.train(FEDERATION, fusion=rule, **SMALL).outcome.weights for _ in range(2))
    assert np.array_equal(first, second)


def test_coalitions_and_folds_start_fresh_too():
    for study in (fb.valuate, lambda *given, **settings: fb.compare(*given, [None], 2, 1, **settings)):
        pd.testing.assert_frame_equal(
            *(study(FEDERATION, fusion=one, jobs=1, **SMALL) for one in (OnItself(), in_memory))
        )


def test_after_train_the_user_reads_what_the_rule_kept_and_no_later_run_does(store_folder):
    rule = InAList()
    first = fb.train(FEDERATION, fusion=rule, **SMALL)
    assert len(rule.norms) == 4
    assert not np.allclose(first.outcome.weights, fb.train(FEDERATION, **SMALL).outcome.weights, atol=1e-3)
    assert np.array_equal(fb.train(FEDERATION, fusion=rule, **SMALL).outcome.weights, first.outcome.weights)
    for one in (rule, InAList()):
        swept = fb.sweep(TABLE, "iid", [None], [0], fusion=one, clients=3, details=True, **SMALL)
        assert np.array_equal(swept.outcomes[0].weights, first.outcome.weights)
    assert len(list(store_folder.iterdir())) == 1
    assert len(rule.norms) == 4


def test_what_the_user_sets_between_runs_stays():
    rule = InAList()
    fb.train(FEDERATION, fusion=rule, **SMALL)
    rule.pace = 0.5
    again, anew = (fb.train(FEDERATION, fusion=one, **SMALL).outcome.weights for one in (rule, InAList(0.5)))
    assert np.array_equal(again, anew)
