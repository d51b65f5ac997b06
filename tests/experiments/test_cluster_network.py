"""Which clusters may get the table. Dask's client is a stand-in, so no address here is looked up or connected to."""

import socket
import threading
from concurrent.futures import Future
from pathlib import Path
from types import SimpleNamespace

import pytest
from samples import make_table
from typer.testing import CliRunner

import fbhelpers as fb
from fbhelpers.cli import app
from fbhelpers.experiments import cluster
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.experiments.workers import Workers

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
TABLE = make_table()
REMOTE = "tcp://192.0.2.1:8786"
LOOPBACK = "tcp://127.0.0.1:8786"
REFUSAL = "neither encrypted nor a loopback address.*trusted_network=True"


class AttemptedConnection(BaseException):
    """No handler in the package catches this, so it fails a test that does not expect it."""


class StandInClient:
    status = "running"

    def __init__(self, address, **options):
        raise AttemptedConnection(address)

    @classmethod
    def of(cls, address, listens=None, workers=()):
        client = object.__new__(cls)
        client.scheduler = SimpleNamespace(address=address)
        client.listens = listens or address
        client.workers = list(workers)
        client.restrictions = []  # for each time that the data was sent
        return client

    def scheduler_info(self):
        return {"address": self.listens}

    def nthreads(self):
        return dict.fromkeys(self.workers, 1)

    def get_versions(self, packages):
        return {"workers": {}}

    def submit(self, function, *arguments, key, workers=None):
        self.restrictions.append(workers)
        return function(*arguments)

    def map(self, function, *arguments, key):
        futures = []
        for result in map(function, *arguments):
            futures.append(Future())
            futures[-1].set_result(result)
        return futures

    def cancel(self, futures):
        pass


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    def attempted(*arguments, **options):
        raise AttemptedConnection(arguments)

    monkeypatch.setattr(distributed, "Client", StandInClient)
    monkeypatch.setattr(socket, "getaddrinfo", attempted)
    monkeypatch.setattr(socket, "gethostbyname", attempted)
    monkeypatch.setattr(socket.socket, "connect", attempted)


def run(scheduler, **settings):
    return dict(Workers(scheduler=scheduler, **settings).run(abs, {"task": -1}))


@pytest.mark.parametrize(
    "address",
    [
        REMOTE,
        "192.0.2.1:8786",
        "head.invalid:8786",
        "ws://head.invalid:8786",
        "ucx://192.0.2.1:8786",
        "tcp://[2001:db8::1]:8786",
        "tcp://0.0.0.0:8786",
        "tcp://127.0.0.1.invalid:8786",
        "tcp://localhost.invalid:8786",
        "scheduler.json",
    ],
)
def test_an_unencrypted_address_elsewhere_is_refused_before_connecting(address):
    with pytest.raises(fb.InputError, match=REFUSAL):
        run(address)


@pytest.mark.parametrize(
    "address",
    [LOOPBACK, "127.0.0.1:8786", "localhost:8786", "tcp://[::1]:8786", "tls://192.0.2.1:8786", "wss://head.invalid:1"],
)
def test_loopback_and_tls_need_no_setting(address):
    with pytest.raises(AttemptedConnection) as attempt:
        run(address)
    assert attempt.value.args == (address,)


def test_the_scheme_that_dask_is_configured_with_counts():
    with dask.config.set({"distributed.comm.default-scheme": "tls"}):
        with pytest.raises(AttemptedConnection):
            run("192.0.2.1:8786")
        with pytest.raises(fb.InputError, match=REFUSAL):
            run(REMOTE)


def test_a_scheduler_that_only_dask_is_configured_with_is_never_used():
    with dask.config.set({"scheduler-address": REMOTE}):
        assert run(None) == {"task": 1}
        for scheduler in ("", Path("scheduler.json"), SimpleNamespace(scheduler_address=REMOTE)):
            with pytest.raises(fb.InputError, match="scheduler must be an address"):
                run(scheduler)


