"""Flower through a proxy of the tests' own on 127.0.0.1, and what a site is told when it cannot connect."""

import socket
import ssl
from dataclasses import replace
from datetime import datetime, timedelta

import pytest
from consortium import Consortium, check_masked, coordinator_steps, make_patients, with_keys
from processes import free_port
from transports import Carrier, StubSite, proxy

import fbhelpers as fb
from fbhelpers.sites import keys
from fbhelpers.sites.exchanging import Unreachable
from fbhelpers.sites.flower import connection, fleet


@pytest.fixture(scope="module")
def consortium(tmp_path_factory):
    return Consortium.of(make_patients(), tmp_path_factory.mktemp("proxied"))


def failure(carrier):
    with pytest.raises(fb.InputError) as raised:
        carrier.take_part(StubSite(carrier.consortium), once=True)
    return raised.value


def tls_of(home):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(home / keys.CERTIFICATE, keys.coordinator_folder(home) / keys.KEY)
    return context


def test_a_proxy_with_a_password_relays_only_ciphertext(consortium):
    with proxy(password="ann:p@ss") as relay:
        carrier = Carrier(consortium, proxy=f"http://ann:p%40ss@{relay.address}")
        with carrier.coordinator() as exchange, carrier.attended(StubSite(consortium)):
            assert list(exchange({"total": "Zzyzx"}, ["north"])) == [("north", {"echo": {"total": "Zzyzx"}})]
    assert len(relay.seen) > 2000
    assert b"Zzyzx" not in relay.seen
    assert b"fleet" not in relay.seen


def test_the_certificate_is_still_pinned_even_if_the_machine_trusts_another(consortium, tmp_path, monkeypatch):
    impostor = replace(consortium, home=tmp_path, study=with_keys(consortium.study, tmp_path))
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / keys.CERTIFICATE))
    at_the_address = Carrier(impostor)
    with proxy() as relay, at_the_address.coordinator():
        error = failure(Carrier(consortium, proxy=relay.address, address=at_the_address.address))
    assert "is not the study's coordinator" in str(error)
    assert not isinstance(error, Unreachable)


def test_a_site_is_told_which_step_failed_and_waits_only_if_that_can_help(consortium, monkeypatch):
    direct = Carrier(consortium)
    with (
        proxy(password="ann:secret") as locked,
        proxy(ports=[443]) as strict,
        proxy() as open_,
        proxy(tls=tls_of(consortium.home)) as unknown,
    ):
        cases = {
            f"Connecting to the coordinator at {direct.address} failed": (direct, True),
            "Connecting to the proxy at": (replace(direct, proxy=f"ann:wrong@127.0.0.1:{free_port()}"), True),
            "answered '502": (replace(direct, proxy=open_.address), True),
            "Give its user and password": (replace(direct, proxy=f"ann:wrong@{locked.address}"), False),
            "listen on port 443": (replace(direct, proxy=strict.address), False),
            "certificate of the proxy": (replace(direct, proxy=f"https://{unknown.address}"), False),
            f"The TLS handshake with {open_.address} failed": (replace(direct, address=open_.address), True),
            "--proxy must be like": (replace(direct, proxy="socks5://ann:wrong@127.0.0.1:1"), False),
        }
        for words, (carrier, waits) in cases.items():
            error = failure(carrier)
            assert (words in str(error), isinstance(error, Unreachable)) == (True, waits), error
            assert "wrong" not in str(error).replace("wrong version", "")

    def unknown_name(*arguments):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", unknown_name)
    assert "Looking up the name of the coordinator" in str(failure(direct))


@pytest.mark.parametrize(
    ("ahead", "words"), [(8, r"about (8|9|10) seconds ahead of"), (-400, r"(39\d|400) seconds behind")]
)
def test_a_wrong_clock_is_named_with_its_remedy(consortium, monkeypatch, ahead, words):
    class SiteClock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + timedelta(seconds=ahead)

    def headers(key):
        with monkeypatch.context() as patch:
            patch.setattr(fleet, "datetime", SiteClock)
            return fleet.call_headers(key)

    monkeypatch.setattr(connection, "datetime", SiteClock)
    monkeypatch.setattr(connection, "call_headers", headers)
    carrier = Carrier(consortium)
    with carrier.coordinator(), pytest.raises(fb.InputError, match=f"{words}.*time server"):
        carrier.take_part(StubSite(consortium), once=True)


def test_a_study_ends_through_a_proxy_that_delays_and_cuts_connections(tmp_path):
    consortium = Consortium.of(make_patients(), tmp_path)
    with proxy(delay=0.005, drops=0.03) as relay:
        carrier = Carrier(consortium, proxy=relay.address)
        with (
            carrier.coordinator(wait=25) as exchange,  # it waits so long if a last receipt is cut off
            carrier.attended(*map(consortium.start, consortium.study.names)) as errors,
        ):
            released = consortium.run(exchange)
    assert errors == []
    assert relay.dropped > 10
    for site in consortium.sites.values():
        assert site.journal["released"]["model"] == released.record["model"]
    check_masked(coordinator_steps(consortium))
