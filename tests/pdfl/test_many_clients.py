"""The measures of many clients take memory in proportion to their rows."""

import tracemalloc

import numpy as np
import pytest

from fbhelpers.analyses.pdfl import clustering
from fbhelpers.analyses.pdfl.moment_measures import from_moments
from fbhelpers.data.rows import Rows
from fbhelpers.privacy.sums import plain_sum


def make_shards(sizes, inputs, classes):
    rng = np.random.default_rng(0)
    return [
        Rows(rng.standard_normal((size, inputs), np.float32), rng.integers(classes, size=size), np.zeros(size, int))
        for size in sizes
    ]


@pytest.mark.parametrize(
    ("sizes", "inputs", "classes"),
    [([3] * 400, 20, 2), ([30_000] + [1] * 300, 2, 2), ([2] * 150, 100, 100)],
    ids=["many clients", "one large client among many", "many classes"],
)
def test_the_moments_of_a_small_table_take_little_memory(sizes, inputs, classes, monkeypatch):
    monkeypatch.setattr(clustering, "MAX_STEPS", 1)
    shards = make_shards(sizes, inputs, classes)
    tracemalloc.start()
    try:
        from_moments(shards, classes)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 15e6  # an array for each client would take over 45 MB


def test_rows_in_blocks_find_their_nearest_centre(monkeypatch):
    monkeypatch.setattr(clustering, "_BLOCK", 70)
    features, centres = np.split(np.random.default_rng(0).normal(size=(110, 3)), [100])
    distances = np.linalg.norm(features[:, None] - centres, axis=2)
    assert np.array_equal(clustering.nearest(features, centres), distances.argmin(axis=1))


def test_adding_only_the_clusters_that_a_client_has_changes_no_count():
    shards = [rows.features for rows in make_shards([0, 1, 5, 40, 200, 7], 3, 2)]
    assert np.array_equal(clustering.own_cluster_counts(shards, plain_sum), clustering.own_cluster_counts(shards, sum))
