"""The coordinator's end: a SuperLink that knows the study's sites, and one run on it."""

import socket
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from flwr.app import Message as FlowerMessage
from flwr.cli.build import build_fab_from_files
from flwr.common.serde import run_from_proto
from flwr.proto.control_pb2 import RegisterNodeRequest, StartRunRequest
from flwr.proto.fab_pb2 import Fab
from flwr.proto.runtime_pb2 import PullTaskInputRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.control import ControlHttpClient
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.grid import HttpGrid

from fbhelpers.errors import InputError, listing
from fbhelpers.folders import write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.conducting import Absent, Exchange
from fbhelpers.sites.flower import guarded
from fbhelpers.sites.flower.service import POLL, Address, packed, running, unpacked, use_own_environment
from fbhelpers.sites.messages import Message
from fbhelpers.sites.study_file import StudyFile

# Flower starts no run without an app. This one has no code.
_APP = b"""[project]
name = "fbhelpers-study"
version = "1.0.0"
[tool.flwr.app]
publisher = "fbhelpers"
[tool.flwr.app.components]
serverapp = "none:none"
clientapp = "none:none"
"""
_AGAIN = 20  # seconds, after which a message may have been lost with its site


@dataclass(frozen=True)
class _Run:
    grid: HttpGrid
    nodes: dict[str, int]
    wait: float
    say: Callable[[str], None]
    meanwhile: Callable[[], None]

    def __call__(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Message]]:
        start = reminded = time.monotonic()
        silent = set(sites)
        sent: dict[str, str] = {}  # the site of each message
        due = dict.fromkeys(sites, start)
        while silent:
            self.meanwhile()
            now = time.monotonic()
            if now > start + self.wait:
                raise Absent(
                    f"No reply from {listing(sorted(silent), 40)} in {self.wait:g} s. No sum is opened without every "
                    "site. When they are back, the same command goes on from here, and spends no ε twice."
                )
            if now > reminded + _AGAIN:
                self.say(f"Waiting for {listing(sorted(silent))}, for {start + self.wait - now:.0f} s more.")
                reminded = now + 2 * _AGAIN
            online = set(self.grid.get_node_ids())
            for site in [site for site in silent if due[site] <= now and self.nodes[site] in online]:
                letter = FlowerMessage(packed(message), self.nodes[site], "query", ttl=self.wait + _AGAIN)
                sent |= dict.fromkeys(filter(None, self.grid.push_messages([letter])), site)
                due[site] = time.monotonic() + _AGAIN + (now - start) / 2
            for reply in self.grid.pull_messages(list(sent)) if sent else ():
                site = sent.pop(reply.metadata.reply_to_message_id)
                if reply.has_error():  # Flower's own, for a site that has gone offline
                    due[site] = now + 1
                elif site in silent:
                    silent.remove(site)
                    yield site, unpacked(reply)
            time.sleep(POLL if silent else 0)


def _check_free(listen: Address) -> None:
    try:
        family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
        socket.create_server(listen, family=family).close()
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"Cannot listen on {listen}: {cause}. Choose another with --listen.") from None


@contextmanager
def superlink(
    study: StudyFile,
    home: Path,
    listen: Address,
    wait: float,
    say: Callable[[str], None],
    meanwhile: Callable[[], None],
) -> Iterator[Exchange]:
    """It keeps nothing on disk, so a restart needs only the journal.

    An exchange gives up after `wait` seconds, and calls `meanwhile` again and again until then.
    """
    _check_free(listen)
    folder = keys.coordinator_folder(home)
    certificate = keys.certificate_text(study)
    write_whole(path := folder / "in-use.crt", certificate)
    tls = ["--ssl-certfile", path, "--ssl-ca-certfile", path, "--ssl-keyfile", folder / keys.KEY]
    arguments = [*tls, "--enable-supernode-auth", "--disable-runtime-dependency-installation"]
    use_own_environment(folder)
    with running("flower-superlink", arguments, listen, folder, certificate) as service:
        try:
            with service.client(ControlHttpClient) as control, service.client(RuntimeHttpClient) as runtime:
                nodes = {
                    site: control.RegisterNode(RegisterNodeRequest(public_key=public_key_to_bytes(key))).node_id
                    for site, key in keys.public_keys(study).items()
                }
                control.StartRun(StartRunRequest(fab=Fab(content=build_fab_from_files({"pyproject.toml": _APP})[0])))
                token = service.next_task(runtime, TaskType.SERVER_APP)
            with service.task(token) as client:
                given = client.PullTaskInput(PullTaskInputRequest())
                TaskIdentity.task_id = given.task_id
                TaskIdentity.run_id = given.run.run_id
                TaskIdentity.node_id = given.context.node_id
                grid = HttpGrid(token=token)
                grid._client = client
                grid.set_run(run_from_proto(given.run))
                service.call(guarded.OPEN)
                say(f"Listening on {listen} for {listing(study.names)}.")
                yield _Run(grid, nodes, wait, say, meanwhile)
        except httpx.HTTPError:
            raise InputError(
                f"Flower's SuperLink has stopped answering; {service.log} may say why. The same command goes on from "
                "here."
            ) from None
