from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from samples import make_table, table_of, with_sizes
from sklearn.cluster import KMeans

import fbhelpers as fb
from fbhelpers.analyses.pdfl.clustering import MAX_STEPS
from fbhelpers.data.federation import TRAIN
from fbhelpers.privacy.secure_sum import SecureSum

COUNTS = pd.DataFrame([[30, 10], [0, 30], [0, 0]], list("abc"))  # pooled: (30, 40), of length 50
LDI_A = 1 - 1300 / (50 * 1000**0.5)


def test_measures_of_counts_worked_by_hand():
    frame = fb.imbalance(COUNTS)
    assert (frame.index.name, list(frame.index), list(frame)) == ("client", list("abc"), ["LI", "LDI", "QI", "FI"])
    np.testing.assert_allclose(frame.iloc[:, :3], [[3, LDI_A, 4 / 7], [np.inf, 0.2, 3 / 7], [np.nan, np.nan, 0]])
    assert frame.attrs["global"]["QI"] == np.inf
    expected = {"LI": 4 / 3, "LDI": (LDI_A + 0.2) / 2, "QI": 4 / 3, "FI": np.nan}
    assert fb.imbalance(COUNTS[:2]).attrs["global"] == pytest.approx(expected, nan_ok=True)


def test_fi_worked_by_hand():
    """The first client has 0, 1, 2 and 10, and the second 11 and 12. The clusters end as {0, 1, 2} and {10, 11, 12}."""
    frame = pd.DataFrame({"x": [0.0, 1, 2, 10, 11, 12, 5, 5], "y": pd.Categorical(list("abababab"))})
    measured = fb.imbalance(with_sizes(table_of(frame), [4, 2, 0]))
    np.testing.assert_allclose(measured["FI"], [1, 2 / 3, np.nan])
    assert measured.attrs["global"]["FI"] == pytest.approx(5 / 6)


def test_federated_k_means_equals_scikit_learn_s_on_the_pooled_rows():
    federation = fb.federate(make_table(3000, classes=4, groups=0), "dirichlet", 5)
    shards = [federation.rows(TRAIN, at).features.astype(float) for at in range(5)]
    oracle = KMeans(5, init=[shard.mean(axis=0) for shard in shards], n_init=1, max_iter=MAX_STEPS, tol=0).fit(
        np.vstack(shards)
    )
    owner = np.repeat(range(5), [len(shard) for shard in shards])
    expected = [(owner[oracle.labels_ == at] == at).mean() for at in range(5)]
    np.testing.assert_allclose(fb.imbalance(federation)["FI"], expected)


def test_every_sum_is_a_secure_one_and_changes_no_value(monkeypatch):
    federation, shapes, real = fb.federate(make_table(), "normal", 4), [], SecureSum.__call__

    def recorded(self, vectors):
        total = real(self, vectors)
        shapes.append(total.shape)
        return total

    monkeypatch.setattr(SecureSum, "__call__", recorded)
    assert fb.imbalance(federation).equals(fb.imbalance(federation, secure=False))
    assert shapes[0] == (2,)
    assert set(shapes[1:]) == {(4, federation.table.n_features + 1)}


def test_over_groups_and_for_one_client():
    federation = fb.federate(make_table(groups=4), "non-iid-100", 4)
    assert np.isinf(fb.imbalance(federation, by="group")["LI"]).all()
    assert np.isfinite(fb.imbalance(federation)["LI"]).all()
    alone = fb.imbalance(replace(federation, clients=(0,), owner=np.minimum(federation.owner, 0)))
    assert alone.iloc[0, 1:].tolist() == pytest.approx([0, 1, 1])


@pytest.mark.parametrize("function", ["imbalance", "diagnose"])
@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (COUNTS.replace(10, -1), "'1' for client 'a' is negative"),
        (COUNTS.replace(10, np.nan), "is missing"),
        (COUNTS.replace(10, np.inf), "not a number"),
        (COUNTS / 40, "not a whole number"),
        (COUNTS.reset_index(), "names in the index"),
        (COUNTS * 0, "All counts are 0"),
        (COUNTS[[0]], "two classes or more"),
        (COUNTS.set_axis(list("aab")), "two rows"),
        ([[1, 2]], "got list"),
    ],
)
def test_bad_counts_are_refused(function, counts, message):
    with pytest.raises(fb.InputError, match=message):
        getattr(fb, function)(counts)
