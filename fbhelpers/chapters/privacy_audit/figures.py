"""The figures of the audit chapter."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.report import plots, style
from fbhelpers.report.style import INK, PALETTE, colours
from fbhelpers.report.tables import n_label


def draw_bounds(ax: Axes, audits: pd.DataFrame) -> Axes:
    """Each trainer's audited lower bound, as a bar, under the ε that it claims."""
    budgets = list(audits["epsilon"].unique())
    palette = colours(audits["trainer"].unique())
    for index, (name, colour) in enumerate(palette.items()):
        rows = audits[audits["trainer"] == name]
        width = 0.8 / len(palette)
        places = np.arange(len(budgets)) - 0.4 + (index + 0.5) * width
        ax.bar(places, rows["bound"], width, color=colour, label=name)
        ax.hlines(rows["claimed"], places - width / 2, places + width / 2, color=INK, label="claimed ε")
    ax.set_xticks(range(len(budgets)), [f"ε = {epsilon:g}" for epsilon in budgets])
    ax.set(ylabel="ε", ylim=(0, None))
    ax.grid(False, axis="x")
    return ax


def draw_duplicates(ax: Axes, audits: pd.DataFrame) -> Axes:
    """Against a person's number of rows: the ε printed for a row, the person's own, and the audit's lower bound."""
    ax.plot(audits["copies"], audits["per_person"], "o-", color=PALETTE[1], label="the person's true ε")
    ax.plot(audits["copies"], audits["bound"], "s-", color=PALETTE[0], label="proved by the audit")
    ax.plot(audits["copies"], audits["claimed"], "--", color=INK, linewidth=1.2, label="ε of one row")
    ax.set(xticks=audits["copies"], xlabel="Identical rows of one person", ylabel="ε", ylim=(0, None))
    return ax


def bounds(audits: pd.DataFrame) -> Figure:
    """Each audit's lower bound under the ε that is claimed."""
    figure, (ax,) = style.panels(["Audited lower bound and claimed ε"])
    draw_bounds(ax, audits)
    return style.legend_below(figure)


def duplicates(audits: pd.DataFrame) -> Figure:
    """A person's ε against their number of rows."""
    figure, (ax,) = style.panels(["The privacy of a person whose row is repeated"])
    draw_duplicates(ax, audits)
    return style.legend_below(figure)


def exposure(means: pd.DataFrame) -> Figure:
    """The membership test's AUC for everyone and the largest groups, in a panel for each model."""
    named = means.assign(
        row=means["name"] + " (" + means["n"].map(n_label) + ")", model=means["model"].map(style.sentence_case)
    )
    named = named.drop_duplicates(["row", "epsilon", "model"])
    return plots.intervals(named, "row", series="epsilon", panel="model", mark=0.5, label="AUC")


def index_card(audits: pd.DataFrame) -> Axes:
    """For the index: the bounds and the claims."""
    return draw_bounds(style.card("Audited ε (bars) and claimed ε (lines)"), audits)
