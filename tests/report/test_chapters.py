import json
import os
import re
import shutil
import subprocess
import sys
from urllib.parse import unquote

import nbformat
import numpy as np
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel
from papermill.iorw import load_notebook_node
from papermill.parameterize import parameterize_notebook
from playwright.sync_api import sync_playwright
from released import ROOT
from report_checks import check_fit_to_share, check_frozen_tables, check_pages, command, headline, visible_text
from samples import DATA, make_frame, needs

import fbhelpers as fb
from fbhelpers.analyses.sampling import sequential
from fbhelpers.experiments.presets import read_parameter_file
from fbhelpers.report.html import Entry
from fbhelpers.report.workbook import Workbook
from notebooks import Kernel, run_here, short_streams

WORKBOOK = Workbook(ROOT)
NAMES = [path.stem for path in WORKBOOK.chapters()]
ON_STROKE = ("00_decision", "03_pdfl_prediction", "09_effects")
ON_SMOKE = pytest.mark.xdist_group("smoke")
SMOKE = ("-f", "smoke", "-p", "sample", 3000, "-p", "clients", 5)
SMALL = ("-p", "sample", 2000, "-p", "scenarios", "iid")


def run_smoke(book, store):
    """Every chapter on a sample of its data; and into whole/, chapter 2 on all of it, to compare with the thesis."""
    with pytest.MonkeyPatch.context() as patch:
        short_streams(patch)
        result = run_here(*SMOKE, cwd=book, store=store)
    as_frozen = ("-p", "shorten", 1, "-p", "resamplers", "under,smote,hybrid,smote-tomek,dynamic")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sequential, "_CONTENDERS", 10)
        assert run_here("4", *SMOKE, *as_frozen, cwd=book, store=store).exit_code == 0
    grid = ["-p", "scenarios", "iid", "-p", "epsilons", "none,10", "-p", "seeds", 0]
    assert run_here("2", "-f", "smoke", *grid, "--out", "whole", cwd=book, store=store).exit_code == 0
    assert result.exit_code == 0, result.stderr
    assert "while the whole dataset has 9" in visible_text(book / "whole/index.html")
    return result


@pytest.fixture(scope="module")
def smoke_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("smoke")
    return folder, run_smoke(folder, folder / "store")


@pytest.fixture
def smoke(smoke_run):
    return smoke_run[0] / "reports"


@ON_SMOKE
def test_each_chapter_has_a_report_a_notebook_and_tables(smoke):
    expected = {"index.html", "versions.txt", "tables", "figures"}
    expected |= {f"{name}.{kind}" for name in NAMES for kind in ("html", "ipynb")}
    assert {path.name for path in smoke.iterdir()} == expected
    assert all((smoke / "tables" / name / "provenance.csv").exists() for name in NAMES)
    for name in NAMES:
        assert len(list((smoke / "figures" / name).iterdir())) == (smoke / f"{name}.html").read_text().count("<img ")
    index = visible_text(smoke / "index.html")
    assert "not one study" not in index
    assert (
        "“stroke” in chapters 0, 3; “adult” in chapters 1, 2, 4, 5, 6, 7, 8; “stroke-outcomes” in chapter 9." in index
    )
    check_fit_to_share(smoke)


@ON_SMOKE
@pytest.mark.parametrize("name", NAMES)
def test_the_answer_is_short_and_names_its_setting_and_cells_show_their_results(smoke, smoke_run, name):
    entry = Entry.of(name, nbformat.read(smoke / f"{name}.ipynb", 4))
    findings = [text for title, text in entry.findings if title != "Take care"]
    assert 2 <= len(findings) <= 5
    assert len(" ".join([entry.headline["text"], *findings]).split()) <= 180
    assert ("stroke" if name in ON_STROKE else "adult") in entry.setting
    assert sum(isinstance(value, pd.DataFrame) for value in smoke_run[1].kernels[name].values) >= 4


@ON_SMOKE
@pytest.mark.parametrize("name", [name for name in NAMES if name not in ON_STROKE])
def test_the_results_are_those_that_release_4478b6d_gave(smoke, name):
    check_frozen_tables(smoke, name)


