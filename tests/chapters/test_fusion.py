"""Chapter 6: which rules run, how they are scored, and how they are ranked."""

import numpy as np
import pandas as pd
import pytest
from samples import make_table

import fbhelpers as fb
from notebooks import definitions

NOTEBOOK = definitions("06_fusion")


def scores_of(**rules):
    """Each rule is given as its accuracy without the fault and with it, and then its balanced accuracy with it."""
    rows = []
    for rule, (honest, faulty, balanced) in rules.items():
        rows += [(rule, "no fault", "accuracy", honest), (rule, "no fault", "balanced accuracy", 0.7)]
        rows += [(rule, "reversed", "accuracy", faulty), (rule, "reversed", "balanced accuracy", balanced)]
    scores = pd.DataFrame(rows, columns=["fusion", "fault", "measure", "value"])
    return scores.assign(scenario="iid", epsilon=np.inf, seed=0, rule=scores["fusion"], diverged=False, n=500)


def ranking_of(**rules):
    scores = scores_of(**rules)
    return NOTEBOOK.rank_rules(fb.summarise(scores), NOTEBOOK.fault_damage(scores)).loc["iid"]


def test_a_rule_that_withstands_only_because_it_is_always_weak_does_not_lead():
    ranking = ranking_of(fedavg=(0.8, 0.3, 0.5), krum=(0.75, 0.75, 0.7), zeno=(0.83, 0.8, 0.7))
    assert ranking.index.tolist() == ["zeno", "krum", "fedavg"]
    assert ranking["leads"].tolist() == [True, False, False]
    assert ranking["withstands"].tolist() == [False, True, False]
    assert ranking["loss"].tolist() == pytest.approx([0.03, 0, 0.5])


def test_near_rules_tie_and_the_worst_case_can_be_without_a_fault():
    ranking = ranking_of(fedavg=(0.8, 0.8, 0.7), median=(0.795, 0.81, 0.7), krum=(0.7, 0.85, 0.7))
    assert ranking["worst"].to_dict() == pytest.approx({"fedavg": 0.8, "median": 0.795, "krum": 0.7})
    assert ranking["leads"].tolist() == [True, True, False]


def test_keeping_the_accuracy_while_losing_the_rare_class_is_not_withstanding():
    damage = NOTEBOOK.fault_damage(scores_of(fedavg=(0.96, 0.95, 0.5), median=(0.96, 0.95, 0.68)))
    assert damage.set_index("fusion")["withstands"].to_dict() == {"fedavg": False, "median": True}
    ranking = ranking_of(fedavg=(0.96, 0.955, 0.5), median=(0.96, 0.95, 0.68))
    assert ranking["leads"].to_dict() == {"fedavg": False, "median": True}


def test_a_run_that_diverges_is_scored_as_a_constant_model_and_does_not_withstand():
    table = make_table(1500)
    faults = {"no fault": {}, "reversed": {"faulty": 1, "fault_scale": 1e20}}
    settings = {"fusions": ["fedavg", "median"], "rounds": 30, "learning_rate": 0.5, "clients": 5, "jobs": 1}
    runs = fb.sweep(table, ["iid"], [None], variants={"fault": faults}, details=True, **settings)
    damage = NOTEBOOK.fault_damage(NOTEBOOK.score_runs(runs, table)).set_index("fusion")
    assert damage[["diverged", "withstands"]].to_numpy().tolist() == [[True, False], [False, True]]
    assert damage.loc["fedavg", "accuracy"] == table.frame["y"].value_counts(normalize=True).max()
    assert damage.loc["fedavg", "value"] < -0.2


def test_a_rule_that_voids_epsilon_is_marked_in_all_its_runs():
    table = make_table()
    runs = fb.sweep(table, ["iid"], [None, 1], fusions=["fedavg", "q-fedavg"], rounds=1, details=True, jobs=1)
    scores = NOTEBOOK.score_runs(runs, table)
    assert (scores["rule"] != scores["fusion"]).equals(scores["fusion"] == "q-fedavg")


def test_voice_is_1_under_fedavg_and_0_when_the_minority_s_holders_are_set_aside():
    table = make_table(1000, groups=2)
    counts = fb.federate(table, "non-iid-100", 4, n=1).counts("group")
    holds_minority = counts[counts.sum().idxmin()].to_numpy() > 0
    rules = ["fedavg", lambda updates: updates.mean(1.0 - holds_minority)]
    runs = fb.sweep(table, ["non-iid-100"], [None], clients=4, fusions=rules, rounds=2, details=True, jobs=1)
    assert holds_minority.sum() == 2
    assert fb.minority_voice(runs)["value"].tolist() == pytest.approx([1, 0])


@pytest.mark.parametrize(
    ("wanted", "clients", "faulty", "usable"),
    [
        (["zeno", "trimmed-mean", "multi-krum"], 4, 1, ["zeno(f=1)", "trimmed-mean(f=1)", "multi-krum"]),
        (["median", "zeno(f=0)", None, "median"], 4, 1, ["median", "zeno(f=0)"]),
        (["zeno"], 10, 2, ["zeno"]),
        (["zeno", "zeno(f=3)"], 10, 3, ["zeno(f=3)"]),
    ],
)
def test_a_robust_rule_gets_the_f_of_the_fault_where_it_can(wanted, clients, faulty, usable):
    assert fb.usable_rules(wanted, clients, faulty) == (usable, [])


def test_a_rule_that_needs_more_clients_is_left_out_with_a_reason():
    usable, (reason,) = fb.usable_rules(["fedavg", "krum(f=2)"], clients=4, faulty=1)
    assert usable == ["fedavg"]
    assert "7 clients" in reason


def test_with_four_clients_a_robust_rule_says_that_it_allows_for_no_fault():
    federation = fb.federate(make_table(), clients=4)
    with pytest.warns(UserWarning, match="Zeno has f = 0"):
        fb.train(federation, rounds=1, fusion="zeno")
    with pytest.warns(UserWarning, match="f=1 takes 5 clients"):
        fb.sweep(federation.table, ["iid"], [None], clients=4, rounds=1, fusion="multi-krum", jobs=1)


def test_the_safest_rule_must_do_well_in_every_scenario():
    even = scores_of(fedavg=(0.8, 0.3, 0.5), krum=(0.84, 0.84, 0.7), zeno=(0.82, 0.82, 0.7))
    skewed = scores_of(fedavg=(0.8, 0.3, 0.5), krum=(0.72, 0.72, 0.7), zeno=(0.82, 0.81, 0.7)).assign(scenario="skewed")
    scores = pd.concat([even, skewed])
    notebook = definitions("06_fusion", means=fb.summarise(scores), damage=NOTEBOOK.fault_damage(scores))
    assert "(krum) keeps 0.840" in notebook.best_rules(["iid"])
    assert "(zeno) keeps 0.810" in notebook.best_rules(["iid", "skewed"])
