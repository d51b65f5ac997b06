"""Experiments on simulated streams: how well detectors do, and what a response to their alarms recovers."""

from collections import deque
from collections.abc import Iterable, Iterator
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.detectors import DETECTORS
from fbhelpers.analyses.drift.online import RESPONSES, OnlineTraining, Step, online_recipe, signal_table
from fbhelpers.analyses.drift.simulator import KINDS, ROWS_PER_ROUND, Drift, Simulator
from fbhelpers.analyses.drift.streams import Arrivals
from fbhelpers.analyses.drift.watching import Alarm, Detectors, Monitor, as_detector_list
from fbhelpers.errors import InputError, one_of, whole
from fbhelpers.experiments.keys import Key, training_key, warn_unstored
from fbhelpers.experiments.parameters import WORKER_PARAMETERS
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.differences import score_of
from fbhelpers.metrics.intervals import rate
from fbhelpers.metrics.measures import scorer
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.provenance import record
from fbhelpers.training.recipe import Recipe
from fbhelpers.usercode.hashing import version_of
from fbhelpers.usercode.naming import label

DRIFT_VERSION = 2  # part of a stored trial's key; raise it with any change to the results of fbhelpers.analyses.drift
QUIET_ROUNDS = 100  # the length of a stream without drift
HORIZON = 20  # rounds from the onset, after which a stream with drift ends
PROMPT_ROUNDS = 3  # within which a detection counts as prompt
_EVERYONE = -1  # the client of a stored alarm that is about the whole federation
_SETTINGS = ["kind", "size", "shape", "affects", "change", "onset", "epsilon", "response", "detector"]
_OUTCOMES = ["false_alarm", "detected", "prompt", "right_client", "right_kind"]


class _Case(NamedTuple):
    """What sets one stream of a call apart from the others."""

    seed: int
    drift: Drift
    epsilon: float | None
    response: str


@dataclass(frozen=True, eq=False)
class _Trial:
    """A stream as it is stored. `alarms` has a row of monitor, round, client and kind, a round's strongest first."""

    alarms: np.ndarray
    f1: float


def _check_experiment(simulator: object, drifts: Iterable[object]) -> None:
    if not isinstance(simulator, Simulator):
        raise InputError(f"Expected a Simulator, but got {type(simulator).__name__}. Use fb.drift.Simulator(table).")
    for drift in drifts:
        if not isinstance(drift, Drift):
            raise InputError(f"Expected a Drift, but got {type(drift).__name__}. Use fb.drift.Drift(kind, size).")


def _fresh_monitor(detectors: Detectors) -> Monitor:
    """Make a monitor from copies of the user's detectors, so that no stream sees another's rounds."""
    monitor = Monitor(deepcopy(detectors))
    monitor.forget()
    return monitor


def _monitors(detectors: Detectors, response: str) -> list[Monitor]:
    """Make the monitor under test and, if it does not act on its alarms, one for each built-in choice beside it."""
    tested = _fresh_monitor(detectors)
    if response != "none":
        return [tested]
    return [tested, *(Monitor(name) for name in ("default", *DETECTORS) if name != tested.name)]


def _alarm_numbers(alarm: Alarm) -> tuple[int, int, int]:
    kind = one_of("kind of detection", alarm.kind, KINDS)
    client = _EVERYONE if alarm.client is None else whole("A detection's client", alarm.client, 0)
    return alarm.round, client, KINDS.index(kind)


def _watched(
    training: OnlineTraining, monitors: list[Monitor], stream: Iterable[Arrivals], response: str
) -> Iterator[Step]:
    """Train on the stream. The first monitor's alarms get the response, and the others only look on."""
    for step in training.run(stream, monitors[0], response):
        for monitor in monitors[1:]:
            monitor.see(step.signals)
        yield step


@dataclass(eq=False)
class _Trials:
    """Runs a `_Case`. Streams that are the same up to their onset share the work until then."""

    simulator: Simulator
    detectors: Detectors
    recipe: Recipe
    delta: float
    _before_onset: dict[tuple[Any, ...], tuple[OnlineTraining, list[Monitor]]] = field(default_factory=dict)

    def _at_onset(self, case: _Case, before: list[Arrivals]) -> tuple[OnlineTraining, list[Monitor]]:
        """Return the state after these rounds. If they raise no alarm, every response has the state of none."""
        self._before_onset = {key: state for key, state in self._before_onset.items() if key[0] == case.seed}
        key = case.seed, case.epsilon, case.drift.clients, len(before)
        if key in self._before_onset:
            training, monitors = self._before_onset[key]
            if case.response == "none":
                return training.copy(), deepcopy(monitors)
            if not monitors[0].raised:
                return training.copy(), deepcopy(monitors[:1])
        training = OnlineTraining(self.simulator.table, self.recipe, case.epsilon, self.delta, case.seed)
        monitors = _monitors(self.detectors, case.response)
        deque(_watched(training, monitors, before, case.response), maxlen=0)
        if case.response == "none":
            self._before_onset[key] = training.copy(), deepcopy(monitors)
        return training, monitors

    def __call__(self, case: _Case) -> _Trial:
        simulator = self.simulator
        rounds = QUIET_ROUNDS if case.drift.kind == "none" else case.drift.onset + HORIZON - 1
        stream = simulator.arrivals(case.drift, rounds, case.seed)
        training, monitors = self._at_onset(case, list(islice(stream, rounds - HORIZON)))
        test = simulator.test_rows(case.drift, case.seed)
        test_on_engine = training.engine.hold(test)
        scores = []
        for round_, step in enumerate(_watched(training, monitors, stream, case.response), rounds - HORIZON + 1):
            if round_ % 2 == 0:
                predicted, _ = training.engine.predict(step.weights, test_on_engine)
                scores.append(score_of(scorer("f1"), test.targets, predicted, len(simulator.table.classes.names)))
        alarms = []
        for number, monitor in enumerate(monitors):
            alarms += [(number, *_alarm_numbers(alarm)) for alarm in monitor.raised]
        return _Trial(np.array(alarms, np.int64).reshape(-1, 4), float(np.mean(scores)))


