"""The choice among methods, the moved threshold, and the functions of chapter 4's notebook."""

from itertools import product
from math import inf

import numpy as np
import pandas as pd
import pytest
import torch
from samples import make_frame, make_table, table_of
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, f1_score, roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.sampling import sequential
from fbhelpers.analyses.sampling.scoring import CRITERION
from fbhelpers.data.federation import TEST, VALIDATION
from fbhelpers.data.rows import Rows
from fbhelpers.report.verdicts.sampling import MethodChoice
from notebooks import definitions

FRAME = make_frame(9000, groups=0, numbers=2)
RARE = table_of(FRAME[(FRAME["y"] == "c0") | (FRAME.index % 8 == 0)].reset_index(drop=True))
QUICK = {"clients": 2, "hidden": (), "rounds": 10, "learning_rate": 0.3, "details": True, "jobs": 1, "progress": False}
SKEWED = "dirichlet(alpha=1, by=target)"


def made_up(gains, test_gain=0.0, noise=1e-4, seeds=5, scenario="natural", epsilons=(inf, 1.0), void=()):
    """Scores in which each method gains so much on the validation rows, and `test_gain` on the test rows."""
    rng = np.random.default_rng(0)
    rows = []
    for (method, gain), epsilon, seed in product({"none": 0, **gains}.items(), epsilons, range(seeds)):
        guarantee = "void" if method in void and epsilon < inf else "record"
        for measure, change in [(CRITERION, gain), ("macro F1", test_gain * (method != "none"))]:
            value = 0.01 * seed + change + rng.normal(0, noise)
            rows.append((method, scenario, epsilon, seed, guarantee, measure, value))
    return pd.DataFrame(rows, columns=["method", "scenario", "epsilon", "seed", "guarantee", "measure", "value"])


def choice_from(scores):
    effects = sequential.effects(scores, looks=[scores["seed"].nunique()])
    return MethodChoice(sequential.recommend(effects, 0.005), effects, scores, 0.005)


def sweep(table, methods, epsilons=(None,), seeds=(0,), **settings):
    return fb.sweep(table, ["iid"], epsilons, seeds, variants={"method": methods}, **QUICK | settings)


def test_the_best_clear_gain_is_recommended_but_never_one_that_voids_epsilon():
    def recommended(**gains):
        return choice_from(made_up(gains, void=["a"])).advice["method"].tolist()

    assert recommended(a=0.05, b=0.01, c=0.02) == ["a", "c"]
    assert recommended(a=0.05, c=-0.02) == ["a", "none"]


def test_a_slight_gain_or_one_on_test_rows_alone_recommends_nothing():
    choice = choice_from(made_up({"smote": 0.002, "class weights": 0.0}, test_gain=0.1))
    assert choice.advice[["method", "candidate", "open"]].to_numpy().tolist() == [["none", "none", False]] * 2
    assert "smote" not in choice.headline + str(choice)


def test_a_large_gain_that_is_not_proven_stays_open_and_is_no_advice_to_leave_the_data_alone():
    scores = made_up({"weights": 0.09}, test_gain=0.09, epsilons=[inf])
    scores["value"] += (scores["method"] != "none") * 0.1 * (scores["seed"] - 2)
    choice = choice_from(scores)
    assert choice.leading[["method", "candidate", "open"]].tolist() == ["none", "weights", True]
    assert "not proven" in choice.headline
    assert "+0.090" in str(choice)
    assert "leave" not in str(choice)


def test_one_seed_proves_nothing_and_rules_nothing_out():
    advice = choice_from(made_up({"a": 0.2}, seeds=1, epsilons=[inf])).advice
    assert advice[["method", "candidate", "open"]].to_numpy().tolist() == [["none", "a", True]]
    assert choice_from(made_up({"a": -0.2}, seeds=1)).advice["open"].all()
    assert sequential.planned_looks(1, 40) == [1]


def test_runs_that_all_diverged_are_no_evidence_against_the_methods():
    choice = choice_from(made_up({"a": 0.2}).assign(value=np.nan))
    assert choice.advice["eligible"].tolist() == [0, 0]
    assert "diverged" in choice.headline
    assert "leave" not in str(choice)


def test_a_gain_on_simulated_clients_is_no_advice_for_the_data_s_own():
    simulated = made_up({"smote": 0.1}, test_gain=0.1, scenario=SKEWED)
    both = choice_from(pd.concat([made_up({"smote": 0.0}), simulated]))
    assert both.leading[["scenario", "method"]].tolist() == ["natural", "none"]
    assert "smote" not in both.headline + str(both)
    for text in (choice_from(simulated).headline, str(choice_from(simulated))):
        assert all(part in text for part in ("smote", "simulated", "+0.100", "α = 1"))


