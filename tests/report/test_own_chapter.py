"""A blank notebook with `fb.Chapter()` is a chapter, under `fbhelpers run`, plain papermill and JupyterLab alike."""

import subprocess
import sys

import nbformat
import pandas as pd
import pytest
from jupyter_client.manager import start_new_kernel
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from report_checks import command, visible_text
from samples import make_frame
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.experiments.coercion import like
from notebooks import Kernel, run_here

SECRET = "Quux"
PARAMETERS = "# Parameters\nrounds = 2\nshrink = 0.5\nwards = [1]"
START = "import fbhelpers as fb\nchapter = fb.Chapter()\np = fb.Parameters.from_notebook(globals())\nchapter.answer()"
LOAD = 'table = fb.load("own.csv", target="y", sample=300)'
SWEEP = 'grid = fb.sweep(table, ["iid"], [1], clients=2, rounds=p.rounds, jobs=1, **settings)'


@pytest.fixture
def book(tmp_path):
    for folder in ("notebooks", "parameters"):
        (tmp_path / folder).mkdir()
    (tmp_path / "parameters/default.yaml").touch()
    make_frame(400).to_csv(tmp_path / "own.csv", index=False)
    (tmp_path / "mine.py").write_text("def halved(updates):\n    return updates.mean() / 2\n")
    (tmp_path / "notebooks/beside.py").write_text(f"NAME = {SECRET[::-1]!r}[::-1]")  # a report holds the code
    return tmp_path


def write_chapter(book, *sources):
    cells = [new_markdown_cell("# Mine"), new_code_cell(PARAMETERS, metadata={"tags": ["parameters"]})]
    for source in sources:
        cells.append(new_markdown_cell(source) if source.startswith("##") else new_code_cell(source))
    kernel = {"name": "python3", "language": "python", "display_name": "Python"}
    nbformat.write(new_notebook(cells=cells, metadata={"kernelspec": kernel}), book / "notebooks/10_mine.ipynb")


def files_with(text, *paths):
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    assert files
    return [file for file in files if text.encode() in file.read_bytes()]


def provenance(out):
    return pd.read_csv(out / "tables/10_mine/provenance.csv", index_col="item")["value"]


CARELESS = [
    LOAD,
    "import warnings\npeople = table.frame.assign(name=NAME)\nprint(people)\nwarnings.warn(NAME)\ndisplay(people)",
    "people.head(3)",
    'settings = {"fusion": halved}',
    SWEEP,
    'fb.plots.dots(fb.summarise(grid, "accuracy", by="scenario"), "scenario")',
    'chapter.finding("Given", f"{shrink + 1} and {wards} in {p.rounds} rounds")',
    'chapter.require(table.client, "The data has no clients.")',
    "## Never reached",
    "1 / 0",
]


def check_report(page):
    text = visible_text(page)
    assert "1.25 and [3, 4] in 3 rounds" in text
    assert "own.csv, 300 rows · run on" in text
    assert "The data has no clients" in text
    assert "Never reached" not in text
    assert "The ε of a seeded run is simulated" in text
    assert page.read_text().count("<img ") == 1
    assert files_with(SECRET, page.parent) == []
    facts = provenance(page.parent)
    assert facts[["sweep 1: fusion", "sweep 1: rounds", "parameter shrink"]].tolist() == ["halved", "3", "0.25"]
    assert {"code of halved", "notebook", "commit of fbhelpers"} <= set(facts.index)


def test_the_command_gives_it_its_parameters_and_modules_and_shares_no_row(book):
    write_chapter(book, "from beside import NAME\nfrom mine import halved", START, *CARELESS)
    (book / "study.yaml").write_text("wards: [3, 4]\nrounds: 3\nskews: [1]")
    result = command("run", "-f", "study.yaml", "-p", "shrink", 0.25, cwd=book)
    assert result.returncode == 0, result.stderr
    assert SECRET in result.stderr
    check_report(book / "reports/10_mine.html")
    assert "parameter skews" not in provenance(book / "reports")


def test_plain_papermill_writes_no_row_either_and_render_makes_the_report(book):
    write_chapter(book, "from beside import NAME", START, "from mine import halved", *CARELESS)
    flags = ["-p", "shrink", "0.25", "-p", "rounds", "3", "-y", "wards: [3, 4]", "--cwd", "notebooks"]
    papermill = [sys.executable, "-m", "papermill", book / "notebooks/10_mine.ipynb", book / "10_mine.ipynb", *flags]
    result = subprocess.run(papermill, cwd=book, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert SECRET in result.stderr
    assert files_with(SECRET, book / "10_mine.ipynb") == []
    assert CliRunner().invoke(app, ["render", str(book / "10_mine.ipynb"), "--out", str(book / "out")]).exit_code == 0
    check_report(book / "out/10_mine.html")
    assert "1.25 and [3, 4]" in visible_text(book / "out/index.html")


@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent.ipynb", "Cannot read"), ("own.csv", "not a Jupyter notebook"), ("notebooks/10_mine.ipynb", "not run")],
)
def test_render_refuses_what_papermill_has_not_run(book, name, cause):
    write_chapter(book, START)
    result = CliRunner().invoke(app, ["render", str(book / name), "--out", str(book / "out")])
    assert (result.exit_code, cause in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize(
    ("flags", "cause"), [(("shrnk", 1), "Did you mean 'shrink'"), (("shrink", "half"), "shrink cannot be 'half'")]
)
def test_a_name_that_no_notebook_declares_and_a_value_of_another_kind_are_refused(book, flags, cause):
    write_chapter(book, START)
    result = run_here("-p", *flags, cwd=book)
    assert (result.exit_code, result.kernels) == (2, {})
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("default", "text", "expected"),
    [
        (1, "2", 2),
        (1, "0.5", 0.5),
        (0.5, "none", None),
        (False, "yes", True),
        ("a", "no", "no"),
        ("a", "007", "007"),
        (None, "1", 1),
        (None, "north", "north"),
        ([1], "2,3", [2, 3]),
        (["a"], ["1", "no"], ["1", "no"]),
        ({}, "{a: 1.5}", {"a": 1.5}),
    ],
)
def test_an_own_parameter_is_read_like_its_default(default, text, expected):
    assert repr(like(default, text)) == repr(expected)


