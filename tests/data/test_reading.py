"""Files as people save them give the same table as a clean one."""

import csv
import gzip
import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_visits

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VISITS = make_visits()
CLEAN = VISITS.to_csv(index=False)
LINES = CLEAN.splitlines(keepends=True)
ROLES = {"target": "readmitted", "group": "sex", "client": "hospital"}
EXPECTED = VISITS.astype({"sex": "category", "ward": "category", "hospital": "category", "readmitted": "category"})


@pytest.fixture
def read(tmp_path):
    def load(content, name="visits.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return fb.load(tmp_path / name, **ROLES | options)

    return load


@pytest.fixture
def column(read):
    """Loads these cells as the column v of a file, and returns them as read, with the table's account."""

    def load(cells, sep=";", **options):
        frame = pd.DataFrame({"v": cells * 4, "w": range(4 * len(cells)), "y": ["a", "b"] * 2 * len(cells)})
        table = read(
            frame.to_csv(index=False, sep=sep),
            **{"target": "y", "group": None, "client": None} | options | {"bounds": {"w": (0, 9)}},
        )
        return [None if pd.isna(value) else value for value in table.frame["v"][: len(cells)]], table.account

    return load


def written(**changes):
    how = {name: changes.pop(name) for name in list(changes) if name not in VISITS}
    return VISITS.assign(**changes).to_csv(**{"index": False} | how)


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


def workbook(**sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, index=False, startrow=2, startcol=1)
    return buffer.getvalue()


def assert_clean(table):
    pd.testing.assert_frame_equal(table.frame.rename(columns=str.lower), EXPECTED, check_index_type=False)


COSTS = VISITS["cost"].map("{:,.2f}".format)
SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": written(sep=";", decimal=","),
    "tabs": written(sep="\t"),
    "bars": written(sep="|"),
    "spaces": written(sep=" ", na_rep="?"),
    "spaces and decimal commas": written(sep=" ", na_rep="?", decimal=","),
    "aligned with spaces": written(sep=" ", na_rep="NA").replace(" ", "   "),
    "a space after each comma": written(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "a byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": written(sep="\t").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "blank rows": "\n" + "".join(LINES[:5]) + "\n  \n,,,,,,,,\n" + "".join(LINES[5:]) + "\n\n",
    "a title": "Visits, by ward\nTarget:,readmitted\n\n" + CLEAN,
    "a padded title": "Visits,,,,,,,,\n" + CLEAN,
    "a footer": CLEAN + "Exported on Monday\n",
    "totals": CLEAN + "Total,99999,,,,,,,\n",
    "units": "".join([LINES[0], "years,EUR,,,,,,,\n", *LINES[1:]]),
    "the header again": "".join([*LINES[:50], LINES[0], *LINES[50:]]),
    "a saved index": written(index=True),
    "an index saved twice": pd.read_csv(io.StringIO(written(index=True))).to_csv(),
    "R's row names": written(index=True, index_label=False),
    "a trailing separator": CLEAN.replace("\n", ",\n"),
    "a repeated column": pd.concat([VISITS, VISITS["age"]], axis=1).to_csv(index=False),
    "padding and case in names": LINES[0].upper().replace(",", " , ") + "".join(LINES[1:]),
    "padding and case in labels": written(
        sex=VISITS["sex"].mask(VISITS.index % 7 == 0, " " + VISITS["sex"].str.upper() + " ")
    ),
    "thousands commas": written(cost=COSTS),
    "thousands points": written(cost=COSTS.str.translate(str.maketrans(",.", ".,")), sep=";", decimal=","),
    "thousands spaces": written(cost=COSTS.str.replace(",", "\u202f")),
    "currency": written(cost="$" + COSTS),
    "? for missing": written(na_rep="?"),
    "NA for missing": written(na_rep="NA"),
    "day first": written(date_format="%d/%m/%Y"),
    "month first": written(date_format="%m/%d/%y"),
    "months in words": written(date_format="%d %b %Y"),
    "day numbers": written(date=(VISITS["date"] - pd.Timestamp("1899-12-30")).dt.days),
    "a null byte": CLEAN.replace("North", "North\0", 1),
    "a very long word in the title": "x" * 50_000 + "\n" + CLEAN,
    "gzip": gzip.compress(CLEAN.encode("utf-16")),
    "zip": zipped(**{"export/visits.csv": CLEAN, "__MACOSX/._visits.csv": "x", "codes.csv": "a,b\nc,d\n"}),
    "xlsx": workbook(notes=pd.DataFrame({"About": ["this file"]}), visits=VISITS),
    "Parquet": VISITS.to_parquet(),
}


@pytest.mark.parametrize("form", SAME)
def test_every_form_gives_the_clean_table(read, form):
    assert_clean(read(SAME[form]))


def test_a_dataframe_gives_the_same_table_and_is_left_alone(read):
    before = VISITS.copy(deep=True)
    for frame in (
        VISITS,
        VISITS.convert_dtypes(),
        VISITS.astype(object),
        VISITS.convert_dtypes(dtype_backend="pyarrow"),
    ):
        assert fb.load(frame, **ROLES).fingerprint == read(CLEAN).fingerprint
    assert VISITS.equals(before)


def test_a_dataframe_keeps_its_index_unless_that_repeats():
    frame = VISITS.set_axis(VISITS.index + 500)
    assert fb.federate(fb.load(frame, **ROLES)).assignment.index.equals(frame.index)
    assert fb.load(pd.concat([frame, frame]), **ROLES).frame.index.is_unique


def test_a_class_named_like_the_target_is_not_taken_for_the_header(read):
    table = read(written(index=True).replace("yes", "readmitted"))
    assert (len(table), table.classes.names) == (len(VISITS), ("no", "readmitted"))


def test_a_file_without_a_header(read):
    assert_clean(read(written(header=False), columns=list(VISITS)))
    assert_clean(read(CLEAN, columns=list(VISITS)))
    with pytest.raises(fb.InputError, match=r"no header.*columns="):
        read(written(header=False))
    with pytest.raises(fb.InputError, match=r"names 10 columns.*9 fields"):
        read(written(header=False), columns=[*VISITS, "more"])


def test_one_file_per_client_each_saved_its_own_way(tmp_path):
    parts = {name: rows.drop(columns="hospital") for name, rows in VISITS.groupby("hospital")}
    parts["Besançon"].to_csv(tmp_path / "Besançon.csv.gz", sep=";", decimal=",", index=False)
    parts["Leeds"].rename(columns=str.upper).iloc[:, ::-1].to_csv(tmp_path / "Leeds.tsv", sep="\t", index=False)
    parts["Zürich"].to_parquet(tmp_path / "Zürich.parquet")
    expected = EXPECTED.sort_values("hospital", kind="stable").reset_index(drop=True)
    for source in (sorted(tmp_path.iterdir()), tmp_path, str(tmp_path / "*.*"), parts):
        table = fb.load(source, **ROLES)
        pd.testing.assert_frame_equal(table.frame[list(VISITS)], expected)
        assert fb.federate(table).clients == ("Besançon", "Leeds", "Zürich")


def test_a_client_s_file_may_lack_an_input_but_not_the_target():
    with pytest.warns(UserWarning, match="lacks 'age'"):
        table = fb.load([VISITS, VISITS.drop(columns="age")], target="readmitted")
    assert table.frame["age"].isna().sum() == len(VISITS)
    with pytest.raises(fb.InputError, match="DataFrame 1: Unknown target"):
        fb.load([VISITS, VISITS.drop(columns="readmitted")], target="readmitted")


def test_different_columns_of_one_name_are_both_kept_unless_one_has_a_role(read):
    assert read(CLEAN.replace("cost", "age", 1)).frame["age (2)"].equals(VISITS["cost"])
    with pytest.raises(fb.InputError, match="two different columns named 'sex'"):
        read(CLEAN.replace("ward", "sex", 1))


@given(
    st.lists(st.floats(-1e9, 1e9).map(lambda x: round(x, 2)), min_size=2, max_size=8, unique=True),
    st.sampled_from([",.", ".,", " ,", "'."]),
)
def test_numbers_survive_any_convention(numbers, marks):
    text = [f"{number:,.2f}".translate(str.maketrans(",.", marks)) for number in numbers]
    frame = pd.DataFrame({"v": text * 2, "y": ["a", "b"] * len(text)})
    assert fb.load(frame, target="y").frame["v"].tolist() == numbers * 2


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["1.234", "2.500"], {"sep": ","}, [1.234, 2.5]),
        (["1.234", "2.500"], {"decimal": ","}, [1234, 2500]),
        (["1,234", "2,500"], {"sep": ","}, [1234, 2500]),
        (["1,234", "2,5"], {}, [1.234, 2.5]),
        (["1,234", "1,000,000"], {}, [1234, 1_000_000]),
        (["(5)", "7-", "−3"], {}, [-5, -7, -3]),
        (["02139", "10001"], {}, ["02139", "10001"]),
        (["1", "2", "3", "4", "5+"], {}, ["1", "2", "3", "4", "5+"]),
        (["4y", "6y"], {}, ["4y", "6y"]),
        (["1", "-99", "3"], {"missing": [-99]}, [1, None, 3]),
        (["1", "None", "#DIV/0!", "3"], {}, [1, None, None, 3]),
        (["Aa", "aa", "NA"], {"types": {"v": "verbatim"}}, ["Aa", "aa", "NA"]),
        (["03/04/2024", "05/06/2024"], {"dayfirst": True}, [pd.Timestamp("2024-04-03"), pd.Timestamp("2024-06-05")]),
        (
            ["3/14/2024 2:30 PM", "3/4/2024 1:00 AM"],
            {},
            [pd.Timestamp("2024-03-14 14:30"), pd.Timestamp("2024-03-04 01:00")],
        ),
        (["2024-01-01T05:30+05:30", "2024-07-01T00:00Z"], {}, [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-07-01")]),
    ],
)
def test_cells_are_read_as_meant(column, cells, options, expected):
    assert column(cells, **options)[0] == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1,234", "567"], "Set decimal"),
        (["1.234", "567"], "Set decimal"),
        (["03/04/2024", "05/06/2024"], "Set dayfirst"),
        (["13/04/2024", "04/13/2024"], "day first.*month first"),
    ],
)
def test_what_cannot_be_decided_is_refused(column, cells, message):
    with pytest.raises(fb.InputError, match=message):
        column(cells)


