"""Roles, what is left out, and the limits."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from samples import make_visits

import fbhelpers as fb
from fbhelpers.data.limits import LIMITS

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VISITS = make_visits(400)
RNG = np.random.default_rng(1)


def load(frame=VISITS, **options):
    return fb.load(frame, **{"target": "readmitted"} | options)


def names(table):
    return [column.name for column in table.inputs]


def test_roles():
    table = load(group=["Sex", "smoker"], client="hospital", time="date", drop=["sex", "cost"])
    assert names(table) == ["age", "bmi", "smoker", "ward"]
    assert table.n_features == 1 + 2 + 1 + 3
    assert table.groups.names == ("Female_False", "Female_True", "Male_False", "Male_True")
    assert "cost" not in table.frame


def test_a_missing_group_is_a_group_of_its_own():
    table = load(group="ward")
    assert dict(zip(table.groups.names, table.groups.counts, strict=True))["(missing)"] == VISITS["ward"].isna().sum()


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", [f"P{i}" for i in range(400)], "an identifier"),
        ("x", RNG.permutation(400) + 1000, "an identifier"),
        ("x", RNG.integers(10**9, 2 * 10**9, 400), "an identifier"),
        ("PatientID", RNG.integers(0, 150, 400), "an identifier"),
        ("x", [f"seen by doctor {i} today" for i in range(400)], "free text"),
        ("x", "same", "constant"),
        ("x", np.nan, "empty"),
        ("x", RNG.normal(size=400), None),
        ("income", RNG.choice(200_000, 400, replace=False), None),
        ("paid", RNG.integers(0, 5000, 400), None),
        ("ticked", np.resize(["x", None], 400), None),
        ("diagnosis", [f"K{i % 90}" for i in range(400)], None),
    ],
)
def test_useless_columns_are_left_out_and_said_to_be(name, values, reason):
    table = load(VISITS.assign(**{name: values}))
    assert table.account.dropped_columns.get(name) == reason
    assert (name in names(table)) == (reason is None)
    assert reason is None or f"Left out column {name!r}: {reason}" in table.summary()


def test_a_type_keeps_a_column_and_a_name_can_make_it_a_code():
    table = load(VISITS.assign(row=range(400), ward_id=RNG.integers(0, 4, 400)), types={"row": "number"})
    assert [(column.kind, column.width) for column in table.inputs[-2:]] == [("number", 1), ("category", 4)]


def test_rows_without_a_target_or_client_are_listed_by_line(tmp_path):
    frame = VISITS.copy()
    frame.loc[[3, 9], "readmitted"], frame.loc[5, "hospital"] = None, None
    frame.to_csv(tmp_path / "v.csv", index=False)
    table = load(tmp_path / "v.csv", client="hospital")
    assert [(entry.lines, entry.reason[:23]) for entry in table.account.dropped_rows] == [
        ([5, 11], "no value for the target"),
        ([7], "no value for the client"),
    ]
    assert table.frame["age"].equals(VISITS["age"].drop([3, 5, 9]))


YES = VISITS["readmitted"] == "yes"


@pytest.mark.parametrize(
    "values",
    [
        YES.map({True: "bed", False: "home"}),
        YES + RNG.normal(0, 0.1, 400),
        VISITS["cost"].where(YES),
        YES ^ (VISITS.index < 6),
    ],
)
@pytest.mark.parametrize("copies", [1, 5])
def test_a_column_that_gives_the_target_away_gets_a_warning(values, copies):
    with pytest.warns(UserWarning, match="'later' alone predicts the target"):
        load(pd.concat([VISITS[["sex", "readmitted"]].assign(later=values)] * copies, ignore_index=True))


def test_a_merely_useful_column_and_a_rare_target_get_none():
    assert not load(VISITS.assign(useful=YES + RNG.normal(0, 0.5, 400))).account.warnings
    assert not load(VISITS.assign(readmitted=VISITS.index % 15 == 0)).account.warnings


@pytest.mark.parametrize(
    ("target", "positive", "expected"),
    [
        (["yes", "yes", "no"], None, "yes"),
        (["a", "b", "b"], None, "a"),
        ([1, 1, 0], None, "1"),
        (["yes", "no"], False, "no"),
        (["A", "B"], " a", "A"),
        ([1.0, 2.0, 3.0], 2, "2"),
    ],
)
def test_the_positive_class(target, positive, expected):
    assert load(VISITS.assign(readmitted=np.resize(target, 400)), positive=positive).positive == expected


def test_predictions_hold_the_target_s_own_values():
    table = load(VISITS.assign(readmitted=np.resize([10, 2, 7], 400)))
    predictions = fb.train(fb.federate(table), rounds=1).predictions
    assert predictions["target"].equals(table.frame.loc[predictions.index, "readmitted"])
    assert set(predictions["predicted"]) <= {2, 7, 10}


def test_with_bounds_no_statistic_of_the_rows_is_used():
    scaler = fb.federate(load(bounds={"AGE": (0, 100)})).encoder.parts[0]
    assert (scaler.centre, scaler.scale) == (50, 50)


def test_a_class_or_group_too_small_to_split_is_kept_and_trains():
    frame = VISITS.copy()
    frame.loc[0, "readmitted"], frame.loc[1, "sex"] = "maybe", "Other"
    table = load(frame, group="sex")
    assert [warning.split(":")[0] for warning in table.account.warnings] == [
        "Under 5 rows are in the class 'maybe'",
        "Under 5 rows are in the group 'Other'",
    ]
    metrics = fb.train(fb.federate(table), rounds=1, epsilon=1.0).metrics
    lone = metrics.query("name in ('maybe', 'Other') and metric == 'accuracy'")
    assert lone["n"].tolist() == [0, 0]
    assert lone["value"].isna().all()


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"target": "readmited"}, "Did you mean 'readmitted'"),
        ({}, {"group": ["sex", "wrad"]}, "Unknown group column 'wrad'. Did you mean 'ward'"),
        ({}, {"gruop": "sex"}, "Did you mean 'group'"),
        ({}, {"group": "readmitted"}, "is the target"),
        ({"readmitted": "no"}, {}, "only one class, 'no'"),
        ({"readmitted": None}, {}, "empty in every row"),
        ({}, {"target": "cost"}, "looks continuous"),
        ({}, {"target": "age"}, "looks continuous"),
        ({}, {"group": "cost"}, "limit is 200.*bands"),
        ({}, {"client": "cost"}, "too few rows for each"),
        ({}, {"time": "ward"}, "neither dates nor numbers"),
        ({}, {"positive": "yse"}, "Did you mean 'yes'"),
        ({}, {"bounds": {"age": (9, 1)}}, "low below high"),
        ({}, {"bounds": {"ward": (0, 1)}}, "not an input that holds numbers"),
        ({}, {"types": {"ward": "number"}}, "should hold numbers"),
        ({}, {"types": {"ward": "categroy"}}, "Did you mean 'category'"),
        ({}, {"drop": list(VISITS)[:-1]}, "No column is left"),
        ({}, {"encoding": "utf-9"}, "Unknown encoding"),
    ],
)
def test_bad_input_names_the_cause(changes, options, message):
    with pytest.raises(fb.InputError, match=message):
        load(VISITS.assign(**changes), **options)


def test_a_table_needs_a_target_only_to_be_trained_on():
    table = load(target=None, client="hospital")
    assert (table.target, len(table), "readmitted" in names(table)) == (None, 400, True)
    assert "no target" in table.summary()
    for use in (fb.federate, fb.release):
        with pytest.raises(fb.InputError, match="Name the column to predict"):
            use(table)


def test_a_missing_file_names_its_neighbours(tmp_path):
    (tmp_path / "visits.csv").touch()
    with pytest.raises(fb.InputError, match=r"Did you mean 'visits\.csv'"):
        load(tmp_path / "vists.csv")


@pytest.mark.parametrize("suffix", ["csv", "csv.gz", "zip", "xlsx", "parquet"])
@pytest.mark.parametrize(("limit", "value"), [("rows", 100), ("columns", 5), ("cells", 1000), ("unpacked bytes", 1000)])
def test_every_format_keeps_the_size_limits(tmp_path, monkeypatch, suffix, limit, value):
    path = tmp_path / f"v.{suffix}"
    write = {"xlsx": VISITS.to_excel, "parquet": VISITS.to_parquet}.get(suffix, VISITS.to_csv)
    write(tmp_path / "v.csv.zip" if suffix == "zip" else path, index=False)
    monkeypatch.setitem(LIMITS, limit, value)
    with pytest.raises(fb.InputError, match=f"{limit} or more, and the limit is {value:,}"):
        load(next(tmp_path.glob("v.*")))


@pytest.mark.parametrize("limit", ["classes", "groups", "clients", "inputs", "rows × inputs"])
def test_the_other_limits(monkeypatch, limit):
    monkeypatch.setitem(LIMITS, limit, 1)
    with pytest.raises(fb.InputError, match=f"{limit} or more"):
        load(group="sex", client="hospital")


@pytest.mark.parametrize(("line", "message"), [(b"1,a\n", "rows or more"), (b"1,a,", "so it is not a table")])
def test_a_small_archive_of_a_huge_file_is_refused_in_little_memory(tmp_path, line, message):
    (tmp_path / "bomb.csv.gz").write_bytes(gzip.compress(b"x,y\n") + gzip.compress(line * 2**20) * 1000)  # 4 GB
    tracemalloc.start()
    with pytest.raises(fb.InputError, match=message):
        load(tmp_path / "bomb.csv.gz", target="y")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 50e6


def test_many_classes_train():
    frame = pd.DataFrame({"x": np.arange(3000) % 30 + RNG.normal(0, 3, 3000), "y": [f"c{i % 30}" for i in range(3000)]})
    metrics = fb.train(fb.federate(fb.load(frame, target="y")), rounds=1).metrics
    assert metrics.query("scope == 'class'")["name"].nunique() == 30


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_flag_that_gives_the_target_away_is_found_wherever_its_errors_lie():
    ill = np.arange(2000) % 2 == 0
    for seed in range(60):
        later = ill ^ (np.random.default_rng(seed).random(2000) < 0.025)
        table = load(pd.DataFrame({"later": later, "readmitted": ill}))
        assert "'later' alone predicts" in " ".join(table.account.warnings), seed
