"""The sentences and tables of the decision chapter."""

import math

import numpy as np
import pandas as pd

from fbhelpers.analyses.compare.comparison import ALONE, ARMS, FEDERATED, PERSONALISED, POOLED, Comparison
from fbhelpers.chapters.decision.analysis import JOIN, OPEN, STAY, WORTHWHILE
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import TINY, Table
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.report.phrases import joined, model_name, protection, sentences, setting, signed, whose_clients
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number
from fbhelpers.training.run import why_void

_MOST_NAMED = 6  # in a sentence of the answer
_MOST_IN_A_LIST = 25
_BY_CHANCE = 20  # one party in so many may seem to gain clearly when none does
_FALSE_ALARMS = 0.05
_TRUSTED_SLOPES = (0.9, 1.1)
NO_AUC = (
    "Too few rows to tell. An AUC takes a party with five rows or more, and held-out rows of two classes. No party has "
    "that, so merge small ones, or gather more rows."
)


def no_parties(parties: Federation | None) -> tuple[str, str]:
    """A title and a text."""
    if parties is None:
        return "No parties", (
            "The data does not say who holds each row, so there is nobody to decide for. Name that column with the "
            "parameter client, give one file for each party, or simulate parties with focus, as in “dirichlet”."
        )
    return "One party", "One party holds all the training rows, so it has nobody to federate with. Check client."


def data_warnings(table: Table) -> str:
    count = counted(len(table.account.warnings), "warning")
    return (
        f"Reading the data gave {count}, under Details in the report's file. Rows or a party may be missing or misread."
    )


def _of_parties(text: str) -> str:
    return text.replace("clients", "parties").replace("client", "party")


def set_up(comparison: Comparison, epsilon: float, stands_in: bool) -> str:
    folds = comparison.folds
    privacy = comparison.privacy.loc[epsilon]
    scored = "scored on its own test rows" if folds.count == 1 else f"{folds.count}-fold cross-validation"
    return (
        f"{whose_clients(folds.whole, stands_in, 'party', 'parties')}; "
        f"{model_name(comparison.recipes[epsilon], comparison.table)}, {scored}, {counted(folds.repeats, 'repeat')}"
        + _of_parties(protection([(privacy["guarantee"], privacy["against"])]))
    )


def _gain(row: pd.Series) -> str:
    return "–" if np.isnan(row["value"]) else f"{signed(row['value'])} ({number(row['low'])} to {number(row['high'])})"


def _as_gain(row: pd.Series) -> str:
    return _gain(pd.Series({"value": row["gain"], "low": row["gain_low"], "high": row["gain_high"]}))


def headline(verdict: str, average: pd.Series, parties: pd.DataFrame) -> str:
    lead = {JOIN: "Federate", STAY: "Do not federate", OPEN: "Too few rows to tell"}[verdict]
    joining = int((parties["verdict"] == JOIN).sum())
    if verdict == JOIN and average["verdict"] != JOIN:
        lead = "Federate, for the sake of some"
    if np.isnan(average["value"]):
        return f"No answer: training diverged {setting(average['epsilon'])}. Lower learning_rate."
    who = f"{joining or 'none'} of the {len(parties):,} parties clearly {'gain' if joining > 1 else 'gains'}"
    steadier = ", and clearly improves its Brier score" if average["low"] <= 0 < average["brier_low"] else ""
    return (
        f"{lead}. {sentence_case(setting(average['epsilon']))}, joining changes the average party's AUC by "
        f"{_gain(average)}, from {number(average[ALONE])} alone{steadier}. Taken one by one, {who}."
    )


def _names(rows: pd.DataFrame, most: int) -> str:
    return joined(rows.index, most) if len(rows) <= most else f"{len(rows):,} parties"


def who(parties: pd.DataFrame) -> str:
    joining, staying, undecided = (parties[parties["verdict"] == verdict] for verdict in (JOIN, STAY, OPEN))
    gains = undecided["value"].dropna()
    return sentences(
        f"Join: {_names(joining, _MOST_NAMED)}." if len(joining) else None,
        f"Stay alone: {_names(staying, _MOST_NAMED)}." if len(staying) else None,
        f"Too few rows to tell: {_names(undecided, _MOST_NAMED)}." if len(undecided) else None,
        f"Of their {len(gains):,} estimates, {counted(int((gains > 0).sum()), 'points', 'point')} to a gain."
        if len(gains) > 1
        else None,
    )


