"""The study file, and a site's file against it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from consortium import make_patients, with_planted_row
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.sites.site_file import read_site_file
from fbhelpers.sites.study_file import StudyFile

ROLES = ["-p", "dataset", "all.csv", "-p", "target", "ill", "-p", "group", "sex"]
NORTH = with_planted_row(make_patients()).query("site == 'north'").drop(columns="site")


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


def check(*options):
    return run("site", "north.csv", "--study", "study.yaml", "--name", "north", "--check", *options)


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FBHELPERS_HOME", str(tmp_path / "home"))
    with_planted_row(make_patients()).to_csv("all.csv", index=False)
    NORTH.to_csv("north.csv", index=False)
    assert run("study", *ROLES, "-p", "client", "site").exit_code == 0
    return tmp_path / "study.yaml"


def test_a_draft_has_the_columns_and_the_common_levels_only(study):
    drafted = StudyFile.load(study)
    assert {name: (one.type, one.levels) for name, one in drafted.columns.items()} == {
        "age": ("number", ()),
        "weight": ("number", ()),
        "smoker": ("boolean", ()),
        "sex": ("category", ("F", "M")),
        "ward": ("category", ("general", "heart", "lung")),
    }
    assert (drafted.classes, drafted.positive, drafted.names) == (("no", "yes"), "yes", ["north", "south", "west"])
    assert (drafted.epsilon, drafted.trusted) == (1, 2)


def test_the_fingerprint_that_people_compare_has_160_bits(study):
    shown = re.search(r"fingerprint (\w+)", check().output)[1]
    assert len(shown) == 40
    assert StudyFile.load(study).fingerprint.startswith(shown)


def test_a_level_that_is_one_person_s_is_not_common(study):
    frame = make_patients().assign(patient=lambda frame: np.maximum(frame.index, 30))
    frame.loc[:30, "ward"] = "Zzyzx"
    frame.to_csv("all.csv", index=False)
    assert run("study", *ROLES, "-p", "client", "site", "-p", "person", "patient").exit_code == 0
    assert StudyFile.load(study).columns["ward"].levels == ("general", "heart", "lung")


def test_a_draft_from_one_site_s_example_takes_the_sites_and_levels_that_are_given(study, tmp_path):
    (tmp_path / "p.yaml").write_text(
        "dataset: north.csv\ntarget: ill\nsites: [a, b, c, d]\nepsilons: [0.5]\nrounds: 3\n"
        "categories: {ward: [heart, lung, general, eye]}\n"
    )
    assert "does not use 'rounds'" in run("study", "-f", "p.yaml").output
    drafted = StudyFile.load(study)
    assert (drafted.names, drafted.epsilon, drafted.trusted) == (["a", "b", "c", "d"], 0.5, 3)
    assert drafted.columns["ward"].levels == ("heart", "lung", "general", "eye")


def test_a_draft_says_which_levels_the_given_ones_leave_out():
    drafted = run("study", *ROLES, "-p", "sites", "a,b,c", "-p", "categories", "{ward: [heart, lung]}")
    assert "Take care: categories leaves out" in drafted.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "has no client column"),
        (["-p", "sites", "a"], "1 site is too few"),
        (["-p", "sites", "a,b"], "2 sites are too few.*set honest to 1, so that each adds the whole noise"),
        (["-p", "sites", "a,b,c", "-p", "honest", "3"], "3 sites are too few. If 3 share the noise, it takes 4"),
        (["-p", "sites", "a,b,A"], "differ by more than case"),
        (["-p", "client", "site", "-p", "epsilon", "none"], "needs an ε"),
        (["-p", "client", "site", "-p", "epsilom", "1"], "Did you mean 'epsilon'"),
    ],
)
def test_a_draft_that_is_refused_leaves_the_file_as_it_was(study, options, cause):
    before = study.read_text()
    result = run("study", *ROLES, *options)
    assert result.exit_code == 2
    assert pd.Series(result.output).str.contains(cause).all()
    assert study.read_text() == before


def test_two_sites_may_each_add_the_whole_noise(study):
    assert run("study", *ROLES, "-p", "sites", "a,b", "-p", "honest", "1").exit_code == 0
    assert StudyFile.load(study).against == "the coordinator and all other sites together"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_the_fingerprint_survives_an_editor(study, encoding):
    fingerprint = StudyFile.load(study).fingerprint
    lines = [line for line in study.read_text().splitlines() if not line.startswith(("#", "delta", "honest"))]
    text = "\r\n".join(lines).replace("'no', 'yes'", "no, yes").replace("epsilon: 1.0", "epsilon: 1")
    study.write_bytes(text.encode(encoding))
    assert StudyFile.load(study).fingerprint == fingerprint


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 2", "version: 3", "study format version 3"),
        ("format: fbhelpers study", "", "is not a study file"),
        ("epsilon: 1.0", "epsilom: 1", "no such field. Did you mean 'epsilon'"),
        ("epsilon: 1.0", "epsilon: -1", "must be a positive number"),
        ("epsilon: 1.0", "epsilon: 1\nepsilon: 5", "sets epsilon twice"),
        ("  west: null", "  west: null\n  west: null", "sets west twice"),
        ("{type: number}", "{type: numbr}", "columns.age.type"),
        ("positive: 'yes'", "positive: ja", "positive must be one of the classes"),
        ("levels: [F, M]", "levels: [F, f]", "lists a value twice"),
        ("  west: null\n", "", "2 sites are too few"),
    ],
)
def test_a_study_file_that_cannot_be_used(study, old, new, cause):
    study.write_text(study.read_text().replace(old, new, 1))
    with pytest.raises(fb.InputError, match=cause):
        StudyFile.load(study)


def test_keys_go_into_the_study_and_the_private_halves_stay(study, tmp_path):
    assert run("keys", "--name", "north", "--name", "south").exit_code == 0
    assert "no key yet for 'west', 'the coordinator'" in run("keys", "--study", study).output
    assert "no key yet" not in run("keys", "--name", "west", "--coordinator", "hub.test", "--study", study).output
    agreed = StudyFile.load(study)
    run("keys", "--name", "north", "--study", study)
    assert StudyFile.load(study).fingerprint == agreed.fingerprint
    assert agreed.sites["north"] == (tmp_path / "north.pub").read_text().rpartition(" ")[0]
    private = [path for path in tmp_path.rglob("*") if path.is_file() and b"PRIVATE KEY" in path.read_bytes()]
    assert [(path.is_relative_to(tmp_path / "home"), path.stat().st_mode & 0o77) for path in private] == [(True, 0)] * 4


def test_the_check_shows_what_would_leave_and_writes_down_only_how_the_file_is_written(tmp_path):
    before = set(tmp_path.rglob("*"))
    result = check()
    text = " ".join(result.output.split())
    assert result.exit_code == 0
    assert "It has 400 rows" in text
    assert "'ward' has a level that the schema does not list in 1 cell" in text
    assert "each class: 6 numbers, which are zeros for the other sites and 2 counts of all rows, with 10% of" in text
    assert "exact, which stays here {}, {}".format(*NORTH["ill"].value_counts()[["no", "yes"]]) in text
    assert "thresholds" not in text
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "north.csv.schema.yaml"}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (NORTH.rename(columns={"weight": "kg"}), "needs the columns 'weight'"),
        (NORTH.drop(columns="ill"), "needs the columns 'ill'"),
        (NORTH.replace({"sex": {"F": "2", "M": "1"}}), "Column 'sex' has '"),
        (NORTH.replace({"ward": {"lung": "pneumology"}}), "Column 'ward' has 'pneumology'"),
        (NORTH.replace({"sex": {"F": "w", "M": "h"}}).head(8), "Column 'sex' has '"),
        (NORTH.replace({"ill": {"yes": "1"}}), "Column 'ill' has '1' where the study has 'no', 'yes'"),
        (NORTH.assign(smoker=NORTH["smoker"] + 1), "Column 'smoker' has '2' where the study has '0', '1'"),
        (NORTH.assign(age="old"), "'age'"),
        (NORTH.assign(ill=None), "'ill' is empty in every row"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(rows, cause):
    rows.to_csv("north.csv", index=False)
    result = check()
    assert result.exit_code == 2
    assert cause in result.output


def test_a_site_s_own_options_give_the_rows_of_a_clean_file(study, tmp_path):
    agreed = StudyFile.load(study)
    clean = read_site_file(tmp_path / "north.csv", agreed, {}).rows
    own = NORTH.replace({"sex": {"F": 2, "M": 1}, "ill": {"yes": "ja", "no": "nein"}}).assign(
        weight=NORTH["weight"] * 4
    )
    own.rename(columns=str.upper).iloc[:, ::-1].assign(name="Ä").to_csv(
        "north.csv", index=False, sep=";", decimal=",", encoding="cp1252"
    )
    recode = "{sex: {1: M, 2: F}, ill: {ja: yes, nein: no}, weight: {times: 0.25}}"
    (tmp_path / "own.yaml").write_text(f"recode: {recode}\nencoding: cp1252\ndecimal: ','")
    assert check().exit_code == 2
    assert check("-f", "own.yaml").exit_code == 0
    rules = {"sex": {1: "M", 2: "F"}, "ill": {"ja": "yes", "nein": "no"}, "weight": {"times": 0.25}}
    read = read_site_file(tmp_path / "north.csv", agreed, {"recode": rules, "decimal": ","}).rows
    pd.testing.assert_frame_equal(read.frame, clean.frame)


def test_flags_and_codes_may_be_written_with_decimal_commas(study, tmp_path):
    coded = make_patients().assign(ward=lambda frame: frame["ward"].map({"heart": 1.0, "lung": 2.5}))
    coded = coded.assign(ill=(coded["ill"] == "yes") * 1.0, smoker=coded["smoker"] * 1.0)
    coded.to_csv("all.csv", index=False)
    coded.to_csv("commas.csv", index=False, sep=";", decimal=",")
    assert run("study", *ROLES, "-p", "client", "site", "-p", "types", "{ward: category}").exit_code == 0
    clean, commas = (read_site_file(tmp_path / name, StudyFile.load(study), {}) for name in ("all.csv", "commas.csv"))
    pd.testing.assert_frame_equal(commas.rows.frame, clean.rows.frame)
    assert set(commas.rows.frame["ward"].dropna()) == {1, 2.5}


def test_the_study_s_rules_apply_at_every_site_and_its_bands_after_a_site_s_own(study, tmp_path):
    recode = "{weight: [70, 85], ward: {heart: chest, lung: chest}, sex: {west: {F: M}}}"
    assert run("study", *ROLES, "-p", "client", "site", "-p", "recode", recode).exit_code == 0
    agreed = StudyFile.load(study)
    assert (set(agreed.recode), agreed.columns["weight"].cuts) == ({"ward"}, (70, 85))
    clean = read_site_file(tmp_path / "north.csv", agreed, {}).rows.frame
    assert (clean["ward"] == "chest").sum() == NORTH["ward"].isin(["heart", "lung"]).sum()
    assert (clean["weight"] == "under 70").sum() == (NORTH["weight"] < 70).sum()
    NORTH.assign(weight=NORTH["weight"] * 4).to_csv("north.csv", index=False)
    converted = read_site_file(tmp_path / "north.csv", agreed, {"recode": {"weight": {"times": 0.25}}}).rows.frame
    pd.testing.assert_frame_equal(converted, clean)


def test_other_units_are_refused_if_the_study_has_bounds():
    assert run("study", *ROLES, "-p", "client", "site", "-p", "bounds", "{weight: [30, 140]}").exit_code == 0
    assert "In 1 row, 'weight' lies outside" in check().output
    NORTH.assign(weight=NORTH["weight"] * 2.2).to_csv("north.csv", index=False)
    result = check()
    assert result.exit_code == 2
    assert "'weight' lies outside the study's bounds, 30 to 140" in result.output


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--name", "east", "--coordinator", "127.0.0.1:1", "--budget", 1], "Unknown site 'east'"),
        (["--name", "north", "--coordinator", "127.0.0.1:1"], "--budget EPSILON"),
        (["--name", "north", "--coordinator", "127.0.0.1:1", "--budget", "nan"], "--budget must be a finite"),
        (["--name", "north", "--coordinator", "127.0.0.1:1", "--budget", 0.5], "passes its budget of ε = 0.5"),
        (["--name", "north", "--coordinator", "127.0.0.1", "--budget", 1], "must be HOST:PORT"),
        (["--name", "north", "--coordinator", "127.0.0.1:1", "--budget", 1], "has no key for"),
        (["--name", "north", "--check", "-p", "target", "age"], "Unknown reading option 'target'"),
    ],
)
def test_the_site_command_refuses_before_it_connects(options, cause, tmp_path):
    result = run("site", "north.csv", "--study", "study.yaml", *options)
    assert result.exit_code == 2
    assert cause in result.output
    assert not (tmp_path / "home").exists()


def test_a_level_that_the_study_lacks_is_a_matter_for_the_coordinator():
    NORTH.replace({"ward": {"lung": "eye"}}).to_csv("north.csv", index=False)
    text = check().output
    assert ("ask the coordinator" in text, "missing" in text) == (True, False)


def test_one_stray_class_is_left_out_and_counted(study, tmp_path):
    NORTH.assign(ill=["died, J. Smith", *NORTH["ill"][1:]]).to_csv("north.csv", index=False)
    data = read_site_file(tmp_path / "north.csv", StudyFile.load(study), {})
    assert len(data.rows.targets) == 399
    assert "Smith" in " ".join(data.warnings)


def test_a_site_guesses_only_in_the_check_and_then_goes_by_what_it_wrote_down(study, tmp_path):
    frame = make_patients().assign(gravity=np.resize([1.02, 1.015, 1.03], 900), seen=pd.Timestamp("2022-03-01"))
    frame["seen"] += pd.to_timedelta(frame.index % 28, "D")
    frame.to_csv("all.csv", index=False)
    assert run("study", *ROLES, "-p", "client", "site").exit_code == 0
    agreed = StudyFile.load(study)
    north = frame[:400].rename(columns={"age": "Alter"})
    north.assign(gravity=north["gravity"].map("{:.3f}".format).str.replace(".", ",")).to_csv(
        "north.csv", index=False, sep=";", decimal=",", date_format="%d/%m/%Y"
    )
    take_part = ["site", "north.csv", "--study", study, "--name", "north", "--budget", 1]
    refusal = run(*take_part, "-p", "rename", "{Alter: age}").output
    assert ("'gravity' has numbers" in refusal, "'seen' has dates" in refusal, "--check" in refusal) == (True,) * 3

    assert check("-p", "rename", "{Alter: age}").exit_code == 0
    assert "give --coordinator" in run(*take_part).output
    written = fb.Schema.load("north.csv.schema.yaml")
    with Path("north.csv").open("a") as file:
        file.write("50;70.5;0;F;lung;north;no;1.02;03/25/2022\n")
    rows = read_site_file(tmp_path / "north.csv", agreed, {}, written).rows.frame
    for name in ("age", "weight", "gravity", "seen"):
        assert rows[name][:400].tolist() == frame[name][:400].tolist()
    assert rows.loc[400, ["weight", "gravity", "seen"]].isna().all()


def test_baseline_columns_are_carried_only_once_the_check_has_written_that_down(study, tmp_path):
    first = make_patients().assign(record=range(900))
    later = first[["record", "site", "ill"]]
    visits = pd.concat([first.assign(ill=None), later]).sort_values("record", kind="stable")
    visits.to_csv("all.csv", index=False)
    visits.query("site == 'north'").to_csv("north.csv", index=False)
    assert run("study", *ROLES, "-p", "client", "site", "-p", "person", "record").exit_code == 0
    agreed = StudyFile.load(study)
    with pytest.raises(fb.InputError, match=r"carried along.*--check"):
        read_site_file(tmp_path / "north.csv", agreed, {})
    assert check().exit_code == 0
    rows = read_site_file(tmp_path / "north.csv", agreed, {}, fb.Schema.load("north.csv.schema.yaml")).rows.frame
    assert rows["age"].tolist() == first["age"][:400].tolist()


def test_a_repeated_identifier_stops_a_draft_and_a_site():
    make_patients().assign(patient_id=np.arange(900) // 2).to_csv("all.csv", index=False)
    NORTH.assign(patient_id=np.arange(400) // 2).to_csv("north.csv", index=False)
    for result in (run("study", *ROLES, "-p", "client", "site"), check()):
        assert (result.exit_code, "person: patient_id" in result.output) == (2, True)
    assert check("-p", "independent_rows", "true").exit_code == check().exit_code == 0


def test_a_draft_lists_no_class_of_one_person_and_passes_on_the_missing_codes(study, tmp_path):
    frame = make_patients().assign(weight=lambda frame: frame["weight"].mask(frame.index % 9 == 0, 999))
    frame.assign(ill=["died, J. Smith", *frame["ill"][1:]]).to_csv("all.csv", index=False)
    result = run("study", *ROLES, "-p", "client", "site", "-p", "missing", "{weight: [999]}")
    assert ("Smith" in result.output, "Smith" in study.read_text()) == (True, False)
    assert read_site_file(frame, StudyFile.load(study), {}).rows.frame["weight"].isna().sum() == 100


def test_a_study_file_of_version_1_with_rules_keeps_its_fingerprint_and_its_meaning():
    """Release 4478b6d wrote this file, and gave this fingerprint."""
    agreed = StudyFile.load(Path(__file__).parents[1] / "formats/study-1-recode.yaml")
    assert agreed.short_fingerprint == "5c328a9e5f6fee4862c33ffc29bb0d42cd856e9a"
    data = read_site_file(NORTH, agreed, {})
    assert data.fingerprint[:16] == "54735e2126d9a6d5"
    assert (data.rows.frame["weight"] == "under 70").sum() == (NORTH["weight"] < 70).sum()
    assert (data.rows.frame["ward"] == "chest").sum() == NORTH["ward"].isin(["heart", "lung"]).sum()
