"""The sentences of the chapter on predicting benefit and contribution."""

import numpy as np
import pandas as pd

from fbhelpers.analysis.pdfl.examples import TARGETS, Examples
from fbhelpers.analysis.pdfl.validation import SAME, UNSEEN
from fbhelpers.data.federation import Federation
from fbhelpers.display.prose.common import joined, setting, span
from fbhelpers.display.tables import number
from fbhelpers.errors import counted
from fbhelpers.metrics.scores import SMALL
from fbhelpers.training.recipe import Recipe

_LIKELY = 2 / 3
_WEAK = 0.1  # a rank correlation below this is called none
_PHRASES = {
    "benefit": ("likely gains", "may or may not gain", "likely does better alone"),
    "contribution": ("likely helps the model", "may or may not help it", "likely does not help it"),
}


def _leaning(chances: pd.Series) -> np.ndarray:
    """0 for likely, 1 for open, 2 for unlikely."""
    return np.select([chances >= _LIKELY, chances <= 1 - _LIKELY], [0, 2], 1)


def verdicts(predicted: pd.DataFrame, federation: Federation) -> pd.DataFrame:
    """A plain verdict per client. † marks one that is unlike the cohorts."""
    words = [np.array(_PHRASES[target])[_leaning(predicted[f"p_{target}"])] for target in TARGETS]
    verdict = pd.Series([f"{gain}; {gift}" for gain, gift in zip(*words, strict=True)], predicted.index)
    verdict += np.where(predicted["unfamiliar"] == "", "", " †")
    rows = federation.counts().sum(axis=1)
    chances = {
        f"chance of {target}": predicted[f"p_{target}"].map("{:.0%}".format, na_action="ignore") for target in TARGETS
    }
    return pd.DataFrame({"training rows": rows, **chances, "verdict": verdict.where(rows > 0, "has no rows")})


def set_up(federation: Federation, recipe: Recipe, epsilon: float | None) -> str:
    origin = "the data's own" if federation.scenario.kind == "natural" else f"dealt as {federation.scenario.label}"
    private = " The predictions are for training without DP, so they need not hold here." * (epsilon is not None)
    return (
        f"The federation has {counted(len(federation.clients), 'client')}, {origin}. The measurements train it for "
        f"{counted(recipe.rounds, 'round')} {setting(epsilon or np.inf)}, at one seed.{private}"
    )


def outlook(predicted: pd.DataFrame) -> str:
    sentences = []
    for target, (yes, no) in zip(
        TARGETS, (("to gain", "to do better alone"), ("to help the model", "not to help it")), strict=True
    ):
        known = predicted[predicted["unfamiliar"] != "no rows"]
        names = [known.index[_leaning(known[f"p_{target}"]) == side] for side in (0, 2, 1)]
        titles = (f"Likely {yes}", f"Likely {no}", f"Uncertain {target}")
        sentences += [
            f"{title}: client{'s' * (len(each) > 1)} {joined(each, 10)}."
            for title, each in zip(titles, names, strict=True)
            if len(each)
        ]
    return " ".join(sentences)


def unfamiliar(predicted: pd.DataFrame) -> str:
    outside = predicted.loc[~predicted["unfamiliar"].isin(["", "no rows"]), "unfamiliar"]
    if outside.empty:
        return ""
    ways = joined(dict.fromkeys(way for ways in outside for way in ways.split(", ")), 10)
    return (
        f"{len(outside)} of the {len(predicted)} clients lie outside the cohorts that the predictor learned from "
        f"({ways}). Their predictions and intervals may be off, so give more weight to what is measured."
    )


def agreement(predicted: pd.DataFrame, measured: pd.DataFrame) -> str:
    sentences = []
    for target in TARGETS:
        value, chances = measured[target].dropna(), predicted[f"p_{target}"]
        clear = value[(measured[f"{target}_low"] > 0) | (measured[f"{target}_high"] < 0)]
        inside = value.between(predicted[f"{target}_low"][value.index], predicted[f"{target}_high"][value.index])
        right = ((chances[clear.index] > 0.5) == (clear > 0)).sum()
        sign = (
            f"It is clearly above or below zero for {len(clear)}, and the predicted sign is right for {right} of those"
            if len(clear)
            else "For none is it clearly above or below zero"
        )
        sentences.append(
            f"Measured {target} is {span(value)}, inside the predicted interval for {inside.sum()} of "
            f"{counted(len(value), 'client')}. {sign}."
        )
    if few := int(measured["benefit_n"].between(1, SMALL - 1).sum()):
        sentences.append(f"For {counted(few, 'client')} benefit rests on fewer than {SMALL} rows.")
    return " ".join(sentences)


