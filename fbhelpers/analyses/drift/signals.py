"""What clients report in a round, and the recent past of one such signal."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

WINDOWS = np.array([1, 2, 3, 5, 8])  # the last so many rounds are each compared with the rounds before them
MIN_BASELINE = 3  # rounds in which a client must have reported before it can be judged
MIN_ROWS = 8  # in a window, and before it: the mean of fewer is far from normal, and one odd row can set it


@dataclass(frozen=True)
class Signals:
    """One round. The arrays have a row for each client that has new rows; None is a signal that was not reported.

    Attributes:
        clients: Their names.
        counts: New rows per class.
        losses: The global model's mean loss on the new rows, before it trains on them.
        means, variances: Of each input over the new rows, on a scale of about 1.
        contributions: How much higher a loss the round's new model would have without the client's update.
        surprises: The new rows' mean `fb.surprise`, against the client's earlier rows under the same model.
    """

    clients: tuple[Hashable, ...]
    counts: np.ndarray
    losses: np.ndarray | None = None
    means: np.ndarray | None = None
    variances: np.ndarray | None = None
    contributions: np.ndarray | None = None
    surprises: np.ndarray | None = None

    @property
    def rows(self) -> np.ndarray:
        return self.counts.sum(axis=1)


class History:
    """The last `length` rounds of a signal, newest first: `rows` [round, client] and `values` [round, client, part].

    A client that did not report in a round has no rows in it.
    """

    def __init__(self, length: int) -> None:
        self._places: dict[Hashable, int] = {}
        self.rows = np.zeros((length, 0))
        self.values = np.zeros((length, 0, 0))

    def add(self, clients: tuple[Hashable, ...], rows: np.ndarray, values: np.ndarray) -> list[int]:
        """Record a round. Returns where these clients are kept."""
        places = [self._places.setdefault(client, len(self._places)) for client in clients]
        if new := len(self._places) - self.rows.shape[1]:
            self.rows = np.pad(self.rows, ((0, 0), (0, new)))
            self.values = np.pad(self.values, ((0, 0), (0, new), (0, values.shape[1] - self.values.shape[2])))
        self.rows[1:] = self.rows[:-1]
        self.values[1:] = self.values[:-1]
        self.rows[0] = 0
        self.values[0] = 0
        self.rows[0, places] = rows
        self.values[0, places] = values
        return places

    def forget(self, client: Hashable | None) -> None:
        """Start this client, or with None all, on a new baseline."""
        if client is None or client in self._places:
            self.rows[:, slice(None) if client is None else self._places[client]] = 0

    def split(self, places: list[int]) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """For each window and client: the rows and mean values in the window, and those before it.

        Where either is too short, the baseline's rows are NaN.
        """
        rows = self.rows[:, places, None]
        counts, rounds = (part.cumsum(axis=0) for part in (rows, rows > 0))
        weighted = rows * self.values[:, places]
        sums = weighted[: WINDOWS[-1]].cumsum(axis=0)[WINDOWS - 1]
        recent = counts[WINDOWS - 1]
        enough = (rounds[-1] - rounds[WINDOWS - 1] >= MIN_BASELINE) & (
            np.minimum(recent, counts[-1] - recent) >= MIN_ROWS
        )
        earlier = np.where(enough, counts[-1] - recent, np.nan)
        return recent, sums / recent, earlier, (weighted.sum(axis=0) - sums) / earlier
