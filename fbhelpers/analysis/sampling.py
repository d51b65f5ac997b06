"""What resampling and class weights do, paired by seed, and which of them to recommend."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from fbhelpers.analysis.hypotheses import compare
from fbhelpers.analysis.imbalance import imbalance
from fbhelpers.analysis.seeds import paired_with
from fbhelpers.data.federation import Federation
from fbhelpers.metrics.scores import balanced_accuracy, headline, macro_f1
from fbhelpers.training.outcome import Outcome

NOTHING, WEIGHTS = "none", "class weights"
MACRO_F1, ACCURACY, BALANCED, ROUNDS = "macro F1", "accuracy", "balanced accuracy", "rounds to converge"
_CHOOSING = "macro F1 on validation rows"
WORTHWHILE = 0.005  # a smaller gain in macro F1 is not worth changing the data for
_SETTLED = 0.01


def imbalance_by_method(federations: Mapping[str, Federation]) -> pd.DataFrame:
    """method, client, rows, LI, LDI and QI."""
    frames = {
        method: imbalance(one.counts(), secure=False).drop(columns="FI").assign(rows=one.counts().sum(axis=1))
        for method, one in federations.items()
    }
    return pd.concat(frames, names=["method"]).reset_index()


def _scores(outcome: Outcome) -> dict[str, float]:
    test, curve = outcome.final_counts.sum(axis=0), macro_f1(outcome.validation_counts.sum(axis=1))
    settled = outcome.rounds[np.argmax(curve >= curve[-1] - _SETTLED)] if np.isfinite(curve[-1]) else np.nan
    return {
        MACRO_F1: float(macro_f1(test)),
        ACCURACY: headline(outcome.final_counts)["accuracy"],
        BALANCED: float(balanced_accuracy(test)),
        ROUNDS: settled,
        _CHOOSING: curve[-1],
    }


def scores(keys: pd.DataFrame, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """Each run's keys, its guarantee, and a row per measure.

    A run has converged at the first evaluation at which macro F1 on the validation rows is within 0.01 of its last.
    """
    wide = keys.assign(guarantee=[outcome.guarantee for outcome in outcomes])
    wide = pd.concat([wide.reset_index(drop=True), pd.DataFrame(map(_scores, outcomes), dtype=float)], axis=1)
    return wide.melt([*keys, "guarantee"], var_name="measure")


def effects(frame: pd.DataFrame) -> pd.DataFrame:
    """Each method's difference from doing nothing, with intervals that hold jointly over the methods.

    `frame` has method, scenario, epsilon, seed, measure and value. The method is the result's `comparison`.
    """
    paired = paired_with(frame, "method", NOTHING).rename(columns={"method": "comparison"})
    parts = {
        key: compare(rows, (key[2],)) for key, rows in paired.groupby(["scenario", "epsilon", "measure"], sort=False)
    }
    return pd.concat([rows.assign(scenario=key[0], epsilon=key[1]) for key, rows in parts.items()], ignore_index=True)


def recommend(differences: pd.DataFrame) -> pd.DataFrame:
    """Per scenario and ε: the `method` with the largest clear gain on the validation rows, or none.

    Without a clear gain, `candidate` is the method with the largest mean gain, if that would be worthwhile. The other
    columns are the candidate's effects on the test rows. Under DP only class weights can be either, since resampling
    voids the guarantee.
    """
    rows = []
    for (scenario, epsilon), each in differences.groupby(["scenario", "epsilon"], sort=False):
        allowed = each[(each["measure"] == _CHOOSING) & (np.isinf(epsilon) | (each["comparison"] == WEIGHTS))]
        best = allowed[allowed["value"] >= WORTHWHILE].sort_values(["side", "value"]).tail(1)
        candidate = best["comparison"].item() if len(best) else NOTHING
        method = candidate if (best["side"] > 0).any() else NOTHING
        changes = (
            each[each["comparison"] == candidate].set_index("measure")["value"].reindex([MACRO_F1, BALANCED, ACCURACY])
        )
        rows.append({"scenario": scenario, "epsilon": epsilon, "method": method, "candidate": candidate, **changes})
    return pd.DataFrame(rows)
