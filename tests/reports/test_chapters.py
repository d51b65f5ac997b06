import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import sync_playwright
from report_checks import check_fit_to_share, command, visible_text

import fbhelpers as fb
from fbhelpers.experiments.checks import check_parameters
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.presets import read_parameter_file
from fbhelpers.metrics.scores import select
from fbhelpers.reports.workbook import Workbook

WORKBOOK = Workbook.find()
NAMES = [path.stem for path in WORKBOOK.chapters()]
ON_SMOKE = pytest.mark.xdist_group("smoke")


@pytest.fixture(scope="module")
def smoke(tmp_path_factory):
    """The smoke preset's reports, made while a broken kernel is installed under the name python3."""
    folder = tmp_path_factory.mktemp("smoke")
    (kernel := folder / "jupyter/kernels/python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    result = command("run", "-f", "smoke", cwd=folder, JUPYTER_PATH=str(folder / "jupyter"))
    assert result.returncode == 0, result.stderr
    assert "cells trained" in result.stderr
    assert "warning" not in result.stderr.lower()
    return folder / "reports"


@ON_SMOKE
def test_each_chapter_has_a_report_a_notebook_and_tables(smoke):
    expected = {"index.html", "tables", "figures", *(f"{name}.{kind}" for name in NAMES for kind in ("html", "ipynb"))}
    assert {path.name for path in smoke.iterdir()} == expected
    assert all((smoke / "tables" / name / "provenance.csv").exists() for name in NAMES)
    for name in NAMES:
        figures = sorted((smoke / "figures" / name).iterdir())
        assert len(figures) == (smoke / f"{name}.html").read_text().count("<img ")
        assert all(path.read_bytes().startswith(b"%PDF") for path in figures)
    check_fit_to_share(smoke)


@ON_SMOKE
def test_the_chosen_recipe_and_model_can_be_used(smoke, adult):
    folder = smoke / "tables/07_remedies"
    parameters = Parameters.of(read_parameter_file(str(folder / "recipe.yaml"), WORKBOOK.presets))
    check_parameters(parameters, adult)
    again = select(parameters.but(jobs=1).study(adult).metrics, "overall", "accuracy")
    scores = pd.read_csv(folder / "scores.csv").query("part == 'test' and measure == 'accuracy'")
    scores = scores[scores["epsilon"] == again["epsilon"].iloc[0]].groupby("remedy")["value"]
    assert any(np.allclose(values, again["value"], rtol=0, atol=1e-12) for _, values in scores)
    model = fb.Predictor.load(folder / "model.json")
    assert (model.predict(adult.frame) == adult.frame["income"].astype(str)).mean() > 0.76
    assert model.privacy["seeded"] == (model.privacy["guarantee"] == "none")


@ON_SMOKE
def test_the_answer_comes_first_and_agrees_with_the_tables(smoke):
    metrics = pd.read_csv(smoke / "tables/02_dp_sweep/metrics.csv").query("scope == 'overall' and metric == 'accuracy'")
    assert len(metrics) == 3 * 3 * 2
    sentence = f"accuracy on 9,214 test rows is {metrics.groupby('epsilon')['value'].mean().iloc[-1]:.3f}"
    report = visible_text(smoke / "02_dp_sweep.html")
    assert report.index(sentence) < report.index("Each client trains with DP-SGD")
    index = visible_text(smoke / "index.html")
    for finding in (
        sentence,
        "H1a",
        "H1b",
        "H2a",
        "H2b",
        "Measured benefit is",
        "Shapley values",
        "ε is void",
        "The default monitor",
        "With q-fedavg, ε is void",
        "was chosen on the validation rows",
        "the lower bound stays under the claim",
        "“<=50K” has 3.0 times",
        "while the whole dataset has 9",
    ):
        assert finding in index


@ON_SMOKE
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_a_browser_shows_the_reports_from_the_file_alone(smoke):
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page(
            viewport={"width": 400, "height": 800}
        )
        requests, messages = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: messages.append(message.text))
        for name in NAMES:
            page.goto((smoke / f"{name}.html").as_uri())
            assert page.evaluate("document.images.length > 1 && [...document.images].every(i => i.naturalWidth > 0)")
            assert page.evaluate("document.documentElement.scrollWidth") <= 400
            assert page.evaluate(
                "[...document.links].every(a => document.getElementById(a.getAttribute('href').slice(1)))"
            )
            assert not page.locator(".source").first.is_visible()
            page.check("#show-code")
            assert page.locator(".source").first.is_visible()
        page.goto((smoke / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.set_viewport_size({"width": 1440, "height": 900})
        assert page.locator(".cards img").count() == page.locator(".cards h2 a").count() == len(NAMES)
        assert page.evaluate("document.querySelector('.cards').getBoundingClientRect().bottom") <= 900
    assert [url for url in requests if not url.startswith("data:")] == [
        (smoke / f"{name}.html").as_uri() for name in [*NAMES, "index"]
    ]
    assert not messages


@pytest.mark.parametrize("grid", [("normal", "1", "0", "1"), ("iid,quantity", "none", "0,1", "3")])
def test_the_smallest_grids_render(tmp_path, grid):
    flags = [
        part for pair in zip(("scenarios", "epsilons", "seeds", "clients"), grid, strict=True) for part in ("-p", *pair)
    ]
    result = command("run", "-f", "smoke", *flags, "--jobs", 1, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    check_fit_to_share(tmp_path / "reports")


def test_a_void_epsilon_is_flagged_on_the_index(tmp_path):
    result = command(
        "run", "2", "-f", "smoke", "-p", "fusion", "q-fedavg", "-p", "scenarios", "iid", "--jobs", 1, cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    index = visible_text(tmp_path / "reports/index.html")
    assert index.index("What ε means here: see below") < index.index("ε is void")
    assert "It protects one" not in index
    assert "void" in set(pd.read_csv(tmp_path / "reports/tables/02_dp_sweep/metrics.csv")["guarantee"])


def test_plain_papermill_works_and_refuses_a_misspelt_parameter(tmp_path):
    def papermill(*flags):
        arguments = [WORKBOOK.chapters(["2"])[0], tmp_path / "out.ipynb", "-f", WORKBOOK.presets / "smoke.yaml", *flags]
        return subprocess.run([sys.executable, "-m", "papermill", *arguments], capture_output=True, text=True)

    assert papermill("-p", "epsilons", "[none, 2]", "-p", "jobs", "1").returncode == 0
    assert "at ε = 2" in (tmp_path / "out.ipynb").read_text().replace('<span class=\\"together\\">', "")
    assert "Did you mean 'epsilons'" in papermill("-p", "epsilon", "2").stderr