def test_an_edit_to_a_cell_shows_in_the_provenance_and_diff_names_it(book):
    for out, settings in (("a", "{}"), ("b", '{"clip": 5}')):
        write_chapter(book, START, LOAD, f"settings = {settings}", SWEEP, 'chapter.export("grid", grid)')
        assert run_here("--out", out, cwd=book).exit_code == 0
    assert provenance(book / "b")["sweep 1: clip"] == "5"
    said = CliRunner().invoke(app, ["diff", str(book / "a"), str(book / "b")]).stdout
    assert "sweep 1: clip: not set -> 5\n" in said
    assert "notebook: sha256" in said


def test_a_loop_is_one_entry_and_the_runs_inside_an_audit_are_none(book):
    loop = "for clip in (2, 3):\n    fb.train(fb.federate(table, 'dirichlet', alpha=0.7), rounds=1, clip=clip)"
    write_chapter(book, START, LOAD, loop, "fb.audit.file_test(1, trials=40, jobs=1)")
    assert run_here(cwd=book).exit_code == 0
    facts = provenance(book / "reports")
    assert facts[["train 1: clip", "train 1: scenario's alpha"]].tolist() == ["2, 3", "0.7"]
    assert {item.partition(":")[0] for item in facts.index if ":" in item} == {"train 1"}


def test_a_run_without_a_seed_or_without_dp_is_not_called_simulated(book, monkeypatch):
    kernel = Kernel()
    kernel.show_chapters(monkeypatch)
    chapter = fb.Chapter()
    chapter.answer()
    answer = kernel.outputs[-1]
    chapter.finding("One", "finding")
    federation = fb.federate(fb.load(book / "own.csv", target="y"), clients=2)
    fb.train(federation, rounds=1)
    fb.train(federation, epsilon=1, rounds=1, seed=None)
    assert "simulated" not in answer.data["text/html"]
    fb.train(federation, epsilon=1, rounds=1)
    assert "simulated" in answer.data["text/html"]


def test_in_a_live_kernel_running_a_cell_again_forgets_what_was_found_from_there_on(book):
    manager, client = start_new_kernel(cwd=book / "notebooks")
    shown = {}

    def keep(message):
        shown.update(message["content"].get("data", {}))

    def run(cell_id, source):
        """As JupyterLab sends it."""
        content = {"code": source, "silent": False, "allow_stdin": True}
        request = client.session.msg("execute_request", content, metadata={"cellId": cell_id})
        shown.clear()
        client.shell_channel.send(request)
        while True:
            message = client.get_iopub_msg(timeout=300)
            assert message["msg_type"] != "error", message["content"]
            keep(message)
            if (
                message["parent_header"].get("msg_id") == request["msg_id"]
                and message["content"].get("execution_state") == "idle"
            ):
                return shown.get("text/html", "")

    try:
        run("start", START)
        run("intro", 'chapter.finding("Intro", "kept")')
        assert "<table" in run("load", f"{LOAD}\ntable.frame.head()")
        run("first", 'chapter.finding("Rows", f"{len(table)} rows")')
        assert "300 rows" in run("second", 'chapter.finding("Later", "old")')
        assert "300 rows" not in run("load", LOAD.replace("300", "200"))
        answer = run("first", 'chapter.finding("Rows", f"{len(table)} rows")')
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    assert ("kept" in answer, "200 rows" in answer, "Later" in answer) == (True, True, False)


@pytest.mark.parametrize(("rows", "differ"), [(300, False), (200, True)])
def test_the_index_knows_the_data_of_a_chapter_that_ended_early(book, rows, differ):
    write_chapter(book, START, LOAD, "chapter.provenance(p, table)")
    (book / "notebooks/10_mine.ipynb").rename(book / "notebooks/08_whole.ipynb")
    write_chapter(book, START, LOAD.replace("300", str(rows)), 'chapter.data(table)\nchapter.require(False, "No.")')
    assert run_here(cwd=book).exit_code == 0
    assert ("not one study" in visible_text(book / "reports/index.html")) == differ
