"""A real scheduler and worker processes on 127.0.0.1. The workers have their own folders, and cannot see the store."""

import os
import subprocess
import sys
import threading
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
from processes import entries, free_port, started, until
from samples import make_table

import fbhelpers as fb
from fbhelpers.experiments import cluster as clustering
from fbhelpers.experiments.workers import Workers
from notebooks import run_here

distributed = pytest.importorskip("distributed")
pytestmark = [pytest.mark.xdist_group("cluster"), pytest.mark.slow]
GRID = {"scenarios": ["iid", "normal"], "epsilons": [None], "seeds": list(range(6)), "rounds": 100, "batch_size": 8}
LOCAL_ONLY = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


@contextmanager
def worker(address, folder, **environment):
    folder.mkdir()
    (folder / "not a folder").touch()
    own = os.environ | environment | dict.fromkeys(("FBHELPERS_CACHE", "FBHELPERS_DATA"), str(folder / "not a folder"))
    flags = [*LOCAL_ONLY, "--nthreads", 1, "--no-nanny", "--local-directory", folder]
    with started(
        sys.executable, "-m", "dask", "worker", address, *flags, cwd=folder, env=own, stderr=subprocess.DEVNULL
    ) as one:
        yield one


@contextmanager
def cluster(folder, workers):
    port = free_port()
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        scheduler = stack.enter_context(
            started(
                sys.executable,
                "-m",
                "dask",
                "scheduler",
                "--port",
                port,
                *LOCAL_ONLY,
                cwd=folder,
                stderr=subprocess.DEVNULL,
            )
        )
        processes = [stack.enter_context(worker(address, folder / f"worker {at}")) for at in range(workers)]
        client = stack.enter_context(distributed.Client(address, timeout=120, set_as_default=False))
        until(lambda: len(client.nthreads()) == workers)
        yield client, scheduler, processes


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    with cluster(tmp_path_factory.mktemp("cluster"), 2) as (client, *_):
        yield client


def locally(monkeypatch, tmp_path, work):
    monkeypatch.setenv("FBHELPERS_CACHE", str(tmp_path / "local"))
    return work(jobs=1)


@pytest.mark.parametrize("name", ["sweep", "coalitions", "cohorts", "compare", "grid", "own code", "minority"])
def test_results_equal_the_local_ones(name, client, store_folder, monkeypatch, tmp_path):
    class Damped(fb.Fusion):
        version = "1"

        def fuse(self, updates):
            return updates.vectors.mean(axis=0) / 2

    def in_turn(rows, clients, rng):
        return np.arange(len(rows)) % clients

    def hits(predictions):
        return float(len(predictions))

    def short_sweep(scenarios=("iid",), **keywords):
        return fb.sweep(make_table(), scenarios, [1], [0], clients=3, rounds=3, **keywords)

    work = {
        "sweep": lambda **how: fb.sweep(
            make_table(),
            fusions=["fedavg", "median"],
            **GRID | {"rounds": 3, "epsilons": [None, 1], "seeds": [0]},
            **how,
        ),
        "coalitions": lambda **how: fb.valuate(
            fb.federate(make_table(), clients=3), epsilon=1, rounds=3, shapley=True, **how
        ),
        "cohorts": lambda **how: fb.cohorts(make_table(2500), 2, **how),
        "compare": lambda **how: fb.compare(fb.federate(make_table(), clients=3), [None, 1], 2, 1, rounds=5, **how),
        "grid": lambda **how: short_sweep(
            fusions=["scaffold", "fednova", "fedyogi", "fairfed", "ratio-loss"], grid={"clip": [1, 5]}, **how
        ),
        "own code": lambda **how: short_sweep([in_turn], fusions=[Damped(), "fedavg"], measures=[hits], **how),
        "minority": lambda **how: short_sweep(grid={"minority_share": [0.1, 0.2]}, minority="target", **how),
    }[name]
    with distributed.get_task_stream(client) as stream:
        remote = work(scheduler=client.scheduler.address if name == "sweep" else client)
    assert sum(task["key"].startswith("fbhelpers-") for task in stream.data) == len(entries(store_folder)) > 1
    assert client.status == "running"
    assert remote.equals(locally(monkeypatch, tmp_path, work))
    until(lambda: not any(client.has_what().values()))  # the data does not stay on the workers


