import json
import math
from dataclasses import replace

import dp_accounting
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import load_declared, make_frame, make_table, make_visits, table_of
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.release.coordinator import Release
from fbhelpers.analyses.release.histogram import Histogram
from fbhelpers.analyses.release.questions import UNIT, Grid, Size
from fbhelpers.analyses.release.release import _in_one_process, predictor_of, run_release, sites_of, study_of
from fbhelpers.analyses.release.site import Request, answered, simulated_noise, site_step
from fbhelpers.data.codes import codes_of
from fbhelpers.data.federation import TEST
from fbhelpers.privacy.discrete import add_discrete_gaussian, epsilon_of, rho_for
from fbhelpers.privacy.secure_sum import SecureSum

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
REMEDIES = {"thresholds": True, "group_weights": True}


def seeded(seed=0):
    return simulated_noise(np.random.default_rng(seed))


def release(table, epsilon=5.0, seed=0, used=True, **options):
    study = study_of(table, epsilon, **options)
    return predictor_of(study, run_release(study, sites_of(table, study, seeded(seed), used)))


def requests_of(study, sites):
    requests = []

    def total_of(request):
        requests.append(request)
        return sum(site_step(site, request) for site in sites)

    answered(Release().steps(study), total_of)
    return requests


def visits(rows=900, **options):
    size = max(rows, 120)  # enough for a draft to list the classes and levels
    frame = make_visits(size).assign(who=np.random.default_rng(1).geometric(4 / size, size))
    frame["readmitted"] = np.where((frame["age"] > 50) ^ (np.arange(size) % 7 == 0), "yes", "no")
    frame = frame if "person" in options else frame.drop(columns="who")
    return fb.load(frame[:rows], schema=fb.load(frame, target="readmitted", group="sex", **options).schema)


@pytest.fixture(scope="module")
def asked():
    """Every kind of request, from a study of people."""
    table = visits(person="who", drop="hospital")
    study = study_of(table, 50, categories={"ward": ["North", "South"]}, **REMEDIES)
    return table, study, list(requests_of(study, sites_of(table, study, seeded())))


def test_there_are_at_most_27_sums_and_a_second_accountant_confirms_their_epsilon():
    table = visits(3000, client="hospital")
    study = study_of(table, 3.0, **REMEDIES)
    requests = list(requests_of(study, sites_of(table, study, seeded())))
    kinds = {type(request.question).__name__ for request in requests}
    assert kinds == {"Size", "Histograms", "Labels", "Moments", "Gradient", "Agreement", "Bands", "Margins"}
    assert 25 <= len(requests) <= 27
    multipliers = [one.deviation(study) * math.sqrt(study.honest) / one.question.sensitivity for one in requests]
    event = dp_accounting.ComposedDpEvent([*map(dp_accounting.GaussianDpEvent, multipliers)])
    renyi = dp_accounting.rdp.RdpAccountant(np.linspace(1.5, 60, 600)).compose(event).get_epsilon(1e-5)
    assert renyi == pytest.approx(3.0, rel=1e-3)
    assert 2.7 < dp_accounting.pld.PLDAccountant().compose(event).get_epsilon(1e-5) < 3.0


@pytest.mark.parametrize("epsilon", [0.001, 0.1, 1, 10, 500])
@pytest.mark.parametrize("delta", [1e-10, 1e-5, 0.1])
def test_the_conversion_is_opendp_s(epsilon, delta):
    from opendp import combinators, domains, measurements, metrics

    add_discrete_gaussian(np.zeros(1, np.int64), 1.0)
    rho = rho_for(epsilon, delta)
    noise = measurements.make_gaussian(
        domains.atom_domain(T="i64"), metrics.absolute_distance(T="i64"), (2 * rho) ** -0.5
    )
    assert combinators.make_zCDP_to_approxDP(noise).map(1).epsilon(delta) == pytest.approx(epsilon, rel=1e-3)
    assert epsilon_of(rho, delta) <= epsilon


@settings(max_examples=10)
@given(st.integers(0, 10**6))
def test_no_person_moves_an_answer_by_more_than_its_sensitivity(asked, seed):
    """The person has several rows, some of them wild."""
    table, study, requests = asked
    rng = np.random.default_rng(seed)
    rows = table.frame.iloc[rng.integers(len(table), size=rng.choice([1, 2, 9]))].assign(who=-1)
    rows = rows.assign(cost=rng.choice([0, -1e300, 1e12, np.nan, 5000], len(rows)))
    larger = replace(table, frame=pd.concat([table.frame, rows], ignore_index=True))
    ((without,), (with_,)) = (sites_of(one, study) for one in (table, larger))
    for request in requests:
        before, after = (request.question.answer(site.rows) for site in (without, with_))
        assert (after / UNIT == np.rint(after / UNIT)).all()
        assert np.linalg.norm(after - before) <= request.question.sensitivity
    assert requests[1].question.answer(with_.rows).sum() > requests[1].question.answer(without.rows).sum()


