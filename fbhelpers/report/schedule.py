"""Which chapters of a run go side by side, and how long is left."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from joblib import cpu_count

from fbhelpers.data.table import Table
from fbhelpers.running.progress import roughly

_SIDE_BY_SIDE = 2  # while one draws its figures, the other trains
_LONG = 60  # seconds


@dataclass(frozen=True)
class Needs:
    """A chapter's table, by its `request`, and its `jobs`.

    `seconds` is what it is expected to take on one core with an empty store, and 0 for a chapter of the user's own.
    """

    tables: Mapping[str, Table] = field(default_factory=dict)
    seconds: float = 0.0
    jobs: int | None = None


class Schedule:
    """Chapters start in order. The user's own may read what earlier ones wrote, so with any, one runs at a time."""

    def __init__(self, needs: Mapping[Path, Needs]) -> None:
        self.needs = needs
        self._cores = min((one.jobs or cpu_count() for one in needs.values()), default=1)
        known = all(one.seconds for one in needs.values())
        self._width = min(self._cores, _SIDE_BY_SIDE) if known else 1
        self._order = list(needs)
        self._started: dict[Path, float] = {}
        self._took: dict[Path, float] = {}

    def start(self) -> list[Path]:
        """The chapters that can start now."""
        starting = self._order[len(self._started) : len(self._took) + self._width]
        self._started |= dict.fromkeys(starting, time.monotonic())
        return starting

    def finish(self, chapter: Path) -> float:
        self._took[chapter] = time.monotonic() - self._started[chapter]
        return self._took[chapter]

    def seconds_left(self) -> float:
        """At the pace of the chapters that have finished, which shows the machine's speed and what the store holds."""
        expected = sum(self.needs[chapter].seconds for chapter in self._took)
        pace = sum(self._took.values()) / expected if expected else self._width / self._cores
        now = time.monotonic()
        left = (
            max(pace * self.needs[chapter].seconds - (now - self._started.get(chapter, now)), 0)
            for chapter in self._order
            if chapter not in self._took
        )
        return sum(left) / self._width

    def outlook(self) -> str:
        """Empty before a short run."""
        if (seconds := self.seconds_left()) < _LONG:
            return ""
        return f"This should take {roughly(seconds)}, less what the store holds. You can stop, and go on later."

    def position(self, chapter: Path) -> str:
        left = f", {roughly(seconds)} left in all" if (seconds := self.seconds_left()) else ""
        return f"{self._order.index(chapter) + 1} of {len(self._order)}{left}"
