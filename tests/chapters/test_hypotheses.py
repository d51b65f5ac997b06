from itertools import product

import numpy as np
import pandas as pd
import pytest
from samples import make_table
from scipy import stats

import fbhelpers as fb
from fbhelpers.chapters.dp_sweep import findings as prose
from fbhelpers.chapters.dp_sweep.analysis import best_by_epsilon, cost_split, swings
from fbhelpers.chapters.dp_sweep.hypotheses import judge
from fbhelpers.chapters.dp_sweep.thesis import published
from fbhelpers.metrics.measures import ACCURACY, CLASS_GAP, GROUP_GAP
from fbhelpers.metrics.seeds import over_seeds


def made_up(effects, seeds=5, noise=0.001, draw=0):
    """Large differences between seeds, which pairing must remove. `effects` maps a measure to (of bias, of privacy)."""
    rng = np.random.default_rng(draw)
    luck = rng.normal(0, 0.2, seeds)
    rows = [
        (
            scenario,
            epsilon,
            seed,
            name,
            0.5 + luck[seed] + bias * (scenario != "iid") + privacy / epsilon + rng.normal(0, noise),
        )
        for scenario, epsilon, seed in product(["iid", "normal", "non-iid-100"], [np.inf, 1.0, 0.5], range(seeds))
        for name, (bias, privacy) in effects.items()
    ]
    return pd.DataFrame(rows, columns=["scenario", "epsilon", "seed", "measure", "value"])


@pytest.mark.parametrize(
    ("effects", "outcomes"),
    [
        ({ACCURACY: (0.02, -0.02), CLASS_GAP: (0.02, 0.02)}, ["supported"] * 4),
        ({ACCURACY: (-0.02, 0.02), CLASS_GAP: (-0.02, -0.02)}, ["contradicted"] * 4),
        ({ACCURACY: (0, -0.02), CLASS_GAP: (-0.02, 0)}, ["inconclusive", "contradicted", "supported", "inconclusive"]),
        ({ACCURACY: (0, 0), CLASS_GAP: (0.02, 0.02), GROUP_GAP: (-0.02, -0.02)}, ["inconclusive"] * 4),
    ],
)
def test_each_half_is_judged_apart(effects, outcomes):
    verdicts = judge(made_up(effects))
    assert [verdict.outcome for verdict in verdicts] == outcomes
    assert [prose.verdict(verdict)[0].rsplit(" ")[-1] for verdict in verdicts] == outcomes


def test_intervals_are_scipy_s_paired_ones_corrected_for_the_family():
    measures = made_up({ACCURACY: (0.02, -0.02), CLASS_GAP: (0, 0)})
    row = judge(measures)[2].comparisons.set_index("comparison").loc["ε = 1"]
    means = measures[measures["measure"] == ACCURACY].pivot_table("value", "seed", "epsilon")
    expected = stats.ttest_rel(means[1.0], means[np.inf]).confidence_interval(1 - 0.05 / 2)
    assert (row["low"], row["high"]) == pytest.approx(expected)


def test_a_small_steady_gain_does_not_outvote_a_large_unsteady_loss():
    measures = made_up({ACCURACY: (0.02, 0), CLASS_GAP: (0, 0)})
    measures["value"] -= (measures["scenario"] == "non-iid-100") * (measures["seed"] % 2) * 0.5
    verdict = judge(measures)[0]
    assert set(verdict.comparisons["side"]) == {0, 1}
    assert verdict.outcome == "inconclusive"
    assert "But the largest difference" in prose.verdict(verdict)[1]


def test_noise_alone_seldom_gives_a_verdict():
    verdicts = [judge(made_up({ACCURACY: (0, 0), CLASS_GAP: (0, 0)}, draw=draw)) for draw in range(40)]
    assert np.mean([verdict.outcome != "inconclusive" for four in verdicts for verdict in four]) <= 0.09


def test_one_seed_or_no_baseline_decides_nothing():
    effects = {ACCURACY: (0.2, -0.2), CLASS_GAP: (0.2, 0.2)}
    assert {prose.verdict(verdict)[1] for verdict in judge(made_up(effects, seeds=1))} == {
        "A verdict needs two seeds or more."
    }
    assert "nothing to compare" in prose.verdict(judge(made_up(effects).query("scenario != 'iid'"))[0])[1]


def test_rows_of_one_seed_count_once():
    frame = pd.DataFrame({"name": "a", "seed": [0, 0, 1, 2], "value": [0.0, 2.0, 2.0, 6.0]})
    row = over_seeds(frame, ["name"]).iloc[0]
    assert (row["low"], row["high"]) == pytest.approx(stats.ttest_1samp([1, 2, 6], 0).confidence_interval())


def test_swings_reproduce_the_thesis_s_table_5_9():
    rows = swings(published().assign(seed=0, n=0), "accuracy", "scenario").set_index(["name", "epsilon"])
    assert rows.loc[("all", 0.2), ["range", "deviation"]].tolist() == pytest.approx([0.054265, 0.016242], abs=2e-6)
    assert rows.loc[(">50K", np.inf), ["range", "deviation"]].tolist() == pytest.approx([0.041539, 0.012389], abs=2e-6)


@pytest.mark.parametrize("settings", [{}, {"recipe": "tuned", "noise": "shared", "clip": 0.1}])
def test_a_run_without_noise_is_the_limit_of_a_large_epsilon_and_its_epsilon_is_void(settings):
    federation = fb.federate(make_table(), clients=3)
    loose = fb.train(federation, epsilon=500, rounds=5, **{"clip": 0.1} | settings)
    with pytest.warns(UserWarning, match="adds no noise"):
        clipped = fb.train(federation, loose.recipe, epsilon=0.1, add_noise=False)
    plain = fb.train(federation, loose.recipe)
    distance = np.linalg.norm(clipped.outcome.weights - plain.outcome.weights)
    assert distance > 0.01
    assert np.linalg.norm(clipped.outcome.weights - loose.outcome.weights) < 0.2 * distance
    assert set(zip(clipped.privacy["guarantee"], clipped.privacy["epsilon"], strict=True)) == {("void", np.inf)}


def test_the_cost_splits_into_two_parts_that_add_up_to_it():
    def grid(*values):
        rows = [(epsilon, seed, value + seed / 10) for epsilon, value in values for seed in (0, 1)]
        about = {"scenario": "iid", "scope": "overall", "name": "all", "metric": "accuracy", "n": 10**6}
        return pd.DataFrame(rows, columns=["epsilon", "seed", "value"]).assign(**about)

    split = cost_split(grid((np.inf, 0.8), (1, 0.77), (0.1, 0.6)), grid((1, 0.78), (0.1, 0.75)), ["accuracy"])
    expected = {("clipping", 1): -0.02, ("clipping", 0.1): -0.05, ("noise", 1): -0.01, ("noise", 0.1): -0.15}
    assert split.set_index(["part", "epsilon"])["value"].to_dict() == pytest.approx(expected)


def test_the_best_recipe_is_picked_on_the_validation_rows():
    about = {"epsilon": 1.0, "seed": 0, "scope": "overall", "name": "all", "metric": "accuracy", "n": 99}
    validation, test = (
        pd.DataFrame({"recipe": ["a", "b"], "value": one}).assign(**about) for one in ([0.9, 0.8], [0.6, 0.7])
    )
    best = best_by_epsilon(validation, fb.summarise(test, by=["epsilon", "recipe"]))
    assert best[["recipe", "value"]].to_numpy().tolist() == [["a", 0.6]]
