"""The figures and tables of the DP-sweep chapter."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from fbhelpers.chapters.dp_sweep import thesis
from fbhelpers.chapters.dp_sweep.hypotheses import Verdict
from fbhelpers.report import axes
from fbhelpers.report.phrases import setting
from fbhelpers.report.style import (
    GREY,
    INK,
    MARKERS,
    MOST_ROWS,
    PALETTE,
    card,
    colours,
    height_for,
    label_rows,
    legend_below,
    panels,
    sentence_case,
)
from fbhelpers.report.tables import epsilon_label, n_label, number, wide

_SIDES = {1: (PALETTE[0], "o", "as predicted"), -1: (PALETTE[1], "s", "the opposite"), 0: (GREY, ".", "unclear")}


def _log_scale(ax: Axes, axis: str) -> None:
    getattr(ax, f"set_{axis}scale")("log")
    ticks = getattr(ax, f"{axis}axis")
    ticks.set_major_locator(LogLocator(subs=(1, 2, 5) if axis == "x" else (1, 3)))
    ticks.set_major_formatter(StrMethodFormatter("{x:,g}"))
    ticks.set_minor_formatter(NullFormatter())


def draw_forest(ax: Axes, comparisons: pd.DataFrame, order: list[str]) -> Axes:
    """Paired differences with their intervals, marked by the side of zero that they lie on."""
    ax.axvline(0, color=INK, linewidth=0.8)
    for side, rows in comparisons.groupby("side"):
        colour, marker, label = _SIDES[side]
        places = [order.index(name) for name in rows["comparison"]]
        ax.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1.6)
        ax.plot(rows["value"], places, marker, color=colour, label=label)
    label_rows(ax, order)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return ax


def verdict_figure(verdict: Verdict) -> Figure:
    """The differences behind one verdict, with a panel per measure."""
    by_measure = dict(list(verdict.comparisons.groupby("measure", sort=False)))
    order = list(verdict.comparisons["comparison"].unique())
    figure, each = panels(
        [sentence_case(name) for name in by_measure], height=height_for(len(order)) + 0.3, sharey=True
    )
    for ax, rows in zip(each, by_measure.values(), strict=True):
        draw_forest(ax, rows, order).set_xlabel(f"Difference from {verdict.against}")
    return legend_below(figure)


def draw_budget_use(ax: Axes, privacy: pd.DataFrame) -> Axes:
    """The ε that every client spent, as a share of its target."""
    budgets = sorted(privacy["epsilon"].unique())
    points = privacy.assign(share=100 * privacy["spent"] / privacy["epsilon"])[["epsilon", "share"]].drop_duplicates()
    ax.plot(
        [budgets.index(e) for e in points["epsilon"]], points["share"], "o", color=PALETTE[0], alpha=0.35, markersize=4
    )
    ax.axhline(100, color=INK, linewidth=1)
    ax.set_xticks(range(len(budgets)), [f"{epsilon:g}" for epsilon in budgets])
    ax.set(xlabel="Target ε", ylabel="Spent, % of the target", ylim=(min(95, points["share"].min() - 1), 100.5))
    return ax


def draw_noise_by_size(ax: Axes, privacy: pd.DataFrame) -> Axes:
    """The noise that a client needs against the share of its rows in a batch, which falls as the client grows."""
    for (epsilon, colour), marker in zip(colours(sorted(privacy["epsilon"].unique())).items(), cycle(MARKERS)):
        rows = privacy[privacy["epsilon"] == epsilon].drop_duplicates("sample_rate").sort_values("sample_rate")
        style: dict[str, Any] = {
            "color": colour,
            "marker": marker,
            "markersize": 4,
            "label": epsilon_label(float(epsilon)),
        }
        ax.plot(1 / rows["sample_rate"], rows["noise_multiplier"], **style)
    _log_scale(ax, "x")
    _log_scale(ax, "y")
    ax.set(xlabel="Client size, in batches per epoch", ylabel="Noise multiplier σ")
    return ax


def draw_sampling_noise(ax: Axes, noise: pd.DataFrame) -> Axes:
    series = {
        "expected": ("|", INK, "expected from drawing the test rows"),
        "between_seeds": ("o", PALETTE[0], "seen between seeds (new test rows)"),
        "between_scenarios": ("s", PALETTE[1], "seen between scenarios (same test rows)"),
    }
    for column, (marker, colour, label) in series.items():
        size: dict[str, Any] = {"markersize": 14, "markeredgewidth": 2.2, "zorder": 3} if marker == "|" else {}
        ax.plot(noise[column], range(len(noise)), marker, color=colour, label=label, **size)
    label_rows(ax, list(noise.index))
    for place, n in enumerate(noise["n"].head(MOST_ROWS)):
        ax.text(1.01, place, n_label(n), transform=ax.get_yaxis_transform(), va="center", fontsize=8.5, color=GREY)
    ax.set(xlabel="Standard deviation of the group's accuracy", xlim=(0, None))
    return ax


def draw_against_published(ax: Axes, rows: pd.DataFrame) -> Axes:
    """Our mean minus the thesis's figure, by ε, with a marker per scenario."""
    budgets = sorted(rows["epsilon"].unique())
    palette = colours(rows["scenario"].unique())
    ax.axhspan(-thesis.AGREEMENT, thesis.AGREEMENT, color="#F0F0F0", zorder=0)
    ax.axhline(0, color=INK, linewidth=0.8)
    for index, ((scenario, colour), marker) in enumerate(zip(palette.items(), cycle(MARKERS))):
        own = rows[rows["scenario"] == scenario]
        places = np.array([budgets.index(e) for e in own["epsilon"]]) + 0.7 * ((index + 0.5) / len(palette) - 0.5)
        ax.vlines(places, own["low"] - own["published"], own["high"] - own["published"], color=colour, linewidth=1)
        ax.plot(places, own["difference"], marker, color=colour, markersize=5, label=scenario)
    ax.set_xticks(range(len(budgets)), [epsilon_label(epsilon) for epsilon in budgets])
    ax.set_ylabel("Ours minus the thesis's")
    ax.grid(False)
    return ax


