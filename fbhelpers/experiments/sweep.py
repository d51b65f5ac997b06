"""`fb.sweep`: train a grid of cells in parallel, storing each as it finishes."""

import warnings
from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import Federation
from fbhelpers.data.scenarios import THESIS_SCENARIOS
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import THESIS_EPSILONS, Cell, check_cells, make_cells
from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.store import Store
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.workers import count_jobs, run_tasks
from fbhelpers.training.loop import plan_privacy, run_rounds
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
        if cell.recipe.fused:
            return run_rounds(federation, cell.recipe, plans, cell.seed)
        import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

        with threadpool_limits(1):  # the order of parallel sums would make results depend on the number of workers
            return run_rounds(federation, cell.recipe, plans, cell.seed)


def run_cells(table: Table, cells: list[Cell], jobs: int | None = None, progress: bool = True) -> Study:
    """Read the cells that are stored, and train the rest."""
    jobs, store, keys = count_jobs(jobs), Store(), [cell.key(table) for cell in cells]
    outcomes = {index: stored for index, key in enumerate(keys) if key and (stored := store.get(key))}
    order = sorted(set(range(len(cells))) - outcomes.keys(), key=lambda index: (cells[index].division(table), index))
    if missing := {index: cells[index] for index in order}:
        check_cells(table, list(missing.values()))
        store.check_writable()
        with closing(run_tasks(_Trainer(table), missing, jobs)) as finished:
            for index, outcome in with_progress(finished, len(missing), "cells trained") if progress else finished:
                outcomes[index] = outcome
                if key := keys[index]:
                    store.put(key, outcome)
    return Study(table, cells, [outcomes[index] for index in range(len(cells))])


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
        **keywords: `recipe`, `clients`, `delta`, any field of `Recipe`, and any scenario option.
    """
    study = run_cells(table, make_cells(table, scenarios, epsilons, seeds, **keywords), jobs, progress)
    if len(study.diverged):
        cells = study.diverged.to_string(index=False)
        warnings.warn(f"These cells diverged, and have no scores. Lower learning_rate.\n{cells}", stacklevel=2)
    return study.metrics
