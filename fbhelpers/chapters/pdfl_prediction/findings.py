"""The sentences of the chapter on predicting benefit and contribution."""

import numpy as np
import pandas as pd

from fbhelpers.chapters.decision.analysis import JOIN
from fbhelpers.data.federation import Federation
from fbhelpers.data.table import TINY
from fbhelpers.diagnostics.examples import TARGETS, Examples
from fbhelpers.diagnostics.validation import UNSEEN
from fbhelpers.errors import counted
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.report.phrases import joined, protection, sentences, setting, signed, span, whose_clients
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number

_LIKELY = 2 / 3
_MOST_NAMED = 4  # clients in one sentence; the table has them all
_WEAK = 0.1  # a rank correlation below this is called none
_PHRASES = {
    "benefit": ("likely gains", "may or may not gain", "likely does better alone"),
    "contribution": ("likely helps the model", "may or may not help the model", "likely does not help the model"),
}


def _leaning(chances: pd.Series) -> np.ndarray:
    """0 for likely, 1 for open, 2 for unlikely."""
    return np.select([chances >= _LIKELY, chances <= 1 - _LIKELY], [0, 2], 1)


def verdicts(predicted: pd.DataFrame, federation: Federation) -> pd.DataFrame:
    """A plain verdict per client. † marks one that is unlike the cohorts."""
    words = [np.array(_PHRASES[target])[_leaning(predicted[f"p_{target}"])] for target in TARGETS]
    verdict = pd.Series([f"{gain}; {gift}" for gain, gift in zip(*words, strict=True)], predicted.index)
    verdict += np.where(predicted["unfamiliar"] == "", "", " †")
    rows = federation.counts().sum(axis=1)[predicted.index]
    chances = {
        f"chance of {target}": predicted[f"p_{target}"].map("{:.0%}".format, na_action="ignore") for target in TARGETS
    }
    return pd.DataFrame({"training rows": rows, **chances, "verdict": verdict.where(rows > 0, "has no rows")})


def set_up(federation: Federation, recipe: str, rounds: int | None, stands_in: bool = False) -> str:
    """Whose data and which training the measurements are of."""
    hidden = f", {len(federation.tiny)} of them too small to show" if federation.tiny else ""
    return f"{whose_clients(federation, stands_in)}{hidden}; {recipe}" + (
        f", {counted(rounds, 'round')}" if rounds else ""
    )


def protects(privacy: pd.Series) -> str:
    """To follow `set_up`, from a row of `Comparison.privacy`."""
    if privacy["guarantee"] == "void":
        return ". ε is void, as chapter 0 explains"
    text = protection([(privacy["guarantee"], privacy["against"])])
    return text and f"{text}, in each training by itself"


def is_shown(federation: Federation) -> bool:
    """Whether two clients have rows, and one of them enough to appear in a report."""
    return bool((federation.sizes > 0).sum() > 1 and federation.sizes.max() >= TINY)


def too_few(federation: Federation) -> tuple[str, str]:
    """A title and a text, for a federation that has nothing to show."""
    if (federation.sizes > 0).sum() < 2:
        return "One client", "Only one client has rows, so there is no federation to gain from or give to."
    return "Too few rows", f"No client has {TINY} training rows, so none is shown. Use fewer clients."


def left_out(federation: Federation) -> str:
    tiny = pd.Index(federation.tiny)
    who = name_clients(tiny, len(federation.clients))
    return f"Left out below for having under {TINY} training rows: {who}." if len(tiny) else ""


def name_clients(names: pd.Index, everyone: int) -> str:
    if len(names) == everyone:
        return f"all {everyone}"
    if len(names) > _MOST_NAMED:
        return f"{len(names)} clients"
    return f"{'client' if len(names) == 1 else 'clients'} {joined(names)}"


def outlook(predicted: pd.DataFrame) -> str:
    known = predicted[predicted["unfamiliar"] != "no rows"]
    titles = {
        "benefit": ("Likely to gain", "Benefit uncertain", "Likely to do better alone"),
        "contribution": ("Likely to help the model", "Contribution uncertain", "Likely not to help it"),
    }
    return sentences(
        *(
            f"{titles[target][leaning]}: {name_clients(names, len(predicted))}."
            for target in TARGETS
            for leaning in (0, 2, 1)
            if len(names := known.index[_leaning(known[f"p_{target}"]) == leaning])
        )
    )


def unfamiliar(predicted: pd.DataFrame, advice: str = "Go by what is measured, not by what is predicted.") -> str:
    outside = predicted.loc[~predicted["unfamiliar"].isin(["", "no rows"]), "unfamiliar"]
    if outside.empty:
        return ""
    ways = joined(dict.fromkeys(way for ways in outside for way in ways.split(", ")), 10)
    return (
        f"{len(outside)} of the {len(predicted)} clients are unlike those that the predictor learned from ({ways}). "
        f"{advice}"
    )


