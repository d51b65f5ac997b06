"""A site's end: a SuperNode, started again whenever it loses the coordinator, whose messages the site answers."""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

import httpx
from flwr.app import Message as FlowerMessage
from flwr.common.constant import HEARTBEAT_DEFAULT_INTERVAL, SubStatus
from flwr.proto.fleet_pb2 import ActivateNodeRequest, DeactivateNodeRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.fleet_http_client import FleetHttpClient
from flwr.supernode.node_auth_http_interceptor import NodeAuthHttpInterceptor
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

from fbhelpers.errors import InputError
from fbhelpers.folders import write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.flower.service import POLL, Address, Service, packed, running, unpacked, use_own_environment
from fbhelpers.sites.participant import Participant

_RETRY = 1.0  # seconds
_TRIES = 5
_LAST_REPLY = 30  # seconds for it to leave
_RECEIVED = b"Received successfully"
_SENT = b"Sent successfully"


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def _is_admitted(site: Participant, coordinator: Address) -> bool:
    """False while the coordinator cannot be reached. A SuperNode would retry in silence, whatever was wrong.

    A SuperNode that was killed still counts as online for a minute, so it is signed off first.
    """
    trusted = keys.certificate_text(site.study).encode()
    signer = NodeAuthHttpInterceptor(site.key, site.key.public_key())
    last = site.folder / "node-id"
    request = ActivateNodeRequest(
        public_key=public_key_to_bytes(site.key.public_key()), heartbeat_interval=HEARTBEAT_DEFAULT_INTERVAL
    )
    with FleetHttpClient.from_server_address(str(coordinator), False, trusted, [signer]) as client:
        try:
            with suppress(httpx.HTTPStatusError, OSError, ValueError):
                client.DeactivateNode(DeactivateNodeRequest(node_id=int(last.read_text())))
            node = client.ActivateNode(request).node_id
            write_whole(last, str(node))
            client.DeactivateNode(DeactivateNodeRequest(node_id=node))
        except httpx.HTTPStatusError as error:
            if error.response.status_code == httpx.codes.UNAUTHORIZED:
                raise InputError(
                    "The coordinator refuses this site's signature. Check both machines' clocks."
                ) from None
            if error.response.status_code == httpx.codes.SERVICE_UNAVAILABLE:
                return False
            raise InputError(
                f"The coordinator does not admit {site.name!r}: its study file lacks this site's key, or the key is in "
                "use on another machine. Nothing was sent. Compare the two study files' fingerprints."
            ) from None
        except httpx.TransportError as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise InputError(
                    f"What answers at {coordinator} is not the study's coordinator, or has no certificate for that "
                    f"name. Nothing was sent. TLS says: {error}"
                ) from None
            return False
    return True


def _answer(service: Service, token: str, site: Participant) -> None:
    with service.task(token) as client:
        message, context, _, _ = pull_task_input(client)
        push_message(client, FlowerMessage(packed(site(unpacked(message))), reply_to=message), context)
        push_task_output(client, context, SubStatus.COMPLETED, "")


def _serve(service: Service, site: Participant) -> None:
    """Until the SuperNode ends, or the site's last reply has left. Only its log tells when a message is whole."""
    answered = 0
    with service.client(RuntimeHttpClient) as runtime:
        while not (site.ended or site.refusal) and service.process.poll() is None:
            log = service.log.read_bytes()
            if log.count(_RECEIVED) > answered:
                _answer(service, service.next_task(runtime, TaskType.CLIENT_APP), site)
                answered += 1
            time.sleep(POLL)
    end = time.monotonic() + _LAST_REPLY
    while service.process.poll() is None and time.monotonic() < end:
        if service.log.read_bytes().count(_SENT) > log.count(_SENT):
            break
        time.sleep(POLL)


def take_part(site: Participant, coordinator: Address, say: Callable[[str], None]) -> None:
    """Answer until the study ends, waiting for the coordinator as long as it takes."""
    write_whole(certificate := site.folder / keys.CERTIFICATE, keys.certificate_text(site.study))
    arguments = ["--superlink", coordinator, "--root-certificates", certificate, "--max-retries", 0]
    arguments += ["--auth-supernode-private-key", site.folder / keys.KEY]
    use_own_environment(site.folder)
    fruitless = 0
    while not (site.ended or site.refusal):
        if not _is_admitted(site, coordinator):
            fruitless = 0
            say(f"Waiting for the coordinator at {coordinator}.")
            while not _is_admitted(site, coordinator):
                time.sleep(_RETRY)
        say(f"Connected to {coordinator}.")
        local = Address("127.0.0.1", free_port())
        with running("flower-supernode", arguments, local, site.folder) as service, suppress(httpx.HTTPError):
            _serve(service, site)
        fruitless = 0 if _SENT in service.log.read_bytes() else fruitless + 1
        if fruitless == _TRIES:
            raise InputError(f"Flower's SuperNode has stopped {_TRIES} times in a row; {service.log} may say why.")
    if site.refusal:
        raise site.refusal
