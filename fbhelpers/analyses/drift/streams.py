"""A table's own rows, cut into rounds by their time."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import Encoder, as_numbers
from fbhelpers.data.federation import Client
from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table, with_columns
from fbhelpers.errors import InputError, whole

Arrivals = dict[Client, Rows]  # one round's new rows, for the clients that have any
RowNumbers = dict[Client, np.ndarray]  # a number for each of those rows
_TRIMMED_SHARE = 0.005  # of the first round's values, at each end


def rounds_by_time(table: Table, rounds: int, in_row_order: bool) -> np.ndarray:
    """Give each row its round, from 1, in about equally full rounds. Ties share a round, and no time gives 0."""
    if table.time is not None:
        times = as_numbers(table.frame[table.time])
    elif in_row_order:
        times = np.arange(len(table), dtype=float)
    else:
        raise InputError(
            f"{table.name} has no time column. Name one with time, or set in_row_order to True if the rows are in the "
            "order in which they came."
        )
    known = np.sort(times[~np.isnan(times)])
    if known[0] == known[-1]:
        raise InputError(f"Every row has the same time in {table.time!r}, so there are no rounds to compare.")
    rounds = whole("rounds", rounds, 2, len(known))
    return np.where(np.isnan(times), 0, np.searchsorted(known, times) * rounds // len(known) + 1)


def without_dates(table: Table) -> Table:
    """Drop the dates from the inputs. A date always drifts, so it is neither watched nor learned from."""
    inputs = tuple(column for column in table.inputs if column.kind != "date")
    if not inputs:
        raise InputError(f"{table.name} has no inputs but dates, which always drift.")
    return replace(table, inputs=inputs)


def _trimmed(table: Table, rows: np.ndarray) -> pd.DataFrame:
    """Return these rows with each number's extremes pulled in, since one mistyped reading would set its scale."""
    frame = table.frame.iloc[rows]
    numbers = frame[[column.name for column in table.inputs if column.kind == "number"]].astype(float)
    low = numbers.quantile(_TRIMMED_SHARE, interpolation="higher")
    high = numbers.quantile(1 - _TRIMMED_SHARE, interpolation="lower")
    return with_columns(frame, {name: values.clip(low[name], high[name]) for name, values in numbers.items()})


def _positions(table: Table, row_rounds: np.ndarray, rounds: int) -> Iterator[RowNumbers]:
    """Yield the positions in the table of each round's rows."""
    groups = pd.Series(row_rounds).groupby([row_rounds, table.owners.codes]).indices
    for round_ in range(1, rounds + 1):
        positions: RowNumbers = {}
        for code, client in enumerate(table.owners.names):
            if (round_, code) in groups:
                positions[client] = groups[round_, code]
        yield positions


def table_arrivals(table: Table, row_rounds: np.ndarray, rounds: int) -> Iterator[Arrivals]:
    """Yield each round's rows. The encoder is fitted on the first round, so that no round sees the future."""
    first_round = _trimmed(table, np.flatnonzero(row_rounds == 1))
    encoder = Encoder.fit(table.inputs, first_round, np.arange(len(first_round)))
    encoded = Rows(encoder.transform(table.frame), table.classes.codes, table.groups.codes)
    for positions in _positions(table, row_rounds, rounds):
        yield {client: encoded.take(rows) for client, rows in positions.items()}


def table_people(table: Table, row_rounds: np.ndarray, rounds: int) -> Iterator[RowNumbers]:
    """Yield the person of each row that `table_arrivals` yields."""
    for positions in _positions(table, row_rounds, rounds):
        yield {client: table.people[rows] for client, rows in positions.items()}
