"""`fb.pdfl.imbalance_by_scenario`: the imbalance of several federations, in a form that can be shared."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.imbalance import count_measures, imbalance
from fbhelpers.data.federation import Federation, check_federation
from fbhelpers.data.suppression import is_tiny

_MOST_CLIENTS_FOR_SECURE_SUMS = 30  # the cryptography grows with the square of their number


def _shareable_imbalance(federation: Federation) -> tuple[pd.DataFrame, dict[str, float]]:
    check_federation(federation)
    local = imbalance(federation, secure=len(federation.clients) <= _MOST_CLIENTS_FOR_SECURE_SUMS)
    overall = {"clients": len(local), **local.attrs.pop("global")}
    local.insert(0, "rows", federation.sizes)
    if federation.table.reports_groups:
        group_counts = federation.pooled_counts().to_numpy()
        local["LDI over groups"] = count_measures(group_counts, group_counts.sum(axis=0))["LDI"]
    local.loc[federation.withheld, local.columns.drop(["rows", "QI"])] = np.nan
    if federation.tiny:
        local.loc[federation.tiny, "QI"] = np.nan
        overall["QI"] = np.nan
    if is_tiny(federation.counts().sum().to_numpy()).any():
        overall["LI"] = np.nan
    return local, overall | local.filter(like="LDI").median().to_dict()


def imbalance_by_scenario(federations: Mapping[str, Federation]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return `fb.imbalance` in a row for each scenario and client, and its global forms in a row for each scenario.

    >>> local, overall = fb.pdfl.imbalance_by_scenario(fb.federations(table, ["iid", "normal"]))

    If the table has groups, both also have "LDI over groups". A client in `federation.withheld` keeps only its size,
    and takes no part in the medians. A ratio is left out if it would give the size of a client or a class of under five
    rows.
    """
    local = {}
    overall = {}
    for scenario, federation in federations.items():
        local[scenario], overall[scenario] = _shareable_imbalance(federation)
    by_scenario = pd.DataFrame.from_dict(overall, orient="index").rename_axis("scenario")
    return pd.concat(local, names=["scenario"]).reset_index(), by_scenario
