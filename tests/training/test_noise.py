import numpy as np
import pytest
from scipy import stats

from fbhelpers.streams import stream_words
from fbhelpers.training.bits import random_bits
from fbhelpers.training.noise import _far_radius, box_muller, fill_normal


def normals(count, *name):
    out = np.empty(count, np.float32)
    fill_normal(stream_words(0, "noise", *name or (0, 0)), out)
    return out


def test_the_bits_are_numpy_s_sfc64():
    generator = np.random.SFC64(7)
    state, out = generator.state["state"]["state"].copy(), np.empty(1000, np.uint64)
    random_bits(state, out[:333])
    random_bits(state, out[333:])
    assert np.array_equal(out, generator.random_raw(1000))


def test_the_transform_is_box_muller_to_the_precision_of_a_float():
    rng = np.random.default_rng(0)
    radii = np.append(2.0 ** rng.uniform(0, 31.9, 100_000), [0, 2**32 - 1]).astype(np.uint32)
    angles = np.append(rng.integers(-(2**31), 2**31, 100_000), [-(2**31), 2**31 - 1]).astype(np.int32)
    first, second = np.empty((2, len(radii)), np.float32)
    assert box_muller(radii, angles, first, second) == 0
    exact = np.sqrt(-2 * np.log((radii + 0.5) / 2**32)) * np.exp(2j * np.pi * angles / 2**32)
    assert abs(first + 1j * second - exact)[:-1].max() < 5e-6
    assert abs(first[-1]) < 1e-4


def test_the_distribution_is_normal_far_into_the_tails():
    values = normals(60_000_000)
    assert stats.kstest(values[:2_000_000], "norm").pvalue > 0.001
    far = values[abs(values) > 3]
    for limit in (3, 4, 4.5, 4.8, 5):
        for count in ((far > limit).sum(), (far < -limit).sum()):
            assert stats.binomtest(int(count), len(values), stats.norm.sf(limit)).pvalue > 0.001


def test_a_far_radius_goes_on_as_an_exponential():
    state = stream_words(0, "far", 0, 0)
    beyond = np.array([_far_radius(state) for _ in range(300_000)]) ** 2 / 2 - 16 * np.log(2)
    assert stats.kstest(beyond, "expon").pvalue > 0.001
    assert beyond.max() > 16 * np.log(2)  # drawn again at least twice, and further out than 32 bits could reach


@pytest.mark.parametrize("power", [1, 2])
def test_no_number_tells_of_another(power):
    values = normals(2**20).astype(float) ** power
    spectrum = abs(np.fft.rfft((values - values.mean()) / values.std())) ** 2
    assert abs(np.fft.irfft(spectrum)[1:5000] / len(values)).max() < 5.5 / 2**10
    streams = np.array([normals(40_000, client, round_) for client in range(6) for round_ in range(6)]) ** power
    assert abs(np.corrcoef(streams) - np.eye(36)).max() < 5 / 200
