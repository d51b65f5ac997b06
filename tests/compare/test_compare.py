import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from processes import entries
from released import ROOT
from samples import make_frame, needs, table_of
from sklearn.metrics import accuracy_score, brier_score_loss, log_loss, roc_auc_score
from threadpoolctl import threadpool_limits

import fbhelpers as fb
from fbhelpers.analyses.compare import arms
from fbhelpers.data.splitting import PARTS, TEST

BENCHMARK = runpy.run_path(str(ROOT / "benchmarks/decision.py"))
QUICK = {"rounds": 10, "jobs": 1, "progress": False}


def sites(sizes=(200, 100, 60), **keywords):
    frame = make_frame(sum(sizes), **keywords)
    return table_of(frame.assign(site=pd.Categorical(np.repeat([f"s{at}" for at in range(len(sizes))], sizes))), "site")


def pick(scores, arm, metric="auc"):
    return scores[(scores["arm"] == arm) & (scores["metric"] == metric)].set_index("client")


def test_a_row_for_each_client_epsilon_arm_and_metric_with_gains_against_alone():
    scores = fb.compare(sites(), [None, 0.5], **QUICK)
    measured = "client epsilon arm metric value low high n gain gain_low gain_high"
    assert " ".join(scores) == f"{measured} shrunk shrunk_low shrunk_high"
    assert (scores["shrunk"].notna() == (scores["metric"] == "auc")).all()
    assert len(scores) == len(scores.drop_duplicates(["client", "epsilon", "arm", "metric"])) == 3 * 2 * 4 * 5
    assert scores.groupby("client")["n"].unique().map(list).to_dict() == {"s0": [200], "s1": [100], "s2": [60]}
    assert (scores["low"] < scores["value"]).all()
    assert (scores["value"] <= scores["high"]).all()
    values = scores.set_index(["metric", "arm", "client", "epsilon"]).sort_index()
    merits = {"auc": lambda x: x, "brier": lambda x: -x, "calibration_slope": lambda x: -abs(x - 1)}
    for metric, merit in merits.items():
        better = merit(values.loc[metric, "federated"]["value"]) - merit(values.loc[metric, "alone"]["value"])
        np.testing.assert_allclose(values.loc[metric, "federated"]["gain"], better, atol=1e-12)
    assert (scores.loc[scores["arm"] == "alone", ["gain", "gain_low", "gain_high"]] == 0).all(axis=None)
    assert scores.attrs["against"] == {
        np.inf: "nobody",
        0.5: "the server together with any one client, given a secure sum",
    }


def test_scores_are_scikit_learn_s_on_the_folds_of_federate():
    table = sites((100, 50))
    found = fb.compare(table, repeats=1, seed=3, details=True, **QUICK)
    logits = found.logits["personalised", 1.0][0].astype(float)
    risk = 1 / (1 + np.exp(logits[:, 0] - logits[:, 1]))
    own = table.owners.codes == 0
    actual = table.classes.codes
    folds = [own & (fb.federate(table, fold=(at, 5), seed=3).part == TEST) for at in range(5)]
    pairs = [actual[fold].sum() * (1 - actual[fold]).sum() / fold.sum() for fold in folds]
    expected = {
        "auc": np.average([roc_auc_score(actual[fold], risk[fold]) for fold in folds], weights=pairs),
        "brier": brier_score_loss(actual[own], risk[own]),
        "log_loss": log_loss(actual[own], risk[own]),
        "accuracy": accuracy_score(actual[own], risk[own] > 0.5),
    }
    for metric, value in expected.items():
        assert pick(found.scores, "personalised", metric).loc["s0", "value"] == pytest.approx(value)
    assert found.mean()["value"].to_numpy() == pytest.approx(
        found.scores.groupby(["metric", "arm"], sort=False)["value"].mean().unstack(sort=False).to_numpy().ravel()
    )
    women = (table.groups.codes == 1) & (actual == table.positive_code)
    recall = found.by_group.query("name == 'g1' and arm == 'personalised' and metric == 'true_positive_rate'")
    assert recall[["value", "n"]].iloc[0].tolist() == [(logits.argmax(axis=1) == actual)[women].mean(), women.sum()]


