"""How well detectors do on simulated drift, and what a response recovers."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.detectors import DETECTORS
from fbhelpers.analyses.drift.online import RECIPE, Online, timeline
from fbhelpers.analyses.drift.streams import KINDS, ROWS_PER_ROUND, Drift, Simulator
from fbhelpers.analyses.drift.watching import Monitor
from fbhelpers.data.table import TINY
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.differences import score_of
from fbhelpers.metrics.intervals import rate
from fbhelpers.metrics.measures import scorer
from fbhelpers.provenance import record

DRIFT_VERSION = 2  # part of a stored trial's key; raise it with any change to the results of fbhelpers.analyses.drift
WATCHERS = ("default", *DETECTORS)
USUAL_SIZES = {"label": 0.5, "feature": 0.5, "concept": 0.15}
QUIET_ROUNDS = 100  # of a stream without drift
HORIZON = 20  # rounds from the onset
PROMPT = 3  # rounds within which a detection counts as prompt
_DELTA = 1e-5


@dataclass(frozen=True)
class Case:
    """A drift, the response to an alarm ("none", "leave-out" or "restart"), and the ε of the training."""

    drift: Drift
    response: str = "none"
    epsilon: float | None = None

    @property
    def rounds(self) -> int:
        return QUIET_ROUNDS if self.drift.kind == "none" else self.drift.onset + HORIZON - 1


@dataclass(frozen=True, eq=False)
class Trial:
    """`alarms` has a row of watcher, round, client (−1 for all) and kind per alarm, a round's strongest first."""

    alarms: np.ndarray
    f1: float


def run_trial(simulator: Simulator, task: tuple[Case, int]) -> Trial:
    """One simulated stream. The default monitor drives the response; the others only watch."""
    case, seed = task
    monitors = [Monitor(name) for name in WATCHERS]
    online = Online(simulator.table, RECIPE, case.epsilon, _DELTA, seed)
    scores = []
    test = simulator.test_rows(case.drift, seed)
    classes = len(simulator.table.classes.names)
    held = online.engine.hold(test)
    for number, step in enumerate(
        online.run(simulator.arrivals(case.drift, case.rounds, seed), monitors[0], case.response), 1
    ):
        for monitor in monitors[1:] if case.response == "none" else ():
            monitor.see(step.signals)
        if number > case.rounds - HORIZON and number % 2 == 0:
            scores.append(score_of(scorer("f1"), test.classes, online.engine.predict(step.weights, held)[0], classes))
    alarms = [
        (at, alarm.round, -1 if alarm.client is None else alarm.client, KINDS.index(alarm.kind))
        for at, monitor in enumerate(monitors)
        for alarm in monitor.raised
    ]
    return Trial(np.array(alarms, np.int64).reshape(-1, 4), float(np.mean(scores)))


def _judged(drift: Drift, alarms: np.ndarray) -> dict[str, float]:
    """One watcher's alarms in one run. Delay counts the onset's own round as 1. Attribution is the first alarm's."""
    onset = np.inf if drift.kind == "none" else drift.onset
    after = alarms[alarms[:, 1] >= onset]
    out = {"false_alarm": float(len(after) < len(alarms)), "detected": float(len(after) > 0)}
    if len(after) == 0:
        return out | {"prompt": 0.0, "delay": np.nan, "right_client": 0.0, "right_kind": 0.0}
    _, round_, client, kind = after[0]
    right = client == -1 if drift.scope == "all" else client in drift.clients
    delay = round_ - drift.onset + 1
    return out | {
        "prompt": float(delay <= PROMPT),
        "delay": delay,
        "right_client": float(right),
        "right_kind": float(KINDS[kind] == drift.kind),
    }


def run_cases(simulator: Simulator, cases: Sequence[Case], seeds: Iterable[int], **workers: Any) -> pd.DataFrame:
    """A row for each case, seed and detector. `jobs` and `scheduler` are as for `fb.sweep`, and streams are stored.

    The detectors' thresholds were set on seeds from 1,000,000 up.
    """
    tasks = [(case, seed) for seed in seeds for case in cases]
    subject = ["drift", DRIFT_VERSION, simulator.table.fingerprint, simulator.table.positive]
    subject += [] if simulator.rows == ROWS_PER_ROUND else [simulator.rows]
    keyed = [
        (training_key([*subject, asdict(case), seed], RECIPE, case.epsilon, _DELTA), (case, seed))
        for case, seed in tasks
    ]
    settings = {"rows per round": simulator.rows, "recipe": RECIPE}
    record("streams", simulator.table, (settings | {"epsilon": case.epsilon, "seed": seed} for case, seed in tasks))
    work = partial(run_trial, simulator)
    trials = run_stored(work, Trial, keyed, workers=Workers(**workers), progress="streams simulated")
    rows = [
        asdict(case.drift)
        | {"response": case.response, "seed": seed, "detector": name, "f1": trial.f1}
        | _judged(case.drift, trial.alarms[trial.alarms[:, 0] == at])
        for (case, seed), trial in zip(tasks, trials, strict=True)
        for at, name in enumerate(WATCHERS if case.response == "none" else WATCHERS[:1])
    ]
    return pd.DataFrame(rows)


def detection_rates(runs: pd.DataFrame) -> pd.DataFrame:
    """Per drift and detector, the share of runs with each outcome, and the median delay of those detected.

    `low` and `high` bound the share of prompt detections or, without drift, that of runs with a false alarm.
    """
    grouped = runs.groupby(["kind", "size", "shape", "scope", "detector"], sort=False)
    frame = grouped[["false_alarm", "detected", "prompt", "right_client", "right_kind"]].mean()
    frame = frame.assign(delay=grouped["delay"].median(), runs=grouped.size()).reset_index()
    share = frame["prompt"].where(frame["kind"] != "none", frame["false_alarm"])
    bounds = rate((share * frame["runs"]).round().to_numpy(), frame["runs"].to_numpy())
    return frame.assign(low=bounds.low, high=bounds.high)


def watch_stream(
    simulator: Simulator, drift: Drift, rounds: int = 70, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One stream without DP: the timeline of its signals, and the default monitor's alarms."""
    monitor = Monitor()
    online = Online(simulator.table, RECIPE, None, 0.0, seed)
    return timeline(online.run(simulator.arrivals(drift, rounds, seed), monitor)), monitor.alarms


def without_tiny_clients(alarms: pd.DataFrame, signals: pd.DataFrame) -> pd.DataFrame:
    """The alarms, less those about a client with under five rows in all."""
    rows = signals.groupby("client")["rows"].sum()
    return alarms[~alarms["client"].isin(rows.index[rows < TINY])]
