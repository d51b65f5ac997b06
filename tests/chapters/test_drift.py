"""Chapter 5: what it says of a table's own alarms, and what it does with each kind of data."""

import re

import nbformat
import numpy as np
import pandas as pd
import pytest
from manual import python_blocks
from released import ROOT
from report_checks import check_fit_to_share
from samples import make_frame

from fbhelpers.report.html import Entry
from fbhelpers.report.workbook import Workbook
from notebooks import definitions, run_here, short_streams


def test_the_strongest_alarm_and_the_undated_rows_are_named():
    describe = definitions("05_drift").describe_alarms
    alarms = pd.DataFrame({"round": [5, 33], "client": pd.Series(["north", None], dtype=object), "kind": "label"})
    alarms.attrs["undated"] = 7
    signals = pd.DataFrame({"round": range(40), "rows": 100})
    assert re.findall(r"\d+|north", describe(alarms.assign(strength=[6, 9]), signals)) == ["2", "40", "100", "33", "7"]
    assert "north" in describe(alarms.assign(strength=[9, 6]), signals)
    assert re.findall(r"\d+", describe(alarms.assign(strength=1)[:0], signals)) == ["0", "40", "100", "7"]


def test_streams_are_counted_over_all_kinds():
    rates = pd.DataFrame({"prompt": [1.0, 0.2], "runs": 10})
    assert definitions("05_drift").count(rates, "prompt") == "12 of 20"


def run_chapter(book, *flags):
    """Run it on two sites, whose first input jumps in the last quarter of the rows."""
    frame = make_frame(1200, groups=0).assign(site=np.resize(["north", "south"], 1200))
    frame["when"] = pd.date_range("2024-01-01 09:13", periods=1200, freq="h")
    frame.loc[(frame.index >= 900) & (frame["site"] == "north"), "x0"] += 3
    frame.to_csv(book / "data.csv", index=False)
    data = ["-p", "dataset", "data.csv", "-p", "target", "y", "-p", "client", "site", "-p", "periods", 12]
    result = run_here("5", *data, *flags, cwd=book)
    assert result.exit_code == 0, result.stderr
    check_fit_to_share(book / "reports")
    tables = {path.stem: pd.read_csv(path) for path in book.glob("reports/tables/*/*.csv")}
    entry = Entry.of("05_drift", nbformat.read(book / "reports/05_drift.ipynb", 4))
    return result.kernels["05_drift"], tables, entry


def test_own_data_without_an_order_is_neither_monitored_nor_simulated(tmp_path):
    _, tables, entry = run_chapter(tmp_path)
    assert set(tables) == {"provenance"}
    assert len(entry.findings) == 1


def test_own_data_in_order_is_monitored_without_any_simulation(tmp_path):
    _, tables, entry = run_chapter(tmp_path, "-p", "time", "when", "-p", "streams", 0)
    assert set(tables) == {"alarms", "provenance"}
    assert tables["alarms"].loc[0, ["round", "client", "time"]].tolist() == [10, "north", "2024-02-07"]
    assert "north" in entry.headline["text"]
    assert not entry.findings


@pytest.mark.slow
def test_an_edit_to_the_settings_reaches_every_stream_and_the_closing_example_runs(tmp_path, monkeypatch):
    short_streams(monkeypatch)
    Workbook(ROOT).copy_to(tmp_path)
    path = tmp_path / "notebooks/05_drift.ipynb"
    notebook = nbformat.read(path, 4)
    for cell in notebook.cells:
        cell.source = cell.source.replace('{"detectors": "default"}', '{"detectors": "features", "clip": 5}')
    nbformat.write(notebook, path)

    kernel, tables, entry = run_chapter(tmp_path, "-p", "time", "when", "-p", "streams", 2)
    facts = tables["provenance"].set_index("item")["value"]
    calls = len(facts.filter(regex=r"^(streams|monitor) \d+: data$"))
    assert calls > 4
    assert facts.filter(like=": clip").tolist() == ["5"] * calls
    assert facts.filter(like=": detectors").tolist() == ["features"] * calls
    assert kernel.variables["rows"] == 1200 / 2 / 12
    assert len(" ".join([entry.headline["text"], *(text for _, text in entry.findings)]).split()) <= 180

    kernel.run(python_blocks(notebook.cells[-1].source))
    assert set(kernel.values[-1].query("detector == 'high loss'")["change"]) == {"misfiled", "built-in"}
