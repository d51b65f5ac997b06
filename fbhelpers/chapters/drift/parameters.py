"""The chapter's own parameters."""

from typing import Annotated

from pydantic import Field

from fbhelpers.analyses.drift.streams import rounds_by_time, without_dates
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.table import Table
from fbhelpers.experiments.parameters import Numeric, SharedParameters, Whole


class DriftParameters(SharedParameters):
    streams: Annotated[int | None, Field(ge=0, le=LIMITS["streams"]), Numeric] = None
    periods: Annotated[Whole, Field(ge=2)] = 60
    in_row_order: bool = False


def check(parameters: DriftParameters, table: Table) -> None:
    without_dates(table)
    if table.time:
        rounds_by_time(table, min(parameters.periods, len(table)), parameters.in_row_order)