@pytest.mark.parametrize(("clients", "honest", "added", "variance"), [(3, None, 2, 1), (3, 3, 3, 1), (30, 15, 30, 2)])
def test_the_honest_sites_summed_noise_has_the_planned_deviation(clients, honest, added, variance):
    """Of many clients in one process, one draws for all."""

    class Nothing:
        sensitivity = 2.0

        def answer(self, own):
            return np.zeros(6000)

    table = table_of(make_frame().assign(site=np.arange(600) % clients), "site")
    sites, _ = _in_one_process(sites_of(table, study_of(table, 1.0, honest=honest)))
    total = sum(site_step(site, Request(Nothing(), 0.25)) for site in sites[:added])
    assert total.dtype == np.int64
    assert total.std() * UNIT == pytest.approx(2 * math.sqrt(variance / (2 * 0.25 * rho_for(1.0, 1e-5))), rel=0.06)


def test_a_site_refuses_to_overspend_and_no_sum_opens_without_all(asked):
    table, study, _ = asked
    (site,) = sites_of(table, study)
    site_step(site, Request(Size(), 0.7))
    for share in (0.31, -0.5, math.nan):
        with pytest.raises(RuntimeError, match="overspend"):
            site_step(site, Request(Size(), share))
    with pytest.raises(fb.InputError, match="Only 1 of 2"):
        run_release(replace(study, clients=2), [site])


def test_the_masked_sums_give_the_model_that_plain_ones_do_and_release_uses_them(monkeypatch):
    table = visits(client="hospital")
    study = study_of(table, 5.0)
    masked, plain = (run_release(study, sites_of(table, study, seeded()), *add) for add in ([SecureSum(3, 3)], []))
    assert masked.model.weights.tolist() == plain.model.weights.tolist()
    sums = []
    real = SecureSum.__call__
    monkeypatch.setattr(SecureSum, "__call__", lambda self, vectors: sums.append(self.threshold) or real(self, vectors))
    fb.release(table)
    assert 20 < len(sums) <= 25
    assert set(sums) == {3}


@pytest.mark.parametrize(
    ("values", "listed"),
    [([1, 2, 3], [1, 2, 3]), ([1.0, 2.0, np.nan], ["1", "2"]), (["A", "B", "C"], ["a", "b", "c"]), ([1, 2, 3], None)],
)
def test_a_level_is_trained_on_however_it_is_written(values, listed):
    codes = np.arange(3000) % 3
    frame = pd.DataFrame({"ward": np.array(values)[codes], "ill": (codes == 1) ^ (np.arange(3000) % 10 == 0)})
    table = load_declared(frame, target="ill", types={"ward": "category"})
    risk = release(table, 50, categories=listed and {"ward": listed}).probabilities(frame.head(3))[True]
    assert risk.tolist() == pytest.approx([0.1, 0.9, 0.1], abs=0.03)


def test_the_file_states_its_guarantee_and_predicts_as_before_saving(tmp_path):
    table = visits(4000, client="hospital", bounds={"age": (18, 90)})
    model = fb.release(table, 20, categories={"Ward": ["North", "South", "East"]}, thresholds=True)
    model.save(tmp_path / "model.json")
    loaded = fb.Predictor.load(tmp_path / "model.json")
    assert loaded.privacy == model.privacy
    stated = [model.privacy[name] for name in ("guarantee", "epsilon", "covers", "honest", "outside")]
    assert stated == ["record", 20, "the whole file", 2, []]
    assert {"the bounds given for age", "the categories given for sex, ward"} <= set(model.privacy["public"])
    assert loaded.probabilities(table.frame).to_numpy() == pytest.approx(model.probabilities(table.frame), abs=1e-6)
    table.frame.assign(sex=table.frame["sex"].str.upper()).to_csv(tmp_path / "new.csv", index=False)
    assert loaded.predict(tmp_path / "new.csv").tolist() == model.predict(table.frame).tolist()
    assert (model.predict(table.frame) == table.frame["readmitted"]).mean() > 0.82
    with pytest.warns(UserWarning, match="'sex' has a level that the schema does not list in 4,000 cells"):
        loaded.predict(table.frame.assign(sex="F"))


