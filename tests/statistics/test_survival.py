"""`fb.survival` against statsmodels' Kaplan–Meier curve."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm
from trial import declared, make_trial

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
FRAME = make_trial()
TABLE = declared(FRAME)


def kaplan_meier(rows, times):
    curve = sm.SurvfuncRight(rows["days"], rows["died"])
    places = np.searchsorted(curve.surv_times, times, "right")
    return np.append(1, curve.surv_prob)[places], np.append(0, curve.surv_prob_se)[places]


@pytest.mark.parametrize("by", [None, "arm", "site"])
def test_exact_curves_bands_and_numbers_at_risk(by):
    found = fb.survival(TABLE, "days", "died", by, epsilon=None, horizon=300)
    groups = dict(list(FRAME.groupby(by))) if by else {"overall": FRAME}
    assert set(found["by"]) == set(groups)
    for name, curve in found.groupby("by"):
        values, errors = kaplan_meier(groups[name], curve["time"])
        np.testing.assert_allclose(curve["value"], values, atol=1e-9)
        np.testing.assert_allclose(curve["low"], values * np.exp(-norm.ppf(0.975) * errors / values), atol=1e-6)
        shown = curve.dropna()
        assert shown["at_risk"].tolist() == [(groups[name]["days"] > time).sum() for time in shown["time"]]
        assert len(shown) > 20
        deaths = [(groups[name].query("died == 1")["days"] <= time).sum() for time in curve["time"]]
        assert not {1, 2} & set(np.diff(deaths))


def test_times_that_are_not_whole_numbers():
    frame = FRAME.assign(days=FRAME["days"] / 365.25)
    found = fb.survival(declared(frame), "days", "died", epsilon=None)
    np.testing.assert_allclose(found["value"], kaplan_meier(frame, found["time"])[0], atol=2e-3)


def test_private_bands_cover_the_curve_of_the_population():
    population = make_trial(100_000, seed=1)
    samples = (fb.load(make_trial(3000, seed), schema=TABLE.schema) for seed in range(2, 32))
    found = pd.concat(fb.survival(table, "days", "died", epsilon=1, seed=seed) for seed, table in enumerate(samples))
    truth = kaplan_meier(population, found["time"])[0]
    assert ((found["low"] <= truth) & (truth <= found["high"])).mean() > 0.9
    assert (found["high"] - found["low"]).median() < 0.08
    assert found["time"].max() >= 300


@given(st.sampled_from([0.05, 0.5, 5]), st.sampled_from([20, 500]), st.integers(0, 99))
def test_a_curve_never_rises_and_no_number_at_risk_is_negative(epsilon, rows, seed):
    found = fb.survival(fb.load(FRAME[:rows], schema=TABLE.schema), "days", "died", "arm", epsilon=epsilon, seed=seed)
    assert found.eval("0 <= low <= value <= high <= 1 and at_risk >= 0").all()
    assert (found.groupby("by")[["value", "at_risk"]].diff().dropna() <= 0).all(axis=None)


def test_a_negative_duration_is_refused():
    frame = FRAME.assign(days=FRAME["days"].where(FRAME.index > 0, -9))
    with pytest.raises(fb.InputError, match="'days' is negative in 1 row"):
        fb.survival(declared(frame), "days", "died", epsilon=1)
