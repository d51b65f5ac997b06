from itertools import combinations

import numpy as np
import pytest
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy import stats
from scipy.sparse.csgraph import connected_components

import fbhelpers as fb
from fbhelpers.privacy import shamir
from fbhelpers.privacy.secure_sum import SecureSum, neighbours_of, net_masks, pair_masks

# The keys come from the operating system, so these tests cannot be seeded. Correct code fails one in a billion runs.
RARE = 1e-9


def is_uniform(values):
    return stats.chisquare(np.bincount(values.view(np.uint8).ravel(), minlength=256)).pvalue > RARE


@given(
    arrays(np.int64, st.tuples(st.integers(1, 9), st.integers(1, 5)), elements=st.integers(-(2**59), 2**59)), st.data()
)
def test_the_sum_is_exact_with_any_dropouts_up_to_the_threshold(vectors, data):
    group = SecureSum(len(vectors))
    for _ in range(2):  # the same parties, with other absentees
        gone = data.draw(
            st.lists(st.integers(0, len(vectors) - 1), unique=True, max_size=len(vectors) - group.threshold)
        )
        cut = data.draw(st.integers(0, len(gone)))
        total = group(vectors, dropped=gone[:cut], late=gone[cut:])
        assert np.array_equal(total, np.delete(vectors, gone[:cut], axis=0).sum(axis=0))


@pytest.mark.parametrize("absent", [{"dropped": range(4)}, {"late": range(4)}, {"dropped": [0, 1], "late": [2, 3]}])
def test_beyond_the_threshold_it_refuses(absent):
    with pytest.raises(fb.InputError, match=r"Only 6 of 10.*needs 7"):
        SecureSum(10)(np.ones((10, 3), int), **absent)


def test_a_hundred_parties_with_a_third_gone():
    vectors = np.random.default_rng(0).integers(0, 10**6, (100, 4, 5))
    assert np.array_equal(SecureSum(100)(vectors, dropped=range(33)), vectors[33:].sum(axis=0))


def test_what_the_server_receives_is_uniform_and_new_each_time():
    group, zeros, seen = SecureSum(3), np.zeros((3, 5000), int), []
    for _ in range(2):
        assert not group(zeros).any()
        seen.append(np.stack(list(group.server.masked.values())))
    assert not is_uniform(zeros)
    assert all(is_uniform(vector) for vector in seen[0])
    assert is_uniform(seen[0].sum(axis=0))  # without the shares, not even the sum shows
    assert is_uniform(seen[0] - seen[1])
    assert set(vars(group.server)) == {"sealed", "masked"}


def test_a_party_reveals_only_once_and_only_for_enough_senders():
    group = SecureSum(3)
    group(np.ones((3, 1), int))
    with pytest.raises(RuntimeError, match="once per sum"):
        group.parties[0].reveal([0, 1, 2])
    group.parties[0].begin()
    with pytest.raises(RuntimeError, match="enough inputs"):
        group.parties[0].reveal([0])


def test_a_party_cannot_open_another_s_shares():
    parties = SecureSum(3).parties
    dealt = [party.deal(1) for party in parties]
    parties[1].receive([boxes[1] for boxes in dealt])
    with pytest.raises(InvalidTag):
        parties[0].receive([boxes[1] for boxes in dealt])


@given(st.integers(2, 150), st.data())
def test_those_who_stay_are_connected_by_masks_so_no_smaller_sum_shows(parties, data):
    """The worst dropouts cut the ring in two places."""
    threshold = data.draw(st.integers(parties // 2 + 1, parties))
    gone = parties - threshold
    first = data.draw(st.sampled_from([gone // 2, gone]))
    between = data.draw(st.integers(1, threshold))
    staying = np.delete(np.arange(parties), [*range(first), *range(first + between, gone + between)])
    links = np.array([np.isin(staying, neighbours_of(one, parties, threshold)) for one in staying])
    assert np.array_equal(links, links.T)
    assert connected_components(links)[0] == 1


def test_a_sum_in_one_process_has_the_masks_that_each_site_would_make_alone():
    group = SecureSum(6)
    group(np.ones((6, 1), int))
    public_keys = {party.number: party.public_key for party in group.parties}
    alone = [pair_masks(party.number, party._key, public_keys, 7, (1).to_bytes(8)) for party in group.parties]
    assert np.array_equal(net_masks([party.seeds for party in group.parties], 7), alone)


def test_a_site_s_masks_are_part_of_the_protocol_and_never_change():
    keys = [X25519PrivateKey.from_private_bytes(bytes([byte]) * 32) for byte in (1, 2, 3)]
    public_keys = {number: key.public_key() for number, key in enumerate(keys)}
    assert pair_masks(1, keys[1], public_keys, 2, b"label").tolist() == [17103924628689805244, 13834316879521962820]


def test_no_seed_serves_two_sums_so_a_dropout_opens_no_other():
    group, seeds = SecureSum(4), []
    for dropped in ([], [0], []) * 4:
        assert group(np.ones((4, 1), int), dropped=dropped) == 4 - len(dropped)
        seeds += group.parties[0].seeds.values()
    assert len(set(seeds)) == 12 * 3


def test_bad_input_is_refused():
    with pytest.raises(fb.InputError, match="threshold must be at least 6"):
        SecureSum(10, threshold=5)
    with pytest.raises(fb.InputError, match="arrays of integers"):
        SecureSum(2)(np.ones((2, 3)))


@given(st.binary(min_size=32, max_size=32))
def test_any_three_of_five_shares_give_the_secret_and_two_do_not(secret):
    shares = shamir.deal(secret, 5, 3)
    assert {shamir.recover(some, shares[list(some)]) for some in combinations(range(5), 3)} == {secret}
    assert shamir.recover([0, 1], shares[:2]) != secret


def test_too_few_shares_are_uniform_whatever_the_secret():
    shares = shamir.deal(bytes(40_000), 5, 3)[:2] * 8 // shamir.PRIME
    assert stats.chisquare(np.bincount(shares[0] * 8 + shares[1], minlength=64)).pvalue > RARE
