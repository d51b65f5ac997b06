"""Wait for messages and for replies, whatever carries them. A transport provides a `Post` and a `Route`."""

import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any, Protocol

from fbhelpers.errors import InputError, listing
from fbhelpers.sites.conducting import Absent
from fbhelpers.sites.messages import Message, from_bytes, to_bytes

TICK = 1.0  # seconds; a reply leaves a whole number of these after its message came
_SHORTEST_PAUSE = 0.02  # seconds between two looks for a message or a reply
_LONGEST_PAUSE = 1.0
_FIRST_REMINDER = 20  # seconds
_NEXT_REMINDER = 60


class Post(Protocol):
    """The coordinator's end of a transport. It carries one message at a time."""

    def send(self, content: bytes, sites: Collection[str]) -> None:
        """Offer a message to these sites, in place of any earlier one."""

    def reply(self, site: str) -> bytes | None:
        """Return this site's reply to the message, if it has come."""


class Unreachable(InputError):
    """A site cannot reach its coordinator for now. The message says which step failed."""


class Route(Protocol):
    """A site's end of a transport. Either method may raise `Unreachable`, and the message then comes again."""

    def receive(self) -> bytes | None:
        """Return the message that waits for a reply, if there is one."""

    def send(self, reply: Message) -> None:
        """Reply to the message that was last received."""


class Responder(Protocol):
    """A site, which is done once it has `ended` or has a `refusal`."""

    refusal: Exception | None

    @property
    def ended(self) -> bool: ...

    def __call__(self, message: Any) -> Message:
        """Reply to a message, which is None if it was not a JSON object."""


def _pauses() -> Iterator[float]:
    """Look less often the longer nothing comes."""
    pause = _SHORTEST_PAUSE
    while True:
        yield pause
        pause = min(1.1 * pause, _LONGEST_PAUSE)


@dataclass(frozen=True)
class Waiting:
    """The `Exchange` of a `Post`. It yields None in place of a reply that is not a JSON object.

    It gives up after `wait` seconds, or for 0 after one look, and calls `meanwhile` before each look.
    """

    post: Post
    wait: float
    say: Callable[[str], None]
    meanwhile: Callable[[], None] = lambda: None

    def __call__(self, message: Message, sites: Collection[str]) -> Iterator[tuple[str, Message | None]]:
        self.post.send(to_bytes(message), sites)
        silent = sorted(sites)
        deadline = time.monotonic() + self.wait
        reminder = time.monotonic() + _FIRST_REMINDER
        for pause in _pauses():
            self.meanwhile()
            for site in list(silent):
                reply = self.post.reply(site)
                if reply is not None:
                    silent.remove(site)
                    yield site, from_bytes(reply)
            if not silent:
                return
            now = time.monotonic()
            if now >= deadline:
                raise Absent(silent, self.wait)
            if now > reminder:
                self.say(f"Waiting for {listing(silent)}, for {deadline - now:.0f} s more.")
                reminder = now + _NEXT_REMINDER
            time.sleep(pause)


def answer_waiting(site: Responder, route: Route, tick: float) -> bool:
    """Answer the waiting message, and return whether there was one.

    The reply leaves at the next tick, since how long it took to compute depends on the rows.
    """
    content = route.receive()
    if content is None:
        return False
    message = from_bytes(content)
    received = time.monotonic()
    reply = site(message)
    if tick:
        time.sleep(tick - (time.monotonic() - received) % tick)
    route.send(reply)
    return True


def take_part(
    site: Responder, route: Route, say: Callable[[str], None], once: bool = False, tick: float = TICK
) -> None:
    """Answer until the site is done, waiting as long as it takes. With `once`, answer only what is waiting.

    A site that has ended already looks once more, since its last reply may not have left.
    """
    pauses = _pauses()
    obstacle = ""
    while True:
        try:
            if answer_waiting(site, route, tick):
                pauses = _pauses()
            obstacle = ""
        except Unreachable as error:
            if once and not (site.ended or site.refusal):
                raise
            if str(error) != obstacle and not (site.ended or site.refusal):
                say(f"Waiting. {error}")
            obstacle = str(error)
        if site.refusal:
            raise site.refusal
        if once or site.ended:
            return
        time.sleep(next(pauses))
