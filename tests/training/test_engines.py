import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from samples import make_table, with_sizes
from scipy import stats

import fbhelpers as fb
from fbhelpers.data.federation import TRAIN
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training.client import Client
from fbhelpers.training.draws import Draws
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fused import sparse
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.modules import build_module, get_weights

ENGINES = ["fused", "opacus"]
TABLE = make_table(200, numbers=40)
ROWS = with_sizes(TABLE, [100]).rows(TRAIN, 0)


def step(engine, batches, *, clip=1.0, noise=0.0, rows=ROWS, client=0):
    """What these batches subtract from the weights, at learning rate 1, times the expected batch size of 25."""
    plan = PrivacyPlan(100, 0.25, len(batches), 1, clip, noise, 1e-5)
    edges = np.cumsum([0, *map(len, batches)])
    draws = Draws(np.concatenate(batches).astype(np.int32), edges, Draws.make(plan, 0, client, 1).noise)
    made = make_engine(fb.Recipe(engine=engine, learning_rate=1.0), TABLE, 0)
    trained, _ = made.train(Brief(made.initial_weights), made.hold(rows), plan, draws, clip)
    return 25 * (made.initial_weights - trained).astype(float)


@pytest.mark.parametrize("epsilon", [None, 2.0])
@pytest.mark.parametrize(
    ("classes", "hidden"), [(2, (32, 32)), (7, (32, 32)), (7, ()), (19, (17, 5, 40)), (3, (90, 60))]
)
def test_the_engines_agree_on_unequal_tiny_and_empty_clients(classes, hidden, epsilon):
    federation = with_sizes(make_table(1400, classes=classes), [700, 257, 64, 3, 1, 0])
    settings = {"epsilon": epsilon, "rounds": 1, "hidden": hidden, "learning_rate": 0.2, "weighting": "uniform"}
    fused, opacus = (fb.train(federation, engine=engine, **settings) for engine in ENGINES)
    start = make_engine(fused.recipe, federation.table, 0).initial_weights
    assert abs(fused.outcome.weights - start).max() > 1e-2
    np.testing.assert_allclose(fused.outcome.weights, opacus.outcome.weights, rtol=0, atol=1e-5)
    np.testing.assert_allclose(fused.history["loss"], opacus.history["loss"], rtol=1e-4)
    assert fused.privacy.equals(opacus.privacy)


@settings(max_examples=15)
@given(st.lists(st.integers(1, 70), max_size=3), st.integers(1, 150), st.sampled_from([0.01, 1.0, 50.0]))
def test_the_engines_agree_on_any_shape_batch_and_clip(hidden, batch_size, clip):
    settings = {
        "epsilon": 8.0,
        "rounds": 1,
        "hidden": hidden,
        "batch_size": batch_size,
        "clip": clip,
        "learning_rate": 0.01,
    }
    federation = with_sizes(TABLE, [130])
    fused, opacus = (fb.train(federation, engine=engine, **settings).outcome.weights for engine in ENGINES)
    np.testing.assert_allclose(fused, opacus, rtol=0, atol=1e-4)


@pytest.mark.parametrize("hidden", [(32, 32), (27, 5), (64,), (96, 3, 3)])
@pytest.mark.parametrize("privacy", [{}, {"epsilon": 1.0, "class_weights": True, "clipping": "global-adapt"}])
def test_skipping_the_zeros_of_the_inputs_changes_no_digit(adult, hidden, privacy, monkeypatch):
    federation = fb.federate(adult, "normal", dealt_rows=3000)
    engine = make_engine(fb.Recipe(hidden=hidden), adult, 0)
    assert len(engine.hold(federation.validation_rows).sparse.values) < federation.validation_rows.features.size / 3
    assert not len(engine.hold(federation.validation_rows).features)
    skipping = fb.train(federation, rounds=3, hidden=hidden, **privacy).outcome
    monkeypatch.setattr(sparse, "_MOST_FILLED", 0)
    dense = fb.train(federation, rounds=3, hidden=hidden, **privacy).outcome
    assert np.array_equal(skipping.weights, dense.weights)
    assert np.array_equal(skipping.loss, dense.loss, equal_nan=True)


