"""`fb.estimate` against statsmodels."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from trial import declared, make_trial

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
FRAME = make_trial()
TABLE = declared(FRAME)
FAMILIES = {"logistic": sm.families.Binomial(), "linear": sm.families.Gaussian(), "poisson": sm.families.Poisson()}
OUTCOMES = [("ill", "logistic"), ("pressure", "linear"), ("visits", "poisson")]


def check_equal(found, fit):
    np.testing.assert_allclose(found["estimate"], fit.params[found.index], atol=1e-6)
    np.testing.assert_allclose(found["se"], fit.bse[found.index], atol=1e-6)
    np.testing.assert_allclose(found[["low", "high"]], fit.conf_int().loc[found.index], atol=1e-5)


@pytest.mark.parametrize(("outcome", "family"), OUTCOMES)
def test_exact_coefficients_and_robust_errors_are_statsmodels_s(outcome, family):
    formula = f"{outcome} ~ arm * stage + age * dose + arm:age"
    found = fb.estimate(TABLE, formula, family, epsilon=None)
    fit = smf.glm(formula, FRAME, family=FAMILIES[family]).fit(cov_type="HC0", tol=1e-12)
    assert set(found.index) == set(fit.params.index)
    check_equal(found, fit)
    assert set(found["left_out"]) == {FRAME["dose"].isna().sum()}
    assert set(found["rows"]) == {fit.nobs}


@pytest.mark.parametrize(("outcome", "family"), OUTCOMES)
def test_errors_are_by_person_and_site_terms_are_adjusted_for_but_not_shown(outcome, family):
    frame = FRAME.assign(patient=FRAME.groupby("site").cumcount() // 3 + 10_000 * pd.factorize(FRAME["site"])[0])
    table = declared(frame, person="patient")
    found = fb.estimate(table, f"{outcome} ~ arm + age", family, epsilon=None, adjust_for_site=True)
    model = smf.glm(f"{outcome} ~ arm + age + site", frame, family=FAMILIES[family])
    assert list(found.index) == ["arm[T.Y]", "age"]
    check_equal(found, model.fit(cov_type="cluster", cov_kwds={"groups": frame["patient"]}, tol=1e-12))


def test_another_reference_level_inverts_a_ratio():
    usual = fb.estimate(TABLE, "ill ~ stage", epsilon=None)
    other = fb.estimate(TABLE, "ill ~ stage", epsilon=None, reference={"Stage": "C"})
    counts = pd.crosstab(FRAME["stage"], FRAME["ill"])
    odds = counts[1] / counts[0]
    assert usual["ratio"]["stage[T.c]"] == pytest.approx(odds["c"] / odds["a"])
    assert other["ratio"]["stage[T.a]"] == pytest.approx(odds["a"] / odds["c"])


@pytest.mark.parametrize(("scale", "horizon"), [(1, None), (1, 100), (365.25, None)])
def test_exact_hazards_are_within_a_fifth_of_an_error_of_cox_s(scale, horizon):
    frame = FRAME.assign(days=FRAME["days"] / scale)
    options = {"duration": "days", "horizon": horizon}
    found = fb.estimate(declared(frame), "died ~ arm + age + stage", "hazards", epsilon=None, **options)
    events = frame["died"] * (frame["days"] <= (horizon or np.inf))
    cox = smf.phreg("days ~ arm + age + stage", frame, status=events, ties="efron").fit()
    found = found.loc[cox.model.exog_names]
    assert (np.abs(found["estimate"] - cox.params) < cox.bse / 5).all()
    np.testing.assert_allclose(found["se"], cox.bse, rtol=0.1)


@pytest.mark.parametrize(
    ("formula", "family", "options"),
    [
        *((f"{outcome} ~ arm + age + stage", family, {}) for outcome, family in OUTCOMES),
        ("died ~ arm + age + stage", "hazards", {"duration": "days"}),
    ],
)
def test_private_intervals_are_finite_and_cover_what_all_the_rows_give(formula, family, options):
    truth = fb.estimate(TABLE, formula, family, epsilon=None, **options)["estimate"]
    fits = []
    for seed in range(40):
        table = replace(TABLE, frame=TABLE.frame.sample(3000, replace=True, random_state=seed, ignore_index=True))
        fits.append(fb.estimate(table, formula, family, epsilon=2, seed=seed, **options))
    fits = pd.concat(fits)
    scores = (fits["estimate"] - truth[fits.index]) / fits["se"]
    assert scores.notna().mean() > 0.95
    assert truth[fits.index].between(fits["low"], fits["high"]).mean() > 0.9
    assert 0.6 < scores.std() < 1.2


def test_too_few_rows_give_infinite_intervals_and_say_so():
    with pytest.warns(UserWarning, match="too few rows for this ε"):
        found = fb.estimate(declared(FRAME[:150]), "ill ~ arm + age + stage", epsilon=0.1, seed=0)
    assert found["estimate"].isna().all()
    assert found[["low", "high", "ratio_low"]].drop_duplicates().to_numpy().tolist() == [[-np.inf, np.inf, 0]]


def test_a_number_whose_place_is_lost_in_the_noise_gives_no_narrow_interval():
    """Half of the doses are 0, and the rest are spread too thinly to be seen."""
    frame = FRAME.assign(dose=np.where(FRAME.index % 2, 0, 25 * FRAME["dose"].fillna(1)))
    truth = fb.estimate(declared(frame), "visits ~ dose + age", "poisson", epsilon=None)["estimate"]
    table = declared(frame[:400])
    fits = pd.concat(fb.estimate(table, "visits ~ dose + age", "poisson", epsilon=2, seed=seed) for seed in range(60))
    assert truth[fits.index].between(fits["low"], fits["high"]).mean() > 0.98


def test_the_noise_is_new_each_time_unless_it_is_seeded_and_then_epsilon_is_void():
    first, second = (fb.estimate(TABLE, "ill ~ arm", epsilon=1) for _ in range(2))
    assert (first["estimate"] != second["estimate"]).all()
    assert "ε = 1 at δ = 1e-05, for adding or removing one row" in first.attrs["methods"]
    assert "void" not in first.attrs["methods"]
    first, second = (fb.estimate(TABLE, "ill ~ arm", epsilon=1, seed=3) for _ in range(2))
    pd.testing.assert_frame_equal(first, second)
    assert "ε is void" in first.attrs["methods"]


@pytest.mark.parametrize("epsilon", [None, 3])
def test_a_separating_or_absent_level_has_an_infinite_interval_and_leaves_the_others(epsilon):
    frame = FRAME.assign(ill=FRAME["ill"].where(FRAME["stage"] != "c", 1))
    schema = fb.load(frame).schema
    columns = schema.columns | {"stage": schema.columns["stage"].but(levels=("a", "b", "c", "d"))}
    table = fb.load(frame, schema=schema.but(columns=columns))
    found = fb.estimate(table, "ill ~ arm + stage", epsilon=epsilon, seed=0, details=True)
    assert list(found.table.index[np.isinf(found.table["high"])]) == ["stage[T.c]", "stage[T.d]"]
    assert "separates the outcomes" in found.cautions[-1]
    assert ("No complete row has 'stage = d'." in found.cautions) == (epsilon is None)
    others = smf.logit("ill ~ arm + stage", frame.query("stage != 'c'")).fit(disp=0).params["arm[T.Y]"]
    assert found.table["estimate"]["arm[T.Y]"] == pytest.approx(others, abs=0.1 if epsilon else 1e-6)


def test_declared_bounds_define_the_outcome_and_the_result_says_so():
    found = fb.estimate(declared(FRAME, bounds={"visits": (0, 3)}), "visits ~ arm", "linear", epsilon=None)
    means = FRAME["visits"].clip(upper=3).groupby(FRAME["arm"]).mean()
    assert found["estimate"].tolist() == pytest.approx([means["N"], means["Y"] - means["N"]])
    assert "beyond 0.00 to 3.00" in found.attrs["cautions"][0]


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("ill ~ arm + aeg", {}, "Did you mean 'age'"),
        ("ill ~ arm + np.log(age)", {}, "only column names"),
        ("ill ~ {open('formula-ran', 'w')}", {}, "only column names"),
        ("ill ~ arm - 1", {}, "only column names"),
        ("ill ~ arm +", {}, "cannot be read"),
        ("arm + age", {}, "needs its outcome"),
        ("ill ~ arm:stage", {}, r"Write arm \* stage"),
        ("ill ~ ill", {}, "other than its outcome"),
        ("age ~ arm", {}, "must have two values"),
        ("ill ~ arm", {"reference": {"arm": "maybe"}}, "reference level"),
        ("ill ~ arm", {"family": "cox"}, "family"),
        ("died ~ arm", {"family": "hazards"}, "needs a duration"),
        ("died ~ arm", {"family": "hazards", "duration": "before"}, "'before' is negative in 3,000 rows"),
        ("before ~ arm", {"family": "poisson"}, "a Poisson outcome cannot be"),
    ],
)
def test_bad_input_is_refused_with_its_cause(formula, options, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fb.InputError, match=cause):
        fb.estimate(declared(FRAME.assign(before=-FRAME["days"])), formula, epsilon=1, **options)
    assert not (tmp_path / "formula-ran").exists()


def test_a_guessed_schema_gets_exact_results_but_no_epsilon():
    table = fb.load(FRAME)
    assert len(fb.estimate(table, "ill ~ arm", epsilon=None)) == 2
    with pytest.raises(fb.InputError, match="was guessed from its rows"):
        fb.estimate(table, "ill ~ arm", epsilon=1)


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (FRAME[:14], "three times as many complete rows"),
        (FRAME.assign(stage=FRAME["stage"].where(FRAME.index > 1, "d")), "Fewer than 3 complete rows have stage = d"),
        (FRAME.assign(ill=(FRAME.index < 2) * 1), "Fewer than 3 complete rows have the event"),
    ],
)
def test_an_exact_fit_that_would_disclose_people_is_withheld(frame, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.estimate(fb.load(frame, schema=fb.load(frame).full_schema), "ill ~ arm + age + stage", epsilon=None)


def test_the_stroke_trial_gives_its_published_benefit_of_aspirin():
    formula = "dead_or_dependent ~ RXASP + AGE + SEX + RCONSC + STYPE"
    found = fb.estimate(fb.load("stroke-outcomes"), formula, epsilon=None)
    assert found.loc["RXASP[T.Y]", ["ratio", "ratio_low", "ratio_high"]].tolist() == pytest.approx(
        [0.927, 0.868, 0.989], abs=6e-4
    )
    assert set(found["left_out"]) == {150}
