"""The grid of the sampling chapter: every method on the same federations and seeds."""

from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from fbhelpers.analysis import sampling
from fbhelpers.data.resampling import METHODS
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.sweep import run_cells
from fbhelpers.metrics.scores import score_many


def _method(cell: Cell) -> str:
    return cell.resample or (sampling.WEIGHTS if cell.recipe.class_weights else sampling.NOTHING)


@dataclass(frozen=True, eq=False)
class SamplingStudy:
    study: Study

    @classmethod
    def run(cls, table: Table, cells: list[Cell], jobs: int | None) -> "SamplingStudy":
        """Train each of these cells as it is, with class weights, and resampled in each way."""
        plain, weighted = (
            [replace(c, recipe=replace(c.recipe, class_weights=on)) for c in cells] for on in (False, True)
        )
        resampled = [replace(cell, resample=method) for method in METHODS for cell in plain]
        return cls(run_cells(table, [*plain, *weighted, *resampled], jobs))

    @cached_property
    def keys(self) -> pd.DataFrame:
        return self.study.keys.assign(method=[_method(cell) for cell in self.study.cells])

    @cached_property
    def scores(self) -> pd.DataFrame:
        return sampling.scores(self.keys, self.study.outcomes)

    @cached_property
    def metrics(self) -> pd.DataFrame:
        guarantees = [outcome.guarantee for outcome in self.study.outcomes]
        return score_many(self.study.counts, self.study.table, self.keys.assign(guarantee=guarantees))
