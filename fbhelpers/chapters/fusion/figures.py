"""The figures of the fusion chapter."""

from itertools import cycle

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from fbhelpers.chapters.fusion.analysis import VOICE
from fbhelpers.data.table import Table
from fbhelpers.errors import one_of
from fbhelpers.metrics.measures import ACCURACY, SMALL_RECALL
from fbhelpers.report import axes, style
from fbhelpers.report.phrases import minorities, setting
from fbhelpers.report.style import MARKERS, colours, plain
from fbhelpers.report.tables import epsilon_label


def _at_powers(ax: Axes, values: pd.Series) -> None:
    ax.set_xscale("log")
    ax.set_xticks(sorted(values.unique()), [f"{value:,g}" for value in sorted(values.unique())])
    ax.xaxis.set_minor_locator(NullLocator())


def draw_rule_map(ax: Axes, estimates: pd.DataFrame, low: float, high: float) -> Axes:
    """A row per `rule` and a column per `fault`, darker where worse. A star marks a cell in which a run `diverged`."""
    grids = {
        name: estimates.pivot_table(name, "rule", "fault", sort=False, dropna=False).astype(float)
        for name in ("value", "diverged")
    }
    values = grids["value"]
    texts = values.map("{:.3f}".format) + np.where(grids["diverged"] > 0, "*", "")
    if values.notna().any(axis=None):
        looks = {"cmap": "mako", "annot_kws": {"size": 9}, "cbar": False, "linewidths": 1}
        sns.heatmap(values, ax=ax, vmin=low, vmax=high + 0.05 * (high - low), annot=texts, fmt="", **looks)
    ax.set_xticks(
        np.arange(values.shape[1]) + 0.5, [name.replace(" ", "\n") for name in values], rotation=0, fontsize=8.5
    )
    ax.set_yticks(np.arange(len(values)) + 0.5, [plain(name) for name in values.index], rotation=0)
    ax.set(xlabel="", ylabel="")
    ax.grid(False)
    return ax


def draw_by_crowd(ax: Axes, estimates: pd.DataFrame) -> Axes:
    """Scores against the number of `clients`, with a line for each value of `protects`."""
    for (name, colour), marker in zip(colours(estimates["protects"].unique()).items(), cycle(MARKERS)):
        rows = estimates[estimates["protects"] == name]
        ax.plot(rows["clients"], rows["value"], marker=marker, color=colour, label=name)
        ax.vlines(rows["clients"], rows["low"].clip(lower=0), rows["high"].clip(upper=1), color=colour, linewidth=1.2)
    _at_powers(ax, estimates["clients"])
    ax.set_xlabel("Clients that share the table")
    return ax


def fault_maps(scores: pd.DataFrame, measure: str) -> Figure:
    """A map of rules by faults for each scenario and ε, from `analysis.rule_scores`."""
    cells = scores[scores["measure"] == one_of("measure", measure, scores["measure"].unique())]
    rows = (
        cells.groupby(["scenario", "epsilon", "rule", "fault"], sort=False)[["value", "diverged"]].mean().reset_index()
    )
    parts = dict(list(rows.groupby(["scenario", "epsilon"], sort=False)))
    titles = [f"{name}\n{setting(epsilon)}" for name, epsilon in parts]
    figure, panels = style.panels(titles, columns=4, height=style.height_for(rows["rule"].nunique()) + 0.4, sharey=True)
    for ax, part in zip(panels, parts.values(), strict=True):
        draw_rule_map(ax, part, rows["value"].quantile(0.15), rows["value"].max())
    return figure


def voice(means: pd.DataFrame, table: Table) -> Figure:
    """The minorities' voice and recall under each rule, in one scenario."""
    order = list(means["rule"].unique())
    titles = [f"Voice of the {minorities(table)}", f"Recall in the {minorities(table)}"]
    figure, panels = style.panels(titles, height=style.height_for(len(order)) + 0.5, sharey=True)
    for ax, (measure, mark) in zip(panels, {VOICE: 1, SMALL_RECALL: None}.items(), strict=True):
        rows = means[means["measure"] == measure].assign(low=means["low"].clip(lower=0)).set_index("rule")
        axes.intervals(ax, {epsilon_label(e): own for e, own in rows.groupby("epsilon", sort=False)}, order, mark)
    return style.legend_below(figure)


def by_crowd(accuracy: pd.DataFrame) -> Figure:
    """Accuracy against the number of clients, for each unit that ε protects."""
    figure, (ax,) = style.panels(["Test accuracy"])
    draw_by_crowd(ax, accuracy)
    return style.legend_below(figure)


def index_card(means: pd.DataFrame, fault: str) -> Axes:
    """For the index: each rule's accuracy under one fault, in the first scenario and at the smallest ε."""
    rows = means[(means["measure"] == ACCURACY) & (means["fault"] == fault)]
    rows = rows[(rows["scenario"] == rows["scenario"].iloc[0]) & (rows["epsilon"] == rows["epsilon"].min())]
    card = style.card(f"Accuracy with {fault}, {epsilon_label(rows['epsilon'].iloc[0])}")
    return axes.intervals(card, {fault: rows.set_index("rule")}, list(rows["rule"]), mark=None)
