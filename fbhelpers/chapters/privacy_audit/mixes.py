"""The composition monitor as an attack: how near a server comes to each client's mix of classes."""

import math
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.audit.composition import COMPOSITION_VERSION, composition
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import Cell, make_cells
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.server_rows import CannotProbe

MONITOR = "from its updates"
GUESS = "guessing the federation's mix"
_WATCHED = 10  # rounds. Later, the model fits, and what is left of an update says less of the classes


@dataclass(frozen=True, eq=False)
class _Errors:
    """The mean client's, for the monitor and for the guess. NaN if the monitor cannot run, or saw no update."""

    errors: np.ndarray


def _attack(table: Table, cell: Cell) -> _Errors:
    federation = cell.federate(table)
    privacy: dict[str, Any] = {"epsilon": cell.epsilon, "delta": cell.delta, "seed": cell.seed}
    try:
        with warnings.catch_warnings(action="ignore"):  # a class that the server cannot tell counts as an error
            found = composition(federation, cell.recipe, first=_WATCHED, **privacy)
    except CannotProbe:
        return _Errors(np.full(2, np.nan))
    means = found.groupby(["client", "name"])[["estimate", "actual"]].mean()
    if means.empty:
        return _Errors(np.full(2, np.nan))
    overall = federation.counts().sum()
    means["guess"] = means.index.get_level_values("name").map(overall / overall.sum())
    misplaced = means[["estimate", "guess"]].sub(means["actual"], axis=0).abs().groupby("client").sum() / 2
    return _Errors(misplaced.mean().to_numpy())


def mix_errors(
    table: Table,
    scenario: str,
    epsilons: Iterable[float | None],
    seeds: Iterable[int],
    settings: Mapping[str, Any],
    **workers: Any,
) -> pd.DataFrame:
    """A row per ε, seed and `way` of telling a client's mix, with the total variation distance from the truth.

    The monitor's estimate is the mean over the first ten rounds. `settings` are keywords of `fb.sweep`.
    """
    cells = make_cells(table, [scenario], epsilons, seeds, **settings)
    tasks = [(cell.key(table, "composition", COMPOSITION_VERSION), cell) for cell in cells]
    done = run_stored(partial(_attack, table), _Errors, tasks, workers=Workers(**workers), progress="runs watched")
    rows = [
        ("error", cell.epsilon or math.inf, cell.seed, way, error)
        for cell, found in zip(cells, done, strict=True)
        for way, error in zip((MONITOR, GUESS), found.errors, strict=True)
    ]
    return pd.DataFrame(rows, columns=["measure", "epsilon", "seed", "way", "value"]).dropna(subset="value")
