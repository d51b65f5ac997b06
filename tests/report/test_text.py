import csv

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

from fbhelpers.report import axes as plots
from fbhelpers.report import style, tables

LABELS = ["<script>alert(1)</script>", "$a$", r"$\nope$", "=1+1", "@x", "_hidden", "<=50K", "-1"]


def test_labels_stay_text_in_html():
    html = tables.to_html(pd.DataFrame({"<b>": LABELS}))
    assert "<script>" not in html
    assert "<b>" not in html
    assert "&lt;=50K" in html


def test_labels_stay_text_in_csv(tmp_path):
    tables.write_csv(pd.DataFrame({"=name": pd.Categorical(LABELS), "value": -0.5}), tmp_path / "t.csv")
    header, *rows = csv.reader((tmp_path / "t.csv").read_text().splitlines())
    assert header == ["'=name", "value"]
    assert [row[0] for row in rows[3:]] == ["'=1+1", "'@x", "_hidden", "<=50K", "-1"]
    assert rows[0][1] == "-0.5"


def test_labels_stay_text_in_figures(tmp_path):
    figure, (ax,) = style.panels([r"Of $\nope$"])
    plots.holdings(ax, pd.DataFrame(1, LABELS, LABELS), style.colours(LABELS))
    with plt.rc_context({"svg.fonttype": "none"}):
        style.legend_below(figure).savefig(tmp_path / "f.svg")
    plt.close(figure)
    assert len(figure.legends[0].texts) == len(LABELS)
    assert (tmp_path / "f.svg").read_text().count(">$a$</text>") == 2


@pytest.mark.parametrize(
    ("value", "text"), [(np.nan, "–"), (np.inf, "∞"), (-1e-9, "0.000"), (-0.25, "−0.250"), (12345, "12,345")]
)
def test_numbers(value, text):
    assert tables.number(value) == text
