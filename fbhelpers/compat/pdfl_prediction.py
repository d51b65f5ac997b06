"""Chapter 3's calls in version 0.1."""

import pandas as pd

from fbhelpers.chapters.pdfl_prediction import analysis, findings
from fbhelpers.data.federation import Federation
from fbhelpers.training.recipe import Recipe


def set_up(federation: Federation, recipe: Recipe, epsilon: float | None) -> str:
    return f"Setting: {findings.set_up(federation, 'your recipe', recipe.rounds, epsilon)}."


def headline(predicted: pd.DataFrame, measured: pd.DataFrame) -> str:
    return findings.headline(measured)


def imbalance(correlations: pd.DataFrame) -> str:
    return findings.imbalance(analysis.strongest_correlations(correlations))


def quality(evaluation: pd.DataFrame) -> str:
    return findings.quality(analysis.mean_quality(evaluation))
