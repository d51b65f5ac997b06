"""A continuous target, from reading it to releasing its model."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics
from sklearn.linear_model import LinearRegression

import fbhelpers as fb
from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.target import Spread
from fbhelpers.data.federation import TRAIN
from fbhelpers.data.people import People
from fbhelpers.metrics import probabilities, regression
from fbhelpers.training.calibration import Residuals
from fbhelpers.training.ridge import ridge_path
from notebooks import run_here

pytestmark = pytest.mark.filterwarnings("ignore::fbhelpers.errors.DataWarning")
OPTIONS = {"target": "price", "types": {"price": "number"}, "group": "kind", "client": "town"}
SKLEARN = {"rmse": metrics.root_mean_squared_error, "mae": metrics.mean_absolute_error, "r2": metrics.r2_score}


def houses(rows=3000, unit=1.0, origin=0.0):
    """The price is linear in the inputs, with an error whose deviation is 20 units."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"area": rng.normal(100, 20, rows), "age": rng.uniform(0, 50, rows)})
    frame["kind"] = rng.choice(["flat", "house"], rows)
    frame["town"] = rng.choice(["a", "b", "c"], rows)
    price = 2 * frame["area"] - frame["age"] + 30 * frame["kind"].eq("house") + rng.normal(0, 20, rows)
    return frame.assign(price=origin + unit * price)


@pytest.fixture(scope="module")
def table():
    return fb.load(houses(), schema=fb.load(houses(), **OPTIONS).schema)


@pytest.fixture(scope="module")
def federation(table):
    return fb.federate(table)


@pytest.fixture(scope="module")
def run(federation):
    return fb.train(federation, "tuned", epsilon=3.0)


def overall(scores):
    return scores.query("scope == 'overall'").set_index("metric")["value"]


def test_a_number_is_continuous_only_if_declared_and_its_saved_schema_says_so(tmp_path, table):
    with pytest.raises(fb.InputError, match="To predict the number, set types to"):
        fb.load(houses(), target="price")
    table.schema.save(tmp_path / "schema.yaml")
    again = fb.load(houses(), schema=tmp_path / "schema.yaml")
    assert again.continuous
    np.testing.assert_array_equal(again.targets, houses()["price"])
    with pytest.raises(fb.InputError, match="no positive class"):
        fb.load(houses(), positive=1, **OPTIONS)


def test_the_same_digits_as_classes_and_as_numbers_share_no_stored_run():
    frame = houses(300).assign(price=np.arange(300) % 3)
    as_classes, as_numbers = fb.load(frame, target="price"), fb.load(frame, target="price", types={"price": "number"})
    assert (as_classes.continuous, as_numbers.continuous) == (False, True)
    assert as_classes.fingerprint != as_numbers.fingerprint
    assert fb.load(frame, schema=as_classes.schema, types={"price": "number"}).continuous


def test_a_draft_that_can_list_no_class_does_not_turn_continuous():
    frame = houses(12).assign(price=np.arange(12) % 3)
    with pytest.raises(fb.InputError, match="at least two classes"):
        fb.load(frame, schema=fb.load(frame, target="price").schema)


def test_errors_equal_scikit_learn_s_overall_by_group_and_by_client(run, federation):
    rows = run.predictions.assign(client=np.array(federation.clients)[federation.test_clients])
    found = pd.concat([run.metrics, run.metrics_by_client.assign(name=run.metrics_by_client["client"])])
    found = found.set_index(["name", "metric"])
    for name, part in [("all", rows), *rows.groupby("group"), *rows.groupby("client")]:
        for metric, oracle in SKLEARN.items():
            assert found["value"][name, metric] == pytest.approx(oracle(part["target"], part["predicted"]))
        assert found["value"][name, "mean_error"] == pytest.approx((part["predicted"] - part["target"]).mean())
    last = run.history.query("model == 'global' and part == 'test'").iloc[-1]
    assert last[list(SKLEARN)].tolist() == pytest.approx(overall(run.metrics)[list(SKLEARN)].tolist())
    assert set(run.metrics_by_round["round"]) == {25, 50, 75, 100}
    assert (
        run.worst_group == run.metrics.query("scope == 'group' and metric == 'rmse'").nlargest(1, "value").name.item()
    )
    assert "RMSE" in run._repr_html_()