@pytest.mark.slow
def test_the_chosen_recipe_and_model_can_be_used(tmp_path, adult):
    """On all of Adult, where the model must beat the 0.752 of always giving the commonest answer."""
    assert run_here("7", "-f", "smoke", cwd=tmp_path).exit_code == 0
    folder = tmp_path / "reports/tables/07_remedies"
    chosen = fb.Parameters.of(read_parameter_file(str(folder / "recipe.yaml"), WORKBOOK.presets))
    settings = chosen.dealing(chosen.scenarios) | chosen.training
    table = fb.load(chosen.dataset, **chosen.reading)
    assert (chosen.focus, chosen.focus_epsilon, chosen.remedy_epsilon) == (*chosen.scenarios, *chosen.epsilons * 2)
    again = fb.per_run(fb.sweep(table, chosen.scenarios, chosen.epsilons, chosen.seeds, jobs=1, **settings), "accuracy")
    scores = pd.read_csv(folder / "scores.csv").query("part == 'test' and measure == 'accuracy'")
    scores = scores[scores["epsilon"] == again["epsilon"].iloc[0]].groupby("remedy")["value"]
    assert any(np.allclose(values, again["value"], rtol=0, atol=1e-12) for _, values in scores)
    model = fb.Predictor.load(folder / "model.json")
    assert (model.predict(adult.frame) == adult.frame["income"].astype(str)).mean() > 0.76
    assert (model.privacy["covers"], model.privacy["epsilon"]) == ("the whole file", again["epsilon"].iloc[0])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_own_data_gets_a_model_only_under_a_declared_schema_whose_folder_stays_private(tmp_path):
    make_frame(1500).to_csv(tmp_path / "own.csv", index=False)
    fb.load(tmp_path / "own.csv", target="y", group="g").schema.save(tmp_path / "schema.yaml")
    flags = ["7", "-f", "smoke", "-p", "dataset", "own.csv", "-p", "epsilons", 2, "-p", "scenarios", "iid"]
    assert run_here(*flags, "-p", "schema", tmp_path / "schema.yaml", cwd=tmp_path).exit_code == 0
    (saved,) = tmp_path.glob("reports/**/model.json")
    assert fb.Predictor.load(saved).schema.classes == ("c0", "c1")
    files = [path for path in tmp_path.glob("reports/**/*") if path.is_file()]
    assert [path.name for path in files if str(tmp_path).encode() in path.read_bytes()] == []
    assert run_here(*flags, "-p", "target", "y", "-p", "group", "g", cwd=tmp_path).exit_code == 0
    assert not saved.exists()
    assert "schema was guessed" in visible_text(tmp_path / "reports/07_remedies.html")


