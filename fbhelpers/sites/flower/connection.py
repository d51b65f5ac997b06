"""A site's signed HTTPS calls to its coordinator, directly or through a proxy. A failure says which step failed."""

import socket
import ssl
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any

import httpx
from cryptography.hazmat.primitives.asymmetric import ec

from fbhelpers.errors import InputError, brief
from fbhelpers.sites.exchanging import Unreachable
from fbhelpers.sites.flower.fleet import MOST_AHEAD, MOST_BEHIND, call_headers
from fbhelpers.sites.flower.service import MAX_BODY_BYTES, Address

_TIMEOUT = httpx.Timeout(30.0, connect=10.0)
_DATE_ERROR = 2  # seconds by which a response's date, and a call's signed time, can be off
_GATEWAY_ERRORS = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE, HTTPStatus.GATEWAY_TIMEOUT)


class Rejected(InputError):
    """The coordinator has answered a call with a `status` other than success."""

    def __init__(self, coordinator: Address, status: int) -> None:
        super().__init__(
            f"The coordinator at {coordinator} has answered with HTTP status {status}. Check that it runs the same "
            "version of fbhelpers."
        )
        self.status = status


def proxy_of(text: str | None) -> httpx.Proxy | None:
    """Read the option --proxy. An error does not repeat it, since it may hold a password."""
    if not text:
        return None
    with suppress(ValueError, httpx.InvalidURL):
        proxy = httpx.Proxy(text if "://" in text else f"http://{text}")
        if proxy.url.scheme in ("http", "https") and proxy.url.host:
            return proxy
    raise InputError("--proxy must be like http://proxy.example.org:3128, with any USER:PASSWORD@ before the host.")


def _check_clock(response: httpx.Response) -> None:
    try:
        ahead = (datetime.now(UTC) - parsedate_to_datetime(response.headers["date"])).total_seconds()
    except (KeyError, ValueError, TypeError):
        return
    if not -MOST_BEHIND + _DATE_ERROR < ahead < MOST_AHEAD - 1:
        raise InputError(
            f"Signing in failed: this machine's clock is about {abs(ahead):,.0f} seconds "
            f"{'ahead of' if ahead > 0 else 'behind'} the coordinator's. Flower allows under {MOST_AHEAD} seconds "
            "ahead, and five minutes behind. Have both machines set their clocks from a time server (NTP), and run the "
            "same command again. A study through --exchange needs no clock."
        )


@dataclass(frozen=True)
class Connection:
    """A bare transport follows no redirect, keeps no cookie, and takes no proxy from the environment."""

    coordinator: Address
    key: ec.EllipticCurvePrivateKey
    proxy: httpx.Proxy | None
    transport: httpx.HTTPTransport

    @classmethod
    def of(
        cls, coordinator: Address, certificate: str, key: ec.EllipticCurvePrivateKey, proxy: httpx.Proxy | None
    ) -> "Connection":
        """Trust this certificate alone. A proxy only relays the encrypted bytes."""
        trusted = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        trusted.load_verify_locations(cadata=certificate)
        return cls(coordinator, key, proxy, httpx.HTTPTransport(verify=trusted, proxy=proxy))

    def post(self, path: str, body: bytes) -> bytes:
        begun = [""]

        def note(event: str, _: Any) -> None:
            if event.endswith(".started") and "close" not in event:
                begun.append(event.removesuffix(".started"))

        url = f"https://{self.coordinator}{path}"
        extensions = {"timeout": _TIMEOUT.as_dict(), "trace": note}
        request = httpx.Request("POST", url, headers=call_headers(self.key), content=body, extensions=extensions)
        try:
            with closing(self.transport.handle_request(request)) as response:
                self._check_status(response)
                return self._read_body(response)
        except httpx.ProxyError as error:
            raise self._proxy_failure(str(error)) from None
        except httpx.TransportError as error:
            raise self._failure(begun[-1], error) from None

    @property
    def _first_hop(self) -> str:
        if self.proxy:
            return f"the proxy at {self.proxy.url.netloc.decode()}"
        return f"the coordinator at {self.coordinator}"

    def _proxy_failure(self, answer: str) -> InputError:
        failed = f"Opening a tunnel to {self.coordinator} failed: {self._first_hop} answered {brief(answer)}."
        if answer.startswith("407"):
            return InputError(f"{failed} Give its user and password, as in --proxy http://USER:PASSWORD@HOST:PORT.")
        if answer.startswith("5"):
            return Unreachable(f"{failed} The coordinator may not have started yet.")
        return InputError(f"{failed} Ask IT to allow that host and port, or have the coordinator listen on port 443.")

    def _failure(self, step: str, error: httpx.TransportError) -> InputError:
        """Name the step that failed, from the last one that httpcore began."""
        cause = str(error) or "timed out"
        is_with_proxy = bool(self.proxy) and step == "connection.start_tls"
        if "CERTIFICATE_VERIFY_FAILED" in cause and is_with_proxy:
            return InputError(f"Checking the certificate of {self._first_hop} failed. TLS says: {cause}")
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return InputError(
                f"Checking the certificate failed. What answers at {self.coordinator} is not the study's coordinator, "
                "or has no certificate for that name. If a firewall or a proxy inspects TLS, ask IT to exempt that "
                f"host, or use --exchange. Nothing was sent. TLS says: {cause}"
            )
        if step.endswith("start_tls"):
            peer = self._first_hop if is_with_proxy else self.coordinator
            return Unreachable(f"The TLS handshake with {peer} failed: {cause}. Another service may have that port.")
        if not step.endswith("connect_tcp"):
            return Unreachable(f"The connection to {self._first_hop} was lost.")
        route = "" if self.proxy else " If this network has a proxy, give --proxy."
        if _is_lookup_failure(error):
            return Unreachable(f"Looking up the name of {self._first_hop} failed: {cause}. Check its spelling.{route}")
        return Unreachable(
            f"Connecting to {self._first_hop} failed: {cause}. It is not running, or a firewall blocks it.{route}"
        )

    def _check_status(self, response: httpx.Response) -> None:
        status = response.status_code
        if httpx.codes.is_redirect(status):
            raise InputError(
                f"The coordinator at {self.coordinator} has answered with a redirect. A site follows none: it talks "
                "only to the address that it was given."
            )
        if status in _GATEWAY_ERRORS:
            raise Unreachable(f"What answers at {self.coordinator} cannot reach the coordinator: status {status}.")
        if status == HTTPStatus.UNAUTHORIZED:
            _check_clock(response)
        if status != HTTPStatus.OK:
            raise Rejected(self.coordinator, status)

    def _read_body(self, response: httpx.Response) -> bytes:
        """Read the raw bytes, since a small compressed body could expand without limit."""
        body = bytearray()
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise InputError(
                    f"The coordinator at {self.coordinator} has sent more than {MAX_BODY_BYTES:,} bytes at once, which "
                    "no study needs. The site has stopped reading."
                )
        return bytes(body)


def _is_lookup_failure(error: BaseException | None) -> bool:
    while error and not isinstance(error, socket.gaierror):
        error = error.__cause__ or error.__context__
    return error is not None