def smallest_epsilon(average: pd.DataFrame, smallest: float) -> str:
    """From the average party's verdicts, and the ε that joining pays from."""
    by_epsilon = average.set_index("epsilon").sort_index()
    if np.isnan(smallest):
        loosest = by_epsilon.iloc[-1]
        return f"None is shown to pay. {sentence_case(setting(loosest.name))}, the average gain is {_gain(loosest)}."
    if np.isinf(smallest):
        return "For the average party, joining clearly pays only without DP."
    below = by_epsilon.index[by_epsilon.index < smallest]
    lower = f"and is not shown to at {below[-1]:g}" if len(below) else "the smallest tried"
    gain = signed(by_epsilon.loc[smallest, "value"])
    return f"For the average party, joining pays from ε = {smallest:g} ({gain} AUC), {lower}."


def pooling(against_personalised: pd.DataFrame, epsilon: float) -> str:
    row = against_personalised.set_index(["epsilon", "arm", "metric"]).loc[epsilon, POOLED, "auc"]
    text = f"One model from all rows in one place, without DP, would change AUC by a further {_as_gain(row)}"
    if row["gain_high"] < WORTHWHILE:
        return f"{text}: no reason to move rows."
    return f"{text}, which is {'a clear gain' if row['gain_low'] > 0 else 'no clear gain'}."


def groups(by_group: pd.DataFrame, positive: str, epsilon: float) -> str:
    """From `Comparison.by_group`."""
    own = by_group[(by_group["epsilon"] == epsilon) & (by_group["arm"] == PERSONALISED)].dropna(subset="value")
    auc, recall = (own[own["metric"] == name].set_index("name") for name in ("auc", "true_positive_rate"))
    recall = recall[recall["n"] >= (SMALL if (recall["n"] >= SMALL).sum() > 1 else TINY)].sort_values("value")
    if len(recall) < 2:
        return f"Fewer than two groups have {TINY} rows of “{positive}”, so they cannot be compared."
    losing = auc.index[auc["gain_high"] < 0]
    low = recall.iloc[0]
    high = recall.iloc[-1]
    doubt = "" if low["high"] < high["low"] else ", perhaps by chance"
    return sentences(
        f"Joining clearly lowers AUC for {joined(losing, 3)}." if len(losing) else "No group's AUC clearly falls.",
        f"Of “{positive}”, the personalised models find {high['value']:.0%} in {high.name} and {low['value']:.0%} in "
        f"{low.name}{doubt}; alone, {high['value'] - high['gain']:.0%} and {low['value'] - low['gain']:.0%}.",
    )


def next_step(verdict: str, average: pd.Series, parties: pd.DataFrame, guarantee: str) -> str:
    if verdict == STAY:
        differ = average[FEDERATED] < average[ALONE] - WORTHWHILE and average[POOLED] < average[ALONE] - WORTHWHILE
        cause = " Even pooling does worse, so check that all code their columns alike." if differ else ""
        return f"Let each party train its own model.{cause}"
    if verdict == OPEN:
        return "Count on no gain yet. Four times the rows would halve the intervals; until then, decide by cost."
    make = "Train one model together"
    if guarantee in ("record", "person"):
        make = f"Make the model with fb.release at ε = {average['epsilon']:g}"
    needed = " The gains assume that all join, also those who gain nothing." if STAY in set(parties["verdict"]) else ""
    return f"{make}, and let each party personalise it.{needed}"


def _margin(row: pd.Series) -> str:
    margin = max(row["high"] - row["value"], row["value"] - row["low"])
    return "–" if np.isnan(row["value"]) else f"{signed(row['value'])} ±{number(margin)}"


def table_of(judged: pd.DataFrame) -> pd.DataFrame:
    """For `analysis.by_party` or `analysis.by_size`."""
    size = {"parties": judged["parties"]} if "parties" in judged else {"rows": judged["n"]}
    brier = judged[["brier", "brier_low", "brier_high"]].set_axis(["value", "low", "high"], axis=1)
    smallest = judged["pays_from"].map("{:g}".format).replace({"nan": "–", "inf": "no DP"})
    return pd.DataFrame(
        {**size, **judged[list(ARMS)], "gain in AUC": [_margin(row) for _, row in judged.iterrows()]}
        | {"gain in Brier": [_margin(row) for _, row in brier.iterrows()]}
        | {"verdict": judged["verdict"], "pays from ε": smallest}
    )


