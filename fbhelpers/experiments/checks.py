"""Refusing, before any training, what a chapter would refuse later."""

from fbhelpers.analysis.drift.streams import rounds_by_time
from fbhelpers.analysis.frontier import choose_gap
from fbhelpers.analysis.pdfl.cohorts import for_cohorts
from fbhelpers.data.table import Table
from fbhelpers.experiments.fusion import rule_cells
from fbhelpers.experiments.grid import check_cells
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.sampling import sampling_cells
from fbhelpers.experiments.store import Store


def check_parameters(parameters: Parameters, table: Table) -> None:
    cells = [*parameters.cells(table), parameters.focus_cell(table), *sampling_cells(parameters, table)]
    check_cells(table, cells)
    check_cells(table, rule_cells(parameters, table)[0])
    choose_gap(table, parameters.gap)
    if table.time:
        rounds_by_time(table, min(parameters.periods, len(table)), parameters.in_row_order)
    if parameters.cohorts:
        for_cohorts(table)
    parameters.workers.check()
    Store().check_writable()
