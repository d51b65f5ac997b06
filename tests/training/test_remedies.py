from dataclasses import replace

import numpy as np
import pytest
import torch
from fairlearn.metrics import true_positive_rate_difference
from opacus.accountants import PRVAccountant
from samples import make_frame, make_table, table_of, value, with_sizes
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

import fbhelpers as fb
from fbhelpers.data.federation import TEST, TRAIN
from fbhelpers.privacy.plan import PrivacyPlan
from fbhelpers.training import thresholds
from fbhelpers.training.draws import Draws
from fbhelpers.training.engine import make_engine
from fbhelpers.training.fusion.interface import Brief
from fbhelpers.training.modules import build_module
from fbhelpers.training.named_recipes import TrainingContext, resolve_recipe
from fbhelpers.training.noise import fill_normal, step_length

TABLE = make_table(1500, numbers=3)
EVERYTHING = {"class_weights": True, "group_weights": True, "clipping": "global-adapt", "thresholds": True}


@pytest.mark.parametrize("with_classes", [False, True])
def test_without_dp_group_weights_are_scikit_learn_s_balanced_weights(with_classes):
    federation = with_sizes(TABLE, [900])
    settings = {"hidden": (), "batch_size": None, "rounds": 3000, "learning_rate": 1.0, "evaluate_every": 3000}
    run = fb.train(federation, group_weights=True, class_weights=with_classes, centre=True, **settings)
    features, classes, groups = federation.rows(TRAIN, 0)
    weights = compute_sample_weight("balanced", 2 * groups + classes * with_classes)
    oracle = LogisticRegression(C=np.inf, tol=1e-8).fit(features, classes, weights).predict_proba(features)
    np.testing.assert_allclose(run.model(torch.tensor(features)).softmax(1).detach(), oracle, atol=3e-3)


@pytest.mark.parametrize("engine", ["fused", "opacus"])
def test_a_step_of_global_adapt_follows_the_paper(engine):
    recipe, rows = fb.Recipe(engine=engine, learning_rate=1.0, hidden=(4,)), with_sizes(TABLE, [200]).rows(TRAIN, 0)
    plan, module = PrivacyPlan(200, 1.0, 1, 1, 0.3, 0.5, 1e-5, adaptive=True), build_module(recipe, TABLE, 0)
    losses = torch.nn.functional.cross_entropy(
        module(torch.tensor(rows.features)), torch.tensor(rows.targets), reduction="none"
    )
    each = np.array(
        [
            torch.cat([g.flatten() for g in torch.autograd.grad(one, module.parameters(), retain_graph=True)])
            for one in losses
        ]
    )
    norms = np.linalg.norm(each, axis=1)
    bound = float(np.median(norms))
    made, draws = make_engine(recipe, TABLE, 0), Draws.make(plan, 0, 0, 1)
    weights, moved_bound = made.train(Brief(made.initial_weights), made.hold(rows), plan, draws, bound)

    normals = np.empty(step_length(len(weights)), np.float32)
    fill_normal(draws.noise.copy(), normals)
    sigma_g, sigma_count = plan.noise_deviation / 0.3, plan.bound_noise
    assert (sigma_g**-2 + sigma_count**-2) ** -0.5 == pytest.approx(plan.noise_multiplier)
    summed = np.where(norms <= bound, 0.3 / bound, 0.3 / norms) @ each + 0.3 * sigma_g * normals[: len(weights)]
    np.testing.assert_allclose(made.initial_weights - weights, summed / 200, atol=1e-6)
    assert moved_bound == pytest.approx(bound * np.exp((100 + sigma_count * normals[len(weights)]) / 200 - 0.1))


@pytest.mark.parametrize("epsilon", [None, 8.0])
def test_the_engines_agree_with_every_remedy(epsilon):
    federation = with_sizes(TABLE, [900, 200, 2, 0])
    fused, opacus = (
        fb.train(federation, "tuned", epsilon=epsilon, rounds=4, engine=name, **EVERYTHING)
        for name in ("fused", "opacus")
    )
    np.testing.assert_allclose(fused.outcome.weights, opacus.outcome.weights, atol=1e-4)
    np.testing.assert_allclose(fused.outcome.offsets, opacus.outcome.offsets, atol=0.05)
    assert fused.outcome.offsets.any()


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::RuntimeWarning")
def test_all_remedies_together_are_charged_to_one_epsilon():
    recipe, second = fb.Recipe(rounds=20, **EVERYTHING), PRVAccountant()
    plan = recipe.plan(900, 1.0, 1e-5)
    per_step = ((plan.noise_deviation / plan.clip) ** -2 + plan.bound_noise**-2) ** -0.5
    second.history += [
        (per_step, plan.sample_rate, plan.steps),
        (plan.weights_noise, 1.0, 1),
        (plan.thresholds_noise, 1.0, 1),
    ]
    spent = fb.train(with_sizes(TABLE, [900]), recipe, epsilon=1.0).privacy.loc[0, "epsilon"]
    assert second.get_epsilon(1e-5, eps_error=0.002) - 0.002 == pytest.approx(spent, rel=0.005)
    assert 0.99 <= spent <= 1


