"""Made-up files in cases/, each a miniature of something found in published ones, and more of each kind."""

import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from exports import CASES, CLEAN, ROLES, as_written, kinds, load, warned
from samples import make_visits
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def with_column(tmp_path):
    def saved(encoding_used="utf-8", options=None, **columns):
        CLEAN.assign(**columns).to_csv(tmp_path / "data.csv", index=False, encoding=encoding_used)
        return load(tmp_path / "data.csv", **options or {})

    return saved


def test_a_site_s_own_codes_are_questioned_and_recode_aligns_them():
    table = load("sites-code-differently/sites", client=None)
    assert warned(table, "'west'", "'ill'", "recode") and warned(table, "'west'", "'sex'", "recode")
    rules = {"ill": {"1": "yes", "0": "no"}, "sex": {"west": {"1": "M", "2": "F"}}}
    table = load("sites-code-differently/sites", client=None, recode=rules)
    assert (table.classes.names, table.groups.names, table.account.warnings) == (("no", "yes"), ("F", "M"), [])


def test_a_site_in_other_units_is_questioned_and_recode_converts_it(with_column):
    kilograms = np.random.default_rng(0).normal(75, 12, len(CLEAN)).round(1)
    weight = np.where(CLEAN["site"] == "west", kilograms * 2.2, kilograms)
    assert warned(with_column(weight=weight), "'weight'", "units at 'west'", "recode")
    assert with_column(weight=kilograms).account.warnings == []
    table = with_column(weight=weight, options={"recode": {"weight": {"west": {"times": 1 / 2.2}}}})
    np.testing.assert_allclose(table.frame["weight"], kilograms)
    assert table.account.warnings == []


def test_codes_for_missing_values_are_questioned_and_inspect_shows_ranges():
    table = load("sentinel-codes/data.csv")
    assert warned(table, "'bmi'", "999", "missing") and warned(table, "'ill'", "-9", "missing")
    assert table.positive == "1"
    lowest = pd.read_csv(CASES / "sentinel-codes/data.csv")["bmi"].min()
    shown = CliRunner().invoke(app, ["inspect", str(CASES / "sentinel-codes/data.csv"), "--target", "ill"]).stdout
    assert f"{lowest:g} to 999" in shown
    assert re.search(r"sex .* [FM] \(\d+\), [FM] \(\d+\)", shown)
    mended = load("sentinel-codes/data.csv", missing=[999, -9])
    assert (mended.classes.names, mended.frame["bmi"].max() < 60, mended.account.warnings) == (("0", "1"), True, [])


def test_inspect_says_where_clients_disagree():
    shown = CliRunner().invoke(app, ["inspect", str(CASES / "sites-code-differently/sites"), "--target", "ill"]).stdout
    assert "Column 'ill' may be coded differently at 'west'" in shown.split("Where clients disagree")[1]


@pytest.mark.parametrize(
    ("name", "words"), [("below-limit", ["<2.5"]), ("below-limit-240", ["<2.5"]), ("gap-words", ["UNK", ".a"])]
)
def test_a_lab_value_with_many_words_stays_a_number(name, words):
    path = f"numbers-become-categories/{name}.csv"
    table = load(path)
    np.testing.assert_array_equal(table.frame["crp"], pd.to_numeric(as_written(path)["crp"], errors="coerce"))
    assert warned(table, "'crp'", *words)


def test_naming_a_code_leaves_question_marks_missing():
    path = "numbers-become-categories/question-marks.csv"
    table = load(path, missing=[999])
    assert table.frame["crp"].isna().tolist() == as_written(path)["crp"].isin(["?", "999"]).tolist()
    assert kinds(table)["crp"] == "number"


@pytest.mark.parametrize(("name", "column"), [("few", "patient_id"), ("subject", "subject")])
def test_a_repeating_identifier_is_no_input(name, column):
    table = load(f"person-id-kept/{name}.csv")
    assert column not in kinds(table)
    assert warned(table, column, "ε protects one row", "person")
    assert not load(f"person-id-kept/{name}.csv", person=column).account.warnings


def test_no_first_name_reaches_the_model(tmp_path):
    fb.train(fb.federate(load("names-in-model/data.csv")), rounds=1).predictor.save(tmp_path / "model.json")
    text = (tmp_path / "model.json").read_text()
    assert not [name for name in as_written("names-in-model/data.csv")["first_name"] if name in text]


def test_births_lie_in_the_past():
    years = as_written("birth-years/data.csv")["dob"].str[-2:].astype(int)
    assert years.between(45, 68).any()
    born = load("birth-years/data.csv").frame["dob"].dt.year
    assert (born[years > 40] == 1900 + years[years > 40]).all()


def test_a_blood_pressure_is_two_numbers_and_a_sas_date_a_date():
    path = "measurements-as-identifiers/data.csv"
    table = load(path)
    text = as_written(path)
    both = text["bp"].str.split("/", expand=True).astype(int).to_numpy()
    np.testing.assert_array_equal(table.frame[["bp (first)", "bp (second)"]], both)
    assert table.frame["admitted"].tolist() == pd.to_datetime(text["admitted"], format="%d%b%Y").tolist()


def test_a_group_column_of_codes_is_a_category():
    assert kinds(load("integer-coded-categories/data.csv", group="race", client=None))["race"] == "category"


