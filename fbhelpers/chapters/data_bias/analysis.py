"""What the table, its split and its federations are made of."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.imbalance import count_measures, imbalance
from fbhelpers.data.federation import PARTS, TEST, Federation
from fbhelpers.data.summary import column_summary, dropped_rows, left_out
from fbhelpers.data.suppression import is_tiny
from fbhelpers.metrics.composition import class_sizes, group_sizes, positive_rates, shown_groups

__all__ = [
    "class_sizes",
    "column_summary",
    "dropped_rows",
    "group_sizes",
    "imbalance_by_scenario",
    "left_out",
    "positive_rates",
    "shown_groups",
    "split_counts",
]
_MOST_SECURE_IN_REPORTS = 30  # a report has several federations, and the cryptography grows with clients squared


def split_counts(federation: Federation) -> pd.DataFrame:
    """Rows in each part, for everyone, each class and each group, and how many of the test rows are positive."""
    table = federation.table
    flags = pd.DataFrame({part: federation.part == code for code, part in enumerate(PARTS)})
    flags["test positives"] = (federation.part == TEST) & (table.classes.codes == table.positive_code)
    blocks = {
        "overall": flags.sum().to_frame("all").T,
        "class": flags.groupby(table.classes.codes).sum().set_axis(table.classes.names),
    }
    if table.reports_groups:
        by_group = flags.groupby(table.groups.pooled.codes).sum().set_axis(table.groups.pooled.names)
        blocks["group"] = by_group.loc[shown_groups(table)]
    return pd.concat(blocks, names=["scope", "name"])


def imbalance_by_scenario(federations: Mapping[str, Federation]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The measures with a row per scenario and client, and their global forms with a row per scenario.

    A client that is `withheld` keeps only its size, and takes no part in the medians. A ratio is left out if it would
    give the size of a client or a class of under five rows.
    """
    local = {}
    overall = {}
    for scenario, federation in federations.items():
        secure = len(federation.clients) <= _MOST_SECURE_IN_REPORTS
        frame = imbalance(federation, secure=secure)
        overall[scenario] = {"clients": len(frame), **frame.attrs.pop("global")}
        frame.insert(0, "rows", federation.sizes)
        if federation.table.reports_groups:
            groups = federation.pooled_counts().to_numpy()
            frame["LDI over groups"] = count_measures(groups, groups.sum(axis=0))["LDI"]
        frame.loc[federation.withheld, frame.columns.drop(["rows", "QI"])] = np.nan
        if federation.tiny:
            frame.loc[federation.tiny, "QI"] = np.nan
            overall[scenario]["QI"] = np.nan
        if is_tiny(federation.counts().sum().to_numpy()).any():
            overall[scenario]["LI"] = np.nan
        overall[scenario] |= frame.filter(like="LDI").median().to_dict()
        local[scenario] = frame
    summary = pd.DataFrame.from_dict(overall, orient="index").rename_axis("scenario")
    return pd.concat(local, names=["scenario"]).reset_index(), summary
