import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbhelpers as fb
from fbhelpers.analyses.pdfl.shapley import Shapley


def council(members):
    """The UN Security Council: all five permanent members, and nine in all."""
    return float(members >= set(range(5)) and len(members) >= 9)


@pytest.mark.parametrize(
    ("utility", "expected"),
    [
        (lambda s: float(2 in s and bool(s & {0, 1})), [1 / 6, 1 / 6, 2 / 3]),  # two left gloves and a right one
        (lambda s: max(([8, 11, 13, 18][i] for i in s), default=0), [2, 3, 4, 9]),  # the cost of a runway
        (lambda s: 7 + sum(s), [0, 1, 2, 3, 4]),
    ],
)
def test_games_with_known_answers(utility, expected):
    values, errors = Shapley.exact(len(expected)).values(utility)
    assert values == pytest.approx(expected)
    assert not errors.any()


def test_sampling_finds_the_security_council_s_published_values():
    values, errors = Shapley.sampled(15, 6000, seed=0).values(council)
    expected = np.array([421 / 2145] * 5 + [4 / 2145] * 10)
    assert (abs(values - expected) < 4 * errors).all()
    assert errors.max() < 0.006


def test_who_came_first_in_the_sample_does_not_decide_the_values():
    def utility(members):
        return (0.8 + 0.001 * len(members) - 0.3 * (members == {2})) if members else 0.0

    assert Shapley.sampled(8, 4, seed=0).values(utility)[0] == pytest.approx(
        Shapley.exact(8).values(utility)[0], abs=2e-4
    )


def test_standard_errors_are_the_real_spread():
    worth = np.random.default_rng(0).random(2**6)
    runs = np.array([Shapley.sampled(6, 20, seed).values(lambda s: worth[sum(2**i for i in s)]) for seed in range(400)])
    np.testing.assert_allclose(np.sqrt((runs[:, 1] ** 2).mean(axis=0)), runs[:, 0].std(axis=0), rtol=0.12)


@given(st.integers(1, 6), st.integers(0, 99), st.booleans())
def test_values_add_up_to_the_total(players, seed, exact):
    worth = np.random.default_rng(seed).normal(size=2**players)
    game = Shapley.exact(players) if exact else Shapley.sampled(players, 6, seed)
    assert game.values(lambda s: worth[sum(2**i for i in s)])[0].sum() == pytest.approx(worth[-1] - worth[0])


def test_too_many_players_for_exact_values():
    with pytest.raises(fb.InputError, match="Sample them instead"):
        Shapley.exact(20)
