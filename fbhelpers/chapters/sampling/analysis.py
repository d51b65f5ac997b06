"""What each method does to the clients' rows and to the probabilities, and all that the notebook calls."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.imbalance import count_measures
from fbhelpers.chapters.sampling.deciding import effects, planned_looks, recommend, with_more_seeds
from fbhelpers.chapters.sampling.scoring import NOTHING, method_scores, with_rules_marked, with_threshold
from fbhelpers.data.federation import Federation
from fbhelpers.metrics.derived import steady_groups
from fbhelpers.metrics.measures import MACRO_F1

__all__ = [
    "best_advice",
    "effects",
    "imbalance_by_method",
    "imbalance_totals",
    "method_scores",
    "planned_looks",
    "predicted_to_observed",
    "recommend",
    "steady_groups",
    "subject",
    "what_clients_did",
    "with_more_seeds",
    "with_rules_marked",
    "with_threshold",
]
_WITHOUT_SIZES = {  # the notes of `fb.resample` that give a class's exact rows at a client
    r"its one row duplicated|k = [1-3] neighbours": "made from under 5 rows",
    r"cut to [1-4] rows? per": "cut to under 5 rows per",
}


def _shown_imbalance(federation: Federation) -> pd.DataFrame:
    counts = federation.counts().drop(federation.withheld)
    local = counts.to_numpy()
    with np.errstate(invalid="ignore"):  # no client with rows is left
        return pd.DataFrame(count_measures(local, local.sum(axis=0)), counts.index).assign(rows=local.sum(axis=1))


def imbalance_by_method(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """method, client, LI, LDI, QI and rows, among the clients that are not `withheld`."""
    return pd.concat(
        {method: _shown_imbalance(one) for method, one in federations.items()}, names=["method"]
    ).reset_index()


def imbalance_totals(local: pd.DataFrame) -> pd.DataFrame:
    """By method: all training rows, the median LI and LDI, the largest QI, and the clients that lack a class."""
    totals = local.groupby("method", sort=False).agg({"rows": "sum", "LI": "median", "LDI": "median", "QI": "max"})
    return totals.assign(**{"clients that lack a class": np.isinf(local["LI"]).groupby(local["method"]).sum()})


def what_clients_did(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """The record of each federation that was resampled, with a column `method`, less the `withheld` clients."""
    records = {
        method: one.resampling.record.drop(one.withheld) for method, one in federations.items() if one.resampling
    }
    done = pd.concat(record.assign(method=method) for method, record in records.items())
    return done.assign(note=done["note"].replace(_WITHOUT_SIZES, regex=True))


def predicted_to_observed(curves: pd.DataFrame, name: str) -> pd.Series:
    """From `runs.calibration`, by ε and method: a class's mean probability over its share of the test rows."""
    rows = curves[curves["name"] == name]
    sums = (
        rows[["predicted", "value"]].mul(rows["n"], axis=0).groupby([rows["epsilon"], rows["method"]], sort=False).sum()
    )
    return sums["predicted"] / sums["value"]


def subject(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of the data's own clients, which are never averaged with simulated ones; or all if there are none."""
    own = frame[frame["scenario"] == "natural"]
    return own if len(own) else frame


def best_advice(advice: pd.DataFrame) -> pd.DataFrame:
    """The one row with the largest gain, among the proven ones if there are any. Empty if no method gains."""
    candidates = advice[(advice["candidate"] != NOTHING) & advice[MACRO_F1].notna()]
    proven = candidates[candidates["method"] != NOTHING]
    return (proven if len(proven) else candidates).nlargest(1, MACRO_F1)
