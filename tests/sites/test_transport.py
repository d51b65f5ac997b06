"""The guards of the Flower transport, against mocks and servers of the tests' own on 127.0.0.1."""

import ast
import gzip
import http.client
import importlib
import json
import socket
import ssl
import threading
import tomllib
from base64 import b64encode
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import metadata
from itertools import repeat
from pathlib import Path
from types import SimpleNamespace

import httpx
import pytest
import uvicorn
from consortium import Consortium, make_patients
from flwr.app import ConfigRecord, RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto import fleet_pb2
from flwr.proto.error_pb2 import Error
from flwr.proto.message_pb2 import Message, Metadata, ObjectTree
from flwr.supercore.primitives.asymmetric import public_key_to_bytes, sign_message
from flwr.supercore.protobuf.translation import PROTOBUF_REQUEST_TYPES
from processes import free_port
from transports import StubSite

import fbhelpers
from fbhelpers.errors import InputError
from fbhelpers.sites import exchanging, flower, keys
from fbhelpers.sites.flower.service import Address
from fbhelpers.sites.flower.superlink import superlink
from fbhelpers.sites.flower.supernode import supernode

pytestmark = pytest.mark.slow
PACKAGE = Path(fbhelpers.__file__).parent
PATIENCE = 60  # seconds; it only keeps a broken test from hanging
MEGABYTE = bytes(2**20)
LIMIT = 64  # megabytes
ACTIVATE, PULL, PUSH = "/v1/fleet/activate-node", "/v1/fleet/pull-messages", "/v1/fleet/push-messages"


def records(content, name="fbhelpers"):
    return recorddict_to_proto(RecordDict({name: ConfigRecord({"json": content})}))


MALFORMED = {
    "not JSON": {"content": records(b"{")},
    "not UTF-8": {"content": records(b'{"a": "\xff"}')},
    "not an object": {"content": records(b"[1]")},
    "NaN": {"content": records(b'{"a": NaN}')},
    "an overflow": {"content": records(b'{"a": 1e999}')},
    "an endless integer": {"content": records(b'{"a": ' + b"9" * 5000 + b"}")},
    "half a character": {"content": records(b'{"a": "\\ud800"}')},
    "deep nesting": {"content": records(b'{"a": ' + b"[" * 100_000)},
    "another type": {"content": records(7)},
    "another record": {"content": records(b"{}", "other")},
    "an error": {"error": Error(code=1)},
}


def take_part(site, address, say, tick=0):
    with supernode(site.study, site.name, site.key, address, None, say) as route:
        exchanging.take_part(site, route, say, tick=tick)