@pytest.mark.parametrize(
    "settings", [{"jobs": 1}, QUICK, QUICK | {"recipe": "thesis"}], ids=["study", "tuned", "thesis"]
)
def test_no_model_sees_the_labels_that_it_is_scored_on(settings):
    frame = sites((250, 150)).frame.assign(part=pd.Categorical.from_codes(np.arange(400) % 4 // 3 * 2, PARTS))
    table = replace(sites((250, 150)), frame=frame, split="part")
    flipped = frame.assign(y=frame["y"].where(frame["part"] != "test", frame["y"].cat.categories[0]))
    one, other = (fb.compare(own, details=True, **settings) for own in (table, replace(table, frame=flipped)))
    assert one.rows.sum() == 100
    for model, logits in one.logits.items():
        np.testing.assert_array_equal(logits, other.logits[model])


def test_alone_depends_on_no_other_client_s_labels():
    table = sites()
    frame = table.frame.assign(y=np.where(table.owners.codes == 2, table.frame["y"].iloc[::-1], table.frame["y"]))
    one, other = (fb.compare(own, **QUICK) for own in (table, replace(table, frame=frame.astype({"y": "category"}))))
    assert pick(one, "alone", "log_loss")["value"]["s0"] == pytest.approx(
        pick(other, "alone", "log_loss")["value"]["s0"], abs=1e-5
    )
    assert pick(one, "pooled", "log_loss")["value"]["s0"] < pick(other, "pooled", "log_loss")["value"]["s0"] - 0.01


def test_a_client_alone_gets_the_recipe_s_network_where_regression_fails():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(1200, 2)), columns=["a", "b"])
    frame = frame.assign(y=pd.Categorical(frame["a"] * frame["b"] > 0), site=pd.Categorical(np.arange(1200) % 2))
    settings = {**QUICK, "rounds": 100, "folds": 2, "repeats": 1}
    table = table_of(frame, "site")
    assert pick(fb.compare(table, [None], hidden=[32], **settings), "alone")["value"].min() > 0.95
    assert pick(fb.compare(table, [None], **settings), "alone")["value"].max() < 0.65


def test_folds_are_stored_and_neither_the_store_nor_the_workers_change_a_result(tmp_path, monkeypatch):
    table = sites()
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "two"))
    parallel = fb.compare(table, **QUICK | {"jobs": 2})
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "one"))
    pd.testing.assert_frame_equal(fb.compare(table, **QUICK), parallel)
    assert len(entries(tmp_path / "one")) == 20
    fb.compare(table, [1.0, 2.0], **QUICK)
    assert len(entries(tmp_path / "one")) == 30
    monkeypatch.setattr(arms.Arms, "__call__", None)
    pd.testing.assert_frame_equal(fb.compare(fb.federate(table, seed=5), **QUICK), parallel)


def test_one_row_one_class_and_three_classes_give_what_is_defined():
    table = sites((150, 60, 6, 1), classes=3)
    frame = table.frame.assign(y=table.frame["y"].where(table.owners.codes != 2, "c0"))
    scores = fb.compare(replace(table, frame=frame), **QUICK)
    assert pick(scores, "personalised")["value"].notna().tolist() == [True, True, False, False]
    assert pick(scores, "personalised")["value"]["s0"] > 0.85
    assert pick(scores, "alone", "brier")["value"]["s3"] == pytest.approx(2 / 3)
    assert scores.query("metric == 'brier'").loc[:, :"gain_high"].notna().all(axis=None)


def test_a_simulated_federation_is_compared_without_its_test_rows():
    federation = fb.federate(sites(), "dirichlet(alpha=0.05, min_size=0, by=target)", clients=6)
    held = np.bincount(federation.owner[federation.owner >= 0], minlength=6)
    assert pick(fb.compare(federation, **QUICK), "federated")["n"].tolist() == held.tolist()


def test_a_person_s_rows_are_held_out_together_and_count_as_one():
    once = sites((60, 60))
    frame = pd.concat([once.frame.assign(who=np.arange(120))] * 4, ignore_index=True)
    single = pick(fb.compare(once, [None], **QUICK), "alone", "brier")
    scores = fb.compare(replace(once, frame=frame, person="who"), **QUICK)
    repeated = pick(scores, "alone", "brier")
    np.testing.assert_allclose(repeated["value"], single["value"], atol=0.01)
    assert ((repeated["high"] - repeated["low"]) > 0.7 * (single["high"] - single["low"])).all()
    assert set(pick(scores, "federated")["guarantee"]) == {"person"}


