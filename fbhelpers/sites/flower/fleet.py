"""All that fbhelpers knows of Flower. No other module imports it.

A study uses three calls of the Fleet API. A site activates its node, pulls messages and pushes replies.
The content travels inside each message, so Flower's object store, apps and other APIs are not needed.
"""

import hashlib
import logging
import secrets
import time
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from flwr.app import ConfigRecord, Message, Metadata, RecordDict
from flwr.proto import fleet_pb2, message_pb2
from google.protobuf.message import DecodeError

ACTIVATE = "/v1/fleet/activate-node"
PULL = "/v1/fleet/pull-messages"
PUSH = "/v1/fleet/push-messages"

_KEY_HEADER = "flwr-public-key"
_TIME_HEADER = "flwr-timestamp"
_SIGNATURE_HEADER = "flwr-signature"
_SIGNATURE = ec.ECDSA(hashes.SHA256())
MOST_AHEAD, MOST_BEHIND = 5, 305  # seconds by which Flower lets a caller's clock differ

_SUPERLINK_NODE = 1
_RECORD, _FIELD = "fbhelpers", "json"
_MESSAGE_TYPE = "query"
_MESSAGE_LIFETIME = 10 * 365 * 86400  # seconds; the exchange withdraws a message, so Flower must not
_HEARTBEAT = 30  # seconds; Flower counts a node as offline after twice this


def _pem(key: ec.EllipticCurvePublicKey) -> bytes:
    return key.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)


def _key_header(key: ec.EllipticCurvePublicKey) -> str:
    return b64encode(_pem(key)).decode()


def call_headers(key: ec.EllipticCurvePrivateKey) -> dict[str, str]:
    """Return the headers of a site's call, which sign the time in whole seconds."""
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    return {
        "content-type": "application/protobuf",
        _KEY_HEADER: _key_header(key.public_key()),
        _TIME_HEADER: timestamp,
        _SIGNATURE_HEADER: b64encode(key.sign(timestamp.encode(), _SIGNATURE)).decode(),
    }


def is_signed(headers: Mapping[str, str], key: ec.EllipticCurvePublicKey) -> bool:
    """Return whether this key has signed the call recently. Flower checks that too, but only after reading the body."""
    try:
        timestamp = headers[_TIME_HEADER]
        key.verify(b64decode(headers[_SIGNATURE_HEADER]), timestamp.encode(), _SIGNATURE)
        age = datetime.now(UTC) - datetime.fromisoformat(timestamp)
    except (KeyError, ValueError, TypeError, InvalidSignature):
        return False
    return -MOST_AHEAD < age.total_seconds() < MOST_BEHIND


def is_own_reply(body: bytes) -> bool:
    """Return whether a push holds one reply, in the name of the node that makes the call.

    Flower checks only who calls. It would take a reply in another site's name, and would deliver a site's message to
    another site as if the coordinator had sent it.
    """
    try:
        request = fleet_pb2.PushMessagesRequest.FromString(body)
    except DecodeError:
        return False
    if len(request.messages_list) != 1:
        return False
    metadata = request.messages_list[0].metadata
    return (
        metadata.reply_to_message_id != ""
        and metadata.src_node_id == request.node.node_id
        and list(request.message_object_trees) == [message_pb2.ObjectTree(object_id=metadata.message_id)]
    )


class Delivery(NamedTuple):
    """A message that a site has pulled. Its content is empty if it has none of ours."""

    content: bytes
    metadata: message_pb2.Metadata


def _content_of(message: message_pb2.Message) -> bytes:
    for record in message.content.items:
        for field in record.config_record.items:
            if (record.key, field.key) == (_RECORD, _FIELD):
                return field.value.bytes
    return b""


def _pull_body(node: int) -> bytes:
    request = fleet_pb2.PullMessagesRequest()
    request.node.node_id = node
    return bytes(request.SerializeToString())


class FleetClient:
    """A site's three calls. `post` takes a path and a body, and returns the body of the response.

    A response that is not Flower's raises protobuf's DecodeError.
    """

    def __init__(self, post: Callable[[str, bytes], bytes]) -> None:
        self._post = post

    def activate(self, key: ec.EllipticCurvePublicKey) -> int:
        """Return the number of the site's node."""
        request = fleet_pb2.ActivateNodeRequest(public_key=_pem(key), heartbeat_interval=_HEARTBEAT)
        return fleet_pb2.ActivateNodeResponse.FromString(self._post(ACTIVATE, request.SerializeToString())).node_id

    def pull(self, node: int) -> Delivery | None:
        response = fleet_pb2.PullMessagesResponse.FromString(self._post(PULL, _pull_body(node)))
        if not response.messages_list:
            return None
        message = response.messages_list[0]
        return Delivery(_content_of(message), message.metadata)

    def push(self, node: int, asked: message_pb2.Metadata, content: bytes) -> None:
        """Send a reply. All but its content follows from the message that it answers, so it shows no compute time."""
        metadata = message_pb2.Metadata(
            run_id=asked.run_id,
            message_id=hashlib.sha256(asked.message_id.encode()).hexdigest(),
            reply_to_message_id=asked.message_id,
            src_node_id=node,
            dst_node_id=_SUPERLINK_NODE,
            message_type=_MESSAGE_TYPE,
            created_at=asked.created_at,
            ttl=asked.ttl,
        )
        request = fleet_pb2.PushMessagesRequest()
        request.node.node_id = node
        request.message_object_trees.add(object_id=metadata.message_id)
        record = request.messages_list.add(metadata=metadata).content.items.add(key=_RECORD)
        record.config_record.items.add(key=_FIELD).value.bytes = content
        self._post(PUSH, request.SerializeToString())


