"""Chapter 2's calls in version 0.1."""

import pandas as pd

from fbhelpers.chapters.dp_sweep import findings
from fbhelpers.chapters.dp_sweep.hypotheses import PERFORMANCE, UNFAIRNESS
from fbhelpers.data.table import Table
from fbhelpers.metrics.derived import steady_groups, under_represented
from fbhelpers.metrics.scores import available_measures, per_run
from fbhelpers.metrics.seeds import differences, summarise
from fbhelpers.running.runs import Runs

NO_GROUPS = findings.NO_GROUPS


def key_measures(metrics: pd.DataFrame) -> pd.DataFrame:
    available = set(available_measures(metrics)["label"])
    return per_run(metrics, [label for label in (*PERFORMANCE, *UNFAIRNESS) if label in available])


def _by_epsilon(scores: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return summarise(scores, by="epsilon"), differences(scores, of="epsilon", against=scores["epsilon"].max(), by=[])


def headline(scores: pd.DataFrame) -> str:
    return findings.headline(summarise(scores, "accuracy", "epsilon"))


def cost(scores: pd.DataFrame, study: Runs) -> str:
    majority = study.table.classes.counts.max() / len(study.table)
    return findings.cost(*_by_epsilon(scores[scores["measure"] == "accuracy"]), majority)


def fairness(scores: pd.DataFrame) -> str:
    return findings.fairness(*_by_epsilon(scores[scores["measure"].isin(UNFAIRNESS)]))


def fairness_measures(metrics: pd.DataFrame, scores: pd.DataFrame, table: Table) -> str:
    groups = steady_groups(metrics), under_represented(metrics)
    return findings.fairness_measures(set(scores["measure"]), *groups, table.positive)
