"""Drafting a schema, editing it, and reading under it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from exports import CASES
from samples import load_declared, make_visits, needs
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VISITS = make_visits(300)
ROLES = {"target": "readmitted", "group": "sex", "client": "hospital"}
ODD = {"readmitted": "died, J. Smith 3 May", "ward": "Zzyzx", "hospital": "St Quux", "sex": "Xyzzy", "hiv": 1}
WITH_ODD = pd.concat([VISITS.assign(hiv=0), VISITS[:1].assign(**ODD)], ignore_index=True)


def values(frame):
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("measurements-as-identifiers/data.csv", {}),
        ("birth-years/data.csv", {}),
        ("redcap-events/data.csv", {"person": "record_id"}),
        ("r-row-names/data.tsv", {"drop": "note"}),
        ("merged-cells/group.xlsx", {}),
        ("statistics-formats/data.dta", {}),
        ("statistics-formats/data.arff", {}),
        ("sas-stata-dates/data.xpt", {}),
        ("compact-dates-and-times/data.csv", {}),
        ("excel-fraction-labels/data.xlsx", {}),
        ("one-new-row/data.csv", {}),
        ("sentinel-codes/data.csv", {"missing": [999, -9]}),
        ("age-as-group/data.csv", {"recode": {"age": [40, 65]}, "group": "age", "client": None}),
        ("recode-at-prediction/west-in-pounds.csv", {"recode": {"weight": {"west": {"times": 0.4536}}}}),
        ("labels-per-file/sites", {"client": None}),
        ("sites-code-differently/sites", {"client": None, "recode": {"ill": {1: "yes", 0: "no"}}}),
    ],
)
def test_a_saved_draft_reads_its_file_as_drafting_did(tmp_path, name, options):
    drafted = fb.load(CASES / name, **{"target": "ill", "group": "sex", "client": "site"} | options)
    drafted.schema.save(tmp_path / "schema.yaml")
    assert fb.Schema.load(tmp_path / "schema.yaml") == drafted.schema
    declared = fb.load(CASES / name, schema=tmp_path / "schema.yaml")
    assert values(declared.frame) == values(drafted.frame)
    assert (declared.inputs, declared.positive) == (drafted.inputs, drafted.positive)


def test_the_file_of_version_1_opens():
    rows = pd.DataFrame(
        {"Alter": ["61", "999"], "weight": ["154,0 lb", "22 lb"], "sex": [1, 2], "seen": ["02/03/2022", None]}
    )
    schema = Path(__file__).parents[1] / "formats/schema-1.yaml"
    table = fb.load(rows.assign(ill=["yes", "no"], ward=["HEART", "eye"]), schema=schema)
    assert values(table.frame) == {
        "age": [61, None],
        "weight": pytest.approx([69.8544, 9.9792]),
        "sex": ["M", "F"],
        "ward": ["heart", "other"],
        "seen": [pd.Timestamp("2022-03-02"), None],
        "ill": ["yes", "no"],
    }


def test_cells_that_do_not_fit_are_counted_for_the_owner_and_not_quoted_in_reports():
    rows = WITH_ODD.astype({"age": object}).assign(readmitted=WITH_ODD["readmitted"].shift(-1, fill_value="no"))
    rows.loc[[3, 4], "age"] = "old"
    table = fb.load(rows, schema=fb.load(VISITS, **ROLES).schema)
    assert table.account.unfit == {"age": 2, "sex": 1, "ward": 1, "hospital": 1, "readmitted": 1}
    assert table.frame.loc[300, ["sex", "ward", "hospital"]].tolist() == ["other"] * 3
    assert (len(table), table.frame["age"].isna().sum(), "hiv" in table.frame) == (300, 2, False)
    assert "Zzyzx" in " ".join(table.account.warnings)
    assert not [word for word in ("Zzyzx", "Smith", "'old'") if word in " ".join(table.account.shared_warnings)]


def test_an_unlisted_level_joins_a_listed_other():
    rows = VISITS.assign(ward=VISITS["ward"].fillna("Other"))
    table = fb.load(rows[:1].assign(ward="East"), schema=fb.load(rows, **ROLES).schema)
    assert table.frame["ward"].tolist() == ["Other"]


def test_one_person_leaves_no_trace_in_a_draft_but_is_named_on_the_terminal(tmp_path):
    table = fb.load(WITH_ODD, **ROLES)
    assert str(table.schema) == str(fb.load(VISITS.assign(hiv=0), **ROLES).schema)
    assert (table.positive, len(table)) == ("yes", 301)
    with pytest.warns(UserWarning) as said:
        table.schema.save(tmp_path / "schema.yaml")
    for text in (" ".join(str(warning.message) for warning in said), table.summary().split("Too rare")[1]):
        assert [word for word in ("Smith", "Zzyzx", "Quux", "Xyzzy", "'hiv'") if word not in text] == []


@pytest.mark.parametrize("options", [{"person": "patient_id"}, {}, {"drop": "patient_id"}])
@pytest.mark.parametrize(("people", "is_listed"), [(9, False), (10, True)])
def test_a_level_counts_by_people_and_not_by_rows(people, is_listed, options):
    who = np.where(VISITS.index < 40, VISITS.index % people, VISITS.index)
    rows = VISITS.assign(patient_id=who, ward=VISITS["ward"].mask(VISITS.index < 40, "Zzyzx"))
    rows["readmitted"] = rows["readmitted"].mask(VISITS.index < 40, "Smith")
    text = str(fb.load(rows, **ROLES, **options).schema)
    assert ("Zzyzx" in text, "Smith" in text) == (is_listed, is_listed)


def test_a_draft_has_only_the_bounds_that_the_user_gave():
    columns = fb.load(VISITS, **ROLES, bounds={"age": (0, 110)}).schema.columns
    assert {name: column.bounds for name, column in columns.items() if column.bounds} == {"age": (0, 110)}


def test_a_rare_level_s_value_label_is_not_listed(tmp_path):
    rows = VISITS[["age", "readmitted"]].assign(ward=[3, *np.resize([1, 2], 299)])
    labels = {"ward": {1: "heart", 2: "lung", 3: "Zzyzx"}}
    pyreadstat.write_sav(rows, tmp_path / "data.sav", variable_value_labels=labels)
    schema = fb.load(tmp_path / "data.sav", target="readmitted").schema
    assert "Zzyzx" not in str(schema)
    assert fb.load(rows, schema=schema).frame["ward"][:3].tolist() == ["other", "heart", "lung"]


def test_options_edit_a_declared_schema():
    schema = fb.load(VISITS, **ROLES).schema
    options = {"target": "smoker", "group": ["ward"], "drop": ["cost", "ward"], "bounds": {"AGE": (0, 99)}}
    table = fb.load(VISITS, schema=schema, recode={"bmi": [25]}, **options)
    drafted = fb.load(VISITS, **ROLES | options, recode={"bmi": [25]})
    assert (table.declared, table.inputs, table.classes.names) == (True, drafted.inputs, ("False", "True"))
    assert values(table.frame) == values(drafted.frame)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("version: 1", "version: 2", "schema format version 2"),
        ("format: fbhelpers schema", "", "not a schema file"),
        ("target:", "tagret:", "Did you mean 'target'"),
        ("{type: number}", "{type: numbr}", "columns.age.type"),
        ("{type: number}", "{type: number, bounds: [9, 1]}", "columns.age: bounds"),
        ("{type: number}", "{type: number, levels: [a]}", "only a category has levels"),
        ("[Female, Male]", "[Female, female]", "lists a value twice"),
        ("  cost:", "  age:", "sets age twice"),
        ("positive: 'yes'", "positive: ja", "one of the classes"),
        ("['no', 'yes']", "['yes']", "at least two classes"),
        ("client: hospital", "client: age", "must be a category"),
        ("  cost:", "  price:", "needs the columns 'price'.*rename"),
        ("columns:", "file: {decimal: x}\ncolumns:", "decimal mark"),
        ("columns:", "file: {missing: {aeg: [9]}}\ncolumns:", "Did you mean 'age'"),
        ("columns:", "file: {seperator: ','}\ncolumns:", "Did you mean 'separator'"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, old, new, cause):
    text = str(fb.load(VISITS, **ROLES).schema)
    assert old in text
    (tmp_path / "schema.yaml").write_text(text.replace(old, new, 1))
    with pytest.raises(fb.InputError, match=cause):
        fb.load(VISITS, schema=tmp_path / "schema.yaml")


def test_a_schema_as_an_editor_leaves_it(tmp_path):
    schema = fb.load(VISITS, **ROLES).schema
    text = str(schema).replace("'no', 'yes'", "no, yes").replace("[sex]", "sex").replace("\n", "\r\n")
    (tmp_path / "schema.yaml").write_bytes(f"{text}person:\r\n".encode("utf-16"))
    assert fb.Schema.load(tmp_path / "schema.yaml") == schema


def test_a_file_of_another_kind_is_read_where_its_cells_leave_no_doubt(tmp_path):
    VISITS.to_csv(tmp_path / "a.csv", index=False)
    schema = fb.load(tmp_path / "a.csv", **ROLES).schema
    rows = VISITS.assign(
        cost=["1.234", "2,5", *VISITS["cost"][2:].astype(str)], date=["01/02/2024", "25/02/2024"] * 150
    )
    rows.iloc[:, ::-1].to_csv(tmp_path / "b.csv", sep=";", decimal=",", index=False)
    table = fb.load(tmp_path / "b.csv", schema=schema)
    assert values(table.frame[["cost", "date"]][:2]) == {
        "cost": [None, 2.5],
        "date": [None, pd.Timestamp("2024-02-25")],
    }
    assert table.frame["bmi"].equals(VISITS["bmi"])
    told = fb.load(tmp_path / "b.csv", schema=schema, decimal=",", dayfirst=True).frame
    assert (told["cost"][0], told["date"][0]) == (1234, pd.Timestamp("2024-02-01"))


def test_one_row_loads_but_cannot_be_trained_on():
    table = fb.load(VISITS[:1], schema=fb.load(VISITS, **ROLES).schema)
    assert values(table.frame) == values(VISITS[:1])
    with pytest.raises(fb.InputError, match="two classes"):
        fb.federate(table)


def test_new_rows_need_no_target():
    with pytest.warns(UserWarning, match="lacks 'readmitted'"):
        table = fb.load(VISITS.drop(columns="readmitted"), schema=fb.load(VISITS, **ROLES).schema)
    assert (table.target, values(table.frame)) == (None, values(VISITS.drop(columns="readmitted")))


def test_inspect_saves_a_schema_that_a_parameter_file_declares(tmp_path):
    WITH_ODD.to_csv(tmp_path / "visits.csv", index=False)
    command = ["inspect", str(tmp_path / "visits.csv"), "--target", "readmitted", "--save", str(tmp_path / "s.yaml")]
    result = CliRunner().invoke(app, command)
    assert (result.exit_code, "Smith" in result.output, "Smith" in (tmp_path / "s.yaml").read_text()) == (
        0,
        True,
        False,
    )
    assert CliRunner().invoke(app, command).exit_code == 2
    (tmp_path / "study.yaml").write_text("dataset: visits.csv\nschema: s.yaml")
    assert "visits.csv: 300 rows" in CliRunner().invoke(app, ["inspect", "-f", str(tmp_path / "study.yaml")]).output


@pytest.mark.parametrize("options", [{}, {"drop": "patient_id"}])
def test_a_repeated_identifier_stops_a_release_until_the_schema_settles_it(options):
    rows = VISITS.assign(patient_id=VISITS.index // 2)
    schema = fb.load(rows, **ROLES, **options).schema
    with pytest.raises(fb.InputError, match=r"'patient_id' repeats.*person: patient_id.*independent_rows: true"):
        fb.release(fb.load(rows, schema=schema))
    assert fb.release(fb.load(rows, schema=schema, person="patient_id")).privacy["guarantee"] == "person"
    assert fb.release(load_declared(rows, **ROLES, independent_rows=True)).privacy["guarantee"] == "record"


@needs("diabetes")
@pytest.mark.slow
def test_diabetes_names_its_patients():
    table = fb.load("diabetes")
    assert (table.schema.person, len(table) - len(table.first_rows)) == ("patient_nbr", 30_248)


def test_a_workbook_s_text_is_not_taken_for_a_fraction_unless_the_schema_says_so(tmp_path):
    VISITS.to_excel(tmp_path / "a.xlsx", index=False)
    VISITS.assign(cost="20.660").to_excel(tmp_path / "b.xlsx", index=False)
    schema = fb.load(tmp_path / "a.xlsx", **ROLES).schema
    assert fb.load(tmp_path / "b.xlsx", schema=schema).account.unfit == {"cost": 300}
    assert set(fb.load(tmp_path / "b.xlsx", schema=schema, decimal=",").frame["cost"]) == {20_660}
