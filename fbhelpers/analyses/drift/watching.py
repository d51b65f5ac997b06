"""`fb.Monitor`: detectors that any training loop can feed, round by round."""

from collections.abc import Hashable, Iterable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.detectors import DEFAULT, DETECTORS, Detector
from fbhelpers.analyses.drift.signals import Signals
from fbhelpers.errors import InputError, one_of

PerClient = Mapping[Any, Any] | None
Detectors = str | Detector | Iterable[str | Detector]
_LISTS = ("counts", "means", "variances")  # the signals that give each client a list of numbers
_SIGNED = ("means", "contributions")  # those that can be negative


class Alarm(NamedTuple):
    """What a monitor raises. `client` is None for the whole federation. `kind` is "label", "feature" or "concept"."""

    round: int
    detector: str
    client: Hashable | None
    kind: str
    strength: float


def _by_client(given: Any) -> Mapping[Any, Any]:
    if isinstance(given, pd.DataFrame):
        return dict(zip(given.index, given.to_numpy(), strict=True))
    if isinstance(given, Mapping | pd.Series):
        return dict(given.items())
    raise InputError(f"Each signal must map clients to their values, but one is a {type(given).__name__}.")


def _stacked(name: str, given: Any, clients: Iterable[Hashable]) -> np.ndarray:
    """Check one signal, and return it as an array with a row for each of these clients."""
    values = _by_client(given)
    for client in clients:
        if client not in values:
            raise InputError(f"{name} lacks client {client!r}, which has new rows in this round.")
    dimensions, form = 1, "a number"
    if name in _LISTS:
        dimensions, form = 2, "a list of numbers of one length"
    try:
        array = np.array([values[client] for client in clients], float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must give each client {form}.") from None
    if array.ndim != dimensions:
        raise InputError(f"{name} must give each client {form}.")
    least, allowed = 0.0, "finite and 0 or more"
    if name in _SIGNED:
        least, allowed = -np.inf, "finite"
    if not (np.isfinite(array) & (array >= least)).all():
        raise InputError(f"{name} must be {allowed}. Leave out a client that has no new rows.")
    return array


def as_detector_list(detectors: Detectors) -> list[str | Detector]:
    if isinstance(detectors, str | Detector):
        return [detectors]
    return list(detectors)


def _made(choice: str | Detector) -> list[Detector]:
    if isinstance(choice, Detector):
        return [choice]
    if choice == "default":
        return [DETECTORS[name]() for name in DEFAULT]
    return [DETECTORS[one_of("detector", choice, [*DETECTORS, "default"])]()]


class Monitor:
    """Watches a federation for drift. Clients may join, skip rounds and leave.

    Args:
        detectors: "default", which is "classes", "features" and "loss"; any of those, "contribution", "adwin" and
            "page-hinkley"; or your own, as `fb.Detector` describes.

    Attributes:
        name: The names of its detectors as they were given, joined by " + ".
    """

    def __init__(self, detectors: Detectors = "default") -> None:
        chosen = as_detector_list(detectors)
        if not chosen:
            raise InputError("detectors is empty. Name at least one, or use 'default'.")
        self._detectors: list[Detector] = []
        for choice in chosen:
            self._detectors += _made(choice)
        self.name = " + ".join(choice if isinstance(choice, str) else choice.name for choice in chosen)
        self.raised: list[Alarm] = []
        self._lengths: dict[str, int] = {}
        self.round = 0

    @property
    def alarms(self) -> pd.DataFrame:
        """All alarms so far: round, detector, client (missing for the whole federation), kind and strength."""
        frame = pd.DataFrame(self.raised, columns=list(Alarm._fields)).astype({"round": int, "strength": float})
        return frame.assign(client=pd.Series([alarm.client for alarm in self.raised], dtype=object))

    def update(
        self,
        counts: Mapping[Any, Any],
        losses: PerClient = None,
        *,
        means: PerClient = None,
        variances: PerClient = None,
        contributions: PerClient = None,
        surprises: PerClient = None,
    ) -> list[Alarm]:
        """Take in the next round, and return its alarms, the strongest first. Each argument maps clients to values.

        Args:
            counts: New rows per class, in one order throughout. A client with none is absent.
            losses: The global model's mean loss on those rows, before it trains on them.
            means, variances: Of each input over those rows. Inputs should be standardised, or 0 and 1.
            contributions: How much higher a loss the round's new model would have without the client's update.
            surprises: The new rows' mean `fb.surprise`. With it, "loss" is quicker and no wild row can set it off.

        Warns:
            UserWarning: if fewer than three clients report in four rounds running, and a detector needs more. Those
                are "contribution", and "loss" without `surprises`.
        """
        if (means is None) != (variances is None):
            raise InputError("means and variances go together. Give both or neither.")
        everyone = tuple(_by_client(counts))
        if not everyone:
            return self.see(None)
        class_counts = _stacked("counts", counts, everyone)
        has_rows = class_counts.sum(axis=1) > 0
        if not has_rows.any():
            return self.see(None)
        clients = tuple(compress(everyone, has_rows))
        given = {
            "losses": losses,
            "means": means,
            "variances": variances,
            "contributions": contributions,
            "surprises": surprises,
        }
        signals = {name: _stacked(name, values, clients) for name, values in given.items() if values is not None}
        signals["counts"] = class_counts[has_rows]
        self._check_lengths(signals)
        return self.see(Signals(clients, people=None, **signals))

    def _check_lengths(self, signals: Mapping[str, np.ndarray]) -> None:
        """Refuse a list whose length differs from earlier rounds'. The variances must be as many as the means."""
        lengths = dict(self._lengths)
        for name, values in signals.items():
            if name not in _LISTS:
                continue
            length = values.shape[1]
            if lengths.setdefault(name.replace("variances", "means"), length) != length:
                raise InputError(f"{name} has {length} values per client, unlike earlier. Keep one order and length.")
        self._lengths = lengths

    def see(self, signals: Signals | None) -> list[Alarm]:
        """Do as `update` does, for signals that are already checked. None is a round in which no client reported."""
        self.round += 1
        if signals is None:
            return []
        found = []
        for detector in self._detectors:
            found += [Alarm(self.round, detector.name, *detection) for detection in detector.update(signals)]
        # One change trips several detectors, and the strongest names its kind. A change in all is reported once.
        strongest: dict[Hashable | None, Alarm] = {}
        for alarm in sorted(found, key=lambda alarm: -np.nan_to_num(alarm.strength)):
            strongest.setdefault(alarm.client, alarm)
        alarms = [strongest[None]] if None in strongest else list(strongest.values())
        for alarm in alarms:
            self.forget(alarm.client)
        self.raised += alarms
        return alarms

    def forget(self, client: Hashable | None = None) -> None:
        """Start a client, or all, on a new baseline. Call it when you replace the model."""
        for detector in self._detectors:
            detector.forget(client)
