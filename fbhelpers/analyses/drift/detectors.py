"""Drift detectors. Each sees one round at a time, and compares a client only with its own past.

So a client that joins with an unusual mix is no drift, and neither is a loss that falls as training converges.
"""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import ndtri, stdtr

from fbhelpers.analyses.drift.signals import WINDOWS, History, Signals

_USUAL_CLIENTS = 10  # more of them share the same chance of a false alarm
_SHOWS = 2.5  # standard errors by which a round by itself shows a rise
_QUORUM = 3  # fewer clients have no meaningful median
_MEDIAN_SQUARE = 0.455  # of a standard normal
_MEDIAN_VARIANCE = np.pi / 2  # of a median of normals, relative to their mean's


class Detection(NamedTuple):
    """What a detector returns for each thing that it finds alarming.

    Attributes:
        client: Who changed, or None for the whole federation.
        kind: "label", "feature" or "concept".
        strength: In standard deviations. Of several detections for one client, the strongest becomes the alarm.
    """

    client: Hashable | None
    kind: str
    strength: float


@runtime_checkable
class Detector(Protocol):
    """What `fb.Monitor` asks of a detector of your own. Any object with these three members is one."""

    name: str

    def update(self, signals: Signals) -> list[Detection]:
        """Take in a round, and return what is alarming after it."""

    def forget(self, client: Hashable | None) -> None:
        """After an alarm: this client, or with None every client, starts on a new baseline."""


