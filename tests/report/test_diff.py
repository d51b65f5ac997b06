import pandas as pd
import pytest
from samples import make_frame
from typer.testing import CliRunner

from fbhelpers.cli import app
from fbhelpers.report.diff import table_changes
from notebooks import run_here

OLD = pd.DataFrame({"rule": list("aabb"), "epsilon": [1, float("inf")] * 2, "value": [0.5, 0.6, 0.7, None], "n": 9})


def diff(*folders):
    return CliRunner().invoke(app, ["diff", *map(str, folders)], catch_exceptions=False)


def test_rows_are_matched_by_what_they_are_about_and_not_by_their_place():
    assert table_changes(OLD, OLD[::-1].assign(value=OLD["value"] + 1e-13)) == []
    new = pd.concat([OLD.assign(value=[0.51, 0.4, 0.7, None]).drop(2), OLD.tail(1).assign(rule="c")])
    assert table_changes(OLD, new.assign(low=0)[::-1]) == [
        "2 of 3 shared rows changed, most in value, 0.6 -> 0.4 (rule a, epsilon inf)",
        "1 row only in the first",
        "1 row only in the second",
        "only the second has the column low",
    ]
    assert "missing -> 0.1" in table_changes(OLD, OLD.fillna(0.1))[0]


def test_a_changed_verdict_is_a_change_and_not_a_new_row():
    old = pd.DataFrame({"client": [1, 2], "gain": [0.1, 0.2], "verdict": ["join", "join"]})
    assert table_changes(old, old.assign(verdict=["join", "stay"])) == [
        "1 of 2 shared rows changed, as in verdict, join -> stay (client 2)"
    ]


@pytest.mark.slow
def test_two_runs_differ_in_their_parameters_and_in_the_tables_that_follow(tmp_path):
    make_frame(400).to_csv(tmp_path / "own.csv", index=False)
    flags = ["1", "-p", "dataset", "own.csv", "-p", "target", "y", "-p", "scenarios", "iid", "-p", "seeds", "0,1"]
    run_here(*flags, "-p", "rounds", 2, "--out", "a", cwd=tmp_path)
    run_here(*flags, "-p", "rounds", 9, "-p", "clip", 3, "--out", "b", cwd=tmp_path)
    text = " ".join(diff(tmp_path / "a", tmp_path / "b").stdout.split())
    old, new = (pd.read_csv(tmp_path / name / "tables/01_data_bias/metrics.csv")["value"] for name in "ab")
    at = (new - old).abs().idxmax()
    assert "code sweep 1: rounds: 2 -> 9 parameter rounds: 2 -> 9 sweep 1: clip: not set -> 3 01_data_bias" in text
    assert f"most in value, {old[at]:.4g} -> {new[at]:.4g}" in text
    assert "split" not in text
    assert "changed," not in diff(tmp_path / "a", tmp_path / "a").stdout


def test_a_folder_that_is_no_report_is_refused(tmp_path):
    (tmp_path / "a/tables/01").mkdir(parents=True)
    (tmp_path / "a/tables/01/scores.csv").write_text("rule;value\na;0,5\n")
    for folder, message in [("absent", "is not a folder"), (".", "has no tables"), ("a", "another separator")]:
        result = diff(tmp_path / "a", tmp_path / folder)
        assert (result.exit_code, message in result.stderr) == (2, True), result.stderr
