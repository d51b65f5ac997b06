"""Every chapter on data that is not Adult."""

import re
import shutil

import nbformat
import numpy as np
import pandas as pd
import pytest
from manual import python_blocks
from report_checks import check_fit_to_share, headline, visible_text
from samples import DATA, make_visits, needs
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.data import loading
from fbhelpers.experiments import checks
from fbhelpers.report.workbook import Workbook
from notebooks import run_here, short_streams

QUICK = [
    *["-p", "rounds", 2, "-p", "evaluate_every", 1, "-p", "epsilons", "none,1", "-p", "shapley", 0, "-p", "skews", 1],
    *["-p", "streams", 1, "-p", "canaries", 100, "-p", "audit_epsilons", 4, "-p", "crowds", 5],
    *["-p", "folds", 2, "-p", "repeats", 1, "-p", "most_seeds", 0],
]


@pytest.fixture
def run(tmp_path, monkeypatch, tmp_path_factory):
    """Every chapter, with a store that these tests share, since audits do not depend on the data."""
    short_streams(monkeypatch)

    def run_all(*flags):
        result = run_here(*QUICK, *flags, cwd=tmp_path, store=tmp_path_factory.getbasetemp() / "shared store")
        assert result.exit_code == 0, result.stderr
        check_fit_to_share(tmp_path / "reports")
        return result

    return run_all


@pytest.mark.slow
@pytest.mark.parametrize("grid", [("normal", "1", "0", "1"), ("iid,quantity", "none", "0,1", "3")])
def test_the_smallest_grids_render(run, grid):
    names = ("scenarios", "epsilons", "seeds", "clients")
    flags = [part for pair in zip(names, grid, strict=True) for part in ("-p", *pair)]
    assert (
        len(run("-p", "sample", 800, "-p", "fusions", "krum", "-p", "focus", grid[0].split(",")[0], *flags).kernels)
        == 10
    )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
def test_awkward_labels_stay_text_and_no_row_reaches_the_reports_and_the_closing_examples_run(
    tmp_path, run, monkeypatch
):
    frame = make_visits(900).assign(
        name=[f"Secret{i}" for i in range(900)],
        sex=["Lone", *np.resize(["<script>alert(1)</script>", "=1+1", r"$\nope$"], 899)],
        readmitted=np.resize(["$a$", "<b>"], 900),
        ward=np.resize(["SecretWard", "B", "C", "D", "E"], 900),
        cost=["SecretCell", *(np.arange(899) + 777_000.25)],
    )
    (study := tmp_path / "my study").mkdir()
    (study / "visits.csv").write_text("SecretTitle\n" + frame.to_csv(index=False))
    shutil.copy(Workbook.find().presets / "own-data.yaml", study)
    result = run(
        "-f",
        study / "own-data.yaml",
        "-p",
        "seeds",
        "0,1",
        "-p",
        "time",
        "date",
        "-p",
        "periods",
        12,
        "-p",
        "scenarios",
        "natural,iid",
        "-p",
        "fusions",
        "median,zeno",
    )

    out = tmp_path / "reports"
    first = visible_text(out / "01_data_bias.html")
    for text in (
        "<script>alert(1)</script>",
        "$a$",
        "Left out column 'name': an identifier",
        "(line 1): above the table",
        "The data's 3 clients hold",
    ):
        assert text in first
    assert "This data, as it came." in visible_text(out / "05_drift.html")
    metrics = (out / "tables/02_dp_sweep/metrics.csv").read_text()
    assert ",'=1+1," in metrics
    assert ",=1+1," not in metrics
    assert "Lone" not in metrics
    for path in (path for path in out.rglob("*.*") if path.suffix != ".pdf"):
        text = path.read_text()
        assert not [secret for secret in ("Secret", "777000", "777,00") if secret in text], path
    assert str(tmp_path) not in (out / "tables/07_remedies/recipe.yaml").read_text()

    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "1")
    for path in Workbook.find().chapters():
        closing = nbformat.read(path, 4).cells[-1].source
        assert closing.startswith("## From here in Python")
        assert result.kernels[path.stem].run(python_blocks(closing))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "says"),
    [
        pytest.param(
            [DATA / "bank/bank-additional-full.csv.gz", "-p", "target", "y"],
            "separated by semicolons",
            marks=needs("bank"),
            id="bank",
        ),
        pytest.param(
            ["heart", "-p", "scenarios", "none", "-p", "clients", "auto", "-p", "seeds", "0,1"],
            "The data's 4 clients hold",
            marks=needs("heart"),
            id="heart",
        ),
        pytest.param(["diabetes"], "groups by race and gender", marks=needs("diabetes"), id="diabetes"),
        pytest.param(["covtype"], "7 classes of cover and no groups", marks=needs("covtype"), id="covtype"),
        pytest.param(["mnist"], "10 classes of label", marks=needs("mnist"), id="mnist"),
    ],
)
def test_all_chapters_run_on_real_datasets(tmp_path, run, flags, says, monkeypatch):
    sample = {"mnist": 150, "heart": 920}.get(flags[0], 1200)
    grid = ["-p", "scenarios", "quantity,iid", "-p", "clients", 3, "-p", "seeds", 0, "-p", "fusions", "krum"]
    tables, real = {}, loading.read

    def read_once(*given):
        return tables.get(repr(given)) or tables.setdefault(repr(given), real(*given))

    for module in (loading, checks):
        monkeypatch.setattr(module, "read", read_once)
    chapters = ["1"] if "bank" in str(flags[0]) else []  # only how it is read sets it apart
    run(*chapters, *grid, "-p", "sample", sample, "-p", "dataset", *flags)
    assert says in visible_text(tmp_path / "reports/01_data_bias.html")
    assert not [page.name for page in (tmp_path / "reports").glob("*.html") if "50K" in visible_text(page)]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_people_under_shared_noise_with_scores_of_probabilities(tmp_path, run):
    frame = make_visits(900)
    frame.assign(patient=frame["hospital"] + (np.arange(900) % 150).astype(str)).to_csv(tmp_path / "v.csv", index=False)
    given = {"dataset": "v.csv", "target": "readmitted", "group": "sex", "client": "hospital", "person": "patient"}
    given |= {"noise": "shared", "epsilons": 1, "focus_epsilon": 1, "score": "brier", "goal": "{auc: 0.99}"}
    given |= {"recipe": "tuned", "scenarios": "natural", "seeds": "0,1", "fusions": "median"}
    run(*(part for pair in given.items() for part in ("-p", *pair)))
    pages = {path.name[:2]: visible_text(path) for path in (tmp_path / "reports").glob("0*.html")}
    shared = "ε protects one person's rows at one client against the server together with any one client"
    assert [number for number, text in sorted(pages.items()) if shared in text] == ["02", "03", "04", "07", "08"]
    assert shared.replace("client", "party") in pages["00"]
    assert "one client against the server and all other clients" in pages["06"]
    assert "by your own score" in pages["03"]
    assert "Nothing that was tried reaches" in pages["07"]
    assert "schema was guessed" in pages["07"]


