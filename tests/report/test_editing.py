"""A workbook that a user has copied and edited."""

import nbformat
import pandas as pd
import pytest
from papermill import inspect_notebook
from released import ROOT
from report_checks import visible_text
from samples import make_frame

import fbhelpers as fb
from fbhelpers.cli.planning import plan_chapters
from fbhelpers.report.html import Entry, disagreements, index_page
from fbhelpers.report.workbook import Workbook, parameters_cell
from notebooks import Kernel, quick_figures, run_here

CHAPTERS = Workbook(ROOT).chapters()


@pytest.fixture
def book(tmp_path):
    Workbook(ROOT).copy_to(tmp_path)
    make_frame(400).to_csv(tmp_path / "own.csv", index=False)
    return tmp_path


def edit(path, **values):
    notebook = nbformat.read(path, 4)
    (cell,) = (cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    cell.source += "".join(f"\n{name} = {value}" for name, value in values.items())
    nbformat.write(notebook, path)


def own_data(book, chapter="01_data_bias", **more):
    values = {"dataset": "'own.csv'", "target": "'y'", "scenarios": "['iid']", "rounds": 3, "seeds": "list(range(2))"}
    edit(book / f"notebooks/{chapter}.ipynb", **values | more)


def test_scratch_variables_never_become_parameters(book):
    path = book / "notebooks/02_dp_sweep.ipynb"
    cell, start = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"][:2]
    kernel = Kernel()
    for source in ["n = 4", cell, start, "n = 5\nimport time", cell.replace('rounds = "auto"', "rounds = 7")]:
        kernel.run(source)
    kernel.run("import time\nclip = 9\nseeds = 3")  # a scratch cell between the two
    kernel.run(start)
    parameters = kernel.variables["parameters"]
    assert (parameters.n, parameters.time, parameters.clip, len(parameters.seeds)) == (None, None, None, 5)
    assert parameters.rounds == 7
    assert kernel.variables["time"].__name__ == "time"


@pytest.mark.slow
def test_an_edit_holds_unless_the_user_overrides_it(book):
    own_data(book)
    assert run_here("1", cwd=book).exit_code == 0
    for page in ("01_data_bias.html", "index.html"):
        assert "own.csv, 400 rows · run on" in visible_text(book / "reports" / page)
        assert "adult" not in visible_text(book / "reports" / page)
    assert "2 runs: 2 seeds. In each, 10 clients train a 8-32-32-2 dense network for 3 rounds" in visible_text(
        book / "reports/01_data_bias.html"
    )
    parameters = (
        run_here("1", "-f", "default", "-p", "rounds", 2, cwd=book).kernels["01_data_bias"].variables["parameters"]
    )
    assert (parameters.rounds, parameters.seeds) == (2, [0, 1])


def test_an_edited_default_preset_reaches_the_chapters_that_are_not_edited(book):
    first, second = Workbook(book).chapters(["1", "2"])
    edit(first, rounds=3)
    plans = plan_chapters([first, second], {"rounds": "9", "seeds": "0", "evaluate_every": "20"}, {"scenarios": "iid"})
    assert plans[first] == {"seeds": [0], "scenarios": ["iid"]}
    assert plans[second] == {"rounds": 9, "seeds": [0], "scenarios": ["iid"]}


@pytest.mark.parametrize(
    ("preset", "given", "dataset"),
    [
        ({}, {"sample": "2000"}, None),
        ({}, {"client": "occupation"}, "adult"),
        ({"dataset": "adult-full"}, {}, "adult-full"),
    ],
)
def test_chapter_0_leaves_the_stroke_trial_for_data_that_the_user_describes(preset, given, dataset):
    (plan,) = plan_chapters(Workbook(ROOT).chapters(["0"]), preset, given).values()
    assert plan.get("dataset") == dataset


def test_a_bad_edit_is_refused_before_any_work(book):
    edit(book / "notebooks/02_dp_sweep.ipynb", dataset="'adlut'")
    result = run_here("2", cwd=book)
    assert (result.exit_code, result.kernels) == (2, {})
    assert "Did you mean 'adult'" in result.stderr
    assert "02_dp_sweep" in result.stderr


@pytest.mark.parametrize("chapter", "34578")
def test_only_the_chapters_that_were_asked_for_are_checked(chapter):
    given = {"clients": "7", "focus": "iid", "seeds": "0"}
    assert len(plan_chapters(Workbook(ROOT).chapters([chapter]), {}, given)) == 1
    with pytest.raises(fb.InputError, match="clients=5 or clients=10"):
        plan_chapters(Workbook(ROOT).chapters([chapter, "6"]), {}, given)


@pytest.mark.slow
def test_the_index_says_which_chapters_differ_and_in_what(tmp_path):
    Workbook(ROOT).copy_to(tmp_path)
    make_frame(400).to_csv(tmp_path / "own.csv", index=False)
    own_data(tmp_path)
    (tmp_path / "notebooks/10_copy.ipynb").write_bytes((tmp_path / "notebooks/01_data_bias.ipynb").read_bytes())
    run_here("1", "10", cwd=tmp_path)
    assert "not one study" not in visible_text(tmp_path / "reports/index.html")
    run_here("10", "-p", "target", "g", "-p", "recipe", "tuned", "-p", "clip", 2, cwd=tmp_path)
    index = visible_text(tmp_path / "reports/index.html")
    assert "They differ in target: “y” in chapter 1; “g” in chapter 10." in index
    assert "They differ in recipe: “thesis” in chapter 1; “tuned, clip = 2.0” in chapter 10." in index
    assert "differ in data" not in index


def test_changed_rows_under_one_name_and_reports_without_a_record_count_as_different():
    def entry(name, **study):
        return Entry(name, name, study=study)

    same = {"data": "a.csv, 9 rows", "target": "y"}
    edited = [entry("01_a", **same, fingerprint="1"), entry("02_b", **same, fingerprint="2", recipe="tuned")]
    assert list(disagreements(edited).values()) == [{"1": ["1"], "2": ["2"]}]
    assert "not recorded" not in index_page([edited[0], entry("03_c")], {})  # it does not apply, and read nothing
    unrecorded = Entry("03_c", "03_c", headline={"text": "A finding.", "image": "", "alt": "", "key": ""})
    assert "“not recorded” in chapter 3" in index_page([edited[0], unrecorded], {})


@pytest.mark.slow
def test_a_new_user_adds_a_scenario_and_plots_another_measure(tmp_path, monkeypatch):
    """By doing what chapter 2's comment and its last cell say."""
    Workbook(ROOT).copy_to(tmp_path)
    make_frame(900).to_csv(tmp_path / "own.csv", index=False)
    own_data(tmp_path, "02_dp_sweep", epsilons=[None, 1], group="'g'")
    path = tmp_path / "notebooks/02_dp_sweep.ipynb"
    path.write_text(path.read_text().replace("# To add one: ", "").replace("]. help(fb.sweep) lists the kinds.", "]"))
    kernel = run_here("2", cwd=tmp_path).kernels["02_dp_sweep"]
    assert set(pd.read_csv(tmp_path / "reports/tables/02_dp_sweep/summary.csv")["scenario"]) == {
        "iid",
        "dirichlet(alpha=0.3)",
    }
    quick_figures(monkeypatch)
    suggestion = nbformat.read(path, 4).cells[-1].source.split("```python\n")[1].splitlines()[0]
    (ax,) = eval(suggestion, kernel.variables).axes
    assert ax.get_title("left") == "Balanced accuracy"
    assert [label.get_text() for label in ax.get_yticklabels()] == ["iid", "dirichlet(alpha=0.3)"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("chapter", "line", "calls"),
    [
        ("00_decision", "settings = parameters.comparing", ["compare 1"]),
        ("01_data_bias", "settings = parameters.training", ["sweep 1"]),
        ("02_dp_sweep", "settings = parameters.training", ["sweep 1", "sweep 2", "sweep 4", "sweep 5"]),
        ("03_pdfl_prediction", "settings = parameters.training", ["compare 1", "valuate 1"]),
        ("04_sampling", "parameters.training, table)", ["sweep 1"]),
        ("06_fusion", "settings = parameters.training", ["sweep 1", "sweep 2"]),
        ("07_remedies", '| {"recipe": "tuned"}', ["sweep 1", "sweep 2", "sweep 3"]),
        ("08_privacy_audit", "settings = parameters.training", ["class_mix_test 1"]),
    ],
)
def test_an_edit_to_a_chapter_s_settings_reaches_its_later_runs(book, chapter, line, calls):
    notebook = nbformat.read(path := book / f"notebooks/{chapter}.ipynb", 4)
    (cell,) = (cell for cell in notebook.cells if line in cell.source)
    cell.source = cell.source.replace(line, f'{line}\nsettings["clip"] = 7')
    nbformat.write(notebook, path)
    given = {"sample": 2000, "scenarios": "iid", "clients": 5, "rounds": 2, "focus": "iid", "fusions": "fedavg"}
    given |= {"crowds": 10, "shapley": 0, "epsilons": "none,1", "most_seeds": 0, "canaries": 100}
    flags = [part for pair in given.items() for part in ("-p", *pair)]
    assert run_here(chapter, "-f", "smoke", *flags, cwd=book).exit_code == 0
    facts = pd.read_csv(book / f"reports/tables/{chapter}/provenance.csv", index_col="item")["value"]
    assert facts[[f"{call}: clip" for call in calls]].tolist() == ["7"] * len(calls)


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: path.stem)
class TestEveryChapter:
    def test_it_has_about_a_dozen_parameters_with_the_library_s_defaults(self, path, caplog):
        assert 8 < len(inspect_notebook(path)) < 15
        assert not caplog.records
        exec(parameters_cell(path), {}, values := {})
        dataset = {"00": "stroke", "03": "stroke", "09": "stroke-outcomes"}.get(path.stem[:2], fb.Parameters().dataset)
        assert fb.Parameters.of(values).model_dump() == fb.Parameters(dataset=dataset).model_dump()

    def test_it_has_a_widget_for_browsing(self, path):
        assert any(
            "chapter.browse(" in cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"
        )


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_kept_without_outputs(path):
    assert not any(cell.get("outputs") for cell in nbformat.read(path, 4).cells)


def test_files_are_laid_over_each_other_and_over_the_default_one(book):
    (book / "parameters/default.yaml").write_text("dataset: own.csv\ntarget: y\nrounds: 3\nseeds: [5]\n")
    (book / "first.yaml").write_text("rounds: 4\nscenarios: [iid]\nclients: 3\n")
    (book / "second.yaml").write_text("rounds: 2\n")
    result = run_here("1", "-f", "first.yaml", "-f", "second.yaml", cwd=book)
    parameters = result.kernels["01_data_bias"].variables["parameters"]
    assert (parameters.target, parameters.seeds, parameters.clients, parameters.rounds) == ("y", [5], 3, 2)
