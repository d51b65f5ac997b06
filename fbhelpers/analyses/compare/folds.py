"""Cross-validation folds within each client's rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.copies import originals, units_of
from fbhelpers.data.federation import Federation, federate
from fbhelpers.data.rows import Rows
from fbhelpers.data.splitting import TEST, TRAIN, UNUSED, VALIDATION, deal_folds, with_validation
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, whole
from fbhelpers.streams import stream

MOST_FOLDS = 100
_ALWAYS_TRAINED = -1


def _federation_of(source: object) -> Federation:
    if isinstance(source, Federation):
        if source.resampling:
            raise InputError(
                "Made-up rows would be scored as held-out ones. Compare the federation before fb.resample."
            )
        return source
    if not isinstance(source, Table):
        raise InputError(f"Expected a Table or a Federation, but got {type(source).__name__}. Make one with fb.load.")
    if source.client is None:
        raise InputError(
            f"{source.name} has no client column, so there are no parties to compare. Name one with client=, give one "
            "file per client, or simulate clients with fb.federate and compare those."
        )
    return federate(source, "natural")


@dataclass(frozen=True, eq=False)
class Folds:
    """The folds of a comparison, made by `Folds.of`.

    Attributes:
        whole: In it, every row that a client holds is a training row.
        units: Each row's unit, which no fold divides: a person, with anyone who has a copy of one of their rows.
        copies: How many rows are copies of an earlier row of another person.
    """

    whole: Federation
    count: int
    repeats: int
    seed: int
    units: np.ndarray
    copies: int

    @classmethod
    def of(cls, source: object, folds: int, repeats: int, seed: int) -> "Folds":
        """Plan the folds. A table's own clients hold all its rows, and simulated ones all but the test rows."""
        federation = _federation_of(source)
        table = federation.table
        natural = federation.scenario.kind == "natural"
        if natural:
            owner = np.where(federation.part == UNUSED, -1, table.owners.codes)
            federation = replace(federation, owner=owner, seed=0)
        federation = replace(federation, part=np.where(federation.owner < 0, TEST, TRAIN))
        if np.count_nonzero(federation.sizes) < 2:
            raise InputError(
                f"All rows of {table.name} are with one client, so there is nobody to federate with. Check that client "
                "names the right column."
            )
        held = np.flatnonzero(federation.owner >= 0)
        copied = np.arange(len(table))
        inputs = [column.name for column in table.inputs]
        copied[held] = held[originals(table.frame.iloc[held], inputs, pd.factorize(table.targets[held])[0])]
        units = units_of(table.people, copied)
        copies = int((table.people[copied] != table.people).sum())
        folds = whole("folds", folds, 2, min(MOST_FOLDS, len(np.unique(units[held]))))
        if natural and table.split:
            folds = 1
        return cls(federation, folds, whole("repeats", repeats, 1, MOST_FOLDS), seed, units, copies)

    @property
    def table(self) -> Table:
        return self.whole.table

    @cached_property
    def _first_rows(self) -> np.ndarray:
        return np.unique(self.units, return_index=True)[1]

    @cached_property
    def numbers(self) -> np.ndarray:
        """The fold that holds each row out, or −1 for none, indexed [repeat, row]. A table's own split is one fold."""
        table = self.table
        first = self._first_rows
        if self.count == 1:
            tested = table.frame[table.split].cat.codes.to_numpy()[first] == TEST
            return np.tile(np.where(tested, 0, _ALWAYS_TRAINED)[self.units], (self.repeats, 1))
        owners = self.whole.owner[first]
        held = owners >= 0
        numbers = np.full((self.repeats, len(owners)), _ALWAYS_TRAINED)
        for repeat in range(self.repeats):
            rng = stream(self.seed + repeat, "folds")
            numbers[repeat, held] = deal_folds(owners[held], table.cells[first][held], self.count, rng)
        return numbers[:, self.units]

    def federation(self, repeat: int, fold: int, validation: bool = False) -> Federation:
        """Return one fold. Test rows stay with their clients. Without `validation`, all others are trained on."""
        table = self.table
        part = np.where(self.numbers[repeat] == fold, TEST, self.whole.part)
        if validation:
            first = self._first_rows
            by_unit = with_validation(
                part[first], self.whole.owner[first], table.cells[first], self.whole.clients, self.seed + repeat
            )
            part = by_unit[self.units]
        return replace(self.whole, part=part)


@dataclass(frozen=True, eq=False)
class Holding:
    """One party's rows in one fold. `people` numbers the units of `rows`."""

    rows: Rows
    people: np.ndarray
    test: Rows

    @classmethod
    def pooled(cls, holdings: list["Holding"]) -> "Holding":
        return cls(
            Rows.concatenate(holding.rows for holding in holdings),
            np.concatenate([holding.people for holding in holdings]),
            Rows.concatenate(holding.test for holding in holdings),
        )


class Places(NamedTuple):
    """The positions in the table of one party's rows in one fold."""

    trained: np.ndarray
    tested: np.ndarray


def places_of(federation: Federation) -> list[Places]:
    """Return where each client's rows are in a federation from `Folds.federation`."""
    found = pd.Series(federation.part).groupby([federation.owner, federation.part]).indices
    nothing = np.empty(0, np.int64)
    places = []
    for client in range(len(federation.clients)):
        trained = np.concatenate([found.get((client, part), nothing) for part in (TRAIN, VALIDATION)])
        places.append(Places(trained, found.get((client, TEST), nothing)))
    return places


def holdings_of(federation: Federation, units: np.ndarray) -> list[Holding]:
    """Return each client's encoded rows, in the order of `places_of`."""
    holdings = []
    for client, places in enumerate(places_of(federation)):
        rows = Rows.concatenate(federation.rows(part, client) for part in (TRAIN, VALIDATION))
        holdings.append(Holding(rows, units[places.trained], federation.rows(TEST, client)))
    return holdings
