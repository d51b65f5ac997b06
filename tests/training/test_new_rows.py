"""A model reads new rows as its table was read."""

import json

import numpy as np
import pandas as pd
import pytest
from exports import CASES, ROLES
from samples import load_declared, make_visits, mode
from scipy.special import expit, softmax
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.training.basis import Basis
from fbhelpers.training.dense import last_inputs

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
POUNDS = {"recode": {"weight": {"times": 0.4536}}}
WEST_IN_POUNDS = {"recode": {"weight": {"west": {"times": 0.4536}}}}


def trained(source, **options):
    run = fb.train(fb.federate(fb.load(source, **ROLES | options)), "tuned", epsilon=None, rounds=15, seed=0)
    return run.federation, fb.Predictor.from_saved(json.loads(run.predictor.to_json()))


def as_in_training(federation, model):
    """The probabilities of the table's rows from the training encoder, with no reading in between."""
    inputs = Basis(model._ramps)(federation.encoder.transform(federation.table.frame))
    return softmax(model._last_layer(last_inputs(model._layers, inputs)), axis=1)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("model-forgets-missing/data.csv", {"missing": {"bmi": [999]}}),
        ("recode-at-prediction/pounds.csv", POUNDS),
        ("recode-at-prediction/west-in-pounds.csv", WEST_IN_POUNDS),
        ("recode-at-prediction/pounds.csv", {"recode": {"sex": {"F": "M", "M": "F"}, "age": [40, 65]}}),
        ("unnamed-column/data.csv", {}),
        ("survey-header-rows/data.csv", {}),
        ("compact-dates-and-times/data.csv", {}),
        ("measurements-as-identifiers/data.csv", {}),
        ("codes-by-name/data.csv", {}),
        ("excel-fraction-labels/data.xlsx", {}),
        ("sas-stata-dates/data.dta", {}),
    ],
)
def test_the_file_and_the_table_s_own_frame_give_what_training_saw(name, options):
    federation, model = trained(CASES / name, **options)
    expected = as_in_training(federation, model)
    np.testing.assert_allclose(model.probabilities(CASES / name), expected, atol=1e-6)
    np.testing.assert_allclose(model.probabilities(federation.table.frame[::-1]), expected[::-1], atol=1e-6)


def test_a_raw_dataframe_is_recoded_and_a_client_s_rule_needs_the_client(tmp_path):
    path = CASES / "recode-at-prediction/west-in-pounds.csv"
    federation, model = trained(path, **WEST_IN_POUNDS)
    rows = pd.read_csv(path)
    expected = as_in_training(federation, model)
    np.testing.assert_allclose(model.probabilities(rows), expected, atol=1e-6)
    np.testing.assert_allclose(model.probabilities(path, **WEST_IN_POUNDS), expected, atol=1e-6)
    west = rows[rows["site"] == "west"].drop(columns="site")
    with pytest.raises(fb.InputError, match="recodes 'weight' by client"):
        model.probabilities(west)
    np.testing.assert_allclose(model.probabilities(west, **POUNDS), expected[west.index], atol=1e-6)


def test_each_client_s_file_is_read_in_its_own_way(tmp_path):
    rows = pd.read_csv(CASES / "recode-at-prediction/west-in-pounds.csv")
    for site, part in rows.groupby("site"):
        how = {"sep": ";", "decimal": ","} if site == "west" else {}
        part.drop(columns="site").to_csv(tmp_path / f"{site}.csv", index=False, **how)
    federation, model = trained(tmp_path, **WEST_IN_POUNDS)
    found = pd.concat(model.probabilities(path) for path in sorted(tmp_path.iterdir()))
    np.testing.assert_allclose(found, as_in_training(federation, model), atol=1e-6)


def test_baseline_columns_are_carried_in_new_rows_too():
    federation, model = trained(CASES / "redcap-events/data.csv", person="record_id")
    found = model.probabilities(CASES / "redcap-events/data.csv").loc[federation.table.frame.index]
    np.testing.assert_allclose(found, as_in_training(federation, model), atol=1e-6)


def test_one_row_is_read_like_a_million(tmp_path):
    _, model = trained(CASES / "one-new-row/data.csv")
    row = {"sex": ["M"], "age": [22]}
    with pytest.warns(UserWarning, match="'crp' holds numbers, but not in 1 cell"):
        found = model.probabilities(CASES / "one-new-row/below-limit.csv")
    assert found.equals(model.probabilities(pd.DataFrame(row | {"crp": np.nan, "seen": pd.Timestamp("2022-03-25")})))
    found = model.probabilities(CASES / "one-new-row/early-in-month.csv")
    assert found.equals(model.probabilities(pd.DataFrame(row | {"crp": 8.0, "seen": pd.Timestamp("2022-03-02")})))
    header, *lines = (CASES / "one-new-row/data.csv").read_text().splitlines()
    together = model.probabilities(CASES / "one-new-row/data.csv")
    for position, line in enumerate(lines[:15]):
        (tmp_path / "one.csv").write_text(f"{header}\n{line}\n")
        np.testing.assert_allclose(model.probabilities(tmp_path / "one.csv"), together[position : position + 1], 1e-5)


