"""`fb.validate` against scikit-learn and statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit, logit
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects
from trial import declared, make_trial

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
FRAME = make_trial()
TABLE = declared(FRAME, target="ill")
KEYS = ["client", "metric"]


def by_others(frame):
    found = {}
    for site, rows in [("overall", frame), *frame.groupby("site")]:
        found[site, "auc"] = roc_auc_score(rows["ill"], rows["risk"])
        found[site, "observed_expected"] = rows["ill"].sum() / rows["risk"].sum()
        fit = sm.Logit(rows["ill"], sm.add_constant(logit(rows["risk"]))).fit(disp=0)
        found[site, "calibration_slope"] = fit.params["risk"]
    return pd.Series(found).rename_axis(KEYS)


@pytest.mark.parametrize("risks", [FRAME["risk"], FRAME["risk"].round(1).clip(0.1, 0.9), FRAME["risk"] / 100])
def test_exact_results_by_site_and_overall(risks):
    frame = FRAME.assign(risk=risks)
    found = fb.validate(declared(frame, target="ill"), "risk", epsilon=None).set_index(KEYS)
    expected = by_others(frame)
    np.testing.assert_allclose(found["value"][expected.index], expected, rtol=3e-4)


def test_heterogeneity_is_dersimonian_and_laird_s_and_the_odd_site_is_named():
    found = fb.validate(TABLE, "risk", epsilon=None, details=True)
    sites = found.table.query("metric == 'observed_expected' and client != 'overall'")
    expected = combine_effects(np.log(sites["value"].to_numpy()), sites["se"].to_numpy() ** 2, method_re="dl")
    pooled = found.details["heterogeneity"].loc["observed_expected"]
    assert [np.log(pooled["value"]), pooled["tau"] ** 2, pooled["i2"]] == pytest.approx(
        [expected.mean_effect_re, expected.tau2, expected.i2]
    )
    assert "too low at west." in str(found)
    points = found.details["calibration"].query("client == 'overall'")
    assert len(points) == 10
    assert points[["predicted", "value"]].mean().tolist() == pytest.approx(FRAME[["risk", "ill"]].mean(), abs=0.005)


@pytest.mark.parametrize("epsilon", [None, 1])
def test_intervals_cover_the_population_s_values(epsilon):
    truth = by_others(make_trial(200_000, seed=1))
    samples = (fb.load(make_trial(3000, seed), schema=TABLE.schema) for seed in range(2, 42))
    found = pd.concat(fb.validate(table, "risk", epsilon, seed=seed) for seed, table in enumerate(samples))
    found = found.set_index(KEYS)
    coverage = truth[found.index].between(found["low"], found["high"]).groupby("metric").mean()
    assert coverage.between(0.9, 0.995).all()
    assert found["value"].notna().mean() > 0.95


@pytest.mark.parametrize(("rows", "rarer"), [(400, 0), (20_000, 4)])
def test_few_rows_and_rare_outcomes_still_get_a_true_overall_interval(rows, rarer):
    def drawn(count, seed):
        frame = make_trial(count, seed)
        risks = expit(logit(frame["risk"]) - rarer)
        return frame.assign(risk=risks, ill=(np.random.default_rng(seed + 999).random(count) < risks) * 1)

    truth = by_others(drawn(300_000, 0))["overall"]
    samples = (fb.load(drawn(rows, seed), schema=TABLE.schema) for seed in range(1, 41))
    found = pd.concat(fb.validate(table, "risk", 0.7, seed=seed) for seed, table in enumerate(samples))
    found = found.query("client == 'overall'").set_index("metric")
    assert truth[found.index].between(found["low"], found["high"]).groupby("metric").mean().min() >= 0.85
    assert found["value"].notna().groupby("metric").mean().min() > 0.85


@pytest.mark.parametrize("hidden", [[], [8]])
def test_a_saved_model_is_validated_on_its_own_risks(tmp_path, hidden):
    columns = ["site", "arm", "stage", "age", "ill"]
    earlier = declared(make_trial(2000, seed=5)[columns], target="ill")
    model = fb.train(fb.federate(earlier), "tuned", epsilon=None, hidden=hidden, rounds=20).predictor
    model.save(tmp_path / "model.json")
    found = fb.validate(TABLE, str(tmp_path / "model.json"), epsilon=None).set_index(KEYS)
    expected = by_others(FRAME.assign(risk=model.probabilities(FRAME)[1].astype(float)))
    np.testing.assert_allclose(found["value"][expected.index], expected, rtol=1e-3)
    with pytest.raises(fb.InputError, match="needs the column 'age'"):
        fb.validate(declared(FRAME.drop(columns="age")), model, epsilon=1)


def test_a_score_that_is_no_risk_is_refused():
    with pytest.raises(fb.InputError, match="'age' is not from 0 to 1"):
        fb.validate(TABLE, "age", epsilon=1)
