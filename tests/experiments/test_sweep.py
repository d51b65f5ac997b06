import json
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from samples import make_table
from torch import nn

import fbhelpers as fb
from fbhelpers.experiments import grid, keys
from fbhelpers.experiments import grid as grids
from fbhelpers.experiments import sweep as sweeping
from fbhelpers.experiments.grid import make_specs
from fbhelpers.experiments.workers import Workers

TABLE = make_table(groups=4)
GRID = {"scenarios": ["normal", "non-iid-50"], "epsilons": [1.0, None], "seeds": [3, 1], "clients": 4, "rounds": 2}
ONE = {"scenarios": ["dirichlet"], "epsilons": [1.0], "seeds": [0], "clients": 4, "rounds": 2, "jobs": 1}


@pytest.fixture
def trained(monkeypatch):
    """The seeds of the cells that train in this process."""
    seeds, real = [], grids.Training
    monkeypatch.setattr(grids, "Training", lambda *args: seeds.append(args[4]) or real(*args))
    return seeds


def test_a_sweep_is_each_cell_s_run_in_grid_order():
    swept = fb.sweep(TABLE, **GRID, jobs=1)
    specs = list(swept.groupby(["scenario", "epsilon", "seed"], sort=False))
    expected = list(product(GRID["scenarios"], GRID["epsilons"], GRID["seeds"]))
    assert [key for key, _ in specs] == [(scenario, epsilon or np.inf, seed) for scenario, epsilon, seed in expected]
    for (_, rows), (scenario, epsilon, seed) in zip(specs, expected, strict=True):
        run = fb.train(fb.federate(TABLE, scenario, 4, seed), epsilon=epsilon, seed=seed, rounds=2)
        assert rows[run.metrics.columns].reset_index(drop=True).equals(run.metrics)


@pytest.mark.slow
def test_the_number_of_workers_changes_nothing(monkeypatch, tmp_path):
    serial = fb.sweep(TABLE, **GRID, jobs=1)
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "other"))
    assert fb.sweep(TABLE, **GRID, jobs=2).equals(serial)


@pytest.mark.slow
def test_all_66_cells_of_the_thesis_train_within_their_budgets(adult):
    study = sweeping.run_specs(
        adult, make_specs(adult, sweeping.THESIS_SCENARIOS, grid.THESIS_EPSILONS, [0], rounds=2), Workers(1)
    )
    assert study.metrics.query("scope == 'overall' and metric == 'accuracy'")["value"].notna().sum() == 66
    private = study.privacy.query("guarantee == 'record' and steps > 0")
    assert (private["spent"] / private["epsilon"]).between(0.95, 1).all()
    assert private["epsilon"].nunique() == 10


def test_a_second_run_trains_only_what_is_new(trained):
    first = fb.sweep(TABLE, **ONE)
    assert fb.sweep(make_table(groups=4), **ONE | {"scenarios": "dirichlet(alpha=0.5)"})["value"].equals(first["value"])
    fb.sweep(TABLE, **ONE | {"seeds": [0, 5]})
    assert trained == [0, 5]


@pytest.mark.parametrize(
    "change",
    [
        {"rounds": 3},
        {"delta": 1e-6},
        {"epsilons": [2]},
        {"clients": 5},
        {"alpha": 2},
        {"hidden": [8]},
        {"fusion": "fedprox"},
        {"unit": "client"},
    ],
)
def test_another_setting_is_another_cell(trained, change):
    fb.sweep(TABLE, **ONE)
    fb.sweep(TABLE, **ONE | change)
    assert len(trained) == 2


def test_changed_data_or_algorithm_is_never_served_from_the_store(trained, monkeypatch):
    fb.sweep(TABLE, **ONE)
    frame = TABLE.frame.copy()
    frame.loc[17, "x3"] += 1e-3
    fb.sweep(replace(TABLE, frame=frame), **ONE)
    monkeypatch.setattr(keys, "ALGORITHM_VERSION", -1)
    fb.sweep(TABLE, **ONE)
    assert len(trained) == 3


def test_a_changed_default_is_never_served_from_the_store(monkeypatch):
    before = keys.training_key("x", fb.Recipe(), 1.0, 1e-5)
    monkeypatch.setattr(fb.Recipe, "clip", 2.0)
    assert not set(before) & set(keys.training_key("x", fb.Recipe(clip=2.0), 1.0, 1e-5))
    assert before == keys.training_key("x", fb.Recipe(clip=1.0), 1.0, 1e-5)