def test_without_dp_a_linear_model_reaches_least_squares(federation):
    inputs, trained = federation.encoder.transform(federation.table.frame), federation.part == TRAIN
    exact = LinearRegression().fit(inputs[trained], federation.table.targets[trained])
    run = fb.train(federation, hidden=[], batch_size=None, learning_rate=0.5, rounds=100)
    assert run.predictions["predicted"].to_numpy() == pytest.approx(
        exact.predict(inputs[run.predictions.index]), abs=0.01
    )


@pytest.mark.parametrize("settings", [{}, {"hidden": [], "faulty": 1, "fault": "flip", "group_weights": True}])
def test_both_engines_take_the_same_private_steps(federation, settings):
    fused, opacus = (fb.train(federation, epsilon=1.0, rounds=2, engine=one, **settings) for one in ("fused", "opacus"))
    np.testing.assert_allclose(fused.outcome.weights, opacus.outcome.weights, atol=1e-5)
    np.testing.assert_allclose(fused.history["loss"], opacus.history["loss"], rtol=1e-4)


def test_a_loss_of_one_s_own_gets_a_prediction_for_each_row(federation):
    def pinball(predicted, actual):
        return torch.maximum(0.9 * (actual - predicted), 0.1 * (predicted - actual))

    rows = fb.train(federation, loss=pinball, hidden=[], learning_rate=0.3, rounds=25).predictions
    assert (rows["predicted"] > rows["target"]).mean() == pytest.approx(0.9, abs=0.04)


def test_the_predictor_the_module_and_the_terms_give_the_run_s_predictions(run, tmp_path):
    rows = run.federation.table.frame.loc[run.predictions.index]
    run.predictor.save(tmp_path / "model.json", outside_epsilon=True)
    model = fb.Predictor.load(tmp_path / "model.json")
    expected = pytest.approx(run.predictions["predicted"].to_numpy(), abs=1e-3)
    assert model.predict(rows).to_numpy() == expected
    assert run.model(torch.from_numpy(run.federation.encoder.transform(rows)))[:, 0].detach().numpy() == expected
    total = np.zeros(len(rows))
    for term in model.terms().to_dict("records"):
        if term["applies"] == "number":
            total += term["coefficient"] * (rows[term["column"]].clip(term["from"], term["to"]) - term["from"])
        elif term["applies"] == "level":
            total += term["coefficient"] * rows[term["column"]].eq(term["level"])
        elif term["applies"] == "always":
            total += term["coefficient"]
    assert np.asarray(total) == expected
    with pytest.raises(fb.InputError, match="no probabilities"):
        model.probabilities(rows)
    shifted = rows.assign(price=rows["price"] + 100)
    assert (model.personalised(shifted).predict(rows) - shifted["price"]).mean() == pytest.approx(0, abs=0.5)


@pytest.mark.parametrize(("unit", "origin"), [(1e-7, 0), (1e6, 0), (1, 1e9)])
def test_the_unit_changes_nothing_but_the_unit(unit, origin):
    def summary(unit, origin):
        table = fb.load(houses(600, unit, origin), **OPTIONS)
        grid = fb.sweep(table, ["natural"], [1.0], [0, 1], recipe="tuned", rounds=10, jobs=1, progress=False)
        return fb.summarise(grid, ["rmse", "constant_rmse"], by="epsilon")

    plain, scaled = summary(1, 0), summary(unit, origin)
    columns = ["value", "low", "high"]
    np.testing.assert_allclose(scaled[columns] / unit, plain[columns], rtol=1e-3)
    written = fb.text.level(scaled.head(1)).split()[-1].removesuffix(".").replace(",", "")
    assert float(written) == pytest.approx(scaled["value"][0], rel=0.01)


