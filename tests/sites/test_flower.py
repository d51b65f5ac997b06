"""Studies over Flower, through the commands, on 127.0.0.1."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace

import httpx
import pandas as pd
import psutil
import pytest
from consortium import (
    Consortium,
    check_masked,
    check_nothing_planted,
    in_process_model,
    make_patients,
    readable_by_others,
    with_keys,
    with_planted_row,
)
from flwr.proto.fleet_pb2 import ActivateNodeRequest
from flwr.supercore.primitives.asymmetric import public_key_to_bytes
from flwr.supernode.fleet_http_client import FleetHttpClient
from processes import TESTS, alive, free_port, started, until
from report_checks import check_pages, visible_text
from samples import needs

import fbhelpers as fb
from fbhelpers.sites import keys
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.messages import digest
from fbhelpers.sites.own_results import SiteResults
from fbhelpers.sites.records import Journal
from fbhelpers.sites.released import StudyResults
from fbhelpers.sites.study_file import StudyFile

pytestmark = pytest.mark.slow
PATIENCE = 1500  # seconds; it only keeps a broken test from hanging


class Machine:
    """Starts the commands, each with its output in a file, and knows every process that they have started."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.stack = stack
        self.port = free_port()
        self.known = set()
        self.peers = set()
        self.ports = set()
        (folder / "audit").mkdir()
        self.proxy = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        self.proxy.setblocking(False)
        proxies = dict.fromkeys(("HTTPS_PROXY", "HTTP_PROXY"), f"http://127.0.0.1:{self.proxy.getsockname()[1]}")
        self.environment = {name: value for name, value in os.environ.items() if "proxy" not in name.lower()}
        paths = filter(None, [str(TESTS / "sites/hooks"), os.environ.get("PYTHONPATH")])
        self.environment |= proxies | {"PYTHONPATH": os.pathsep.join(paths), "TEST_AUDIT": str(folder / "audit")}
        self.environment |= {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1"}

    def start(self, *arguments, **environment):
        log = self.folder / f"terminal-{len(list(self.folder.glob('terminal-*')))}.log"
        output = {"stdout": self.stack.enter_context(log.open("w")), "stderr": subprocess.STDOUT}
        line = [sys.executable, "-m", "fbhelpers", *arguments]
        process = self.stack.enter_context(
            started(*line, cwd=self.folder, env=self.environment | environment, **output)
        )
        process.said = log.read_text
        self.known.add(process)
        return process

    def coordinate(self, consortium, *options):
        study = self.folder / f"{consortium.study.fingerprint}.yaml"
        consortium.study.save(study)
        where = ["--listen", f"127.0.0.1:{self.port}", "--home", consortium.home]
        return self.start("coordinate", study, "--out", "report", *where, *options)

    def site(self, consortium, name):
        study = self.folder / f"{consortium.study.fingerprint}.yaml"
        consortium.study.save(study)
        where = ["--coordinator", f"127.0.0.1:{self.port}", "--home", consortium.home, "--out", name]
        return self.start("site", consortium.files[name], "--study", study, "--name", name, "--budget", 1, *where)

    def look(self):
        """The system's view, which also has the connections that compiled code makes."""
        for process in [one for one in self.known if alive(one)]:
            with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
                self.known.update(process.children())
                for connection in process.net_connections():
                    self.ports.add(connection.laddr)
                    self.peers.add(connection.raddr or connection.laddr)

    def until(self, condition, *running):
        def done():
            self.look()
            ended = [one for one in running if one.poll() is not None]
            assert condition() or not ended, ended[0].said()
            return condition()

        until(done, PATIENCE, pause=0.5)

    def status(self, process):
        self.until(lambda: process.poll() is not None)
        return process.returncode

    def living(self, word=""):
        return [one for one in self.known if alive(one) and word in " ".join(one.cmdline())]

    def check_addresses(self):
        used = [json.loads(line) for log in self.folder.glob("audit/*") for line in log.read_text().splitlines()]
        ipv6_probe = ("socket.bind", "::1")  # urllib3's, when it is imported
        hosts = {one["host"] for one in used if (one["event"], one["host"]) != ipv6_probe}
        assert hosts == {peer.ip for peer in self.peers} == {"127.0.0.1"}
        calls = [one for one in used if one["event"] == "socket.connect"]
        assert {one["port"] for one in calls} <= {one["port"] for one in used if one["event"] == "socket.bind"} | {
            address.port for address in self.ports
        }
        by_sites = [one for one in used if {"site", "fbhelpers.cli.rehearsed"} & set(one["command"])]
        by_sites = [one for one in by_sites if one["port"]]  # Port 0 is the report's kernel.
        assert len({one["port"] for one in by_sites}) == 1
        assert "socket.bind" not in {one["event"] for one in by_sites}
        with pytest.raises(BlockingIOError):
            self.proxy.accept()


@pytest.fixture
def machine(tmp_path):
    with ExitStack() as stack:
        yield Machine(tmp_path, stack)


@needs("heart")
def test_heart_as_four_sites_gives_the_model_of_one_process(machine, tmp_path, home_folder):
    rehearsal = machine.start("rehearse", "-p", "dataset", "heart", "--out", "out", TEST_FIXED_NOISE="1")
    machine.until(lambda: "Step 1:" in rehearsal.said() and len(machine.living()) == 5, rehearsal)
    table = fb.load("heart")
    assert machine.status(rehearsal) == 0, rehearsal.said()
    assert machine.living() == []
    machine.check_addresses()

    out = tmp_path / "out"
    study = StudyFile.load(out / "study.yaml")
    (home,) = home_folder.glob("rehearsals/*")
    expected = in_process_model(table, study, home).probabilities(table.frame)
    model = fb.Predictor.load(out / "model.json")
    pd.testing.assert_frame_equal(model.probabilities(table.frame), expected, atol=1e-6)
    check_masked(Journal.of(keys.coordinator_folder(home), study).steps)
    for site in study.sites:
        own = home / "site-reports" / site
        results = SiteResults.load(own / "results.json")
        assert results.record["rows"]["all"] == (table.frame[table.client] == site).sum()
        assert results.sent["step"].nunique() == StudyResults.load(out / "released.json").exchanges <= 35
        scored = "Joining changes this site's AUC by" in visible_text(own / "index.html")
        assert scored or site == "switzerland"  # by chance, it may hold out none of its 8 healthy patients
        check_pages(own)
    assert "Every released figure" in visible_text(out / "index.html")
    check_pages(out)
    shared = {"index.html", "coordinator.ipynb", "model.json", "released.json", "study.yaml", "tables", "figures"}
    assert {path.name for path in out.iterdir()} == shared
    public = {home.parent, *home.glob("public-keys/*")}
    assert set(readable_by_others(home_folder)) <= public


def test_a_study_outlives_the_death_of_a_site_and_of_the_coordinator(machine, tmp_path):
    consortium = Consortium.of(with_planted_row(make_patients()), tmp_path)
    folders = {name: keys.site_folder(consortium.home, name) for name in consortium.study.names}
    journals = {name: Journal.of(folder, consortium.study) for name, folder in folders.items()}
    sites = {name: machine.site(consortium, name) for name in folders}  # before there is a coordinator
    coordinator = machine.coordinate(consortium)

    machine.until(lambda: 4 in journals["south"], coordinator, *sites.values())
    sites["south"].kill()
    before = [step for step in journals["south"].steps if "masked" in step]  # the last may only have been charged
    sites["south"] = machine.site(consortium, "south")

    machine.until(lambda: 9 in journals["north"], coordinator, *sites.values())
    coordinator.kill()
    machine.status(coordinator)
    coordinator = machine.coordinate(consortium)

    machine.until(lambda: 14 in journals["west"], coordinator, *sites.values())
    sites["west"].kill()
    coordinator.send_signal(signal.SIGINT)
    assert machine.status(coordinator) == 130
    impatient = machine.coordinate(consortium, "--wait", 15)
    assert machine.status(impatient) == 2
    assert "No reply from 'west' in 15 s" in impatient.said()

    sites["west"] = machine.site(consortium, "west")
    for process in (machine.coordinate(consortium), *sites.values()):
        assert machine.status(process) == 0, process.said()
    assert machine.living() == []
    machine.check_addresses()

    steps = Journal.of(keys.coordinator_folder(consortium.home), consortium.study).steps
    assert journals["south"].steps[: len(before)] == before
    for name, folder in folders.items():
        sent = pd.read_csv(folder / "sent.csv").query("numbers > 0").astype({"step": int})
        received = {(at, digest({"masked": step["masked"][name]})) for at, step in enumerate(steps, 1)}
        assert set(zip(sent["step"], sent["sha256"], strict=True)) == received  # one reply a step, however often sent
        asked = [one for step in journals[name].steps for one in step["sums"]]
        assert sum(one["share"] for one in asked if one["rows"] != "held-out") == pytest.approx(1)
        assert ledger(folder)["epsilon"].tolist() == [1]
    check_masked(steps)
    assert readable_by_others(consortium.home / "sites", *(tmp_path / name for name in folders)) == []
    check_nothing_planted(keys.coordinator_folder(consortium.home), tmp_path / "report")
    assert StudyResults.load(tmp_path / "report/released.json").exchanges == len(steps) + 2


def check_closed(machine, study):
    """To all but a site that signs its call, over TLS."""
    address = f"127.0.0.1:{machine.port}"
    certificate = keys.certificate_text(study)
    with httpx.Client(verify=ssl.create_default_context(cadata=certificate), trust_env=False) as client:
        for path in ("v1/control/start-run", "v1/control/register-node", "v1/runtime/acquire-task"):
            assert client.post(f"https://{address}/{path}").status_code == 403
        with pytest.raises(httpx.TransportError):
            client.post(f"http://{address}/v1/fleet/activate-node")
    unsigned = ActivateNodeRequest(public_key=public_key_to_bytes(keys.public_keys(study)["north"]))
    with (
        FleetHttpClient.from_server_address(address, False, certificate.encode(), []) as client,
        pytest.raises(httpx.HTTPStatusError, match="403"),
    ):
        client.ActivateNode(unsigned)


def test_strangers_and_other_studies_are_refused_before_any_sum(machine, tmp_path, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    consortium = Consortium.of(make_patients(), tmp_path)
    study = consortium.study
    coordinator = machine.coordinate(consortium)
    machine.until(lambda: "Listening on" in coordinator.said(), coordinator)
    check_closed(machine, study)

    elsewhere = replace(consortium, home=tmp_path / "elsewhere", study=with_keys(study, tmp_path / "elsewhere"))
    stranger = replace(elsewhere, study=StudyFile.of(elsewhere.study.terms | {"coordinator": study.coordinator}))
    refused = {
        "is not the study's coordinator": machine.site(elsewhere, "north"),
        "does not admit 'west'": machine.site(stranger, "west"),
        "Another fbhelpers is using": machine.coordinate(consortium),
        "Cannot listen on": machine.coordinate(elsewhere),
    }
    for cause, process in refused.items():
        assert machine.status(process) == 2
        assert cause in process.said()
    for name in ("north", "west"):
        assert pd.read_csv(keys.site_folder(elsewhere.home, name) / "sent.csv")["step"].tolist() == ["budget"]

    thrifty = machine.site(replace(consortium, study=StudyFile.of(study.terms | {"epsilon": 0.5})), "south")
    for process in (thrifty, coordinator):
        assert machine.status(process) == 2
        assert "study file differs from the site's in 'epsilon'" in process.said()
    assert not list(tmp_path.rglob("step-*.json"))
    assert machine.living() == []


def rehearsing(machine, folder):
    with_planted_row(make_patients()).to_csv(folder / "all.csv", index=False)
    scratch = folder / "scratch"
    scratch.mkdir(exist_ok=True)
    roles = ["-p", "dataset", "all.csv", "-p", "target", "ill", "-p", "client", "site"]
    steps = len(list(folder.glob("home/coordinator/studies/*/step-*")))
    rehearsal = machine.start("rehearse", *roles, "--out", "out", "--home", "home", TMPDIR=str(scratch))
    machine.until(lambda: f"Step {steps + 2}:" in rehearsal.said(), rehearsal)
    assert len(machine.living()) == 4  # The coordinator and each site have one process.
    return rehearsal


def test_ctrl_c_and_kill_leave_no_process_and_no_rows_and_the_same_command_goes_on(machine, tmp_path):
    rehearsal = rehearsing(machine, tmp_path)
    os.killpg(rehearsal.pid, signal.SIGINT)
    assert machine.status(rehearsal) == 130
    assert "Traceback" not in rehearsal.said()
    assert machine.living() == []

    rehearsal = rehearsing(machine, tmp_path)
    rehearsal.kill()
    assert "Step 1:" not in rehearsal.said()
    machine.until(lambda: not machine.living())
    assert [path for path in (tmp_path / "scratch").rglob("*") if path.is_file()] == []
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["study.yaml"]
    check_nothing_planted(tmp_path / "home")
    assert ledger(keys.site_folder(tmp_path / "home", "north"))["epsilon"].tolist() == [1]
