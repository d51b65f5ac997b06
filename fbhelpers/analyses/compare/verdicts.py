"""The rule that turns a party's gains over going alone into a verdict on joining."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.stats import binom

from fbhelpers.analyses.compare.arms import ALONE, ARMS, PERSONALISED
from fbhelpers.analyses.compare.shrinking import GAIN, SHRUNK, with_smoothed
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.intervals import ALPHA
from fbhelpers.metrics.measures import MEASURES

# A verdict rests on the first metric, and mentions the second.
METRICS = ("auc", "brier", "log_loss", "calibration_slope", "accuracy")
CONTINUOUS_METRICS = ("r2", "mae", "rmse", "mean_error")
JOIN = "join"
STAY = "stay alone"
OPEN = "too few rows to tell"
WORTHWHILE = 0.01  # of AUC or R²
ESTIMATE = ["value", "low", "high"]


def verdicts(scores: pd.DataFrame, by: str | None = None) -> pd.DataFrame:
    """Return a row for each ε and value of `by`, with each arm's AUC, the personalised model's gains and a `verdict`.

    The verdict rests on `value`, `low` and `high` alone: the shrunk gain in AUC, or else the measured one, smoothed
    over ε. They never fall as ε grows, so a verdict can only move from staying alone toward joining.
    """
    main, second, *_ = CONTINUOUS_METRICS if CONTINUOUS_METRICS[0] in set(scores["metric"]) else METRICS
    if SHRUNK[0] not in scores:
        scores = with_smoothed(scores, scores.loc[scores["metric"] == main, GAIN])
    keys = [by, "epsilon"] if by else ["epsilon"]
    found = {name: rows.set_index(keys) for name, rows in scores.groupby(["metric", "arm"], sort=False)}
    gain = found[main, PERSONALISED][["n", *SHRUNK]].set_axis(["n", *ESTIMATE], axis=1)
    gain[["measured", "measured_low", "measured_high"]] = found[main, PERSONALISED][GAIN]
    gain[[second, f"{second}_low", f"{second}_high"]] = found[second, PERSONALISED][GAIN]
    levels = {arm: found[main, arm]["value"] for arm in ARMS if (main, arm) in found}
    return gain.assign(**levels, verdict=verdict_of(gain)).reset_index()


def verdict_of(gain: pd.DataFrame) -> np.ndarray:
    """Judge gains in AUC. One that is both clearly above zero and clearly small goes by the nearer of the two."""
    is_large = gain["value"] >= WORTHWHILE / 2
    return np.select([(gain["low"] > 0) & is_large, (gain["high"] < WORTHWHILE) & ~is_large], [JOIN, STAY], OPEN)


def pays_from(judged: pd.DataFrame) -> float:
    """Return the smallest ε at and above which every verdict is to join, or NaN."""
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
    text = f"by {gain}, from {row[ALONE]:z.3f} alone".replace("-", "−")
    for second in (METRICS[1], CONTINUOUS_METRICS[1]):
        if row["low"] <= 0 < row.get(f"{second}_low", 0):
            text += f". The {MEASURES[second].label} clearly improves"
    return text


def harms(overall: pd.DataFrame, by_group: pd.DataFrame, positive: str) -> list[str]:
    """List the scores at one ε that are clearly worse personalised than alone, each as in "the AUC, from … to …".

    Groups come last, the largest loss first. One with under 30 rows is left out, and so is the log loss, which says
    much the same as the Brier score, and the mean error, whose sign is seldom sure.
    """
    names = {"auc": "AUC", "brier": "Brier score", "calibration_slope": "calibration slope", "accuracy": "accuracy"}
    names["true_positive_rate"] = f"recall of “{positive}”"
    names |= {"rmse": "RMSE", "mae": "MAE"}
    found = []
    for scores in (overall.assign(name=""), by_group[by_group["n"] >= SMALL]):
        scores = scores[scores["metric"].isin(names)].set_index(["metric", "name"])
        alone = scores[scores["arm"] == ALONE]["value"]
        worse = scores[(scores["arm"] == PERSONALISED) & (scores["gain_high"] < 0)]
        for (metric, group), value in worse.sort_values("gain")["value"].items():
            whose = f" in the group “{group}”" if group else ""
            before, after = (MEASURES[metric].written(one).replace("-", "−") for one in (alone[metric, group], value))
            found.append(f"the {names[metric]}{whose}, from {before} to {after}")
    return found


def harms_in_words(found: Sequence[str], most: int = 4) -> str:
    """Put the result of `harms` in a sentence, or return "" if there is none."""
    if not found:
        return ""
    more = f"; and {counted(len(found) - most, 'other score')}" if len(found) > most else ""
    return f"Joining clearly worsens {'; '.join(found[:most])}{more}."
