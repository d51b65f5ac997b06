"""Plots of fusion rules, remedies and audits."""

from collections.abc import Mapping
from itertools import cycle

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from matplotlib.ticker import NullLocator

from fbhelpers.analysis import frontier
from fbhelpers.display.style import GREY, INK, MARKERS, PALETTE, colours, plain


def _at_powers(ax: Axes, values: pd.Series) -> None:
    ax.set_xscale("log")
    ax.set_xticks(sorted(values.unique()), [f"{value:,g}" for value in sorted(values.unique())])
    ax.xaxis.set_minor_locator(NullLocator())


def rule_map(ax: Axes, estimates: pd.DataFrame, low: float, high: float) -> Axes:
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


def by_crowd(ax: Axes, estimates: pd.DataFrame) -> Axes:
    """Scores against the number of `clients`, with a line for each value of `protects`."""
    for (name, colour), marker in zip(colours(estimates["protects"].unique()).items(), cycle(MARKERS)):
        rows = estimates[estimates["protects"] == name]
        ax.plot(rows["clients"], rows["value"], marker=marker, color=colour, label=name)
        ax.vlines(rows["clients"], rows["low"].clip(lower=0), rows["high"].clip(upper=1), color=colour, linewidth=1.2)
    _at_powers(ax, estimates["clients"])
    ax.set_xlabel("Clients that share the table")
    return ax


def trade_off(ax: Axes, estimates: pd.DataFrame, choice: frontier.Choice, palette: Mapping[str, str]) -> Axes:
    """Each remedy's accuracy against its gap at one ε, the line of those that none beats, and the goal."""
    gap, score = (
        estimates[estimates["measure"] == name].set_index("remedy") for name in (choice.gap, frontier.ACCURACY)
    )
    points = pd.DataFrame({choice.gap: gap["value"], frontier.ACCURACY: score["value"]})
    best = points[frontier.efficient(points, choice.gap)].sort_values(choice.gap)
    ax.plot(
        best[choice.gap], best[frontier.ACCURACY], color=GREY, linewidth=1, drawstyle="steps-post", label="frontier"
    )
    for (name, colour), marker in zip(palette.items(), cycle(MARKERS)):
        x, y = gap.loc[name], score.loc[name]
        ax.plot([max(x["low"], 0), min(x["high"], 1)], [y["value"]] * 2, color=colour, linewidth=1)
        ax.plot([x["value"]] * 2, [max(y["low"], 0), min(y["high"], 1)], color=colour, linewidth=1)
        ax.plot(x["value"], y["value"], marker, color=colour, markersize=7, label=name)
    ax.update_datalim([(0, choice.floor), (choice.cap, choice.floor + 0.01)])
    ax.autoscale_view()
    # As an artist, it does not stretch the axes.
    ax.add_artist(Rectangle((0, choice.floor), choice.cap, 1, color=PALETTE[2], alpha=0.12, linewidth=0))
    ax.fill([], [], color=PALETTE[2], alpha=0.12, linewidth=0, label="your goal")
    return ax


def bounds(ax: Axes, audits: pd.DataFrame) -> Axes:
    """Each trainer's audited lower bound, as a bar, under the ε that it claims."""
    budgets, palette = list(audits["epsilon"].unique()), colours(audits["trainer"].unique())
    for index, (name, colour) in enumerate(palette.items()):
        rows, width = audits[audits["trainer"] == name], 0.8 / len(palette)
        places = np.arange(len(budgets)) - 0.4 + (index + 0.5) * width
        ax.bar(places, rows["bound"], width, color=colour, label=name)
        ax.hlines(rows["claimed"], places - width / 2, places + width / 2, color=INK, label="claimed ε")
    ax.set_xticks(range(len(budgets)), [f"ε = {epsilon:g}" for epsilon in budgets])
    ax.set(ylabel="ε", ylim=(0, None))
    ax.grid(False, axis="x")
    return ax


def duplicates(ax: Axes, audits: pd.DataFrame) -> Axes:
    """Against a person's number of rows: the ε printed for a row, the person's own, and the audit's lower bound."""
    ax.plot(audits["copies"], audits["per_person"], "o-", color=PALETTE[1], label="the person's true ε")
    ax.plot(audits["copies"], audits["bound"], "s-", color=PALETTE[0], label="proved by the audit")
    ax.plot(audits["copies"], audits["claimed"], "--", color=INK, linewidth=1.2, label="ε of one row")
    ax.set(xticks=audits["copies"], xlabel="Identical rows of one person", ylabel="ε", ylim=(0, None))
    return ax


def name_choice(ax: Axes, estimates: pd.DataFrame, choice: frontier.Choice) -> Axes:
    """On a `trade_off` that has no legend, write the chosen remedy's name by its point."""
    rows = estimates[(estimates["epsilon"] == choice.epsilon) & (estimates["remedy"] == choice.remedy)]
    point = tuple(rows.set_index("measure").loc[[choice.gap, frontier.ACCURACY], "value"])
    ax.annotate(choice.remedy, point, (6, -14), textcoords="offset points", fontsize=9.5).set_in_layout(False)
    return ax