def test_a_prediction_keeps_its_row_s_place(tmp_path):
    _, model = trained(CASES / "first-row-dropped/data.csv")
    assert len(model.probabilities(CASES / "first-row-dropped/new.csv")) == 6
    (tmp_path / "new.csv").write_text("sex,crp,troponin\nunknown,low,low\n,,\n\nF,35.2,0.92\nTotal,1,2\n,,\n")
    found = model.predictions(tmp_path / "new.csv")
    assert found["line"].tolist() == [2, 3, 5, 6]
    rows = pd.DataFrame({"sex": ["F", "M"], "crp": [35.2, 1], "troponin": 0.92}, index=["a", "a"])
    assert model.predict(rows).index.tolist() == ["a", "a"]
    assert model.probabilities(rows)["yes"].iloc[0] == pytest.approx(found["probability of yes"][2])


@pytest.mark.parametrize("levels_are_listed", [True, False])
def test_a_release_warns_when_most_rows_of_a_column_set_no_input(levels_are_listed):
    schema = fb.load(CASES / "release-unknown-labels/data.csv", **ROLES).schema
    if not levels_are_listed:
        schema = schema.but(columns=schema.columns | {"ward": {"type": "category"}})
    model = fb.release(fb.load(CASES / "release-unknown-labels/data.csv", schema=schema), epsilon=100)
    with pytest.warns(UserWarning, match=r"'ward'.* 41 cells|41 rows, 'ward'"):
        model.probabilities(CASES / "release-unknown-labels/new.csv")


def test_the_command_writes_a_line_for_each_row(tmp_path):
    path = CASES / "model-forgets-missing/data.csv"
    federation, model = trained(path, missing={"bmi": [999]})
    model.save(tmp_path / "model.json")
    pd.read_csv(path).rename(columns={"age": "Alter"}).to_csv(tmp_path / "new.csv", index=False)
    command = ["predict", str(tmp_path / "model.json"), str(tmp_path / "new.csv"), "--out", str(tmp_path / "risks.csv")]
    refused = CliRunner().invoke(app, command)
    assert (refused.exit_code, "rename" in refused.output, (tmp_path / "risks.csv").exists()) == (2, True, False)
    assert CliRunner().invoke(app, [*command, "-p", "rename", "{Alter: age}"]).exit_code == 0
    risks = pd.read_csv(tmp_path / "risks.csv")
    assert (risks["line"].tolist(), mode(tmp_path / "risks.csv")) == (list(range(2, 202)), 0o600)
    np.testing.assert_allclose(risks.filter(like="probability"), as_in_training(federation, model), atol=1e-6)
    assert risks["predicted"].tolist() == model.predict(path).tolist()
    assert "would overwrite" in CliRunner().invoke(app, [*command[:-1], command[2]]).output


def spreadsheet_sum(terms, row):
    """Apply the table as docs/privacy.md says."""
    total = 0
    for term in terms.to_dict("records"):
        cell = row.get(term["column"])
        if isinstance(cell, pd.Timestamp):
            cell = (cell - pd.Timestamp("1899-12-30")).days
        if term["applies"] == "always":
            value = 1
        elif pd.isna(cell) or term["applies"] == "missing":
            value = pd.isna(cell) and term["applies"] == "missing"
        elif term["applies"] == "number":
            value = cell if pd.isna(term["from"]) else np.median([term["from"], cell, term["to"]]) - term["from"]
        elif term["applies"] == "level":
            value = cell == term["level"]
        else:
            value = cell not in set(terms.loc[terms["column"] == term["column"], "level"])
        total += value * np.array([number for name, number in term.items() if name.startswith("coefficient")])
    return total


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("maker", ["release", "tuned", "plain"])
def test_the_table_of_terms_gives_the_model_s_probabilities(tmp_path, maker, classes):
    rows = make_visits(3000)
    rows["readmitted"] = pd.qcut(rows["age"] + 20 * rows["smoker"] + rows["cost"] / 999, classes, labels=False)
    table = load_declared(rows, target="readmitted", bounds={"age": (20, 80)})
    if maker == "release":
        model = fb.release(table, 20)
    else:
        model = fb.train(fb.federate(table), "tuned" if maker == "tuned" else "thesis", hidden=[], rounds=5).predictor
    model.save(tmp_path / "model.json")
    assert (
        CliRunner().invoke(app, ["terms", str(tmp_path / "model.json"), "--out", str(tmp_path / "t.csv")]).exit_code
        == 0
    )
    new = rows[:30].assign(ward=["East", *rows["ward"][1:30]], age=[5, None, 200, *rows["age"][3:30]])
    terms = pd.read_csv(tmp_path / "t.csv")
    sums = np.array([spreadsheet_sum(terms, row) for row in new.to_dict("records")])
    chances = model.probabilities(new)
    if classes == 2:
        np.testing.assert_allclose(expit(sums[:, 0]), chances[1], atol=1e-4)
    else:
        np.testing.assert_allclose(softmax(sums, axis=1), chances, atol=1e-4)


def test_only_a_logistic_regression_has_terms():
    with pytest.raises(fb.InputError, match="hidden layers"):
        fb.train(fb.federate(fb.load(make_visits(), target="readmitted")), "thesis", rounds=1).predictor.terms()


def test_a_file_with_another_decimal_mark_is_refused_and_not_read_as_missing(tmp_path):
    path = CASES / "model-forgets-missing/data.csv"
    _, model = trained(path)
    pd.read_csv(path).to_csv(tmp_path / "new.csv", index=False, decimal=",")
    with pytest.raises(fb.InputError, match="another decimal mark"):
        model.probabilities(tmp_path / "new.csv")
    assert model.probabilities(tmp_path / "new.csv", decimal=",").equals(model.probabilities(path))
