"""`fb.monitor`: replay a table in the order of its time column, and report where it drifts."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.online import RESPONSES, OnlineTraining, online_recipe, signal_table
from fbhelpers.analyses.drift.streams import rounds_by_time, table_arrivals, without_dates
from fbhelpers.analyses.drift.watching import Detectors, Monitor
from fbhelpers.data.federation import check_table
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted, one_of
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.provenance import record
from fbhelpers.streams import resolve_seed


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
    signals = signal_table(training.run(table_arrivals(inputs, row_rounds, rounds), watcher, response))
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
