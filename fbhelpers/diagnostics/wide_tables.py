"""Wide cohorts as a table: what `fb.diagnose` would know of each client, beside what was measured."""

from functools import partial

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from fbhelpers.data.federation import TRAIN
from fbhelpers.data.table import Table
from fbhelpers.diagnostics.examples import WIDE_TARGETS
from fbhelpers.diagnostics.moment_measures import from_moments
from fbhelpers.diagnostics.own_measures import CURVE, curve_of
from fbhelpers.diagnostics.stand_ins import from_stand_ins
from fbhelpers.diagnostics.wide_dealing import draw
from fbhelpers.diagnostics.wide_values import Values, stored_values
from fbhelpers.running.progress import with_progress
from fbhelpers.running.workers import Workers


def _as_rows(table: Table, seed: int, task: tuple[int, Values]) -> pd.DataFrame:
    """Every client has its counts and its curve, and the measured ones all the rest."""
    number, measured = task
    with threadpool_limits(1):
        cohort = draw(table, seed, number)
        setting = cohort.setting
        counts = cohort.federation.counts().to_numpy()
        shards = [cohort.federation.rows(TRAIN, at) for at in range(len(counts))]
        curves = pd.DataFrame([curve_of(rows) for rows in shards], columns=CURVE)
        moments = from_moments(shards, counts.shape[1]).loc[cohort.measured]
        stand_ins = from_stand_ins(shards, counts.shape[1], setting, cohort.measured)
    about = {
        **{"client": range(len(counts)), "kind": cohort.kind, "recipe": setting.recipe},
        **{"epsilon": setting.epsilon or np.nan, "noise": setting.noise},
        "counts": [" ".join(map(str, row)) for row in counts],
    }
    first, second = (pd.DataFrame(one, cohort.measured, WIDE_TARGETS) for one in measured.values)
    values = [(first + second) / 2, ((first - second) / 2).add_suffix("_apart")]
    return pd.DataFrame(about).join([curves, moments, stand_ins, *values])


def wide_rows(table: Table, count: int, seed: int, workers: Workers, progress: bool) -> list[pd.DataFrame]:
    """For each cohort, from a table that `for_wide_cohorts` made."""
    tasks = {task[0]: task for task in enumerate(stored_values(table, seed, range(count), workers, progress))}
    finished = workers.run(partial(_as_rows, table, seed), tasks)
    done = dict(with_progress(finished, count, "cohorts described") if progress else finished)
    return [done[number] for number in tasks]
