"""The rule that turns a party's gains over going alone into a verdict on joining."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from fbhelpers.analyses.compare.arms import ALONE, ARMS, FEDERATED, PERSONALISED
from fbhelpers.metrics.intervals import ALPHA

JOIN = "join"
STAY = "stay alone"
OPEN = "too few rows to tell"
WORTHWHILE = 0.01  # of AUC


def verdicts(scores: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """Return a row for each ε and value of `by`, with each arm's AUC, the personalised gain and a `verdict`.

    The gain in AUC is in `value`, `low` and `high`, and that in Brier score in `brier`, `brier_low` and `brier_high`.
    """
    keys = [by, "epsilon"] if by else ["epsilon"]
    found = {name: rows.set_index(keys) for name, rows in scores.groupby(["metric", "arm"], sort=False)}
    gains = ["gain", "gain_low", "gain_high"]
    gain = found["auc", PERSONALISED][["n", *gains]].set_axis(["n", "value", "low", "high"], axis=1)
    gain[["brier", "brier_low", "brier_high"]] = found["brier", PERSONALISED][gains]
    # On few rows the Brier score is much the steadier of the two.
    clear = (gain["value"] > 0) & ((gain["low"] > 0) | (gain["brier_low"] > 0))
    misfit = (found["auc", FEDERATED]["gain_high"] < 0) & (gain["value"] < WORTHWHILE)
    verdict = np.select([gain["high"] < WORTHWHILE, clear, misfit], [STAY, JOIN, STAY], OPEN)
    aucs = {arm: found["auc", arm]["value"] for arm in ARMS if ("auc", arm) in found}
    return gain.assign(**aucs, verdict=verdict).reset_index()


def pays_from(judged: pd.DataFrame) -> float:
    """Return the smallest ε at and above which every verdict is to join, or NaN.

    Trying several ε thus adds no false gains.
    """
    downward = judged.sort_values("epsilon", ascending=False)
    return float(downward["epsilon"][downward["verdict"].eq(JOIN).cummin()].min())


def overall_verdict(average: str, parties: Sequence[str]) -> str:
    """Return the average party's verdict, unless more parties should join than chance explains, or all should stay."""
    joining = sum(verdict == JOIN for verdict in parties)
    if binom.sf(joining - 1, len(parties), ALPHA) < ALPHA:
        return JOIN
    if set(parties) == {STAY}:
        return STAY
    return average


def gain_in_words(row: pd.Series) -> str:
    """Write the gain in a row of `verdicts`, to follow "joining changes the AUC"."""
    gain = f"{row['value']:+z.3f} ({row['low']:z.3f} to {row['high']:z.3f})".replace("-", "−")
    text = f"by {gain}, from {row[ALONE]:.3f} alone"
    if row["low"] <= 0 < row["brier_low"]:
        text += ", and clearly improves the Brier score"
    return text
