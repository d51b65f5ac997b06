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
from fbhelpers.training.loop import plan_privacy, repeatably, run_rounds
from fbhelpers.training.outcome import Outcome


@dataclass
class _Trainer:
    """Trains cells. They arrive sorted by federation, so it keeps the last one."""

    table: Table
    latest: dict[str, Federation] = field(default_factory=dict)

    def __call__(self, cell: Cell) -> Outcome:
        if (division := cell.division(self.table)) not in self.latest:
            self.latest = {division: cell.federate(self.table)}
        federation = self.latest[division]
        plans = plan_privacy(federation, cell.recipe, cell.epsilon, cell.delta)
        with repeatably(cell.recipe):
            return run_rounds(federation, cell.recipe, plans, cell.seed)


def run_cells(table: Table, cells: list[Cell], jobs: int | None = None, progress: bool = True) -> Study:
    """Read the cells that are stored, and train the rest."""
    order = sorted(range(len(cells)), key=lambda at: cells[at].division(table))
    tasks, counting = [(cells[at].key(table), cells[at]) for at in order], "cells trained" if progress else None
    done = run_stored(_Trainer(table), Outcome, tasks, jobs=jobs, progress=counting, check=partial(check_cells, table))
    return Study(table, cells, [done[at] for at in np.argsort(order)])


def sweep(
    table: Table,
    scenarios: Iterable[str] = THESIS_SCENARIOS,
    epsilons: Iterable[float | None] = THESIS_EPSILONS,
    seeds: Iterable[int] = (0,),
    *,
    jobs: int | None = None,
    progress: bool = True,
    **keywords: Any,
) -> pd.DataFrame:
    """Train every combination of scenario, ε and seed, and return each cell's `run.metrics`, in grid order.

    A cell's seed decides both its federation and its training. Finished cells are stored in `FBHELPERS_CACHE`, and
    are never trained twice.

    Args:
        table: From `fb.load`.
        scenarios: Names, which may carry their own options: "dirichlet(alpha=0.1)".
        epsilons: Budgets; None is no DP, and appears as ∞ in the result's `epsilon` column.
        seeds: Whole numbers.
        jobs: Worker processes; one per core by default. The number changes no result.
        progress: Whether to show progress on standard error.
        **keywords: `recipe`, `clients`, `delta`, `resample` (a method of `fb.resample`), any field of `Recipe`, and
            any scenario option.
    """
    study = run_cells(table, make_cells(table, scenarios, epsilons, seeds, **keywords), jobs, progress)
    if len(study.diverged):
        cells = study.diverged.to_string(index=False)
        warnings.warn(f"These cells diverged, and have no scores. Lower learning_rate.\n{cells}", stacklevel=2)
    if any(outcome.guarantee == "void" for outcome in study.outcomes):
        warnings.warn(
            "Resampling makes ε void: one person can move several rows. class_weights=True keeps it.", stacklevel=2
        )
        return study.metrics.assign(guarantee=np.where(np.isinf(study.metrics["epsilon"]), "none", "void"))
    return study.metrics
