"""Rules that withstand `f` faulty clients. An update that is not finite ranks as the most extreme."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from scipy.spatial.distance import pdist, squareform

from fbhelpers.errors import InputError, between, counted, whole
from fbhelpers.training.fusion.interface import Fusion, Updates


def _lowest(scores: np.ndarray, count: int) -> np.ndarray:
    """Flag the `count` lowest scores. NaN sorts last, and of equal scores the first wins."""
    return np.argsort(np.argsort(scores, kind="stable")) < count


def _trimmed_mean(updates: Updates, trim: int) -> np.ndarray:
    """Average each coordinate without its `trim` lowest and highest values. Equal values share their ranks."""
    values = np.nan_to_num(updates.vectors, nan=np.inf, posinf=np.inf, neginf=-np.inf)
    ordered = np.sort(values, axis=0)
    kept = len(updates) - 2 * trim
    low = ordered[trim]
    high = ordered[-1 - trim]
    weights = ((low < values) & (values < high)).astype(float)
    for end in (low, high):
        at_end = values == end
        weights = np.where(at_end, (ordered[trim : trim + kept] == end).sum(axis=0) / at_end.sum(axis=0), weights)
    return updates.mean(weights)


@dataclass(frozen=True)
class Median(Fusion):
    """Yin et al., 2018: the median of each coordinate."""

    def fuse(self, updates: Updates) -> np.ndarray:
        return _trimmed_mean(updates, (len(updates) - 1) // 2)


@dataclass(frozen=True)
class ByzantineTolerant(Fusion):
    """The base of rules that tolerate `f` faulty clients.

    By default `f` is a fifth of the round's clients. In a round with too few clients, it is the most that they allow.
    """

    # The rule needs at least _clients_per_fault × f + _base_clients clients.
    _clients_per_fault: ClassVar[int]
    _base_clients: ClassVar[int]
    f: int | None = None

    def __post_init__(self) -> None:
        if self.f is not None:
            whole("f", self.f, 0)

    def _clients_needed(self, faults: int) -> int:
        return self._clients_per_fault * faults + self._base_clients

    def _most_faults(self, clients: int) -> int:
        return (clients - self._base_clients) // self._clients_per_fault

    def _faults(self, clients: int) -> int:
        wanted = clients // 5 if self.f is None else self.f
        return max(0, min(wanted, self._most_faults(clients)))

    def for_faults(self, faulty: int, clients: int) -> int | None:
        """Return the `f` to give, if that would tolerate more of these faulty clients than the default does."""
        wanted = min(faulty, self._most_faults(clients))
        return wanted if self.f is None and wanted > self._faults(clients) else None

    def caution(self, clients: int) -> str:
        if self.f is not None or self._faults(clients):
            return ""
        remedy = "Give f=1." if self._most_faults(clients) > 0 else f"f=1 takes {self._clients_needed(1)} clients."
        return f"With {counted(clients, 'client')}, {type(self).__name__} has f = 0, and allows for no fault. {remedy}"

    def check(self, clients: int) -> None:
        faults = self.f or 0
        most = self._most_faults(clients)
        if faults > most:
            remedy = f"Use f={most} or less" if most >= 0 else "Use another rule"
            raise InputError(
                f"{type(self).__name__} with f={faults} needs {self._clients_needed(faults)} clients or more, and "
                f"there are {counted(clients, 'client')} with training rows. {remedy}, or more clients."
            )


@dataclass(frozen=True)
class TrimmedMean(ByzantineTolerant):
    """Yin et al., 2018: the mean of each coordinate without its f lowest and f highest values."""

    _clients_per_fault = 2
    _base_clients = 1

    def fuse(self, updates: Updates) -> np.ndarray:
        return _trimmed_mean(updates, self._faults(len(updates)))


@dataclass(frozen=True)
class Krum(ByzantineTolerant):
    """Blanchard et al., 2017: the update with the least summed squared distance to its n − f − 2 nearest."""

    _clients_per_fault = 2
    _base_clients = 3

    def _kept(self, clients: int) -> int:
        return 1

    def fuse(self, updates: Updates) -> np.ndarray:
        clients = len(updates)
        if clients < 3:  # there is no majority to tell an outlier by
            return updates.mean()
        distances = np.sort(squareform(pdist(updates.vectors, "sqeuclidean")), axis=1)
        scores = distances[:, 1 : clients - self._faults(clients) - 1].sum(axis=1)
        return updates.mean(updates.weights * _lowest(scores, self._kept(clients)))


@dataclass(frozen=True)
class MultiKrum(Krum):
    """The mean of the n − f updates with the lowest Krum scores."""

    def _kept(self, clients: int) -> int:
        return clients - self._faults(clients)


@dataclass(frozen=True)
class Zeno(ByzantineTolerant):
    """Xie et al., 2019: the server keeps the n − f updates u of highest L(w) − L(w + u) − ρ‖u‖² on its own rows."""

    _clients_per_fault = 1
    _base_clients = 1
    rho: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        between("rho", self.rho, 0)

    def fuse(self, updates: Updates) -> np.ndarray:
        after = np.array([updates.server_loss(updates.model + vector) for vector in updates.vectors])
        costs = after + self.rho * np.square(updates.vectors, dtype=float).sum(axis=1)  # L(w) is the same for all
        return updates.mean(updates.weights * _lowest(costs, len(updates) - self._faults(len(updates))))
