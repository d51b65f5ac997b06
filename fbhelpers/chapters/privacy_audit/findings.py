"""The sentences of the audit chapter."""

import pandas as pd

from fbhelpers.analyses.audit.membership import EVERYONE
from fbhelpers.chapters.privacy_audit.mixes import GUESS, MONITOR
from fbhelpers.data.table import Table
from fbhelpers.report.phrases import (
    joined,
    minorities,
    named_minorities,
    nearest_one,
    room_left,
    sentences,
    setting,
    signed,
    under,
)
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import interval, number

_CHANCE = 0.5
_SLIGHT = 0.02


def _refuted(audits: pd.DataFrame) -> pd.DataFrame:
    return audits[audits["bound"] > audits["claimed"]]


def headline(audits: pd.DataFrame, copies: pd.DataFrame, files: pd.DataFrame | None = None) -> str:
    if files is not None:
        leaking = files.loc[files["bound"] > files["epsilon"], "maker"]
        if len(_refuted(audits)) or "fb.release" in set(leaking):
            return "The audit refutes a claimed ε."
        leak = "A saved run gives rows away, so share only releases." if len(leaking) else None
        return sentences("No audit refutes the ε of training or of fb.release.", leak)
    verdict = "The audit refutes a claimed ε." if len(_refuted(audits)) else "No audit refutes a claimed ε."
    two = copies.iloc[1]
    return (
        f"{verdict} Note that ε is per row: at ε = {two['epsilon']:g}, a person with {two['copies']:.0f} rows has "
        f"{number(two['per_person'], 1)}."
    )


def power(found: pd.DataFrame) -> str:
    """From `analysis.audit_power`: the largest fault that mostly passes, and the smallest that is mostly caught."""
    caught = 2 * found["caught"] > found["audits"]
    rows = [*found[~caught].nsmallest(1, "scale").itertuples(), *found[caught].nlargest(1, "scale").itertuples()]
    parts = [f"1/{1 / row.scale:g} of the noise is caught in {row.caught} of {row.audits} audits" for row in rows]
    return f"At ε = {found['epsilon'].iloc[0]:g}, a trainer that adds {'; '.join(parts)}."


def files(found: pd.DataFrame) -> str:
    """From `analysis.audit_files`."""
    parts = [
        f"{row.right} for {row.maker}" + (" (refuted)" if row.bound > row.epsilon else "") for row in found.itertuples()
    ]
    first = found.iloc[0]
    return (
        f"Of {first['guesses']} guesses from a file at ε = {first['epsilon']:g} whether one person was in the table, "
        f"the attacker gets right {joined(parts)}. Chance is half."
    )


def audit(audits: pd.DataFrame) -> str:
    if len(refuted := _refuted(audits)):
        where = (f"{row.trainer} at ε = {row.epsilon:g} (bound {number(row.bound, 2)})" for row in refuted.itertuples())
        return f"The audit refutes the claim for {joined(where, 3)}. Do not rely on these ε."
    top = audits.loc[(audits["bound"] / audits["claimed"]).idxmax()]
    return (
        f"On made-up rows, the attack comes closest where ε = {top['epsilon']:g} is claimed, and proves only "
        f"{number(top['bound'], 2)}."
    )


def duplicates(audits: pd.DataFrame) -> str:
    most = audits.iloc[-1]
    refuted = _refuted(audits)
    return sentences(
        f"Under an ε per row, a person with {most['copies']:.0f} identical rows has "
        f"{number(most['per_person'], 1)}, not "
        f"{most['epsilon']:g}.",
        f"The attack sees the excess from {refuted['copies'].iloc[0]} rows on." if len(refuted) else None,
        "Name the column of people with person, and do not oversample.",
    )


def membership(means: pd.DataFrame) -> str:
    """From the test's AUC by model, ε and name."""
    everyone = means[means["name"] == EVERYONE]
    leaking = everyone[everyone["low"] > _CHANCE]
    rows = leaking if len(leaking) else everyone
    top = rows.loc[rows["value"].idxmax()]
    found = f"{interval(top)} over all rows, for {top['model']} {setting(top['epsilon'])}"
    if pd.isna(top["low"]):
        return f"A row's loss tells whether it was trained on with an AUC of up to {found}. Chance is 0.5; add seeds."
    if leaking.empty:
        return (
            f"A row's loss does not clearly tell whether it was trained on. The highest AUC is {found}; chance is 0.5."
        )
    if top["value"] < _CHANCE + _SLIGHT:
        return f"A row's loss barely tells whether it was trained on. The highest AUC is {found}; chance is 0.5."
    return f"A row's loss gives away whether it was trained on: the AUC is up to {found}, where chance is 0.5."


def own_exposure(means: pd.DataFrame) -> str:
    """The test on the first model, which is the user's, at its smallest ε."""
    rows = means[(means["name"] == EVERYONE) & (means["model"] == means["model"].iloc[0])]
    row = rows.loc[rows["epsilon"].idxmin()]
    verb = "tells" if row["low"] > _CHANCE else "does not clearly tell"
    return (
        f"With the data's own clients {setting(row['epsilon'])}, a row's loss {verb} whether it was trained on "
        f"(AUC {number(row['value'], 2)})."
    )


def who(differences: pd.DataFrame, small: str) -> str:
    """From `analysis.small_against_large`. `small` is what the small groups are called."""
    if differences["low"].isna().all():
        return f"That takes {small} with test rows, and two seeds or more."
    parts = []
    for side, way in ((1, "more"), (-1, "less")):
        if len(rows := differences[differences["side"] == side]):
            where = (f"{row.model} {setting(row.epsilon)} ({signed(row.value)} AUC)" for row in rows.itertuples())
            parts.append(f"clearly {way} exposed under {joined(where)}")
    if not parts:
        return f"The AUC of the {small} does not clearly differ from the others'; {room_left(differences)}."
    return f"The {small} are {', and '.join(parts)}."


def exposed(differences: pd.DataFrame, table: Table) -> tuple[str, str]:
    """A title and a text."""
    return f"Are {minorities(table)} more exposed?", who(differences, named_minorities(table))


def mixes(means: pd.DataFrame, scenario: str) -> str:
    """From the summary of `mixes.mix_errors`, by ε and way."""
    errors = means.set_index(["way", "epsilon"])["value"]
    monitor = errors[MONITOR].sort_index(ascending=False)
    guess = errors[GUESS].mean()
    shown = dict.fromkeys([monitor.index[0], nearest_one(monitor.index), monitor.index[-1]])
    found = joined(f"{number(monitor[epsilon], 2)} {setting(epsilon)}" for epsilon in shown)
    telling = monitor.index[(monitor < guess / 2) & (monitor.index < float("inf"))]
    whose = sentence_case(under(scenario.partition("(")[0]))
    return sentences(
        f"{whose}, the server's estimate of a client's mix of classes is off by {found}. "
        f"Guessing the federation's mix for all is off by {number(guess, 2)}.",
        f"So even ε = {telling.min():g} for each row does not hide that mix. Shared noise shows only the sum."
        if len(telling)
        else None,
    )