def test_the_short_turn_of_a_plain_rule_gives_what_the_whole_turn_does(monkeypatch):
    federation = with_sizes(TABLE, [100, 30])
    short = fb.train(federation, epsilon=1.0, rounds=3).outcome.weights
    monkeypatch.setattr(Client, "trains_plainly", False)
    assert np.array_equal(short, fb.train(federation, epsilon=1.0, rounds=3).outcome.weights)


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("engine", ENGINES)
class TestEachEngine:
    def test_steps_as_opacus_s_own_optimiser_does(self, engine):
        module = build_module(fb.Recipe(), TABLE, 0)
        start, wrapped = get_weights(module), GradSampleModule(module)
        optimizer = DPOptimizer(
            torch.optim.SGD(module.parameters(), 1.0), noise_multiplier=0, max_grad_norm=1.5, expected_batch_size=25
        )
        batches = [np.arange(70), np.arange(60, 79)]
        for batch in batches:
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(
                wrapped(torch.tensor(ROWS.features[batch])), torch.tensor(ROWS.targets[batch])
            ).backward()
            optimizer.step()
        np.testing.assert_allclose(step(engine, batches, clip=1.5), 25 * (start - get_weights(module)), atol=1e-4)

    @pytest.mark.parametrize("scale", [1, 1e3, 1e6])
    def test_one_row_moves_the_sum_by_the_clip_at_most(self, engine, scale):
        features, classes = ROWS.features.copy(), ROWS.targets.copy()
        features[0] *= scale
        moves = []
        for classes[0] in (0, 1):
            rows = ROWS._replace(features=features, targets=classes)
            with_it, without = (step(engine, [np.arange(first, 30)], clip=0.5, rows=rows) for first in (0, 1))
            moves.append(np.linalg.norm(with_it - without))
        assert max(moves) == pytest.approx(0.5, rel=1e-3)

    def test_an_empty_batch_adds_exactly_the_planned_noise(self, engine):
        noise = np.concatenate([step(engine, [[]], clip=0.5, noise=3.0, client=client) for client in range(40)])
        assert noise.std() == pytest.approx(1.5, rel=0.01)
        assert stats.kstest(noise / 1.5, "norm").pvalue > 0.001
        assert (abs(noise) > 3 * 1.5).mean() == pytest.approx(2 * stats.norm.sf(3), rel=0.25)

    def test_noise_is_independent_across_steps_and_clients(self, engine):
        assert step(engine, [[]] * 16, noise=1.0).std() == pytest.approx(4, rel=0.05)
        assert abs(np.corrcoef(*(step(engine, [[]], noise=1.0, client=client) for client in (0, 1)))[0, 1]) < 0.08


def test_a_real_run_has_the_noise_that_its_ledger_reports():
    """At this ε the noise drowns the gradients, so the weights' spread measures it from end to end."""
    run = fb.train(with_sizes(TABLE, [100]), epsilon=0.01, rounds=5, batch_size=25, learning_rate=1e-3, clip=2.0)
    ledger = run.privacy.loc[0]
    moved = run.outcome.weights - make_engine(run.recipe, TABLE, 0).initial_weights
    expected = 1e-3 * ledger["noise_multiplier"] * 2.0 * np.sqrt(ledger["steps"]) / (100 * ledger["sample_rate"])
    assert moved.std() == pytest.approx(expected, rel=0.05)


def test_a_round_s_draws_follow_the_plan():
    plan = fb.Recipe(rounds=200).plan(2945, None, 1e-5)
    sizes = np.concatenate([np.diff(Draws.make(plan, 0, 0, round_).edges) for round_ in range(200)])
    assert len(sizes) == plan.steps
    assert sizes.mean() == pytest.approx(plan.expected_batch_size, rel=0.005)
    assert sizes.var() == pytest.approx(plan.expected_batch_size * (1 - plan.sample_rate), rel=0.1)
    assert len({Draws.make(plan, 0, client, round_).noise.tobytes() for client in (0, 1) for round_ in (1, 2)}) == 4
