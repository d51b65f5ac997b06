"""The sentences and tables of a site's own report."""

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.comparison import ALONE, FEDERATED, PERSONALISED
from fbhelpers.chapters.consortium.findings import (
    PREDICTIONS,
    change,
    diagnosis_table,
    provenance,
    tests_table,
    uncompared,
    unfamiliar,
    units,
)
from fbhelpers.chapters.consortium.findings import set_up as study_set_up
from fbhelpers.chapters.decision.analysis import JOIN, OPEN, STAY, WORTHWHILE
from fbhelpers.errors import counted
from fbhelpers.report.phrases import joined, sentences, signed
from fbhelpers.report.tables import interval, number
from fbhelpers.sites.ledger import total_in_words
from fbhelpers.sites.own_results import OwnResults
from fbhelpers.sites.tallies import ALL, HELD_OUT, TRAINING

__all__ = ["PREDICTIONS", "diagnosis_table", "provenance", "tests_table", "unfamiliar"]

_MEASURES = {
    "auc": "AUC",
    "brier": "Brier score",
    "log_loss": "log loss",
    "calibration_slope": "calibration slope",
    "accuracy": "accuracy",
}
_SHOWN = 3


def set_up(results: OwnResults) -> str:
    rows = results.record["rows"]
    return (
        f"{results.record['site']} in {study_set_up(results.released.study)}; this site trained on "
        f"{counted(rows[TRAINING], 'row')} and held out {rows[HELD_OUT]:,}"
    )


def _gain(value: float, low: float, high: float) -> str:
    return "–" if np.isnan(value) else f"{signed(value)} ({number(low)} to {number(high)})"


def joining(verdict: pd.Series | None) -> str:
    if verdict is None:
        return "Too few rows to tell. An AUC takes training rows, and held-out rows of two classes."
    lead = {JOIN: "Yes", STAY: "No", OPEN: "Too few rows to tell"}[verdict["verdict"]]
    steadier = ", and clearly improves the Brier score" if verdict["low"] <= 0 < verdict["brier_low"] else ""
    reason = f"A gain of {WORTHWHILE:g} is ruled out."
    if verdict["high"] >= WORTHWHILE:
        reason = "The federated model clearly fits this site worse than its own, and personalising only undoes that."
    return sentences(
        f"{lead}. Joining changes this site's AUC by {_gain(*verdict[['value', 'low', 'high']])}, from "
        f"{number(verdict[ALONE])} alone to {number(verdict[PERSONALISED])} personalised{steadier}.",
        f"The federated model as it comes has {number(verdict[FEDERATED])}.",
        reason if verdict["verdict"] == STAY else None,
    )


def next_step(verdict: pd.Series | None, results: OwnResults) -> str:
    file = (
        f"personalised.json is the study's model, refitted on all {results.record['rows'][ALL]:,} of this site's rows."
    )
    if verdict is None:
        return f"{file} Nothing here shows how good it is, so test it on new rows before you use it."
    advice = {
        JOIN: "Use it.",
        STAY: "Expect no more of it than of a model from those rows alone.",
        OPEN: "Count on no gain from it yet: four times the rows would halve the interval.",
    }
    return f"{file} {advice[verdict['verdict']]}"


def _arms(scores: pd.DataFrame, by: str) -> pd.DataFrame:
    cells = scores.assign(cell=[interval(row) if pd.notna(row["value"]) else "–" for _, row in scores.iterrows()])
    table = cells.pivot_table("cell", by, "arm", aggfunc="first", sort=False).rename_axis(columns=None)
    gains = scores[scores["arm"] == PERSONALISED].set_index(by)[["gain", "gain_low", "gain_high"]]
    return table.assign(gain=pd.Series({name: _gain(*row) for name, row in gains.iterrows()}))


def scores_table(scores: pd.DataFrame) -> pd.DataFrame:
    return _arms(scores, "metric").rename(_MEASURES).rename_axis("measure")


def groups_table(by_group: pd.DataFrame) -> pd.DataFrame:
    table = _arms(by_group, "name")
    table.insert(0, "rows", by_group.groupby("name")["n"].first())
    return table.rename_axis("group")


def standing(results: OwnResults, row: pd.Series) -> str:
    study = results.released.study
    counts = results.counts
    own = counts.loc[results.record["site"]]
    others = counts.sum() - own
    return (
        f"This site has about {row['QI']:.0%} of all {units(study)}. “{study.positive}” makes up "
        f"{own[study.positive] / own.sum():.0%} here, and about {others[study.positive] / others.sum():.0%} elsewhere."
    )


def changes(tests: pd.DataFrame, series: list[dict]) -> str:
    if tests.empty:
        return "This site has no earlier study of these columns. A later one, on new rows, is compared with this."
    if (alarms := tests[tests["alarm"]]).empty:
        return sentences("Nothing has clearly changed since the earlier studies.", uncompared(tests, series))
    found = joined([change(test) for _, test in alarms.head(_SHOWN).iterrows()])
    return sentences(f"This site's rows have changed: {found}. Check the export.", uncompared(tests, series))


def spent(results: OwnResults) -> str:
    study = results.released.study
    ledger = results.ledger
    return (
        f"{counted(len(results.sent), 'message')}, with no row in them. They cost ε = {study.epsilon:g} for one "
        f"{study.unit}, against {study.against}. Over {counted(len(ledger), 'study', 'studies')}, this site has spent "
        f"{total_in_words(ledger, results.budget.delta)}. Its budget is ε = {results.budget.epsilon:g}."
    )


def ledger_table(ledger: pd.DataFrame) -> pd.DataFrame:
    budgets = {"ε": ledger["epsilon"].map("{:g}".format), "δ": ledger["delta"].map("{:g}".format)}
    return ledger.drop(columns=["epsilon", "delta"]).assign(**budgets)


def sent_table(sent: pd.DataFrame) -> pd.DataFrame:
    shown = sent[["time", "step", "content", "numbers", "sha256"]]
    return shown.assign(time=sent["time"].str[:19].str.replace("T", " "), sha256=sent["sha256"].str[:12])
