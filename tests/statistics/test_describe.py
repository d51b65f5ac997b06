"""`fb.describe` against pandas."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from trial import declared, make_trial

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
KEYS = ["column", "level", "by", "statistic"]
FRAME = make_trial()[["site", "arm", "stage", "age", "dose", "ill"]]
TABLE = declared(FRAME)
NAMES = {"count": "count", "mean": "mean", "std": "sd", "25%": "q1", "50%": "median", "75%": "q3"}


def by_pandas(frame, by):
    found = {}
    for group, rows in [("overall", frame), *frame.groupby(by)]:
        found["all rows", "", group, "count"] = len(rows)
        for name in ("age", "dose"):
            found |= {(name, "", group, ours): rows[name].describe()[theirs] for theirs, ours in NAMES.items()}
            found[name, "", group, "missing"] = rows[name].isna().sum()
        for level, count in rows["stage"].value_counts().items():
            found["stage", level, group, "count"] = count
            found["stage", level, group, "share"] = count / rows["stage"].count()
    return pd.Series(found).rename_axis(KEYS)


@pytest.mark.parametrize("by", ["arm", "site"])
def test_exact_results_are_those_of_pandas(by):
    found = fb.describe(TABLE, epsilon=None, by=by).set_index(KEYS)
    expected = by_pandas(FRAME, by)
    for column in ("value", "low", "high"):
        np.testing.assert_allclose(found[column][expected.index], expected, rtol=1e-7)


@settings(max_examples=15)
@given(st.sampled_from([1e-4, 1, 1e9]), st.sampled_from([0, -50, 2000]), st.integers(0, 3), st.integers(12, 200))
def test_exact_summaries_hold_for_numbers_of_any_size(scale, centre, digits, rows):
    values = pd.Series(np.random.default_rng(rows).normal(centre, 3, rows).round(digits) * scale)
    table = fb.load(pd.DataFrame({"x": values, "y": np.arange(rows) % 2}), types={"x": "number"})
    found = fb.describe(table, epsilon=None, columns=["x"]).query("column == 'x'").set_index("statistic")["value"]
    expected = values.describe()[list(NAMES)].rename(NAMES)
    np.testing.assert_allclose(found[expected.index], expected, rtol=1e-6, atol=1e-6 * scale)


@pytest.mark.parametrize("bounds", [{}, {"dose": (0, 10)}])
def test_private_intervals_cover_the_exact_values_and_are_narrow(bounds):
    expected = by_pandas(FRAME.assign(dose=FRAME["dose"].clip(upper=bounds.get("dose", [np.inf])[-1])), "arm")
    table = declared(FRAME, bounds=bounds)
    found = pd.concat(fb.describe(table, 3, "arm", seed=seed).set_index(KEYS).loc[expected.index] for seed in range(20))
    covers = expected[found.index].between(found["low"], found["high"])
    assert covers.groupby("statistic").mean().min() > 0.9
    widths = (found["high"] - found["low"]).groupby(KEYS).median()
    assert widths["age", "", "overall", "mean"] < 1
    assert widths["age", "", "overall", "median"] < 10
    assert widths["stage", "a", "overall", "share"] < 0.03


def test_a_mean_is_unknown_rather_than_wrong_when_the_values_are_lost_in_the_noise():
    table = fb.load(FRAME[:100], schema=TABLE.schema)
    found = pd.concat(fb.describe(table, 0.5, seed=seed) for seed in range(40))
    means = found.query("column == 'age' and statistic == 'mean'")
    assert means.eval(f"low <= {FRAME['age'][:100].mean()} <= high").all()


@settings(max_examples=25)
@given(st.sampled_from([0.01, 0.1, 1]), st.sampled_from([30, 400]), st.sampled_from([None, "site"]), st.integers(0, 99))
def test_nothing_shown_is_impossible(epsilon, rows, by, seed):
    found = fb.describe(fb.load(FRAME[:rows], schema=TABLE.schema), epsilon, by, seed=seed, details=True)
    table = found.table.dropna()
    assert table["value"].between(table["low"], table["high"]).all()
    assert (table.query("statistic in ['count', 'missing', 'share', 'sd']")["low"] >= 0).all()
    assert (table.query("statistic == 'share'")["high"] <= 1).all()
    counts = table.query("statistic in ['count', 'missing']")
    assert (counts["value"] % 1 == 0).all()
    totals = counts.pivot_table("value", "by", "column", "sum")
    assert (totals.nunique(axis=1) == 1).all()
    assert by is None or (totals.drop("overall").sum() == totals.loc["overall"]).all()
    quartiles = table.pivot_table("value", ["column", "by"], "statistic").filter(["q1", "median", "q3"]).dropna()
    assert (np.diff(quartiles) >= 0).all()


@pytest.mark.parametrize("by", ["arm", "site"])
def test_a_small_cell_is_withheld_and_no_total_gives_it_away(by):
    frame = FRAME.copy()
    frame.loc[[*frame.query("arm == 'Y' and site == 'west'").index[:2]], "stage"] = "rare"
    frame.loc[[*frame.query("arm == 'N' and site == 'north'").index[:20]], "stage"] = "rare"
    found = fb.describe(declared(frame), epsilon=None, by=by).query("column == 'stage'")
    counts = found.query("statistic == 'count'").pivot(index="level", columns="by", values="value")
    assert not counts.isin([1, 2]).any(axis=None)
    assert counts.loc["rare", "overall"] == 22
    assert 1 not in [*counts.isna().sum(), *counts.isna().sum(axis=1)]
    shares = found.query("statistic == 'share'").pivot(index="level", columns="by", values="value")
    assert shares.isna().equals(counts.isna())


def test_a_site_of_two_has_no_results_and_neither_has_the_next_smallest():
    frame = pd.concat([FRAME, FRAME[:2].assign(site="tiny")], ignore_index=True)
    found = fb.describe(fb.load(frame, client="site"), epsilon=None, by="site")
    assert set(found.dropna()["by"]) == {"overall", "north", "south"}


def test_two_people_with_many_rows_are_a_small_cell():
    frame = FRAME.assign(patient=FRAME.index // 5, site="one")
    frame.loc[:9, "stage"] = "rare"
    found = fb.describe(fb.load(frame, person="patient"), epsilon=None)
    assert found.query("level == 'other'")["value"].isna().tolist() == [True, True]
    assert "rare" not in set(found["level"])


def test_a_stricter_smallest_cell_withholds_more():
    table = fb.load(FRAME.assign(stage=FRAME["stage"].where(FRAME.index >= 7, "rare")))
    counts = (fb.describe(table, None, smallest_cell=cell).query("level == 'rare'")["value"].iloc[0] for cell in (7, 8))
    np.testing.assert_equal(list(counts), [7, np.nan])


def test_numbers_cannot_make_groups():
    with pytest.raises(fb.InputError, match="Give it cuts"):
        fb.describe(TABLE, 1, by="age")
