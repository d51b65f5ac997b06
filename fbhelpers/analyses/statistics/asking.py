"""An analysis's questions: sums of rows by cell, in which one person has a bounded weight."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import INSIDE, UNIT, Question
from fbhelpers.analyses.release.site import Asking, ask
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.columns import Factor
from fbhelpers.data.people import GRAIN

SMALLEST_CELL = 3  # people, in exact results
CLEAR = 3.0  # standard deviations of noise by which a count must stand out to be believed
_PEOPLE_SHARE = 0.03
_SIZES = np.array([1, 2, 3, 4, 5, 6, 8, 12, 16, 24, 32, 64, 128, 256, 1024])


class Tabulation(Protocol):
    """A table in which a row adds to one cell at most. Its `str` says what it holds, for a site's log."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def norm(self) -> float:
        """The largest Euclidean norm of what one row adds."""

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        """Return each row's cell, or −1 for none, and any values that a cell sums after its count of rows."""


@dataclass(frozen=True)
class Grouped:
    """A tabulation for each level of `by`. Without that, there is one group of all rows."""

    table: Tabulation
    by: Factor | None

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.by.labels) if self.by else 1, *self.table.shape

    @property
    def norm(self) -> float:
        return self.table.norm

    def __str__(self) -> str:
        return f"{self.table}, by {self.by.name}" if self.by else str(self.table)

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        cells, values = self.table.entries(frame)
        groups = self.by.codes(frame) if self.by else np.zeros(len(frame), int)
        cells_in_a_group = math.prod(self.table.shape) // (1 + len(values))
        return np.where((cells < 0) | (groups < 0), -1, groups * cells_in_a_group + cells), values


@dataclass(frozen=True)
class Levels:
    """The count of each combination of these factors' levels. Each has a last one for missing values."""

    factors: tuple[Factor, ...]
    norm = 1.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.labels) + 1 for factor in self.factors) or (1,)

    def __str__(self) -> str:
        return f"counts of {' with '.join(factor.name for factor in self.factors) or 'rows'}"

    def entries(self, frame: pd.DataFrame) -> tuple[np.ndarray, Sequence[np.ndarray]]:
        codes = [factor.codes(frame) for factor in self.factors] or [np.zeros(len(frame), int)]
        return np.ravel_multi_index(codes, self.shape, mode="wrap"), ()


def _row_weight(rows: np.ndarray | int) -> np.ndarray:
    return np.floor(1 / rows / GRAIN) * GRAIN


@dataclass(frozen=True)
class Tables:
    """Ask for several tabulations. Each row weighs 1 / `most_rows`, or less if its person has more rows than that.

    Exact sums have no `most_rows`, and each row weighs 1.
    """

    tables: tuple[Tabulation, ...]
    most_rows: int | None

    @property
    def sensitivity(self) -> float:
        return math.hypot(*(table.norm for table in self.tables))

    @property
    def size(self) -> int:
        return sum(math.prod(table.shape) for table in self.tables)

    def __str__(self) -> str:
        return "; ".join(map(str, self.tables))

    def answer(self, rows: OwnRows) -> np.ndarray:
        weights = np.ones(len(rows.frame))
        if self.most_rows:
            weights = np.minimum(rows.people.shares, _row_weight(self.most_rows))
        answers = []
        for table in self.tables:
            cells, values = table.entries(rows.frame)
            added = [weights * np.nan_to_num(value) for value in values]
            if self.most_rows:
                added = [np.trunc(value * (INSIDE / UNIT)) * UNIT for value in added]
            length = math.prod(table.shape) // (1 + len(added)) + 1
            answers.append(np.column_stack([np.bincount(cells + 1, one, length)[1:] for one in (weights, *added)]))
        return np.concatenate(answers, axis=None)


@dataclass(frozen=True)
class RowsPerPerson:
    """Ask how many people have each number of rows."""

    sensitivity = 1.0
    size = len(_SIZES)

    def __str__(self) -> str:
        return "counts of people by their number of rows"

    def answer(self, rows: OwnRows) -> np.ndarray:
        return np.bincount(np.searchsorted(_SIZES[:-1], rows.people.sizes), minlength=self.size).astype(float)


class Clustering(NamedTuple):
    """How many rows people have: the `most` but for a few, their `mean`, and the mean over rows, which is Kish's."""

    most: int = 1
    mean: float = 1.0
    design_effect: float = 1.0


@dataclass(frozen=True)
class Asker:
    """Asks one analysis's questions, each for a share of the `budget`, which is itself a share of the study's ρ."""

    study: Study
    fewest_people: int = SMALLEST_CELL
    budget: float = 1.0
    clustering: Clustering = field(default_factory=Clustering)

    @property
    def is_exact(self) -> bool:
        return self.study.is_exact

    @property
    def smallest_cell(self) -> int:
        """The fewest rows that are sure to be of `fewest_people`."""
        return (self.fewest_people - 1) * self.clustering.most + 1

    def part(self, share: float) -> "Asker":
        return replace(self, budget=self.budget * share)

    def ask(self, question: Question, share: float) -> Asking[tuple[np.ndarray, float]]:
        return ask(self.study, question, self.budget * share)

    def deviation(self, share: float) -> float:
        """Return the noise in the total of a question of sensitivity 1, before it is asked."""
        return math.sqrt(self.study.clients / (2 * self.budget * share * self.study.rho * self.study.honest))

    def count(self, tables: Sequence[Tabulation], share: float) -> Asking[tuple[list[np.ndarray], float]]:
        """Return each table's sums over rows, and the standard deviation of their noise."""
        most_rows = None if self.is_exact else self.clustering.most
        sums, deviation = yield from self.ask(Tables(tuple(tables), most_rows), share)
        weight = float(_row_weight(most_rows or 1))
        parts = np.split(sums / weight, np.cumsum([math.prod(table.shape) for table in tables])[:-1])
        return [part.reshape(table.shape) for part, table in zip(parts, tables, strict=True)], deviation / weight

    def knowing_people(self, share: float) -> Asking["Asker"]:
        """Spend a little of this share on how many rows people have. Return an asker that knows, for the rest of it."""
        if not self.study.person:
            return self.part(share)
        people, deviation = yield from self.ask(RowsPerPerson(), _PEOPLE_SHARE)
        people = np.where(people > CLEAR * deviation, people, 0) + (_SIZES == 1) * 1e-9
        rows = math.fsum(people * _SIZES)
        clustering = Clustering(
            int(_SIZES[people > 0].max()), rows / math.fsum(people), math.fsum(people * _SIZES**2) / rows
        )
        return replace(self.part(share - _PEOPLE_SHARE), clustering=clustering)