def _stored_name(setting: Any) -> Any:
    """Return a built-in setting as it is, and the user's code as its version, which is None if it has none."""
    if isinstance(setting, str):
        return setting
    version = version_of(setting)
    if version is None:
        warn_unstored(setting)
    return version


def _key(simulator: Simulator, detectors: list[Any], recipe: Recipe, delta: float, case: _Case) -> Key | None:
    """Name a trial in the store. The fields are a format, and what has its usual value adds none."""
    drift = case.drift
    fields = {"kind": drift.kind, "size": drift.size, "shape": _stored_name(drift.shape)}
    fields |= {"scope": drift.affects, "onset": drift.onset}
    if drift.change is not None:
        fields["change"] = _stored_name(drift.change)
    if None in (*fields.values(), *detectors):
        return None
    settings: dict[str, Any] = {"drift": fields, "response": case.response, "epsilon": case.epsilon}
    if detectors != ["default"]:
        settings["detectors"] = detectors
    subject = ["drift", DRIFT_VERSION, simulator.table.fingerprint, simulator.table.positive]
    if simulator.rows != ROWS_PER_ROUND:
        subject.append(simulator.rows)
    return training_key([*subject, settings, case.seed], recipe, case.epsilon, delta)


def _outcomes(drift: Drift, alarms: np.ndarray) -> dict[str, float]:
    """Judge one monitor's alarms in one stream."""
    onset = np.inf if drift.kind == "none" else drift.onset
    since_onset = alarms[alarms[:, 1] >= onset]
    outcomes = dict.fromkeys(_OUTCOMES, 0.0) | {"false_alarm": float(len(since_onset) < len(alarms))}
    if len(since_onset) == 0:
        return outcomes | {"delay": np.nan}
    _, round_, client, kind = since_onset[0]
    right_clients = [_EVERYONE] if drift.affects == "all" else drift.clients
    delay = float(round_ - drift.onset + 1)
    return outcomes | {
        "detected": 1.0,
        "prompt": float(delay <= PROMPT_ROUNDS),
        "right_client": float(client in right_clients),
        "right_kind": float(KINDS[kind] == drift.kind),
        "delay": delay,
    }


def _rows(case: _Case, trial: _Trial, monitors: list[Monitor]) -> list[dict[str, Any]]:
    drift = case.drift
    settings = vars(drift) | {
        "size": float(drift.size),
        "shape": label(drift.shape),
        "change": label(drift.change or "built-in"),
        "epsilon": case.epsilon or np.inf,
        "response": case.response,
        "seed": case.seed,
        "f1": trial.f1,
    }
    rows = []
    for number, monitor in enumerate(monitors):
        alarms = trial.alarms[trial.alarms[:, 0] == number]
        rows.append(settings | {"detector": monitor.name} | _outcomes(drift, alarms))
    return rows


