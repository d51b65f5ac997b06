"""What the SuperLink and a SuperNode have in common: starting one, calling it, and the form of a message."""

import json
import os
import secrets
import ssl
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from urllib.parse import urlsplit

import httpx
from flwr.app import ConfigRecord, RecordDict
from flwr.app import Message as FlowerMessage
from flwr.proto.runtime_pb2 import AcquireTaskRequest, SendTaskHeartbeatRequest
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.protobuf.client import ProtobufCall, ProtobufClient, ProtobufRequestContext
from flwr.supercore.runtime import RuntimeHttpClient

from fbhelpers.errors import InputError
from fbhelpers.sites.children import child
from fbhelpers.sites.flower import guarded
from fbhelpers.sites.messages import Message

POLL = 0.2  # seconds
_START = 300  # seconds; a rehearsal starts dozens at once
Client = TypeVar("Client", bound=ProtobufClient)


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def of(cls, text: str, option: str) -> "Address":
        with suppress(ValueError):
            parts = urlsplit(f"//{text}")
            if parts.hostname and parts.port and parts.netloc == text:
                return cls(parts.hostname, parts.port)
        raise InputError(f"{option} must be HOST:PORT, such as 127.0.0.1:9092, but is {text!r}.")

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def use_own_environment(folder: Path) -> None:
    """No proxy, and none of the user's own settings for Flower."""
    os.environ.update(NO_PROXY="*", no_proxy="*", FLWR_HOME=str(folder / "flower"), FLWR_LOG_LEVEL="INFO")


def packed(message: Message) -> RecordDict:
    return RecordDict({"fbhelpers": ConfigRecord({"json": json.dumps(message)})})


def unpacked(message: FlowerMessage) -> Any:
    return json.loads(str(message.content.config_records["fbhelpers"]["json"]))


@dataclass(frozen=True)
class Service:
    """A running SuperLink or SuperNode, as its own parent calls it."""

    process: subprocess.Popen[bytes]
    log: Path
    url: str
    verify: ssl.SSLContext
    secret: str

    def intercept(self, context: ProtobufRequestContext, call_next: ProtobufCall) -> httpx.Response:
        context.request.headers[guarded.SECRET_HEADER] = self.secret
        return call_next(context)

    def client(self, kind: type[Client], *interceptors: Any) -> Client:
        return kind(self.url, interceptors=[self, *interceptors], verify=self.verify)

    def call(self, path: str) -> bool:
        with suppress(httpx.TransportError):
            return httpx.post(
                self.url + path, headers={guarded.SECRET_HEADER: self.secret}, verify=self.verify
            ).is_success
        return False

    def next_task(self, client: RuntimeHttpClient, kind: str) -> str:
        """Its token, or nothing if there is none."""
        return str(client.AcquireTask(AcquireTaskRequest(supported_task_types=[kind])).token)

    @contextmanager
    def task(self, token: str) -> Iterator[RuntimeHttpClient]:
        """A client for the task, which is kept alive meanwhile."""
        with self.client(RuntimeHttpClient, RuntimeTokenHttpInterceptor(token)) as client:

            def beat() -> bool:
                with suppress(httpx.HTTPError):
                    client.SendTaskHeartbeat(SendTaskHeartbeatRequest())
                return True

            heart = HeartbeatSender(beat)
            heart.start()
            try:
                yield client
            finally:
                heart.stop()


@contextmanager
def running(
    command: str, arguments: Sequence[object], listen: Address, folder: Path, certificate: str | None = None
) -> Iterator[Service]:
    """From when it answers, or has ended. With a `certificate` it speaks TLS. Its output goes into `folder`."""
    secret = secrets.token_hex(32)
    verify = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    verify.check_hostname = False  # the certificate names the host as the sites know it
    if certificate:
        verify.load_verify_locations(cadata=certificate)
    own = listen._replace(host={"0.0.0.0": "127.0.0.1", "::": "::1"}.get(listen.host, listen.host))
    line = [command, "--isolation", "process", "--host", listen.host, "--port", listen.port, *arguments]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("FLWR_INTERNAL")}
    environment[guarded.SECRET_VARIABLE] = secret
    log = folder / f"{command}.log"
    with log.open("wb") as output, child(guarded.__name__, line, output, environment) as process:
        service = Service(process, log, f"{'https' if certificate else 'http'}://{own}", verify, secret)
        end = time.monotonic() + _START
        while process.poll() is None and not service.call(guarded.READY) and time.monotonic() < end:
            time.sleep(POLL)
        try:
            yield service
        finally:
            process.kill()  # it holds nothing that must be kept