def test_the_data_goes_to_each_worker_once(client):
    class Counting:
        def __init__(self):
            self.data = bytes(3_000_000)

        def __call__(self, _):
            import time

            time.sleep(0.2)
            return os.getpid(), id(self.data)

    def received(dask_worker):
        return sum(transfer["total"] for transfer in dask_worker.transfer_incoming_log)

    before = sum(client.run(received).values())
    results = {result for _, result in Workers(scheduler=client).run(Counting(), dict.fromkeys(range(20)))}
    assert len(results) == len({process for process, _ in results}) == 2
    assert 3e6 <= sum(client.run(received).values()) - before < 6e6


def test_the_command_trains_on_the_cluster_and_keeps_its_address_out_of_the_reports(client, tmp_path):
    with distributed.get_task_stream(client) as stream:
        result = run_here(
            "1", "-f", "smoke", "-p", "sample", 2000, "--scheduler", client.scheduler.address, cwd=tmp_path
        )
    assert result.exit_code == 0, result.stderr
    assert sum(task["key"].startswith("fbhelpers-") for task in stream.data) == 6
    assert not [path for path in (tmp_path / "reports").rglob("*.*") if b"127.0.0.1" in path.read_bytes()]


def when_two_are_stored(store_folder, action):
    def watch():
        until(lambda: len(entries(store_folder)) >= 2)
        stored.append(len(entries(store_folder)))
        action()

    stored = []
    threading.Thread(target=watch, daemon=True).start()
    return stored


def test_a_worker_that_is_killed_in_mid_sweep_loses_nothing(store_folder, monkeypatch, tmp_path):
    with cluster(tmp_path, 2) as (client, _, workers):
        stored = when_two_are_stored(store_folder, workers[0].kill)
        remote = fb.sweep(make_table(), scheduler=client, **GRID)
        assert len(client.nthreads()) == 1
    assert stored[0] < 12  # results are stored as they arrive
    assert remote.equals(locally(monkeypatch, tmp_path, lambda **how: fb.sweep(make_table(), **GRID, **how)))


def test_a_scheduler_that_dies_gives_a_clear_error(store_folder, tmp_path):
    with cluster(tmp_path, 1) as (client, scheduler, _):
        when_two_are_stored(store_folder, scheduler.kill)
        with pytest.raises(fb.InputError, match="scheduler is gone"):
            fb.sweep(make_table(), scheduler=client.scheduler.address, **GRID)
        client.close(timeout=5)
    assert len(entries(store_folder)) >= 2


def test_a_worker_with_another_version_is_refused(tmp_path, store_folder):
    older = tmp_path / "older"
    older.mkdir()
    (older / "fbhelpers-0.0.1.dist-info").mkdir()
    (older / "fbhelpers-0.0.1.dist-info/METADATA").write_text("Name: fbhelpers\nVersion: 0.0.1\n")
    with (
        cluster(tmp_path, 0) as (client, *_),
        worker(client.scheduler.address, tmp_path / "old", PYTHONPATH=str(older)),
    ):
        client.wait_for_workers(1, timeout=120)
        with pytest.raises(fb.InputError, match=r"worker at tcp://127.0.0.1:\d+ has fbhelpers 0.0.1, and this process"):
            fb.sweep(make_table(), scheduler=client, **GRID)
    assert not entries(store_folder)


def test_a_worker_checks_the_algorithm_itself(client, monkeypatch):
    monkeypatch.setattr(clustering.outcome, "ALGORITHM_VERSION", 0)
    with pytest.raises(fb.InputError, match=r"this process has fbhelpers \S+ \(algorithm 0\)"):
        fb.sweep(make_table(), scheduler=client, **GRID)


def test_an_unreachable_scheduler_is_refused_before_any_work(tmp_path, monkeypatch):
    monkeypatch.setattr(clustering, "CONNECT_SECONDS", 0.5)
    result = run_here("1", "-f", "smoke", "--scheduler", f"127.0.0.1:{free_port()}", cwd=tmp_path)
    assert result.exit_code == 2
    assert result.stderr.startswith("Error: Cannot reach a Dask scheduler at 127.0.0.1:")
    assert not (tmp_path / "reports").exists()


def test_a_tls_address_without_certificates_gives_a_clear_error():
    with pytest.raises(fb.InputError, match=r"certificates under distributed\.comm\.tls"):
        fb.sweep(make_table(), scheduler=f"tls://127.0.0.1:{free_port()}", **GRID)