def test_thresholds_see_only_counts_with_the_planned_noise(monkeypatch):
    seen, table = [], table_of(make_frame(1500, groups=40))
    monkeypatch.setattr(
        "fbhelpers.training.counts.offsets_from", lambda counts, *_: seen.append(counts) or np.zeros(len(counts))
    )
    run = fb.train(with_sizes(table, [300] * 4), epsilon=0.05, thresholds=True, rounds=1)
    assert seen[0].std() == pytest.approx(2 * run.privacy.loc[0, "count_noise"], rel=0.12)


def test_offsets_by_hand():
    """Half of all positives are missed: 70% of the first group and 30% of the second. The third is too small."""
    counts = np.array([[300, 400, 200, 100], [100, 200, 400, 300], [20, 0, 0, 0]])
    assert thresholds.offsets_from(counts, np.array([-1.0, 0, 1]), 0) == pytest.approx([0.5, -0.5, 0])
    assert not thresholds.offsets_from(counts, np.array([-1.0, 0, 1]), 101).any()


@pytest.mark.parametrize("name", ["group_weights", "thresholds"])
def test_group_remedies_need_groups(name):
    with pytest.raises(fb.InputError, match=f"{name} needs a group column"):
        fb.train(fb.federate(make_table(groups=0)), **{name: True})


def test_the_tuned_recipe_adapts_to_epsilon_and_size_and_keeps_overrides(adult):
    def tuned(epsilon, rows=None, **overrides):
        return resolve_recipe(
            "tuned", overrides, TrainingContext(replace(adult, frame=adult.frame[:rows]), 10, epsilon, 1e-5)
        )

    assert (tuned(0.1).hidden, tuned(None).hidden, tuned(None, 3000).hidden) == ((), (64,), ())
    assert tuned(0.1).clip < tuned(0.5).clip < tuned(None).clip
    assert tuned(0.1, learning_rate=0.7, hidden=[5], centre=False) == replace(
        tuned(0.1, hidden=[5]), learning_rate=0.7, centre=False, cuts=0
    )


def test_no_test_row_reaches_the_model():
    federation = fb.federate(TABLE)
    changed = TABLE.frame.copy()
    changed.loc[federation.part == TEST, ["x0", "x1"]] += 5
    one, other = (
        fb.train(replace(federation, table=replace(TABLE, frame=frame)), "tuned", epsilon=8.0, **EVERYTHING).outcome
        for frame in (TABLE.frame, changed)
    )
    assert np.array_equal(one.weights, other.weights)
    assert np.array_equal(one.offsets, other.offsets)
    assert not np.array_equal(one.final_counts, other.final_counts)


def five_seeds(table, epsilon, **remedy):
    return [
        fb.train(fb.federate(table, "iid", 10, seed), "tuned", epsilon=epsilon, seed=seed, **remedy)
        for seed in range(5)
    ]


def mean(runs, *which):
    return np.mean([value(run.metrics, *which) for run in runs])


@pytest.mark.parametrize(
    ("name", "epsilon", "floor"), [("adult", 0.1, 0.815), ("adult", 0.2, 0.822), ("adult-full", 0.2, 0.84)]
)
@pytest.mark.slow
def test_the_tuned_recipe_is_accurate_at_a_small_epsilon(name, epsilon, floor):
    runs = five_seeds(fb.load(name), epsilon)
    assert mean(runs, "overall", "accuracy") >= floor
    assert mean(runs, "class", "recall", ">50K") >= 0.5
    assert max(run.privacy["epsilon"].max() for run in runs) <= epsilon


@pytest.mark.slow
def test_at_epsilon_1_weights_close_the_class_gap_and_thresholds_the_gap_between_the_sexes(adult):
    def gap(run):
        rows = run.predictions
        sex = adult.frame.loc[rows.index, "sex"]
        return true_positive_rate_difference(
            rows["target"] == ">50K", rows["predicted"] == ">50K", sensitive_features=sex
        )

    plain, moved = five_seeds(adult, 1.0), five_seeds(adult, 1.0, thresholds=True)
    assert np.mean([*map(gap, moved)]) < np.mean([*map(gap, plain)]) / 2
    assert mean(moved, "overall", "accuracy") > mean(plain, "overall", "accuracy") - 0.01
    assert value(moved[0].metrics, "overall", "accuracy") == (moved[0].predictions.eval("target == predicted")).mean()
    weighted = five_seeds(adult, 1.0, class_weights=True, group_weights=True)
    assert mean(weighted, "overall", "class_recall_gap") < 0.1 < 0.3 < mean(plain, "overall", "class_recall_gap")