def shapley(measured: pd.DataFrame) -> str:
    values, errors = measured["shapley"], measured["shapley_error"]
    if values.isna().any():
        return "Some trainings diverged, so there are no Shapley values."
    high, low = values.idxmax(), values.idxmin()
    how = "Exact" if (errors == 0).all() else "Sampled"
    unclear = values[high] - values[low] <= 2 * (errors[high] + errors[low])
    return (
        f"{how} Shapley values share out the {number(measured.attrs['total'])} of weighted F1 that training adds: from "
        f"{number(values[low])} for client {low} to {number(values[high])} for client {high}."
        + " The sample does not tell even these two apart."
        * bool(unclear and how == "Sampled")
    )


def cohorts(examples: Examples) -> str:
    about = examples.about
    return (
        f"The shipped predictor learned from {about['cohort'].nunique():,} simulated federations, with {len(about):,} "
        f"clients in all, made from {joined(about['dataset'].unique())}."
    )


def imbalance(correlations: pd.DataFrame) -> str:
    sentences = []
    for target, rows in correlations[~correlations["measure"].isin(TARGETS)].groupby("target", sort=False):
        means = rows.groupby("measure")["value"].mean()
        best = means.abs().idxmax()
        direction = "rises most with" if means[best] > 0 else "falls most with"
        if abs(means[best]) < _WEAK:
            direction = "is tied to none, not even"
        spread = span(rows.loc[rows["measure"] == best, "value"])
        sentences.append(f"{target} {direction} {best} (rank correlation {spread} across datasets)")
    return f"Of the four measures, {sentences[0]}, and {sentences[1]}."


def trade_off(shares: pd.DataFrame) -> str:
    ties, mean = shares["rank correlation"], shares.mean()
    relation = (
        "Clients that give more tend to gain less"
        if ties.max() < -_WEAK
        else "Clients that give more tend to gain more"
        if ties.min() > _WEAK
        else "Giving and gaining are not tied in the same way in every dataset"
    )
    return (
        f"{relation} (rank correlation {span(ties)}). On average {mean['gain and give']:.0%} of simulated clients do "
        f"both, {mean['only give']:.0%} only give, {mean['only gain']:.0%} only gain, and {mean['neither']:.0%} do "
        "neither."
    )


def quality(evaluation: pd.DataFrame) -> str:
    means = evaluation.groupby(["protocol", "measures", "target"]).mean(numeric_only=True)
    sentences = []
    for protocol, lead in (
        (SAME, "Having learned from the same dataset"),
        (UNSEEN, "On a dataset that it has never seen"),
    ):
        gain, gift = (means.loc[protocol, "all", target] for target in TARGETS)
        sentences.append(
            f"{lead}, the predictor gets the sign of benefit right for {gain['accuracy']:.0%} of clients (the majority "
            f"guess: {gain['majority']:.0%}; AUC {gain['auc']:.2f}) and that of contribution for "
            f"{gift['accuracy']:.0%} ({gift['majority']:.0%}; {gift['auc']:.2f})."
        )
    unseen = means.loc[UNSEEN]
    return " ".join(sentences) + (
        f" There its 90% intervals cover {joined(unseen.loc['all', 'coverage'].map('{:.0%}'.format))}. From class "
        f"counts alone, the AUCs there are {joined(unseen.loc['counts', 'auc'].map('{:.2f}'.format))}."
    )


def importance(means: pd.DataFrame) -> str:
    tops = [means[means["target"] == target].nlargest(1, "value").iloc[0] for target in TARGETS]
    parts = [f"{top['target']} on “{top['family']}” (AUC falls by {number(top['value'])} without it)" for top in tops]
    return f"The predictions lean most on this: {parts[0]}, and {parts[1]}."


def own_cohorts(scores: pd.DataFrame) -> str:
    parts = [
        f"{row.target} with accuracy {number(row.accuracy)} ({number(row.low)} to {number(row.high)}; majority "
        f"{number(row.majority)}, AUC {number(row.auc)})"
        for row in scores.itertuples()
    ]
    return (
        f"The predictions here come from {scores['cohorts'].iloc[0]} cohorts simulated from this data. "
        f"Cross-validated by cohort, they give the sign of {parts[0]}, and of {parts[1]}."
    )


def headline(predicted: pd.DataFrame, measured: pd.DataFrame) -> str:
    gain, lose = measured["benefit_low"] > 0, measured["benefit_high"] < 0
    everyone = counted(measured["benefit"].count(), "client")
    if not (clear := gain | lose).any():
        return (
            f"None of the {everyone} clearly gains or loses by joining: the benefit is "
            f"{span(measured['benefit'])} in F1."
        )
    right = ((predicted["p_benefit"] > 0.5) == gain)[clear].sum()
    return (
        f"Of {everyone}, joining clearly helps {gain.sum() or 'none'} and clearly hurts {lose.sum() or 'none'}. Before "
        f"any training, the predictor gets {right} of these {clear.sum()} right."
    )
