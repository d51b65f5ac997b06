"""Parties on different machines must derive the same questions from the same totals, or else stop cleanly."""

import os
import subprocess
import sys

import numpy as np
import pytest
from consortium import Consortium, check_masked, make_patients
from numpy._core._multiarray_umath import __cpu_dispatch__

import fbhelpers as fb
from fbhelpers.sites import keys
from fbhelpers.sites.ledger import ledger
from fbhelpers.sites.records import Journal

REPLAY = """
import sys
from pathlib import Path

from fbhelpers.sites.messages import Instruction
from fbhelpers.sites.procedure import Procedure
from fbhelpers.sites.records import Journal

(journal,) = Journal.all(Path(sys.argv[1]))
first, *later = [Instruction(**step["message"]) for step in [*journal.steps, journal["last-message"]]]
procedure = Procedure(journal.study, first.greetings, None)
for instruction in later:
    procedure.advance(instruction.total)
print(procedure.transcript)
"""


def wide_patients():
    frame = make_patients((3000, 2000, 1000))
    rng = np.random.default_rng(1)
    return frame.assign(**{f"lab{number}": rng.lognormal(number, 1, len(frame)) for number in range(12)})


@pytest.fixture
def consortium(tmp_path):
    analyses = [
        {"kind": "describe", "columns": ["lab3", "ward"], "share": 0.05},
        {"kind": "estimate", "formula": "ill ~ age * sex + lab2 + ward", "share": 0.1},
        {"kind": "estimate", "formula": "ill ~ lab5 + ward", "family": "hazards", "duration": "age", "share": 0.1},
    ]
    return Consortium.of(wide_patients(), tmp_path, thresholds=True, epsilon=3, analyses=analyses)


def on_another_machine(consortium, error):
    """An exchange whose sites get other eigenvectors than the coordinator, and this relative error in some results."""
    rng = np.random.default_rng(0)
    eigh = np.linalg.eigh
    used = set()

    def blurred(values):
        return values * (1 + error * rng.uniform(-1, 1, np.shape(values)))

    def other_eigh(*arguments):
        used.add("eigh")
        values, vectors = eigh(*arguments)
        return blurred(values)[::-1], blurred(vectors)[:, ::-1] * rng.choice([-1, 1], len(values))

    def inexact(function):
        def call(*arguments, **options):
            used.add(function.__name__)
            return blurred(function(*arguments, **options))

        return call

    def exchange(message, names):
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(np.linalg, "eigh", other_eigh)
            patch.setattr(np.linalg, "solve", inexact(np.linalg.solve))
            patch.setattr(np, "interp", inexact(np.interp))
            return list(consortium.exchange(message, names))

    return exchange, used


def test_other_signs_and_last_digits_give_the_same_questions(consortium):
    exchange, used = on_another_machine(consortium, 1e-14)
    figures = consortium.run(exchange)
    assert used == {"eigh", "solve", "interp"}
    for site in consortium.sites.values():
        assert site.journal["released"]["model"] == figures.record["model"]


def test_a_disagreement_stops_the_study_before_an_answer_and_it_can_go_on(consortium):
    exchange, _ = on_another_machine(consortium, 1e-2)
    with pytest.raises(fb.InputError, match=r"Site 'north' has refused\. At step \d+, .*machines round differently"):
        consortium.run(exchange)
    coordinator = Journal.of(keys.coordinator_folder(consortium.home), consortium.study)
    assert coordinator.steps[-1]["masked"] == {}
    assert {site.journal.step_count for site in consortium.sites.values()} == {coordinator.step_count - 1}
    consortium.sites.clear()
    consortium.run()
    check_masked(coordinator.steps)
    assert ledger(consortium.sites["north"].folder)[["ended", "epsilon"]].to_numpy().tolist() == [["yes", 3]]


def test_other_blas_kernels_threads_and_vector_instructions_give_the_same_transcript(consortium):
    consortium.run()
    folder = keys.coordinator_folder(consortium.home)
    expected = Journal.of(folder, consortium.study)["last-message"]["message"]["transcript"]
    oldest = {"OPENBLAS_CORETYPE": "Prescott", "NPY_DISABLE_CPU_FEATURES": " ".join(__cpu_dispatch__)}
    for machine in (
        oldest | {"OPENBLAS_NUM_THREADS": "1"},
        {"OPENBLAS_CORETYPE": "Nehalem", "OPENBLAS_NUM_THREADS": "2"},
    ):
        replay = subprocess.run([sys.executable, "-c", REPLAY, folder], env=os.environ | machine, capture_output=True)
        assert replay.stdout.decode().strip() == expected, replay.stderr.decode()
