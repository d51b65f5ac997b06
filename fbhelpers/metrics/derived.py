"""Measures that follow from a table of metrics. Each gives `value` and `n` per run, or None if the data has none."""

import pandas as pd

from fbhelpers.data.table import TINY
from fbhelpers.metrics.confusion import SMALL

ESTIMATE_COLUMNS = ("scope", "name", "metric", "measure", "value", "low", "high", "n")


def run_columns(frame: pd.DataFrame) -> list[str]:
    """The columns that tell one run from another."""
    return [name for name in frame if name not in ESTIMATE_COLUMNS]


def rows_of(metrics: pd.DataFrame, scope: str, metric: str) -> pd.DataFrame:
    return metrics[(metrics["scope"] == scope) & (metrics["metric"] == metric)]


def _by_run(rows: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
    return rows.groupby(run_columns(rows), sort=False, dropna=False)


def enough_of(rows: pd.Series) -> pd.Series:
    """True for those to compare: with 30 rows or more. If that leaves under two, five will do, with wide intervals."""
    return rows >= (SMALL if (rows >= SMALL).sum() > 1 else TINY)


def steady_groups(metrics: pd.DataFrame) -> list[str]:
    """The groups with enough positive test rows for their recall to mean something."""
    positives = rows_of(metrics, "group", "true_positive_rate").groupby("name", sort=False)["n"].max()
    return list(positives.index[enough_of(positives)])


def under_represented(metrics: pd.DataFrame, scope: str = "group") -> list[str]:
    """The groups, or classes, with less than an even share of the rows."""
    rows = rows_of(metrics, scope, "accuracy").groupby("name", sort=False)["n"].max()
    return list(rows.index[rows < rows.mean()])


def balanced_accuracy(metrics: pd.DataFrame) -> pd.DataFrame:
    return _by_run(rows_of(metrics, "class", "recall")).agg({"value": "mean", "n": "sum"})


def macro_f1(metrics: pd.DataFrame) -> pd.DataFrame:
    recall = _by_run(rows_of(metrics, "class", "recall"))
    summed = _by_run(rows_of(metrics, "class", "f1"))["value"].sum(min_count=1)
    return pd.DataFrame({"value": summed / recall["value"].count(), "n": recall["n"].sum()})


def group_recall_gap(metrics: pd.DataFrame) -> pd.DataFrame | None:
    """Over the steady groups. A gap over all is set by whichever has the fewest positives, and is mostly noise."""
    if len(steady := steady_groups(metrics)) < 2:
        return None
    recalls = rows_of(metrics, "group", "true_positive_rate")
    runs = _by_run(recalls[recalls["name"].isin(steady)])
    return pd.DataFrame({"value": runs["value"].max() - runs["value"].min(), "n": runs["n"].min()})


def _pooled(recalls: pd.DataFrame, chosen: pd.Series) -> pd.DataFrame:
    rows = recalls["n"].where(chosen, 0)
    sums = _by_run(recalls.assign(value=recalls["value"] * rows, n=rows))[["value", "n"]].sum()
    return sums.assign(value=sums["value"] / sums["n"].where(sums["n"] > 0))


def small_group_recall(metrics: pd.DataFrame) -> pd.DataFrame:
    """Without groups, the rare classes take their place."""
    scope, metric = ("group", "true_positive_rate") if (metrics["scope"] == "group").any() else ("class", "recall")
    recalls = rows_of(metrics, scope, metric)
    return _pooled(recalls, recalls["name"].isin(under_represented(metrics, scope)))


def small_group_shortfall(metrics: pd.DataFrame) -> pd.DataFrame | None:
    recalls = rows_of(metrics, "group", "true_positive_rate")
    small = recalls["name"].isin(under_represented(metrics))
    few = _pooled(recalls, small)
    many = _pooled(recalls, ~small)
    if not (few["n"].max() >= SMALL and many["n"].max() >= SMALL):
        return None
    return few.assign(value=many["value"] - few["value"])
