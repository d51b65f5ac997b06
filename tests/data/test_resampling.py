import numpy as np
import pandas as pd
import pytest
from samples import make_frame, make_visits, table_of, with_sizes
from sklearn.neighbors import NearestNeighbors

import fbhelpers as fb
from fbhelpers.data import blocks
from fbhelpers.data.federation import TEST, TRAIN, VALIDATION
from fbhelpers.data.resampling import METHODS

VISITS = make_visits(900).assign(readmitted=np.where(np.random.default_rng(3).random(900) < 0.2, "yes", "no"))
TABLE = fb.load(VISITS, target="readmitted", group=["sex", "smoker"], drop="sex")
FEDERATION = fb.federate(TABLE, "quantity", 4, alpha=3.0, min_size=60)


def with_minorities(*minorities, columns=("x0", "x1", "g")):
    """Clients of 40 rows with these many rows of class b, and a last client with no rows."""
    labels = [label for count in (*minorities, 20) for label in ["b"] * count + ["a"] * (40 - count)]
    frame = make_frame(len(labels))[list(columns)].assign(y=pd.Categorical(labels))
    return with_sizes(table_of(frame), [*[40] * len(minorities), 0])


@pytest.mark.parametrize("method", METHODS)
class TestEveryMethod:
    @pytest.mark.parametrize("scenario", ["quantity", "feature-noise"])
    def test_leaves_validation_and_test_rows_untouched(self, method, scenario):
        before = fb.federate(TABLE, scenario, 3)
        after = fb.resample(before, method)
        held_out = before.assignment.query("part != 'train'")
        assert after.assignment.query("part != 'train'").drop(columns="synthetic").equals(held_out)
        assert after.table.frame.loc[held_out.index].equals(TABLE.frame.loc[held_out.index])
        for part, at in [(TEST, -1), (VALIDATION, 0), (VALIDATION, 2)]:
            assert all(map(np.array_equal, before.rows(part, at), after.rows(part, at)))

    def test_evens_out_the_classes_and_records_it(self, method):
        after = fb.resample(FEDERATION, method)
        counts, record = after.counts(), after.resampling.record
        assert (counts["no"] == counts["yes"]).all()
        assert record["after"].equals(counts.sum(axis=1).rename("after"))
        assert after.assignment["synthetic"].sum() == record["added"].sum()
        assert after.assignment.index.equals(after.table.frame.index)
        assert after.table.frame.index.is_unique
        assert after.table.positive == TABLE.positive

    def test_makes_only_rows_that_the_client_could_have_had(self, method):
        after = fb.resample(FEDERATION, method)
        assert after.table.frame.dtypes.equals(TABLE.frame.dtypes)
        for client, rows in after.assignment.query("synthetic").groupby("client"):
            real = FEDERATION.assignment.query(f"client == {client} and part == 'train' and target == 'yes'")
            made, own = after.table.frame.loc[rows.index], TABLE.frame.loc[real.index]
            assert set(rows["group"]) <= set(real["group"])
            assert all(made[name].isin(own[name]).all() for name in ("ward", "hospital", "smoker"))
            assert all(made[name].between(own[name].min(), own[name].max()).all() for name in ("age", "cost", "date"))
            assert not made["cost"].isin(own["cost"]).all()

    @pytest.mark.parametrize("columns", [("x0", "x1", "g"), ("x0", "x1"), ("g",)])
    def test_handles_clients_with_0_1_or_3_minority_rows(self, method, columns):
        after = fb.resample(with_minorities(0, 1, 3, columns=columns), method)
        notes = after.resampling.record["note"].tolist()
        assert after.counts().iloc[0].tolist() == [40, 0]
        assert (after.counts().iloc[1:3] > 0).all(axis=None)
        assert (notes[0], notes[3]) == ("left alone: one class", "left alone: no rows")
        assert "one row duplicated" in notes[1] or "cut to 1 row" in notes[1]
        assert "k = 2" in notes[2] or "cut to 3 rows" in notes[2]

    def test_follows_the_seed_and_voids_the_guarantee(self, method):
        first, again, other = (fb.resample(FEDERATION, method, seed) for seed in (1, 1, 2))
        assert first.fingerprint == again.fingerprint != other.fingerprint
        run = fb.train(first, epsilon=1.0, rounds=1)
        assert set(run.privacy["guarantee"]) == {"void"}
        assert "void" in repr(run)
        assert set(fb.train(first, rounds=1).privacy["guarantee"]) == {"none"}


def test_each_method_s_size():
    federation = with_minorities(10)
    sizes = {method: fb.resample(federation, method).counts().iloc[0, 0] for method in METHODS}
    assert sizes.pop("smote-tomek") < 30
    assert sizes == {"under": 10, "smote": 30, "hybrid": 20, "dynamic": 10}
    record = fb.resample(FEDERATION, "dynamic").resampling.record
    assert ((record["method"] == "under") == (record["before"] > record["before"].mean())).all()


def test_a_group_that_loses_its_last_row_does_not_shift_the_others():
    frame = make_frame(200).assign(g=pd.Categorical(["a lone", *["b", "c"] * 99, "b"]))
    frame["y"] = pd.Categorical(["x"] * 99 + ["y", "x"] * 50 + ["y"])
    before = with_sizes(table_of(frame), [100])
    after = fb.resample(before, "under")
    assert "a lone" not in set(after.assignment["group"])
    assert after.table.groups.names == before.table.groups.names
    assert np.array_equal(after.rows(TEST).groups, before.rows(TEST).groups)


def test_a_resampled_sweep_says_that_epsilon_is_void():
    with pytest.warns(UserWarning, match="void"):
        swept = fb.sweep(TABLE, ["iid"], [1, None], [0], resample="under", rounds=1, jobs=1)
    assert swept.groupby("epsilon")["guarantee"].first().tolist() == ["void", "none"]


def test_bad_requests_are_refused():
    with pytest.raises(fb.InputError, match="Did you mean 'smote'"):
        fb.resample(FEDERATION, "smot")
    with pytest.raises(fb.InputError, match="already resampled"):
        fb.resample(fb.resample(FEDERATION, "under"), "smote")


def test_blocks_hold_each_row_once_and_most_rows_with_their_nearest_neighbour():
    features = np.random.default_rng(0).normal(size=(9000, 4)) * [3, 2, 1, 1]
    found = blocks.near_blocks(features)
    assert max(map(len, found)) <= blocks.BLOCK_ROWS
    assert np.array_equal(np.sort(np.concatenate(found)), range(9000))
    block = np.repeat(range(len(found)), list(map(len, found)))[np.argsort(np.concatenate(found))]
    nearest = NearestNeighbors(n_neighbors=1).fit(features).kneighbors()[1][:, 0]
    assert (block == block[nearest]).mean() > 0.9


@pytest.mark.parametrize("method", ["smote", "smote-tomek"])
def test_in_blocks_smote_makes_the_same_numbers_and_kind_of_rows(method, monkeypatch):
    def trained_on():
        federation = fb.resample(fb.federate(table, clients=1), method)
        return federation.table.frame[federation.part == TRAIN].groupby("y")["x0"].agg(["size", "mean", "std"])

    frame = make_frame(6000)
    table = table_of(frame[(frame["y"] == "c0") | (frame.index % 3 == 0)].reset_index(drop=True))
    whole = trained_on()
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 200)
    cut = trained_on()
    assert not cut.equals(whole)
    np.testing.assert_allclose(cut, whole, rtol=0.02, atol=0.05)
