"""A site's end: it calls the coordinator's Fleet API from its own process, in place of Flower's SuperNode."""

import ssl
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from http import HTTPStatus

import httpx
from cryptography.hazmat.primitives.asymmetric import ec
from google.protobuf.message import DecodeError

from fbhelpers.errors import InputError
from fbhelpers.folders import write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.flower.fleet import FleetClient, call_headers
from fbhelpers.sites.flower.service import MAX_BODY_BYTES, Address, from_bytes, to_bytes
from fbhelpers.sites.participant import Participant

TICK = 1.0  # seconds; a reply leaves a whole number of these after its message came
_SHORTEST_PAUSE = 0.05  # seconds between two pulls
_LONGEST_PAUSE = 1.0
_RETRY = 1.0  # seconds
_TIMEOUT = httpx.Timeout(30.0)


class _Disconnected(Exception):
    """The coordinator cannot be reached, or has restarted. The site connects again."""


class _BadStatus(InputError):
    """The coordinator has answered a call with a status other than success."""

    def __init__(self, coordinator: Address, status: int) -> None:
        super().__init__(
            f"The coordinator at {coordinator} has answered with HTTP status {status}. Check that it runs the same "
            "version of fbhelpers."
        )
        self.status = status


@dataclass(frozen=True)
class _Connection:
    """Signed calls to the coordinator. A bare transport follows no redirect, keeps no cookie and looks for no proxy."""

    coordinator: Address
    key: ec.EllipticCurvePrivateKey
    transport: httpx.HTTPTransport

    def post(self, path: str, body: bytes) -> bytes:
        url = f"https://{self.coordinator}{path}"
        extensions = {"timeout": _TIMEOUT.as_dict()}
        request = httpx.Request("POST", url, headers=call_headers(self.key), content=body, extensions=extensions)
        try:
            with closing(self.transport.handle_request(request)) as response:
                self._check_status(response.status_code)
                return self._read_body(response)
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(
                    f"What answers at {self.coordinator} is not the study's coordinator, or has no certificate for "
                    f"that name. Nothing was sent. TLS says: {error}"
                ) from None
            raise _Disconnected from error

    def _check_status(self, status: int) -> None:
        if httpx.codes.is_redirect(status):
            raise InputError(
                f"The coordinator at {self.coordinator} has answered with a redirect. A site follows none: it talks "
                "only to the address that it was given."
            )
        if status in (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT):
            raise _Disconnected
        if status != HTTPStatus.OK:
            raise _BadStatus(self.coordinator, status)

    def _read_body(self, response: httpx.Response) -> bytes:
        """Read the raw bytes, since a small compressed body could expand without limit."""
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise InputError(
                    f"The coordinator at {self.coordinator} has sent more than {MAX_BODY_BYTES:,} bytes at once, which "
                    "no study needs. The site has stopped reading."
                )
        return bytes(body)


def _connect(client: FleetClient, site: Participant) -> int:
    """Activate the site's node, and return its ID.

    A node counts as online for a minute after its last call, so the previous one is deactivated first.
    """
    last_node = site.folder / "node-id"
    with suppress(_BadStatus, FileNotFoundError, ValueError):
        client.deactivate(int(last_node.read_text()))
    try:
        node = client.activate(site.key.public_key())
    except _BadStatus as rejection:
        if rejection.status == HTTPStatus.UNAUTHORIZED:
            raise InputError("The coordinator refuses this site's signature. Check both machines' clocks.") from None
        raise InputError(
            f"The coordinator does not admit {site.name!r}: its study file lacks this site's key, or the key is in "
            "use on another machine. Nothing was sent. Compare the two study files' fingerprints."
        ) from None
    write_whole(last_node, str(node))
    return node


def _reply_on_tick(site: Participant, content: bytes) -> bytes:
    """Return the site's reply at the next tick. How long it took to compute depends on the rows."""
    message = from_bytes(content)
    received = time.monotonic()
    reply = to_bytes(site(message))
    time.sleep(TICK - (time.monotonic() - received) % TICK)
    return reply


def _is_done(site: Participant) -> bool:
    return bool(site.ended or site.refusal)


def _answer_messages(client: FleetClient, node: int, site: Participant) -> None:
    """Answer messages until the site is done, pulling less often the longer none comes."""
    pause = _SHORTEST_PAUSE
    try:
        while not _is_done(site):
            time.sleep(pause)
            delivery = client.pull(node)
            if delivery is None:
                pause = min(1.25 * pause, _LONGEST_PAUSE)
            else:
                client.push(node, delivery.metadata, _reply_on_tick(site, delivery.content))
                pause = _SHORTEST_PAUSE
    except _BadStatus as rejection:
        if rejection.status == HTTPStatus.UNAUTHORIZED:  # A coordinator that has restarted has new nodes.
            raise _Disconnected from rejection
        raise


def take_part(site: Participant, coordinator: Address, say: Callable[[str], None]) -> None:
    """Answer until the study ends, waiting for the coordinator as long as it takes.

    The site is given None in place of a message that is not a JSON object.
    """
    trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusted.load_verify_locations(cadata=keys.certificate_text(site.study))
    waiting = False
    with httpx.HTTPTransport(verify=trusted) as transport:
        client = FleetClient(_Connection(coordinator, site.key, transport).post)
        while not _is_done(site):
            try:
                node = _connect(client, site)
                say(f"Connected to {coordinator}.")
                waiting = False
                _answer_messages(client, node, site)
            except _Disconnected:
                if not (waiting or _is_done(site)):
                    say(f"Waiting for the coordinator at {coordinator}.")
                    waiting = True
                time.sleep(_RETRY)
            except DecodeError:
                raise InputError(f"What the coordinator at {coordinator} has sent is not Flower's protocol.") from None
    if site.refusal:
        raise site.refusal
