"""`fb.cohorts`: simulate federations from a table, for `fb.diagnose` to learn from.

There are two designs, the poster's (cohorts.py) and the wide one (wide_dealing.py and wide_values.py). They draw and
measure a cohort differently. This module seeds, runs, stores and tabulates both.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fbhelpers.analyses.pdfl import cohorts as poster
from fbhelpers.analyses.pdfl import wide_dealing, wide_values
from fbhelpers.analyses.pdfl.examples import FORMAT_VERSION, POSTER_FORMAT, WIDE_TARGETS, Examples
from fbhelpers.analyses.pdfl.moment_measures import MOMENTS, from_moments
from fbhelpers.analyses.pdfl.own_measures import CURVE, curve_of
from fbhelpers.analyses.pdfl.stand_ins import from_stand_ins
from fbhelpers.data.federation import TRAIN, check_table
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.table import Table
from fbhelpers.errors import whole
from fbhelpers.experiments.keys import training_key
from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.streams import stream
from fbhelpers.training.recipe import Recipe


class _Design(NamedTuple):
    """How a cohort is drawn and measured. `label`, `version` and `recipe` are part of its key in the store."""

    label: str
    version: int
    recipe: Recipe
    draw: Callable[[Table, int, int], Any]
    measure: Callable[[Any, list[int]], Any]
    record: type


_POSTER = _Design("cohort", poster.COHORT_VERSION, poster.RECIPE, poster.draw, poster.measure, poster.Cohort)
_WIDE = _Design(
    "wide cohort", wide_values.WIDE_VERSION, Recipe(), wide_dealing.draw, wide_values.measure, wide_values.Values
)
_SEEDS = 2  # Every cohort is trained with this many seeds.


def _simulate(design: _Design, table: Table, seed: int, number: int) -> Any:
    import sklearn.cluster  # noqa: F401  (loaded first, so that the limit reaches its thread pool)

    seeds = stream(seed, f"{design.label} training", table.name, number).integers(2**62, size=_SEEDS).tolist()
    with threadpool_limits(1):
        return design.measure(design.draw(table, seed, number), seeds)


def _client_rows(counts: np.ndarray, **settings: object) -> pd.DataFrame:
    """Return the first columns of a cohort's table: the client, the cohort's settings and the class counts."""
    as_text = [" ".join(map(str, row)) for row in counts]
    return pd.DataFrame({"client": range(len(counts)), **settings, "counts": as_text})


def _poster_rows(cohort: poster.Cohort) -> pd.DataFrame:
    frame = _client_rows(
        cohort.counts, label_alpha=cohort.label_alpha, quantity_alpha=cohort.quantity_alpha, clustered=cohort.clustered
    )
    frame = frame.join(pd.DataFrame(cohort.moments, columns=MOMENTS))
    return frame.assign(benefit=cohort.benefit, contribution=cohort.contribution)


def _wide_rows(table: Table, seed: int, task: tuple[int, wide_values.Values]) -> pd.DataFrame:
    """Draw a wide cohort again and describe its clients, since the store keeps only the measured values.

    Every client has its counts and its learning curve. Only the measured clients have the other columns.
    """
    number, measured = task
    with threadpool_limits(1):
        cohort = wide_dealing.draw(table, seed, number)
        setting = cohort.setting
        counts = cohort.federation.counts().to_numpy()
        shards = [cohort.federation.rows(TRAIN, client) for client in range(len(counts))]
        curves = pd.DataFrame([curve_of(rows) for rows in shards], columns=CURVE)
        moments = from_moments(shards, counts.shape[1]).loc[cohort.measured]
        stand_ins = from_stand_ins(shards, counts.shape[1], setting, cohort.measured)
    first, second = (pd.DataFrame(values, cohort.measured, WIDE_TARGETS) for values in measured.values)
    mean = (first + second) / 2
    half_difference = ((first - second) / 2).add_suffix("_apart")
    frame = _client_rows(
        counts, kind=cohort.kind, recipe=setting.recipe, epsilon=setting.epsilon or np.nan, noise=setting.noise
    )
    return frame.join([curves, moments, stand_ins, mean, half_difference])


def prepared(table: Table, wide: bool) -> Table:
    """Return the table as cohorts are drawn from it, and refuse one that is too small."""
    return wide_dealing.for_wide_cohorts(table) if wide else poster.for_cohorts(table)


def cohorts(
    table: Table,
    count: int = 150,
    *,
    wide: bool = False,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
    progress: bool = True,
) -> pd.DataFrame:
    """Simulate `count` federations from the table's rows, and measure every client's benefit and contribution.

    Pass the result to `fb.diagnose(..., cohorts=)` to predict from your own data in place of the shipped table. It
    has a row per client: dataset, cohort, client, the cohort's settings, the client's class counts (separated by
    spaces), its feature measures, benefit, contribution and the table's format version. It holds no row of the data.

    `wide=True` draws federations of every size, under ε as well, and also measures the gain of `fb.compare`, as the
    shipped predictor's cohorts do. Otherwise they are the poster's.
    `jobs`, `scheduler`, `trusted_network` and `progress` are as for `fb.sweep`.
    """
    check_table(table)
    table.require_regression_fits("fb.cohorts")
    count = whole("count", count, 1, LIMITS["cohorts"])
    seed = whole("seed", seed, 0)
    workers = Workers(jobs, scheduler, trusted_network)
    table = prepared(table, wide)
    design = _WIDE if wide else _POSTER
    subject = [design.label, design.version, table.name, table.fingerprint, seed]
    tasks = [(training_key([*subject, number], design.recipe, None, 0.0), number) for number in range(count)]
    simulate = partial(_simulate, design, table, seed)
    label = "cohorts simulated" if progress else None
    records = run_stored(simulate, design.record, tasks, workers=workers, progress=label)

    if wide:
        finished = workers.run(partial(_wide_rows, table, seed), {task[0]: task for task in enumerate(records)})
        frames = dict(with_progress(finished, count, "cohorts described") if progress else finished)
    else:
        frames = dict(enumerate(map(_poster_rows, records)))
    frame = pd.concat(frames, keys=range(count), names=["cohort"]).reset_index("cohort").reset_index(drop=True)
    frame.insert(0, "dataset", table.name)
    return frame.assign(format=FORMAT_VERSION if wide else POSTER_FORMAT)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    """Write a table so that the same values give the same bytes on every machine and at any time."""
    compression = {"method": "gzip", "mtime": 0} if path.suffix == ".gz" else None
    frame.to_csv(path, index=False, float_format="%.6g", lineterminator="\n", compression=compression)


def write_cohorts(frame: pd.DataFrame, out: Path, workers: Workers) -> pd.DataFrame:
    """Write the cohorts and the tables on how well they can be predicted, and return the evaluation table.

    The files of wide cohorts have names that start with "wide_".
    """
    from fbhelpers.analyses.pdfl.validation import holdouts, run_holdout

    prefix = "wide_" if "gain" in frame else ""
    _write_csv(frame, out / f"{prefix}cohorts.csv.gz")
    examples = Examples.of(out / f"{prefix}cohorts.csv.gz")
    tasks = dict(enumerate(holdouts(examples)))
    done = dict(with_progress(workers.run(partial(run_holdout, examples), tasks), len(tasks), "predictors tested"))
    tables = {}
    for name in set().union(*done.values()):
        tables[name] = pd.concat(done[number][name] for number in tasks if name in done[number])
        suffix = ".csv.gz" if name == "predictions" else ".csv"
        _write_csv(tables[name], out / f"{prefix}{name}{suffix}")
    return tables["evaluation"]
