"""Tables and figures for a paper."""

import io
import shutil
import subprocess
from itertools import combinations

import pandas as pd
import pytest
from manual import examples_of
from matplotlib.text import Text
from released import ROOT
from samples import make_table

import fbhelpers as fb
from fbhelpers.experiments.workers import Workers

needs_latex = pytest.mark.skipif(
    not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="needs pdflatex and pdftotext on the PATH"
)
SUMMARY = pd.DataFrame(
    {
        "measure": "accuracy",
        "rule": ["a", "a", "b", "b"],
        "epsilon": [float("inf"), 1.0] * 2,
        "value": [0.8, -0.25, 0.5, float("nan")],
        "low": [0.7, -0.5, float("nan"), float("nan")],
        "high": [0.9, 0.0, float("nan"), float("nan")],
        "n": [100, 100, 12, 100],
        "guarantee": ["none", "void", "none", "record"],
    }
)


def compiled(body, folder):
    """The text of the PDF."""
    packages = r"\usepackage{booktabs,graphicx}\usepackage[paperwidth=60cm]{geometry}"
    (folder / "paper.tex").write_text(
        f"\\documentclass{{article}}{packages}\\begin{{document}}\n{body}\n\\end{{document}}"
    )
    done = subprocess.run(["pdflatex", "-halt-on-error", "-no-shell-escape", "paper"], cwd=folder, capture_output=True)
    assert done.returncode == 0, done.stdout.decode(errors="replace")[-1500:]
    return subprocess.check_output(["pdftotext", "-layout", "paper.pdf", "-"], cwd=folder, text=True)


def test_a_summary_has_its_intervals_and_marks():
    lines = fb.latex(SUMMARY, columns="epsilon", digits=2).splitlines()
    assert lines[0] == r"\begin{tabular}{lrr}"
    assert lines[2] == r"rule & no DP & \ensuremath{\varepsilon} = 1 \\"
    assert lines[4] == r"a & 0.80 (0.70, 0.90) & $-$0.25 ($-$0.50, 0.00){\textdaggerdbl} \\"
    assert lines[5] == r"b & 0.50{\textdagger} & {\textendash} \\"
    assert "is void" in lines[-2]


@needs_latex
def test_awkward_text_compiles_and_prints_as_it_reads(tmp_path):
    labels = [
        r"\input{absent}",
        "[1cm] 50% & $x$ #1",
        "*star",
        "<=50K >50K a|b",
        "a--b {c}",
        "Zürich ± 2 × 3",
        "line\n\nbreak",
    ]
    labels += ["x_y^z~", "ε ≥ ∞ “q” α"]
    table = pd.DataFrame({"100% & more": labels, "n_rows": range(len(labels))})
    text = compiled(fb.latex(table, caption="50% of #1 \\end{table}", label="tab:a_b"), tmp_path)
    assert [
        one for one in [*labels[:5], "100% & more", "50% of #1 \\end{table}", "line break"] if one not in text
    ] == []


@needs_latex
def test_every_layout_compiles(tmp_path):
    layouts = [{}, {"columns": ["rule", "epsilon"]}, {"rows": ["epsilon", "rule"], "columns": "measure"}]
    tables = [fb.latex(SUMMARY, **layout) for layout in layouts] + [fb.latex(SUMMARY.head(1))]
    assert compiled("\n\n".join(tables), tmp_path).count("0.800 (0.700, 0.900)") == 4


def test_what_cannot_be_set_is_said():
    with pytest.warns(UserWarning, match="cannot set '京', '東'.*LuaLaTeX"):
        fb.latex(pd.DataFrame({"site": ["東京"]}))
    for options, message in [({"rows": "rule"}, "no place for 'epsilon'"), ({"label": "a}"}, "label can have")]:
        with pytest.raises(fb.InputError, match=message):
            fb.latex(SUMMARY, **options)


@needs_latex
@pytest.mark.slow
def test_the_manual_s_page_leads_to_a_stored_sweep_a_table_that_compiles_and_a_figure(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = examples_of(ROOT)["papers.md"]
    exec(page, first := {"__name__": "__main__"})
    assert first["runs"].keys["fusion"].nunique() == 4
    monkeypatch.setattr(Workers, "run", None)
    exec(page, second := {"__name__": "__main__"})
    pd.testing.assert_frame_equal(first["summary"], second["summary"])
    assert b"/Type3" not in (tmp_path / "accuracy.pdf").read_bytes()
    text = compiled(r"\input{accuracy.tex} \includegraphics{accuracy.pdf}", tmp_path)
    assert all(f"{row.value:.3f} ({row.low:.3f}, {row.high:.3f})" in text for row in first["summary"].itertuples())


@pytest.fixture(scope="module")
def figures(tmp_path_factory):
    table = make_table(500)
    settings = {
        "clients": 3,
        "rounds": 4,
        "evaluate_every": 2,
        "jobs": 1,
        "details": True,
        "grid": {"clip": [0.1, 1, 10]},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FBHELPERS_CACHE", str(tmp_path_factory.mktemp("store")))
        runs = fb.sweep(table, ["iid", "dirichlet(alpha=0.3)"], [None, 0.5, 1, 2, 10], [0, 1], **settings)
    measures = ["accuracy", "f1", "class_recall_gap"]
    by_epsilon = fb.summarise(runs.metrics, measures, by=["scenario", "epsilon"])
    curves = fb.summarise(runs.history.query("part == 'test'"), "accuracy", by=["scenario", "epsilon", "round"])
    return {
        "heat_map": fb.plots.heat_map(by_epsilon),
        "against_epsilon": fb.plots.against_epsilon(by_epsilon),
        "against": fb.plots.against(fb.summarise(runs.metrics, measures, by=["clip", "epsilon"]), "clip"),
        "intervals": fb.plots.intervals(by_epsilon, "scenario", series="epsilon"),
        "dots": fb.plots.dots(fb.summarise(runs.metrics, measures, by="scenario"), "scenario"),
        "over_rounds": fb.plots.over_rounds(curves),
        "calibration": fb.plots.calibration(runs.calibration.query("scenario == 'iid' and clip == 1")),
        "holdings": fb.plots.holdings(fb.federations(table, ["iid", "dirichlet"])),
    }


@pytest.mark.slow
@pytest.mark.xdist_group("paper")
@pytest.mark.parametrize("width", [3.3, 6.8])
def test_every_figure_fits_a_column_with_readable_type_that_does_not_collide(figures, width):
    for name, whole in figures.items():
        figure = fb.plots.for_paper(whole, width)
        drawn = []
        with pytest.MonkeyPatch.context() as patch:
            figure.draw_without_rendering()
            draw = Text.draw
            patch.setattr(Text, "draw", lambda text, to, drawn=drawn, draw=draw: drawn.append(text) or draw(text, to))
            figure.canvas.print_figure(io.BytesIO(), format="png")
        texts = [text for text in dict.fromkeys(drawn) if text.get_visible() and text.get_text()]
        boxes = {text: text.get_window_extent() for text in texts}
        assert (figure.get_figwidth(), whole.get_figwidth()) == (width, 9.6)
        assert min(text.get_fontsize() for text in texts) >= 7
        page = figure.bbox.padded(1)
        assert [text for text, box in boxes.items() if not (page.contains(*box.p0) and page.contains(*box.p1))] == [], (
            name
        )
        assert [pair for pair in combinations(texts, 2) if boxes[pair[0]].padded(-1).overlaps(boxes[pair[1]])] == [], (
            name
        )
        assert min(ax.get_window_extent().width for ax in figure.axes) / figure.dpi > 1.2, name
