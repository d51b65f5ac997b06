"""The grid of the sampling chapter: every method on the same federations and seeds."""

from dataclasses import replace

from fbhelpers.analysis import sampling
from fbhelpers.data.resampling import METHODS
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.experiments.workers import Workers


def _method(cell: Cell) -> str:
    return cell.resample or (sampling.WEIGHTS if cell.recipe.class_weights else sampling.NOTHING)


def sampling_cells(parameters: Parameters, table: Table) -> list[Cell]:
    """The data's own clients and each of `skews`, without DP and with it, scored often to see convergence."""
    skewed = [f"dirichlet(alpha={alpha:g}, by=target, min_size=0)" for alpha in parameters.skews]
    scenarios, every = ["natural"] * bool(table.client) + skewed, max(1, (parameters.rounds or 500) // 20)
    # The chapter's word on which methods keep ε is about records, under a rule that does not void it by itself.
    fixed = parameters.but(scenarios=scenarios, evaluate_every=every, unit="record", fusion="fedavg")
    return fixed.cells(table, parameters.with_and_without_dp)


def run_methods(table: Table, cells: list[Cell], workers: Workers) -> Study:
    """Train each of these cells as it is, with class weights, and resampled in each way. Adds the column `method`."""
    plain, weighted = ([replace(c, recipe=replace(c.recipe, class_weights=on)) for c in cells] for on in (False, True))
    everything = [*plain, *weighted, *(replace(cell, resample=method) for method in METHODS for cell in plain)]
    return run_cells(table, everything, workers).labelled(method=[_method(cell) for cell in everything])