def by_name(parties: pd.DataFrame) -> str:
    """For many parties, whose table goes by size: the names of those with a verdict."""
    decided = {verdict: parties.index[parties["verdict"] == verdict] for verdict in (JOIN, STAY)}
    parts = [
        f"{verdict.capitalize()}: {joined(names, _MOST_IN_A_LIST)}." for verdict, names in decided.items() if len(names)
    ]
    rest = (
        "The others have too few rows to tell by themselves" if parts else "No party has enough rows to tell by itself"
    )
    return sentences(*parts, f"{rest}: go by the line for their size.")


def how_to_read(parties: pd.DataFrame, typical: int) -> str:
    unscored = int(parties[ALONE].isna().sum())
    scored = len(parties) - unscored
    return sentences(
        "“Join”: AUC rises, and the gain in AUC or in Brier score is clear.",
        f"“Stay alone”: a gain of {WORTHWHILE:g} is ruled out, or the shared model does not fit the party.",
        f"The average is over the {typical:,} parties with at least {SMALL} rows, {TINY} outside their commonest class."
        if typical < scored
        else None,
        f"{counted(unscored, 'party has', 'parties have')} no AUC, for too few rows or one class."
        if unscored
        else None,
        f"Chance alone can tell up to one party in {_BY_CHANCE} to join." if scored >= _BY_CHANCE / 2 else None,
    )


def calibration(average: pd.DataFrame, overall: pd.DataFrame, epsilon: float) -> str:
    """From `Comparison.mean` and `Comparison.overall`."""
    brier = average[(average["epsilon"] == epsilon) & (average["metric"] == "brier")].set_index("arm")
    scores = joined(f"{number(brier.loc[arm, 'value'])} {arm}" for arm in (ALONE, FEDERATED, PERSONALISED))
    slope = overall.set_index(["epsilon", "arm", "metric"]).loc[epsilon, PERSONALISED, "calibration_slope"]
    reading = "does not clearly differ from the ideal 1"
    if slope["high"] < 1 or slope["low"] > 1:
        reading = "means risks that are too " + ("extreme" if slope["high"] < 1 else "timid")
        reading = "is near the ideal 1" if _TRUSTED_SLOPES[0] <= slope["value"] <= _TRUSTED_SLOPES[1] else reading
    bounds = f"{number(slope['value'], 2)} ({number(slope['low'], 2)} to {number(slope['high'], 2)})"
    return sentences(
        f"The average party's Brier score, the mean squared error of its risks, is {scores}. Lower is better.",
        None if np.isnan(slope["value"]) else f"Over all rows, personalised has a slope of {bounds}, which {reading}.",
    )


def protects(comparison: Comparison, epsilon: float) -> str:
    """For a reader who knows no DP. The bound on any test's power is e^ε × its false alarms + δ."""
    privacy = comparison.privacy.loc[epsilon]
    if privacy["guarantee"] == "none":
        return "Nothing: this answer is for training without differential privacy. Set remedy_epsilon to add it."
    if privacy["guarantee"] == "void":
        return f"Nothing. {why_void(comparison.recipes[epsilon])}"
    unit = {"record": "one row", "person": "one person's rows at one party", "client": "a whole party's data"}
    power = math.exp(min(epsilon, 10)) * _FALSE_ALARMS + privacy["delta"]
    bound = (
        f"a test of whether it was used, if wrong about {_FALSE_ALARMS:.0%} of outsiders, finds at most "
        f"{math.ceil(100 * power)}% of insiders"
        if power < 0.99
        else "the formal promise is weak"
    )
    shared = privacy["noise"] == "shared" and privacy["honest"] > 1
    return sentences(
        f"Training adds noise, so that the shared model barely depends on {unit[privacy['guarantee']]}: at "
        f"ε = {epsilon:g} and δ = {privacy['delta']:g}, {bound}.",
        f"That holds against {_of_parties(privacy['against'])}.",
        f"It needs {privacy['honest']:,} parties to add their share of the noise honestly." if shared else None,
        "A person with several rows is protected less." if privacy["guarantee"] == "record" else None,
        "It does not cover a personalised model, which must stay with its party, nor this report.",
    )
