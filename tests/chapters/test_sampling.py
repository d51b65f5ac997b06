from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from samples import make_frame, make_table, table_of
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

import fbhelpers as fb
from fbhelpers.chapters.sampling import analysis, deciding, findings
from fbhelpers.chapters.sampling.scoring import CHOOSING, ROUNDS, THRESHOLD
from fbhelpers.data.federation import TEST, VALIDATION
from fbhelpers.data.rows import Rows
from fbhelpers.metrics.measures import BALANCED, MACRO_F1

FRAME = make_frame(9000, groups=0, numbers=2)
RARE = table_of(FRAME[(FRAME["y"] == "c0") | (FRAME.index % 8 == 0)].reset_index(drop=True))
QUICK = {"clients": 2, "hidden": (), "rounds": 10, "learning_rate": 0.3, "details": True, "jobs": 1, "progress": False}


def made_up(gains, test_gain=0.0, noise=1e-4, seeds=5, scenarios=("s",), epsilons=(np.inf, 1.0)):
    rng, rows = np.random.default_rng(0), []
    for (method, gain), *setting, seed in product({"none": 0, **gains}.items(), scenarios, epsilons, range(seeds)):
        for measure, change in [(CHOOSING, gain), (MACRO_F1, test_gain * (method != "none"))]:
            rows.append((method, *setting, seed, measure, 0.01 * seed + change + rng.normal(0, noise)))
    return pd.DataFrame(rows, columns=["method", "scenario", "epsilon", "seed", "measure", "value"])


def advice(*args, **keywords):
    return analysis.recommend(analysis.effects(made_up(*args, **keywords)))


def test_the_best_clear_gain_is_recommended_but_never_one_that_voids_epsilon():
    assert advice({"smote": 0.05, "under": 0.01, "class weights": 0.02})["method"].tolist() == [
        "smote",
        "class weights",
    ]
    assert advice({"smote": 0.05, "class weights": -0.02})["method"].tolist() == ["smote", "none"]


def test_a_slight_gain_or_one_on_test_rows_alone_recommends_nothing():
    found = advice({"smote": 0.002, "class weights": 0.0}, test_gain=0.1)
    assert findings.advice_table(found)["advice"].tolist() == [findings.LEAVE] * 2


def test_a_large_gain_that_is_not_proven_is_called_open_and_not_advice_to_leave_the_data_alone():
    scores = made_up({"class weights": 0.09}, test_gain=0.09, epsilons=[np.inf])
    scores["value"] += (scores["method"] != "none") * 0.1 * (scores["seed"] - 2)
    found = analysis.recommend(analysis.effects(scores))
    assert (found["method"].item(), found["open"].item()) == ("none", True)
    assert findings.LEAVE not in findings.recommendation(found) + findings.headline(found)


def test_the_chances_of_an_error_at_all_looks_and_methods_add_up_to_5_percent():
    looks = analysis.planned_looks(5, 40)
    scores = made_up(dict.fromkeys("abc", 0.0), noise=0.1, seeds=40, epsilons=[np.inf])
    values = scores[scores["measure"] == CHOOSING].pivot(index="seed", columns="method", values="value")
    spent = 0
    for seeds in looks:
        for row in analysis.effects(scores[scores["seed"] < seeds], looks).query("measure == @CHOOSING").itertuples():
            spent += stats.ttest_1samp((values[row.comparison] - values["none"])[:seeds], row.low).pvalue
    assert looks == [5, 10, 20, 40]
    assert spent == pytest.approx(0.05)


def test_seeds_are_added_only_to_what_is_open_and_equal_those_of_one_sweep(monkeypatch):
    monkeypatch.setattr(deciding, "WORTHWHILE", 0.0)
    methods = {"none": {}, "same": {"learning_rate": 0.35}, "useless": {"faulty": 2, "fault": "reverse"}}

    def runs(seeds):
        return analysis.with_threshold(
            fb.sweep(make_table(3000, numbers=2), ["iid"], [None], seeds, variants={"method": methods}, **QUICK)
        )

    scores = analysis.with_more_seeds(runs(range(6)), [6, 8], jobs=1)
    assert scores.groupby("method")["seed"].nunique()[list(methods)].tolist() == [8, 8, 6]
    both = scores.merge(analysis.method_scores(runs(range(8))), on=["method", "seed", "measure"])
    assert len(both) == len(scores)
    np.testing.assert_array_equal(both["value_x"], both["value_y"])


def test_scores_equal_scikit_learn_s():
    table, settings = make_table(1500, classes=4), {"rounds": 40, "evaluate_every": 2, "learning_rate": 0.2}
    run = fb.train(fb.federate(table, clients=3), **settings)
    runs = fb.sweep(table, ["iid"], [None], clients=3, details=True, jobs=1, **settings)
    found = analysis.method_scores(runs).set_index("measure")["value"]
    pair = run.predictions["target"], run.predictions["predicted"]
    assert [found[MACRO_F1], found[BALANCED]] == pytest.approx(
        [f1_score(*pair, average="macro"), balanced_accuracy_score(*pair)]
    )
    assert 2 < found[ROUNDS] < 40


def test_the_threshold_is_the_best_on_the_validation_rows_and_leaves_auc_alone():
    runs = analysis.with_threshold(fb.sweep(RARE, ["iid"], [None], variants={"method": {"none": {}}}, **QUICK))
    found = analysis.method_scores(runs).set_index(["method", "measure"])["value"]
    federation = fb.federate(RARE, clients=2)
    model = fb.train(federation, hidden=(), rounds=10, learning_rate=0.3).model
    validation, test = Rows.concatenate(federation.rows(VALIDATION, at) for at in (0, 1)), federation.rows(TEST)

    def odds(rows):
        return model(torch.tensor(rows.features)).diff()[:, 0].exp().detach().numpy()

    def f1(rows, cut):
        return f1_score(rows.classes, odds(rows) > cut, average="macro")

    common, rare = np.bincount(validation.classes) + 1
    cut = max((rare / common) ** np.linspace(0, 2, 21), key=lambda cut: f1(validation, cut))
    assert found["none", MACRO_F1] + 0.02 < found[THRESHOLD, MACRO_F1] == pytest.approx(f1(test, cut))
    assert found[THRESHOLD, "AUC"] == found["none", "AUC"] == pytest.approx(roc_auc_score(test.classes, odds(test)))