class Network:
    """Starts coordinators, sites and mock servers, which all end with the test."""

    def __init__(self, consortium, stack):
        self.consortium = consortium
        self.stack = stack
        self.address = Address("127.0.0.1", free_port())
        self.trusted = ssl.create_default_context(cadata=keys.certificate_text(consortium.study))
        self.client = stack.enter_context(httpx.Client(verify=self.trusted, trust_env=False, timeout=PATIENCE))

    @contextmanager
    def coordinator(self, wait=PATIENCE, meanwhile=lambda: None):
        with superlink(self.consortium.study, self.consortium.home, self.address, print) as post:
            yield exchanging.Waiting(post, wait, print, meanwhile)

    def join(self, site, address=None):
        thread = threading.Thread(target=take_part, args=(site, address or self.address, print), daemon=True)
        thread.start()
        self.stack.callback(thread.join, PATIENCE)
        self.stack.callback(setattr, site, "ended", True)

    def mock(self, respond, tls=True):
        """`respond(path, headers, body)` gives a status, headers and the body's chunks, or None to hang up."""

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                response = respond(self.path, self.headers, body)
                if response is None:
                    return
                status, headers, chunks = response
                with suppress(OSError):
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.end_headers()
                    self.wfile.writelines(chunks)

            do_GET = do_POST

        server = self.stack.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), Handler))
        if tls:
            home = self.consortium.home
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(home / keys.CERTIFICATE, keys.coordinator_folder(home) / keys.KEY)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.stack.callback(server.shutdown)
        return Address(*server.server_address)

    def forward(self, path, headers, body):
        response = self.client.post(f"https://{self.address}{path}", headers=dict(headers), content=body)
        return response.status_code, {}, [response.content]

    def signed(self, name="north", age=0, signer=None):
        """Headers as Flower's own functions sign them."""
        study, home = self.consortium.study, self.consortium.home
        timestamp = (datetime.now(UTC) - timedelta(seconds=age)).isoformat()
        signature = sign_message(keys.site_key(home, study, signer or name), timestamp.encode())
        return {
            "content-type": "application/protobuf",
            "flwr-public-key": b64encode(self.public_key(name)).decode(),
            "flwr-timestamp": timestamp,
            "flwr-signature": b64encode(signature).decode(),
        }

    def public_key(self, name):
        return public_key_to_bytes(keys.public_keys(self.consortium.study)[name])

    def call(self, name, path, request):
        url = f"https://{self.address}{path}"
        return self.client.post(url, headers=self.signed(name), content=request.SerializeToString())

    def activate(self, name):
        request = fleet_pb2.ActivateNodeRequest(public_key=self.public_key(name), heartbeat_interval=30)
        return fleet_pb2.ActivateNodeResponse.FromString(self.call(name, ACTIVATE, request).content).node_id

    def pull(self, name, node):
        response = self.call(name, PULL, fleet_pb2.PullMessagesRequest(node={"node_id": node}))
        return fleet_pb2.PullMessagesResponse.FromString(response.raise_for_status().content).messages_list

    def push(self, name, node, asked, body, **changes):
        """Reply to a message, and return the status."""
        fields = {"run_id": asked.run_id, "created_at": asked.created_at, "ttl": asked.ttl, "message_type": "query"}
        fields |= {"message_id": asked.message_id[::-1], "reply_to_message_id": asked.message_id}
        fields |= {"src_node_id": node, "dst_node_id": 1} | changes
        request = fleet_pb2.PushMessagesRequest(
            node={"node_id": node},
            messages_list=[Message(metadata=Metadata(**fields), **body)],
            message_object_trees=[ObjectTree(object_id=fields["message_id"])],
        )
        return self.call(name, PUSH, request).status_code

    def status_of_unfinished_call(self, path, headers, chunks=()):
        """The body never ends, so a server that waits to read it whole gives no status."""
        connection = http.client.HTTPSConnection(*self.address, context=self.trusted, timeout=PATIENCE)
        with closing(connection):
            connection.putrequest("POST", path)
            for name, value in headers.items():
                connection.putheader(name, value)
            connection.endheaders()
            for chunk in chunks:
                connection.send(chunk)
            return connection.getresponse().status


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    return Consortium.of(make_patients(), tmp_path_factory.mktemp("transport"))


@pytest.fixture
def network(consortium):
    with ExitStack() as stack:
        yield Network(consortium, stack)


def test_one_file_imports_flower_and_only_these_parts():
    imported = {}
    for path in PACKAGE.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                names = [f"{node.module}.{alias.name}" for alias in node.names]
            else:
                continue
            for name in names:
                if name.partition(".")[0] == "flwr":
                    imported.setdefault(path.relative_to(PACKAGE).as_posix(), set()).add(name)
    assert list(imported) == ["sites/flower/fleet.py"]
    private = {name for name in imported["sites/flower/fleet.py"] if not name.startswith("flwr.app.")}
    assert private == {"flwr.proto.fleet_pb2", "flwr.proto.message_pb2", "flwr.superlink.main.create_app"}


def test_flower_is_pinned_to_the_version_that_is_checked():
    project = tomllib.loads((PACKAGE.parent / "pyproject.toml").read_text("utf-8"))["project"]
    assert project["optional-dependencies"]["sites"] == ["flwr==1.42.0"] == [f"flwr=={flower.FLOWER_VERSION}"]
    assert "flwr==1.42.0" in (PACKAGE.parent / "constraints.txt").read_text("utf-8").splitlines()


