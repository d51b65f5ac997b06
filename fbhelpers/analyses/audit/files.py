"""An audit from the table to the file: does a saved model tell whether one odd person was in its table?

Each trial includes that person with probability ½, makes a model, and reads its file. The attacker learns from half of
the trials what in a file gives the person away, and guesses for the other half.
"""

import json
import warnings
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.ensemble import ExtraTreesClassifier

from fbhelpers.analyses.audit.bound import lower_bound
from fbhelpers.analyses.audit.canaries import RECIPE, claimed_epsilon
from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.analyses.release.release import release
from fbhelpers.data.codes import codes_of
from fbhelpers.data.federation import federate
from fbhelpers.data.table import Column, Table
from fbhelpers.errors import whole
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.privacy.accounting import check_delta
from fbhelpers.streams import stream
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.run import train

FILE_AUDIT_VERSION = 1  # part of the key of stored audits
ODD = pd.DataFrame({"salary": [9e6], "diagnosis": ["a rare disease"], "ill": ["yes"]})
_ROWS = 600


def _saved_run(table: Table, epsilon: float, delta: float) -> Predictor:
    federation = federate(table, clients=1)
    return train(federation, "tuned", epsilon=epsilon, delta=delta, seed=None, rounds=10).predictor


MAKERS: dict[str, Callable[[Table, float, float], Predictor]] = {"fb.release": release, "a saved run": _saved_run}


@dataclass(frozen=True)
class FileAudit:
    maker: str
    epsilon: float
    delta: float = 1e-5
    trials: int = 200
    seed: int = 0


@dataclass(frozen=True)
class FileAuditResult:
    guesses: int
    right: int
    bound: float


def neighbours() -> tuple[Table, Table]:
    """Make two neighbouring synthetic tables: the first without the odd person, and the second with them."""
    rng = stream(0, "file audit")
    salary = rng.normal(40_000, 10_000, _ROWS).round()
    ill = np.where(rng.logistic(size=_ROWS) > (salary - 40_000) / 5_000, "yes", "no")
    usual = pd.DataFrame({"salary": salary, "diagnosis": rng.choice(["asthma", "gout"], _ROWS), "ill": ill})

    def table(frame: pd.DataFrame) -> Table:
        frame = frame.astype({"diagnosis": "category", "ill": "category"})
        return Table(
            "made up", frame, (Column.of(frame["salary"]), Column.of(frame["diagnosis"])), "ill", declared=True
        )

    return table(usual), table(pd.concat([usual, ODD], ignore_index=True))


def clues(text: str) -> list[float]:
    """Read from a model file what could depend on the odd person: the encoder, the row count and their prediction."""
    saved = json.loads(text)
    salary, diagnosis = saved["inputs"]
    rare = ODD["diagnosis"]
    named = rare[0] in diagnosis.get("levels", ()) or codes_of(rare)[0] in diagnosis.get("codes", ())
    chance = Predictor.from_saved(saved).probabilities(ODD)["yes"][0]
    return [salary["centre"], salary["scale"], named, saved["privacy"].get("noised_count", 0), chance]


def run_file_audit(audit: FileAudit) -> FileAuditResult:
    tables = neighbours()
    included = stream(audit.seed, "file audit coins").integers(2, size=audit.trials)
    found = []
    with warnings.catch_warnings(action="ignore"):
        for is_included in included:
            model = MAKERS[audit.maker](tables[is_included], audit.epsilon, audit.delta)
            found.append(clues(model.to_json(outside_epsilon=True)))
    half = audit.trials // 2
    attacker = ExtraTreesClassifier(min_samples_leaf=3, max_features=None, random_state=0)
    guesses = attacker.fit(found[:half], included[:half]).predict(found[half:])
    right = int((guesses == included[half:]).sum())
    return FileAuditResult(len(guesses), right, lower_bound(len(guesses), len(guesses), right, audit.delta))


def file_test(
    epsilon: float,
    *,
    trials: int = 200,
    delta: float = 1e-5,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
) -> pd.DataFrame:
    """Audit model files: does one tell whether a person with a huge salary and a rare diagnosis was in its table?

    Each of the `trials` (20 or more) includes that person in a made-up table with probability ½, and saves a model. The
    attacker learns from half of the files, and guesses for the others. Results are stored.

    The result has a row for each `maker` of a model, "fb.release" and "a saved run" of `fb.train`: the `guesses`, how
    many were `right`, the lower `bound` on ε that they prove with 95% confidence, and whether ε is thus `refuted`.

    Args:
        epsilon, delta: The claim to audit.
        seed: It decides which trials include the person. The models' noise is not seeded.
        jobs, scheduler, trusted_network: As for `fb.sweep`.
    """
    claim = claimed_epsilon(epsilon), check_delta(delta)
    audits = [FileAudit(maker, *claim, whole("trials", trials, 20), whole("seed", seed, 0)) for maker in MAKERS]
    subject = ["file audit", FILE_AUDIT_VERSION, RELEASE_VERSION]
    tasks = [(training_key([*subject, asdict(audit)], RECIPE, *claim), audit) for audit in audits]
    workers = Workers(jobs, scheduler, trusted_network)
    results = run_stored(run_file_audit, FileAuditResult, tasks, workers=workers, progress="audits run")
    found = pd.DataFrame(map(asdict, audits)).join(pd.DataFrame(map(asdict, results)))
    return found.assign(refuted=found["bound"] > found["epsilon"])
