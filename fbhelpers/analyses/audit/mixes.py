"""`fb.composition` as an attack: how near a server comes to each client's mix of classes."""

import math
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.audit.composition import COMPOSITION_VERSION, composition
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import RunSpec, make_specs
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.provenance import record, scenario_settings
from fbhelpers.training.server_rows import CannotProbe

_WAYS = ("from its updates", "guessing the federation's mix")
_WATCHED = 10  # rounds. Later, the model fits, and what is left of an update says less of the classes


@dataclass(frozen=True, eq=False)
class _Errors:
    """The mean client's error for each of the ways. It is NaN if the attack cannot run, or saw no update."""

    errors: np.ndarray


def _attack(table: Table, spec: RunSpec) -> _Errors:
    federation = spec.federate(table)
    privacy: dict[str, Any] = {"epsilon": spec.epsilon, "delta": spec.delta, "seed": spec.seed}
    try:
        with warnings.catch_warnings(action="ignore"):  # a class that the server cannot tell counts as an error
            found = composition(federation, spec.recipe, first=_WATCHED, **privacy)
    except CannotProbe:
        return _Errors(np.full(2, np.nan))
    means = found.groupby(["client", "name"])[["estimate", "actual"]].mean()
    if means.empty:
        return _Errors(np.full(2, np.nan))
    overall = federation.counts().sum()
    means["guess"] = means.index.get_level_values("name").map(overall / overall.sum())
    misplaced = means[["estimate", "guess"]].sub(means["actual"], axis=0).abs().groupby("client").sum() / 2
    return _Errors(misplaced.mean().to_numpy())


def class_mix_test(
    table: Table,
    scenario: Any,
    epsilons: Iterable[float | None],
    seeds: Iterable[int] = (0,),
    *,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
    **keywords: Any,
) -> pd.DataFrame:
    """Measure how well a server can estimate each client's mix of classes from its first ten updates.

    The result has a row for each `epsilon`, `seed` and `way`: "from its updates", by `fb.composition`, or "guessing the
    federation's mix" for every client. `value` is the total variation distance from the true mix, averaged over
    clients. There are no rows if the server sees only a sum of updates, has no validation rows, or the model does not
    end in a linear layer.

    Args:
        table, scenario, epsilons, seeds, jobs, scheduler, trusted_network, **keywords: As for `fb.sweep`.
    """
    specs = make_specs(table, [scenario], epsilons, seeds, **keywords)
    record("class_mix_test", table, (vars(spec) | scenario_settings(spec.scenario, table) for spec in specs))
    tasks = [(spec.key(table, "composition", COMPOSITION_VERSION), spec) for spec in specs]
    workers = Workers(jobs, scheduler, trusted_network)
    results = run_stored(partial(_attack, table), _Errors, tasks, workers=workers, progress="runs watched")
    rows = []
    for spec, result in zip(specs, results, strict=True):
        for way, error in zip(_WAYS, result.errors, strict=True):
            rows.append(("error", spec.epsilon or math.inf, spec.seed, way, error))
    return pd.DataFrame(rows, columns=["measure", "epsilon", "seed", "way", "value"]).dropna(subset="value")