class SuperLink:
    """Flower's SuperLink in memory, with a node for each site and one run.

    Attributes:
        app: Its ASGI application, which must be served only behind a `Guard`.
        keys: Each site's public key.
    """

    def __init__(self, keys: Mapping[str, ec.EllipticCurvePublicKey]) -> None:
        from flwr.superlink.main import create_app  # This takes a second and 60 MB, which a site is spared.

        logging.getLogger("flwr").disabled = True  # It would print a line for each call, with text from the caller.
        self.keys = keys
        self.app = create_app()
        self.app.state.enable_supernode_auth = True
        self._state = self.app.state.linkstate_factory.state()
        self._sites = {_key_header(key): site for site, key in keys.items()}
        self._nodes = {site: self._state.create_node("", "", _pem(key), _HEARTBEAT) for site, key in keys.items()}
        self._run = self._start_run()

    def _start_run(self) -> int:
        run = self._state.create_run(
            fab_id=None,
            fab_version=None,
            fab_hash=None,
            override_config={},
            federation_id="@none/default",
            federation_config=None,
            flwr_aid=None,
            primary_task_type="flwr-serverapp",
        )
        task = self._state.get_run_info(run_ids=[run])[0].primary_task_id
        self._state.claim_task(task)
        self._state.activate_task(task)
        # Flower ends a run when its task's lease expires. The task is this very process, so it needs no lease.
        del self._state.task_token_store[task]
        return int(run)

    def named_site(self, headers: Mapping[str, str]) -> str | None:
        """Return the site whose key a call names, if the study has that key."""
        return self._sites.get(headers.get(_KEY_HEADER, ""))

    def deactivate(self, site: str) -> None:
        """Let a site connect again at once. Flower would count it as online for a minute after its last call."""
        self._state.deactivate_node(self._nodes[site])

    def note_pull(self, site: str, body: bytes) -> None:
        """Count a pull for the site's current node as its heartbeat, so that a site needs no second thread."""
        if body == _pull_body(self._nodes[site]):
            self._state.acknowledge_node_heartbeat(self._nodes[site], _HEARTBEAT)

    def connected_at(self, site: str) -> str:
        """Return the time at which the site last came online, or an empty string if it never has."""
        return str(self._state.get_node_info(node_ids=[self._nodes[site]])[0].last_activated_at)

    def send(self, site: str, content: bytes) -> str:
        """Queue a message for a site that has connected, and return its ID. Flower delivers it at most once."""
        metadata = Metadata(
            run_id=self._run,
            message_id=secrets.token_hex(32),
            src_node_id=_SUPERLINK_NODE,
            dst_node_id=self._nodes[site],
            reply_to_message_id="",
            group_id="",
            created_at=time.time(),
            ttl=_MESSAGE_LIFETIME,
            message_type=_MESSAGE_TYPE,
        )
        records = RecordDict({_RECORD: ConfigRecord({_FIELD: content})})
        self._state.object_store.preregister(self._run, message_pb2.ObjectTree(object_id=metadata.message_id))
        self._state.store_message_ins(Message(content=records, metadata=metadata))  # type: ignore[call-overload]
        return metadata.message_id

    def reply_to(self, message_ids: Collection[str]) -> bytes | None:
        """Return the content of a reply to any of these messages. It is empty if the reply has none of ours.

        Flower's `get_message_res` would hide the reply of a site that has gone offline since.
        """
        with self._state.lock:
            replies = list(self._state.message_res_store.values())
        for reply in replies:
            if reply.metadata.reply_to_message_id not in message_ids:
                continue
            if reply.has_error():
                return b""
            content = reply.content.config_records.get(_RECORD, {}).get(_FIELD)
            return content if isinstance(content, bytes) else b""
        return None

    def withdraw(self, message_ids: Collection[str]) -> None:
        """Delete these messages and their replies."""
        self._state.delete_messages(set(message_ids))
        for message_id in message_ids:
            self._state.object_store.delete(message_id)