def test_nothing_but_the_schema_reaches_the_server_or_the_file():
    """Under a draft, the odd row would add a column, a class, a level, a group and a client."""
    frame = make_visits(600).assign(hiv=0)
    odd = {"hiv": 1, "readmitted": "died, J. Smith 3 May", "ward": "Zzyzx", "sex": "Xyzzy", "hospital": "St Quux"}
    larger = pd.concat([frame, frame[:1].assign(**odd), frame[:1].assign(**odd | {"readmitted": "no"})])
    schema = fb.load(frame, target="readmitted", group="sex", client="hospital").schema
    without, with_ = (fb.load(rows, schema=schema) for rows in (frame, larger))
    assert study_of(without, 1, **REMEDIES) == study_of(with_, 1, **REMEDIES)
    assert sum(len(site.rows.targets) for site in sites_of(with_, study_of(with_, 1))) == 601
    text = fb.release(with_, 10, **REMEDIES).to_json()
    assert [word for word in ("hiv", "Smith", "Zzyzx", "Xyzzy", "Quux") if word in text] == []


def test_a_class_that_no_row_has_is_in_the_model_all_the_same():
    frame = make_visits(600)
    schema = fb.load(frame, target="readmitted").schema.but(classes=["maybe", "no", "yes"])
    model = release(fb.load(frame.assign(readmitted="yes"), schema=schema), 50)
    assert model.classes == ("maybe", "no", "yes")
    assert set(model.predict(frame)) == {"yes"}


def test_a_guessed_schema_is_refused_and_the_two_lines_that_are_shown_declare_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"fb": fb, "source": make_visits(300)}
    names["table"] = fb.load(names["source"], target="readmitted")
    with pytest.raises(fb.InputError, match="guessed from its rows") as refusal:
        fb.release(names["table"])
    for line in str(refusal.value).splitlines()[-2:]:
        exec(line.strip(), names)
    assert fb.release(names["table"]).privacy["outside"] == []


def test_a_sample_and_resampled_rows_are_refused():
    table = visits()
    with pytest.raises(fb.InputError, match="was sampled"):
        fb.release(fb.load(table.frame, schema=table.schema, sample=500))
    with pytest.raises(fb.InputError, match="was resampled"):
        fb.release(fb.resample(fb.federate(table), "smote").table)


def test_declared_bounds_spare_the_sums_that_would_find_the_range():
    rng = np.random.default_rng(0)
    place = rng.normal(size=6000)
    frame = pd.DataFrame({"latitude": 51.5 + place / 100, "y": rng.random(6000) < expit(2 * place)})

    def spent_and_auc(**options):
        table = load_declared(frame, target="y", **options)
        study = study_of(table, 1.0)
        requests = requests_of(study, sites_of(table, study, seeded()))
        share = sum(request.share for request in requests if type(request.question).__name__ == "Histograms")
        return share, roc_auc_score(frame["y"], release(table, 1.0).probabilities(frame)[True])

    assert spent_and_auc()[0] == pytest.approx(0.5, abs=0.005)
    best = roc_auc_score(frame["y"], place)
    assert spent_and_auc(bounds={"latitude": (51.4, 51.6)}) == pytest.approx((0.14, best), abs=0.005)


@pytest.mark.parametrize(
    ("low", "spread"), [(0, 1), (7.35, 0.1), (1990, 30), (-5e8, 1e8), (2e-6, 1e-6), (pd.Timestamp("2024-01-01"), None)]
)
def test_it_finds_a_number_s_scale_without_bounds(low, spread):
    rng = np.random.default_rng(0)
    place = rng.random(6000)
    x = low + (pd.to_timedelta(place * 700, "D") if spread is None else spread * place)
    chance = expit(6 - 24 * abs(place - 0.5))
    table = table_of(pd.DataFrame({"x": x, "y": pd.Categorical(rng.random(6000) < chance)}))
    found = release(table, 1.0).probabilities(table.frame)[True]
    assert roc_auc_score(table.frame["y"], found) > roc_auc_score(table.frame["y"], chance) - 0.02


def test_a_closer_look_at_a_crowded_number_keeps_its_other_values():
    edges = np.linspace(16.0, 64, 13)
    found = Histogram(Grid(("hours",), edges), np.array([0, *[20] * 5, 900, *[20] * 6, 0, 0]), 10.0)
    assert found.crowded
    assert found.finer(keep_ends=True).edges[[0, 1, -2, -1]].tolist() == [16, 36, 40, 64]


def test_many_classes_come_near_logistic_regression():
    table = make_table(8000, classes=4)
    inputs = table.frame.filter(like="x")
    best = LogisticRegression().fit(inputs, table.frame["y"]).score(inputs, table.frame["y"])
    assert (release(table).predict(table.frame) == table.frame["y"]).mean() > best - 0.015


