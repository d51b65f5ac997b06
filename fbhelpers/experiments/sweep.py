"""`fb.sweep`: train a grid of cells in parallel, storing each as it finishes."""

import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import joblib
import pandas as pd
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import Federation
from fbhelpers.data.scenarios import THESIS_SCENARIOS
from fbhelpers.data.table import Table
from fbhelpers.errors import whole
from fbhelpers.experiments.grid import THESIS_EPSILONS, Cell, check_cells, make_cells
from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.store import Store
from fbhelpers.experiments.study import Study
from fbhelpers.training.loop import plan_privacy, run_rounds
from fbhelpers.training.outcome import Outcome

_latest: dict[str, Federation] = {}  # cells arrive sorted by federation, so a worker keeps its last one


def _train_cell(table: Table, cell: Cell, index: int) -> tuple[int, Outcome]:
    division = cell.division(table)
    federation = _latest.get(division) or cell.federate(table)
    _latest.clear()
    _latest[division] = federation
    plans = plan_privacy(federation, cell.recipe, cell.epsilon, cell.delta)
    if cell.recipe.fused:
        return index, run_rounds(federation, cell.recipe, plans, cell.seed)
    import torch  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

    with threadpool_limits(1):  # the order of parallel sums would make results depend on the number of workers
        return index, run_rounds(federation, cell.recipe, plans, cell.seed)


def _train_cells(table: Table, cells: dict[int, Cell], jobs: int) -> Iterator[tuple[int, Outcome]]:
    order = sorted(cells, key=lambda index: cells[index].division(table))
    parallel = joblib.Parallel(min(jobs, len(cells)), return_as="generator_unordered", batch_size=1)
    try:
        yield from parallel(joblib.delayed(_train_cell)(table, cells[index], index) for index in order)
    finally:
        _latest.clear()


def run_cells(table: Table, cells: list[Cell], jobs: int | None = None, progress: bool = True) -> Study:
    """Read the cells that are stored, and train the rest."""
    jobs = joblib.cpu_count() if jobs is None else whole("jobs", jobs, 1)
    store, keys = Store(), [cell.key(table) for cell in cells]
    outcomes = {index: stored for index, key in enumerate(keys) if key and (stored := store.get(key))}
    if missing := {index: cell for index, cell in enumerate(cells) if index not in outcomes}:
        check_cells(table, list(missing.values()))
        store.check_writable()
        finished = _train_cells(table, missing, jobs)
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
