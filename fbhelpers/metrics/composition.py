"""What a table is made of."""

import numpy as np
import pandas as pd

from fbhelpers.data.table import TINY, Table
from fbhelpers.metrics.intervals import rate


def class_sizes(table: Table) -> pd.Series:
    return pd.Series(table.classes.counts, pd.Index(table.classes.names, name="class"), name="rows")


def group_sizes(table: Table) -> pd.Series:
    """Rows per group, largest first."""
    sizes = pd.Series(table.groups.counts, pd.Index(table.groups.names, name="group"), name="rows")
    return sizes.sort_values(ascending=False, kind="stable")


def shown_groups(table: Table) -> list[str]:
    """The groups that are large enough for their outcomes to appear in a report, largest first."""
    sizes = group_sizes(table)
    return list(sizes.index[sizes >= TINY]) if table.group else []


def without_tiny_groups(metrics: pd.DataFrame, table: Table) -> pd.DataFrame:
    """A table of metrics without the groups of fewer than five rows, whose scores would be a person's."""
    return metrics[(metrics["scope"] != "group") | metrics["name"].isin(shown_groups(table))]


def positive_rates(table: Table) -> pd.DataFrame:
    """The share of each group that belongs to the positive class: value, low, high and n, largest group first."""
    hits = np.bincount(table.groups.codes, table.classes.codes == table.positive_code, len(table.groups.names))
    rates = pd.DataFrame(rate(hits, table.groups.counts)._asdict(), pd.Index(table.groups.names, name="group"))
    return rates.loc[shown_groups(table)]