@pytest.mark.slow
def test_the_remedies_do_their_work(adult):
    rich = adult.frame[adult.classes.codes == adult.positive_code]

    def recall(**options):
        found = release(adult, 1.0, **options).predict(rich) == rich[adult.target]
        return found.groupby(rich["sex"] == "Male").mean()

    plain = recall()
    assert np.ptp(plain) > 0.15 > 0.07 > np.ptp(recall(thresholds=True))
    assert recall(class_weights=True).mean() > plain.mean() + 0.2


@pytest.mark.slow
@pytest.mark.parametrize(("epsilon", "least"), [(0.1, 0.885), (1, 0.910)])
def test_adult(epsilon, least):
    table = fb.load("adult-full")
    scores = []
    for seed in range(5):
        test = fb.federate(table, seed=seed).part == TEST
        chances = release(table, epsilon, seed, ~test).probabilities(table.frame[test]).iloc[:, 1]
        scores.append(roc_auc_score(table.classes.codes[test], chances))
    assert np.mean(scores) >= least


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("rows", "epsilon"), [(12, 0.001), (12, 500), (120, 1)])
def test_tiny_tables_give_a_whole_model(rows, epsilon, seed, tmp_path):
    table = visits(rows, client="hospital")
    release(table, epsilon, seed, class_weights=seed % 2 == 1, **REMEDIES).save(tmp_path / "model.json")
    assert fb.Predictor.load(tmp_path / "model.json").probabilities(table.frame).sum(axis=1).tolist() == pytest.approx(
        [1] * rows
    )


def test_an_empty_site_adds_its_share_and_nothing_else():
    table = visits(3000, client="hospital")
    model = release(table, used=table.owners.codes > 0, **REMEDIES)
    assert (model.predict(table.frame) == table.frame["readmitted"]).mean() > 0.8


def test_it_says_what_went_less_well():
    with pytest.warns(UserWarning, match="too few rows for ε = 0.01"):
        fb.release(visits(), 0.01)
    with pytest.warns(UserWarning, match="No value of 'x1' stood out"):
        fb.release(table_of(make_frame().assign(x1=1e20)), 500)
    with pytest.warns(UserWarning, match="No threshold moved"):
        fb.release(table_of(make_frame(3000).assign(g=pd.Categorical(["g0"] * 3000))), 5, thresholds=True)
    with pytest.warns(UserWarning, match="leaves out 'South' of 'ward'"):
        fb.release(visits(), 50, categories={"ward": ["North"]})
    names = pd.DataFrame({"g": [f"level {at}" for at in range(200)]})
    codes = pd.Series(codes_of(names["g"]))
    twins = names["g"][codes == codes[codes.duplicated()].iloc[0]].to_numpy()
    frame = make_frame(groups=0).assign(g=pd.Categorical(np.resize(twins, 600)))
    with pytest.warns(UserWarning, match="of 'g' share a code"):
        fb.release(table_of(frame), 50)


def test_the_codes_are_part_of_the_format():
    labels = pd.DataFrame({"a": ["Female", " female", None, "?", "True", "1.0"]})
    assert codes_of(labels["a"]).tolist() == [517, 517, 740, 740, 246, 246]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"epsilon": None}, "needs an ε"),
        ({"epsilon": 0}, "epsilon"),
        ({"delta": 1}, "delta"),
        ({"honest": 2}, "more than the 1 client"),
        ({"honest": 0}, "honest must be"),
        ({"thresholds": "yes"}, "True or False"),
        ({"categories": ["ward"]}, "categories must be"),
        ({"categories": {"wart": ["a"]}}, "Did you mean 'ward'"),
        ({"categories": {"age": [1]}}, "holds no categories"),
        ({"categories": {"ward": "North"}}, "must list"),
        ({"categories": {"ward": ["a", "A"]}}, "each once"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(fb.InputError, match=cause):
        fb.release(visits(), **options)


def test_only_a_table_is_taken():
    with pytest.raises(fb.InputError, match="Expected a Table"):
        fb.release(fb.federate(make_table()))
    with pytest.raises(fb.InputError, match="needs a group column"):
        fb.release(make_table(groups=0), thresholds=True)


@pytest.mark.parametrize(
    "damage",
    [
        lambda saved: saved["ramps"].pop(),
        lambda saved: saved["ramps"][0].__setitem__(0, 999),
        lambda saved: saved["ramps"][0].__setitem__(1, 1e6),
        lambda saved: saved["inputs"][-1]["codes"].append(5),
        lambda saved: saved["inputs"][-1].pop("codes"),
        lambda saved: saved.update(groups_by_code=True),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    release(make_table(3000)).save(path := tmp_path / "model.json")
    damage(saved := json.loads(path.read_text()))
    path.write_text(json.dumps(saved))
    with pytest.raises(fb.InputError, match="not a whole model"):
        fb.Predictor.load(path)
