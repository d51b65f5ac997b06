"""Chapter 1's calls in version 0.1."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from fbhelpers.chapters.data_bias import findings
from fbhelpers.data.suppression import withheld_clients
from fbhelpers.data.table import Labels, Table
from fbhelpers.metrics import composition
from fbhelpers.metrics.seeds import differences, summarise
from fbhelpers.report import axes


def small_labels(labels: Labels) -> np.ndarray:
    return labels.small


def without_tiny_groups(metrics: pd.DataFrame, table: Table) -> pd.DataFrame:
    return metrics[(metrics["scope"] != "group") | metrics["name"].isin(composition.shown_groups(table))]


def _reported(counts: pd.DataFrame) -> pd.DataFrame:
    return counts[~withheld_clients(counts.to_numpy().sum(axis=1, keepdims=True))].reindex(counts.index)


def holdings(ax: Axes, counts: pd.DataFrame, palette: axes.Colours) -> Axes:
    return axes.holdings(ax, _reported(counts), palette)


def own_clients(counts: pd.DataFrame) -> str:
    return findings.own_clients(counts.sum(axis=1), _reported(counts))


def _of_groups(metrics: pd.DataFrame, measure: str) -> pd.DataFrame | None:
    return summarise(metrics, measure, "name", "group") if "group" in set(metrics["scope"]) else None


def _recalls(metrics: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    return summarise(metrics, "recall", "name", "class"), _of_groups(metrics, "true_positive_rate")


def classes(table: Table) -> str:
    return findings.classes(composition.class_sizes(table))


def groups(table: Table) -> str:
    return findings.groups(composition.group_sizes(table), composition.positive_rates(table), table.positive)


def effect(metrics: pd.DataFrame) -> str:
    changes = differences(metrics, of="scenario", against="iid", by=[]) if "iid" in set(metrics["scenario"]) else None
    return findings.effect(summarise(metrics, by="scenario"), changes)


def who_is_hurt(metrics: pd.DataFrame, table: Table) -> str:
    return findings.who_is_hurt(*_recalls(metrics), _of_groups(metrics, "accuracy"), table.positive)


def headline(metrics: pd.DataFrame, table: Table) -> str:
    return findings.headline(summarise(metrics, by="scenario"), *_recalls(metrics), table.positive)
