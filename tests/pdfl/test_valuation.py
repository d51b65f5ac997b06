from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from samples import make_frame, make_table, table_of, value, with_sizes
from sklearn.metrics import balanced_accuracy_score, f1_score

import fbhelpers as fb
from fbhelpers.data.federation import TEST, VALIDATION
from fbhelpers.metrics.differences import paired_difference
from fbhelpers.metrics.measures import scorer
from fbhelpers.training.simulation import Training

FEDERATION = fb.federate(make_table(1500, classes=3, groups=0), "dirichlet", 4, alpha=1.0, min_size=100)
QUICK = {"rounds": 6, "batch_size": 32, "learning_rate": 0.2}


def trained_by(members, **settings):
    """`fb.train` on a federation in which the other clients have no training rows."""
    idle = (FEDERATION.owner >= 0) & ~np.isin(FEDERATION.owner, members)
    federation = replace(FEDERATION, part=np.where(idle, VALIDATION, FEDERATION.part))
    vars(federation)["encoder"] = FEDERATION.encoder
    return fb.train(federation, **QUICK | settings)


@pytest.mark.parametrize(
    ("epsilon", "score", "oracle"),
    [
        (None, "f1", lambda *pair: f1_score(*pair, average="weighted")),
        (2.0, "balanced_accuracy", balanced_accuracy_score),
    ],
)
def test_values_are_differences_between_plain_runs(epsilon, score, oracle):
    def scored(run, rows):
        return oracle(rows.targets, run.model(torch.tensor(rows.features)).argmax(1))

    measured = fb.valuate(FEDERATION, epsilon=epsilon, score=score, **QUICK).loc[1]
    everyone, own, test = (
        trained_by([0, 1, 2, 3], epsilon=epsilon),
        FEDERATION.rows(VALIDATION, 1),
        FEDERATION.rows(TEST),
    )
    assert measured["benefit"] == pytest.approx(scored(everyone, own) - scored(trained_by([1]), own))
    assert measured["contribution"] == pytest.approx(
        scored(everyone, test) - scored(trained_by([0, 2, 3], epsilon=epsilon), test)
    )
    assert measured["contribution"] != 0
    assert (measured["benefit_n"], measured["contribution_n"]) == (len(own.targets), len(test.targets))


@pytest.mark.parametrize("epsilon", [None, 5.0])
def test_flipped_labels_rank_last_and_twins_rank_alike(epsilon):
    frame = make_frame(3000, groups=0, numbers=3)
    flipped = frame[500:750].assign(y=frame["y"][500:750].map({"c0": "c1", "c1": "c0"}))
    parts = [frame[:250], frame[:250], frame[250:500], flipped, frame[750:]]
    federation = with_sizes(table_of(pd.concat(parts, ignore_index=True).astype({"y": "category"})), [250] * 4)
    measured = fb.valuate(federation, epsilon=epsilon, shapley=True, **QUICK | {"rounds": 15})
    assert measured["contribution"].idxmin() == measured["shapley"].idxmin() == 3
    assert measured["shapley"][3] < 0 < measured["shapley"][0]
    # Twins draw their own batches and noise. With full batches and no noise nothing sets them apart.
    assert abs(measured["shapley"][0] - measured["shapley"][1]) < 0.1 * np.ptp(measured["shapley"])
    plain = fb.valuate(federation, shapley=True, rounds=30, learning_rate=0.5)
    assert plain["shapley"][0] == pytest.approx(plain["shapley"][1], abs=1e-3)
    assert measured["shapley"].sum() == pytest.approx(measured.attrs["total"])


def test_sampled_shapley_values_agree_with_exact_ones():
    exact, sampled = (fb.valuate(FEDERATION, shapley=how, **QUICK) for how in ("exact", 200))
    assert (abs(exact["shapley"] - sampled["shapley"]) < 4 * sampled["shapley_error"]).all()


def test_one_client_an_empty_one_and_a_one_class_one():
    alone = fb.valuate(federation := fb.federate(FEDERATION.table, clients=1), shapley=True, **QUICK).loc[0]
    assert alone["benefit"] == 0
    assert 0 < alone["contribution"] < value(fb.train(federation, **QUICK).metrics, "overall", "f1")
    assert alone["contribution"] == pytest.approx(alone["shapley"])
    empty = fb.valuate(with_sizes(FEDERATION.table, [200, 0]), **QUICK).loc[1]
    assert (empty["contribution"], np.isnan(empty["benefit"])) == (0, True)
    assert (fb.valuate(fb.federate(FEDERATION.table, "non-iid-100", 3, n=1), **QUICK)["benefit"] <= 0).all()


@pytest.mark.slow
def test_coalitions_are_stored_and_workers_change_nothing(monkeypatch, tmp_path):
    serial = fb.valuate(FEDERATION, **QUICK)
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "other"))
    assert fb.valuate(FEDERATION, jobs=2, **QUICK).equals(serial)
    monkeypatch.setattr(Training, "final", None)
    assert fb.valuate(FEDERATION, **QUICK).equals(serial)
    with pytest.raises(TypeError):  # another deal of the same table is not served from the store
        fb.valuate(fb.federate(FEDERATION.table, "iid", 4), **QUICK)


def test_an_unseeded_valuation_stores_nothing(store_folder):
    fb.valuate(FEDERATION, seed=None, **QUICK)
    assert not list(store_folder.iterdir())


def test_divergence_gives_no_values():
    with pytest.warns(UserWarning, match="diverged"):
        assert fb.valuate(FEDERATION, rounds=20, learning_rate=1e12)["contribution"].isna().all()


@pytest.mark.parametrize("rows", [28, 300])
def test_the_interval_of_a_difference_covers(rows):
    rng, hits = np.random.default_rng(0), []
    for _ in range(300):
        actual, luck = rng.integers(2, size=rows), rng.random(rows)
        _, low, high = paired_difference(
            scorer("accuracy"), actual, actual ^ (luck < 0.15), actual ^ (abs(luck - 0.15) < 0.1), 2, rng
        )
        hits.append(low <= 0.05 <= high)
    assert 0.92 <= np.mean(hits) < 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"score": "f2"}, "'f1'"),
        ({"shapley": "yes"}, "shapley must be"),
        ({"shapley": 1}, "at least 4"),
        ({"epsilon": 0}, "epsilon"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(fb.InputError, match=message):
        fb.valuate(FEDERATION, **settings)


def test_only_some_clients_take_only_their_trainings_and_get_the_same_values(store_folder):
    some = fb.valuate(FEDERATION, only=[3, 1], **QUICK)
    assert len(list(store_folder.iterdir())) == 1 + 2 * 2
    assert some.equals(fb.valuate(FEDERATION, **QUICK).loc[[1, 3]])
    with pytest.raises(fb.InputError, match="only must name some of the clients"):
        fb.valuate(FEDERATION, only=[9], **QUICK)