def draw_published_groups(ax: Axes, check: pd.DataFrame) -> Axes:
    """Per group: the thesis's accuracies, ours, and that of always answering the majority class."""
    theirs = thesis.published().query("scope == 'group' and metric == 'accuracy'")
    places = np.arange(len(check))
    their_places = [check.index.get_loc(name) - 0.15 for name in theirs["name"]]
    ax.plot(theirs["value"], their_places, "x", color=PALETTE[1], label="the thesis, one per scenario")
    ax.hlines(places + 0.15, check["low"], check["high"], color=PALETTE[0], linewidth=1.6)
    ax.plot(check["value"], places + 0.15, "o", color=PALETTE[0], label="ours")
    style: dict[str, Any] = {"color": INK, "markersize": 14, "markeredgewidth": 2.2}
    ax.plot(check["always_majority"], places, "|", label="always answering <=50K", **style)
    label_rows(ax, list(check.index))
    ax.set_xlabel("Test accuracy without DP")
    return ax


def privacy_spent(ledgers: pd.DataFrame, epsilons: Sequence[float]) -> Figure:
    """Every client's ε against its target, and at these ε the noise that a client of each size needs."""
    trained = ledgers[ledgers["steps"] > 0]
    figure, (left, right) = panels(["Every client's ε", "The noise that it takes"])
    draw_budget_use(left, trained)
    draw_noise_by_size(right, trained[trained["epsilon"].isin(epsilons)])
    return legend_below(figure)


def sampling_noise(noise: pd.DataFrame, epsilon: float) -> Figure:
    """Each group's spread in accuracy, beside what the draw of its test rows alone would cause."""
    title = f"Where a group's swing comes from, {setting(epsilon)}"
    figure, (ax,) = panels([title], height=height_for(len(noise)) + 0.4)
    draw_sampling_noise(ax, noise)
    return legend_below(figure)


def against_published(accuracy: pd.DataFrame) -> Figure:
    """Our accuracy minus the thesis's, in each cell that both have."""
    figure, (ax,) = panels(["Overall accuracy, against Wang (2021)"])
    draw_against_published(ax, accuracy)
    return legend_below(figure)


def published_groups(check: pd.DataFrame) -> Figure:
    """Each group's accuracy in the thesis and here."""
    figure, (ax,) = panels(["Group accuracy: the thesis's and ours"], height=4.4)
    draw_published_groups(ax, check)
    return legend_below(figure)


def index_card(accuracy: pd.DataFrame) -> Axes:
    """For the index: accuracy against ε."""
    return axes.against_epsilon(card("Test accuracy"), accuracy, "measure")


def beside_table(rows: pd.DataFrame) -> pd.DataFrame:
    """Cells of the form "ours / published", by ε and scenario."""
    return wide(rows, "epsilon", "scenario", rows["value"].map(number) + " / " + rows["published"].map(number))


def swing_table(swings: pd.DataFrame, columns: str, keep: Sequence[object] | None = None) -> pd.DataFrame:
    """Cells of the form "range / deviation", largest class or group first."""
    rows = swings if keep is None else swings[swings[columns].isin(keep)]
    rank = rows["scope"].map({"overall": 0, "class": 1, "group": 2})
    rows = rows.assign(rank=rank, n=rows["n"].round().astype(int)).sort_values(["rank", "n"], ascending=[True, False])
    cells = rows["range"].map(number) + " / " + rows["deviation"].map(number)
    return wide(
        rows.assign(n=rows.groupby(["scope", "name"])["n"].transform("max")), ["scope", "name", "n"], columns, cells
    )