def test_variants_are_sweeps_side_by_side(trained):
    steps = {"short": {}, "long": {"learning_rate": 0.3, "epsilons": [None]}}
    both = fb.sweep(TABLE, **ONE | {"seeds": iter([0])}, variants={"step": steps, "size": {3: {"clients": 3}}})
    for name, own in steps.items():
        alone = fb.sweep(TABLE, **ONE | own | {"clients": 3})
        assert both[both["step"] == name][alone.columns].reset_index(drop=True).equals(alone)
    assert len(trained) == 2


def test_an_own_module_is_stored_under_its_layers_and_weights(trained):
    module = nn.Linear(TABLE.n_features, 2)
    for model in (nn.Linear, nn.Linear, module, module):
        fb.sweep(TABLE, **ONE, model=model)
    assert len(trained) == 2
    module.bias.data += 1
    fb.sweep(TABLE, **ONE, model=module)
    assert len(trained) == 3


def test_cells_are_stored_as_they_finish(monkeypatch, store_folder):
    real = grids.Training
    monkeypatch.setattr(grids, "Training", lambda *args: real(*args) if args[4] < 2 else 1 / 0)
    with pytest.raises(ZeroDivisionError):
        fb.sweep(TABLE, **ONE | {"seeds": [0, 1, 2]})
    assert [path.suffix for path in store_folder.iterdir()] == [".npz", ".npz"]


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-40], lambda data: data[:300] + bytes(50) + data[350:]]
)
def test_a_damaged_entry_is_computed_again(trained, store_folder, damage):
    first = fb.sweep(TABLE, **ONE)
    (entry,) = store_folder.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert fb.sweep(TABLE, **ONE).equals(first)
    assert len(trained) == 2


def test_an_entry_from_a_newer_format_is_refused_and_kept(store_folder):
    fb.sweep(TABLE, **ONE)
    (entry,) = store_folder.iterdir()
    with np.load(entry, allow_pickle=False) as archive:
        assert json.loads(dict(archive)["about"].tobytes())["format"] == 1
    np.savez(entry, about=np.frombuffer(b'{"format": 2}', np.uint8))
    with pytest.raises(fb.InputError, match="store format 2"):
        fb.sweep(TABLE, **ONE)
    assert entry.exists()


def test_an_unusable_store_is_refused_before_training(trained, store_folder):
    store_folder.write_text("a file")
    with pytest.raises(fb.InputError, match="FBHELPERS_CACHE"):
        fb.sweep(TABLE, **ONE)
    assert not trained


def test_a_diverged_cell_is_named_and_the_rest_finish():
    with pytest.warns(UserWarning, match="diverged"):
        swept = fb.sweep(TABLE, **ONE | {"epsilons": [None, 1.0], "rounds": 20, "learning_rate": 1e12, "clip": 1e-14})
    assert swept.groupby("epsilon")["value"].count().astype(bool).to_dict() == {1.0: True, np.inf: False}


def test_batch_progress_is_plain_lines(capsys):
    fb.sweep(TABLE, **ONE)
    assert capsys.readouterr().err.startswith("1 of 1 runs trained in")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scenarios": ["iid", "non-iid-70"], "clients": 3}, "'non-iid-70'.*clients=2 or clients=4"),
        ({"epsilons": [1, -1]}, "epsilon"),
        ({"epsilons": [1, 1.0]}, "twice"),
        ({"seeds": []}, "empty"),
        ({"seeds": [None]}, "whole number"),
        ({"epsilon": 1}, "Did you mean 'epsilons'"),
        ({"noise": 1}, "takes the option 'noise'"),
        ({"jobs": 0}, "jobs"),
        ({"variants": {"step": [0.1, 0.2]}}, "variants must be"),
        ({"variants": {"seed": {"a": {}}}}, "has a column 'seed' already"),
        ({"variants": {"step": {"a": {}, "b": {"learning_rte": 1}}}}, "Did you mean 'learning_rate'"),
        ({"model": nn.Linear(1, 1)}, "must map"),
    ],
)
def test_a_bad_grid_is_refused_before_any_training(trained, change, message):
    with pytest.raises(fb.InputError, match=message):
        fb.sweep(TABLE, **ONE | change)
    assert not trained