def test_no_model_is_written_or_left_behind_when_the_choice_has_no_dp(tmp_path, monkeypatch):
    earlier = [tmp_path / "reports/tables/07_remedies/model.json", tmp_path / "results/model.json"]
    for path in earlier:
        path.parent.mkdir(parents=True)
        path.write_text("an earlier run's")
    flags = ["-p", "epsilons", "none", "-p", "remedy_epsilon", "none", "-p", "seeds", 0, "-p", "group", "none"]
    result = run_here("7", "-f", "smoke", *SMALL, *flags, cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    assert list(tmp_path.glob("reports/**/model.json")) == []
    saved = result.kernels["07_remedies"].variables["saved"]
    assert saved.model is None
    assert str(saved) in visible_text(tmp_path / "reports/07_remedies.html")

    # In JupyterLab the chapter writes into results/, which nothing else clears.
    monkeypatch.chdir(tmp_path)
    kernel = result.kernels["07_remedies"]
    kernel.show_chapters(monkeypatch)
    kernel.variables["chapter"].out = None
    (cell,) = [source for source in kernel.variables["In"] if "model.json" in source]
    kernel.run(cell)
    assert list(tmp_path.rglob("model.json")) == []


@ON_SMOKE
def test_the_answer_comes_first_and_agrees_with_the_tables(smoke):
    metrics = pd.read_csv(smoke / "tables/02_dp_sweep/metrics.csv").query("scope == 'overall' and metric == 'accuracy'")
    assert len(metrics) == 3 * 3 * 2
    plain = metrics.query("scenario == 'iid'").groupby("epsilon")["value"].mean().iloc[-1]
    sentence = headline(smoke, "02_dp_sweep")
    assert re.search(r"0\.\d{3}", sentence)[0] == f"{plain:.3f}"
    report = visible_text(smoke / "02_dp_sweep.html")
    assert report.index(sentence) < report.index("FedAvg")


@ON_SMOKE
@pytest.mark.parametrize("name", NAMES)
def test_the_index_has_every_finding_and_the_answer_names_each_method_that_voids_epsilon(smoke, name):
    entry = Entry.of(name, nbformat.read(smoke / f"{name}.ipynb", 4))
    index = visible_text(smoke / "index.html")
    texts = [entry.headline["text"], *(text for _, text in entry.findings)]
    assert [text for text in texts if text not in index] == []
    if name in ("04_sampling", "06_fusion"):
        void = pd.read_csv(smoke / "tables" / name / "scores.csv").query("guarantee == 'void'")
        methods = set(void["method" if "method" in void else "fusion"])
        assert methods
        assert any("void" in text and all(method in text for method in methods) for text in texts)


@ON_SMOKE
def test_each_report_has_its_number_and_links_to_the_index_its_neighbours_and_its_files(smoke):
    for number, name in enumerate(NAMES):
        page = (smoke / f"{name}.html").read_text()
        assert re.search(f"<h1[^>]*>{number}\\. ", page)
        files = {str(path.relative_to(smoke)) for path in smoke.glob(f"*/{name}/*") if path.suffix in (".csv", ".pdf")}
        neighbours = {f"{other}.html" for other in NAMES[max(number - 1, 0) : number + 2] if other != name}
        assert set(map(unquote, re.findall(r'<a href="([^#"]+)"', page))) == {"index.html", *neighbours, *files}
    assert all(f"{term} " in visible_text(smoke / "index.html") for term in ("AUC is", "Recall is", "Under iid"))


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
            links = page.evaluate("[...document.links].map(a => a.getAttribute('href'))")
            assert all(page.locator(f"[id='{link[1:]}']").count() for link in links if link.startswith("#"))
            assert not page.locator(".source").first.is_visible()
            page.check("#show-code")
            assert page.locator(".source").first.is_visible()
        page.goto((smoke / "index.html").as_uri())
        assert page.evaluate("document.documentElement.scrollWidth") <= 400
        page.emulate_media(color_scheme="dark")
        assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(24, 24, 27)"
        page.set_viewport_size({"width": 1440, "height": 900})
        assert page.locator(".cards img").count() == page.locator(".cards h2 a").count() == len(NAMES)
        assert page.evaluate("document.querySelector('.cards').getBoundingClientRect().bottom") <= 900
    assert [url for url in requests if not url.startswith("data:")] == [
        (smoke / f"{name}.html").as_uri() for name in [*NAMES, "index"]
    ]
    assert not messages


QUICK_KERNEL = """
import pytest, notebooks

notebooks.quick_figures(pytest.MonkeyPatch())
notebooks.short_streams(pytest.MonkeyPatch())
"""
USE_MENUS = """
import ipywidgets.widgets.widget as registry
from fbhelpers.report.widgets import Browser

browsers = [widget for widget in list(registry._instances.values()) if isinstance(widget, Browser)]
assert browsers
for browser in browsers:
    assert not browser.error.value, browser.error.value
    for menu in browser.menus.values():
        menu.index = len(menu.options) - 1
        assert not browser.error.value, browser.error.value
    browser.close()
"""


@ON_SMOKE
def test_every_widget_is_built_and_answers_in_a_live_kernel(smoke, tmp_path):
    values = read_parameter_file("smoke", WORKBOOK.presets) | {"sample": 3000, "clients": 5}
    environment = os.environ | {"FBHELPERS_CACHE": str(smoke.parent / "store")}
    manager, client = start_new_kernel(cwd=tmp_path, env=environment)
    try:
        quick = f"import sys; sys.path.append({str(ROOT / 'tests')!r})\n{QUICK_KERNEL}"
        assert client.execute_interactive(quick)["content"]["status"] == "ok"
        for path in WORKBOOK.chapters():
            notebook = parameterize_notebook(load_notebook_node(str(path)), values)
            for source in [*(cell.source for cell in notebook.cells if cell.cell_type == "code"), USE_MENUS]:
                reply = client.execute_interactive(source, allow_stdin=True, output_hook=lambda message: None)
                assert reply["content"]["status"] == "ok", (path.name, source, reply["content"].get("evalue"))
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)


