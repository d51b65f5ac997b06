"""The sentences of the sampling chapter."""

import numpy as np
import pandas as pd

from fbhelpers.analysis.sampling import ACCURACY, BALANCED, MACRO_F1, NOTHING, ROUNDS, WEIGHTS
from fbhelpers.display.prose.common import joined, setting, signed, span
from fbhelpers.display.style import sentence_case
from fbhelpers.display.tables import number
from fbhelpers.errors import counted
from fbhelpers.experiments.study import Study

LEAVE = "leave the data alone"


def short(scenario: str) -> str:
    """A Dirichlet scenario by its α alone."""
    return f"α = {scenario.split('=')[1].split(',')[0]}" if scenario.startswith("dirichlet") else scenario


def label(method: str, epsilon: float) -> str:
    """A method's name, with the mark that it needs under DP."""
    return method + " (ε void)" * bool(np.isfinite(epsilon) and method not in (NOTHING, WEIGHTS))


def set_up(study: Study) -> str:
    keys, recipe = study.keys, study.cells[0].recipe
    failed = f" {counted(len(study.diverged), 'run')} diverged and are left out." * bool(len(study.diverged))
    return (
        f"{counted(len(keys), 'run')} of {counted(recipe.rounds, 'round')}: {keys['method'].nunique()} treatments × "
        f"{counted(keys['scenario'].nunique(), 'federation')} × {counted(keys['seed'].nunique(), 'seed')}, "
        f"{joined(map(setting, keys['epsilon'].unique()))}. Each is scored on "
        f"{study.counts.sum(axis=(1, 2, 3)).max():,} test rows that no method touches.{failed}"
    )


def balance(local: pd.DataFrame, scenario: str) -> str:
    rows, medians = (
        local.groupby("method", sort=False)["rows"].sum(),
        local.groupby("method", sort=False)["LI"].median(),
    )
    sizes = (rows / rows[NOTHING]).drop(NOTHING)
    lacking = int(np.isinf(local.loc[local["method"] == NOTHING, "LI"]).sum())
    text = (
        f"Under {short(scenario)}, the median client's LI goes from {number(medians[NOTHING], 1)} to "
        f"{joined(dict.fromkeys(number(value, 1) for value in medians.drop(NOTHING)))}. The federation ends with "
        f"{sizes.min():.0%} ({sizes.idxmin()}) to {sizes.max():.0%} ({sizes.idxmax()}) of its training rows."
    )
    return (
        text
        + f" No method can make a class that a client lacks, which is so for {counted(lacking, 'client')}."
        * bool(lacking)
    )


def overall(differences: pd.DataFrame) -> str:
    if differences["low"].isna().all():
        return "Telling the methods apart needs two seeds or more."
    sentences = []
    for epsilon, rows in differences.groupby("epsilon", sort=False):
        parts = []
        for measure in (MACRO_F1, BALANCED, ACCURACY):
            sides = rows.loc[rows["measure"] == measure, "side"]
            ways = [
                f"{verb} in {(sides == side).sum()}"
                for side, verb in ((1, "rises"), (-1, "falls"))
                if side in set(sides)
            ]
            parts.append(f"{measure} clearly {' and '.join(ways)}" if ways else f"{measure} changes clearly in none")
        sentences.append(
            f"{sentence_case(setting(epsilon))}, of {len(sides)} pairs of method and federation, {joined(parts)}."
        )
    return " ".join(sentences)


def convergence(means: pd.DataFrame, every: int) -> str:
    sentences = []
    for epsilon, rows in means[means["measure"] == ROUNDS].dropna(subset="value").groupby("epsilon", sort=False):
        rounds = rows.set_index("method")["value"]
        if NOTHING in rounds and len(others := rounds.drop(NOTHING)):
            sentences.append(
                f"{sentence_case(setting(epsilon))} training settles after {rounds[NOTHING]:.0f} rounds on average, "
                f"and after {span(others.round().astype(int))} with the methods."
            )
    return " ".join([*sentences, f"The models were scored every {counted(every, 'round')}."])


def advice_table(advice: pd.DataFrame) -> pd.DataFrame:
    unproven = (advice["method"] == NOTHING) & (advice["candidate"] != NOTHING)
    advised = (
        advice["method"].replace(NOTHING, LEAVE).mask(unproven, f"{LEAVE} (unproven: " + advice["candidate"] + ")")
    )
    names = {"federation": advice["scenario"].map(short), "privacy": advice["epsilon"].map(setting)}
    changes = {name: advice[name].map(signed) for name in (MACRO_F1, BALANCED, ACCURACY)}
    return pd.DataFrame({**names, "recommended": advised, **changes})


def recommendation(advice: pd.DataFrame) -> str:
    sentences = []
    for epsilon, rows in advice.groupby("epsilon", sort=False):
        parts = []
        for method, own in rows.groupby("method", sort=False):
            where = "at every skew" if len(own) == len(rows) > 1 else f"for {joined(own['scenario'].map(short))}"
            gain = f" (test macro F1 {' to '.join(dict.fromkeys(map(signed, own[MACRO_F1].agg(['min', 'max']))))})"
            parts.append(f"{LEAVE} {where}" if method == NOTHING else f"use {method} {where}{gain}")
        sentences.append(f"{sentence_case(setting(epsilon))}: {'; '.join(parts)}.")
    if len(unproven := advice[(advice["method"] == NOTHING) & (advice["candidate"] != NOTHING)]):
        top = unproven.loc[unproven[MACRO_F1].idxmax()]
        sentences.append(
            f"In {counted(len(unproven), 'case')} a method looks better but is not clearly so, by up to "
            f"{signed(top[MACRO_F1])} in test macro F1 ({top['candidate']} for {short(top['scenario'])} "
            f"{setting(top['epsilon'])}). More seeds would tell."
        )
    return " ".join(sentences)


def guarantee(scores: pd.DataFrame) -> str:
    void = joined(scores.loc[scores["guarantee"] == "void", "method"].unique())
    return (
        f"With {void}, ε is void: one person can move several rows, so those runs are not private. Class weights keep "
        "the guarantee, since the noised counts behind them are charged to ε."
    )


def headline(advice: pd.DataFrame, differences: pd.DataFrame) -> str:
    means, helped = differences.groupby("measure")["value"].mean(), advice[advice["method"] != NOTHING]
    return (
        f"On average, evening out the classes changes their mean recall by {signed(means[BALANCED])} and accuracy by "
        f"{signed(means[ACCURACY])}. By macro F1 it is clearly worth it in {len(helped) or 'none'} of "
        f"{counted(len(advice), 'setting')}."
    )
