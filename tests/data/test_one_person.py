"""Under a declared schema, adding one person changes no other parsed row, in any format."""

import io

import arff
import numpy as np
import pandas as pd
import pyreadstat
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(0)
ROWS = 48
IS_BASELINE = np.arange(ROWS) % 2 == 0
EXPORT = pd.DataFrame(
    {
        "who": [f"p{row // 2}" for row in range(ROWS)],
        "site": np.repeat(["1.1", "1.10"], ROWS // 2),
        "gravity": RNG.choice(["1.020", "1.015", "1.030"], ROWS),
        "weight": [f"{60 + row % 38} kg" for row in range(ROWS)],
        "age": np.where(IS_BASELINE, RNG.integers(20, 90, ROWS).astype(str), ""),
        "seen": [f"{row % 28 + 1:02}/03/2022" for row in range(ROWS)],
        "sent": [f"2022-03-{row % 28 + 1:02} 10:30" for row in range(ROWS)],
        "bp": [f"{110 + row % 38}/{70 + row % 9}" for row in range(ROWS)],
        "ward": np.repeat(["Süd", "nord", "Süd", "nord"], ROWS // 4),
        "code": np.resize(["1", "1", "2", "2"], ROWS),
        "smoker": np.resize(["0", "0", "1", "1"], ROWS),
        "ill": np.where(IS_BASELINE, "", np.resize(["yes", "yes", "no", "no"], ROWS)),
    }
)
OPTIONS = {"target": "ill", "client": "site", "person": "who", "types": {"code": "category"}}
ODD_CELLS = ["1,02", "154 lb", "03/25/2022", "2022-03-01T10:00+05:00", "2022-03-01 10", "SÜD", "NA", "?", "", "007"]
ODD_CELLS += ["1.0", "2", "inf", "1e400", "true", "died, J. Smith", "Total", "yes", "no", "1.1", "a\nb", '"', "<2.5"]
CELL = st.sampled_from(ODD_CELLS) | st.text('ab1,.;"/: -é', max_size=6)
PERSON = st.lists(st.lists(CELL, min_size=11, max_size=11), min_size=1, max_size=2)


def with_types(frame):
    """As a workbook or a DataFrame has it: a cell that is a plain number is stored as one."""
    numbers = ["gravity", "age", "code", "smoker"]
    typed = frame[numbers].map(lambda cell: float(cell) if cell.replace(".", "", 1).isdigit() else cell or None)
    return frame.assign(**typed)


def as_text(path, frame, **how):
    frame.to_csv(path, index=False, **how)
    return path


def as_workbook(path, frame):
    with_types(frame).to_excel(path.with_suffix(".xlsx"), index=False)
    return path.with_suffix(".xlsx")


def as_parquet(path, frame):
    frame.to_parquet(path)
    return path


def as_statistics(write):
    def saved(path, frame):
        codes = pd.to_numeric(frame["code"], errors="coerce").replace(np.inf, 3)
        labels = {} if write is pyreadstat.write_xport else {"variable_value_labels": {"code": {1: "mild", 2: "bad"}}}
        write(frame.assign(code=codes), path, **labels)
        return path

    return saved


def as_arff(path, frame):
    attributes = [(name, "STRING") for name in frame]
    path.write_text(arff.dumps({"relation": "r", "attributes": attributes, "data": frame.to_numpy().tolist()}))
    return path


FORMATS = {
    "commas": as_text,
    "tabs in UTF-16": lambda path, frame: as_text(path, frame, sep="\t", encoding="utf-16"),
    "bars in Windows-1252, zipped": lambda path, frame: as_text(
        path, frame, sep="|", encoding="cp1252", compression="gzip"
    ),
    "xlsx": as_workbook,
    "Parquet": as_parquet,
    "DataFrame": lambda path, frame: with_types(frame),
    "SPSS": as_statistics(pyreadstat.write_sav),
    "Stata": as_statistics(pyreadstat.write_dta),
    "SAS": as_statistics(pyreadstat.write_xport),
    "ARFF": as_arff,
}


def others(table):
    frame = table.frame[table.frame["who"].astype(str).str.fullmatch(r"p\d+")]
    return frame.astype(object).where(frame.notna(), None).to_dict("list")


@pytest.fixture(scope="module", params=FORMATS)
def declared(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("format") / "rows"
    write = FORMATS[request.param]
    schema = fb.load(write(path, EXPORT), **OPTIONS).schema
    before = others(fb.load(write(path, EXPORT), schema=schema))
    assert len(before) == 13
    assert not any(None in column for column in before.values())
    return lambda frame: others(fb.load(write(path, frame), schema=schema)), before


@settings(max_examples=8)
@given(person=PERSON, position=st.sampled_from([0, 7, ROWS]))
@example(
    person=[["1.1", "1,02", "154 lb", "50", "03/25/2022", "2022-03-01T10:00+05:00", "140", "SÜD", "3", "2", "yes"]],
    position=0,
)
def test_one_person_changes_no_other_row(declared, person, position):
    read, before = declared
    added = pd.DataFrame([["new", *cells] for cells in person], columns=list(EXPORT))
    assert read(pd.concat([EXPORT[:position], added, EXPORT[position:]], ignore_index=True)) == before


@pytest.fixture(scope="module")
def text_schema():
    return fb.load(EXPORT, **OPTIONS).schema


@given(line=st.lists(st.sampled_from([b",", b";", b"\t", b"1,02", b"\xe9", b"\xff", b"\0", b"yes", b" ", b"#"])))
@example(line=[b","] * 30)
def test_nor_does_a_line_of_any_bytes(text_schema, tmp_path_factory, line):
    path = tmp_path_factory.getbasetemp() / "any bytes.csv"
    header, *rows = io.BytesIO(EXPORT.to_csv(index=False).encode()).readlines()
    path.write_bytes(b"".join([header, b"new", *line, b"\n", *rows]))
    assert others(fb.load(path, schema=text_schema)) == others(fb.load(EXPORT, schema=text_schema))


def test_a_stray_quotation_mark_is_refused_before_it_swallows_other_rows(text_schema, tmp_path):
    header, *rows = EXPORT.to_csv(index=False).splitlines(keepends=True)
    rows[5] = rows[5].replace("Süd", '"Süd"')
    (tmp_path / "rows.csv").write_text("".join([header, rows[0].replace("Süd", '"Süd'), *rows[1:]]))
    with pytest.raises(fb.InputError, match="line 2: a quotation mark is never closed"):
        fb.load(tmp_path / "rows.csv", schema=text_schema)


NUMBER = st.from_regex(r"[-+]?[0-9]{0,4}[.,]?[0-9]{0,3}(e-?[0-9])?", fullmatch=True) | st.sampled_from(["nan", "NA"])
DATE = st.from_regex(
    r"20[0-9]{2}-[01][0-9]-[0-3][0-9]([T ][0-2][0-9](:?[0-6][0-9]){0,2}(\.[0-9]{1,3})?)?", fullmatch=True
)


@settings(max_examples=150)
@given(st.tuples(st.just("number"), NUMBER) | st.tuples(st.just("date"), DATE), st.sampled_from([".", ",", None]))
def test_a_clean_column_s_quick_reading_equals_that_of_each_cell(typed_cell, decimal):
    kind, cell = typed_cell
    schema = fb.Schema.of({"columns": {"v": {"type": kind}}, "file": {"decimal": decimal}})
    alone, beside = (
        fb.load(pd.DataFrame({"v": cells}), schema=schema).frame["v"][0] for cells in ([cell], [cell, "x"])
    )
    assert alone == beside or (pd.isna(alone) and pd.isna(beside))