@pytest.mark.slow
@needs("heart")
def test_on_heart_every_headline_is_about_its_own_hospitals_with_a_recipe_that_suits_them(tmp_path):
    flags = ["-p", "dataset", "heart", "-p", "epsilons", "none,1", "-p", "seeds", "0,1", "-p", "rounds", 40]
    flags += ["-p", "scenarios", "iid,natural", "-p", "fusions", "zeno,multi-krum", "-p", "crowds", 5]
    result = run_here("1", "2", "5", "6", "7", *flags, cwd=tmp_path)
    assert result.exit_code == 0, result.stderr
    index = visible_text(tmp_path / "reports/index.html")
    own = fb.sweep(fb.load("heart"), ["natural"], [None, 1], [0, 1], recipe="tuned", rounds=40, jobs=1)
    plain, private = fb.summarise(own, by="epsilon")["value"]
    first, second, fusion = (
        headline(tmp_path / "reports", name) for name in ("01_data_bias", "02_dp_sweep", "06_fusion")
    )
    assert all("the data's own clients" in text for text in (first, second, fusion))
    assert f"{plain:.3f}" in first
    assert re.findall(r"0\.\d{3}", second)[:2] == [f"{plain:.3f}", f"{private:.3f}"]
    ranking = pd.read_csv(tmp_path / "reports/tables/06_fusion/ranking.csv").query("scenario == 'natural' and leads")
    assert "zeno(f=1)" in set(ranking["fusion"])
    assert "zeno(f=1)" in fusion
    assert "f = 0" in index
    assert result.kernels["07_remedies"].variables["scorecard"].groups == ("female", "male")
    assert "rates" not in result.kernels["05_drift"].variables


def test_inspect_tells_how_the_file_was_read(tmp_path):
    make_visits().to_csv(path := tmp_path / "v.csv", sep=";", decimal=",")
    flags = ["--group", "sex", "--group", "smoker", "--client", "hospital", "-p", "bounds", "{age: [0, 110]}"]
    result = CliRunner().invoke(app, ["inspect", str(path), "--target", "readmitted", *flags])
    text = " ".join(result.stdout.split())
    for said in (
        "120 rows",
        "semicolons",
        "a saved index",
        "4 groups by sex and smoker",
        "decimal commas",
        "public bounds 0 to 110",
        "hospital category client",
    ):
        assert said in text
    refused = CliRunner().invoke(app, ["inspect", str(path), "--target", "readmited"])
    assert refused.exit_code == 2
    assert "Did you mean 'readmitted'" in refused.stderr
