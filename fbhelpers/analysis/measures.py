"""The few measures of performance and fairness that the curves and the verdicts use."""

import pandas as pd

from fbhelpers.metrics.scores import SMALL, select

CELL = ["scenario", "epsilon", "seed"]
ACCURACY, F1 = "accuracy", "weighted F1"
CLASS_GAP, GROUP_GAP, SHORTFALL = (
    "recall gap between classes",
    "recall gap between groups",
    "small groups' recall shortfall",
)
PERFORMANCE = (ACCURACY, F1)
UNFAIRNESS = (CLASS_GAP, GROUP_GAP, SHORTFALL)


def steady_groups(metrics: pd.DataFrame) -> list[str]:
    """The groups with enough positive test rows for their recall to mean something."""
    positives = select(metrics, "group", "true_positive_rate").groupby("name", sort=False)["n"].max()
    return list(positives.index[positives >= SMALL])


def under_represented(metrics: pd.DataFrame) -> list[str]:
    """The groups with less than an even share of the rows."""
    rows = select(metrics, "group", "accuracy").groupby("name", sort=False)["n"].max()
    return list(rows.index[rows < rows.mean()])


def _pooled_recall(recalls: pd.DataFrame) -> pd.DataFrame:
    sums = recalls.assign(hits=recalls["value"] * recalls["n"]).groupby(CELL, sort=False)[["hits", "n"]].sum()
    return sums.assign(value=sums["hits"] / sums["n"].where(sums["n"] > 0))


def key_measures(metrics: pd.DataFrame) -> pd.DataFrame:
    """scenario, epsilon, seed, measure, value and n, from a sweep's metrics.

    The gap over all groups is set by whichever has the fewest positives, and is mostly noise. So the gap here is over
    the steady groups, and the shortfall pools the under-represented ones: the others' recall minus theirs. A measure
    that the table cannot support is left out.
    """
    names = {ACCURACY: "accuracy", F1: "f1", CLASS_GAP: "class_recall_gap"}
    found = {name: select(metrics, "overall", metric).set_index(CELL) for name, metric in names.items()}
    recalls = select(metrics, "group", "true_positive_rate")
    if len(steady := steady_groups(metrics)) > 1:
        rows = recalls[recalls["name"].isin(steady)].groupby(CELL, sort=False)
        found[GROUP_GAP] = pd.DataFrame({"value": rows["value"].max() - rows["value"].min(), "n": rows["n"].min()})
    small = recalls["name"].isin(under_represented(metrics))
    few, many = _pooled_recall(recalls[small]), _pooled_recall(recalls[~small])
    if few["n"].max() >= SMALL and many["n"].max() >= SMALL:
        found[SHORTFALL] = few.assign(value=many["value"] - few["value"])
    stacked = pd.concat({name: frame[["value", "n"]] for name, frame in found.items()}, names=["measure"])
    return stacked.reset_index()[[*CELL, "measure", "value", "n"]]


def possible(estimates: pd.DataFrame) -> pd.DataFrame:
    """Intervals cut to where a rate or a gap can lie. One over few seeds can run past 0 or 1."""
    signed = "measure" in estimates and (estimates["measure"] == SHORTFALL).any()
    return estimates.assign(low=estimates["low"].clip(lower=-1 if signed else 0), high=estimates["high"].clip(upper=1))
