"""`kill -9` of every party in every step, for both transports."""

import os
import pickle
import subprocess
import sys

import pytest
from consortium import Consortium, check_masked, coordinator_steps, make_patients
from processes import TESTS
from transports import Carrier

from fbhelpers.sites import keys, log
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.records import Journal


def replies_in(path):
    with path.open("rb") as file:
        while file.peek():
            yield pickle.load(file)


@pytest.mark.slow
@pytest.mark.parametrize("transport", ["folder", "flower"])
def test_no_epsilon_is_spent_twice_no_mask_is_used_twice_and_nothing_is_lost(tmp_path, transport):
    consortium = Consortium.of(make_patients(), tmp_path)
    carrier = Carrier(consortium, tmp_path / "exchange" if transport == "folder" else None)
    (tmp_path / "carrier").write_bytes(pickle.dumps(carrier))
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(TESTS), *sys.path]), "OPENBLAS_NUM_THREADS": "1"}
    subprocess.run([sys.executable, TESTS / "sites/killing.py", tmp_path / "carrier"], env=environment, check=True)

    steps = coordinator_steps(consortium)
    every_step = ["hello", *range(1, len(steps) + 1), "released"]
    killed = {path.name for path in tmp_path.glob("notes/killed *")}
    assert killed == {
        f"killed {party} {step}" for party in ("coordinator", *consortium.study.names) for step in every_step
    }
    released = Journal.of(keys.coordinator_folder(consortium.home), consortium.study)["released"]
    for name in consortium.study.names:
        folder = keys.site_folder(consortium.home, name)
        journal = Journal.of(folder, consortium.study)
        made = [
            (step, reply["masked"])
            for step, reply in replies_in(tmp_path / f"notes/replies {name}")
            if "masked" in reply
        ]
        assert len(made) >= len(steps)
        assert all(masked == steps[step - 1]["masked"][name] for step, masked in made)
        assert sum(
            one["share"] for step in journal.steps for one in step["sums"] if one["rows"] != "held-out"
        ) == pytest.approx(1)
        assert ledger(folder)[["sums", "ended", "epsilon"]].to_numpy().tolist() == [[len(steps), "yes", 1]]
        assert journal["released"]["model"] == released["model"]
        assert {line["step"] for line in log.read(folder)} >= set(map(str, every_step[:-1]))
        assert log.verified_end(folder)
    check_masked(steps)
