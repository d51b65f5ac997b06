"""The sentences of the sampling chapter."""

from functools import partial

import numpy as np
import pandas as pd

from fbhelpers.chapters.sampling.analysis import best_advice, subject
from fbhelpers.chapters.sampling.deciding import WORTHWHILE
from fbhelpers.chapters.sampling.scoring import NOTHING, ROUNDS, THRESHOLD, VOIDS
from fbhelpers.data.resampling import METHODS
from fbhelpers.errors import counted
from fbhelpers.experiments.runs import Runs
from fbhelpers.metrics.measures import ACCURACY, AUC, BALANCED, BRIER, MACRO_F1
from fbhelpers.report.phrases import grid_size, joined, left_out, scored_on, sentences, setting, signed, span, under
from fbhelpers.report.style import sentence_case
from fbhelpers.report.tables import number

LEAVE = "leave the data alone"


def short(scenario: str) -> str:
    """A Dirichlet scenario by its α alone."""
    return f"α = {scenario.split('=')[1].split(',')[0]}" if scenario.startswith("dirichlet") else scenario


def dealt(scenario: str) -> str:
    return under(scenario) if scenario == "natural" else f"under {short(scenario)}"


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
        return f"{sentence_case(dealt(scenario))}, all clients are withheld."
    sizes = (totals["rows"] / totals["rows"][NOTHING]).drop(NOTHING)
    after = dict.fromkeys(number(value, 1) for value in totals["LI"].drop(NOTHING))
    lacking = totals["clients that lack a class"][NOTHING]
    return sentences(
        f"{sentence_case(dealt(scenario))}, the median client's LI goes from {number(totals['LI'][NOTHING], 1)} to "
        f"{joined(after)}. The federation ends with {sizes.min():.0%} ({sizes.idxmin()}) to {sizes.max():.0%} "
        f"({sizes.idxmax()}) of its training rows.",
        f"No method can make a class that a client lacks, which is so for {counted(lacking, 'client')}."
        if lacking
        else None,
    )


def _if_unclear(changes: pd.DataFrame) -> str:
    return "" if changes["side"].any() else " (none clearly)"


