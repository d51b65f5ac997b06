"""The figures of the decision chapter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.analyses.compare.comparison import ALONE, FEDERATED, PERSONALISED, POOLED
from fbhelpers.chapters.decision.analysis import JOIN, OPEN, STAY
from fbhelpers.metrics.seeds import pooled_curves
from fbhelpers.report import axes, style
from fbhelpers.report.phrases import setting
from fbhelpers.report.style import GREY, INK, PALETTE

_VERDICTS = {JOIN: (PALETTE[2], "o"), STAY: (PALETTE[5], "s"), OPEN: (GREY, ".")}
_ARMS = {PERSONALISED: PALETTE[0], FEDERATED: PALETTE[1]}
_MOST_GROUPS = 6
_CARD_ROWS = 8


def draw_gains(ax: Axes, judged: pd.DataFrame) -> Axes:
    """Each row's gain with its interval, marked by its verdict."""
    ax.axvline(0, color=INK, linewidth=0.8)
    for verdict, (colour, marker) in _VERDICTS.items():
        if len(places := np.flatnonzero((judged["verdict"] == verdict) & judged["value"].notna())):
            rows = judged.iloc[places]
            ax.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1.5)
            ax.plot(rows["value"], places, marker, color=colour, label=verdict)
    style.label_rows(ax, [f"{name} rows" if judged.index.name == "rows" else name for name in judged.index])
    ax.locator_params(axis="x", nbins=5)
    return ax


def gains(judged: pd.DataFrame, average: pd.DataFrame, epsilon: float) -> Figure:
    """The gain of each party or band at one ε, and that of the average party at every ε."""
    titles = [f"Gain in AUC over going alone, {setting(epsilon)}", "The average party's gain at each ε"]
    figure, (left, right) = style.panels(titles, height=max(2.7, 1.0 + 0.16 * len(judged)))
    draw_gains(left, judged).tick_params(axis="y", labelsize=8.5)
    auc = average[average["metric"] == "auc"]
    gain = auc.assign(value=auc["gain"], low=auc["gain_low"], high=auc["gain_high"], measure="gain")
    right.axhline(0, color=INK, linewidth=0.8)
    right.axhline(gain.loc[gain["arm"] == POOLED, "value"].iloc[0], color=GREY, linestyle="--", label=POOLED)
    axes.against_epsilon(right, gain, "arm", _ARMS)
    return style.legend_below(figure)


def risks_and_groups(curves: pd.DataFrame, by_group: pd.DataFrame, positive: str, epsilon: float) -> Figure:
    """At one ε: how true the probabilities are, and each of the largest groups' AUC and recall."""
    shown = [PERSONALISED, FEDERATED, ALONE]
    titles = [f"Risk of “{positive}”", *(["AUC by group", f"Recall of “{positive}” by group"] if len(by_group) else [])]
    figure, (first, *others) = style.panels(titles, height=2.7)
    own = curves[
        (curves["name"] == positive) & (curves["epsilon"] == curves["arm"].map({ALONE: np.inf}).fillna(epsilon))
    ]
    lines = pooled_curves(pd.concat(own[own["arm"] == arm].assign(line=arm) for arm in shown))
    axes.calibration(first, lines, "line").set(xlabel="Predicted", ylabel="Observed")
    by_group = by_group[by_group["epsilon"] == epsilon]
    order = list(by_group.sort_values("n", ascending=False, kind="stable")["name"].unique()[:_MOST_GROUPS])
    for ax, (_, rows) in zip(others, by_group.groupby("metric", sort=False), strict=True):
        axes.intervals(ax, {arm: rows[rows["arm"] == arm].set_index("name") for arm in shown}, order, mark=None)
        ax.tick_params(axis="y", labelsize=8.5, labelleft=ax is others[0])
    return style.legend_below(figure)


def index_card(judged: pd.DataFrame, epsilon: float) -> Axes:
    """For the index: the gains of the parties, or of the bands of sizes."""
    card = draw_gains(style.card(f"Gain in AUC from joining {setting(epsilon)}"), judged)
    card.tick_params(axis="y", labelsize=6.5 if len(judged) > _CARD_ROWS else 9)
    return card