def _median(values: np.ndarray, least: int = _QUORUM) -> tuple[np.ndarray, np.ndarray]:
    """Along axis 1: the median of the known values, NaN if there are fewer than `least`, and their number."""
    ordered = np.sort(values, axis=1)
    known = np.isfinite(values).sum(axis=1, keepdims=True)
    middle = sum(np.take_along_axis(ordered, np.maximum(at, 0), axis=1) for at in ((known - 1) // 2, known // 2)) / 2
    return np.where(known >= least, middle, np.nan), known


class _WindowTest:
    """Tests each window against the rounds before it. `level` is the nominal chance of a false finding in one test.

    The levels, and the settings of river's detectors, were chosen on Adult streams of seeds 1,000,000 to 1,000,079.
    """

    name: str
    kind: str
    level: float
    memory = 40

    def __init__(self) -> None:
        self._history = History(self.memory)

    def forget(self, client: Hashable | None) -> None:
        self._history.forget(client)

    def _detections(
        self, clients: tuple[Hashable, ...], own: np.ndarray, common: np.ndarray, tests: int
    ) -> list[Detection]:
        """`own` [window, client, part] and `common` [window, 1, part] are z-scores; `tests` share the level."""
        strengths = np.nan_to_num(np.concatenate([common, own], axis=1)).max(axis=(0, 2))
        limit = -ndtri(self.level / tests / max(len(clients) / _USUAL_CLIENTS, 1))
        return [
            Detection(who, self.kind, float(z)) for who, z in zip((None, *clients), strengths, strict=True) if z > limit
        ]


class _Shift(_WindowTest):
    """Means that move, either way unless only a rise counts.

    Real rows come in runs and seasons, so their means jump about more than those of independent rows. Where a client's
    steps from round to round clearly show that, a change is judged against those steps. They are kept after an alarm.
    """

    only_rises = False

    def __init__(self) -> None:
        super().__init__()
        self._whole_history = History(self.memory)

    def _judge(self, signals: Signals, means: np.ndarray, z: np.ndarray, variance: np.ndarray) -> list[Detection]:
        """`z` and one row's `variance` are indexed [window, client, part]."""
        past = self._whole_history
        places = past.add(signals.clients, signals.rows, means)
        rows = past.rows[1:, places, None]
        values = past.values[1:, places]
        inverse = 1 / np.where(rows > 0, rows, np.nan)
        squares = (values[:-1] - values[1:]) ** 2 / (inverse[:-1] + inverse[1:])
        typical, steps = (part.swapaxes(0, 1) for part in _median(squares.swapaxes(0, 1), least=2))
        excess = typical / _MEDIAN_SQUARE / variance
        z = z / np.sqrt(np.where(excess > 1 + 12 / np.sqrt(np.maximum(steps, 1)), excess, 1))
        median, known = _median(z)
        common = median * np.sqrt(known / _MEDIAN_VARIANCE)
        if self.only_rises:
            return self._detections(signals.clients, z, common, z.shape[2])
        return self._detections(signals.clients, abs(z), abs(common), 2 * z.shape[2])


class ClassMix(_Shift):
    """Data-based: a client's shares of the classes, which its LI and LDI follow from."""

    name = "classes"
    kind = "label"
    level = 5e-6

    def update(self, signals: Signals) -> list[Detection]:
        shares = signals.counts / signals.rows[:, None]
        shares = shares[:, 1:] if shares.shape[1] == 2 else shares
        n, now, m, before = self._history.split(self._history.add(signals.clients, signals.rows, shares))
        spread = np.sqrt(1 / n + 1 / m)
        pooled = (n * now + m * before) / (n + m)
        # The arcsine test is too eager when a rare class vanishes, and the score test when one appears.
        arcsine = 2 * (np.arcsin(np.sqrt(now.clip(0, 1))) - np.arcsin(np.sqrt(before.clip(0, 1)))) / spread
        variance = pooled * (1 - pooled) + 1e-9
        score = (now - before) / np.sqrt(variance) / spread
        return self._judge(signals, shares, np.where(abs(arcsine) < abs(score), arcsine, score), variance)


class FeatureMeans(_Shift):
    """Data-based: the mean of each input."""

    name = "features"
    kind = "feature"
    level = 2e-6
    _FLOOR = 0.05  # added to each variance: a rare category's count is far from normal

    def update(self, signals: Signals) -> list[Detection]:
        if signals.means is None or signals.variances is None:
            return []
        moments = np.hstack([signals.means, signals.variances + signals.means**2])
        n, now, m, before = self._history.split(self._history.add(signals.clients, signals.rows, moments))
        mean, square = np.split((n * now + m * before) / (n + m), 2, axis=2)
        inputs = signals.means.shape[1]
        variance = np.maximum(square - mean**2, 0) + self._FLOOR
        z = (now - before)[..., :inputs] / np.sqrt(variance * (1 / n + 1 / m))
        return self._judge(signals, signals.means, z, variance)


class _Surprise(_Shift):
    """The new rows' mean `surprise`. One row's is about exponential, so a mean's cube root is about normal."""

    kind = "concept"
    level = 2e-6
    only_rises = True

    def update(self, signals: Signals) -> list[Detection]:
        if signals.surprises is None:
            return []
        surprises = signals.surprises[:, None]
        n, now, m, before = self._history.split(self._history.add(signals.clients, signals.rows, surprises))
        usual = np.maximum(before, 1)
        z = 3 * (np.cbrt(now / usual) - 1) / np.sqrt(1 / n + 1 / m)
        return self._judge(signals, surprises, z, usual**2)


class _Rise(_WindowTest):
    """A number per client that rises against the others'. The model changes for all, so their median is taken out.

    Its noise is estimated from its own steps from round to round, before the window. One wild row can lift a
    round's mean by any amount, so a rise counts only if each of the last two rounds shows it.
    """

    kind = "concept"
    memory = 20
    tolerance = np.inf  # the relative rise of the median client that is still put down to the model

    def _signal(self, signals: Signals) -> np.ndarray | None:
        raise NotImplementedError

    def _row_variance(self, places: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """For each window and client: the variance of one row's value, and the estimate's degrees of freedom."""
        rows = self._history.rows[:, :, None]
        values = self._history.values[..., :1]
        inverse = 1 / np.where(rows > 0, rows, np.nan)
        steps = np.where(np.isfinite(inverse[1:] + inverse[:-1]), values[:-1] - values[1:], np.nan)
        squares = (steps - np.nan_to_num(_median(steps)[0])) ** 2 / (inverse[1:] + inverse[:-1])
        sums, counts = (
            part[::-1].cumsum(axis=0)[::-1][WINDOWS] for part in (np.nan_to_num(squares), np.isfinite(squares))
        )
        everyone = counts.sum(axis=1, keepdims=True)
        pooled = sums.sum(axis=1, keepdims=True) / np.maximum(everyone, 1)
        own = sums / np.maximum(counts, 1)
        # Successive steps overlap, so they count for two thirds each.
        return np.maximum(pooled, own[:, places]) + 1e-12, np.maximum(everyone * 2 / 3, 1)

    def update(self, signals: Signals) -> list[Detection]:
        if (signal := self._signal(signals)) is None:
            return []
        # Clients' baselines cover different rounds, so the round's median is taken out before they are compared.
        centred = signal - np.median(signal)
        places = self._history.add(signals.clients, signals.rows, np.column_stack([signal, centred]))
        n, now, m, before = self._history.split(places)
        variance, freedom = self._row_variance(places)
        change, relative = np.split(now - before, 2, axis=2)
        latest = (self._history.values[:2, places] - before[1]).max(axis=2, keepdims=True)
        shown = (latest * np.sqrt(self._history.rows[:2, places, None] / variance[1]) > _SHOWS).all(axis=0)
        error = np.sqrt(variance * (1 / n + 1 / m))
        median, known = _median(relative)
        allowed = self.tolerance * np.maximum(abs(before[..., :1]), 1e-12)
        excess = np.where(known >= _QUORUM, (relative - median) * (change > 0), change - allowed)
        each = np.maximum((change - allowed) / error, -1e6) * shown
        common = _median(each)[0] * np.sqrt(known / _MEDIAN_VARIANCE)
        own, common = (
            -ndtri(np.maximum(stdtr(freedom, -t), 1e-300)) for t in (np.where(shown, excess / error, 0), common)
        )
        return self._detections(signals.clients, own, common, 1)


class _MeanLoss(_Rise):
    """Its square root is watched, since a higher loss is also a noisier one."""

    level = 6e-9
    tolerance = 0.05

    def _signal(self, signals: Signals) -> np.ndarray | None:
        return None if signals.losses is None else np.sqrt(signals.losses)


class Loss:
    """Algorithm-based: the loss on new rows. By rank if the clients report `surprises`, and else by its mean."""

    name = "loss"

    def __init__(self) -> None:
        self._by_rank = _Surprise()
        self._by_mean = _MeanLoss()

    def update(self, signals: Signals) -> list[Detection]:
        return (self._by_mean if signals.surprises is None else self._by_rank).update(signals)

    def forget(self, client: Hashable | None) -> None:
        self._by_rank.forget(client)
        self._by_mean.forget(client)


class Contribution(_Rise):
    """Algorithm-based: a fall in what the client's update does for the others. It has long tails, hence the level."""

    name = "contribution"
    level = 1e-16

    def _signal(self, signals: Signals) -> np.ndarray | None:
        return None if signals.contributions is None else -signals.contributions


class _River:
    """A baseline: one of river's detectors on each client's loss."""

    name: str

    def __init__(self) -> None:
        self._each: dict[Hashable, Any] = {}

    def _rose(self, client: Hashable, loss: float) -> bool:
        raise NotImplementedError

    def update(self, signals: Signals) -> list[Detection]:
        losses = () if signals.losses is None else zip(signals.clients, signals.losses.tolist(), strict=True)
        return [Detection(client, "concept", np.nan) for client, loss in losses if self._rose(client, loss)]

    def forget(self, client: Hashable | None) -> None:
        self._each = {name: one for name, one in self._each.items() if client is not None and name != client}


class Adwin(_River):
    name = "adwin"
    _SCALE = 1000  # its bound is made for single rows from 0 to 1, and a mean of hundreds varies far less

    def _rose(self, client: Hashable, loss: float) -> bool:
        from river.drift import ADWIN

        if client not in self._each:
            self._each[client] = ADWIN(delta=0.05, clock=1, min_window_length=2, grace_period=5)
        detector = self._each[client]
        before = detector.estimation
        detector.update(self._SCALE * loss)
        return bool(detector.drift_detected and detector.estimation > before)


class PageHinkley(_River):
    name = "page-hinkley"

    def _rose(self, client: Hashable, loss: float) -> bool:
        from river.drift import PageHinkley as Test

        if client not in self._each:
            self._each[client] = Test(min_instances=5, delta=0.02, threshold=0.2, mode="up")
        self._each[client].update(loss)
        return bool(self._each[client].drift_detected)


DETECTORS: dict[str, Callable[[], Detector]] = {
    kind.name: kind for kind in (ClassMix, FeatureMeans, Loss, Contribution, Adwin, PageHinkley)
}
DEFAULT = ("classes", "features", "loss")
