"""Rows arriving round by round: simulated with drift at known rounds, or cut from a table by time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import Encoder, as_numbers
from fbhelpers.data.federation import TEST, TRAIN, Client, federate
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table, with_columns
from fbhelpers.errors import InputError, finite, one_of, whole
from fbhelpers.streams import stream

Arrivals = dict[Client, Rows]  # one round's new rows, for the clients that have any
KINDS = ("label", "feature", "concept")
SHAPES = ("sudden", "incremental", "recurring")
SCOPES = ("one", "some", "all")
CLIENTS = 10
ROWS_PER_ROUND = 200
_POOL_ROWS = 20_000
_TEST_ROWS = 4_000
_TRIMMED = 0.005  # of the first round's values, at each end
_RAMP = 15  # rounds over which an incremental drift grows
_PERIOD = 10  # rounds after which a recurring one switches
_LIKENESS = 200  # clients' class mixes are Dirichlet with this concentration: a share of 25% varies by 3 points
_LATE = 0.3  # the chance of joining late
_EARLY = 0.3  # of leaving early
_SKIPS = 0.1  # of skipping a round


@dataclass(frozen=True)
class Drift:
    """A change that starts in round `onset`, in the first client, the first three, or all.

    At its full `size`, "label" multiplies the positive class's share by 1 + size; "feature" favours rows with a high
    value of one input, by about `size` standard deviations, and keeps their labels; "concept" gives that share of the
    rows another label.
    """

    kind: str = "none"
    size: float = 0.0
    shape: str = "sudden"
    scope: str = "one"
    onset: int = 31

    def __post_init__(self) -> None:
        one_of("kind of drift", self.kind, ("none", *KINDS))
        one_of("shape of drift", self.shape, SHAPES)
        one_of("scope of drift", self.scope, SCOPES)
        whole("onset", self.onset, 1)
        if finite("size", self.size) < 0 or (self.kind == "concept" and self.size > 1):
            raise InputError(
                f"The size of a {self.kind} drift cannot be {self.size}. It is 0 or more, and a share at most 1."
            )

    @property
    def clients(self) -> range:
        return range(0 if self.kind == "none" else {"one": 1, "some": 3, "all": CLIENTS}[self.scope])

    def at(self, round_: int) -> float:
        age = round_ - self.onset
        if age < 0 or (self.shape == "recurring" and age // _PERIOD % 2):
            return 0.0
        return self.size * (min(1.0, (age + 1) / _RAMP) if self.shape == "incremental" else 1.0)


@dataclass(frozen=True, eq=False)
class Simulator:
    """Draws new rows, with replacement, from a table's training rows. They stand for new people."""

    table: Table
    pool: Rows
    test: Rows
    tilt: np.ndarray
    rows: int = ROWS_PER_ROUND  # that a client gets in a round, on average

    @classmethod
    def of(cls, table: Table, rows: int = ROWS_PER_ROUND) -> "Simulator":
        table = without_dates(table)
        federation = federate(table, "iid", 1)
        rng = stream(0, "drift pool")
        training = federation.rows(TRAIN, 0)
        pool = training.take(rng.permutation(len(training.classes))[:_POOL_ROWS])
        test = federation.rows(TEST)
        test = test.take(rng.permutation(len(test.classes))[:_TEST_ROWS])
        column = pool.features[:, np.argmax(pool.features.std(axis=0).round(1))].astype(float)
        tilt = ((column - column.mean()) / max(column.std(), 1e-9)).clip(-3, 3)
        return cls(table, pool, test, tilt, whole("rows", rows, 1))

    def _odds(self, mix: np.ndarray, kind: str, size: float) -> np.ndarray:
        """The cumulated chance of each row of the pool."""
        if kind == "label":
            at = self.table.positive_code
            share = min(mix[at] * (1 + size), 0.99)
            mix = np.where(np.arange(len(mix)) == at, share, mix * (1 - share) / (1 - mix[at]))
        weights = (mix / np.maximum(np.bincount(self.pool.classes, minlength=len(mix)), 1))[self.pool.classes]
        odds = np.cumsum(weights * np.exp(size * self.tilt) if kind == "feature" else weights)
        return odds / odds[-1]

    def _relabelled(self, rows: Rows, share: float, rng: np.random.Generator) -> Rows:
        count = len(rows.classes)
        classes = len(self.table.classes.names)
        return rows._replace(
            classes=(rows.classes + (rng.random(count) < share) * rng.integers(1, classes, count)) % classes
        )

    def _client(self, client: int, drift: Drift, rounds: int, seed: int) -> Iterator[Rows | None]:
        rng = stream(seed, "arrivals", client)
        drifts = client in drift.clients
        shares = np.bincount(self.pool.classes, minlength=len(self.table.classes.names)) / len(self.pool.classes)
        mix = rng.dirichlet(_LIKENESS * shares + 1e-3)
        numbers = np.arange(1, rounds + 1)
        joins, leaves = np.where(rng.random(2) < (_LATE, _EARLY), rng.integers((2, 50), (50, 100)), (1, rounds))
        # A client that drifts is always there: it needs a past to differ from, and the onset must be when it shows.
        present = drifts | ((joins <= numbers) & (numbers <= leaves) & (rng.random(rounds) >= _SKIPS))
        odds: dict[float, np.ndarray] = {}
        for number, is_present in zip(numbers.tolist(), present, strict=True):
            size = drift.at(number) if drifts else 0.0
            flipped = size if drift.kind == "concept" else 0.0
            if (key := size - flipped) not in odds:
                odds[key] = self._odds(mix, drift.kind, key)
            rows = self.pool.take(np.searchsorted(odds[key], rng.random(rng.poisson(self.rows))))
            yield self._relabelled(rows, flipped, rng) if is_present and len(rows.classes) else None

    def test_rows(self, drift: Drift, seed: int) -> Rows:
        """Held-out rows as most clients now see them: relabelled if a concept drift has reached all."""
        share = drift.size if drift.kind == "concept" and drift.scope == "all" else 0.0
        return self._relabelled(self.test, share, stream(seed, "drifted test rows"))

    def arrivals(self, drift: Drift, rounds: int, seed: int) -> Iterator[Arrivals]:
        for each in zip(*(self._client(client, drift, rounds, seed) for client in range(CLIENTS)), strict=True):
            yield {client: rows for client, rows in enumerate(each) if rows is not None}


