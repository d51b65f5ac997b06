"""`fb.Monitor`: detectors that any training loop can feed, round by round."""

from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.detectors import DEFAULT, DETECTORS, Detector
from fbhelpers.analyses.drift.signals import Signals
from fbhelpers.errors import InputError, one_of

PerClient = Mapping[Any, Any] | None
Detectors = str | Detector | Iterable[str | Detector]


class Alarm(NamedTuple):
    """`client` is None for the whole federation. `kind` is "label", "feature" or "concept"."""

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


def _stacked(name: str, given: Any, clients: Iterable[Hashable], dimensions: int, least: float) -> np.ndarray:
    values = _by_client(given)
    what = "a number" if dimensions == 1 else "a list of numbers of one length"
    for client in clients:
        if client not in values:
            raise InputError(f"{name} lacks client {client!r}, which has new rows in this round.")
    try:
        array = np.array([values[client] for client in clients], float)
    except (TypeError, ValueError):
        raise InputError(f"{name} must give each client {what}.") from None
    if array.ndim != dimensions:
        raise InputError(f"{name} must give each client {what}.")
    if not (np.isfinite(array) & (array >= least)).all():
        raise InputError(
            f"{name} must be finite{' and 0 or more' if least == 0 else ''}. Leave out a client that has no new rows."
        )
    return array


class Monitor:
    """Watches a federation for drift. Clients may join, skip rounds and leave.

    Args:
        detectors: "default", which is "classes", "features" and "loss"; any of those, "contribution", "adwin" and
            "page-hinkley"; or your own, as `fb.Detector` describes.
    """

    def __init__(self, detectors: Detectors = "default") -> None:
        chosen = [detectors] if isinstance(detectors, str | Detector) else list(detectors)
        named = [one for each in chosen for one in (DEFAULT if each == "default" else [each])]
        if not named:
            raise InputError("detectors is empty. Name at least one, or use 'default'.")
        self._detectors = [
            one if isinstance(one, Detector) else DETECTORS[one_of("detector", one, [*DETECTORS, "default"])]()
            for one in named
        ]
        self.raised: list[Alarm] = []
        self._widths: dict[str, int] = {}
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
        """
        if (means is None) != (variances is None):
            raise InputError("means and variances go together. Give both or neither.")
        everyone = tuple(_by_client(counts))
        numbers = _stacked("counts", counts, everyone, 2, 0) if everyone else np.zeros((0, 2))
        clients = tuple(client for client, row in zip(everyone, numbers, strict=True) if row.any())
        if not clients:
            return self.see(None)
        forms = {
            "losses": (losses, 1, 0),
            "means": (means, 2, -np.inf),
            "variances": (variances, 2, 0),
            "contributions": (contributions, 1, -np.inf),
            "surprises": (surprises, 1, 0),
        }
        signals = {
            name: _stacked(name, given, clients, axes, least)
            for name, (given, axes, least) in forms.items()
            if given is not None
        }
        signals["counts"] = numbers[numbers.any(axis=1)]
        widths = dict(self._widths)
        for name, values in signals.items():
            if (
                values.ndim == 2
                and widths.setdefault(name.replace("variances", "means"), values.shape[1]) != values.shape[1]
            ):
                raise InputError(
                    f"{name} has {values.shape[1]} values per client, unlike earlier. Keep one order and length."
                )
        self._widths = widths
        return self.see(Signals(clients, **signals))

    def see(self, signals: Signals | None) -> list[Alarm]:
        """`update` for a round that is already checked; None if no client reported."""
        self.round += 1
        found = [
            Alarm(self.round, one.name, *finding)
            for one in self._detectors
            for finding in (one.update(signals) if signals else ())
        ]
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
