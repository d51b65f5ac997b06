"""What fusion rules make of faults, and whose rows they listen to."""

import numpy as np
import pandas as pd

from fbhelpers.chapters.fusion.parameters import BASELINE, CLEAN
from fbhelpers.data.federation import Federation
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.intervals import ratio
from fbhelpers.metrics.measures import ACCURACY, AUC, BALANCED, SMALL_RECALL
from fbhelpers.metrics.scores import per_run
from fbhelpers.metrics.seeds import over_seeds, paired_with

VOICE = "voice"
TOLERANCE = 0.02  # a rule withstands a fault that costs it no more accuracy than this


def minority_shares(federation: Federation) -> np.ndarray:
    """The share of each client's training rows that is in the small groups, or without groups in the rare classes."""
    table = federation.table
    counts = (federation.pooled_counts() if table.reports_groups else federation.counts()).to_numpy()
    return ratio(counts[:, table.groups_or_classes.small].sum(axis=1), counts.sum(axis=1), 0.0)


def _voices(runs: Runs) -> list[float]:
    divisions = [cell.division(runs.table) for cell in runs.cells]
    examples = dict(zip(divisions, runs.cells, strict=True))
    shares = {division: minority_shares(cell.federate(runs.table)) for division, cell in examples.items()}
    voices = []
    for division, outcome in zip(divisions, runs.outcomes, strict=True):
        clients = outcome.client_roles()
        heard = clients["influence"].to_numpy() @ shares[division]
        voices.append(float(ratio(heard, np.average(shares[division], weights=clients["rows"]))))
    return voices


def with_rule_names(frame: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """With a column `rule`: the name in `fusion`, marked if `scores` shows that it makes ε void."""
    void = set(scores.loc[scores["guarantee"] == "void", "fusion"])
    return frame.assign(rule=[f"{name} (voids ε)" if name in void else name for name in frame["fusion"]])


def rule_scores(runs: Runs) -> pd.DataFrame:
    """A row per run and measure: accuracy, balanced accuracy, AUC, and the small groups' recall and voice.

    Their voice is the part of the fused updates that their rows stand for, over their part of all rows. It is 1 for
    FedAvg weighted by size. A run that diverged is scored as a model that always gives the commonest answer.
    """
    classes = runs.table.classes
    diverged = [outcome.diverged > 0 for outcome in runs.outcomes]
    measures = (ACCURACY, BALANCED, SMALL_RECALL, AUC)
    found = pd.DataFrame({name: per_run(runs.metrics, name)["value"] for name in measures})
    found.loc[diverged, [ACCURACY, BALANCED]] = classes.counts.max() / len(runs.table), 1 / len(classes.names)
    about = runs.keys.assign(guarantee=runs.guarantees, diverged=diverged, n=runs.counts.sum(axis=(1, 2, 3)).max())
    scores = about.join(found.assign(voice=_voices(runs))).melt(list(about), var_name="measure")
    positives = per_run(runs.metrics, SMALL_RECALL)["n"].max()
    return with_rule_names(scores.assign(n=scores["n"].mask(scores["measure"] == SMALL_RECALL, positives)), scores)


def worst_fault(damage: pd.DataFrame) -> str:
    """For FedAvg, in the first scenario."""
    own = damage[(damage["scenario"] == damage["scenario"].iloc[0]) & (damage["fusion"] == BASELINE)]
    return str(own.sort_values(["withstands", "value"])["fault"].iloc[0])


def damage(frame: pd.DataFrame) -> pd.DataFrame:
    """The change in accuracy that each fault causes under each rule, the `accuracy` left, and if it `withstands` it.

    It must keep its balanced accuracy too, within twice the tolerance: where one class is rare, a useless model can
    keep most of the accuracy.
    """
    by = ["scenario", "epsilon", "fault", "fusion"]
    changes = over_seeds(paired_with(frame, "fault", CLEAN, "fusion"), ["measure", *by]).set_index(["measure", *by])
    changes = changes.sort_index(level=0, sort_remaining=False)
    plain = changes.loc[ACCURACY]
    balanced = changes.loc[BALANCED]
    diverged = frame.groupby(by, sort=False)["diverged"].any().reindex(plain.index)
    holds = (plain["value"] >= -TOLERANCE) & (balanced["value"] >= -2 * TOLERANCE) & ~diverged
    left = frame[frame["measure"] == ACCURACY].groupby(by, sort=False)["value"].mean().reindex(plain.index)
    return with_rule_names(plain.assign(diverged=diverged, withstands=holds, accuracy=left).reset_index(), frame)
