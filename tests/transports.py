"""Both transports, a stand-in for a site, and an HTTPS proxy that can be slow and unreliable. All stay on 127.0.0.1."""

import random
import select
import socket
import threading
import time
from base64 import b64encode
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from processes import free_port

from fbhelpers.cli.sites.coordinator import post_for
from fbhelpers.cli.sites.routes import Way
from fbhelpers.sites import keys
from fbhelpers.sites.exchanging import Waiting, take_part

PATIENCE = 120  # seconds; it only keeps a broken test from hanging


class StubSite:
    """It keeps what it is asked, and ends after a given number of messages."""

    def __init__(self, consortium, name="north", messages=1, answer=lambda message: {"echo": message}):
        self.study = consortium.study
        self.name = name
        self.key = keys.site_key(consortium.home, self.study, name)
        self.refusal = None
        self.ended = False
        self.asked = []
        self.messages = messages
        self.answer = answer

    def __call__(self, message):
        self.asked.append(message)
        self.ended = len(self.asked) >= self.messages
        return self.answer(message)


@dataclass
class Carrier:
    """A consortium's messages through a `folder`, or over Flower if there is none."""

    consortium: object
    folder: Path | None = None
    proxy: str | None = None
    address: str = field(default_factory=lambda: f"127.0.0.1:{free_port()}")

    @contextmanager
    def coordinator(self, wait=PATIENCE, meanwhile=lambda: None):
        with post_for(self.consortium.study, self.consortium.home, self.folder, self.address) as post:
            yield Waiting(post, wait, print, meanwhile)

    def take_part(self, site, once=False):
        with Way(self.folder, None if self.folder else self.address, self.proxy).opened(site) as route:
            take_part(site, route, print, once, tick=0)

    @contextmanager
    def attended(self, *sites):
        """Let the sites answer on threads, to their end. Yields a list of the errors that stopped any of them."""
        errors = []

        def attend(site):
            try:
                self.take_part(site)
            except Exception as error:
                errors.append(error)

        threads = [threading.Thread(target=attend, args=(site,), daemon=True) for site in sites]
        for thread in threads:
            thread.start()
        yield errors
        for thread in threads:
            thread.join(PATIENCE)
            assert not thread.is_alive()


@contextmanager
def proxy(password=None, ports=None, delay=0.0, drops=0.0, tls=None):
    """Yield a proxy to 127.0.0.1. It delays each chunk, and cuts the connection there with a chance of `drops`."""
    chance = random.Random(0)

    class Tunnel(BaseHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_CONNECT(self):
            host, port = self.path.split(":")
            if password and self.headers["proxy-authorization"] != f"Basic {b64encode(password.encode()).decode()}":
                return self.send_error(407)
            if host != "127.0.0.1" or (ports and int(port) not in ports):
                return self.send_error(403)
            try:
                far = socket.create_connection((host, int(port)))
            except OSError:
                return self.send_error(502)
            self.send_response(200)
            self.end_headers()
            other = {self.connection: far, far: self.connection}
            with far, suppress(OSError):
                while True:
                    source = select.select(list(other), [], [])[0][0]
                    chunk = source.recv(1 << 16)
                    if not chunk:
                        break
                    if chance.random() < drops:
                        server.dropped += 1
                        break
                    time.sleep(delay)
                    server.seen += chunk
                    other[source].sendall(chunk)

    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.block_on_close = False
        server.seen = bytearray()
        server.dropped = 0
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