@pytest.mark.parametrize(
    ("settings", "noise"),
    [({}, "shared"), ({"noise": "local"}, "local"), ({"fusion": "zeno(f=1)"}, "local"), ({"unit": "client"}, "server")],
)
def test_the_noise_is_shared_where_it_can_be(settings, noise):
    assert fb.compare(sites(), details=True, **QUICK, **settings).privacy["noise"].tolist() == [noise]


def test_a_void_epsilon_and_divergence_are_said():
    with pytest.warns(UserWarning, match="ε is void"):
        assert set(fb.compare(sites(), fusion="q-fedavg", **QUICK)["guarantee"]) == {"none", "void"}
    with pytest.warns(UserWarning, match="diverged"):
        scores = fb.compare(sites(), [None], recipe="thesis", learning_rate=1e9, **QUICK)
    assert pick(scores, "personalised")["value"].isna().all()
    assert pick(scores, "alone")["value"].min() > 0.8


@pytest.mark.parametrize(
    ("source", "settings", "says"),
    [
        (lambda: table_of(make_frame()), {}, "has no client column"),
        (lambda: sites((100,)), {}, "nobody to federate with"),
        (lambda: sites().frame, {}, "Expected a Table or a Federation"),
        (lambda: fb.resample(fb.federate(sites()), "smote"), {}, "before fb.resample"),
        (sites, {"folds": 1}, "folds"),
        (sites, {"repeats": 0}, "repeats"),
        (sites, {"epsilons": []}, "epsilons is empty"),
        (sites, {"epsilons": [-1]}, "psilon|ε"),
        (sites, {"honest": 9}, "honest=9"),
        (sites, {"round": 3}, "Did you mean 'rounds'"),
    ],
)
def test_bad_input_is_refused_before_any_training(source, settings, says, monkeypatch):
    monkeypatch.setattr(arms.Arms, "__call__", None)
    with pytest.raises(fb.InputError, match=says):
        fb.compare(source(), **QUICK, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("share", [0.5, 0.1])
def test_without_a_signal_intervals_cover_chance_and_few_are_told_that_they_gain(share):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(100 * 30, 6))).add_prefix("x")
    frame = frame.assign(y=pd.Categorical(rng.random(len(frame)) < share), site=pd.Categorical(frame.index // 30))
    scores = fb.compare(table_of(frame, "site"), repeats=1, **QUICK).dropna(subset="value")
    auc = scores[scores["metric"] == "auc"]
    assert ((auc["low"] <= 0.5) & (auc["high"] >= 0.5)).groupby(auc["arm"]).mean().min() >= 0.9
    assert (auc["gain_low"] > 0).groupby(auc["arm"]).mean().max() <= 0.05
    assert pick(scores, "alone")["value"].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
@needs("heart")
@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::fbhelpers.errors.DataWarning")
def test_heart_alone_is_as_good_as_scikit_learn_and_flamby_s_split_reaches_its_aim():
    table = fb.load("heart")
    leads = []
    for seed in range(5):  # one hospital has eight negatives, and one draw of the folds moves its AUC by 0.02
        found = fb.compare(table, details=True, jobs=1, seed=seed)
        folds = [numbers == fold for numbers in found.folds.numbers for fold in range(5)]
        with threadpool_limits(1):
            theirs = np.mean([BENCHMARK["scikit_learn_alone"](table, name, folds) for name in table.owners.names])
        leads.append(pick(found.scores, "alone")["value"].mean() - theirs)
    assert np.mean(leads) >= -0.005
    scores = pick(fb.compare(BENCHMARK["flamby_heart"](), delta=1e-4, jobs=1), "federated", "accuracy")
    assert scores["n"].sum() == 253  # of its 254 test rows, one copies a training row
    assert scores["value"].mean() >= 0.72


@pytest.mark.slow
def test_on_stroke_personalised_beats_alone():
    scores = fb.compare(fb.load("stroke"), repeats=1, jobs=1).query("n >= 25")
    assert pick(scores, "personalised")["gain"].mean() >= 0.02
    assert (pick(scores, "personalised", "brier")["gain"] > 0).mean() >= 0.7
