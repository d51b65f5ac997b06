"""Summaries over seeds."""

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from fbhelpers.metrics.intervals import ALPHA


def over_seeds(frame: pd.DataFrame, by: list[str], alpha: float = ALPHA) -> pd.DataFrame:
    """The mean `value` for each combination of `by`, with Student's interval over `seeds` seeds, in first-seen order.

    Rows that share a seed are not independent, so they are averaged first. One seed gives no interval.
    """
    counted = "n" in frame
    per_seed = frame.groupby([*by, "seed"], sort=False)[["value", "n"] if counted else ["value"]].mean()
    grouped = per_seed.groupby(by, sort=False)
    value, deviation, seeds = (grouped["value"].agg(how) for how in ("mean", "std", "count"))
    margin = stdtrit(seeds.where(seeds > 1) - 1, 1 - alpha / 2) * deviation / np.sqrt(seeds)
    summary = pd.DataFrame({"value": value, "low": value - margin, "high": value + margin, "seeds": seeds})
    return (summary.assign(n=grouped["n"].max().round().astype(int)) if counted else summary).reset_index()


def paired_with(frame: pd.DataFrame, axis: str, reference: object, *also_same: str) -> pd.DataFrame:
    """Each value minus the one where `axis` is the reference, and scenario, ε, seed and measure are the same."""
    same = [name for name in ("scenario", "epsilon", "seed", "measure", *also_same) if name != axis]
    is_reference = frame[axis] == reference
    paired = frame[~is_reference].merge(frame.loc[is_reference, [*same, "value"]], on=same, suffixes=("", "_0"))
    return paired.assign(value=paired["value"] - paired["value_0"])


def swings(metrics: pd.DataFrame, metric: str, across: str) -> pd.DataFrame:
    """The thesis's tables: how far a score moves across scenarios at one ε, or across ε in one scenario.

    The thesis has one run per cell. So range and standard deviation (of the population, as there) are taken within a
    seed and then averaged over seeds.
    """
    within = "epsilon" if across == "scenario" else "scenario"
    rows = metrics[metrics["metric"] == metric].groupby(["scope", "name", within, "seed"], sort=False)
    values = rows["value"]
    per_seed = pd.DataFrame(
        {"n": rows["n"].max(), "range": values.max() - values.min(), "deviation": values.std(ddof=0)}
    )
    return per_seed.groupby(["scope", "name", within], sort=False).mean().reset_index()