def trials(
    simulator: Simulator,
    drifts: Iterable[Drift],
    seeds: Iterable[int],
    *,
    epsilons: Iterable[float | None] = (None,),
    responses: Iterable[str] = ("none",),
    detectors: Detectors = "default",
    delta: float = 1e-5,
    **settings: Any,
) -> pd.DataFrame:
    """Monitor a stream for each drift, ε, response and seed, and return a row for each stream and detector.

    A stream ends 20 rounds from the onset, and a quiet one after 100 rounds. Finished streams are stored. The first
    row of a stream is the monitor's. If the response is "none", each built-in detector also watches it alone.

    The columns are the drift's fields, `epsilon` (inf for no DP), `response`, `detector` and `seed`, and then:

    - `false_alarm`: 1 if an alarm came before the onset, or at any time in a quiet stream.
    - `detected`, `prompt`: 1 if an alarm came from the onset on, and if it came within 3 rounds.
    - `right_client`, `right_kind`: 1 if the first such alarm named a client that drifts, and the drift's kind. If all
      clients drift, the right alarm is one for the whole federation.
    - `delay`: the rounds until that alarm, where the onset's own round counts as 1.
    - `f1`: the model's mean weighted F1 on `simulator.test_rows` over the last 20 rounds.

    Args:
        seeds: The built-in detectors' thresholds were set on seeds from 1,000,000 up, so test on others.
        responses: What the training does about the monitor's alarms: "none", "leave-out" or "restart".
        detectors: The monitor's, as for `fb.Monitor`. Each stream gets a copy of a detector of your own.
        **settings: Those of training that `fb.monitor` takes; and `jobs` and `scheduler`, as for `fb.sweep`.
    """
    drifts = list(drifts)
    _check_experiment(simulator, drifts)
    workers = Workers(**{name: settings.pop(name) for name in WORKER_PARAMETERS if name in settings})
    recipe = online_recipe(settings, ["epsilons", "responses", "detectors", "delta", *WORKER_PARAMETERS])
    delta = check_delta(delta)
    seeds = [whole("A seed", seed, 0) for seed in seeds]
    responses = [one_of("response", response, RESPONSES) for response in responses]
    axes: list[Any] = [seeds, drifts, map(check_epsilon, epsilons), responses]
    cases = list(dict.fromkeys(_Case(*values) for values in product(*axes)))

    chosen = as_detector_list(detectors)
    stored_detectors = [_stored_name(detector) for detector in chosen]
    monitors = {response: _monitors(chosen, response) for response in responses}
    if cases:
        _record(simulator, recipe, delta, chosen, cases)
    tasks = [(_key(simulator, stored_detectors, recipe, delta, case), case) for case in cases]
    work = _Trials(simulator, chosen, recipe, delta)
    finished = run_stored(work, _Trial, tasks, workers=workers, progress="streams simulated")

    rows = []
    for case, trial in zip(cases, finished, strict=True):
        rows += _rows(case, trial, monitors[case.response])
    numbers = dict.fromkeys(["size", "epsilon", *_OUTCOMES, "delay", "f1"], float)
    frame = pd.DataFrame(rows, columns=[*_SETTINGS, "seed", *_OUTCOMES, "delay", "f1"]).astype(numbers)
    frame.attrs["keys"] = ["size"]  # a setting, which fb.summarise would otherwise take for a measure
    return frame


def _record(simulator: Simulator, recipe: Recipe, delta: float, detectors: list[Any], cases: list[_Case]) -> None:
    """Tell the chapter's provenance which streams were simulated."""
    shared = {"rows per round": simulator.rows, "detectors": Monitor(detectors).name, "recipe": recipe, "delta": delta}
    for detector in detectors:
        if not isinstance(detector, str):
            shared[f"code of {detector.name}"] = version_of(detector) or "not hashed"
    runs = []
    for case in cases:
        runs.append(shared | vars(case.drift) | {"response": case.response, "epsilon": case.epsilon, "seed": case.seed})
    record("streams", simulator.table, runs)


def detection_rates(trials: pd.DataFrame) -> pd.DataFrame:
    """Summarise `fb.drift.trials` over its seeds, in a row for each setting and detector.

    Each outcome becomes a share of the `runs`, and `delay` the median among the streams with a detection. `value` is
    the share of prompt detections or, for a quiet stream, of false alarms. `low` and `high` are its 95% interval.
    """
    grouped = trials.groupby(_SETTINGS, sort=False)
    rates = grouped[_OUTCOMES].mean().assign(delay=grouped["delay"].median(), runs=grouped.size()).reset_index()
    share = rates["prompt"].where(rates["kind"] != "none", rates["false_alarm"])
    interval = rate((share * rates["runs"]).round().to_numpy(), rates["runs"].to_numpy())
    return rates.assign(value=share, low=interval.low, high=interval.high)


def watch(
    simulator: Simulator,
    drift: Drift,
    rounds: int | None = None,
    *,
    seed: int = 0,
    epsilon: float | None = None,
    response: str = "none",
    detectors: Detectors = "default",
    delta: float = 1e-5,
    **settings: Any,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Monitor one simulated stream, and return its alarms and its signals, as `fb.monitor(..., details=True)` does.

    >>> alarms, signals = fb.drift.watch(simulator, fb.drift.Drift("concept", 0.15))
    >>> fb.plots.timeline(alarms, signals)

    The stream ends 40 rounds from the onset, unless `rounds` is given. The keywords are those of `fb.monitor`.
    """
    _check_experiment(simulator, [drift])
    recipe = online_recipe(settings, ["rounds", "seed", "epsilon", "response", "detectors", "delta"])
    case = _Case(whole("seed", seed, 0), drift, check_epsilon(epsilon), one_of("response", response, RESPONSES))
    if rounds is None:
        rounds = drift.onset + 2 * HORIZON - 1
    chosen = as_detector_list(detectors)
    monitor = _fresh_monitor(chosen)
    training = OnlineTraining(simulator.table, recipe, case.epsilon, check_delta(delta), seed)
    signals = signal_table(training.run(simulator.arrivals(drift, whole("rounds", rounds, 1), seed), monitor, response))
    _record(simulator, recipe, delta, chosen, [case])
    return monitor.alarms, signals
