"""Chapter 3's calls in version 0.1."""

import pandas as pd

from fbhelpers.chapters.pdfl_prediction import analysis, findings
from fbhelpers.data.federation import Federation
from fbhelpers.report.phrases import sentences, setting, span, widest
from fbhelpers.training.recipe import Recipe

_BY_CHANCE = 20  # one 95% interval in so many excludes zero when there is no effect


def set_up(federation: Federation, recipe: Recipe, epsilon: float | None) -> str:
    doubt = "" if epsilon is None else " The predictions are for no DP, and need not hold here."
    about = findings.set_up(federation, "your recipe", recipe.rounds)
    return f"Setting: {about}, one seed, {setting(epsilon or float('inf'))}.{doubt}"


def headline(predicted: pd.DataFrame, measured: pd.DataFrame) -> str:
    lead = "At one seed"
    known = measured.dropna(subset="benefit")
    if known.empty:
        return "No client's benefit could be measured: that takes validation rows, and training that does not diverge."
    helped = known[known["benefit_low"] > 0]
    hurt = known[known["benefit_high"] < 0]
    if helped.empty and hurt.empty:
        most = widest(known.rename(columns={"benefit_low": "low", "benefit_high": "high"}))
        return (
            f"{lead}, no client clearly gains or loses by joining. The change in their F1 is "
            f"{span(known['benefit'])}, and could be as large as {most}."
        )
    parts = [
        f"{verb} {findings.name_clients(rows.index, len(measured))} ({span(rows['benefit'])} in F1)"
        for verb, rows in (("helps", helped), ("hurts", hurt))
        if len(rows)
    ]
    others = len(measured) - len(helped) - len(hurt)
    return sentences(
        f"{lead}, joining clearly {', and '.join(parts)}.",
        f"For the other {others} it is unclear." if others else None,
        f"Chance alone makes one client in {_BY_CHANCE} look clear." if len(known) >= _BY_CHANCE else None,
    )


def imbalance(correlations: pd.DataFrame) -> str:
    return findings.imbalance(analysis.strongest_correlations(correlations))


def quality(evaluation: pd.DataFrame) -> str:
    """Of the predictor that `predict_clients` uses, which has not learned from the cohorts of this evaluation."""
    return findings.quality(analysis.wide_summary(analysis.shipped("wide_evaluation.csv")))
