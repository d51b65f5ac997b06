"""Predictions as verdicts, their check against measurements, and the shipped evidence."""

import numpy as np
import pandas as pd
import pytest
from samples import make_table, with_sizes
from scipy.stats import norm

import fbhelpers as fb


def gains(values, chances=0.5, margin=0.01, unfamiliar=""):
    values = np.array(values, float)
    columns = {"gain": values, "gain_low": values - margin, "gain_high": values + margin, "p_gain": chances}
    return pd.DataFrame(columns, list("abcdef")[: len(values)]).assign(unfamiliar=unfamiliar)


def test_each_client_gets_a_verdict_or_the_reason_for_none():
    chances = [0.9, 0.5, 0.1, np.nan, 0.9, np.nan]
    outlook = fb.pdfl.Outlook(gains([0.1] * 6, chances, unfamiliar=["", "", "", "", "more rows", "no rows"]))
    expected = ["likely", "uncertain", "unlikely", "one class", "out of range", "no rows"]
    assert outlook.estimates["verdict"].tolist() == expected
    assert outlook.estimates.set_index("client").loc["e", ["value", "low", "high", "chance"]].isna().all()
    assert outlook.intervals["gain"].tolist() == ["+0.100 (0.090 to 0.110)"] * 3 + expected[3:]
    assert [name for name in "abcdef" if f"“{name}”" in str(outlook)] == ["a", "b", "c"]
    assert [name for name in "abcdef" if f"“{name}”" in outlook.warning] == ["e"]
    assert fb.pdfl.Outlook(gains([0.1, 0.1])).warning == ""


@pytest.mark.parametrize(("sign", "count"), [(1, 2), (-1, 0)])
def test_the_check_counts_only_clients_in_range(sign, count):
    outlook = fb.pdfl.Outlook(gains([0.1 * sign] * 3, unfamiliar=["", "", "more rows"]))
    found = outlook.check(fb.pdfl.estimates(gains([0.1] * 3))).loc["gain"]
    assert found.to_dict() == {"compared": 2, "inside": count, "clear": 2, "right": count}


def test_a_gain_is_clear_in_the_check_if_its_interval_excludes_zero():
    measured = fb.pdfl.estimates(gains([0.02] * 3, margin=np.array([0.01, 0.01, 0.05])))
    found = fb.pdfl.Outlook(gains([0.02, -0.02, 0.02], margin=0.03)).check(measured).loc["gain"]
    assert found.to_dict() == {"compared": 3, "inside": 2, "clear": 2, "right": 1}


@pytest.mark.filterwarnings("ignore:Clients")
def test_an_outlook_has_the_predictions_of_diagnose_without_a_tiny_client():
    federation = with_sizes(make_table(2000), [500, 2, 300])
    pd.testing.assert_frame_equal(fb.pdfl.outlook(federation).predicted, fb.diagnose(federation).loc[[0, 2]])


def test_a_sample_of_1000_clients_has_40_and_none_that_is_tiny():
    federation = with_sizes(make_table(7000), [6] * 500 + [2] * 500)
    assert len(set(fb.pdfl.sample_clients(federation)) - set(federation.tiny)) == 40


def test_contributions_are_means_over_seeds_with_both_kinds_of_error():
    federation = with_sizes(make_table(900), [300, 40, 100])
    settings = {"rounds": 3, "score": "auc", "only": [0], "jobs": 1}
    each = pd.concat([fb.valuate(federation, seed=seed, **settings) for seed in (0, 1)])
    found = fb.pdfl.contributions(federation, [0, 1], **settings).loc[0]
    of_rows = np.mean(each["contribution_high"] - each["contribution_low"]) / 2
    of_seeds = norm.ppf(0.975) * np.ptp(each["contribution"]) / 2
    assert found["value"] == pytest.approx(each["contribution"].mean())
    assert found["high"] - found["value"] == pytest.approx(np.hypot(of_rows, of_seeds))


def test_the_shipped_predictions_give_the_shipped_accuracy():
    rows = fb.pdfl.shipped_results("predictions", wide=True).dropna(subset=["benefit", "predicted_benefit"])
    right = (rows["benefit"] > 0) == (rows["predicted_benefit"] > 0)
    summary = fb.pdfl.mean_over_datasets(fb.pdfl.shipped_results("evaluation", wide=True))
    assert summary.loc[("all", "benefit"), "accuracy"] == pytest.approx(right.groupby(rows["dataset"]).mean().mean())


def test_editing_a_shipped_table_changes_no_later_copy():
    edited = fb.pdfl.shipped_results("evaluation")
    edited["accuracy"] = 0
    assert fb.pdfl.shipped_results("evaluation")["accuracy"].min() > 0
