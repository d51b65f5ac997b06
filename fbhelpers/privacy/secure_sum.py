"""Secure aggregation by pairwise masks (Bonawitz et al. 2017).

Each pair of clients agrees on a secret once, and derives from it a seed for each sum. The seed expands to a mask, which
one of the pair adds and the other subtracts. If every client must answer, as in a study across sites, these masks are
all that a sum needs: see `pair_masks`.

`SecureSum` runs all parties in one process with the same masks, and also survives dropouts. For that, each client adds
a mask of its own and gives the server its pair seeds, encrypted with a one-time key (the seal). It deals Shamir shares
of its own seed and of the seal to the others, who later reveal one of the two. Unlike in the paper, a pair's secret is
never shared, so what the server learns when a client drops out opens no other sum.

This hides the inputs from a server that is honest but curious. It is not differential privacy: the sum is exact, and
if there are only two clients, each learns the other's input.
"""

import io
import os
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fbhelpers.errors import InputError, whole
from fbhelpers.privacy import shamir

MAX_PARTIES = 1_000  # the work grows with the square of this
_LEAST_REACH = 10  # so up to 21 parties are all neighbours
_SUMS_AHEAD = 8  # whose shares are dealt together
_MOST_SHARES = 1_000_000  # that all parties hold
_KEY = 32  # bytes
_ONCE = bytes(12)  # the nonce for a key that encrypts one message


def _derive_key(secret: bytes, purpose: bytes) -> bytes:
    return HKDF(SHA256(), _KEY, None, purpose).derive(secret)


def _pair_seeds(secrets: Mapping[int, bytes], label: bytes) -> dict[int, bytes]:
    """Derive one sum's seeds from the secrets that a party shares with others. Each sum needs a new `label`."""
    return {other: _derive_key(secret, b"pair mask" + label) for other, secret in secrets.items()}


def _mask(seed: bytes, length: int) -> np.ndarray:
    """Expand a seed to the key stream of AES in counter mode. GCM is the quickest to set up; its tag is dropped."""
    return np.frombuffer(AESGCM(seed).encrypt(_ONCE, bytes(8 * length), None), "<u8", length)


def net_mask(number: int, seeds: Mapping[int, bytes], length: int) -> np.ndarray:
    """Add up a party's masks modulo 2⁶⁴. In each pair, the lower number adds the mask and the higher subtracts it."""
    total = np.zeros(length, np.uint64)
    for other, seed in seeds.items():
        if number < other:
            total += _mask(seed, length)
        elif number > other:
            total -= _mask(seed, length)
    return total


def net_masks(seeds: Sequence[Mapping[int, bytes]], length: int) -> list[np.ndarray]:
    """Compute every party's `net_mask` in half the time. In one process, a pair's mask need be made only once."""
    totals = list(np.zeros((len(seeds), length), np.uint64))
    for number, pair_seeds in enumerate(seeds):
        for other, seed in pair_seeds.items():
            if number < other:
                mask = _mask(seed, length)
                totals[number] += mask
                totals[other] -= mask
    return totals


def pair_masks(
    number: int, key: X25519PrivateKey, others: Mapping[int, X25519PublicKey], length: int, label: bytes
) -> np.ndarray:
    """Return the net mask that party `number` adds to its vector, in the sum that `label` identifies."""
    secrets = {other: key.exchange(public_key) for other, public_key in others.items()}
    return net_mask(number, _pair_seeds(secrets, label), length)