@pytest.mark.parametrize(
    ("cells", "expected", "said"),
    [
        (["red", "NA"], ["red", None], "'NA' (4 cells) is read as missing"),
        (["EU", "NA"], ["EU", "NA"], "'NA' (4 cells) is kept as a category"),
        (["red", "NA", ""], ["red", "NA", None], "is kept as a category"),
        (["mild", "None"], ["mild", "None"], "'None' (4 cells) is kept"),
        (["1.5", "inf", "-Infinity"], [1.5, None, None], "not in 8 cells (lines 3, 4,"),
        ([*map(str, range(12)), "about 5"], [*range(12), None], "not in 4 cells (lines 14, 27,"),
    ],
)
def test_a_doubtful_choice_is_never_silent(column, cells, expected, said):
    with pytest.warns(UserWarning, match="column 'v'|Column 'v'"):
        values, account = column(cells)
    assert values == expected
    assert said in " ".join(account.warnings)


@pytest.mark.parametrize(("missing", "expected"), [([], ["NA", "None"]), ({"v": ["None"]}, ["NA", None])])
def test_the_user_s_word_on_gaps_is_final(column, missing, expected):
    values, account = column(["NA", "None"], missing=missing)
    assert (values, [warning for warning in account.warnings if "'v'" in warning]) == (expected, [])


