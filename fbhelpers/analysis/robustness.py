"""What fusion rules make of faults, and whose rows they listen to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analysis.composition import small_labels
from fbhelpers.analysis.seeds import over_seeds, paired_with
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.metrics.intervals import margins, ratio
from fbhelpers.metrics.scores import accuracy, balanced_accuracy
from fbhelpers.training.outcome import Outcome

BASELINE, CLEAN = "fedavg", "no fault"
ACCURACY, BALANCED, SMALL_RECALL, VOICE = "accuracy", "balanced accuracy", "small groups' recall", "voice"
TOLERANCE = 0.02  # a rule withstands a fault that costs it no more accuracy than this


def minority_shares(federation: Federation) -> np.ndarray:
    """The share of each client's training rows that is in the small groups, or without groups in the rare classes."""
    table = federation.table
    counts = federation.counts("group" if table.group else "target").to_numpy()
    return ratio(
        counts[:, small_labels(table.groups if table.group else table.classes)].sum(axis=1), counts.sum(axis=1), 0.0
    )


def _scores(outcome: Outcome, shares: np.ndarray, table: Table) -> dict[str, float]:
    """A run that diverged has no model, and is scored as one that always gives the same, commonest answer."""
    counts, clients = outcome.final_counts, outcome.client_roles()
    if table.group:
        right, actual, _ = (one[small_labels(table.groups), table.positive_code] for one in margins(counts))
    else:
        right, actual, _ = (one[small_labels(table.classes)] for one in margins(counts.sum(axis=0)))
    scores: dict[str, Any] = {
        ACCURACY: accuracy(counts.sum(axis=0)),
        BALANCED: balanced_accuracy(counts.sum(axis=0)),
        SMALL_RECALL: ratio(right.sum(), actual.sum()),
        VOICE: ratio(clients["influence"].to_numpy() @ shares, np.average(shares, weights=clients["rows"])),
    }
    if outcome.diverged:
        scores |= {ACCURACY: table.classes.counts.max() / len(table), BALANCED: 1 / len(table.classes.names)}
    return {name: float(value) for name, value in scores.items()}


def scores(keys: pd.DataFrame, outcomes: Sequence[Outcome], shares: Sequence[np.ndarray], table: Table) -> pd.DataFrame:
    """Each run's keys, guarantee and whether it diverged, and a row per measure.

    A rule's voice for the small groups is the part of the fused updates that their rows stand for, over their part of
    all rows. It is 1 for FedAvg weighted by size.
    """
    about = keys.assign(guarantee=[one.guarantee for one in outcomes], diverged=[one.diverged > 0 for one in outcomes])
    found = pd.DataFrame([_scores(*pair, table) for pair in zip(outcomes, shares, strict=True)])
    return pd.concat([about, found], axis=1).melt(list(about), var_name="measure")


def damage(frame: pd.DataFrame) -> pd.DataFrame:
    """The change in accuracy that each fault causes under each rule, and whether the rule `withstands` it.

    It must keep its balanced accuracy too, within twice the tolerance: where one class is rare, a useless model can
    keep most of the accuracy.
    """
    by = ["scenario", "epsilon", "fault", "fusion"]
    changes = over_seeds(paired_with(frame, "fault", CLEAN, "fusion"), ["measure", *by]).set_index(["measure", *by])
    changes = changes.sort_index(level=0, sort_remaining=False)
    plain, balanced = changes.loc[ACCURACY], changes.loc[BALANCED]
    diverged = frame.groupby(by, sort=False)["diverged"].any().reindex(plain.index)
    holds = (plain["value"] >= -TOLERANCE) & (balanced["value"] >= -2 * TOLERANCE) & ~diverged
    return plain.assign(diverged=diverged, withstands=holds).reset_index()
