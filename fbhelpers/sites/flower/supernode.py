"""A site's end: it calls the coordinator's Fleet API from its own process, in place of Flower's SuperNode."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http import HTTPStatus

from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.message import DecodeError

from fbhelpers.errors import InputError
from fbhelpers.sites import keys
from fbhelpers.sites.exchanging import Route, Unreachable
from fbhelpers.sites.flower.connection import Connection, Rejected, proxy_of
from fbhelpers.sites.flower.fleet import FleetClient
from fbhelpers.sites.flower.service import Address
from fbhelpers.sites.messages import Message, to_bytes
from fbhelpers.sites.study_file import StudyFile

_FIRST_MESSAGE = 2.0  # seconds within which the coordinator notices a new connection, and sends what is waiting
_PAUSE = 0.05


class _Node:
    """A site's node. After any failure it connects again, which makes the coordinator send its message again."""

    def __init__(self, connection: Connection, name: str, say: Callable[[str], None]) -> None:
        self._client = FleetClient(connection.post)
        self._connection = connection
        self._name = name
        self._say = say
        self._node: int | None = None

    @contextmanager
    def _calling(self) -> Iterator[None]:
        node, self._node = self._node, None
        coordinator = self._connection.coordinator
        try:
            yield
        except DecodeError:
            raise InputError(f"What the coordinator at {coordinator} has sent is not Flower's protocol.") from None
        except Rejected as rejection:
            if node is None:
                raise InputError(
                    f"Signing in failed: the coordinator does not admit {self._name!r}, since its study file lacks "
                    "this site's key. Nothing was sent. Compare the two study files' fingerprints."
                ) from None
            if rejection.status == HTTPStatus.UNAUTHORIZED:
                raise Unreachable(f"The coordinator at {coordinator} has restarted.") from None
            raise
        self._node = node

    def receive(self) -> bytes | None:
        patience = 0.0
        if self._node is None:
            with self._calling():
                node = self._client.activate(self._connection.key.public_key())
            self._node = node
            self._say(f"Connected to {self._connection.coordinator}.")
            patience = time.monotonic() + _FIRST_MESSAGE
        node = self._node
        with self._calling():
            self._delivery = self._client.pull(node)
            while self._delivery is None and time.monotonic() < patience:
                time.sleep(_PAUSE)
                self._delivery = self._client.pull(node)
        return self._delivery.content if self._delivery else None

    def send(self, reply: Message) -> None:
        node = self._node
        assert node is not None
        assert self._delivery
        with self._calling():
            self._client.push(node, self._delivery.metadata, to_bytes(reply))


@contextmanager
def supernode(
    study: StudyFile,
    name: str,
    key: ec.EllipticCurvePrivateKey,
    coordinator: Address,
    proxy: str | None,
    say: Callable[[str], None],
) -> Iterator[Route]:
    connection = Connection.of(coordinator, keys.certificate_text(study), key, proxy_of(proxy))
    with connection.transport:
        yield _Node(connection, name, say)
