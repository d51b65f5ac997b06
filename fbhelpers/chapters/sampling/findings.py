"""The sentences of the sampling chapter."""

import numpy as np
import pandas as pd

from fbhelpers.chapters.sampling.analysis import NOTHING, ROUNDS, WEIGHTS, best_advice, subject
from fbhelpers.data.resampling import METHODS
from fbhelpers.errors import counted
from fbhelpers.metrics.measures import ACCURACY, BALANCED, MACRO_F1
from fbhelpers.report.phrases import grid_size, joined, left_out, scored_on, sentences, setting, signed, span, under
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number
from fbhelpers.running.runs import Runs

LEAVE = "leave the data alone"


def short(scenario: str) -> str:
    """A Dirichlet scenario by its α alone."""
    return f"α = {scenario.split('=')[1].split(',')[0]}" if scenario.startswith("dirichlet") else scenario


def label(method: str, epsilon: float) -> str:
    """A method's name, with the mark that it needs under DP."""
    return f"{method} (ε void)" if np.isfinite(epsilon) and method in METHODS else method


def marked(frame: pd.DataFrame, column: str = "method") -> pd.DataFrame:
    """With that mark on each method in this column."""
    return frame.assign(**{column: list(map(label, frame[column], frame["epsilon"]))})


def set_up(runs: Runs) -> str:
    tested = f"Each is {scored_on(runs)} that no method touches."
    return sentences(grid_size(runs), tested, left_out(runs))


def balance(totals: pd.DataFrame, scenario: str) -> str:
    """From `analysis.imbalance_totals`."""
    if not totals["rows"].any():
        return f"Under {short(scenario)}, all clients are withheld."
    sizes = (totals["rows"] / totals["rows"][NOTHING]).drop(NOTHING)
    after = dict.fromkeys(number(value, 1) for value in totals["LI"].drop(NOTHING))
    lacking = totals["clients that lack a class"][NOTHING]
    return sentences(
        f"Under {short(scenario)}, the median client's LI goes from {number(totals['LI'][NOTHING], 1)} to "
        f"{joined(after)}. The federation ends with {sizes.min():.0%} ({sizes.idxmin()}) to {sizes.max():.0%} "
        f"({sizes.idxmax()}) of its training rows.",
        f"No method can make a class that a client lacks, which is so for {counted(lacking, 'client')}."
        if lacking
        else None,
    )


def overall(effects: pd.DataFrame, rarest: str | None = None) -> str:
    """What evening out trades, at the least private setting. The `rarest` class need not be the positive one."""
    rows = subject(effects[effects["epsilon"] == effects["epsilon"].max()])
    recall, accuracy = (rows.loc[rows["measure"] == name, "value"] for name in (BALANCED, ACCURACY))
    text = (
        f"{sentence_case(setting(rows['epsilon'].iloc[0]))}, on average the methods change the classes' mean recall by "
        f"{span(recall, signed)}, and accuracy by {span(accuracy, signed)}."
    )
    if (recall > 0).all() and (accuracy < 0).all():
        missed = f"“{rarest}”" if rarest else "a rare class"
        return f"{text} So use one if missing {missed} costs you more than predicting it wrongly."
    return f"{text} None finds more of the rare classes." if (recall <= 0).all() else text


def convergence(means: pd.DataFrame, every: int) -> str:
    parts = []
    for epsilon, rows in means[means["measure"] == ROUNDS].dropna(subset="value").groupby("epsilon", sort=False):
        rounds = rows.set_index("method")["value"]
        if NOTHING in rounds and len(others := rounds.drop(NOTHING)):
            parts.append(
                f"{sentence_case(setting(epsilon))} training settles after {counted(round(rounds[NOTHING]), 'round')} "
                f"on average, and after {span(others.round().astype(int))} with the methods."
            )
    return sentences(*parts, f"The models were scored every {counted(every, 'round')}.")


def advice_table(advice: pd.DataFrame) -> pd.DataFrame:
    unproven = (advice["method"] == NOTHING) & (advice["candidate"] != NOTHING)
    advised = (
        advice["method"].replace(NOTHING, LEAVE).mask(unproven, f"{LEAVE} (unproven: " + advice["candidate"] + ")")
    )
    names = {"federation": advice["scenario"].map(short), "privacy": advice["epsilon"].map(setting)}
    changes = {name: advice[name].map(signed) for name in (MACRO_F1, BALANCED, ACCURACY)}
    return pd.DataFrame({**names, "recommended": advised, **changes})


def _gain(rows: pd.DataFrame) -> str:
    places = [short(name) for name in rows["scenario"] if name != "natural"]
    return f"{span(rows[MACRO_F1], signed)} macro F1" + (f" under simulated skew {joined(places)}" if places else "")


def _use(rows: pd.DataFrame) -> str:
    return joined(f"{method} ({_gain(own)})" for method, own in rows.groupby("method", sort=False))


def recommendation(advice: pd.DataFrame) -> str:
    parts = []
    for epsilon, rows in subject(advice).groupby("epsilon", sort=False):
        proven = rows[rows["method"] != NOTHING]
        if len(proven):
            text = f"use {_use(proven)}" + (f", and otherwise {LEAVE}" if len(proven) < len(rows) else "")
        elif len(best := best_advice(rows)):
            text = f"{LEAVE}, or add seeds to test {best['candidate'].item()}"
        else:
            text = f"{LEAVE}: no method {'that keeps ε ' if np.isfinite(epsilon) else ''}gains enough macro F1"
        parts.append(f"{sentence_case(setting(epsilon))}, {text}.")
    return sentences(*parts)


def guarantee(scores: pd.DataFrame) -> str:
    void = joined(scores.loc[scores["guarantee"] == "void", "method"].unique())
    if not void:
        return "Every method here keeps ε."
    return f"With {void}, ε is void: one person can move several rows. Under DP, use class weights or nothing."


def headline(advice: pd.DataFrame) -> str:
    """About the data's own clients, if it has any."""
    advice = subject(advice)
    whose = sentence_case(under("natural")) if "natural" in set(advice["scenario"]) else "With simulated clients"
    if (best := best_advice(advice)).empty:
        return f"{whose}, evening out the classes does not pay: no method gains enough macro F1 on the validation rows."
    row = best.iloc[0]
    where = f"{whose} {setting(row['epsilon'])}" + (", of what keeps ε" if np.isfinite(row["epsilon"]) else "")
    if row["method"] != NOTHING:
        return f"{where}, the best proven choice is {_use(best)}."
    verb = "look" if row["candidate"] == WEIGHTS else "looks"
    return f"{where}, {row['candidate']} {verb} best, but that is not proven. On test rows: {_gain(best)}."