def test_the_headline_prefers_a_proven_gain_to_a_larger_one_without_proof():
    unsteady = made_up({"a": 0.2}, test_gain=0.2, scenario="unsteady", epsilons=[inf])
    unsteady["value"] += (unsteady["method"] != "none") * 0.3 * (unsteady["seed"] - 2)
    steady = made_up({"b": 0.02}, test_gain=0.02, scenario="steady", epsilons=[inf])
    choice = choice_from(pd.concat([unsteady, steady]))
    assert choice.advice["candidate"].tolist() == ["a", "b"]
    assert choice.leading["method"] == "b"
    assert all(gain in str(choice) for gain in ("+0.020", "+0.200"))


def test_the_chances_of_an_error_at_all_looks_and_methods_add_up_to_5_percent():
    looks = sequential.planned_looks(5, 40)
    scores = made_up(dict.fromkeys("abc", 0.0), noise=0.1, seeds=40, epsilons=[inf])
    values = scores[scores["measure"] == CRITERION].pivot(index="seed", columns="method", values="value")
    spent = 0
    for seeds in looks:
        effects = sequential.effects(scores[scores["seed"] < seeds], looks)
        for row in effects[effects["measure"] == CRITERION].itertuples():
            spent += stats.ttest_1samp((values[row.method] - values["none"])[:seeds], row.low).pvalue
    assert looks == [5, 10, 20, 40]
    assert spent == pytest.approx(0.05)


def test_it_is_the_run_s_guarantee_and_not_its_name_that_keeps_a_method_out():
    methods = {"none": {}, "smote": {"class_weights": True}, "a": {"resample": "under"}, "b": {"fusion": "q-fedavg"}}
    choice = fb.choose_method(sweep(RARE, methods, [None, 1], [0, 1]), most_seeds=0)
    judged = choice.effects[choice.effects["measure"] == CRITERION].groupby("epsilon")["method"].agg(list)
    assert judged.to_dict() == {inf: ["smote", "a", "b"], 1: ["smote"]}
    private = choice.effects.query("epsilon == 1 and measure == 'accuracy'")
    assert private["guarantee"].tolist() == ["record", "void", "void"]


def test_a_method_that_reads_validation_rows_is_known_by_its_rule_and_not_its_name():
    methods = {"none": {}, "mine": {"fusion": "ratio-loss"}, "ratio loss": {"class_weights": True}}
    runs = sweep(RARE, methods, [1], [0])
    assert fb.choose_method(runs).validation_readers == {"mine", "moved threshold"}


def test_nothing_is_recommended_under_dp_when_no_noise_is_added():
    runs = fb.move_threshold(sweep(RARE, {"none": {}}, [1], [0, 1], add_noise=False))
    choice = fb.choose_method(runs, jobs=1)
    assert choice.leading[["method", "candidate", "eligible"]].tolist() == ["none", "none", 0]
    assert "void" in choice.headline


def test_seeds_are_added_only_to_what_is_open_and_equal_those_of_one_sweep():
    table = make_table(3000, numbers=2)
    methods = {"none": {}, "same": {"learning_rate": 0.35}, "useless": {"faulty": 2, "fault": "reverse"}}

    def scores(seeds):
        runs = fb.move_threshold(sweep(table, methods, seeds=range(seeds)))
        return fb.choose_method(runs, most_seeds=8, least_gain=0, jobs=1).scores

    added = scores(6)
    assert added.groupby("method")["seed"].nunique()[list(methods)].tolist() == [8, 8, 6]
    both = added.merge(scores(8), on=["method", "seed", "measure"])
    assert len(both) == len(added)
    np.testing.assert_array_equal(both["value_x"], both["value_y"])


def test_runs_that_cannot_be_paired_are_refused():
    plain = sweep(RARE, {"none": {}})
    with pytest.raises(fb.InputError, match="nothing to choose"):
        fb.choose_method(plain)
    with pytest.raises(fb.InputError, match="exactly one"):
        fb.choose_method(fb.move_threshold(fb.move_threshold(plain)))
    for wrong in (plain.metrics, sweep(RARE, {"plain": {}})):
        for function in (fb.choose_method, fb.move_threshold):
            with pytest.raises(fb.InputError, match="named 'none'"):
                function(wrong)


def test_scores_equal_scikit_learn_s():
    table = make_table(1500, classes=4)
    settings = {"rounds": 40, "evaluate_every": 2, "learning_rate": 0.2}
    run = fb.train(fb.federate(table, clients=3), **settings)
    methods = {"method": {"none": {}}}
    runs = fb.sweep(table, ["iid"], [None], variants=methods, clients=3, details=True, jobs=1, **settings)
    found = fb.choose_method(fb.move_threshold(runs)).scores.query("method == 'none'").set_index("measure")["value"]
    pair = run.predictions["target"], run.predictions["predicted"]
    assert found["macro F1"] == pytest.approx(f1_score(*pair, average="macro"))
    assert found["balanced accuracy"] == pytest.approx(balanced_accuracy_score(*pair))
    assert 2 < found["rounds to converge"] < 40


