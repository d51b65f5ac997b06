"""`fb.sweep`: train a grid of cells in parallel, storing each as it finishes."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.federation import Federation
from fbhelpers.data.scenarios import THESIS_SCENARIOS
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import THESIS_EPSILONS, Cell, check_cells, make_cells
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.fusion.catalogue import Rule, fusion_label
from fbhelpers.training.loop import Training, repeatably
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.run import READS_LOSSES


@dataclass
class _Trainer:
    """Trains cells. They arrive sorted by federation, so it keeps the last one."""

    table: Table
    latest: dict[str, Federation] = field(default_factory=dict)

    def __call__(self, cell: Cell) -> Outcome:
        if (division := cell.division(self.table)) not in self.latest:
            self.latest = {division: cell.federate(self.table)}
        with repeatably(cell.recipe):
            return Training(self.latest[division], cell.recipe, cell.epsilon, cell.delta, cell.seed).run()


def run_cells(table: Table, cells: list[Cell], workers: Workers, progress: bool = True) -> Study:
    """Read the cells that are stored, and train the rest."""
    order = sorted(range(len(cells)), key=lambda at: cells[at].division(table))
    tasks, counting = [(cells[at].key(table), cells[at]) for at in order], "cells trained" if progress else None
    done = run_stored(
        _Trainer(table), Outcome, tasks, workers=workers, progress=counting, check=partial(check_cells, table)
    )
    return Study(table, cells, [done[at] for at in np.argsort(order)])


def sweep(
    table: Table,
    scenarios: Iterable[str] = THESIS_SCENARIOS,
    epsilons: Iterable[float | None] = THESIS_EPSILONS,
    seeds: Iterable[int] = (0,),
    *,
    fusions: Iterable[Rule] | None = None,
    jobs: int | None = None,
    scheduler: Any = None,
    progress: bool = True,
    **keywords: Any,
) -> pd.DataFrame:
    """Train every combination of scenario, ε and seed, and return each cell's `run.metrics`, in grid order.

    A cell's seed decides both its federation and its training. Finished cells are stored in `FBHELPERS_CACHE`, and
    are never trained twice. If any ε is void, or protects clients, a column `guarantee` says so.

    Args:
        table: From `fb.load`.
        scenarios: Names, which may carry their own options: "dirichlet(alpha=0.1)".
        epsilons: Budgets; None is no DP, and appears as ∞ in the result's `epsilon` column.
        seeds: Whole numbers.
        fusions: Fusion rules, as a further dimension after the scenario. The result then has a column `fusion`.
        jobs: Worker processes; one per core by default. The number changes no result.
        scheduler: A Dask client, or a scheduler's address, to train on in place of this machine. Workers see the data.
        progress: Whether to show progress on standard error.
        **keywords: `recipe`, `clients`, `delta`, `resample` (a method of `fb.resample`), any field of `Recipe`, and
            any scenario option.
    """
    cells = make_cells(table, scenarios, epsilons, seeds, fusions=fusions, **keywords)
    study = run_cells(table, cells, Workers(jobs, scheduler), progress)
    if fusions is not None:
        study = study.labelled(fusion=[fusion_label(cell.recipe.fusion) for cell in cells])
    if len(study.diverged):
        listed = study.diverged.to_string(index=False)
        warnings.warn(f"These cells diverged, and have no scores. Lower learning_rate.\n{listed}", stacklevel=2)
    if "void" in study.guarantees:
        resampled = "Resampling makes ε void: one person can move several rows. class_weights=True keeps it."
        warnings.warn(resampled if cells[0].resample else READS_LOSSES, stacklevel=2)
    return study.metrics