def test_a_workbook_s_own_numbers_are_never_ambiguous(read):
    frame = VISITS.assign(cost=np.resize([1.234, 2.125], len(VISITS)), bmi=np.resize(["1,5", "2,5"], len(VISITS)))
    assert read(workbook(a=frame)).frame[["cost", "bmi"]][:2].to_numpy().tolist() == [[1.234, 1.5], [2.125, 2.5]]


def test_several_fitting_sheets_need_a_choice(read):
    both = workbook(old=VISITS[:50], new=VISITS)
    with pytest.raises(fb.InputError, match="'old', 'new' each hold"):
        read(both)
    assert_clean(read(both, sheet="New"))


def test_a_short_row_is_padded_and_said_to_be(read):
    assert "1 row had too few fields (line 122)" in read(CLEAN + "40,12.5,22.0\n").account.warnings[0]


def empty_workbook():
    buffer = io.BytesIO()
    openpyxl.Workbook().save(buffer)
    return buffer.getvalue()


BROKEN = {
    "visits.csv is empty": b"",
    "is empty": empty_workbook(),
    "no rows": LINES[0],
    "line 122: 10 fields": CLEAN + LINES[1].strip() + ",extra\n",
    "line 122: a quotation mark is never closed": CLEAN + '40,"12\n' + LINES[1],
    "damaged or cut short": gzip.compress(CLEAN.encode())[:-200],
    "damaged": VISITS.to_parquet()[:-200],
    "holds no CSV": zipped(**{"a.png": "x"}),
    "damaged or password-protected": b"\xd0\xcf\x11\xe0" + bytes(100),
    "not a table": bytes(range(256)) * 9,
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file_is_refused_with_the_cause(read, message):
    with pytest.raises(fb.InputError, match=message):
        read(BROKEN[message])


@given(st.text('ab1,;" \n\r.-', max_size=80))
def test_any_text_gives_a_table_or_an_input_error(tmp_path_factory, body):
    path = tmp_path_factory.mktemp("any") / "t.csv"
    path.write_text("x,y\n1,a\n2,b\n" + body)
    try:
        table = fb.load(path, target="y")
    except fb.InputError as error:
        assert len(str(error)) > 20
    else:
        assert table.frame["y"].notna().all()