@pytest.mark.parametrize("fitter", probabilities.fitters_for(1))
@pytest.mark.parametrize("rows", [30, 300])
def test_intervals_cover(fitter, rows):
    rng = np.random.default_rng(0)

    def fit(count):
        signal = rng.normal(size=count)
        return fitter(signal[None] + 0.2, signal + rng.laplace(size=count))

    truth = fit(10**6).value
    intervals = np.array([probabilities.interval_of(fitter, fit(rows)) for _ in range(500)])
    assert 0.92 <= np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) < 1


def test_r2_is_undefined_where_all_values_are_alike():
    assert np.isnan(regression.r2(np.zeros((1, 5)), np.full(5, 0.1)).value)
    assert np.isnan(regression.values_of(regression.sums(np.zeros(5, int), np.full(5, 0.1), np.zeros(5), 1))["r2"])


@pytest.mark.parametrize(
    "call",
    [
        lambda federation: fb.train(federation, class_weights=True),
        lambda federation: fb.train(federation, thresholds=True),
        lambda federation: fb.train(federation, fusion="fairfed"),
        lambda federation: fb.train(federation, fusion="ratio-loss"),
        lambda federation: fb.release(federation.table, thresholds=True),
        lambda federation: fb.resample(federation, "smote"),
        lambda federation: fb.diagnose(federation),
        lambda federation: fb.composition(federation),
        lambda federation: fb.valuate(federation, score="auc"),
        lambda federation: fb.sweep(federation.table, ["iid"], [None], measures=["f1"]),
    ],
)
def test_what_needs_classes_says_so(federation, call):
    with pytest.raises(fb.InputError, match="continuous"):
        call(federation)


def test_best_goes_by_the_lowest_rmse(table):
    grid = {"learning_rate": [1e-4, 0.1]}
    runs = fb.sweep(table, ["natural"], [None], grid=grid, rounds=5, details=True, jobs=1, progress=False)
    assert runs.best().chosen["learning_rate"].tolist() == [0.1]
    assert runs.troubles().no_better_than_mean == 1


def test_a_client_with_wrong_values_contributes_harm():
    frame = houses(900)
    frame.loc[frame["town"] == "c", "price"] += 100
    frame["part"] = np.where((frame.index % 4 == 0) & (frame["town"] != "c"), "test", "train")
    values = fb.valuate(fb.federate(fb.load(frame, split="part", **OPTIONS)), "tuned", rounds=30, progress=False)
    assert values["contribution_high"]["c"] < 0 < values["contribution_low"]["a"]
    assert values["benefit_high"]["c"] < 0


def test_the_linear_ridge_s_left_out_loss_is_exact():
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(30, 3))
    targets = inputs @ [1.0, 2.0, 0.0] + rng.normal(size=30)
    design = np.c_[inputs - inputs.mean(axis=0), np.ones(30)]
    squares = 0
    for row in range(30):
        others = np.delete(design, row, axis=0)
        weights = np.linalg.solve(others.T @ others + np.diag([1e4] * 3 + [0.5]), others.T @ np.delete(targets, row))
        squares += (targets[row] - design[row] @ weights) ** 2
    first = ridge_path(inputs, np.zeros((30, 1)), targets, np.arange(30))[0]
    assert first.loss == pytest.approx(15 * np.log(squares / 2))


def test_small_parties_are_told_to_join_and_unlike_ones_are_not():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 20))).add_prefix("x")
    signal, noise, site = frame.sum(axis=1) / 4, rng.normal(size=1200), np.arange(1200) % 20

    def decision(values):
        table = fb.load(frame.assign(y=1e6 + values, site=site), target="y", types={"y": "number"}, client="site")
        return fb.compare(table, [10.0], repeats=1, details=True, jobs=1, progress=False).decision(10.0)

    alike = decision(signal + noise)
    assert alike.verdict == "join"
    assert "R² by +0." in str(alike)
    assert alike.means.query("metric == 'rmse' and arm == 'pooled'")["value"].item() == pytest.approx(1, abs=0.06)
    assert decision(signal * (-1) ** site + noise).verdict != "join"


