"""The only application on the coordinator's port. It decides which calls reach Flower.

Flower's SuperLink has Control and Runtime APIs that ask their callers for nothing, and it reads a body whole before it
authenticates the caller. The guard passes on three calls of the Fleet API and no others. It reads a body only from a
site of the study that has signed the call, and only up to a limit.
"""

from http import HTTPStatus

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Message, Receive, Scope, Send

from fbhelpers.sites.flower import fleet
from fbhelpers.sites.flower.service import MAX_BODY_BYTES, MAX_ENVELOPE_BYTES

_BODY_LIMITS = {
    fleet.ACTIVATE: MAX_ENVELOPE_BYTES,
    fleet.PULL: MAX_ENVELOPE_BYTES,
    fleet.PUSH: MAX_BODY_BYTES,
}


class _Rejected(Exception):
    def __init__(self, status: HTTPStatus) -> None:
        self.status = status


async def _read_body(request: Request, limit: int) -> bytes:
    """Read a body up to a limit. The bytes are counted as they arrive, since a chunked body declares no length."""
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise _Rejected(HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
    return bytes(body)


class Guard:
    def __init__(self, link: fleet.SuperLink) -> None:
        self._link = link

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            body = await self._admit(Request(scope, receive))
        except _Rejected as rejection:
            await Response(status_code=rejection.status, headers={"connection": "close"})(scope, receive, send)
            return
        except ClientDisconnect:
            return
        unread = [{"type": "http.request", "body": body}]

        async def receive_again() -> Message:
            if unread:
                return unread.pop()
            return await receive()

        await self._link.app(scope, receive_again, send)

    async def _admit(self, request: Request) -> bytes:
        """Return the body of a call that may go on to Flower."""
        path = request.scope["path"]
        site = self._link.named_site(request.headers)
        if request.method != "POST" or path not in _BODY_LIMITS or site is None:
            raise _Rejected(HTTPStatus.FORBIDDEN)
        if not fleet.is_signed(request.headers, self._link.keys[site]):
            raise _Rejected(HTTPStatus.UNAUTHORIZED)
        body = await _read_body(request, _BODY_LIMITS[path])
        if path == fleet.PUSH and not fleet.is_own_reply(body):
            raise _Rejected(HTTPStatus.BAD_REQUEST)
        if path == fleet.ACTIVATE:
            self._link.deactivate(site)
        if path == fleet.PULL:
            self._link.note_pull(site, body)
        return body
