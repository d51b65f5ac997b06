"""Runs `flower-superlink` or `flower-supernode` behind a guard.

A SuperLink serves its Control and Runtime APIs on the port that the sites use, and asks their callers for nothing.
Whoever reached it could register nodes and start runs. The guard lets others call only the Fleet API, which
authenticates them, and keeps the rest for the process that knows the secret.
"""

import hmac
import os
import sys
import traceback
from importlib.metadata import distribution
from typing import Any

import uvicorn
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fbhelpers.sites.children import end_with_parent

SECRET_VARIABLE = "FBHELPERS_FLOWER_SECRET"
SECRET_HEADER = "x-fbhelpers-secret"
READY = "/fbhelpers/ready"
OPEN = "/fbhelpers/open"  # until then the sites are told to wait, since their keys are not registered yet
_FLEET = "/v1/fleet/"


class Guard:
    def __init__(self, app: ASGIApp, secret: str) -> None:
        self._app = app
        self._secret = secret.encode()
        self._open = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await (self._app if scope["type"] == "lifespan" else self._handler(scope))(scope, receive, send)

    def _handler(self, scope: Scope) -> ASGIApp:
        if scope["path"].startswith(_FLEET):
            return self._app if self._open else Response(status_code=503)
        if not hmac.compare_digest(dict(scope["headers"]).get(SECRET_HEADER.encode(), b""), self._secret):
            return Response(status_code=403)
        self._open |= scope["path"] == OPEN
        return Response() if scope["path"] in (READY, OPEN) else self._app


def main() -> None:
    end_with_parent()
    secret = os.environ.pop(SECRET_VARIABLE)
    configure = uvicorn.Config.__init__

    def with_guard(self: uvicorn.Config, app: ASGIApp, **settings: Any) -> None:
        settings["access_log"] = False
        configure(self, Guard(app, secret), **settings)

    uvicorn.Config.__init__ = with_guard  # type: ignore[assignment, method-assign]
    del sys.argv[0]
    try:
        distribution("flwr").entry_points[sys.argv[0]].load()()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)  # a SuperNode that has lost its SuperLink leaves a thread behind, and would never end


if __name__ == "__main__":
    main()
