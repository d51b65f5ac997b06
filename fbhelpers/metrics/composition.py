"""What a table is made of."""

import numpy as np
import pandas as pd

from fbhelpers.data.suppression import is_tiny
from fbhelpers.data.table import EVERYONE, Table
from fbhelpers.metrics.fits import Fit, t_interval
from fbhelpers.metrics.intervals import rate


def class_sizes(table: Table) -> pd.Series:
    return pd.Series(table.classes.counts, pd.Index(table.classes.names, name="class"), name="rows")


def class_shares(table: Table) -> pd.DataFrame:
    """Return the share of the rows that belongs to each class, largest class first.

    The columns are value, low and high, a 95% interval, and n, the class's rows. A class of under five rows has no
    share, which would give its exact size away in a report.
    """
    sizes = class_sizes(table).sort_values(ascending=False, kind="stable")
    shares = pd.DataFrame(rate(sizes.to_numpy(), np.full(len(sizes), len(table)))._asdict(), sizes.index)
    shares.loc[is_tiny(sizes.to_numpy()), ["value", "low", "high"]] = np.nan
    return shares.assign(n=sizes)


def group_sizes(table: Table) -> pd.Series:
    """Rows per group, largest first, with the tiny ones pooled."""
    groups = table.groups.pooled
    sizes = pd.Series(groups.counts, pd.Index(groups.names, name="group"), name="rows")
    return sizes.sort_values(ascending=False, kind="stable")


def shown_groups(table: Table) -> list[str]:
    """The groups as a report names them, largest first."""
    return list(group_sizes(table).index) if table.reports_groups else []


def positive_rates(table: Table) -> pd.DataFrame:
    """Return the share of each group that belongs to the positive class, largest group first.

    The columns are value, low and high, a 95% interval, and n, the group's rows. Groups of under five rows are pooled.
    The result is empty if the table has no groups, or a continuous target.
    """
    groups = table.groups.pooled
    hits = np.bincount(groups.codes, table.classes.codes == table.positive_code, len(groups.names))
    rates = pd.DataFrame(rate(hits, groups.counts)._asdict(), pd.Index(groups.names, name="group"))
    return rates.loc[[] if table.continuous else shown_groups(table)]


def target_means(table: Table) -> pd.DataFrame:
    """Return the mean of a continuous target, in all rows and then in each group, largest first.

    The columns are as in `positive_rates`, with the standard deviation `sd`. For classes the result is empty.
    """
    groups = table.groups.pooled
    parts = {EVERYONE: np.ones(len(table), bool)} | {
        name: groups.codes == groups.names.index(name) for name in shown_groups(table)
    }
    means = {}
    for name, rows in parts.items() if table.continuous else ():
        values = table.targets[rows]
        by_person = np.bincount(pd.factorize(table.people[rows])[0], values - values.mean()) / len(values)
        means[name] = values.mean(), *t_interval(Fit(values.mean(), by_person, 0.0)), len(values), values.std()
    return pd.DataFrame.from_dict(means, "index", columns=["value", "low", "high", "n", "sd"]).rename_axis("group")
