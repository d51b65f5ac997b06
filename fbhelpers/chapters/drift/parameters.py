"""The chapter's own parameters."""

from typing import Annotated

import numpy as np
from pydantic import Field

from fbhelpers.analyses.drift.streams import ROWS_PER_ROUND, rounds_by_time, without_dates
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.table import Table
from fbhelpers.experiments.parameters import Numeric, SharedParameters, Whole

STREAMS = 6


class DriftParameters(SharedParameters):
    streams: Annotated[int | None, Field(ge=0, le=LIMITS["streams"]), Numeric] = None
    periods: Annotated[Whole, Field(ge=2)] = 60
    in_row_order: bool = False


def _is_example(parameters: DriftParameters, table: Table) -> bool:
    """A named dataset without clients is nobody's federation, and only serves to simulate one."""
    return isinstance(parameters.dataset, str) and parameters.dataset in DATASETS and not table.client


def stream_count(parameters: DriftParameters, table: Table) -> int:
    """For each case. By default the user's own data is simulated only if it has an order to monitor."""
    if parameters.streams is not None:
        return parameters.streams
    return STREAMS if table.time or parameters.in_row_order or _is_example(parameters, table) else 0


def stream_rows(parameters: DriftParameters, table: Table) -> int:
    """What a simulated client gets in a round: as many as the table's median client would, up to 200."""
    if _is_example(parameters, table):
        return ROWS_PER_ROUND
    return int(np.clip(round(np.median(table.owners.counts) / parameters.periods), 1, ROWS_PER_ROUND))


def check(parameters: DriftParameters, table: Table) -> None:
    without_dates(table)
    if table.time:
        rounds_by_time(table, min(parameters.periods, len(table)), parameters.in_row_order)
