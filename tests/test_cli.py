import nbformat
import pytest
import typer
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from report_checks import visible_text
from typer.testing import CliRunner

from fbhelpers.cli import app


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-p epsilon 1", "Did you mean 'epsilons'"),
        ("-p epsilons -1", "but is -1.0. The nearest valid value is 0.001"),
        ("-p epsilons [1,nan]", "but is nan"),
        ("-p clients 7", "clients=5 or clients=10"),
        ("-p scenarios non-iid-130", "'non-iid-100'"),
        ("-p scenarios nromal", "Did you mean 'normal'"),
        ("-p rounds many", "Parameter rounds cannot be 'many'"),
        ("-p rounds", "needs a value"),
        ("-p dataset adlut", "Did you mean 'adult'"),
        ("-f thesys", "Did you mean 'thesis'"),
        ("02_dp_swep", "Did you mean '02_dp_sweep'"),
        ("-p dataset adult -p focus natural", "needs a client column"),
        ("-p cohorts 3", "must be at least 10"),
        ("-p fusions krun", "Did you mean 'krum'"),
        ("-p unit client -p fusion median", "cannot run under client-level DP"),
        ("-p gap age", "Unknown gap 'age'"),
        ("-p accuracy_floor 82", "less than or equal to 1"),
        ("--jobs 0", "jobs cannot be 0"),
    ],
)
def test_bad_input_exits_2_before_any_work(tmp_path, arguments, message):
    result = CliRunner().invoke(app, ["run", *arguments.split()])
    assert result.exit_code == 2
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_key_repeated_inside_a_parameter_is_said_in_a_plain_line(tmp_path):
    (tmp_path / "d.csv").write_text("x,ward,y\n" + "".join(f"{i % 7},{'abc'[i % 3]},{i % 2}\n" for i in range(200)))
    (tmp_path / "p.yaml").write_text("dataset: d.csv\ntarget: y\nrecode:\n  ward: {a: b, a: c}\n")
    result = CliRunner().invoke(app, ["inspect", "-f", "p.yaml"])
    assert result.exit_code == 0
    assert result.stderr.splitlines()[0] == "Take care: p.yaml lists a twice in one parameter. The last is used."


@pytest.mark.parametrize("command", typer.main.get_command(app).commands)
def test_help_has_no_escapes(command):
    result = CliRunner().invoke(app, [command, "--help"])
    assert result.output.startswith("Usage:")
    assert "\\" not in result.output


def write_chapter(folder, name, code):
    start = (
        "from fbhelpers.report.chapter import Chapter\nimport pandas as pd, warnings\nchapter = "
        "Chapter()\nchapter.answer()"
    )
    cells = [new_markdown_cell(f"# About {name}"), new_code_cell("rounds = 1", metadata={"tags": ["parameters"]})]
    nbformat.write(
        new_notebook(cells=[*cells, new_code_cell(start), new_code_cell(code)]), folder / f"notebooks/{name}.ipynb"
    )


@pytest.mark.slow
def test_a_failing_chapter_leaves_the_others_and_its_earlier_report(tmp_path):
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "parameters").mkdir()
    (tmp_path / "parameters/default.yaml").write_text("seeds: [0]")
    works = """chapter.finding("Rounds", f"{rounds} of them")
chapter.export("t", pd.DataFrame({"r": [rounds]}))
warnings.warn("hm")"""
    write_chapter(tmp_path, "01_first", works + "\nassert rounds == 1, 'a private detail'")
    write_chapter(tmp_path, "02_second", works)
    out = tmp_path / "reports"

    assert CliRunner().invoke(app, ["run", "first", "-p", "rounds", "1"]).exit_code == 0
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file() and path.name != "index.html"}
    assert len(before) == 4
    assert "hm" not in visible_text(out / "01_first.html")

    result = CliRunner().invoke(app, ["run", "-p", "rounds=2"])
    assert result.exit_code == 1
    assert "a private detail" in result.stderr
    assert [path.name for path in before if path.read_bytes() != before[path]] == ["01_first.html"]
    assert "1 of them" in visible_text(out / "01_first.html")
    assert "Chapter 2 →" in visible_text(out / "01_first.html")  # which is why it was written again
    index = visible_text(out / "index.html")
    assert (
        "1 of them This chapter failed in the latest run (AssertionError). Its report is from an earlier run." in index
    )
    assert "2 of them" in index
    assert "private detail" not in index
    assert not list(out.glob(".*"))


def test_init_copies_the_workbook_and_overwrites_nothing(tmp_path):
    assert CliRunner().invoke(app, ["init", "my book"]).exit_code == 0
    book = tmp_path / "my book"
    assert len(list(book.glob("notebooks/*.ipynb"))) == 11
    (book / "parameters/default.yaml").write_text("mine")
    (book / "notebooks/explore.ipynb").unlink()
    again = CliRunner().invoke(app, ["init", "my book"])
    assert "Wrote 1 file" in again.stdout
    assert (book / "parameters/default.yaml").read_text() == "mine"
    assert CliRunner().invoke(app, ["init", "my book/parameters/default.yaml"]).exit_code == 2
