from itertools import product

import numpy as np
import pandas as pd
import pytest
from samples import make_table
from sklearn.metrics import balanced_accuracy_score, f1_score

import fbhelpers as fb
from fbhelpers.chapters.sampling import analysis as sampling


def advice(gains, test_gain=0.0):
    rng, rows = np.random.default_rng(0), []
    for (method, gain), epsilon, seed in product({"none": 0, **gains}.items(), [np.inf, 1.0], range(5)):
        for measure, change in [(sampling._CHOOSING, gain), (sampling.MACRO_F1, test_gain * (method != "none"))]:
            rows.append((method, "s", epsilon, seed, measure, 0.1 * seed + change + rng.normal(0, 1e-4)))
    frame = pd.DataFrame(rows, columns=["method", "scenario", "epsilon", "seed", "measure", "value"])
    return sampling.recommend(sampling.effects(frame))["method"].tolist()


def test_the_best_clear_gain_is_recommended_but_never_one_that_voids_epsilon():
    assert advice({"smote": 0.05, "under": 0.01, "class weights": 0.02}) == ["smote", "class weights"]
    assert advice({"smote": 0.05, "class weights": -0.02}) == ["smote", "none"]


def test_a_slight_gain_or_one_on_test_rows_alone_recommends_nothing():
    assert advice({"smote": 0.002, "class weights": 0.0}, test_gain=0.1) == ["none", "none"]


def test_scores_equal_scikit_learn_s():
    table, settings = make_table(1500, classes=4), {"rounds": 40, "evaluate_every": 2, "learning_rate": 0.2}
    run = fb.train(fb.federate(table, clients=3), **settings)
    runs = fb.sweep(table, ["iid"], [None], clients=3, details=True, jobs=1, **settings)
    found = sampling.method_scores(runs).set_index("measure")["value"]
    pair = run.predictions["target"], run.predictions["predicted"]
    assert [found[sampling.MACRO_F1], found[sampling.BALANCED]] == pytest.approx(
        [f1_score(*pair, average="macro"), balanced_accuracy_score(*pair)]
    )
    assert 2 < found[sampling.ROUNDS] < 40
