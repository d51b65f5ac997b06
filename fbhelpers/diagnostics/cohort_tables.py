"""`fb.cohorts`: simulate federations from a table, in parallel and stored, for `fb.diagnose` to learn from."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from fbhelpers.data.federation import check_table
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.table import Table
from fbhelpers.diagnostics.cohorts import COHORT_VERSION, RECIPE, Cohort, for_cohorts, simulate
from fbhelpers.diagnostics.examples import FORMAT_VERSION, POSTER_FORMAT, Examples
from fbhelpers.diagnostics.moment_measures import MOMENTS
from fbhelpers.diagnostics.wide_dealing import for_wide_cohorts
from fbhelpers.diagnostics.wide_tables import wide_rows
from fbhelpers.errors import whole
from fbhelpers.running.keys import training_key
from fbhelpers.running.progress import with_progress
from fbhelpers.running.stored import run_stored
from fbhelpers.running.workers import Workers


def _as_rows(cohort: Cohort) -> pd.DataFrame:
    settings = {name: getattr(cohort, name) for name in ("label_alpha", "quantity_alpha", "clustered")}
    counts = [" ".join(map(str, row)) for row in cohort.counts]
    frame = pd.DataFrame({"client": range(len(counts)), **settings, "counts": counts})
    return frame.join(pd.DataFrame(cohort.moments, columns=MOMENTS)).assign(
        benefit=cohort.benefit, contribution=cohort.contribution
    )


def _poster_rows(table: Table, count: int, seed: int, workers: Workers, progress: bool) -> list[pd.DataFrame]:
    subject = ["cohort", COHORT_VERSION, table.name, table.fingerprint, seed]
    tasks = [(training_key([*subject, number], RECIPE, None, 0.0), number) for number in range(count)]
    counted = "cohorts simulated" if progress else None
    return list(
        map(_as_rows, run_stored(partial(simulate, table, seed), Cohort, tasks, workers=workers, progress=counted))
    )


def prepared(table: Table, wide: bool) -> Table:
    """Refuses a table that is too small."""
    return for_wide_cohorts(table) if wide else for_cohorts(table)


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
    count = whole("count", count, 1, LIMITS["cohorts"])
    seed = whole("seed", seed, 0)
    workers = Workers(jobs, scheduler, trusted_network)
    rows = (wide_rows if wide else _poster_rows)(prepared(table, wide), count, seed, workers, progress)
    frames = {(table.name, number): frame for number, frame in enumerate(rows)}
    return (
        pd.concat(frames, names=["dataset", "cohort"])
        .reset_index([0, 1])
        .reset_index(drop=True)
        .assign(format=FORMAT_VERSION if wide else POSTER_FORMAT)
    )


def write_cohorts(frame: pd.DataFrame, out: Path, workers: Workers) -> pd.DataFrame:
    """Write the cohorts, and the tables on how well they can be predicted. Returns the main one of those.

    The files of wide cohorts have names that start with "wide_".
    """
    from fbhelpers.diagnostics.validation import holdouts, run_holdout

    how = {"index": False, "float_format": "%.6g", "lineterminator": "\n"}
    packed = {"compression": {"method": "gzip", "mtime": 0}}
    kind = "wide_" if "gain" in frame else ""
    frame.to_csv(out / f"{kind}cohorts.csv.gz", **how, **packed)
    examples = Examples.of(out / f"{kind}cohorts.csv.gz")
    tasks = dict(enumerate(holdouts(examples)))
    done = dict(with_progress(workers.run(partial(run_holdout, examples), tasks), len(tasks), "predictors tested"))
    tables = {
        name: pd.concat(done[at][name] for at in tasks if name in done[at]) for name in set().union(*done.values())
    }
    for name, table in tables.items():
        if name == "predictions":
            table.to_csv(out / f"{kind}{name}.csv.gz", **how, **packed)
        else:
            table.to_csv(out / f"{kind}{name}.csv", **how)
    return tables["evaluation"]