def neighbours_of(number: int, parties: int, threshold: int) -> list[int]:
    """List the nearest parties on a ring, enough that those who stay in a sum are connected (Bell et al. 2020)."""
    reach = max((parties - threshold) // 2 + 1, _LEAST_REACH)
    return sorted({(number + step) % parties for step in range(-reach, reach + 1)} - {number})


class Party:
    """A client in a secure sum. It keeps its pair secrets, but its seeds and their seal are new for every sum."""

    def __init__(self, number: int, threshold: int) -> None:
        self.number = number
        self._threshold = threshold
        self._key = X25519PrivateKey.generate()
        self.public_key = self._key.public_key()
        self._sums = 0
        self._secrets: list[bytes] = []  # for each coming sum, the seal and the own seed
        self._coming: list[np.ndarray] = []  # and its shares of everyone's
        self._shares: np.ndarray | None = None

    def meet(self, public_keys: Sequence[X25519PublicKey]) -> None:
        """Agree on a secret with every party. It keys the channel for shares and, with a neighbour, the masks."""
        secrets = [self._key.exchange(public_key) for public_key in public_keys]
        self._channels = [AESGCM(_derive_key(secret, b"shares")) for secret in secrets]
        neighbours = neighbours_of(self.number, len(secrets), self._threshold)
        self._pair_secrets = {other: secrets[other] for other in neighbours}

    @property
    def must_deal(self) -> bool:
        return not self._secrets

    def _nonce(self, dealer: int) -> bytes:
        """Return a unique nonce. Before each sum, a channel carries at most one message in each direction."""
        return (self._sums * MAX_PARTIES + dealer).to_bytes(12)

    def deal(self, sums: int) -> list[bytes]:
        """Draw the secrets for this many coming sums, and return each party's shares of them, encrypted."""
        self._secrets = [os.urandom(2 * _KEY) for _ in range(sums)]
        shares = shamir.deal(b"".join(self._secrets), len(self._channels), self._threshold).astype(np.int32)
        nonce = self._nonce(self.number)
        boxes = []
        for channel, share in zip(self._channels, shares, strict=True):
            boxes.append(channel.encrypt(nonce, share.tobytes(), None))
        return boxes

    def receive(self, boxes: Sequence[bytes]) -> None:
        """Decrypt and keep the shares that each party dealt to this one."""
        opened = []
        for dealer, (channel, box) in enumerate(zip(self._channels, boxes, strict=True)):
            opened.append(channel.decrypt(self._nonce(dealer), box, None))
        shares = np.frombuffer(b"".join(opened), np.int32).reshape(len(boxes), len(self._secrets), 2, -1)
        self._coming = list(shares.swapaxes(0, 1))

    def begin(self) -> bytes:
        """Start a new sum, and return its pair seeds, sealed, for the server."""
        self._sums += 1
        self._shares = self._coming.pop()
        secrets = self._secrets.pop()
        self._own_seed = secrets[_KEY:]
        self.seeds = _pair_seeds(self._pair_secrets, self._sums.to_bytes(8))
        return AESGCM(secrets[:_KEY]).encrypt(_ONCE, b"".join(self.seeds.values()), None)

    def masked(self, vector: np.ndarray, net: np.ndarray) -> np.ndarray:
        """Add this party's own mask to the vector, and `net`, which is its `net_mask`."""
        return vector.astype(np.uint64) + _mask(self._own_seed, len(vector)) + net

    def reveal(self, senders: Collection[int]) -> np.ndarray:
        """Reveal a share of each sender's own seed, and of each other party's seal. Both together would unmask it."""
        if self._shares is None or len(senders) < self._threshold:
            raise RuntimeError("A party reveals shares once per sum, and only for a sum of enough inputs.")
        revealed = self._shares[:, 0].copy()
        revealed[list(senders)] = self._shares[list(senders), 1]
        self._shares = None
        return revealed


class Aggregator:
    """The server's side of one sum. It holds sealed seeds and masked vectors, and nothing else."""

    def __init__(self, sealed: Sequence[bytes]) -> None:
        self.sealed = sealed
        self.masked: dict[int, np.ndarray] = {}

    def total(self, revealed: Mapping[int, np.ndarray]) -> np.ndarray:
        """Unmask the sum. `revealed` must hold the shares of exactly as many parties as the threshold."""
        total = np.stack(list(self.masked.values())).sum(axis=0)
        shares = np.stack(list(revealed.values()))
        for number, sealed in enumerate(self.sealed):
            secret = shamir.recover(list(revealed), shares[:, number])
            if number in self.masked:
                total -= _mask(secret, len(total))
            else:  # the masks that it would have added cancel those that the senders did
                opened = io.BytesIO(AESGCM(secret).decrypt(_ONCE, sealed, None))
                seeds = {}
                for other in neighbours_of(number, len(self.sealed), len(revealed)):
                    seed = opened.read(_KEY)
                    if other in self.masked:
                        seeds[other] = seed
                total += net_mask(number, seeds, len(total))
        return total.astype(np.int64)


class SecureSum:
    """A group of parties that can take any number of sums. By default a sum needs more than two thirds of them."""

    def __init__(self, parties: int, threshold: int | None = None) -> None:
        whole("The number of parties in a secure sum", parties, 1, MAX_PARTIES)
        if threshold is None:
            threshold = 2 * parties // 3 + 1
        # With half or fewer, two disjoint groups could reveal both a party's own seed and its seal.
        self.threshold = whole("threshold", threshold, parties // 2 + 1, parties)
        self.parties = [Party(number, self.threshold) for number in range(parties)]
        for party in self.parties:
            party.meet([other.public_key for other in self.parties])

    def __call__(
        self, vectors: Iterable[np.ndarray], dropped: Collection[int] = (), late: Collection[int] = ()
    ) -> np.ndarray:
        """Add one integer array per party. The sum is exact as long as it fits 64 bits.

        The `dropped` parties leave before they send theirs, and are not in the sum. The `late` ones leave after.
        """
        inputs = [np.asarray(vector) for vector in vectors]
        alike = all(vector.dtype.kind in "iu" and vector.shape == inputs[0].shape for vector in inputs)
        if len(inputs) != len(self.parties) or not alike:
            raise InputError(f"A secure sum takes {len(self.parties)} arrays of integers, all of one shape.")
        if self.parties[0].must_deal:
            dealt = [party.deal(min(_SUMS_AHEAD, _MOST_SHARES // len(inputs) ** 2)) for party in self.parties]
            for party, boxes in zip(self.parties, zip(*dealt, strict=True), strict=True):
                party.receive(boxes)
        self.server = server = Aggregator([party.begin() for party in self.parties])
        nets = net_masks([party.seeds for party in self.parties], inputs[0].size)
        for party, vector, net in zip(self.parties, inputs, nets, strict=True):
            if party.number not in dropped:
                server.masked[party.number] = party.masked(vector.ravel(), net)
        present = [party for party in self.parties if party.number in server.masked and party.number not in late]
        if len(present) < self.threshold:
            raise InputError(
                f"Only {len(present)} of {len(self.parties)} clients are left, and the secure sum needs "
                f"{self.threshold} to remove the masks. Try again when more are present."
            )
        revealed = {party.number: party.reveal(server.masked.keys()) for party in present[: self.threshold]}
        return server.total(revealed).reshape(inputs[0].shape)
