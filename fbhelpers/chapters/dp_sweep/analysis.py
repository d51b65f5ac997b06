"""How far scores swing across the grid, and how much of that comes from the draw of the test rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fbhelpers.data.table import Table
from fbhelpers.metrics.composition import shown_groups
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.derived import steady_groups, under_represented
from fbhelpers.metrics.intervals import margins, ratio
from fbhelpers.metrics.measures import measure
from fbhelpers.report.phrases import nearest_one

__all__ = ["nearest_one", "representative", "sampling_noise", "steady_groups", "swings", "under_represented"]
_THESIS_SHOWS = (np.inf, 100, 1.2, 0.2)


def representative(epsilons: Iterable[float]) -> list[float]:
    """A few of these: the four that the thesis shows, or else an even spread from the least private down."""
    budgets = sorted(set(epsilons))
    return list(_THESIS_SHOWS) if set(_THESIS_SHOWS) <= set(budgets) else budgets[:: -max(1, len(budgets) // 3)]


def sampling_noise(counts: np.ndarray, keys: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Standard deviations of each group's accuracy at the least private setting, smallest group first.

    `counts` and `keys` are those of `runs.pool_tiny_groups()`. The columns:

    - `expected`: what drawing the test rows alone would cause, for a fixed model. The draw is without replacement
      from each of the group's classes, so it is a sum of hypergeometric variances.
    - `between_seeds`: observed, as the seed redraws the test rows and retrains.
    - `between_scenarios`: observed, as the scenario changes and the test rows stay.
    - `share`: the expected variance over itself plus that between scenarios.
    """
    chosen = (keys["epsilon"] == keys["epsilon"].max()).to_numpy() & counts.any(axis=(1, 2, 3))
    right, actual, _ = margins(counts[chosen])
    drawn = actual.max(axis=0, initial=0)
    recall = ratio(right.sum(axis=0), actual.sum(axis=0), 0.0)
    codes = table.classes.codes
    population = count(table.groups.pooled.codes, codes, codes, *drawn.shape).sum(axis=-1)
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


def swings(metrics: pd.DataFrame, metric: str, across: str) -> pd.DataFrame:
    """The thesis's tables: how far a score moves across scenarios at one ε, or across ε in one scenario.

    The thesis has one run per cell. So range and standard deviation (of the population, as there) are taken within a
    seed and then averaged over seeds.
    """
    within = "epsilon" if across == "scenario" else "scenario"
    rows = metrics[metrics["metric"] == measure(metric).name].groupby(["scope", "name", within, "seed"], sort=False)
    values = rows["value"]
    per_seed = pd.DataFrame(
        {"n": rows["n"].max(), "range": values.max() - values.min(), "deviation": values.std(ddof=0)}
    )
    return per_seed.groupby(["scope", "name", within], sort=False).mean().reset_index()
