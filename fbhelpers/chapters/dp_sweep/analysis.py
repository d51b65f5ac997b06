"""Where the cost of privacy comes from, how far scores swing, and how much of that is the draw of the test rows."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from fbhelpers.data.scenarios import subject_of
from fbhelpers.data.table import Table
from fbhelpers.metrics.composition import shown_groups
from fbhelpers.metrics.confusion import count
from fbhelpers.metrics.derived import steady_groups, under_represented
from fbhelpers.metrics.intervals import margins, ratio
from fbhelpers.metrics.measures import measure
from fbhelpers.metrics.scores import per_run
from fbhelpers.metrics.seeds import jointly, paired_with, summarise
from fbhelpers.report.phrases import nearest_one
from fbhelpers.training.named_recipes import recipe_name

__all__ = [
    "best_by_epsilon",
    "cost_split",
    "nearest_one",
    "recipe_name",
    "representative",
    "sampling_noise",
    "steady_groups",
    "subject_of",
    "swings",
    "under_represented",
]
CLIPPING = "clipping"
NOISE = "noise"
YOURS = "your recipe"
_THESIS_SHOWS = (np.inf, 100, 1.2, 0.2)


def representative(epsilons: Iterable[float]) -> list[float]:
    """A few of these: the four that the thesis shows, or else an even spread from the least private down."""
    budgets = sorted(set(epsilons))
    return list(_THESIS_SHOWS) if set(_THESIS_SHOWS) <= set(budgets) else budgets[:: -max(1, len(budgets) // 3)]


def cost_split(grid: pd.DataFrame, noiseless: pd.DataFrame, measures: list[str]) -> pd.DataFrame:
    """Each ε's change from no DP in two `part`s that add up to it, paired by seed, with intervals for each by itself.

    Clipping's part is the change in the runs with `add_noise=False`, and noise's is the rest.
    """
    full, clipped = (per_run(one.drop(columns="guarantee", errors="ignore"), measures) for one in (grid, noiseless))
    plain = full[np.isinf(full["epsilon"])]
    steps = pd.concat([full[np.isfinite(full["epsilon"])].assign(part=NOISE), clipped.assign(part=CLIPPING)])
    parts = [paired_with(pd.concat([clipped, plain]), "epsilon", np.inf).assign(part=CLIPPING)]
    paired = pd.concat([*parts, paired_with(steps, "part", CLIPPING)])
    by = ["measure", "epsilon", "part"]
    return pd.concat([jointly(rows, by) for _, rows in paired.groupby(by, sort=False)], ignore_index=True)


def best_by_epsilon(validation: pd.DataFrame, tested: pd.DataFrame) -> pd.DataFrame:
    """For each ε, the row of the summary `tested` whose `recipe` is the most accurate on the validation rows."""
    means = summarise(validation, "accuracy", by=["epsilon", "recipe"]).fillna({"value": 0})
    means = means[means["guarantee"] != "void"] if "guarantee" in means else means
    chosen = means.loc[means.groupby("epsilon")["value"].idxmax(), ["epsilon", "recipe"]]
    return chosen.merge(tested)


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
