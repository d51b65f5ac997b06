from itertools import pairwise

import numpy as np
import pytest
from scipy import stats

import fbhelpers as fb
from fbhelpers.streams import stream, stream_seed
from fbhelpers.training.draws import Draws, poisson_batches


def membership(rows, rate, steps):
    members, edges = poisson_batches(stream_seed(0, "test"), rows, rate, steps)
    grid = np.zeros((steps, rows), int)
    for step, (start, stop) in enumerate(pairwise(edges)):
        np.add.at(grid[step], members[start:stop], 1)
    return grid


@pytest.mark.parametrize("rate", [0.02, 1 / 12, 0.5])
def test_batches_are_poisson(rate):
    rows, steps = 60, 40_000
    grid = membership(rows, rate, steps)
    assert grid.max() == 1
    # Every row, the first and the last too, is drawn at the rate.
    assert abs(grid.mean(axis=0) - rate).max() < 4 * np.sqrt(rate * (1 - rate) / steps)
    # Batch sizes are binomial, empty batches included.
    sizes = np.arange(rows + 1)
    seen = np.bincount(grid.sum(axis=1), minlength=rows + 1).cumsum() / steps
    assert abs(seen - stats.binom.cdf(sizes, rows, rate)).max() < 1.63 / np.sqrt(steps)
    # No row tells of another, in its own step or in the next.
    correlations = np.corrcoef(np.hstack([grid[:-1], grid[1:]]).T) - np.eye(2 * rows)
    assert abs(correlations).max() < 5 / np.sqrt(steps)


def test_rate_one_takes_every_row():
    draws = Draws.make(fb.Recipe(batch_size=None, epochs=2).plan(3, None, 1e-5), 0, 0, 1)
    assert (draws.members.tolist(), draws.edges.tolist()) == ([0, 1, 2, 0, 1, 2], [0, 3, 6])


def by_numpy(seed, rows, rate, steps):
    gaps = iter(stream(seed, "test").standard_exponential(int(2 * rows * rate * steps) + steps + 50))
    for _ in range(steps):
        row, batch = -1, []
        while True:
            row += 1 + int(next(gaps) / -np.log1p(-rate))
            if row >= rows:
                break
            batch.append(row)
        yield batch


@pytest.mark.parametrize(
    ("seeds", "rows", "rate", "steps"),
    [(1, 2_000_000_000, 1e-5, 10), (50, 300, 0.1, 10), (5000, 20, 0.01, 1)],
    ids=["long gaps, which show many digits", "usual", "some outgrow their first room of two"],
)
def test_batches_are_those_of_numpy_s_generator(seeds, rows, rate, steps):
    largest = 0
    for seed in range(seeds):
        members, edges = poisson_batches(stream_seed(seed, "test"), rows, rate, steps)
        assert [members[a:b].tolist() for a, b in pairwise(edges)] == list(by_numpy(seed, rows, rate, steps))
        largest = max(largest, len(members))
    assert largest > 2


def test_streams_differ_in_every_part_of_their_name():
    names = [
        (0, "a", 0, 0),
        (1, "a", 0, 0),
        (0, "b", 0, 0),
        (0, "a", 1, 0),
        (0, "a", 0, 1),
        (0, "a", 1, 11),
        (0, "a", 11, 1),
    ]
    assert len({stream(*name).random() for name in names}) == len(names)