@pytest.mark.parametrize(("unit", "origin"), [(1, 0), (1e-4, 0), (1e4, -1e6)])
def test_a_release_finds_the_target_s_scale_under_epsilon(unit, origin):
    frame = houses(6000, unit, origin)
    model = fb.release(fb.load(frame, schema=fb.load(frame, **OPTIONS).schema), epsilon=2.0)
    assert metrics.root_mean_squared_error(frame["price"], model.predict(frame)) < 25 * unit
    assert model.privacy["covers"] == "the whole file"


@pytest.mark.parametrize("origin", [0, 1e5])
def test_a_release_from_too_few_rows_is_refused_unless_the_target_has_bounds(origin):
    frame = houses(15, origin=origin)
    schema = fb.load(houses(origin=origin), **OPTIONS).schema
    with pytest.raises(fb.InputError, match="hides where the values of 'price' lie"):
        fb.release(fb.load(frame, schema=schema), 0.5)
    bounded = schema.but(columns=schema.columns | {"price": schema.columns["price"].but(bounds=(origin, origin + 400))})
    predicted = fb.release(fb.load(frame, schema=bounded), 0.5).predict(frame)
    assert predicted.tolist() == pytest.approx([origin + 200] * 15, abs=800)


def test_a_party_is_left_with_its_own_mean_where_a_release_would_be_refused():
    scores = fb.compare(fb.load(houses(150, origin=1e5), **OPTIONS), [0.1], repeats=1).query("metric == 'r2'")
    assert scores.query("arm == 'federated'")["value"].tolist() == pytest.approx([0] * 3, abs=0.15)
    assert scores.query("arm == 'personalised'")["gain"].max() < 0


def test_a_party_without_training_rows_learns_nothing_from_the_test_rows():
    frame = houses(300).assign(part=lambda rows: np.where((rows["town"] == "c") | (rows.index < 40), "test", "train"))
    frame.loc[frame["town"] == "c", "price"] += 1000
    scores = fb.compare(fb.load(frame, split="part", **OPTIONS), [None], repeats=1)
    expected = frame.query("part == 'train'")["price"].mean() - frame.query("town == 'c'")["price"].mean()
    found = scores.query("client == 'c' and arm == 'alone' and metric == 'mean_error'")["value"].item()
    assert found == pytest.approx(expected, abs=0.5)


wild = st.lists(st.floats(-1e300, 1e300), min_size=2, max_size=8).map(np.array)


@given(wild)
def test_one_person_moves_each_new_sum_by_its_sensitivity_at_most(values):
    person = People.of(np.zeros(len(values), int))
    spread = Spread(3.0, 2.0)
    assert np.linalg.norm(spread.answer(OwnRows(pd.DataFrame(), values, person))) <= spread.sensitivity
    assert np.linalg.norm(Residuals(2.0).sums(values[::-1], values, person.shares)) <= 1


def test_calibration_recovers_a_known_line():
    predicted = np.random.default_rng(0).uniform(-1, 1, 50_000)
    residuals = Residuals.for_noise(50_000, 0.0)
    sums = residuals.sums(predicted, 1.3 * predicted + 0.2, np.ones(50_000))
    assert residuals.calibration(sums, 50_000, 0.0) == pytest.approx((1.3, 0.2), abs=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("roles", [["-p", "group", "kind", "-p", "client", "town"], []])
def test_three_chapters_run_and_the_others_say_that_they_do_not_apply(tmp_path, roles):
    houses(600).to_csv(tmp_path / "houses.csv", index=False)
    (tmp_path / "study.yaml").write_text(
        "dataset: houses.csv\ntarget: price\ntypes: {price: number}\nepsilons: [none, 1]\nseeds: [0, 1]\nrounds: 10\n"
        f"repeats: 1\nscenarios: [{'natural, ' * bool(roles)}iid, non-iid-50]\n"
    )
    chapters = [] if roles else [0, 1, 2]
    assert run_here(*chapters, "-f", "study.yaml", *roles, "--out", "out", cwd=tmp_path).exit_code == 0
    for report in (tmp_path / "out").glob("0*.html"):
        text = report.read_text()
        assert ("<strong>This chapter does not apply" in text) == (report.name > "03")
        assert report.name > "03" or "RMSE" in text
