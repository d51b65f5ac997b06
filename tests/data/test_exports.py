"""Miniatures of NHANES, CDISC, Qualtrics and REDCap exports in cases/, and more of each kind."""

import warnings

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest
from exports import CASES, CLEAN, ROLES, as_written, kinds, load, warned
from samples import load_declared

import fbhelpers as fb
from fbhelpers.data.loading import column_names

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)


@pytest.fixture
def with_column(tmp_path):
    def saved(options=None, **columns):
        CLEAN.assign(**columns).to_csv(tmp_path / "data.csv", index=False)
        return load(tmp_path / "data.csv", **options or {})

    return saved


@pytest.mark.parametrize(("name", "clients"), [("one-lettered", 13), ("annexes", 24), ("dotted", 4)])
def test_a_site_s_code_is_never_read_as_a_number(name, clients):
    path = f"site-codes-as-numbers/{name}.csv"
    table = load(path)
    assert len(table.owners.names) == clients
    assert table.frame["site"].tolist() == as_written(path)["site"].tolist()


def test_nor_is_a_person_s(with_column):
    names = np.resize(["1.1", "1.10", "007", "7", "3", "3b", "1e3", "1000"], len(CLEAN))
    assert len(set(with_column({"person": "who"}, who=names).people)) == 8


@pytest.mark.parametrize("ending", ["dta", "xpt"])
def test_stata_and_sas_count_days_from_1960(ending):
    right = pd.read_csv(CASES / "sas-stata-dates/right.csv", parse_dates=["visit_date"])["visit_date"]
    assert load(f"sas-stata-dates/data.{ending}").frame["visit_date"].tolist() == right.tolist()


@pytest.mark.parametrize(
    ("ending", "name", "display", "per_day"),
    [
        ("dta", "seen", "%tdMon_DD,_CCYY", 1),
        ("dta", "seen", "%tcCCYY-NN-DD_HH:MM", 86_400_000),
        ("dta", "seen_date", None, 1),
        ("xpt", "seen", "WEEKDATX29", 1),
        ("xpt", "seen", "DATETIME18", 86_400),
        ("xpt", "seen_date", None, 1),
    ],
)
def test_their_dates_in_any_display_format(tmp_path, ending, name, display, per_day):
    days = RNG.integers(-3000, 23_000, len(CLEAN))
    write = pyreadstat.write_dta if ending == "dta" else pyreadstat.write_xport
    formats = {name: display} if display else None
    write(CLEAN.assign(**{name: days * float(per_day)}), tmp_path / f"data.{ending}", variable_format=formats)
    expected = pd.Timestamp("1960-01-01") + pd.to_timedelta(days, "D")
    assert load(tmp_path / f"data.{ending}").frame[name].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("name", "column", "stray"), [("typo", "weight", "85K"), ("one-zero", "glucose", None), ("flags", "glucose", "H'")]
)
def test_a_stray_cell_does_not_retype_a_column(name, column, stray):
    path = f"stray-cell-retypes/{name}.csv"
    table = load(path)
    np.testing.assert_array_equal(table.frame[column], pd.to_numeric(as_written(path)[column], errors="coerce"))
    assert warned(table, column, stray) if stray else table.account.warnings == []


@pytest.mark.parametrize(
    ("usual", "stray", "kind"),
    [
        (RNG.integers(1, 6, 120), "x", "number"),
        (RNG.integers(60, 99, 120), "O85", "number"),
        (RNG.choice(["TRUE", "FALSE"], 120), "maybe", "boolean"),
        (RNG.choice(["10115", "80331", "20095"], 120), "02139", "category"),
        (RNG.choice(["1.020", "1.015", "1.030"], 120), "1,02", "number"),
    ],
)
def test_other_stray_cells(with_column, usual, stray, kind):
    table = with_column(v=[stray, *usual[1:]])
    assert kinds(table)["v"] == kind
    convert = {"number": float, "boolean": "TRUE".__eq__, "category": str}[kind]
    assert table.frame["v"][1:].tolist() == list(map(convert, usual[1:]))


def test_a_folder_s_files_are_all_read_or_named(tmp_path):
    assert load("folder-skips-file/sites", client=None).owners.names == ("east", "north", "west")
    for name in ("a.csv", "b.csv", "c.ods", "README.txt"):
        CLEAN.drop(columns="site").to_csv(tmp_path / name, index=False)
    table = load(tmp_path, client=None)
    assert table.owners.names == ("a", "b")
    assert warned(table, "'c.ods'", "'README.txt'", "not read")


def test_a_workbook_s_number_and_the_same_text_are_one_label():
    levels = load("excel-fraction-labels/data.xlsx").frame["ph"].cat.categories
    assert list(levels) == ["5.5", "6.5", "7", "not done"]


def test_ticked_boxes_are_no_decimals(with_column):
    table = load("ticked-boxes-as-decimals/data.csv")
    assert table.frame["race"].tolist() == as_written("ticked-boxes-as-decimals/data.csv")["race"].tolist()
    assert warned(table, "'race'", "ticked")
    assert load("ticked-boxes-as-decimals/data.csv", decimal={"race": ","}).frame["race"].max() == 5
    assert kinds(with_column(v=np.resize(["1", "2", "3", "1,2,3"], len(CLEAN))))["v"] == "category"
    assert kinds(with_column(v=np.resize(["1,5", "7,25", "3,1"], len(CLEAN))))["v"] == "number"


