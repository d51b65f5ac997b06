"""`fb.plots` in axes of the user's own, and on tables without rows."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from samples import make_frame, make_table, table_of

import fbhelpers as fb
from fbhelpers.data.rare_labels import record_rare_labels
from notebooks import Kernel

TABLE = make_table()
PLOTS = {
    "heat_map": lambda runs: [fb.summarise(runs.metrics, by=["scenario", "epsilon"])],
    "against_epsilon": lambda runs: [fb.summarise(runs.metrics, by="epsilon")],
    "against": lambda runs: [fb.summarise(runs.metrics, by="clip"), "clip"],
    "dots": lambda runs: [fb.summarise(runs.metrics, by="scenario"), "scenario"],
    "intervals": lambda runs: [fb.summarise(runs.metrics, by="epsilon"), "epsilon"],
    "over_rounds": lambda runs: [fb.summarise(runs.history, "accuracy", by=["scenario", "epsilon", "round"])],
    "calibration": lambda runs: [runs.calibration.query("clip == 1")],
    "holdings": lambda runs: [{"iid": fb.federate(TABLE)}],
}


@pytest.fixture
def runs():
    return fb.sweep(TABLE, ["iid"], [None, 1], [0, 1], grid={"clip": [1, 2]}, rounds=1, details=True, jobs=1)


@pytest.fixture
def chapter(monkeypatch):
    kernel = Kernel()
    kernel.show_chapters(monkeypatch)
    return fb.Chapter(), kernel.outputs


def test_every_plot_draws_the_same_in_axes_of_one_s_own(runs):
    for name, arguments in PLOTS.items():
        plot = getattr(fb.plots, name)
        figure = Figure()
        untouched, given = figure.subplots(2)
        assert plot(*arguments(runs), ax=given) is figure
        (usual,) = plot(*arguments(runs)).axes
        assert given.has_data() and not untouched.has_data(), name
        np.testing.assert_array_equal(given.dataLim, usual.dataLim)


def test_each_panel_needs_its_axes_and_a_void_epsilon_stays_marked(runs):
    summary = fb.summarise(runs.metrics, ["accuracy", "f1"], by="epsilon").assign(guarantee="void")
    with pytest.raises(fb.InputError, match="2 panels"):
        fb.plots.against_epsilon(summary, ax=Figure().subplots())
    figure = fb.plots.against_epsilon(summary, ax=Figure().subplots(2))
    assert all("void" in ax.get_title("left") for ax in figure.axes)


def test_a_chapter_passes_over_what_has_no_rows(runs, chapter, tmp_path):
    chapter, outputs = chapter
    chapter.out = tmp_path  # it has no folders for files, so writing one would fail
    nothing = fb.summarise(runs.metrics.query("scope == 'none'"), by="epsilon")
    chapter.figure(fb.plots.against_epsilon(nothing), "A figure.")
    chapter.table("nothing", nothing, "A table.")
    chapter.finding("Nothing", fb.text.level(nothing))
    record, *notes = outputs
    assert record.metadata.get("findings", []) == []
    assert [list(note.data) for note in notes] == [["text/html"]] * 2


def test_a_figure_of_one_s_own_shows_no_rare_label(chapter):
    groups = pd.Categorical(["Quux", *["common"] * 99])
    record_rare_labels(table_of(make_frame(100).assign(g=groups)))
    figure, ax = plt.subplots()
    ax.bar(["Quux", "common"], [1, 99], label="with Quux")
    ax.legend(title="Quux")
    chapter[0].figure(figure, "Sizes.")
    texts = [text.get_text() for text in figure.findobj(Text)]
    plt.close(figure)
    assert "common" in texts
    assert not [text for text in texts if "Quux" in text]
