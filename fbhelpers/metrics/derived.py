"""Measures derived from a table of metrics. Each returns `value` and `n` per run, or None if it is undefined."""

import pandas as pd

from fbhelpers.data.table import TINY
from fbhelpers.metrics.confusion import SMALL

ESTIMATE_COLUMNS = ("scope", "name", "metric", "measure", "value", "low", "high", "n", "sd")


def run_columns(frame: pd.DataFrame) -> list[str]:
    """Return the columns that tell one run from another."""
    return [name for name in frame if name not in ESTIMATE_COLUMNS]


def rows_of(metrics: pd.DataFrame, scope: str, metric: str) -> pd.DataFrame:
    return metrics[(metrics["scope"] == scope) & (metrics["metric"] == metric)]


def _by_run(rows: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
    return rows.groupby(run_columns(rows), sort=False, dropna=False)


def has_enough_rows(rows: pd.Series) -> pd.Series:
    """Flag the groups with enough rows to compare: 30, or 5 if fewer than two groups have 30."""
    large = rows >= SMALL
    return large if large.sum() > 1 else rows >= TINY


def comparable_groups(metrics: pd.DataFrame, metric: str = "true_positive_rate") -> list[str]:
    """Return the groups with enough test rows for a metric to mean something. For recall, the positive ones count."""
    rows = rows_of(metrics, "group", metric).groupby("name", sort=False)["n"].max()
    return list(rows.index[has_enough_rows(rows)])


def under_represented(metrics: pd.DataFrame, scope: str = "group") -> list[str]:
    """Return the groups, or classes, with less than an even share of the rows."""
    rows = rows_of(metrics, scope, "accuracy").groupby("name", sort=False)["n"].max()
    return list(rows.index[rows < rows.mean()])


def balanced_accuracy(metrics: pd.DataFrame) -> pd.DataFrame:
    return _by_run(rows_of(metrics, "class", "recall")).agg({"value": "mean", "n": "sum"})


def macro_f1(metrics: pd.DataFrame) -> pd.DataFrame:
    recall = _by_run(rows_of(metrics, "class", "recall"))
    summed = _by_run(rows_of(metrics, "class", "f1"))["value"].sum(min_count=1)
    return pd.DataFrame({"value": summed / recall["value"].count(), "n": recall["n"].sum()})


def constant_rmse(metrics: pd.DataFrame) -> pd.DataFrame:
    """Compute the standard deviation of the scored rows' values, from the RMSE and R²."""
    errors, explained = (_by_run(rows_of(metrics, "overall", name))[["value", "n"]].max() for name in ("rmse", "r2"))
    return errors.assign(value=errors["value"] / (1 - explained["value"]) ** 0.5)


def group_gap(metrics: pd.DataFrame, metric: str) -> pd.DataFrame | None:
    """Compute the highest value of a metric minus the lowest, among the groups that have enough rows.

    A gap over all groups would be set by the one with the fewest, and would be mostly noise.
    """
    by_group = rows_of(metrics, "group", metric)
    steady = comparable_groups(metrics, metric)
    if len(steady) < 2:
        return None
    runs = _by_run(by_group[by_group["name"].isin(steady)])
    return pd.DataFrame({"value": runs["value"].max() - runs["value"].min(), "n": runs["n"].min()})


def _pooled_recall(recalls: pd.DataFrame, chosen: pd.Series) -> pd.DataFrame:
    rows = recalls["n"].where(chosen, 0)
    sums = _by_run(recalls.assign(value=recalls["value"] * rows, n=rows))[["value", "n"]].sum()
    return sums.assign(value=sums["value"] / sums["n"].where(sums["n"] > 0))


def small_group_recall(metrics: pd.DataFrame) -> pd.DataFrame:
    """Compute the pooled recall of the under-represented groups, or without groups that of the rare classes."""
    if (metrics["scope"] == "group").any():
        scope = "group"
        recalls = rows_of(metrics, scope, "true_positive_rate")
    else:
        scope = "class"
        recalls = rows_of(metrics, scope, "recall")
    return _pooled_recall(recalls, recalls["name"].isin(under_represented(metrics, scope)))


def small_group_shortfall(metrics: pd.DataFrame) -> pd.DataFrame | None:
    recalls = rows_of(metrics, "group", "true_positive_rate")
    small = recalls["name"].isin(under_represented(metrics))
    minority = _pooled_recall(recalls, small)
    majority = _pooled_recall(recalls, ~small)
    if not (minority["n"].max() >= SMALL and majority["n"].max() >= SMALL):
        return None
    return minority.assign(value=majority["value"] - minority["value"])
