"""`fb.monitor`: replay a table in the order of its time column, and report where it drifts."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.online import RESPONSES, OnlineTraining, online_recipe, signal_table
from fbhelpers.analyses.drift.signals import MIN_ROWS
from fbhelpers.analyses.drift.streams import RowNumbers, rounds_by_time, table_arrivals, table_people, without_dates
from fbhelpers.analyses.drift.watching import Detectors, Monitor
from fbhelpers.data.federation import check_table
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import DataWarning, counted, one_of
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.provenance import record
from fbhelpers.streams import resolve_seed


def _warn_of_repeats(table: Table, epsilon: float | None) -> None:
    """Say what monitoring cannot do for a table in which some people have several rows."""
    if epsilon is not None:
        warnings.warn(
            f"In monitoring, ε = {epsilon:g} and the column spent hold for one row. They are void for a person with "
            f"several rows, and {table.name} has such people.",
            DataWarning,
            stacklevel=4,
        )
    too_small = int((pd.Series(table.people).groupby(table.owners.codes).nunique() < MIN_ROWS).sum())
    if too_small:
        warnings.warn(
            f"The default detectors cannot judge a client with fewer than {MIN_ROWS} people, however many rows they "
            f"have. {table.name} has {counted(too_small, 'such client')}.",
            DataWarning,
            stacklevel=4,
        )


def _replay(
    table: Table,
    rounds: int = 60,
    *,
    seed: int | None = 0,
    detectors: Detectors = "default",
    response: str = "none",
    epsilon: float | None = None,
    delta: float = 1e-5,
    in_row_order: bool = False,
    **overrides: Any,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    check_table(table)
    table.require_regression_fits("fb.monitor")
    recipe = online_recipe(overrides, ["seed", "detectors", "response", "epsilon", "delta", "in_row_order"])
    watcher = Monitor(detectors)
    row_rounds = rounds_by_time(table, rounds, in_row_order)
    inputs = without_dates(table)
    if one_of("response", response, RESPONSES) == "leave-out" and len(table.owners.names) < 2:
        warnings.warn(
            f"{table.name} is one party, so response='leave-out' has nobody to leave out, and the monitor only "
            "watches. Name the clients with client, or choose 'restart'.",
            stacklevel=3,
        )
    training = OnlineTraining(inputs, recipe, check_epsilon(epsilon), check_delta(delta), resolve_seed(seed))
    people: Iterable[RowNumbers] = ()
    if len(table.first_rows) < len(table):
        _warn_of_repeats(table, epsilon)
        people = table_people(table, row_rounds, rounds)
    signals = signal_table(training.run(table_arrivals(inputs, row_rounds, rounds), watcher, response, people))
    times = table.frame[table.time] if table.time else pd.Series(np.arange(len(table)))
    starts = times.groupby(row_rounds).min()
    alarms = watcher.alarms
    alarms["time"] = starts.reindex(alarms["round"]).to_numpy()
    if not table.client:
        alarms["client"] = None
    alarms.attrs["undated"] = int((row_rounds == 0).sum())
    return alarms, signals


def monitor(table: Table, rounds: int = 60, *, details: bool = False, **settings: Any) -> Any:
    """Cut the rows into equally full rounds by time, train on each round as it comes, and return a row per alarm.

    The columns are `round`, `detector`, `client` (missing for the whole federation), `kind` ("label", "feature" or
    "concept"), `strength` in standard deviations, and `time`, at which the round starts.

    If the table has `person`, the detectors count people and not rows, as do `LI`, `LDI` and `QI`. The signals then
    have the column `people` if anyone has several rows. ε still protects one row.

    Args:
        table: From `fb.load`, with `time` and, if there are several, `client`.
        rounds: How many rounds to cut. Rows of the same time stay together, so some rounds can be empty.
        details: Also return the signals, per round and client: `rows`; `LI`, `LDI` and `QI` among the round's rows;
            `own_LDI`, against its own first rounds; `loss`, `surprise`, `contribution`, and the ε `spent` on those
            rows. The rows without a time are then counted in `alarms.attrs["undated"]`, and give no warning.
        **settings: `detectors` as for `fb.Monitor`; `response` to an alarm: "none", "restart", or "leave-out", which
            never drops a round's last clients; `in_row_order=True` for a table without a time column; and as for
            `fb.train`: `seed`, `epsilon`, `delta`, `epochs`, `batch_size`, `learning_rate`, `clip`, `model`, `hidden`,
            `weighting`, `engine` and `device`.
            Fusion is FedAvg. ε covers the training, but not the signals that are watched, nor a response to them.
    """
    alarms, signals = _replay(table, rounds, **settings)
    record("monitor", table, [{"periods": rounds} | settings])
    if details:
        return alarms, signals
    undated = alarms.attrs.pop("undated")
    if undated:
        warnings.warn(f"Left out {counted(undated, 'row')} without a time.", stacklevel=2)
    return alarms


def shareable_alarms(alarms: pd.DataFrame, signals: pd.DataFrame) -> pd.DataFrame:
    """Make alarms fit to share: drop those about a client with under five rows in all, and cut times to their day.

    The arguments are what `fb.monitor(..., details=True)` returns.
    """
    rows = signals.groupby("client")["rows"].sum()
    kept = alarms[~alarms["client"].isin(rows.index[rows < TINY])]
    if "time" in kept and kept["time"].dtype.kind == "M":
        return kept.assign(time=kept["time"].dt.date)
    return kept
