"""What a table and its split are made of."""

import numpy as np
import pandas as pd

from fbhelpers.data.federation import PARTS, TEST, Federation
from fbhelpers.data.table import TINY, Labels, Table
from fbhelpers.metrics.intervals import rate


def _is_positive(table: Table) -> np.ndarray:
    return table.classes.codes == table.positive_code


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


def small_labels(labels: Labels) -> np.ndarray:
    """True for the groups or classes with less than an even share of the rows."""
    return labels.counts < labels.counts.mean()


def without_tiny_groups(metrics: pd.DataFrame, table: Table) -> pd.DataFrame:
    return metrics[(metrics["scope"] != "group") | metrics["name"].isin(shown_groups(table))]


def positive_rates(table: Table) -> pd.DataFrame:
    """The share of each group that belongs to the positive class: value, low, high and n, largest group first."""
    hits = np.bincount(table.groups.codes, _is_positive(table), len(table.groups.names))
    rates = pd.DataFrame(rate(hits, table.groups.counts)._asdict(), pd.Index(table.groups.names, name="group"))
    return rates.loc[shown_groups(table)]


def split_counts(federation: Federation) -> pd.DataFrame:
    """Rows in each part, for everyone, each class and each group, and how many of the test rows are positive."""
    table = federation.table
    flags = pd.DataFrame({part: federation.part == code for code, part in enumerate(PARTS)})
    flags["test positives"] = (federation.part == TEST) & _is_positive(table)
    blocks = {
        "overall": flags.sum().to_frame("all").T,
        "class": flags.groupby(table.classes.codes).sum().set_axis(table.classes.names),
    }
    if table.group:
        by_group = flags.groupby(table.groups.codes).sum().set_axis(table.groups.names)
        blocks["group"] = by_group.loc[shown_groups(table)]
    return pd.concat(blocks, names=["scope", "name"])