def test_codes_and_identifiers_are_known_by_name():
    table = load("codes-by-name/data.csv")
    assert kinds(table) == {"sex": "category", "age": "number", "hospitalid": "category", "icd9_code": "category"}
    assert table.frame["icd9_code"].tolist() == as_written("codes-by-name/data.csv")["icd9_code"].tolist()
    assert warned(table, "'SEQN'", "person")


def test_a_survey_s_rows_of_questions_are_left_out(tmp_path):
    path = CASES / "survey-header-rows/data.csv"
    for table in (load(path), load_declared(path, **ROLES)):
        assert (len(table), table.classes.names, len(table.owners.names)) == (80, ("no", "yes"), 3)
        assert [entry.lines for entry in table.account.dropped_rows] == [[2, 3]]
    as_written(path).drop(index=1).drop(columns=["age", "q1"]).to_csv(tmp_path / "words.csv", index=False)
    assert len(load(tmp_path / "words.csv")) == 80


def test_a_first_row_of_bounds_is_data():
    assert len(load("first-row-dropped/new.csv", target=None, client=None, group=None, types={"crp": "number"})) == 6


def test_files_with_the_same_value_labels_agree():
    values = load("labels-per-file/sites", client=None).frame["often"]
    assert set(values) == {"never", "2", "sometimes", "4", "always"}


def test_only_rare_codes_beside_a_scale_are_questioned():
    table = load("survey-codes/data.csv")
    assert not warned(table, "'origin'")
    assert warned(table, "'schooling'", "7, 9")


def test_a_nameless_column_of_stray_cells_is_no_input():
    assert list(kinds(load("unnamed-column/data.csv"))) == ["sex", "age"]


@pytest.mark.parametrize("types", [None, {"admit_date": "date"}])
def test_compact_dates_and_times_of_day(types):
    table = load("compact-dates-and-times/data.csv", types=types)
    text = as_written("compact-dates-and-times/data.csv")
    assert table.frame["admit_date"].tolist() == pd.to_datetime(text["admit_date"], format="%Y%m%d").tolist()
    np.testing.assert_allclose(table.frame["arrival"], pd.to_timedelta(text["arrival"] + ":00") / pd.Timedelta("1h"))
    assert table.account.warnings == []


def test_a_target_whose_blanks_mean_no():
    with pytest.raises(fb.InputError, match=r'blank in \d+ rows.*recode=\{"ill": \{"": "N"\}\}'):
        load("blank-means-no/data.xpt")
    written = pyreadstat.read_xport(CASES / "blank-means-no/data.xpt")[0]["ill"]
    table = load("blank-means-no/data.xpt", recode={"ill": {"": "N"}})
    assert table.frame["ill"].tolist() == written.replace("", "N").tolist()


def test_a_sheet_for_each_site():
    path = CASES / "sheet-per-site/data.xlsx"
    with pytest.raises(fb.InputError, match=r"each as a client with sheet=\['east', 'north', 'west'\]"):
        fb.load(path, target="ill")
    options = fb.Parameters.of({"sheet": "[east, north, west]", "target": "ill"}).reading
    table = fb.load(path, **options)
    sizes = {name: len(sheet) for name, sheet in pd.read_excel(path, sheet_name=None).items()}
    assert dict(zip(table.owners.names, table.owners.counts, strict=True)) == sizes
    assert fb.load(path, schema=table.schema, sheet=list(sizes)).frame.equals(table.frame)


def test_hidden_rows_are_asked_about(tmp_path):
    path = tmp_path / "data.xlsx"
    with pd.ExcelWriter(path) as writer:
        pd.DataFrame({"About": ["a note"]}).to_excel(writer, sheet_name="first", index=False)
        CLEAN.to_excel(writer, sheet_name="visits", index=False)
    book = openpyxl.load_workbook(path)
    for line in (3, 4, 500):
        book["visits"].row_dimensions[line].hidden = True
    book.save(path)
    with pytest.raises(fb.InputError, match=r"2 hidden rows \(lines 3, 4\).*hidden_rows"):
        load(path)
    assert load(path, hidden_rows="include").frame["age"].tolist() == CLEAN["age"].tolist()
    assert (
        load_declared(path, **ROLES, hidden_rows="exclude").frame["age"].tolist() == CLEAN["age"].drop([1, 2]).tolist()
    )


@pytest.mark.parametrize("title", ["README", "Sheet1"])
def test_a_sheet_about_the_data_is_passed_over_before_there_is_a_target(tmp_path, title):
    about = {"variable": ["age", "sex"], "meaning": ["years", "F or M"]} if title == "README" else {"About": ["a", "b"]}
    with pd.ExcelWriter(tmp_path / "data.xlsx") as writer:
        pd.DataFrame(about).to_excel(writer, sheet_name=title, index=False)
        CLEAN.to_excel(writer, sheet_name="visits", index=False)
    assert column_names(tmp_path / "data.xlsx") == list(CLEAN)
    assert len(fb.load(tmp_path / "data.xlsx")) == len(CLEAN)


def test_merged_cells_do_not_depend_on_calamine_s_default():
    with warnings.catch_warnings(action="error", category=DeprecationWarning):
        assert load("merged-cells/client.xlsx").frame["site"].notna().all()


def test_one_column_can_be_renamed(tmp_path):
    CLEAN.rename(columns={"ill": "Krank", "age": "Alter"}).to_csv(tmp_path / "data.csv", index=False)
    assert load(tmp_path / "data.csv", rename={"krank": "ill", "Alter": "age"}).frame.equals(load(CLEAN).frame)
    with pytest.raises(fb.InputError, match="Did you mean 'Alter'"):
        load(tmp_path / "data.csv", rename={"Krank": "ill", "Altr": "age"})