@pytest.mark.parametrize(("name", "positive"), [("data", "positive"), ("checkbox", "Checked")])
def test_the_positive_class_goes_by_its_meaning(name, positive):
    assert load(f"positive-class/{name}.csv").positive == positive


@pytest.mark.parametrize(("name", "column"), [("client", "site"), ("group", "sex")])
def test_a_merged_block_fills_its_rows(name, column):
    cells = pd.read_excel(CASES / f"merged-cells/{name}.xlsx", engine="openpyxl")[column]
    assert cells.isna().any()
    assert load(f"merged-cells/{name}.xlsx").frame[column].tolist() == cells.ffill().tolist()


def test_baseline_columns_are_carried_along_a_person_s_rows():
    path = "redcap-events/data.csv"
    assert warned(load(path), "'sex', 'age', 'score'", "filled only in rows", "person")
    baseline = pd.read_csv(CASES / path).groupby("record_id")["age"].first()
    frame = load(path, person="record_id").frame
    assert frame["age"].tolist() == baseline[frame["record_id"].astype(int)].tolist()


def test_row_names_beside_a_last_column_with_gaps():
    expected = pd.read_csv(CASES / "r-row-names/data.tsv", sep="\t")
    frame = load("r-row-names/data.tsv").frame
    assert (frame["age"].tolist(), frame["note"].isna().sum()) == (
        expected["age"].tolist(),
        expected["note"].isna().sum(),
    )


def test_many_numbers_as_groups_or_classes_are_told_how_to_make_bands(with_column):
    assert warned(load("age-as-group/data.csv", group="age", client=None), "65 numbers", "recode", "{'age': [")
    assert warned(load("age-as-group/data.csv", target="age"), "looks like a quantity", "recode")
    with pytest.raises(fb.InputError, match=r"looks continuous.*recode"):
        with_column(ill=np.arange(len(CLEAN)) % 77)


def test_two_labels_are_dealt_one_each():
    held = fb.federate(load("non-iid-is-iid/data.csv", client=None), "non-iid-100", clients=4).counts("group")
    assert (held > 0).sum(axis=1).tolist() == [1] * 4


def test_a_group_column_with_one_value_is_said_to_have_one():
    with pytest.raises(fb.InputError, match="'sex' has only one value"):
        fb.train(fb.federate(load("one-group-message/data.csv")), thresholds=True)


def test_a_file_that_is_not_found_names_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(fb.InputError, match=f"{re.escape(str(tmp_path))}.*--cwd"):
        fb.load("data.csv", **ROLES)


def test_money_is_no_date_whatever_its_name(with_column):
    money = np.random.default_rng(0).integers(30_000, 48_000, len(CLEAN))
    assert with_column(income_year_to_date=money).frame["income_year_to_date"].tolist() == money.tolist()


def test_text_that_is_not_unicode_is_questioned(with_column):
    words = CLEAN["sex"].map({"F": "женский", "M": "мужской"})
    assert warned(with_column("cp1251", sex=words), "женский".encode("cp1251").decode("cp1252"), "encoding")
    table = with_column("cp1251", {"encoding": "windows-1251"}, sex=words)
    assert (table.groups.names, table.account.warnings) == (("женский", "мужской"), [])


@pytest.mark.parametrize("name", ["data.dta", "data.arff"])
def test_stata_and_arff_give_the_clean_table(name):
    pd.testing.assert_frame_equal(load(f"statistics-formats/{name}").frame, load(CLEAN).frame, check_dtype=False)


@pytest.mark.parametrize("ending", ["sav", "zsav", "dta"])
def test_value_labels_and_declared_missing_values(tmp_path, ending):
    absent = CLEAN.index < 7
    coded = CLEAN.assign(sex=CLEAN["sex"].map({"F": 1, "M": 2}), ill=CLEAN["ill"].map({"no": 0, "yes": 1}))
    labels = {"variable_value_labels": {"sex": {1: "F", 2: "M"}, "ill": {0: "no", 1: "yes"}}}
    path = tmp_path / f"data.{ending}"
    if ending == "dta":
        coded["age"] = coded["age"].astype(object).mask(absent, "a")
        pyreadstat.write_dta(coded, path, missing_user_values={"age": ["a"]}, **labels)
    else:
        coded["age"] = coded["age"].mask(absent, 999)
        pyreadstat.write_sav(coded, path, missing_ranges={"age": [999]}, compress=ending == "zsav", **labels)
    expected = load(CLEAN.assign(age=CLEAN["age"].mask(absent)))
    pd.testing.assert_frame_equal(load(path).frame, expected.frame, check_dtype=False)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(fb.InputError, match="damaged or cut short"):
        load(path)


def test_a_sas_transport_file(tmp_path):
    pyreadstat.write_xport(CLEAN, tmp_path / "data.xpt")
    pd.testing.assert_frame_equal(load(tmp_path / "data.xpt").frame, load(CLEAN).frame, check_dtype=False)


def test_a_dropped_column_that_keeps_its_role_is_said_to_be_left_out():
    text = fb.load(make_visits(), target="readmitted", group="sex", drop="sex").summary()
    assert "Left out column 'sex' as an input. It stays the group column." in text
