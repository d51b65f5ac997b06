"""The sentences of the privacy chapter."""

import pandas as pd

from fbhelpers.analysis.audit.membership import EVERYONE, LARGE_ONES, SMALL_ONES
from fbhelpers.analysis.hypotheses import compare
from fbhelpers.analysis.seeds import over_seeds, paired_with
from fbhelpers.display.prose.common import joined, setting, signed
from fbhelpers.display.tables import interval, number
from fbhelpers.errors import counted


def _refuted(audits: pd.DataFrame) -> pd.DataFrame:
    return audits[audits["bound"] > audits["claimed"]]


def audit(audits: pd.DataFrame) -> str:
    if len(refuted := _refuted(audits)):
        where = joined(
            f"{row.trainer} at ε = {row.epsilon:g} (bound {number(row.bound, 2)})" for row in refuted.itertuples()
        )
        return f"The audit refutes the claim for {where}. Do not rely on these ε."
    top = audits.loc[(audits["bound"] / audits["claimed"]).idxmax()]
    return (
        f"In all {counted(len(audits), 'audit')} the lower bound stays under the claim. It comes nearest for "
        f"{top['trainer']} at ε = {top['epsilon']:g}: {top['right']} of {top['guesses']} guesses are right, "
        "which proves "
        f"ε ≥ {number(top['bound'], 2)}."
    )


def duplicates(audits: pd.DataFrame) -> str:
    one, two, most, refuted = audits.iloc[0], audits.iloc[1], audits.iloc[-1], _refuted(audits)
    caught = (
        f"From {refuted['copies'].iloc[0]} rows on, the audit proves more than the printed ε."
        if len(refuted)
        else "An audit of this size cannot prove it."
    )
    return (
        f"A run that gives one row ε = {one['epsilon']:g} gives a person with {two['copies']:.0f} identical rows "
        f"ε = {number(two['per_person'], 1)}, and with {most['copies']:.0f} it is {number(most['per_person'], 1)}. "
        f"{caught} This is why resampling makes ε void."
    )


def membership(exposures: pd.DataFrame) -> str:
    means = over_seeds(exposures[exposures["name"] == EVERYONE], ["model", "epsilon"])
    parts = (
        f"for {model} it is {joined(f'{interval(row)} {setting(row.epsilon)}' for _, row in rows.iterrows())}"
        for model, rows in means.groupby("model", sort=False)
    )
    return f"The test's AUC over all rows is 0.5 if nothing leaks; {'; '.join(parts)}."


def small_against_large(exposures: pd.DataFrame) -> pd.DataFrame:
    pooled = exposures[(exposures["scope"] == "pooled") & exposures["name"].isin([SMALL_ONES, LARGE_ONES])]
    paired = paired_with(pooled.assign(measure="AUC"), "name", LARGE_ONES, "model")
    return compare(
        paired.assign(comparison=paired["model"] + " " + paired["epsilon"].map(setting).astype(str)), ("AUC",)
    )


def who(differences: pd.DataFrame, small: str) -> str:
    if differences["low"].isna().all():
        return f"Inconclusive: that takes {small} with test rows, and two seeds or more."
    parts = []
    for side, verb in ((1, "clearly more exposed"), (-1, "clearly less exposed"), (0, "not clearly different")):
        if len(rows := differences[differences["side"] == side]):
            parts.append(f"{verb} for {joined(f'{row.comparison} ({signed(row.value)})' for row in rows.itertuples())}")
    return f"In AUC against the rest, {small} are {'; and '.join(parts)}."


def headline(audits: pd.DataFrame, copies: pd.DataFrame) -> str:
    verdict = "The audit refutes a claimed ε." if len(_refuted(audits)) else "No audit refutes a claimed ε."
    two = copies.iloc[1]
    return (
        f"{verdict} But ε is per row: at ε = {two['epsilon']:g}, a person who appears twice has "
        f"{number(two['per_person'], 1)}."
    )
