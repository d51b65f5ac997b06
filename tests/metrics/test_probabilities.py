import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_frame, make_table, table_of, value
from scipy import optimize, special, stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

import fbhelpers as fb
from fbhelpers.data.federation import TEST, VALIDATION
from fbhelpers.metrics import probabilities
from fbhelpers.metrics.differences import gain
from fbhelpers.metrics.measures import MEASURES

NAMES = ("auc", "brier", "log_loss", "calibration_slope")


def drawn(rng, rows, classes, sureness=1.0):
    """Logits that are `sureness` times the true ones."""
    true = rng.normal(size=(rows, classes)) * 1.2 - np.arange(classes) / 2
    return sureness * true, (true + rng.gumbel(size=true.shape)).argmax(axis=1)


def estimates(logits, classes):
    return probabilities.estimates(logits, classes, [np.ones(len(classes), bool)])[0]


def slope_of(chances, classes):
    logs = np.log(chances)
    if chances.shape[1] == 2:
        return LogisticRegression(C=1e12, tol=1e-10).fit(logs[:, 1:] - logs[:, :1], classes).coef_[0, 0]

    def loss(x):
        return -special.log_softmax(x[0] * logs + np.append(0, x[1:]), axis=1)[np.arange(len(logs)), classes].mean()

    return optimize.minimize(loss, np.ones(chances.shape[1]), tol=1e-9).x[0]


def by_scikit_learn(chances, classes):
    chances = chances / chances.sum(axis=1, keepdims=True)
    scores = chances[:, 1] if chances.shape[1] == 2 else chances
    return [
        metrics.roc_auc_score(classes, scores, multi_class="ovr"),
        metrics.brier_score_loss(classes, scores),
        metrics.log_loss(classes, chances),
        slope_of(chances, classes),
    ]


@given(st.integers(0, 1000), st.integers(2, 4), st.sampled_from([0.3, 1, 3]), st.booleans())
def test_the_values_are_scikit_learn_s_and_lie_in_their_intervals(seed, count, sureness, ties):
    logits, classes = drawn(np.random.default_rng(seed), 150, count, sureness)
    if ties:
        logits = logits[np.random.default_rng(seed).integers(20, size=len(logits))]
    found, low, high, n = estimates(logits, classes).T
    assert found == pytest.approx(by_scikit_learn(special.softmax(logits, axis=1), classes), abs=1e-4)
    assert ((low < found) & (found < high) & (n == 150)).all()


@pytest.mark.parametrize("count", [2, 3])
@pytest.mark.parametrize("rows", [30, 300])
def test_the_intervals_cover(rows, count):
    rng = np.random.default_rng(0)
    truth = estimates(*drawn(rng, 200_000, count, 1.5))[:, 0]
    _, low, high, _ = np.moveaxis([estimates(*drawn(rng, rows, count, 1.5)) for _ in range(300)], -1, 0)
    covered = 1 - ((low > truth) | (high < truth)).sum(axis=0) / np.isfinite(low).sum(axis=0)
    assert (covered >= 0.92).all()
    assert rows == 30 or (covered < 0.995).all()


def test_what_the_rows_cannot_tell_is_undefined_or_wide():
    logits = np.array([[0, -2], [0, -1], [0, 1], [0, 2.0]])
    assert np.isnan(estimates(logits, np.zeros(4, int))[:, 0]).tolist() == [True, False, False, True]
    auc, _, _, slope = estimates(logits, np.array([0, 0, 1, 1]))
    assert auc[0] == 1
    assert auc[1] < 0.5
    assert np.isnan(slope[0])
    assert estimates(np.zeros((4, 2)), np.array([0, 0, 1, 1]))[:3, 0] == pytest.approx([0.5, 0.25, np.log(2)])
    assert np.isnan(estimates(logits * np.nan, np.array([0, 0, 1, 1]))[:, :3]).all()


@pytest.mark.parametrize("classes", [2, 3])
def test_a_run_s_scores_overall_by_group_and_by_client(classes):
    federation = fb.federate(make_table(2500, classes, numbers=2), clients=3)
    run = fb.train(federation, "tuned", epsilon=2, rounds=15)
    table = federation.table
    chances = run.predictor.probabilities(table.frame).to_numpy(float)

    def expected(rows):
        return pytest.approx(by_scikit_learn(chances[rows], table.classes.codes[rows]), abs=2e-3)

    test = federation.part == TEST
    assert [value(run.metrics, "overall", name) for name in NAMES] == expected(test)
    assert [value(run.metrics, "group", name, "g1") for name in NAMES] == expected(test & (table.groups.codes == 1))
    own = run.validation_by_client.query("client == 2")
    held_out = (federation.part == VALIDATION) & (federation.owner == 2)
    assert [value(own, "overall", name) for name in NAMES] == expected(held_out)
    assert value(own, "overall", "accuracy") == pytest.approx(
        (chances.argmax(1) == table.classes.codes)[held_out].mean()
    )
    curve = run.calibration.query("name == 'c1'")
    seen, predicted = calibration_curve(table.classes.codes[test] == 1, chances[test, 1], n_bins=10)
    assert curve[["value", "predicted"]].to_numpy() == pytest.approx(np.column_stack([seen, predicted]), abs=1e-4)