def overall(effects: pd.DataFrame, rarest: str | None = None) -> str:
    """What evening out trades, at the least private setting. The `rarest` class need not be the positive one."""
    rows = subject(effects[effects["epsilon"] == effects["epsilon"].max()])
    recall, accuracy = (rows.loc[rows["measure"] == name, "value"] for name in (BALANCED, ACCURACY))
    text = (
        f"{sentence_case(setting(rows['epsilon'].iloc[0]))}, on average the methods change the classes' mean recall by "
        f"{span(recall, signed)}, and accuracy by {span(accuracy, signed)}"
        f"{_if_unclear(rows[rows['measure'].isin([BALANCED, ACCURACY])])}."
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


def _advised(row: pd.Series) -> str:
    if row["method"] != NOTHING:
        return str(row["method"])
    if row["candidate"] != NOTHING:
        return f"open: {row['candidate']} is ahead"
    return f"{LEAVE}, though a gain is possible" if row["open"] else LEAVE


def advice_table(advice: pd.DataFrame) -> pd.DataFrame:
    names = {"federation": advice["scenario"].map(short), "privacy": advice["epsilon"].map(setting)}
    changes = {name: advice[name].map(signed) for name in (MACRO_F1, BALANCED, ACCURACY)}
    return pd.DataFrame({**names, "advice": advice.apply(_advised, axis=1), "seeds": advice["seeds"], **changes})


def _gain(rows: pd.DataFrame) -> str:
    places = [short(name) for name in rows["scenario"] if name != "natural"]
    return f"{span(rows[MACRO_F1], signed)} macro F1" + (f" under simulated skew {joined(places)}" if places else "")


def _use(rows: pd.DataFrame) -> str:
    return joined(f"{method} ({_gain(own)})" for method, own in rows.groupby("method", sort=False))


def _without_proof(rows: pd.DataFrame) -> str:
    """For settings at one ε in which no method is proven."""
    keeping = "that keeps ε " if np.isfinite(rows["epsilon"].iloc[0]) else ""
    if not rows["open"].any():
        return f"{LEAVE}: no method {keeping}gains {WORTHWHILE} of macro F1"
    if len(best := best_advice(rows)):
        return f"the answer is open, with {best['candidate'].item()} ahead ({_gain(best)})"
    return f"{LEAVE}: no method {keeping}seems to gain {WORTHWHILE}, though one may"


def recommendation(advice: pd.DataFrame) -> str:
    parts = []
    for epsilon, rows in subject(advice).groupby("epsilon", sort=False):
        proven = rows["method"] != NOTHING
        texts = [f"use {_use(rows[proven])}"] if proven.any() else []
        texts += [] if proven.all() else [_without_proof(rows[~proven])]
        parts.append(f"{sentence_case(setting(epsilon))}, {'; otherwise '.join(texts)}.")
    return sentences(*parts, f"Methods had up to {counted(subject(advice)['seeds'].max(), 'seed')}.")


def beside_threshold(effects: pd.DataFrame) -> str:
    """Moving the threshold, beside the method that gains the most test macro F1 in each setting, void or not."""
    parts = []
    for epsilon, rows in subject(effects[effects["measure"] == MACRO_F1]).groupby("epsilon", sort=False):
        moved = rows["comparison"] == THRESHOLD
        best = rows[~moved].groupby("scenario")["value"].max()
        others = "other method, void or not" if np.isfinite(epsilon) else "other method"
        parts.append(
            f"{sentence_case(setting(epsilon))}, it changes macro F1 by "
            f"{span(rows.loc[moved, 'value'], signed)}, against {span(best, signed)} for the best {others}"
            f"{_if_unclear(rows[moved | rows['value'].isin(best)])}."
        )
    return sentences(*parts)


def probabilities(effects: pd.DataFrame, ratios: pd.Series, name: str) -> str:
    """At the least private setting. `ratios` are from `analysis.predicted_to_observed`, for the class `name`."""
    epsilon = effects["epsilon"].max()
    rows = subject(effects[(effects["epsilon"] == epsilon) & (effects["comparison"] != THRESHOLD)])
    auc, brier = (rows.loc[rows["measure"] == label, "value"] for label in (AUC, BRIER))
    if epsilon not in ratios.index or NOTHING not in (own := ratios[epsilon].dropna()):
        return "No probabilities could be scored."
    treated = span(own.drop([NOTHING, THRESHOLD], errors="ignore"), partial(number, digits=2))
    return (
        f"{sentence_case(setting(epsilon))}, methods that retrain change AUC by {span(auc, signed)}, and the Brier "
        f"score (lower is better) by {span(brier, signed)}{_if_unclear(rows[rows['measure'].isin([AUC, BRIER])])}"
        f". Their mean probability of “{name}” is {treated} times its true share, against "
        f"{number(own[NOTHING], 2)} untouched."
    )


def guarantee(scores: pd.DataFrame) -> str:
    void = scores.loc[scores["guarantee"] == "void", "method"].unique()
    if not len(void):
        return "Every method here keeps ε."
    resampled = joined(name for name in void if not name.endswith(VOIDS))
    rules = joined(name.removesuffix(VOIDS) for name in void if name.endswith(VOIDS))
    return sentences(
        resampled and f"With {resampled}, ε is void: one person can move several rows. Under DP, avoid them.",
        rules and f"With {rules}, ε is void: the server reads exact losses.",
    )


def headline(advice: pd.DataFrame) -> str:
    """About the data's own clients, if it has any."""
    advice = subject(advice)
    whose = sentence_case(under("natural")) if "natural" in set(advice["scenario"]) else "With simulated clients"
    if (best := best_advice(advice)).empty:
        if advice["open"].any():
            return f"{whose}, no way of evening out the classes shows a gain in macro F1, though one may exist."
        return f"{whose}, evening out the classes does not pay: no method gains enough macro F1 on the validation rows."
    row = best.iloc[0]
    where = f"{whose} {setting(row['epsilon'])}" + (", of what keeps ε" if np.isfinite(row["epsilon"]) else "")
    if row["method"] != NOTHING:
        return f"{where}, the best proven choice is {_use(best)}."
    return f"{where}, the likeliest choice is {row['candidate']}, but that is not proven. On test rows: {_gain(best)}."