def rounds_by_time(table: Table, rounds: int, in_row_order: bool) -> np.ndarray:
    """Each row's round, from 1, in about equally full rounds. Ties share a round. A row without a time gets 0."""
    if table.time is None and not in_row_order:
        raise InputError(
            f"{table.name} has no time column. Name one with time, or set in_row_order to True if the rows are in the "
            "order in which they came."
        )
    times = np.arange(len(table), dtype=float) if table.time is None else as_numbers(table.frame[table.time])
    known = np.sort(times[~np.isnan(times)])
    if known[0] == known[-1]:
        raise InputError(f"Every row has the same time in {table.time!r}, so there are no rounds to compare.")
    rounds = whole("rounds", rounds, 2, len(known))
    return np.where(np.isnan(times), 0, np.searchsorted(known, times) * rounds // len(known) + 1)


def without_dates(table: Table) -> Table:
    """A date always drifts, so it is neither watched nor learned from."""
    if not (inputs := tuple(column for column in table.inputs if column.kind != "date")):
        raise InputError(f"{table.name} has no inputs but dates, which always drift.")
    return replace(table, inputs=inputs)


def _trimmed(table: Table, rows: np.ndarray) -> pd.DataFrame:
    """These rows, with each number's outermost values pulled in: one mistyped reading would set its scale."""
    frame = table.frame.iloc[rows]
    numbers = frame[[column.name for column in table.inputs if column.kind == "number"]].astype(float)
    low = numbers.quantile(_TRIMMED, interpolation="higher")
    high = numbers.quantile(1 - _TRIMMED, interpolation="lower")
    return with_columns(frame, {name: values.clip(low[name], high[name]) for name, values in numbers.items()})


def table_arrivals(table: Table, numbers: np.ndarray, rounds: int) -> Iterator[Arrivals]:
    """The encoder is fitted on the first round alone, so nothing of the future reaches an earlier round."""
    first = _trimmed(table, np.flatnonzero(numbers == 1))
    encoder = Encoder.fit(table.inputs, first, np.arange(len(first)))
    everything = Rows(encoder.transform(table.frame), table.classes.codes, table.groups.codes)
    members = pd.Series(numbers).groupby([numbers, table.owners.codes]).indices
    for number in range(1, rounds + 1):
        present = ((name, members.get((number, code))) for code, name in enumerate(table.owners.names))
        yield {name: everything.take(rows) for name, rows in present if rows is not None}
