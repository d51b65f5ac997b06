"""Chapter 1: what it counts, what it withholds, and its verdict on groups."""

import numpy as np
import pandas as pd
import pytest
from samples import make_frame, make_table, table_of, with_sizes

import fbhelpers as fb
from notebooks import definitions


def by_name(margin=0.05, **values):
    summary = pd.DataFrame({"name": list(values), "value": np.array(list(values.values()), float)})
    return summary.assign(low=summary["value"] - margin, high=summary["value"] + margin)


@pytest.mark.parametrize(
    ("recall", "accuracy", "verdict"),
    [
        (by_name(a=0.8, b=0.6, c=0.4), by_name(a=0.9, b=0.99, c=0.8), "clear"),
        (by_name(a=0.8, b=0.4), by_name(a=0.8, b=0.805), "clear"),
        (by_name(a=0.4, b=0.8), by_name(a=0.9, b=0.8), "hidden by accuracy"),
        (by_name(a=0.5, b=0.45), by_name(a=0.8, b=0.9), "unclear"),
        (by_name(margin=np.nan, a=0.9, b=0.1), by_name(a=0.8, b=0.9), "unclear"),
        (by_name(a=0.8, b=np.nan), by_name(a=0.8, b=0.9), "too few"),
        (by_name(), by_name(), "too few"),
    ],
)
def test_the_verdict_on_groups(recall, accuracy, verdict):
    assert definitions("01_data_bias", table=table_of(make_frame(100))).judge_groups(recall, accuracy) == verdict


@pytest.mark.parametrize(("sizes", "kept"), [([99, 30, 9], "ab"), ([99, 9, 4], "ab"), ([99, 4, 4], "")])
def test_recall_is_compared_only_among_two_or_more_with_enough_rows(sizes, kept):
    recall = by_name(a=0.9, b=0.5, c=0.1).assign(n=sizes)
    assert "".join(definitions("01_data_bias").to_compare(recall)["name"]) == kept


def test_class_shares_are_largest_first_and_a_tiny_class_has_none():
    table = table_of(make_frame(100).assign(y=pd.Categorical(np.repeat(["a", "b", "c"], [3, 27, 70]))))
    shares = fb.class_shares(table)
    assert shares["n"].to_dict() == {"c": 70, "b": 27, "a": 3}
    assert shares["value"].dropna().tolist() == [0.7, 0.27]
    assert shares.loc["a", ["value", "low", "high"]].isna().all()


def test_the_split_s_counts_are_those_of_the_assignment():
    federation = fb.federate(make_table(), clients=3)
    rows = federation.assignment
    counts = federation.split_counts()
    parts = ["train", "validation", "test"]
    for scope, column in (("class", "target"), ("group", "group")):
        assert counts.loc[scope, parts].to_dict() == pd.crosstab(rows[column], rows["part"]).to_dict()
    positives = rows[(rows["part"] == "test") & (rows["target"] == federation.table.positive)]
    assert counts.loc["group", "test positives"].to_dict() == positives["group"].value_counts().to_dict()
    assert counts.loc["overall", parts].sum(axis=None) == len(rows)


def test_imbalance_by_scenario_is_each_federation_s_less_what_would_expose_a_tiny_client():
    table = table_of(make_frame(400, groups=0))
    federations = {"even": with_sizes(table, [100, 50]), "tiny": with_sizes(table, [100, 1, 50, 80])}
    local, overall = fb.pdfl.imbalance_by_scenario(federations)
    local = local.set_index(["scenario", "client"])
    measures = ["LI", "LDI", "QI", "FI"]
    np.testing.assert_allclose(local.loc["even", measures], fb.imbalance(federations["even"])[measures])
    assert local.loc["tiny", measures].notna().sum(axis=1).tolist() == [4, 0, 1, 4]
    assert overall["QI"].tolist() == pytest.approx([2, np.nan], nan_ok=True)
    assert overall["LDI"]["tiny"] == pytest.approx(local.loc["tiny", "LDI"].mean())


def test_a_table_lists_its_columns_and_the_rows_that_it_dropped(tmp_path):
    frame = make_frame(200, numbers=1, groups=0).astype({"y": object})
    frame.loc[3, "y"] = None
    frame.to_csv(tmp_path / "rows.csv", index=False)
    table = fb.load(tmp_path / "rows.csv", target="y")
    assert table.dropped_rows()["line"].tolist() == [5]
    assert table.column_summary().set_index("column")["role"].to_dict() == {"x0": "input", "y": "target"}
    assert any("line 5" in note for note in table.reading_notes())