def test_a_sweep_has_them_too_and_can_summarise_and_draw_them():
    table = make_table()
    runs = fb.sweep(table, ["iid"], [2, None], [0, 1], clients=3, rounds=5, details=True, jobs=1)
    run = fb.train(fb.federate(table, clients=3, seed=1), epsilon=2, seed=1, rounds=5)
    for name in ("metrics", "metrics_by_client", "validation_by_client", "calibration"):
        rows = getattr(runs, name).query("epsilon == 2 and seed == 1")
        assert rows["value"].to_numpy() == pytest.approx(getattr(run, name)["value"].to_numpy(), nan_ok=True)
    slopes = fb.summarise(runs.metrics, "calibration_slope", by=["scenario", "epsilon"])
    assert (slopes["high"] > 1).all()  # five rounds leave the model timid, and a slope is not cut at 1
    assert [text.get_text() for text in fb.plots.heat_map(slopes).axes[0].texts] == [
        f"{one:.3f}" for one in slopes.sort_values("epsilon")["value"]
    ]
    assert len(fb.plots.calibration(runs.calibration).axes[0].lines) == 3
    with pytest.raises(fb.InputError, match="no place for 'epsilon'"):
        fb.plots.calibration(runs.calibration, line="scenario")


@pytest.mark.parametrize("name", NAMES)
def test_a_better_model_has_a_gain_above_zero(name):
    rng = np.random.default_rng(0)
    logits, classes = drawn(rng, 2000, 2)
    worse = logits + 2 * rng.normal(size=logits.shape)
    found, low, high = gain(MEASURES[name], classes, logits, worse, rng)
    assert 0 < low < found < high
    assert gain(MEASURES[name], classes, worse, logits, rng) == pytest.approx((-found, -high, -low))


def test_the_interval_of_a_gain_in_auc_is_that_of_a_paired_bootstrap():
    rng = np.random.default_rng(0)
    logits, classes = drawn(rng, 500, 2)
    other = logits + rng.normal(size=logits.shape) / 2

    def change(rows):
        return np.subtract(*(metrics.roc_auc_score(classes[rows], np.diff(one[rows])) for one in (logits, other)))

    resampled = stats.bootstrap([np.arange(500)], change, n_resamples=1000, method="percentile", random_state=rng)
    assert gain(MEASURES["auc"], classes, logits, other, rng)[1:] == pytest.approx(
        tuple(resampled.confidence_interval), abs=0.004
    )


def test_a_valuation_by_the_brier_score_counts_a_fall_as_a_gain():
    federation = fb.federate(make_table(1500), clients=2)
    settings = {"rounds": 10, "hidden": []}
    found = fb.valuate(federation, score="brier", shapley="exact", jobs=1, **settings)
    trained, untrained = (
        value(fb.train(federation, learning_rate=rate, **settings).metrics, "overall", "brier")
        for rate in (0.05, 1e-12)
    )
    assert found["shapley"].sum() == pytest.approx(untrained - trained, abs=1e-5)
    assert untrained > trained


@pytest.mark.parametrize("resample", [None, "under", "smote"])
def test_tiny_groups_are_pooled_as_in_the_table_whatever_resampling_makes_of_them(resample):
    frame = make_frame(groups=2)
    frame["y"] = pd.Categorical(np.where(frame["x0"] > 1.5, "rare", "usual"))
    frame["g"] = pd.Categorical([*["tiny"] * 4, *["small"] * 8, *frame["g"][12:]])
    frame.loc[:3, "y"] = "rare"
    frame.loc[4:11, "y"] = "usual"
    runs = fb.sweep(table_of(frame), ["iid"], [None], clients=2, rounds=2, resample=resample, details=True, jobs=1)
    each, pooled = (one.metrics.query("metric == 'brier'").set_index("name") for one in (runs, runs.pool_tiny_groups()))
    parts = each.loc[["small", "tiny"]]
    assert pooled["value"]["small + 1 tiny group"] == pytest.approx(np.average(parts["value"], weights=parts["n"]))