@pytest.mark.parametrize(
    ("layout", "named"),
    [
        ({"address": REMOTE}, f"scheduler is at {REMOTE}"),
        ({"address": LOOPBACK, "listens": REMOTE}, f"scheduler listens at {REMOTE}"),
        ({"address": LOOPBACK, "workers": ["tcp://127.0.0.1:1", "tcp://192.0.2.2:1"]}, "worker is at tcp://192.0.2.2"),
        ({"address": "tls://192.0.2.1:8786", "workers": ["tcp://192.0.2.2:1"]}, "worker is at tcp://192.0.2.2"),
    ],
)
def test_a_client_gets_nothing_if_any_part_of_its_cluster_is_exposed_unless_the_network_is_trusted(layout, named):
    client = StandInClient.of(**layout)
    with pytest.raises(fb.InputError, match=f"{named}.*{REFUSAL}"):
        run(client)
    assert client.restrictions == []
    assert run(client, trusted_network=True) == {"task": 1}
    assert client.restrictions == [None]


@pytest.mark.parametrize(
    ("scheme", "host", "allowed"),
    [("tcp", "127.0.0.1", ["127.0.0.1", "::1"]), ("tls", "192.0.2.1", None), ("inproc", "192.0.2.1/7", None)],
)
def test_without_tls_a_worker_that_joins_later_gets_the_data_only_on_loopback(scheme, host, allowed):
    client = StandInClient.of(f"{scheme}://{host}:8786", workers=[f"{scheme}://{host}:1"])
    assert run(client) == {"task": 1}
    assert client.restrictions == [allowed]


def test_waiting_for_workers_ends_if_one_joins_from_elsewhere(monkeypatch):
    def join_and_do_nothing(*arguments, **options):
        client.workers.append("tcp://192.0.2.2:1")
        future = Future()
        threading.Timer(0.5, future.set_result, [1]).start()  # so that the test cannot hang
        return [future]

    client = StandInClient.of(LOOPBACK)
    client.map = join_and_do_nothing
    monkeypatch.setattr(cluster, "_PATIENCE_SECONDS", 0.01)
    with pytest.raises(fb.InputError, match=REFUSAL):
        run(client)


@pytest.mark.parametrize("name", ["sweep", "compare", "valuate", "cohorts"])
def test_every_function_that_takes_a_scheduler_takes_the_setting(name):
    work = {
        "sweep": lambda **how: fb.sweep(TABLE, ["iid"], [None], rounds=1, **how),
        "compare": lambda **how: fb.compare(fb.federate(TABLE, clients=2), [None], 2, 1, rounds=1, **how),
        "valuate": lambda **how: fb.valuate(fb.federate(TABLE, clients=2), rounds=1, **how),
        "cohorts": lambda **how: fb.cohorts(make_table(2500), 2, **how),
    }[name]
    with pytest.raises(fb.InputError, match=REFUSAL):
        work(scheduler=REMOTE)
    with pytest.raises(fb.InputError, match="trusted_network must be True or False, but is 'no'"):
        work(scheduler=REMOTE, trusted_network="no")
    with pytest.raises(AttemptedConnection):
        work(scheduler=REMOTE, trusted_network=True)


@pytest.mark.parametrize("command", [["run", "1"], ["cohorts", "adult"]], ids=["run", "cohorts"])
def test_the_commands_refuse_unless_a_flag_or_a_file_trusts_the_network(command, tmp_path, monkeypatch):
    def invoke(*flags):
        return CliRunner().invoke(app, [*command, "-p", "sample", "3000", "--scheduler", REMOTE, *flags])

    monkeypatch.chdir(tmp_path)
    Path("wary.yaml").write_text("trusted_network: false\n")
    Path("trusting.yaml").write_text("trusted_network: true\n")
    for flags in ([], ["-f", "wary.yaml"]):
        result = invoke(*flags)
        assert result.exit_code == 2
        assert "--trusted-network" in result.stderr
    for flags in (["--trusted-network"], ["-f", "trusting.yaml"]):
        with pytest.raises(AttemptedConnection):
            invoke(*flags)


def test_a_parameter_file_that_is_written_for_others_does_not_trust_their_network(tmp_path):
    parameters = fb.Parameters.of({"scheduler": REMOTE, "trusted_network": "true"})
    write_parameter_file(tmp_path / "recipe.yaml", parameters, "A recipe.")
    assert (tmp_path / "recipe.yaml").read_text() == "# A recipe.\ndataset: adult\n"
