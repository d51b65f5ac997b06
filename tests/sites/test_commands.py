"""A study from its draft to its reports with three commands for each party, and no YAML written by hand."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from consortium import make_patients
from report_checks import visible_text
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.sites import exchanging, keys
from fbhelpers.sites.study_file import StudyFile

DRAFT = ["study", "-p", "dataset", "example.csv", "-p", "target", "ill"]
NAMES = [
    "Городская клиническая больница имени Боткина",
    "مستشفى الملك فيصل التخصصي ومركز الأبحاث في مدينة الرياض",
    "独立行政法人国立病院機構東京医療センター附属臨床研究センター",
    "𠮷" * 60,
    "Hôpital St. Éloi / 100%",
]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == status, (result.output, result.exception)
    return result.output


@pytest.fixture(autouse=True)
def example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FBHELPERS_HOME", str(tmp_path / "home"))
    make_patients(seed=1).drop(columns="site").to_csv("example.csv", index=False)


@pytest.mark.slow
def test_parties_that_only_share_a_folder_and_run_by_cron(monkeypatch):
    monkeypatch.setattr(exchanging, "TICK", 0)
    sites = dict(zip(NAMES[:3], (rows for _, rows in make_patients().groupby("site")), strict=True))
    analyses = "[{kind: describe, columns: [sex, age]}]"
    run(*DRAFT, "-p", "sites", ",".join(sites), "-p", "release", "[]", "-p", "analyses", analyses)
    own = [["--name", name, "--study", "study.yaml", "--home", f"home {at}"] for at, name in enumerate(sites)]
    for at, rows in enumerate(sites.values()):
        export = rows.drop(columns="site").replace({"sex": {"M": 1, "F": 2}}).rename(columns={"age": "Alter"})
        export.to_csv(f"{at}.csv", sep=";", decimal=",", index=False)
        check = ["site", f"{at}.csv", *own[at], "--check"]
        assert "--rename 'its name=age'" in run(*check, status=2)
        assert "--recode 'sex:" in run(*check, "--rename", "Alter=age", status=2)
        run(*check, "--rename", "Alter=age", "--recode", "sex:1=M", "--recode", "sex:2=F")
        run("keys", *own[at][:2], *own[at][-2:], "--exchange", "shared")
    assert "no key yet" not in run("keys", "--study", "study.yaml", "--exchange", "shared")

    by_cron = ["--exchange", "shared", "--once"]
    for _ in range(5):  # the greeting and four sums
        assert "Run this again" in run("coordinate", "study.yaml", "--out", "report", *by_cron)
        for at in range(3):
            assert "The reply is shared" in run("site", f"{at}.csv", *own[at], "--budget", 1, "--out", at, *by_cron)
    assert "No receipt" in run("coordinate", "study.yaml", "--out", "report", *by_cron)
    assert "Open" in run("site", "1.csv", *own[1], "--out", 1, *by_cron)
    (found,) = fb.sites.StudyResults.load("report/released.json").analyses
    assert found.table.query("level == 'F' and statistic == 'count'")["value"].item() == pytest.approx(450, abs=120)
    assert NAMES[1] in visible_text(Path("1/index.html"))
    assert all(path.stat().st_mode & 0o044 == 0o044 for path in Path("shared").iterdir())


def test_keys_work_for_long_names_in_any_script_whatever_becomes_of_their_files():
    run(*DRAFT, "-p", "sites", ",".join(NAMES))
    for number, name in enumerate(NAMES):
        run("keys", "--name", unicodedata.normalize("NFD", name))
        path = Path(f"{keys.file_name(name)}.pub").rename(f"attachment ({number}).pub")
        path.write_text(path.read_text(), ["utf-8-sig", "utf-16"][number % 2], newline="\r\n")
    assert "no key yet" not in run("keys", "--study", "study.yaml", "--coordinator", "hub.test")
    for name in NAMES:
        assert f"{name} has spent nothing" in run("ledger", "--name", name)
        run("decline", "--study", "study.yaml", "--name", name, "--exchange", "shared")
    assert len(list(Path("shared").iterdir())) == len(NAMES)
    assert "1 to 60 characters" in run("keys", "--name", "ж" * 200, status=2)


def test_a_site_of_version_0_1_keeps_its_escaped_folder_and_public_key():
    run(*DRAFT, "-p", "sites", "Zürich,b,c")
    run("keys", "--name", "Zürich")
    key = Path("Zürich.pub").read_text().rpartition(" ")[0]
    Path("Zürich.pub").unlink()
    Path("Z%C3%BCrich.pub").write_text(key)
    Path("home/sites/Zürich").rename("home/sites/Z%C3%BCrich")
    run("keys", "--study", "study.yaml")
    assert StudyFile.load(Path("study.yaml")).sites["Zürich"] == key
    run("keys", "--name", "Zürich")
    assert Path("Zürich.pub").read_text().startswith(key)


def test_two_keys_for_one_site_are_refused():
    run(*DRAFT, "-p", "sites", "a,b,c")
    run("keys", "--name", "a", "--home", "other")
    Path("a.pub").rename("a (1).pub")
    assert "different keys for 'a'" in run("keys", "--name", "a", "--study", "study.yaml", status=2)


def test_no_command_replaces_an_agreed_study_unawares():
    run(*DRAFT, "-p", "sites", "a,b,c")
    complete = [
        "keys",
        "--name",
        "a",
        "--name",
        "b",
        "--name",
        "c",
        "--coordinator",
        "hub.test",
        "--study",
        "study.yaml",
    ]
    run(*complete)
    agreed = Path("study.yaml").read_text()
    make_patients().to_csv("all.csv", index=False)
    assert "has the keys of the study" in run(*DRAFT, "-p", "sites", "a,b,c", status=2)
    rehearsal = ["rehearse", "-p", "dataset", "all.csv", "-p", "target", "ill", "-p", "client", "site"]
    assert "is not from this rehearsal" in run(*rehearsal, "--out", ".", "--home", "../elsewhere", status=2)
    run(*complete)
    assert [path.read_text() for path in Path().glob("study*.yaml")] == [agreed]

    shutil.rmtree("home/sites/a")
    assert "every party needs the new file" in run(*complete)
    (kept,) = Path().glob("study.*.yaml")
    assert kept.read_text() == agreed
    assert "is no draft" in run(*DRAFT, "-p", "sites", "a,b,c", "--out", "all.csv", status=2)


@pytest.mark.parametrize("name", ["hospital_number", "HOSPNUM", "hospitalnumber", "centre", "SITE_ID", "clinic code"])
@pytest.mark.parametrize("values", [[3, 7, 12], range(100_000, 900_000, 997)], ids=["of sites", "of patients"])
def test_a_draft_makes_no_input_of_a_hospital_number(name, values):
    frame = make_patients().assign(site=np.resize(["colon", "rectum"], 900), hospital=np.arange(900) % 2)
    frame.assign(**{name: np.random.default_rng(0).choice(values, 900)}).to_csv("example.csv", index=False)
    run(*DRAFT, "-p", "sites", "a,b,c", "-p", "independent_rows", "true")
    inputs = list(StudyFile.load(Path("study.yaml")).inputs)
    assert inputs == ["age", "weight", "smoker", "sex", "ward", "site", "hospital"]
