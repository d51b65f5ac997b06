"""The chapter has no parameters of its own."""

from fbhelpers.data.scenarios import usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import SharedParameters


def check(parameters: SharedParameters, table: Table) -> None:
    check_grid(parameters, table, parameters.scenarios or usual_scenarios(table), [None])
