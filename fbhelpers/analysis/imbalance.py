"""Düsing's measures of imbalance, from a table of counts with a row per client and a column per label."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.data.federation import Federation
from fbhelpers.metrics.intervals import ratio


def local_imbalance(counts: pd.DataFrame) -> pd.DataFrame:
    """Per client: LI (largest over smallest count), LDI (1 − cosine to the pooled counts) and QI (share of rows).

    LI is infinite when a label is absent. LI and LDI are undefined for a client with no rows.
    """
    local = counts.to_numpy(float)
    pooled, sizes = local.sum(axis=0), local.sum(axis=1)
    cosine = ratio(local @ pooled, np.linalg.norm(local, axis=1) * np.linalg.norm(pooled))
    label = np.where(sizes > 0, ratio(local.max(axis=1), local.min(axis=1), np.inf), np.nan)
    return pd.DataFrame({"LI": label, "LDI": np.maximum(1 - cosine, 0), "QI": sizes / sizes.sum()}, counts.index)


def global_imbalance(counts: pd.DataFrame) -> pd.Series:
    """For the federation: largest over smallest label, median LDI, and largest over smallest client."""
    pooled, sizes = counts.sum(axis=0).to_numpy(), counts.sum(axis=1).to_numpy()
    label, quantity = (float(ratio(values.max(), values.min(), np.inf)) for values in (pooled, sizes))
    return pd.Series({"LI": label, "LDI": local_imbalance(counts)["LDI"].median(), "QI": quantity})


def _counts(federation: Federation) -> dict[str, pd.DataFrame]:
    over_groups = {"groups": federation.counts("group")} if federation.table.group else {}
    return {"classes": federation.counts("target"), **over_groups}


def local_by_scenario(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """scenario, over (classes or groups), client, rows, LI, LDI, QI."""
    frames = {
        (scenario, over): local_imbalance(counts).assign(rows=counts.sum(axis=1))[["rows", "LI", "LDI", "QI"]]
        for scenario, federation in federations.items()
        for over, counts in _counts(federation).items()
    }
    return pd.concat(frames, names=["scenario", "over"]).reset_index()


def global_by_scenario(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """A row per scenario, with the global measures over classes and over groups."""
    rows = {}
    for scenario, federation in federations.items():
        measures = {over: global_imbalance(counts) for over, counts in _counts(federation).items()}
        rows[scenario] = {
            "clients": len(federation.clients),
            "largest ÷ smallest client": measures["classes"]["QI"],
            **{f"largest ÷ smallest of the {over}": values["LI"] for over, values in measures.items()},
            **{f"median LDI over {over}": values["LDI"] for over, values in measures.items()},
        }
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("scenario")
