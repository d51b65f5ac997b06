"""A simulated federation whose clients get new rows in every round, and drift from a known round on."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fbhelpers.analyses.drift.streams import Arrivals, without_dates
from fbhelpers.data.federation import TEST, TRAIN, check_table, federate
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, finite, one_of, whole
from fbhelpers.streams import stream

KINDS = ("label", "feature", "concept")
SHAPES = ("sudden", "incremental", "recurring")
AFFECTED = ("one", "some", "all")
USUAL_SIZES = {"label": 0.5, "feature": 0.5, "concept": 0.15}
CLIENTS = 10
ROWS_PER_ROUND = 200
_POOL_ROWS = 20_000
_TEST_ROWS = 4_000
_RAMP_ROUNDS = 15  # over which an incremental drift grows
_SWITCH_ROUNDS = 10  # after which a recurring drift switches on or off
_CONCENTRATION = 200  # of the Dirichlet that draws a client's class mix: a share of 25% varies by 3 points
_CHANCE_TO_JOIN_LATE = 0.3
_CHANCE_TO_LEAVE_EARLY = 0.3
_CHANCE_TO_SKIP_A_ROUND = 0.1


@dataclass(frozen=True)
class Drift:
    """A change in the rows that some clients get. `Drift("none")` is a quiet stream, in which every alarm is false.

    >>> fb.drift.Drift("label", 0.5, shape="incremental", affects="some")

    Attributes:
        kind: At full size, "label" multiplies the positive class's share by 1 + size. "feature" favours rows with a
            high value of one input, by about `size` standard deviations, and keeps their labels. "concept" gives that
            share of the rows another label.
        size: How large the change gets. `fb.drift.USUAL_SIZES` has a size for each kind.
        shape: "sudden"; "incremental", which grows over 15 rounds; or "recurring", which switches every 10. Or your own
            function from the rounds since the onset (0, 1, …) to the share of the full size, from 0 to 1.
        affects: The first client ("one"), the first three ("some"), or "all".
        change: Your own function, in place of the change that `kind` names. It takes a round's encoded inputs, their
            class numbers, the current size and a NumPy generator, and returns new inputs and class numbers. `kind`
            then says only which kind of alarm is the right one.
        onset: The first round of the change, counted from 1.
    """

    kind: str = "none"
    size: float = 0.0
    shape: str | Callable[[int], float] = "sudden"
    affects: str = "one"
    change: Callable[[np.ndarray, np.ndarray, float, np.random.Generator], Any] | None = None
    onset: int = 31

    def __post_init__(self) -> None:
        one_of("kind of drift", self.kind, ("none", *KINDS))
        one_of("value of affects", self.affects, AFFECTED)
        whole("onset", self.onset, 1)
        if not callable(self.shape):
            one_of("shape of drift", self.shape, SHAPES)
        if self.change is not None and (self.kind == "none" or not callable(self.change)):
            raise InputError("change must be a function, and needs a kind: 'label', 'feature' or 'concept'.")
        if finite("size", self.size) < 0 or (self.built_in_kind == "concept" and self.size > 1):
            raise InputError(
                f"The size of a {self.kind} drift cannot be {self.size}. It is 0 or more, and a share at most 1."
            )

    @property
    def built_in_kind(self) -> str:
        """The change that the simulator makes itself, which is "none" if `change` is given."""
        return self.kind if self.change is None else "none"

    @property
    def clients(self) -> range:
        """The numbers of the clients that drift."""
        if self.kind == "none":
            return range(0)
        return range({"one": 1, "some": 3, "all": CLIENTS}[self.affects])

    def size_at(self, round_: int) -> float:
        """Return the size of the change in this round."""
        age = round_ - self.onset
        if age < 0:
            return 0.0
        if callable(self.shape):
            share = finite("The result of shape", self.shape(age))
            if not 0 <= share <= 1:
                raise InputError(f"shape must return a share from 0 to 1, but gives {share:g} for {age}.")
            return self.size * share
        if self.shape == "incremental":
            return self.size * min(1.0, (age + 1) / _RAMP_ROUNDS)
        if self.shape == "recurring" and age // _SWITCH_ROUNDS % 2:
            return 0.0
        return self.size


class Simulator:
    """Ten clients that draw new rows, with replacement, from a table's training rows.

    Each client has its own mix of classes, near the table's. Some join late, leave early or skip rounds, but one that
    drifts is always there. Give a simulator to `fb.drift.watch` or `fb.drift.trials`.

    Args:
        table: From `fb.load`. Its dates and its own clients are ignored.
        rows: How many rows a client gets in a round, on average.
    """

    def __init__(self, table: Table, rows: int = ROWS_PER_ROUND) -> None:
        check_table(table)
        table.require_regression_fits("A simulated stream")
        self.table = without_dates(table)
        self.rows = whole("rows", rows, 1)
        federation = federate(self.table, "iid", 1)
        rng = stream(0, "drift pool")
        training = federation.rows(TRAIN, 0)
        test = federation.rows(TEST)
        self._pool = training.take(rng.permutation(len(training.targets))[:_POOL_ROWS])
        self._test = test.take(rng.permutation(len(test.targets))[:_TEST_ROWS])
        self._class_counts = np.bincount(self._pool.targets, minlength=len(table.classes.names))
        widest_input = np.argmax(self._pool.features.std(axis=0).round(1))
        values = self._pool.features[:, widest_input].astype(float)
        self._shifted_input = ((values - values.mean()) / max(values.std(), 1e-9)).clip(-3, 3)

    def __repr__(self) -> str:
        return f"<Simulator {self.table.name}: {CLIENTS} clients with about {self.rows:,} rows a round>"

    def arrivals(self, drift: Drift, rounds: int, seed: int) -> Iterator[Arrivals]:
        """Yield each round's new rows by client, with `features` and `targets`. A client without rows is absent."""
        client_streams = [self._client_stream(client, drift, rounds, seed) for client in range(CLIENTS)]
        for new_rows in zip(*client_streams, strict=True):
            yield {client: rows for client, rows in enumerate(new_rows) if rows is not None}

    def test_rows(self, drift: Drift, seed: int) -> Rows:
        """Return the held-out rows. A concept drift or your own change applies to them, if it affects all clients."""
        size = drift.size if drift.affects == "all" else 0.0
        return self._changed(self._test, drift, size, stream(seed, "drifted test rows"))

    def _client_stream(self, client: int, drift: Drift, rounds: int, seed: int) -> Iterator[Rows | None]:
        rng = stream(seed, "arrivals", client)
        class_mix = rng.dirichlet(_CONCENTRATION * (self._class_counts / len(self._pool.targets)) + 1e-3)
        # A client that drifts is always there: it needs a past to differ from, and the onset must be when it shows.
        is_drifting = client in drift.clients
        attendance = _attendance(rounds, rng) | is_drifting
        chances_by_size: dict[float, np.ndarray] = {}
        for round_, is_present in enumerate(attendance, 1):
            size = drift.size_at(round_) if is_drifting else 0.0
            if size not in chances_by_size:
                chances_by_size[size] = self._cumulative_chances(class_mix, drift.built_in_kind, size)
            draws = rng.random(rng.poisson(self.rows))
            rows = self._pool.take(np.searchsorted(chances_by_size[size], draws))
            if is_present and len(rows.targets):
                yield self._changed(rows, drift, size, rng)
            else:
                yield None

    def _cumulative_chances(self, class_mix: np.ndarray, kind: str, size: float) -> np.ndarray:
        """Return the cumulative chance to draw each row of the pool. Label and feature drift change it."""
        if kind == "label":
            positive = self.table.positive_code
            share = min(class_mix[positive] * (1 + size), 0.99)
            class_mix = class_mix * (1 - share) / (1 - class_mix[positive])
            class_mix[positive] = share
        weights = (class_mix / np.maximum(self._class_counts, 1))[self._pool.targets]
        if kind == "feature":
            weights = weights * np.exp(size * self._shifted_input)
        cumulative = np.cumsum(weights)
        return cumulative / cumulative[-1]

    def _changed(self, rows: Rows, drift: Drift, size: float, rng: np.random.Generator) -> Rows:
        """Apply a concept drift, or the user's own change, to rows that have been drawn.

        Every drift takes the same numbers from `rng`, so that streams of one seed differ by their drift alone.
        """
        count = len(rows.targets)
        class_count = len(self._class_counts)
        share = size if drift.built_in_kind == "concept" else 0.0
        is_flipped = rng.random(count) < share
        offsets = rng.integers(1, class_count, count)
        if drift.change is None or size == 0:
            return rows._replace(targets=(rows.targets + is_flipped * offsets) % class_count)
        features, classes = drift.change(rows.features.copy(), rows.targets.copy(), size, rng.spawn(1)[0])
        if np.shape(features) != rows.features.shape or np.shape(classes) != rows.targets.shape:
            raise InputError("change must return inputs and class numbers in the shapes that it was given.")
        if not np.isfinite(features).all() or not np.isin(classes, range(class_count)).all():
            raise InputError(f"change must return finite inputs, and class numbers from 0 to {class_count - 1}.")
        return Rows(np.asarray(features, rows.features.dtype), np.asarray(classes, rows.targets.dtype), rows.groups)


def _attendance(rounds: int, rng: np.random.Generator) -> np.ndarray:
    """Draw whether a client takes part in each round."""
    is_late_or_early = rng.random(2) < (_CHANCE_TO_JOIN_LATE, _CHANCE_TO_LEAVE_EARLY)
    first, last = np.where(is_late_or_early, rng.integers((2, 50), (50, 100)), (1, rounds))
    numbers = np.arange(1, rounds + 1)
    return (first <= numbers) & (numbers <= last) & (rng.random(rounds) >= _CHANCE_TO_SKIP_A_ROUND)
