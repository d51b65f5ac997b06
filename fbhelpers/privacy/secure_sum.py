"""Secure aggregation (Bonawitz et al. 2017), with all parties in one process.

Each client adds to its vector a mask of its own and, for every other client, a mask that the two agree on and that
cancels in the sum. Shares of the secrets behind both let the server finish the sum when clients drop out.

This hides the inputs from a server that is honest but curious. It is not differential privacy: the sum is exact, and
of two clients each learns the other's input.
"""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fbhelpers.errors import InputError, whole
from fbhelpers.privacy import shamir

MAX_PARTIES = 1_000  # the work grows with the square of this
_NONCE = 12


def _agree(own: X25519PrivateKey, other: X25519PublicKey, purpose: bytes) -> bytes:
    return HKDF(SHA256(), 32, None, purpose).derive(own.exchange(other))


def _mask(seed: bytes, length: int) -> np.ndarray:
    return np.frombuffer(
        Cipher(algorithms.ChaCha20(seed, bytes(16)), None).encryptor().update(bytes(8 * length)), "<u8"
    )


def pair_masks(
    number: int, key: X25519PrivateKey, others: Mapping[int, X25519PublicKey], length: int, label: bytes = b""
) -> np.ndarray:
    """Of each pair, the lower number adds the mask and the higher subtracts it, modulo 2⁶⁴.

    Where every party must answer, these masks are all that a sum needs, and the keys serve one sum for each `label`.
    """
    total = np.zeros(length, np.uint64)
    for other, public in others.items():
        if other != number:
            mask = _mask(_agree(key, public, b"pair mask" + label), length)
            total += mask if number < other else -mask
    return total


class Party:
    """A client's side. Its channel key lasts; its mask key and seed are new for every sum, as the last may be known."""

    def __init__(self, number: int, threshold: int) -> None:
        self.number = number
        self._threshold = threshold
        self._channel_key = X25519PrivateKey.generate()
        self.channel_key = self._channel_key.public_key()

    def meet(self, channel_keys: Sequence[X25519PublicKey]) -> None:
        self._channels = [ChaCha20Poly1305(_agree(self._channel_key, key, b"shares")) for key in channel_keys]

    def begin(self) -> tuple[X25519PublicKey, list[bytes]]:
        """The public mask key, and for each party a sealed share of the private one and of the seed."""
        self._mask_key = X25519PrivateKey.generate()
        self._seed = os.urandom(32)
        shares = shamir.deal(self._mask_key.private_bytes_raw() + self._seed, len(self._channels), self._threshold)
        sealed = []
        for receiver, (channel, share) in enumerate(zip(self._channels, shares, strict=True)):
            nonce = os.urandom(_NONCE)
            sealed.append(nonce + channel.encrypt(nonce, share.tobytes(), f"{self.number} to {receiver}".encode()))
        return self._mask_key.public_key(), sealed

    def masked(self, vector: np.ndarray, mask_keys: Mapping[int, X25519PublicKey], sealed: list[bytes]) -> np.ndarray:
        self._sealed: list[bytes] | None = sealed
        pairs = pair_masks(self.number, self._mask_key, mask_keys, len(vector))
        return vector.astype(np.uint64) + _mask(self._seed, len(vector)) + pairs

    def reveal(self, senders: Collection[int]) -> np.ndarray:
        """A share of each sender's seed, and of each other party's mask key. Both of one party would unmask it."""
        if self._sealed is None or len(senders) < self._threshold:
            raise RuntimeError("A party reveals shares once per sum, and only for a sum of enough inputs.")
        sealed = self._sealed
        self._sealed = None
        shares = []
        for dealer, (channel, box) in enumerate(zip(self._channels, sealed, strict=True)):
            opened = channel.decrypt(box[:_NONCE], box[_NONCE:], f"{dealer} to {self.number}".encode())
            shares.append(np.frombuffer(opened, np.int64).reshape(2, -1)[int(dealer in senders)])
        return np.stack(shares)


class Aggregator:
    """The server's side of one sum. It holds public keys and masked vectors, and nothing else."""

    def __init__(self, mask_keys: Mapping[int, X25519PublicKey]) -> None:
        self.mask_keys = mask_keys
        self.masked: dict[int, np.ndarray] = {}

    def total(self, revealed: Mapping[int, np.ndarray]) -> np.ndarray:
        total = np.stack(list(self.masked.values())).sum(axis=0)
        shares = np.stack(list(revealed.values()))
        senders = {number: self.mask_keys[number] for number in self.masked}
        for number in self.mask_keys:
            secret = shamir.recover(list(revealed), shares[:, number])
            if number in senders:
                total -= _mask(secret, len(total))
            else:  # the masks that it would have added cancel those that the senders did
                total += pair_masks(number, X25519PrivateKey.from_private_bytes(secret), senders, len(total))
        return total.astype(np.int64)


class SecureSum:
    """A group of parties that can take any number of sums. By default a sum needs more than two thirds of them."""

    def __init__(self, parties: int, threshold: int | None = None) -> None:
        whole("The number of parties in a secure sum", parties, 1, MAX_PARTIES)
        # With half or fewer, two disjoint groups could reveal a party's seed and its mask key.
        self.threshold = whole(
            "threshold", 2 * parties // 3 + 1 if threshold is None else threshold, parties // 2 + 1, parties
        )
        self.parties = [Party(number, self.threshold) for number in range(parties)]
        for party in self.parties:
            party.meet([other.channel_key for other in self.parties])

    def __call__(
        self, vectors: Iterable[np.ndarray], dropped: Collection[int] = (), late: Collection[int] = ()
    ) -> np.ndarray:
        """The sum of one integer array per party, exact while it fits 64 bits.

        The `dropped` parties leave before they send theirs, and are not in the sum. The `late` ones leave after.
        """
        inputs = [np.asarray(vector) for vector in vectors]
        if len(inputs) != len(self.parties) or any(
            v.dtype.kind not in "iu" or v.shape != inputs[0].shape for v in inputs
        ):
            raise InputError(f"A secure sum takes {len(self.parties)} arrays of integers, all of one shape.")
        keys, sealed = zip(*(party.begin() for party in self.parties), strict=True)
        self.server = server = Aggregator(dict(enumerate(keys)))
        for party, vector in zip(self.parties, inputs, strict=True):
            if party.number not in dropped:
                relayed = [boxes[party.number] for boxes in sealed]
                server.masked[party.number] = party.masked(vector.ravel(), server.mask_keys, relayed)
        present = [party for party in self.parties if party.number in server.masked and party.number not in late]
        if len(present) < self.threshold:
            raise InputError(
                f"Only {len(present)} of {len(self.parties)} clients are left, and the secure sum needs "
                f"{self.threshold} to remove the masks. Try again when more are present."
            )
        revealed = {party.number: party.reveal(server.masked.keys()) for party in present[: self.threshold]}
        return server.total(revealed).reshape(inputs[0].shape)
