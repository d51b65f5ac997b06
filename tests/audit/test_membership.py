import numpy as np
import pytest
from samples import make_frame, make_table, table_of
from sklearn.metrics import roc_auc_score

import fbhelpers as fb
from fbhelpers.analyses.audit.membership import exposure
from fbhelpers.data.federation import TEST, TRAIN


def test_the_auc_is_scikit_learn_s_within_each_class():
    table = make_table(groups=0)
    part = fb.federate(table).part
    losses = (np.random.default_rng(0).normal(size=len(table)) + (part == TEST)).round(1)
    found = exposure(table, part, losses).set_index("name")["value"]
    for code, name in enumerate(table.classes.names):
        rows = (table.classes.codes == code) & np.isin(part, [TRAIN, TEST])
        assert found[name] == pytest.approx(roc_auc_score(part[rows] == TEST, losses[rows]))


def test_neither_a_hard_group_nor_a_lucky_split_passes_for_a_leak():
    table = make_table()
    part = np.where((table.groups.codes == 0) ^ (np.arange(len(table)) % 5 == 0), TEST, TRAIN)
    assert exposure(table, part, 1.0 * (table.groups.codes == 0))["value"].tolist() == [0.5] * 6
    lucky = 1.0 * (part == TEST)
    assert exposure(table, part, lucky)["value"].tolist() == [1] * 6
    assert exposure(table, part, lucky, [lucky, 2 * lucky])["value"].tolist() == [0.5] * 6


def test_a_model_that_learns_by_heart_is_exposed_and_dp_covers_it():
    frame = make_frame(500, numbers=60)
    table = table_of(frame.assign(y=np.random.default_rng(0).permutation(frame["y"])).astype({"y": "category"}))
    settings = {"clients": 2, "rounds": 60, "batch_size": 16, "learning_rate": 0.1}
    runs = fb.sweep(table, "iid", [None, 0.5], [0, 1, 2], details=True, jobs=1, **settings)
    found = fb.audit.membership_test(runs).query("name == 'everyone'").groupby("epsilon")["value"].mean()
    assert found[np.inf] > 0.65
    assert found[0.5] == pytest.approx(0.5, abs=0.05)


def test_a_run_that_diverged_is_left_out_and_a_void_epsilon_is_marked():
    broken = {"faulty": 1, "fault_scale": 1e20, "learning_rate": 0.5}
    variants = {"model": {"diverges": broken, "sound": {}, "no noise": {"add_noise": False}}}
    runs = fb.sweep(make_table(), "iid", [1], variants=variants, clients=3, rounds=20, details=True, jobs=1)
    found = fb.audit.membership_test(runs).query("name == 'everyone'")
    assert found[["model", "guarantee"]].to_numpy().tolist() == [["sound", "record"], ["no noise", "void"]]