@pytest.mark.slow
def test_in_a_real_kernel_figures_are_saved_previews_are_hidden_and_a_void_epsilon_is_flagged(tmp_path):
    """A broken kernel is installed under the name python3."""
    (kernel := tmp_path / "jupyter/kernels/python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    flags = ["-p", "fusion", "q-fedavg", "-p", "epsilons", 1, "-p", "seeds", 0, "-p", "group", "none", "--jobs", 1]
    result = command("run", "2", "-f", "smoke", *SMALL, *flags, cwd=tmp_path, JUPYTER_PATH=str(tmp_path / "jupyter"))
    assert result.returncode == 0, result.stderr
    assert "runs trained" in result.stderr
    assert "warning" not in result.stderr.lower()
    check_fit_to_share(out := tmp_path / "reports")
    figures = list((out / "figures/02_dp_sweep").iterdir())
    assert len(figures) == (out / "02_dp_sweep.html").read_text().count("<img ") > 3
    assert all(path.read_bytes().startswith(b"%PDF") for path in figures)
    index = visible_text(out / "index.html")
    assert index.index("What ε means here: see below") < index.index("ε is void")
    assert "It protects one" not in index
    assert "It protects one" not in visible_text(out / "02_dp_sweep.html")
    assert "void" in set(pd.read_csv(out / "tables/02_dp_sweep/metrics.csv")["guarantee"])


@pytest.mark.slow
def test_plain_papermill_runs_a_chapter_with_the_workbook_s_parameter_file(tmp_path):
    flags = ["-f", WORKBOOK.presets / "smoke.yaml", *SMALL, "-p", "remedy_epsilon", "none", "-p", "jobs", 1]
    flags += ["-p", "epsilons", "[2]", "-p", "seeds", "0", "-p", "group", "none"]
    arguments = map(str, [sys.executable, "-m", "papermill", WORKBOOK.chapters(["7"])[0], "out.ipynb", *flags])
    result = subprocess.run(list(arguments), cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Unable to parse" not in result.stderr
    assert command("render", "out.ipynb", cwd=tmp_path).returncode == 0
    check_pages(tmp_path / "reports")
    assert "at ε = 2" in visible_text(tmp_path / "reports/out.html")


@pytest.mark.slow
def test_plain_papermill_refuses_a_misspelt_parameter(tmp_path):
    arguments = [sys.executable, "-m", "papermill", WORKBOOK.chapters(["2"])[0], "out.ipynb", "-p", "epsilon", "2"]
    assert "Did you mean 'epsilons'" in subprocess.run(arguments, cwd=tmp_path, capture_output=True, text=True).stderr


@pytest.mark.slow
@needs("shakespeare")
def test_the_next_word_example_learns_and_reports_against_its_baselines(tmp_path, monkeypatch):
    (tmp_path / "shakespeare").mkdir()
    (tmp_path / "shakespeare/input.txt").write_text((DATA / "shakespeare/input.txt").read_text()[:150_000])
    monkeypatch.setenv("FBHELPERS_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    kernel = Kernel()
    kernel.show_chapters(monkeypatch)
    for cell in nbformat.read(ROOT / "notebooks/examples/next_word.ipynb", 4).cells:
        if cell.cell_type == "code":
            kernel.run(cell.source)
        if "parameters" in cell.metadata.get("tags", ()):
            kernel.run("epsilons, units, rounds = [8.0], ['speech'], 5")
    exact, private = kernel.variables["accuracy"].to_dict("records")
    assert exact["low"] > exact["always “the”"] > 0.02
    assert exact["value"] > private["value"]
    assert (kernel.variables["costs"]["value"] > 0).any()