def agreement(predicted: pd.DataFrame, measured: pd.DataFrame, epsilon: float | None = None) -> str:
    parts = [f"In weighted F1, {setting(epsilon or np.inf)} and at one seed:"]
    for target in TARGETS:
        value = measured[target].dropna()
        clear = value[(measured[f"{target}_low"] > 0) | (measured[f"{target}_high"] < 0)]
        inside = value.between(predicted[f"{target}_low"][value.index], predicted[f"{target}_high"][value.index])
        text = f"measured {target} is {span(value)}, inside the predicted interval for {inside.sum()} of {len(value)}"
        if len(clear):
            right = ((predicted[f"p_{target}"][clear.index] > 0.5) == (clear > 0)).sum()
            text += f"; the sign is right for {right} of {counted(len(clear), 'clear case')}"
        parts.append(f"{text}." if len(parts) == 1 else f"{sentence_case(text)}.")
    if few := int(measured["benefit_n"].between(1, SMALL - 1).sum()):
        parts.append(f"For {counted(few, 'client')}, benefit rests on under {SMALL} rows.")
    return sentences(*parts)


def shapley(measured: pd.DataFrame) -> str:
    values = measured["shapley"]
    errors = measured["shapley_error"]
    if values.isna().any():
        return "Some trainings diverged, so there are no Shapley values."
    high = values.idxmax()
    low = values.idxmin()
    how = "Exact" if (errors == 0).all() else "Sampled"
    unclear = how == "Sampled" and values[high] - values[low] <= 2 * (errors[high] + errors[low])
    total = measured.attrs["total"]
    # Beside the others' values, the total would give away those of clients that are left out.
    gain = f"{number(total)} of weighted F1" if np.isclose(values.sum(), total) else "weighted F1"
    return sentences(
        f"{how} Shapley values share out the {gain} that training adds: from "
        f"{number(values[low])} for client {low} to {number(values[high])} for client {high}.",
        "The sample does not tell even these two apart." if unclear else None,
    )


def cohorts(examples: Examples) -> str:
    about = examples.about
    return (
        f"The shipped predictor learned from {about['cohort'].nunique():,} simulated federations, with {len(about):,} "
        f"clients in all, made from {joined(about['dataset'].unique())}."
    )


def imbalance(strongest: pd.DataFrame) -> str:
    parts = []
    for _, row in strongest.iterrows():
        direction = "rises most with" if row["mean"] > 0 else "falls most with"
        if abs(row["mean"]) < _WEAK:
            direction = "is tied to none, not even"
        ends = span([row["min"], row["max"]])
        parts.append(f"{row['target']} {direction} {row['measure']} (rank correlation {ends} across datasets)")
    return f"Of the four measures, {', and '.join(parts)}."


def trade_off(shares: pd.DataFrame) -> str:
    ties = shares["rank correlation"]
    relation = "Giving and gaining are not tied in the same way in every dataset"
    if ties.max() < -_WEAK:
        relation = "Clients that give more tend to gain less"
    elif ties.min() > _WEAK:
        relation = "Clients that give more tend to gain more"
    both = shares["gain and give"]
    return (
        f"{relation} (rank correlation {span(ties)}). By dataset, {both.min():.0%} to {both.max():.0%} of the "
        "simulated clients do both."
    )


def quality(means: pd.DataFrame) -> str:
    """From `analysis.mean_quality`."""
    gain, gift = (means.loc[UNSEEN, "all", target] for target in TARGETS)
    useful = min(one["accuracy"] - one["majority"] for one in (gain, gift)) > 0
    return (
        f"On simulated federations of unseen datasets, without DP, it tells who gains for {gain['accuracy']:.0%} of "
        f"clients and who helps for {gift['accuracy']:.0%}; guessing gets {gain['majority']:.0%} and "
        f"{gift['majority']:.0%}. {'Use it as a first look.' if useful else 'Do not rely on it.'}"
    )


def importance(means: pd.DataFrame) -> str:
    tops = [means[means["target"] == target].nlargest(1, "value").iloc[0] for target in TARGETS]
    parts = [f"{top['target']} on “{top['family']}” (AUC falls by {number(top['value'])} without it)" for top in tops]
    return f"The predictions lean most on this: {parts[0]}, and {parts[1]}."


def own_cohorts(scores: pd.DataFrame) -> str:
    gain, gift = (row for _, row in scores.iterrows())
    return (
        f"The predictions here come from {gain['cohorts']} federations simulated from this data. Cross-validated, they "
        f"tell who gains for {gain['accuracy']:.0%} of clients and who helps for {gift['accuracy']:.0%}; guessing gets "
        f"{gain['majority']:.0%} and {gift['majority']:.0%}."
    )


def gains_and_gifts(parties: pd.DataFrame, contributions: pd.DataFrame, epsilon: float) -> str:
    """From chapter 0's verdicts, and `analysis.contributions`."""
    joining = parties[parties["verdict"] == JOIN]
    gains = f"no client clearly gains by joining ({span(parties['value'], signed)} in AUC)"
    if len(joining):
        who = name_clients(joining.index, len(parties))
        gains = f"joining clearly helps {who} ({span(joining['value'], signed)} in AUC)"
    known = contributions.dropna(subset="value")
    if known.empty:
        return f"{sentence_case(setting(epsilon))}, {gains}."
    top = known.loc[known["value"].idxmax()]
    doubt = "" if top["low"] > 0 else ", perhaps by chance"
    return (
        f"{sentence_case(setting(epsilon))}, {gains}. The model owes most to client {top.name} "
        f"({signed(top['value'])} in AUC{doubt})."
    )
