"""How well detectors do on simulated drift, and what a response recovers."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from fbhelpers.analysis.drift.detectors import DETECTORS
from fbhelpers.analysis.drift.online import RECIPE, Online, timeline
from fbhelpers.analysis.drift.streams import KINDS, SHAPES, Drift, Simulator
from fbhelpers.analysis.drift.watching import Monitor
from fbhelpers.analysis.pdfl.differences import SCORES, score_of
from fbhelpers.metrics.intervals import rate

DRIFT_VERSION = 1  # part of a stored trial's key; raise it with any change to this folder's results
WATCHERS = ("default", *DETECTORS)
USUAL_SIZES = {"label": 0.5, "feature": 0.5, "concept": 0.15}
QUIET_ROUNDS, HORIZON, PROMPT = 100, 20, 3  # a run without drift; rounds after the onset; what counts as prompt


@dataclass(frozen=True)
class Case:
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


def standard_cases(epsilon: float | None) -> dict[str, list[Case]]:
    """The cases of the chapter: every kind of drift, a range of sizes, and the responses."""
    forms = [*((shape, "one") for shape in SHAPES), ("sudden", "some"), ("sudden", "all")]
    drifts = {
        "kinds": [Drift(), *(Drift(kind, USUAL_SIZES[kind], *form) for kind in KINDS for form in forms)],
        "sizes": [Drift(kind, USUAL_SIZES[kind] * factor) for kind in KINDS for factor in (0.2, 0.4, 0.7, 1)],
    }
    harms = [
        Drift("concept", 0.0, scope="some"),
        Drift("concept", 1.0, scope="some"),
        Drift("concept", 1.0, scope="all"),
    ]
    responses = [
        Case(harms[0], "none", epsilon),
        *(Case(d, r, epsilon) for d in harms[1:] for r in ("none", "leave-out", "restart")),
    ]
    return {name: [Case(drift, "none", epsilon) for drift in each] for name, each in drifts.items()} | {
        "responses": responses
    }


def run_trial(simulator: Simulator, task: tuple[Case, int]) -> Trial:
    """One simulated stream. The default monitor drives the response; the others only watch."""
    (case, seed), monitors = task, [Monitor(name) for name in WATCHERS]
    online, scores = Online(simulator.table, RECIPE, case.epsilon, 1e-5, seed), []
    test, classes = simulator.test_rows(case.drift, seed), len(simulator.table.classes.names)
    held = online.engine.hold(test)
    for number, step in enumerate(
        online.run(simulator.arrivals(case.drift, case.rounds, seed), monitors[0], case.response), 1
    ):
        for monitor in monitors[1:] if case.response == "none" else ():
            monitor.see(step.reports)
        if number > case.rounds - HORIZON and number % 2 == 0:
            scores.append(score_of(SCORES["f1"], test.classes, online.engine.predict(step.weights, held)[0], classes))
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


def per_run(tasks: Sequence[tuple[Case, int]], trials: Sequence[Trial]) -> pd.DataFrame:
    """A row for each run and watcher."""
    rows = [
        asdict(case.drift)
        | {"response": case.response, "seed": seed, "detector": name, "f1": trial.f1}
        | _judged(case.drift, trial.alarms[trial.alarms[:, 0] == at])
        for (case, seed), trial in zip(tasks, trials, strict=True)
        for at, name in enumerate(WATCHERS if case.response == "none" else WATCHERS[:1])
    ]
    return pd.DataFrame(rows)


def summarise(runs: pd.DataFrame) -> pd.DataFrame:
    """Per drift and detector, the share of runs with each outcome, and the median delay of those detected.

    `low` and `high` bound the share of prompt detections or, without drift, that of runs with a false alarm.
    """
    grouped = runs.groupby(["kind", "size", "shape", "scope", "detector"], sort=False)
    frame = grouped[["false_alarm", "detected", "prompt", "right_client", "right_kind"]].mean()
    frame = frame.assign(delay=grouped["delay"].median(), runs=grouped.size()).reset_index()
    share = frame["prompt"].where(frame["kind"] != "none", frame["false_alarm"])
    bounds = rate((share * frame["runs"]).round().to_numpy(), frame["runs"].to_numpy())
    return frame.assign(low=bounds.low, high=bounds.high)


def of_cases(runs: pd.DataFrame, cases: Sequence[Case]) -> pd.DataFrame:
    """The runs of these cases, in their order."""
    return pd.DataFrame([asdict(case.drift) | {"response": case.response} for case in cases]).merge(runs)


def watch_stream(
    simulator: Simulator, drift: Drift, rounds: int = 70, seed: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """One stream without DP: the timeline of its signals, and the default monitor's alarms."""
    monitor, online = Monitor(), Online(simulator.table, RECIPE, None, 0.0, seed)
    return timeline(online.run(simulator.arrivals(drift, rounds, seed), monitor)), monitor.alarms
