"""The coordinator's end: a guarded SuperLink on a thread of this process, and the exchange of messages through it."""

import socket
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from fbhelpers.errors import InputError, listing
from fbhelpers.folders import write_whole
from fbhelpers.sites import keys
from fbhelpers.sites.conducting import Absent, Exchange
from fbhelpers.sites.flower.fleet import SuperLink
from fbhelpers.sites.flower.guard import Guard
from fbhelpers.sites.flower.service import Address, from_bytes, to_bytes
from fbhelpers.sites.messages import Message
from fbhelpers.sites.study_file import StudyFile

_POLL = 0.02  # seconds
_FIRST_REMINDER = 20  # seconds
_NEXT_REMINDER = 60  # seconds


class _Request:
    """A message to one site. It is sent again whenever the site connects again, since it may have been lost."""

    def __init__(self, link: SuperLink, site: str, content: bytes) -> None:
        self._link = link
        self._site = site
        self._content = content
        self._copies: list[str] = []
        self._connected_at = ""

    def poll(self) -> bytes | None:
        """Return the site's reply, if it has come."""
        reply = self._link.reply_to(self._copies)
        connected_at = self._link.connected_at(self._site)
        if reply is None and connected_at != self._connected_at:
            self._connected_at = connected_at
            self._copies.append(self._link.send(self._site, self._content))
        return reply

    def withdraw(self) -> None:
        self._link.withdraw(self._copies)


@dataclass(frozen=True)
class _Exchange:
    link: SuperLink
    server: threading.Thread
    wait: float
    say: Callable[[str], None]
    meanwhile: Callable[[], None]

    def __call__(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Message | None]]:
        content = to_bytes(message)
        unanswered = {site: _Request(self.link, site, content) for site in sites}
        deadline = time.monotonic() + self.wait
        reminder = time.monotonic() + _FIRST_REMINDER
        try:
            while unanswered:
                self.meanwhile()
                _check_running(self.server)
                now = time.monotonic()
                if now > deadline:
                    raise Absent(
                        f"No reply from {listing(sorted(unanswered), 40)} in {self.wait:g} s. No sum is opened without "
                        "every site. When they are back, the same command goes on from here, and spends no ε twice."
                    )
                if now > reminder:
                    self.say(f"Waiting for {listing(sorted(unanswered))}, for {deadline - now:.0f} s more.")
                    reminder = now + _NEXT_REMINDER
                time.sleep(_POLL)
                for site in list(unanswered):
                    reply = unanswered[site].poll()
                    if reply is not None:
                        unanswered.pop(site).withdraw()
                        yield site, from_bytes(reply)
        finally:
            for request in unanswered.values():
                request.withdraw()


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
def superlink(
    study: StudyFile,
    home: Path,
    listen: Address,
    wait: float,
    say: Callable[[str], None],
    meanwhile: Callable[[], None],
) -> Iterator[Exchange]:
    """Listen for the study's sites. No message is kept on disk, so a restart needs only the journal.

    An exchange gives up after `wait` seconds, and calls `meanwhile` repeatedly until then. It yields None in place of
    a reply that is not a JSON object.
    """
    folder = keys.coordinator_folder(home)
    certificate = folder / "in-use.crt"
    write_whole(certificate, keys.certificate_text(study))
    link = SuperLink(keys.public_keys(study))
    with _serving(Guard(link), listen, certificate, folder / keys.KEY) as server:
        say(f"Listening on {listen} for {listing(study.names)}.")
        yield _Exchange(link, server, wait, say, meanwhile)
