"""What resampling and class weights do, paired by seed, and which of them to recommend."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from fbhelpers.data.federation import Federation
from fbhelpers.data.resampling import METHODS
from fbhelpers.diagnostics.imbalance import count_measures
from fbhelpers.metrics.derived import steady_groups
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1, measure, scorer
from fbhelpers.metrics.seeds import jointly, paired_with
from fbhelpers.running.runs import Runs
from fbhelpers.training.outcome import Outcome

__all__ = [
    "best_advice",
    "effects",
    "imbalance_by_method",
    "imbalance_totals",
    "method_scores",
    "recommend",
    "steady_groups",
    "subject",
    "what_clients_did",
]
NOTHING = "none"
WEIGHTS = "class weights"
ROUNDS = "rounds to converge"
_CHOOSING = "macro F1 on validation rows"
WORTHWHILE = 0.005  # a smaller gain in macro F1 is not worth changing the data for
_SETTLED = 0.01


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
    return pd.concat(record.assign(method=method) for method, record in records.items())


def _run_scores(outcome: Outcome) -> dict[str, float]:
    test = outcome.final_counts.sum(axis=0)
    curve = scorer("macro_f1")(outcome.validation_counts.sum(axis=1))
    settled = outcome.rounds[np.argmax(curve >= curve[-1] - _SETTLED)] if np.isfinite(curve[-1]) else np.nan
    tested = {label: float(scorer(measure(label).name)(test)) for label in (MACRO_F1, ACCURACY, BALANCED)}
    return tested | {ROUNDS: settled, _CHOOSING: curve[-1]}


def method_scores(runs: Runs) -> pd.DataFrame:
    """A row per run and measure: three test scores, macro F1 on the validation rows, and the rounds to converge.

    A run has converged at the first evaluation at which macro F1 on the validation rows is within 0.01 of its last.
    """
    rows = [outcome.final_counts.sum() for outcome in runs.outcomes]
    about = runs.keys.assign(guarantee=runs.guarantees, n=rows)
    return about.join(pd.DataFrame(map(_run_scores, runs.outcomes), dtype=float)).melt(list(about), var_name="measure")


def effects(scores: pd.DataFrame) -> pd.DataFrame:
    """Each method's difference from doing nothing, with intervals that hold jointly over the methods.

    `scores` has method, scenario, epsilon, seed, measure and value. The method is the result's `comparison`.
    """
    paired = paired_with(scores, "method", NOTHING).rename(columns={"method": "comparison"})
    same = ["scenario", "epsilon", "measure"]
    return pd.concat(
        [jointly(rows, [*same, "comparison"]) for _, rows in paired.groupby(same, sort=False)], ignore_index=True
    )


def recommend(differences: pd.DataFrame) -> pd.DataFrame:
    """Per scenario and ε: the `method` with the largest clear gain on the validation rows, or none.

    Without a clear gain, `candidate` is the method with the largest mean gain, if that would be worthwhile. The other
    columns are the candidate's effects on the test rows. Under DP no resampling can be either, since that
    voids the guarantee.
    """
    rows = []
    for (scenario, epsilon), each in differences.groupby(["scenario", "epsilon"], sort=False):
        allowed = each[(each["measure"] == _CHOOSING) & (np.isinf(epsilon) | ~each["comparison"].isin(METHODS))]
        best = allowed[allowed["value"] >= WORTHWHILE].sort_values(["side", "value"]).tail(1)
        candidate = best["comparison"].item() if len(best) else NOTHING
        method = candidate if (best["side"] > 0).any() else NOTHING
        changes = (
            each[each["comparison"] == candidate].set_index("measure")["value"].reindex([MACRO_F1, BALANCED, ACCURACY])
        )
        rows.append({"scenario": scenario, "epsilon": epsilon, "method": method, "candidate": candidate, **changes})
    return pd.DataFrame(rows)


def subject(frame: pd.DataFrame) -> pd.DataFrame:
    """The rows of the data's own clients, which are never averaged with simulated ones; or all if there are none."""
    own = frame[frame["scenario"] == "natural"]
    return own if len(own) else frame


def best_advice(advice: pd.DataFrame) -> pd.DataFrame:
    """The one row with the largest gain, among the proven ones if there are any. Empty if no method gains."""
    candidates = advice[(advice["candidate"] != NOTHING) & advice[MACRO_F1].notna()]
    proven = candidates[candidates["method"] != NOTHING]
    return (proven if len(proven) else candidates).nlargest(1, MACRO_F1)
