"""Chapter 1's calls in version 0.1."""

import numpy as np
import pandas as pd

from fbhelpers.chapters.data_bias import findings
from fbhelpers.data.table import Labels, Table
from fbhelpers.metrics import composition
from fbhelpers.metrics.seeds import differences, summarise


def small_labels(labels: Labels) -> np.ndarray:
    return labels.small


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