def test_the_threshold_is_the_best_on_the_validation_rows_and_leaves_auc_alone():
    runs = fb.move_threshold(sweep(RARE, {"none": {}}))
    found = fb.per_run(runs.metrics, ["macro_f1", "auc"]).set_index(["method", "measure"])["value"]
    federation = fb.federate(RARE, clients=2)
    model = fb.train(federation, hidden=(), rounds=10, learning_rate=0.3).model
    validation = Rows.concatenate(federation.rows(VALIDATION, client) for client in (0, 1))
    test = federation.rows(TEST)

    def odds(rows):
        return model(torch.tensor(rows.features)).diff()[:, 0].exp().detach().numpy()

    def f1(rows, cut):
        return f1_score(rows.targets, odds(rows) > cut, average="macro")

    common, rare = np.bincount(validation.targets) + 1
    cut = max((rare / common) ** np.linspace(0, 2, 21), key=lambda cut: f1(validation, cut))
    assert found["none", "macro F1"] + 0.02 < found["moved threshold", "macro F1"] == pytest.approx(f1(test, cut))
    auc = roc_auc_score(test.targets, odds(test))
    assert found["moved threshold", "AUC"] == found["none", "AUC"] == pytest.approx(auc)


def test_resampled_clients_leave_out_the_withheld_and_give_no_size_under_five():
    frame = make_frame(603, groups=0).assign(site=["lone"] * 3 + ["small"] * 100 + ["mid"] * 200 + ["big"] * 300)
    frame.loc[frame["site"] == "mid", "y"] = ["c1"] * 4 + ["c0"] * 196
    before = fb.federate(table_of(frame, client="site"), "natural")
    federations = {"none": before} | {name: fb.resample(before, name) for name in ("under", "smote")}
    clients = fb.resampled_clients(federations).set_index(["method", "client"])

    assert set(clients.loc["none"].index) == {"mid", "big"}
    assert clients.groupby("method")["QI"].sum().tolist() == pytest.approx([1, 1, 1])
    counts = before.counts().loc["big"]
    assert clients.loc[("none", "big"), "LI"] == counts.max() / counts.min()
    assert clients.loc[("under", "big"), ["LI", "before", "after"]].tolist() == [1, counts.sum(), 2 * counts.min()]
    assert (clients["before"] - clients["removed"] + clients["added"] == clients["rows"]).all()
    notes = clients.xs("mid", level="client")["note"]
    assert notes.str.contains("under 5").tolist() == [False, True, True]
    assert not notes.str.replace("c1", "").str.contains("[1-4]").any()


class TestNotebook:
    @pytest.fixture
    def notebook(self):
        scenarios = {"natural": "natural", SKEWED: "α = 1"}
        return definitions("04_sampling", scenarios=scenarios, subject=["natural"], void=["a"])

    @staticmethod
    def changes(*rows):
        frame = pd.DataFrame(rows, columns=["scenario", "measure", "method", "value", "margin"])
        frame.insert(1, "epsilon", 1.0)
        margin = frame.pop("margin")
        side = np.sign(frame["value"]) * (frame["value"].abs() > margin)
        guarantee = np.where(frame["method"] == "a", "void", "record")
        return frame.assign(low=frame["value"] - margin, high=frame["value"] + margin, side=side, guarantee=guarantee)

    def test_a_void_method_is_marked_under_dp_only(self, notebook):
        rows = pd.DataFrame({"scenario": SKEWED, "epsilon": [1, inf, 1], "method": ["a", "a", "b"]})
        assert notebook.labelled(rows)["method"].tolist() == ["a (ε void)", "a", "b"]

    def test_neither_a_clear_harm_nor_a_larger_unclear_one_is_hidden(self, notebook):
        text = notebook.worst(
            self.changes(
                ("natural", "accuracy", "a", -0.02, 0.01),
                ("natural", "accuracy", "b", -0.11, 0.2),
                ("natural", "accuracy", "c", 0.3, 0.01),
                (SKEWED, "accuracy", "d", -0.4, 0.01),
            )
        )
        assert all(part in text for part in ("−0.020", "−0.110", "chance", "a (ε void)"))
        assert not any(part in text for part in ("“c”", "“d”"))

    def test_a_higher_brier_score_is_the_harm(self, notebook):
        rows = [("natural", "Brier score", "b", 0.04, 0.01), ("natural", "Brier score", "c", -0.09, 0.01)]
        text = notebook.worst(self.changes(*rows))
        assert "0.040" in text
        assert "“c”" not in text
