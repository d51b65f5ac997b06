"""The chapter's own parameters."""

from typing import Annotated

from pydantic import Field

from fbhelpers.chapters.remedies.analysis import choose_gap
from fbhelpers.data.scenarios import main_scenario
from fbhelpers.data.table import Table
from fbhelpers.running.checks import check_grid
from fbhelpers.running.parameters import MaybeText, Number, Numeric, SharedParameters


class RemedyParameters(SharedParameters):
    accuracy_floor: Annotated[float | None, Field(ge=0, le=1), Numeric] = None
    gap_cap: Annotated[Number, Field(ge=0, le=1)] = 0.1
    gap: MaybeText = None


def check(parameters: RemedyParameters, table: Table) -> None:
    scenarios = (parameters.scenarios or [main_scenario(table)])[:1]
    check_grid(parameters, table, scenarios, parameters.epsilons, parameters.any_recipe)
    choose_gap(table, parameters.gap)
