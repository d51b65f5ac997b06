"""Drift detectors. Each sees one round at a time, and compares a client only with its own past.

So a client that joins with an unusual mix is no drift, and neither is a loss that falls as training converges.
"""

import warnings
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from scipy.special import ndtri, stdtr

from fbhelpers.analyses.drift.signals import MIN_BASELINE, WINDOWS, History, Signals, Windows
from fbhelpers.errors import DataWarning

_USUAL_CLIENTS = 10  # more of them share the same chance of a false alarm
_CLEAR_RISE = 2.5  # in standard errors, for a single round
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
    """Return the median of the known values along axis 1, which is NaN for under `least` of them, and their number."""
    ordered = np.sort(values, axis=1)
    count = np.isfinite(values).sum(axis=1, keepdims=True)
    first, last = np.arange(len(values))[:, None, None], np.arange(values.shape[2])
    lower = ordered[first, np.maximum((count - 1) // 2, 0), last]
    upper = ordered[first, count // 2, last]
    return np.where(count >= least, (lower + upper) / 2, np.nan), count


def _median_z(z: np.ndarray) -> np.ndarray:
    """Return the z-score of the median client, from each client's."""
    median, count = _median(z)
    return median * np.sqrt(count / _MEDIAN_VARIANCE)


def _step_variance_factors(rows: np.ndarray) -> np.ndarray:
    """Return the variance of each step between two rounds' means, as a multiple of one row's. It is NaN at a gap."""
    inverse = 1 / np.where(rows > 0, rows, np.nan)
    return inverse[:-1] + inverse[1:]


def _sums_before_windows(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum(axis=0)[::-1][WINDOWS]


def _t_to_z(t: np.ndarray, degrees_of_freedom: np.ndarray) -> np.ndarray:
    return -ndtri(np.maximum(stdtr(degrees_of_freedom, -t), 1e-300))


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

    def _windows(self, signals: Signals, values: np.ndarray) -> Windows:
        """Record this round's values, and return the windows that end in it."""
        return self._history.windows(self._history.add(signals, values))

    def _level(self, clients: int) -> float:
        return self.level / max(clients / _USUAL_CLIENTS, 1)

    def _detections(
        self, clients: tuple[Hashable, ...], client_z: np.ndarray, common_z: np.ndarray, tests: int
    ) -> list[Detection]:
        """Compare z-scores, as [window, client, part] and [window, 1, part], with the level that `tests` share."""
        strengths = np.nan_to_num(np.concatenate([common_z, client_z], axis=1)).max(axis=(0, 2))
        threshold = -ndtri(self._level(len(clients)) / tests)
        candidates = zip((None, *clients), strengths, strict=True)
        return [Detection(client, self.kind, float(z)) for client, z in candidates if z > threshold]


class _MeanShift(_WindowTest):
    """Finds means that move, either way unless only a rise counts.

    Real rows come in runs and seasons, so their means vary more than those of independent rows. Where a client's steps
    from round to round clearly show such overdispersion, a change is judged against those steps.
    """

    only_rises = False

    def __init__(self) -> None:
        super().__init__()
        self._whole_history = History(self.memory)  # which an alarm does not reset

    def _overdispersion(self, signals: Signals, means: np.ndarray, row_variance: np.ndarray) -> np.ndarray:
        """Estimate how many times the variance of independent rows each mean has. It is 1 unless it is clearly more."""
        positions = self._whole_history.add(signals, means)
        rows = self._whole_history.rows[1:, positions, None]
        values = self._whole_history.values[1:, positions]
        squared_steps = (values[:-1] - values[1:]) ** 2 / _step_variance_factors(rows)
        median, count = _median(squared_steps.swapaxes(0, 1), least=2)
        ratio = median.swapaxes(0, 1) / _MEDIAN_SQUARE / row_variance
        is_clear = ratio > 1 + 12 / np.sqrt(np.maximum(count.swapaxes(0, 1), 1))
        return np.where(is_clear, ratio, 1)

    def _judge(self, signals: Signals, means: np.ndarray, z: np.ndarray, row_variance: np.ndarray) -> list[Detection]:
        """Find the alarming z-scores. `z` and `row_variance` are indexed [window, client, part]."""
        z = z / np.sqrt(self._overdispersion(signals, means, row_variance))
        parts = z.shape[2]
        if self.only_rises:
            return self._detections(signals.clients, z, _median_z(z), parts)
        return self._detections(signals.clients, abs(z), abs(_median_z(z)), 2 * parts)


class ClassMix(_MeanShift):
    """Watches a client's shares of the classes, from which its LI and LDI follow."""

    name = "classes"
    kind = "label"
    level = 5e-6

    def update(self, signals: Signals) -> list[Detection]:
        shares = signals.counts / signals.rows[:, None]
        if shares.shape[1] == 2:
            shares = shares[:, 1:]
        windows = self._windows(signals, shares)
        error_factor = np.sqrt(windows.variance_factor)
        recent_angle = np.arcsin(np.sqrt(windows.recent_mean.clip(0, 1)))
        earlier_angle = np.arcsin(np.sqrt(windows.earlier_mean.clip(0, 1)))
        arcsine_z = 2 * (recent_angle - earlier_angle) / error_factor
        pooled_share = windows.pooled_mean
        row_variance = pooled_share * (1 - pooled_share) + 1e-9
        score_z = windows.change / np.sqrt(row_variance) / error_factor
        # The arcsine test is too eager when a rare class vanishes, and the score test when one appears.
        z = np.where(abs(arcsine_z) < abs(score_z), arcsine_z, score_z)
        return self._judge(signals, shares, z, row_variance)


class FeatureMeans(_MeanShift):
    """Watches the mean of each input."""

    name = "features"
    kind = "feature"
    level = 2e-6
    _VARIANCE_FLOOR = 0.05  # added to each variance, since a rare category's count is far from normal

    def update(self, signals: Signals) -> list[Detection]:
        if signals.means is None or signals.variances is None:
            return []
        windows = self._windows(signals, np.hstack([signals.means, signals.variances + signals.means**2]))
        mean, mean_square = np.split(windows.pooled_mean, 2, axis=2)
        change, _ = np.split(windows.change, 2, axis=2)
        row_variance = np.maximum(mean_square - mean**2, 0) + self._VARIANCE_FLOOR
        z = change / np.sqrt(row_variance * windows.variance_factor)
        return self._judge(signals, signals.means, z, row_variance)


class _Surprise(_MeanShift):
    """Watches the new rows' mean `surprise`. One row's is about exponential, so a mean's cube root is about normal."""

    kind = "concept"
    level = 2e-6
    only_rises = True

    def update(self, signals: Signals) -> list[Detection]:
        if signals.surprises is None:
            return []
        surprises = signals.surprises[:, None]
        windows = self._windows(signals, surprises)
        usual = np.maximum(windows.earlier_mean, 1)
        z = 3 * (np.cbrt(windows.recent_mean / usual) - 1) / np.sqrt(windows.variance_factor)
        return self._judge(signals, surprises, z, usual**2)


class _RelativeRise(_WindowTest):
    """Finds a client's number that rises against the others'. The model changes for all, so their median is taken out.

    Its noise is estimated from its own steps from round to round, before the window. One wild row can lift a
    round's mean by any amount, so a rise counts only if each of the last two rounds shows it.
    """

    kind = "concept"
    memory = 20
    tolerance = np.inf  # the relative rise of the median client that is still put down to the model
    without_quorum: str  # the warning that there are too few clients to compare

    def __init__(self) -> None:
        super().__init__()
        self._rounds_without_quorum = 0

    def _check_quorum(self, clients: int) -> None:
        """Warn once if too few clients report for as many rounds as a first judgement takes."""
        self._rounds_without_quorum += 1
        if clients >= _QUORUM:
            self._rounds_without_quorum = 0
        if self._rounds_without_quorum == MIN_BASELINE + 1:
            warnings.warn(self.without_quorum, DataWarning, stacklevel=2)

    def _signal(self, signals: Signals) -> np.ndarray | None:
        raise NotImplementedError

    def _row_variance(self, positions: list[int]) -> tuple[np.ndarray, np.ndarray]:
        """Estimate the variance of one row's value for each window and client, and give its degrees of freedom."""
        values = self._history.values[..., :1]
        factors = _step_variance_factors(self._history.rows[:, :, None])
        steps = np.where(np.isfinite(factors), values[:-1] - values[1:], np.nan)
        common_steps, _ = _median(steps)
        squares = (steps - np.nan_to_num(common_steps)) ** 2 / factors
        sums = _sums_before_windows(np.nan_to_num(squares))
        counts = _sums_before_windows(np.isfinite(squares))
        total_count = counts.sum(axis=1, keepdims=True)
        pooled_variance = sums.sum(axis=1, keepdims=True) / np.maximum(total_count, 1)
        client_variance = sums / np.maximum(counts, 1)
        degrees_of_freedom = np.maximum(total_count * 2 / 3, 1)  # successive steps overlap, so each counts for less
        return np.maximum(pooled_variance, client_variance[:, positions]) + 1e-12, degrees_of_freedom

    def _has_risen_twice(self, positions: list[int], windows: Windows, row_variance: np.ndarray) -> np.ndarray:
        """Find the clients for which each of the last two rounds lies clearly above the rounds before them."""
        two_rounds = 1  # the position of that window
        rises = (self._history.values[:2, positions] - windows.earlier_mean[two_rounds]).max(axis=2, keepdims=True)
        rows = self._history.rows[:2, positions, None]
        return (rises * np.sqrt(rows / row_variance[two_rounds]) > _CLEAR_RISE).all(axis=0)

    def update(self, signals: Signals) -> list[Detection]:
        self._check_quorum(len(signals.clients))
        signal = self._signal(signals)
        if signal is None:
            return []
        # Clients' baselines cover different rounds, so the round's median is taken out before they are compared.
        centred = signal - np.median(signal)
        positions = self._history.add(signals, np.column_stack([signal, centred]))
        windows = self._history.windows(positions)
        row_variance, degrees_of_freedom = self._row_variance(positions)
        is_confirmed = self._has_risen_twice(positions, windows, row_variance)
        standard_error = np.sqrt(row_variance * windows.variance_factor)

        change, centred_change = np.split(windows.change, 2, axis=2)
        beyond_tolerance = change - self.tolerance * np.maximum(abs(windows.earlier_mean[..., :1]), 1e-12)
        median_change, judged_clients = _median(centred_change)
        beyond_others = (centred_change - median_change) * (change > 0)
        rise = np.where(judged_clients >= _QUORUM, beyond_others, beyond_tolerance)
        client_t = np.where(is_confirmed, rise / standard_error, 0)

        median_t, _ = _median(np.maximum(beyond_tolerance / standard_error, -1e6) * is_confirmed)
        common_t = median_t * np.sqrt(judged_clients / _MEDIAN_VARIANCE)
        client_z = _t_to_z(client_t, degrees_of_freedom)
        return self._detections(signals.clients, client_z, _t_to_z(common_t, degrees_of_freedom), tests=1)


class _MeanLoss(_RelativeRise):
    """Watches the square root of the mean loss, since a higher loss is also a noisier one."""

    level = 6e-9
    tolerance = 0.05
    without_quorum = (
        f"With fewer than {_QUORUM} clients, the detector 'loss' cannot judge a mean loss that is noisy or still "
        "falling, and can miss even one that doubles. Pass surprises too, from fb.surprise."
    )
    # Without others to compare with, a rise must also exceed the tolerance, and its noise is estimated from few steps.
    # Both already guard against false alarms, and `level` on top of them would hide a doubled loss.
    _LEVEL_WITHOUT_QUORUM = 2e-5

    def _level(self, clients: int) -> float:
        if clients < _QUORUM:
            return self._LEVEL_WITHOUT_QUORUM
        return super()._level(clients)

    def _signal(self, signals: Signals) -> np.ndarray | None:
        return None if signals.losses is None else np.sqrt(signals.losses)


class Loss:
    """Watches the loss on new rows: by rank if the clients report `surprises`, and else by its mean."""

    name = "loss"

    def __init__(self) -> None:
        self._by_rank = _Surprise()
        self._by_mean = _MeanLoss()

    def update(self, signals: Signals) -> list[Detection]:
        if signals.surprises is None and signals.losses is not None:
            return self._by_mean.update(signals)
        return self._by_rank.update(signals)

    def forget(self, client: Hashable | None) -> None:
        self._by_rank.forget(client)
        self._by_mean.forget(client)


class Contribution(_RelativeRise):
    """Watches for a fall in what the client's update does for the others. It has long tails, hence the level."""

    name = "contribution"
    level = 1e-16
    without_quorum = (
        f"The detector 'contribution' compares clients with each other, so it cannot judge fewer than {_QUORUM}, and "
        "raises no alarm. Use 'loss' instead."
    )

    def _signal(self, signals: Signals) -> np.ndarray | None:
        return None if signals.contributions is None else -signals.contributions


class _RiverBaseline:
    """Runs one of river's detectors on each client's loss."""

    name: str

    def __init__(self) -> None:
        self._by_client: dict[Hashable, Any] = {}

    def _has_risen(self, client: Hashable, loss: float) -> bool:
        raise NotImplementedError

    def update(self, signals: Signals) -> list[Detection]:
        if signals.losses is None:
            return []
        losses = zip(signals.clients, signals.losses.tolist(), strict=True)
        return [Detection(client, "concept", np.nan) for client, loss in losses if self._has_risen(client, loss)]

    def forget(self, client: Hashable | None) -> None:
        if client is None:
            self._by_client.clear()
        else:
            self._by_client.pop(client, None)


class Adwin(_RiverBaseline):
    name = "adwin"
    _SCALE = 1000  # its bound is made for single rows from 0 to 1, and a mean of hundreds varies far less

    def _has_risen(self, client: Hashable, loss: float) -> bool:
        from river.drift import ADWIN

        if client not in self._by_client:
            self._by_client[client] = ADWIN(delta=0.05, clock=1, min_window_length=2, grace_period=5)
        detector = self._by_client[client]
        before = detector.estimation
        detector.update(self._SCALE * loss)
        return bool(detector.drift_detected and detector.estimation > before)


class PageHinkley(_RiverBaseline):
    name = "page-hinkley"

    def _has_risen(self, client: Hashable, loss: float) -> bool:
        from river.drift import PageHinkley as Test

        if client not in self._by_client:
            self._by_client[client] = Test(min_instances=5, delta=0.02, threshold=0.2, mode="up")
        self._by_client[client].update(loss)
        return bool(self._by_client[client].drift_detected)


DETECTORS: dict[str, Callable[[], Detector]] = {
    kind.name: kind for kind in (ClassMix, FeatureMeans, Loss, Contribution, Adwin, PageHinkley)
}
DEFAULT = ("classes", "features", "loss")