def test_another_version_of_flower_is_refused(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: "1.42.1")
    with pytest.raises(InputError, match=r"Flower 1\.42\.0 exactly, but 1\.42\.1 is installed"):
        importlib.reload(flower)


def test_the_users_own_settings_for_flower_put_nothing_on_disk(network, monkeypatch, tmp_path):
    monkeypatch.setenv("FLWR_DATABASE", str(tmp_path / "flower.db"))
    importlib.reload(flower)
    with network.coordinator():
        assert network.activate("north")
    assert list(tmp_path.iterdir()) == []


def test_the_largest_messages_travel_both_ways_with_no_other_process_or_port(network, monkeypatch):
    monkeypatch.delattr("subprocess.Popen")
    message = {"totals": [2**64 - 1] * 500_000, "name": "Zürich"}
    with network.coordinator() as exchange:
        monkeypatch.setattr(socket.socket, "listen", None)
        for name in ("north", "south"):
            network.join(StubSite(network.consortium, name))
        replies = dict(exchange(message, ["north", "south"]))
    assert replies == {"north": {"echo": message}, "south": {"echo": message}}


def test_a_message_past_the_limit_is_refused_by_its_sender(network):
    with network.coordinator(wait=1) as exchange, pytest.raises(InputError, match="the limit is 67,108,864"):
        list(exchange({"text": "x" * LIMIT * 2**20}, ["north"]))


def test_even_a_site_can_call_nothing_but_the_three_calls_of_a_study(network):
    paths = {path for _, path in PROTOBUF_REQUEST_TYPES} | {"/docs", "/openapi.json", "/health"}
    allowed = set()
    with network.coordinator():
        for path in paths:
            for method in ("GET", "POST"):
                response = network.client.request(method, f"https://{network.address}{path}", headers=network.signed())
                if response.status_code != 403:
                    allowed.add((method, path))
    assert len(paths) > 70
    assert allowed == {("POST", path) for path in (ACTIVATE, PULL, PUSH)}


