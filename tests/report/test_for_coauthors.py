"""Summaries, tables, figures and folders as a paper's authors use them."""

import shutil
import subprocess
from importlib.metadata import version

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from samples import make_table

import fbhelpers as fb
from notebooks import run_here

GAP = "equal_opportunity_gap"


@pytest.fixture
def grid():
    return fb.sweep(
        make_table(700), "iid", [None, 1], [0, 1, 2], fusions=["fedavg", "median"], clients=3, rounds=3, jobs=1
    )


@pytest.mark.parametrize("spelling", [GAP, "equal opportunity gap"])
def test_a_measure_is_found_by_its_name_and_by_its_label(grid, spelling):
    both = [GAP, "accuracy"]
    changes = fb.differences(grid, both, of="fusion", against="fedavg")
    for frame in (
        fb.summarise(grid, both),
        fb.per_run(grid, both),
        changes.query("epsilon == 1").sort_values("value").copy(),
    ):
        assert len(frame[frame["measure"] == spelling]) == len(frame[frame["measure"] != spelling]) == len(frame) / 2
        assert set(frame.query("measure == @spelling")["measure"]) == {"equal opportunity gap"}
        assert frame["measure"].isin([spelling, "accuracy"]).all()
        assert frame["measure"].dtype == "str"


@pytest.fixture
def table(grid):
    summary = fb.summarise(grid, [GAP, "accuracy"], by=["fusion", "epsilon"], deviation=True)
    summary["value"] = [0.2, 0.1, 0.3, 0.1001, 0.8, 0.7, 0.75, 0.72]
    caption = r"At $\delta = 10^{-5}$, for 5% & \$3"
    return summary, fb.latex(summary, columns=["measure", "epsilon"], best="fusion", caption=caption, math=True)


def test_a_table_has_the_best_in_bold_deviations_spanning_headings_and_mathematics(grid, table):
    summary, text = table
    by_seed = fb.per_run(grid, "accuracy").query("fusion == 'median' and epsilon == 1")["value"]
    assert summary["sd"].iloc[-1] == pytest.approx(np.std(by_seed, ddof=1))
    lines = {
        line.split()[0]: line.split("&")[1:] for line in text.splitlines() if line.startswith(("fedavg", "median"))
    }
    assert ["bfseries" in cell for cell in lines["fedavg"]] == [True, True, True, False]
    assert ["bfseries" in cell for cell in lines["median"]] == [False, True, False, True]
    assert rf"0.720 \ensuremath{{\pm}} {np.std(by_seed, ddof=1):.3f}" in lines["median"][-1]
    assert r"\multicolumn{2}{c}{accuracy}" in text
    assert r"\cmidrule(lr){2-3} \cmidrule(lr){4-5}" in text
    assert r"At $\delta = 10^{-5}$, for 5\% \& \$3" in text
    with pytest.raises(fb.InputError, match="nothing closes"):
        fb.latex(summary, caption="$3", math=True)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
def test_that_table_compiles(table, tmp_path):
    (tmp_path / "p.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs}\begin{document}" + table[1] + r"\end{document}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "p.tex"], cwd=tmp_path, check=True, stdin=subprocess.DEVNULL)
    assert "δ" in subprocess.check_output(["pdftotext", "p.pdf", "-"], cwd=tmp_path, text=True)


def test_a_figure_follows_the_settings_that_the_user_has_changed(grid):
    summary = fb.summarise(grid, "accuracy", by=["fusion", "epsilon"])
    own = {
        "font.family": "serif",
        "font.size": 18,
        "axes.prop_cycle": plt.cycler(color=["red", "blue"]),
        "grid.color": "k",
    }
    with plt.style.context("default"):
        (usual,) = fb.plots.against_epsilon(summary).axes
        with plt.rc_context(own):
            (ax,) = fb.plots.against_epsilon(summary).axes
        assert plt.rcParams["axes.titleweight"] == "normal"
    assert ax.xaxis.label.get_fontfamily() == ["serif"]
    for text in (lambda ax: ax.xaxis.label, lambda ax: ax.get_xticklabels()[0]):
        assert text(ax).get_fontsize() == 1.5 * text(usual).get_fontsize()
    assert {to_hex(line.get_color()) for line in ax.lines} == {"#ff0000", "#0000ff"}
    assert to_hex(ax.get_ygridlines()[0].get_color()) == "#000000"


def test_a_co_author_can_repeat_a_chapter_from_its_folder(tmp_path):
    own = tmp_path / "own"
    (own / "helpers_of_mine").mkdir(parents=True)
    (own / "helpers_of_mine/__init__.py").write_text("RATE = 0.5\n")
    (own / "rules.py").write_text(
        "from helpers_of_mine import RATE\n\ndef slow(updates):\n    return RATE * updates.mean()\n"
    )
    (own / "unrelated.py").write_text("PASSWORD = 1\n")
    small = [
        "1",
        "-f",
        "smoke",
        "-p",
        "sample",
        600,
        "-p",
        "seeds",
        0,
        "-p",
        "scenarios",
        "iid",
        "-p",
        "fusion",
        "rules.py:slow",
    ]
    assert run_here(*small, cwd=own).exit_code == 0
    code = own / "reports/code/01_data_bias"
    assert {str(path.relative_to(code)) for path in code.rglob("*.py")} == {"rules.py", "helpers_of_mine/__init__.py"}
    assert f"pandas=={version('pandas')}" in (own / "reports/versions.txt").read_text().splitlines()

    theirs = shutil.copytree(code, tmp_path / "theirs")
    assert run_here(*small, cwd=theirs, store=tmp_path / "their store").exit_code == 0
    ours, repeated = (pd.read_csv(folder / "reports/tables/01_data_bias/metrics.csv") for folder in (own, theirs))
    pd.testing.assert_frame_equal(ours, repeated)
