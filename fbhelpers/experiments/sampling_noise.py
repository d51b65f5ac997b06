"""`fb.sampling_noise`: how much of the variation in a group's accuracy comes from drawing its test rows."""

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.composition import shown_groups
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.intervals import margins, ratio


def sampling_noise(runs: Runs) -> pd.DataFrame:
    """Return standard deviations of each group's accuracy at the least private setting, smallest group first.

    The result is empty if the table has no groups, or a continuous target. Its columns are:

    - `n`: the group's test rows.
    - `expected`: what drawing the test rows alone would cause, for a fixed model. The draw is without replacement
      from each of the group's classes, so its variance is a sum of hypergeometric ones.
    - `between_seeds`: observed, as the seed redraws the test rows and retrains.
    - `between_scenarios`: observed, as the scenario changes and the test rows stay.
    - `share`: the expected variance, over itself plus that between scenarios.
    """
    if runs.table.continuous:
        return pd.DataFrame(columns=["n", "expected", "between_seeds", "between_scenarios", "share"])
    pooled = runs.pool_tiny_groups()
    return noise_of_counts(pooled.counts, pooled.keys, pooled.table)


def noise_of_counts(counts: np.ndarray, keys: pd.DataFrame, table: Table) -> pd.DataFrame:
    """`counts` are indexed [run, group, true class, predicted class], and `keys` has a row for each run."""
    chosen = (keys["epsilon"] == keys["epsilon"].max()).to_numpy() & counts.any(axis=(1, 2, 3))
    right, actual, _ = margins(counts[chosen])
    drawn = actual.max(axis=0, initial=0)
    recall = ratio(right.sum(axis=0), actual.sum(axis=0), 0.0)
    codes = table.classes.codes
    population = margins(count(table.groups.pooled.codes, codes, codes, *drawn.shape))[1]
    variance = (drawn * recall * (1 - recall) * ratio(population - drawn, population - 1, 0.0)).sum(axis=-1)
    names = pd.Index(table.groups.pooled.names, name="group")
    accuracy = pd.DataFrame(
        ratio(right.sum(axis=-1), actual.sum(axis=-1)), pd.MultiIndex.from_frame(keys[chosen]), names
    )
    frame = pd.DataFrame(
        {
            "n": drawn.sum(axis=-1),
            "expected": ratio(np.sqrt(variance), drawn.sum(axis=-1)),
            "between_seeds": accuracy.groupby("scenario").var().mean() ** 0.5,
            "between_scenarios": accuracy.groupby("seed").var().mean() ** 0.5,
        },
        names,
    )
    frame["share"] = frame["expected"] ** 2 / (frame["expected"] ** 2 + frame["between_scenarios"] ** 2)
    return frame.loc[shown_groups(table)].query("n > 0").sort_values("n", kind="stable")