def test_the_port_is_guarded_even_if_uvicorn_cannot_be_patched(network, monkeypatch, tmp_path):
    """Any process that the coordinator might start gets a uvicorn whose configuration ignores patches."""
    (tmp_path / "sitecustomize.py").write_text(
        "import uvicorn\n"
        "class Fixed(type):\n"
        "    def __setattr__(cls, name, value): pass\n"
        "uvicorn.Config = Fixed('Config', (uvicorn.Config,), {})\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    fixed = type("Fixed", (type,), {"__setattr__": lambda *arguments: None})
    monkeypatch.setattr(uvicorn, "Config", fixed("Config", (uvicorn.Config,), {}))
    with network.coordinator():
        url = f"https://{network.address}/v1/control/list-nodes"
        assert network.client.post(url, headers={"content-type": "application/protobuf"}).status_code == 403


def test_a_server_that_cannot_start_stops_the_coordinator_and_frees_the_port(network, monkeypatch):
    monkeypatch.setattr(uvicorn.Server, "run", lambda self, sockets=None: None)
    with pytest.raises(InputError, match="server has stopped"), network.coordinator():
        pass
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(network.address)


def test_no_body_is_read_before_its_caller_is_authenticated(network):
    callers = {
        "unsigned": {"content-type": "application/protobuf"},
        "an unknown key": network.signed() | {"flwr-public-key": b64encode(b"other").decode()},
        "another's signature": network.signed(signer="south"),
        "an old signature": network.signed(age=3600),
        "no signature": network.signed() | {"flwr-signature": "?"},
    }
    with network.coordinator():
        for framing in ({"content-length": 1000}, {"transfer-encoding": "chunked"}):
            statuses = [network.status_of_unfinished_call(PUSH, headers | framing) for headers in callers.values()]
            assert statuses == [403, 403, 401, 401, 401]


@pytest.mark.parametrize(("path", "megabytes"), [(PULL, 0), (PUSH, LIMIT)])
@pytest.mark.parametrize("chunked", [False, True])
def test_a_sites_body_is_read_only_up_to_the_limit(network, path, megabytes, chunked):
    chunks = [*repeat(MEGABYTE, megabytes), bytes(4097)]
    framing = {"content-length": 2**40}
    if chunked:
        chunks.insert(0, b"%x\r\n" % 2**40)
        framing = {"transfer-encoding": "chunked"}
    with network.coordinator():
        assert network.status_of_unfinished_call(path, network.signed() | framing, chunks) == 413


def test_a_site_can_speak_neither_for_another_site_nor_for_the_coordinator(network):
    statuses = []

    def act_as_the_sites():
        for asked in network.pull("south", south):
            forged = {"content": records(b'{"forged": true}')}
            statuses.append(network.push("north", north, asked.metadata, forged, src_node_id=south))
            as_coordinator = {"src_node_id": 1, "dst_node_id": south, "reply_to_message_id": ""}
            statuses.append(network.push("north", north, asked.metadata, forged, **as_coordinator))
            assert not network.pull("south", south)
            network.push("south", south, asked.metadata, {"content": records(b'{"forged": false}')})

    with network.coordinator(meanwhile=act_as_the_sites) as exchange:
        north, south = network.activate("north"), network.activate("south")
        assert list(exchange({}, ["south"])) == [("south", {"forged": False})]
    assert statuses == [400, 400]


def test_a_malformed_reply_reaches_the_coordinator_as_none(network):
    def reply():
        for asked in network.pull("north", node):
            assert network.push("north", node, asked.metadata, MALFORMED[kind]) == 200

    with network.coordinator(meanwhile=reply) as exchange:
        node = network.activate("north")
        for kind in MALFORMED:
            assert list(exchange({}, ["north"])) == [("north", None)], kind


def test_a_site_that_lost_the_response_to_its_signing_in_is_admitted_again_at_once(network):
    with network.coordinator() as exchange:
        network.activate("north")
        network.join(StubSite(network.consortium))
        assert list(exchange({}, ["north"])) == [("north", {"echo": {}})]


def test_a_site_finds_a_coordinator_that_has_restarted_between_two_calls(network):
    """The relay holds the site's calls back meanwhile, so that it first learns of the restart from its stale node."""
    running = threading.Lock()

    def relay(*call):
        with running:
            return network.forward(*call)

    site = StubSite(network.consortium, messages=2)
    running.acquire()
    network.join(site, network.mock(relay))
    for step in (1, 2):
        with network.coordinator() as exchange:
            running.release()
            assert list(exchange({"step": step}, ["north"])) == [("north", {"echo": {"step": step}})]
            running.acquire()
    running.release()


@pytest.mark.parametrize("lost", ["message", "reply"])
def test_a_message_is_sent_again_if_it_or_its_reply_is_lost(network, lost):
    losses = []

    def relay(path, headers, body):
        if lost == "reply" and path == PUSH and not losses:
            return losses.append(body)
        response = network.forward(path, headers, body)
        if lost == "message" and path == PULL and response[2] != [b""] and not losses:
            return losses.append(response)
        return response

    site = StubSite(network.consortium, messages=1 + (lost == "reply"))
    with network.coordinator() as exchange:
        network.join(site, network.mock(relay))
        assert list(exchange({"step": 1}, ["north"])) == [("north", {"echo": {"step": 1}})]
    assert len(losses) == 1


def test_a_reply_carries_no_time_of_the_sites_but_whole_seconds(network):
    seen = SimpleNamespace(timestamps=[])

    def relay(path, headers, body):
        seen.timestamps.append(datetime.fromisoformat(headers["flwr-timestamp"]))
        if path == PUSH:
            seen.push = fleet_pb2.PushMessagesRequest.FromString(body)
        response = network.forward(path, headers, body)
        if path == PULL and response[2] != [b""]:
            seen.asked = fleet_pb2.PullMessagesResponse.FromString(response[2][0]).messages_list[0].metadata
        return response

    with network.coordinator() as exchange:
        network.join(StubSite(network.consortium), network.mock(relay))
        assert list(exchange({}, ["north"])) == [("north", {"echo": {}})]
    replied = seen.push.messages_list[0].metadata
    assert (replied.created_at, replied.ttl) == (seen.asked.created_at, seen.asked.ttl)
    assert list(seen.push.clientapp_runtime_list) == []
    assert {timestamp.microsecond for timestamp in seen.timestamps} == {0}


def asking(message, on_push):
    """A mock coordinator that hands this message to every pull."""

    def respond(path, headers, body):
        response = b""
        if path == ACTIVATE:
            response = fleet_pb2.ActivateNodeResponse(node_id=2).SerializeToString()
        elif path == PULL:
            response = fleet_pb2.PullMessagesResponse(messages_list=[message]).SerializeToString()
        elif path == PUSH:
            on_push(body)
        return 200, {}, [response]

    return respond


def test_the_same_bytes_leave_on_a_tick_however_long_the_site_computes(consortium, monkeypatch):
    clock = SimpleNamespace(now=1000.37, received=None)
    durations = [0.0, 0.004, 0.3, 0.999, 1.2, 7.5]
    pushes = []

    def sleep(seconds):
        clock.now += seconds

    def compute(message):
        clock.received = clock.now
        sleep(durations[len(pushes)])
        return {}

    monkeypatch.setattr(exchanging, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    respond = asking(Message(content=records(b"{}")), lambda body: pushes.append((clock.now - clock.received, body)))
    with ExitStack() as stack:
        site = StubSite(consortium, messages=len(durations), answer=compute)
        take_part(site, Network(consortium, stack).mock(respond), print, exchanging.TICK)
    delays, bodies = zip(*pushes, strict=True)
    assert delays == pytest.approx([1, 1, 1, 1, 2, 8])
    assert len(set(bodies)) == 1


@pytest.mark.parametrize("body", [*MALFORMED.values(), {}], ids=[*MALFORMED, "nothing"])
def test_a_malformed_message_reaches_the_site_as_none_and_its_refusal_leaves(network, body):
    def refuse(message):
        site.refusal = InputError("The message is malformed.")
        return {"refusal": "Malformed."}

    pushes = []
    site = StubSite(network.consortium, answer=refuse)
    with pytest.raises(InputError, match="The message is malformed"):
        take_part(site, network.mock(asking(Message(**body), pushes.append)), print)
    assert site.asked == [None]
    (push,) = pushes
    content = recorddict_from_proto(fleet_pb2.PushMessagesRequest.FromString(push).messages_list[0].content)
    assert json.loads(content["fbhelpers"]["json"]) == {"refusal": "Malformed."}


@pytest.mark.parametrize("status", [302, 307, 308])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_site_follows_no_redirect(network, status, scheme):
    reached = []

    def elsewhere(path, headers, body):
        reached.append(path)
        return 403, {}, []

    target = network.mock(elsewhere, tls=scheme == "https")
    redirecting = network.mock(lambda path, headers, body: (status, {"location": f"{scheme}://{target}{path}"}, []))
    with pytest.raises(InputError) as raised:
        take_part(StubSite(network.consortium), redirecting, print)
    assert reached == []
    assert "answered with a redirect" in str(raised.value)


@pytest.mark.parametrize(("status", "cause"), [(200, "has sent more than 67,112,960 bytes"), (403, "does not admit")])
def test_a_site_stops_reading_an_oversized_response(network, status, cause):
    finished = []

    def oversized():
        yield from repeat(MEGABYTE, 2 * LIMIT)
        finished.append(True)

    with pytest.raises(InputError, match=cause):
        take_part(StubSite(network.consortium), network.mock(lambda *call: (status, {}, oversized())), print)
    assert not finished


def test_a_site_expands_no_compressed_response(network):
    respond = asking(Message(content=records(b"{}")), print)

    def compressed(*call):
        status, _, (body,) = respond(*call)
        return status, {"content-encoding": "gzip"}, [gzip.compress(body)]

    def connected(line):
        pytest.fail(f"The site has read the response, and says: {line}")

    with pytest.raises(InputError, match="is not Flower's protocol"):
        take_part(StubSite(network.consortium), network.mock(compressed), connected)
