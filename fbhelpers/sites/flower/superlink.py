"""The coordinator's end: a guarded SuperLink on a thread of this process, and the exchange of messages through it."""

import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from fbhelpers.errors import InputError, listing
from fbhelpers.folders import write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.exchanging import Post
from fbhelpers.sites.flower.fleet import SuperLink
from fbhelpers.sites.flower.guard import Guard
from fbhelpers.sites.flower.service import Address
from fbhelpers.sites.study_file import StudyFile

_POLL = 0.02  # seconds


class _Post:
    """A message is sent again whenever its site connects again, since it may have been lost."""

    def __init__(self, link: SuperLink, server: threading.Thread) -> None:
        self._link = link
        self._server = server
        self._copies: dict[str, dict[str, str]] = {}  # by site, the message's ID for each time that it connected

    def send(self, content: bytes, sites: Collection[str]) -> None:
        for copies in self._copies.values():
            self._link.withdraw(copies.values())
        self._content = content
        self._copies = {site: {} for site in sites}

    def reply(self, site: str) -> bytes | None:
        _check_running(self._server)
        copies = self._copies[site]
        reply = self._link.reply_to(copies.values())
        connected_at = self._link.connected_at(site)
        if reply is None and connected_at and connected_at not in copies:
            copies[connected_at] = self._link.send(site, self._content)
        return reply


def _check_running(server: threading.Thread) -> None:
    if not server.is_alive():
        raise InputError("The coordinator's server has stopped. The same command goes on from here.")


def _bind(listen: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in listen.host else socket.AF_INET
    try:
        listener = socket.create_server(listen, family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InputError(f"Cannot listen on {listen}: {cause}. Choose another with --listen.") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)  # Otherwise each response waits 40 ms.
    return listener


@contextmanager
def _serving(guard: Guard, listen: Address, certificate: Path, key: Path) -> Iterator[threading.Thread]:
    """Serve the guard over TLS, on the thread that is yielded."""
    config = uvicorn.Config(
        guard,
        ssl_certfile=certificate,
        ssl_keyfile=key,
        loop="asyncio",
        http="h11",  # Unlike httptools, it limits the size of the headers.
        ws="none",
        lifespan="off",
        proxy_headers=False,
        server_header=False,
        log_config=None,
        log_level="critical",  # Otherwise any stranger could write to the terminal.
        timeout_graceful_shutdown=1,
        timeout_keep_alive=60,  # This is longer than a site keeps an idle connection, so the site closes it first.
    )
    server = uvicorn.Server(config)
    with _bind(listen) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            while not server.started:
                _check_running(thread)
                time.sleep(_POLL)
            yield thread
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def superlink(study: StudyFile, home: Path, listen: Address, say: Callable[[str], None]) -> Iterator[Post]:
    """Listen for the study's sites. No message is kept on disk, so a restart needs only the journal."""
    folder = keys.coordinator_folder(home)
    certificate = folder / "in-use.crt"
    write_whole(certificate, keys.certificate_text(study), private=True)
    link = SuperLink(keys.public_keys(study))
    with _serving(Guard(link), listen, certificate, folder / keys.KEY) as server:
        say(f"Listening on {listen} for {listing(study.names)}.")
        yield _Post(link, server)
