"""What clients report in a round, and the recent past of one such signal."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

WINDOWS = np.array([1, 2, 3, 5, 8])  # the last so many rounds are each compared with the rounds before them
MIN_BASELINE = 3  # rounds in which a client must have reported before it can be judged
MIN_ROWS = 8  # in a window, and before it: the mean of fewer is far from normal, and one odd row can set it


@dataclass(frozen=True)
class Signals:
    """One round. The arrays have a row for each client that has new rows; None is a signal that was not reported.

    In a table with `person`, a person's new rows at a client are averaged, and count as one row in every signal.

    Attributes:
        clients: Their names.
        counts: New rows per class.
        losses: The global model's mean loss on the new rows, before it trains on them.
        means, variances: Of each input over the new rows, on a scale of about 1.
        contributions: How much higher a loss the round's new model would have without the client's update.
        surprises: The new rows' mean `fb.surprise`, against the client's earlier rows under the same model.
        people: The numbers of each client's people in this round, if a person can have several rows.
    """

    clients: tuple[Hashable, ...]
    counts: np.ndarray
    losses: np.ndarray | None = None
    means: np.ndarray | None = None
    variances: np.ndarray | None = None
    contributions: np.ndarray | None = None
    surprises: np.ndarray | None = None
    people: tuple[np.ndarray, ...] | None = None

    @property
    def rows(self) -> np.ndarray:
        """Each client's number of new rows."""
        return self.counts.sum(axis=1)


class Windows(NamedTuple):
    """Each window's rows and mean values, and those of the rounds before it, as [window, client, part].

    The rows are counted as the number of independent rows that they are worth. Where either side is too short to be
    judged, the earlier rows and mean are NaN.
    """

    recent_rows: np.ndarray
    recent_mean: np.ndarray
    earlier_rows: np.ndarray
    earlier_mean: np.ndarray

    @property
    def change(self) -> np.ndarray:
        return self.recent_mean - self.earlier_mean

    @property
    def pooled_mean(self) -> np.ndarray:
        total = self.recent_rows * self.recent_mean + self.earlier_rows * self.earlier_mean
        return total / (self.recent_rows + self.earlier_rows)

    @property
    def variance_factor(self) -> np.ndarray:
        """The variance of `change`, as a multiple of one row's."""
        return 1 / self.recent_rows + 1 / self.earlier_rows


class History:
    """The last `length` rounds of a signal, newest first: `rows` [round, client] and `values` [round, client, part].

    A client that did not report in a round has no rows in it.
    """

    def __init__(self, length: int) -> None:
        self._positions: dict[Hashable, int] = {}
        self.rows = np.zeros((length, 0))
        self.values = np.zeros((length, 0, 0))
        self._people: deque[np.ndarray] = deque(maxlen=length)  # each round's clients' positions, over their people

    def add(self, signals: Signals, values: np.ndarray) -> list[int]:
        """Record a round's values, and return its clients' positions in the arrays."""
        positions = [self._positions.setdefault(client, len(self._positions)) for client in signals.clients]
        new_clients = len(self._positions) - self.rows.shape[1]
        if new_clients:
            new_parts = values.shape[1] - self.values.shape[2]
            self.rows = np.pad(self.rows, ((0, 0), (0, new_clients)))
            self.values = np.pad(self.values, ((0, 0), (0, new_clients), (0, new_parts)))
        self.rows[1:] = self.rows[:-1]
        self.values[1:] = self.values[:-1]
        self.rows[0] = 0
        self.values[0] = 0
        self.rows[0, positions] = signals.rows
        self.values[0, positions] = values
        if signals.people is not None:
            owners = np.repeat(positions, [len(people) for people in signals.people])
            self._people.appendleft(np.stack([owners, np.concatenate(signals.people)]))
        return positions

    def forget(self, client: Hashable | None) -> None:
        """Start this client, or with None all, on a new baseline."""
        if client is None:
            self.rows[:] = 0
        elif client in self._positions:
            self.rows[:, self._positions[client]] = 0

    def _design_effects(self) -> np.ndarray:
        """Bound how many times the variance of independent rows each mean has, as [side, window, client, 1].

        The bound is Kish's design effect when a person's rows are exact copies: the mean, over a client's rows, of
        the number of rows that their person has on that side. Rows at other clients count too, since the test of
        the whole federation takes the clients to be independent.
        """
        clients = self.rows.shape[1]
        effects = np.ones((2, len(WINDOWS), clients, 1))
        if not self._people:
            return effects
        ages = np.repeat(range(len(self._people)), [pairs.shape[1] for pairs in self._people])
        owners, people = np.hstack(self._people)
        is_remembered = self.rows[ages, owners] > 0
        ages, owners, people = ages[is_remembered], owners[is_remembered], people[is_remembered]
        for window, start in enumerate(np.searchsorted(ages, WINDOWS)):
            for side, part in enumerate((slice(start), slice(start, None))):
                repeats = np.bincount(people[part])[people[part]]
                rows = np.bincount(owners[part], minlength=clients)
                effects[side, window, :, 0] = np.bincount(owners[part], repeats, clients) / np.maximum(rows, 1)
        return np.maximum(effects, 1)

    def windows(self, positions: list[int]) -> Windows:
        """Split the history of the clients at these positions at the start of each window."""
        rows = self.rows[:, positions, None]
        cumulative_rows = rows.cumsum(axis=0)
        cumulative_rounds = (rows > 0).cumsum(axis=0)
        recent_rows = cumulative_rows[WINDOWS - 1]
        earlier_rows = cumulative_rows[-1] - recent_rows
        earlier_rounds = cumulative_rounds[-1] - cumulative_rounds[WINDOWS - 1]
        recent_effect, earlier_effect = self._design_effects()[:, :, positions]
        fewer_rows = np.minimum(recent_rows / recent_effect, earlier_rows / earlier_effect)
        can_be_judged = (earlier_rounds >= MIN_BASELINE) & (fewer_rows >= MIN_ROWS)
        earlier_rows = np.where(can_be_judged, earlier_rows, np.nan)
        sums = rows * self.values[:, positions]
        recent_sums = sums[: WINDOWS[-1]].cumsum(axis=0)[WINDOWS - 1]
        earlier_sums = sums.sum(axis=0) - recent_sums
        return Windows(
            recent_rows=recent_rows / recent_effect,
            recent_mean=recent_sums / recent_rows,
            earlier_rows=earlier_rows / earlier_effect,
            earlier_mean=earlier_sums / earlier_rows,
        )
