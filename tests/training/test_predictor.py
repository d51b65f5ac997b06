import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from samples import make_visits

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FRAME = make_visits(1500).assign(zip=np.resize([10115, 80331, 20095], 1500))
FRAME["readmitted"] = (
    FRAME["age"] / 30
    + FRAME["smoker"]
    + (FRAME["sex"] == "Male")
    + FRAME["ward"].isna()
    + np.random.default_rng(1).normal(size=1500)
    > 3.5
).astype(int)


@pytest.fixture(scope="module", params=[None, ["sex"]], ids=["group is an input", "group is dropped"])
def run(request):
    table = fb.load(
        FRAME, target="readmitted", group="sex", client="hospital", drop=request.param, types={"zip": "category"}
    )
    return fb.train(fb.federate(table), "tuned", thresholds=True)


@pytest.fixture
def saved(run, tmp_path):
    run.predictor.save(tmp_path / "model.json")
    return tmp_path / "model.json"


def test_a_loaded_model_predicts_raw_rows_as_the_run_did(run, saved):
    model, rows = fb.Predictor.load(saved), FRAME.loc[run.predictions.index].drop(columns="readmitted")
    assert run.outcome.offsets.all()
    assert model.predict(rows).to_dict() == run.predictions["predicted"].to_dict()
    inputs = torch.tensor(run.federation.encoder.transform(run.federation.table.frame.loc[rows.index]))
    np.testing.assert_allclose(model.probabilities(rows), run.model(inputs).softmax(1).detach(), atol=1e-5)
    assert model.privacy == {"guarantee": "none", "epsilon": None, "delta": None, "seeded": True}
    assert [model.predict(rows[at : at + 1]).item() for at in range(12)] == model.predict(rows[:12]).tolist()


def test_a_file_is_read_however_it_is_written(run, tmp_path):
    rows = FRAME[:200].assign(sex=FRAME["sex"].str.upper(), ward=FRAME["ward"].fillna("NA"), note="1/2/2020")
    path = tmp_path / "new.csv"
    rows.iloc[:, ::-1].rename(columns=str.title).to_csv(path, sep=";", decimal=",", encoding="cp1252")
    pd.testing.assert_frame_equal(run.predictor.probabilities(path), run.predictor.probabilities(FRAME[:200]))
    assert run.predictor.predict(path).equals(run.predictor.predict(FRAME[:200]))


def test_rows_that_do_not_fit_are_named(run):
    with pytest.warns(UserWarning, match="In 3 rows, 'ward' has a value that training never saw"):
        run.predictor.predict(FRAME[:3].assign(ward="East"))
    with pytest.warns(UserWarning, match="In 1 row, 'age' is missing"):
        run.predictor.predict(FRAME[:2].assign(age=[None, 30]))
    with pytest.raises(fb.InputError, match="needs the columns 'age'"):
        run.predictor.predict(FRAME.drop(columns="age"))
    with pytest.warns(UserWarning, match="'smoker' holds 0 and 1, or true and false, but not in 1,500 cells"):
        run.predictor.predict(FRAME.assign(smoker="often"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "not a whole model"),
        (lambda text: "[]", "not a whole model"),
        (lambda text: json.dumps(json.loads(text) | {"schema": {}}), "schema does not describe the input 'age'"),
        (lambda text: json.dumps(json.loads(text) | {"classes": [0, 1, 2]}), "do not fit"),
        (lambda text: json.dumps({"format": "fbhelpers model", "version": 4}), "model format 4"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(saved, change, message):
    saved.write_text(change(saved.read_text()))
    with pytest.raises(fb.InputError, match=message):
        fb.Predictor.load(saved)


@pytest.mark.parametrize(
    ("place", "value"),
    [
        (("layers", 0, "bias", 0), None),
        (("layers", 0, "weights", 0, 0), float("nan")),
        (("layers", 0, "weights", 0, 0), 1e300),
        (("inputs", 0, "scale"), 0),
        (("inputs", 0, "centre"), None),
        (("positive",), 2),
        (("offsets", 0, 1), None),
    ],
)
def test_a_number_that_would_spoil_predictions_is_refused(saved, place, value):
    part = model = json.loads(saved.read_text())
    for key in place[:-1]:
        part = part[key]
    part[place[-1]] = value
    saved.write_text(json.dumps(model))
    with pytest.raises(fb.InputError, match=f"not a whole model.*{place[0]}"):
        fb.Predictor.load(saved)


def test_a_file_of_format_2_opens():
    """As the file of format 1, but it takes age in months, and the ward by its name."""
    model = fb.Predictor.load(Path(__file__).parents[1] / "formats" / "model-2.json")
    rows = pd.DataFrame({"age": [480, 480, 600], "ward": ["acute", "beds", "acute"], "sex": list("MMM")})
    assert model.predict(rows).tolist() == ["no", "yes", "yes"]


def test_a_file_of_format_1_opens():
    """The logit of yes is (age − 40) / 10 + 1 for ward B − 0.5, and women get 1 more."""
    model = fb.Predictor.load(Path(__file__).parents[1] / "formats" / "model-1.json")
    rows = pd.DataFrame({"age": [40, 40, 40, 50], "ward": list("AABA"), "sex": list("MFMM")})
    assert model.predict(rows).tolist() == ["no", "yes", "yes", "yes"]
    assert model.probabilities(rows)["yes"][0] == pytest.approx(1 / (1 + np.exp(0.5)))


@pytest.mark.parametrize("name", ["model-1.json", "model-2.json"])
def test_a_stored_file_is_written_again_with_the_same_content(name):
    path = Path(__file__).parents[1] / "formats" / name
    stored = json.loads(path.read_text())
    model = fb.Predictor.load(path)
    again = json.loads(model.to_json(outside_epsilon=True))
    assert again == {name: value for name, value in stored.items() if name != "recode"} | {
        "version": 3,
        "schema": model.schema.as_written(),
    }
    rows = pd.DataFrame({"age": [40, 480, 600], "ward": ["A", "beds", "B"], "sex": list("MFM")})
    assert fb.Predictor.from_saved(again).probabilities(rows).equals(model.probabilities(rows))


def test_only_a_dense_model_is_saved(run):
    with pytest.raises(fb.InputError, match=r"torch\.save"):
        _ = fb.train(run.federation, model=torch.nn.Linear, rounds=1).predictor
