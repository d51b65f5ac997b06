"""Real Chromium against a real JupyterLab on 127.0.0.1, with its token on."""

import json
import os
import re
import shutil
import sys
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect, sync_playwright
from processes import free_port, started, until
from report_checks import command
from samples import make_visits

from notebooks import run_here

pytestmark = [
    pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH"),
    pytest.mark.xdist_group("lab"),
    pytest.mark.slow,
]
PATIENCE = 120_000


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A workbook from `init`, served while a broken kernel is installed under the name python3."""
    home = tmp_path_factory.mktemp("lab")
    (kernel := home / "jupyter/kernels/python3").mkdir(parents=True)
    (kernel / "kernel.json").write_text(json.dumps({"argv": ["false"], "display_name": "x", "language": "python"}))
    settings = {
        "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
        "notebook-extension/tracker": {"windowingMode": "none"},
    }
    for name, values in settings.items():
        (path := home / f"config/lab/user-settings/@jupyterlab/{name}.jupyterlab-settings").parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    assert command("init", "book", cwd=home).returncode == 0
    own = {
        "JUPYTER_PATH": "jupyter",
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_DATA_DIR": "data",
        "FBHELPERS_CACHE": "store",
    }
    environment, port = os.environ | {name: str(home / folder) for name, folder in own.items()}, free_port()
    offline = ["--LabApp.extension_manager=readonly", "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    options = ["--no-browser", "--port", port, *offline, *["--allow-root"] * (os.geteuid() == 0)]
    with (
        (home / "log").open("w") as log,
        started(sys.executable, "-m", "fbhelpers", "lab", *options, cwd=home / "book", env=environment, stderr=log),
        sync_playwright() as playwright,
    ):
        token = until(lambda: re.search(r"127\.0\.0\.1:\d+/\S*token=(\w{20,})", (home / "log").read_text()))[1]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        yield home / "book", f"http://127.0.0.1:{port}", token, browser


def run_all(lab, path):
    _, address, token, browser = lab
    page = browser.new_page(viewport={"width": 1400, "height": 1000})
    page.set_default_timeout(PATIENCE)
    expect.set_options(timeout=PATIENCE)
    page.goto(f"{address}{path}?token={token}&reset")
    expect(page.get_by_text("| Idle")).to_be_visible()
    page.get_by_role("menuitem", name="Run", exact=True).click()
    page.locator(".lm-Menu").get_by_text("Run All Cells", exact=True).click()
    return page


def changes(picture, action):
    """An image widget gets a new address whenever it gets a new picture."""
    expect(picture).to_be_visible()
    before = picture.get_attribute("src")
    action()
    expect(picture).not_to_have_attribute("src", before)


def slide(page, name, text):
    readout = page.locator(".widget-slider", has=page.get_by_text(name, exact=True)).locator(".widget-readout")
    readout.fill(text)
    readout.press("Enter")


def upload(page, path):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Upload a file").click()
    chooser.value.set_files(path)


def test_the_token_is_needed(lab):
    with pytest.raises(urllib.error.HTTPError, match="403"):
        urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"{lab[1]}/api/contents")


def test_a_user_moves_controls_trains_stops_pins_uploads_and_saves(lab, tmp_path):
    page = run_all(lab, "/")
    button, text = (lambda name: page.get_by_role("button", name=name, exact=True)), page.get_by_text
    expect(button("Save the settings")).to_be_visible()
    changes(page.locator("img.fb-federation"), lambda: slide(page, "Skew", "100"))
    expect(text("non-iid-100, with 10 clients")).to_be_visible()

    page.get_by_label("Rounds").fill("20000")
    button("Train").click()
    changes(page.locator("img.fb-curve"), lambda: None)
    button("Stop").click()
    expect(text("Stopped after round")).to_be_visible()
    page.get_by_label("Rounds").fill("20")
    page.get_by_label("ε", exact=True).select_option("0.1")
    button("Train").click()
    expect(text(re.compile(r"Done: tuned, ε = 0.1. Accuracy is 0\.[78]"))).to_be_visible()
    page.get_by_label("ε", exact=True).select_option("1")
    button("Pin this run").click()
    page.get_by_label("Remedy").select_option("class weights")
    button("Train").click()
    expect(text("Done: tuned, class weights")).to_be_visible()
    changes(page.locator("img.fb-pins"), button("Pin this run").click)
    changes(page.locator("img.fb-drift"), lambda: slide(page, "Round", "12"))
    expect(text("By round 12, 0 alarms")).to_be_visible()

    # The panels below must follow the new first panel, and a file must pass the limit on one message.
    menus = page.get_by_label("Dataset")
    old = menus.get_attribute("id")
    page.locator(".jp-CodeCell .cm-content").first.click()
    page.keyboard.press("Control+Enter")
    expect(menus).not_to_have_attribute("id", old)
    make_visits(900).assign(note="x" * 15_000).to_csv(tmp_path / "large.csv", index=False)
    upload(page, tmp_path / "large.csv")
    expect(text("Choose the column of large.csv")).to_be_visible()
    expect(page.locator("img.fb-curve")).to_be_hidden()
    expect(text("The last run (tuned, class weights, ε = 1) was on adult")).to_be_visible()
    make_visits(900).to_csv(tmp_path / "visits.csv", index=False)
    upload(page, tmp_path / "visits.csv")
    expect(text("Choose the column of visits.csv")).to_be_visible()
    page.get_by_label("Predict").select_option("cost")
    expect(page.get_by_role("alert").filter(has_text="looks continuous")).to_be_visible()
    page.get_by_label("Predict").select_option("readmitted")
    expect(text("The data is visits.csv: 900 rows")).to_be_visible()
    button("Train").click()
    expect(text(re.compile("Done: .* test rows of visits.csv"))).to_be_visible()
    button("Save the settings").click()
    expect(text("Saved. To write the reports")).to_be_visible()
    expect(page.locator("[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
    assert "dataset: visits.csv" in (lab[0] / "my-study.yaml").read_text()
    result = run_here("1", "-f", "my-study.yaml", cwd=lab[0])
    assert result.exit_code == 0, result.stderr


def test_a_chapter_has_a_widget_for_browsing(lab):
    path = lab[0] / "notebooks/01_data_bias.ipynb"
    edits = {r"rounds = \"auto\"": "rounds = 30", "[0, 1, 2, 3, 4]": "[0]"}
    for old, new in (edits | {"scenarios = None": "scenarios = ['iid', 'normal']"}).items():
        path.write_text(path.read_text().replace(old, new))
    page = run_all(lab, "/lab/tree/notebooks/01_data_bias.ipynb")
    changes(page.locator("img.fb-browser"), lambda: page.get_by_label("Scenario").select_option("normal"))
    expect(page.get_by_text("Test scores by group under normal")).to_be_visible()
