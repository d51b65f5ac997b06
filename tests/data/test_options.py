"""recode, person and split."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from samples import make_visits

import fbhelpers as fb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
VISITS = make_visits(300)
ROLES = {"target": "readmitted", "group": "sex", "client": "hospital"}
PARTS = np.resize(["train", "train", "train", "validation", "test"], len(VISITS))


@pytest.mark.parametrize("rule", [{"1": "yes", "2": "yes", "0": "no"}, {1: "yes", 2.0: "yes", 0: "no"}])
def test_recode_merges_classes(rule):
    grades = np.arange(len(VISITS)) % 3
    table = fb.load(VISITS.assign(readmitted=grades), **ROLES, recode={"readmitted": rule})
    assert table.frame["readmitted"].tolist() == np.where(grades, "yes", "no").tolist()


@given(st.lists(st.integers(25, 85), min_size=1, max_size=4, unique=True).map(sorted))
def test_bands_are_those_of_pandas(cuts):
    bands = fb.load(VISITS, target="readmitted", group="age", recode={"age": cuts}).groups.codes
    expected = pd.cut(VISITS["age"], [0, *cuts, 200], right=False).cat.remove_unused_categories().cat.codes
    assert bands.tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("recode", "message"),
    [
        ({"age": [65, 40]}, "must rise"),
        ({"agee": [40]}, "Did you mean 'age'"),
        ({"ward": [1]}, "holds no numbers"),
        ({"age": {"Leed": {"times": 2}}}, "Did you mean 'Leeds'"),
        ({"age": 40}, "cannot read its rule"),
    ],
)
def test_a_bad_rule_is_refused(recode, message):
    with pytest.raises(fb.InputError, match=message):
        fb.load(VISITS, **ROLES, recode=recode)


def test_a_rule_that_matches_nothing_is_questioned():
    with pytest.warns(UserWarning, match="'Nroth' for 'ward', which no row has"):
        fb.load(VISITS, **ROLES, recode={"ward": {"Nroth": "N"}})


def test_parameters_as_text_give_the_same_table():
    text = {"recode": "{age: [40, 65], ward: {North: N}}", "person": "who", "split": "part", **ROLES}
    frame = VISITS.assign(who=np.arange(len(VISITS)), part=PARTS)
    typed = text | {"recode": {"age": [40, 65], "ward": {"North": "N"}}}
    assert fb.load(frame, **fb.Parameters.of(text).reading).fingerprint == fb.load(frame, **typed).fingerprint


def test_a_saved_model_recodes_raw_rows(tmp_path):
    frame = VISITS.assign(readmitted=VISITS["age"] >= np.resize([40, 65], 300))
    run = fb.train(fb.federate(fb.load(frame, **ROLES, recode={"age": [40, 65]})), "tuned")
    path = tmp_path / "model.json"
    run.predictor.save(path)
    assert json.loads(path.read_text())["version"] == 3
    predicted = fb.Predictor.load(path).predict(VISITS.loc[run.predictions.index])
    assert predicted.nunique() == 2
    assert predicted.to_dict() == run.predictions["predicted"].to_dict()


@given(
    st.integers(0, 99),
    st.sampled_from(["natural", "iid", "non-iid-70", "dirichlet(min_size=0)", "feature-cluster"]),
    st.integers(40, 200),
)
def test_a_person_s_rows_stay_together(seed, scenario, people):
    who = np.random.default_rng(seed).integers(people, size=len(VISITS))
    table = fb.load(VISITS.assign(who=who), **ROLES, person="who")
    placed = fb.federate(table, scenario, clients=None if scenario == "natural" else 4, seed=seed).assignment
    assert "who" not in [column.name for column in table.inputs]
    assert set(placed["part"]) == set(PARTS)
    assert placed.groupby(who)["part"].nunique().max() == 1
    assert scenario == "natural" or placed.groupby(who)["client"].nunique().max() == 1


@pytest.mark.parametrize("scenario", ["natural", "iid"])
def test_the_user_s_split_is_followed_at_every_seed(scenario):
    table = fb.load(
        VISITS.assign(part=pd.Series(PARTS).str.upper().replace("VALIDATION", "val")), **ROLES, split="part"
    )
    assert "part" not in [column.name for column in table.inputs]
    for seed in (0, 1):
        assert fb.federate(table, scenario, seed=seed).assignment["part"].tolist() == PARTS.tolist()


def test_without_validation_rows_they_come_from_the_training_rows():
    parts = np.where(PARTS == "test", "test", "train")
    placed = fb.federate(fb.load(VISITS.assign(part=parts), **ROLES, split="part")).assignment["part"]
    assert ((placed == "test") == (parts == "test")).all()
    assert 0.15 < (placed[parts == "train"] == "validation").mean() < 0.25


@pytest.mark.parametrize(
    ("parts", "options", "message"),
    [
        (np.resize(["train", "holdout"], 300), {}, "has 'holdout'. Say what each means with recode"),
        (np.resize(["train", "val"], 300), {}, "marks no row as test"),
        (PARTS, {"person": "age"}, "in different parts"),
    ],
)
def test_a_bad_split_is_refused(parts, options, message):
    with pytest.raises(fb.InputError, match=message):
        fb.load(VISITS.assign(part=parts), **ROLES, split="part", **options)


@pytest.mark.slow
def test_resampling_cohorts_and_monitoring_take_a_table_with_people_and_a_split():
    rows = np.arange(3000)
    frame = make_visits(3000).assign(who=rows // 15 * 5 + rows % 5, part=np.resize(PARTS, 3000))
    table = fb.load(frame, **ROLES, person="who", split="part", time="date")
    resampled = fb.resample(fb.federate(table), "smote")
    assert (resampled.counts().nunique(axis=1) == 1).all()
    assert fb.train(resampled, rounds=1).metrics["n"][0] == 600
    assert fb.cohorts(table, 2, jobs=1)["cohort"].nunique() == 2
    assert fb.monitor(table, 5, details=True)[1]["rows"].sum() == 3000
