"""`fb.diagnose`: what each client will gain and give, before any training."""

import os
import warnings
from functools import cache
from typing import TypeAlias

import numpy as np
import pandas as pd

from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.diagnostics.count_measures import from_counts
from fbhelpers.diagnostics.examples import Examples, shipped_examples
from fbhelpers.diagnostics.imbalance import checked_counts
from fbhelpers.diagnostics.moment_measures import from_moments
from fbhelpers.diagnostics.predictor import BenefitModel, thread_pools
from fbhelpers.errors import DataWarning, InputError, listing

Cohorts: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None
# The measures whose range is checked: what is said of a client below the range, and of one above it.
_RANGES = {
    "rows": ("fewer rows", "more rows"),
    "QI": ("a smaller share of the rows", "a larger share of the rows"),
    "LDI": (None, "a more unusual mix of classes"),
    "feature_shift": (None, "more unusual features"),
    "clients": ("fewer clients", "more clients"),
    "classes": ("fewer classes", "more classes"),
    "pooled_top_share": (None, "a more dominant class"),
    "pooled_rows": ("a smaller federation", "a larger federation"),
}
_CONTRIBUTION = ["p_contribution", "contribution", "contribution_low", "contribution_high"]


@cache
def _shipped_predictor(choice: str) -> BenefitModel:
    return BenefitModel.fit(shipped_examples(), choice)


def _unfamiliar(measures: pd.DataFrame, seen: pd.DataFrame) -> list[str]:
    """For each client, the ways in which it lies outside all that the predictor learned from."""
    measures, seen = (frame.assign(pooled_rows=frame["rows"] - np.log(frame["QI"])) for frame in (measures, seen))
    flags: dict[str, pd.Series] = {}
    for name, (below, above) in _RANGES.items():
        if name in measures:
            flags |= {below: measures[name] < seen[name].min() - 1e-9} if below else {}
            flags[above] = measures[name] > seen[name].max() + 1e-9
    return [
        ", ".join(words for words, flag in zip(flags, row, strict=True) if flag)
        for row in zip(*flags.values(), strict=True)
    ]


def predict_clients(source: Federation | pd.DataFrame, cohorts: Cohorts = None) -> pd.DataFrame:
    """`diagnose` without the warning, for callers that show the column `unfamiliar` themselves."""
    counts = source.counts() if isinstance(source, Federation) else checked_counts(source)
    holders = np.flatnonzero(counts.any(axis=1)).tolist()
    if len(holders) < 2:
        raise InputError("Only one client has rows, so there is no federation to gain from or give to. That takes two.")
    if counts.any(axis=0).sum() < 2:
        raise InputError("All rows are of one class, so there is nothing to learn. Check the counts.")
    measures = pd.DataFrame(from_counts(counts.to_numpy()[holders]))
    choice = "counts"
    if isinstance(source, Federation):
        shards = [source.rows(TRAIN, at) for at in holders]
        with thread_pools().limit(limits=1):
            measures = measures.join(from_moments(shards, counts.shape[1]))
            choice = "all"
    examples = shipped_examples() if cohorts is None else Examples.of(cohorts)
    predictor = _shipped_predictor(choice) if cohorts is None else BenefitModel.fit(examples, choice)
    frame = predictor.predict(measures).assign(unfamiliar=_unfamiliar(measures, examples.measures))
    frame = frame.set_axis(holders).reindex(range(len(counts))).set_axis(counts.index)
    return frame.fillna({"unfamiliar": "no rows"} | dict.fromkeys(_CONTRIBUTION, 0.0))


def diagnose(source: Federation | pd.DataFrame, *, cohorts: Cohorts = None) -> pd.DataFrame:
    """Predict what `fb.valuate` would measure in weighted F1 without DP, and train nothing.

    For `benefit` and `contribution` the result has the value, `p_` the chance that it is above 0, and `_low` and
    `_high`, a 90% interval. `unfamiliar` says how a client lies outside all those that the predictor learned from, and
    is empty if it does not. A client without rows contributes 0, and its benefit is undefined.

    Args:
        source: A federation, or class counts with a row per client and a column per class. A federation also gives
            measures of the clients' features, which make the predictions better.
        cohorts: What to learn from: the result of `fb.cohorts` or its CSV file. By default, the shipped cohorts of six
            datasets; the first call takes some seconds to learn from them.

    Warns:
        UserWarning: if any client is unfamiliar.
    """
    frame = predict_clients(source, cohorts)
    if len(outside := frame.loc[frame["unfamiliar"] != "", "unfamiliar"]):
        ways = ", ".join(dict.fromkeys(way for ways in outside for way in ways.split(", ")))
        warnings.warn(
            f"Clients {listing(outside.index)} lie outside the cohorts that the predictor has seen ({ways}), so their "
            "predictions and intervals may be off. fb.valuate measures instead.",
            DataWarning,
            stacklevel=2,
        )
    return frame
