"""What the figures are drawn with. Each function takes finished estimates and an axes, and returns the axes.

An estimate is a row with `value`, `low` and `high`.
"""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from fbhelpers.metrics.confusion import SMALL
from fbhelpers.metrics.measure import Measure
from fbhelpers.metrics.measures import clip_intervals
from fbhelpers.report.style import (
    GREY,
    INK,
    MARKERS,
    MOST_ROWS,
    PALE,
    colours,
    label_rows,
    plain,
    points_of,
    say_if_cut,
    verbatim,
)
from fbhelpers.report.tables import decimals, n_label, number

Colours = Mapping[str, str]
_NAMES_PER_INCH = 9
_MOST_TICKS = 7
_MUCH_WIDER = 2.5  # than three quarters of the intervals


def _epsilon_tick(epsilon: float) -> str:
    return "no\nDP" if np.isinf(epsilon) else f"{epsilon:g}"


def dots(ax: Axes, estimates: pd.DataFrame, row: str, order: Sequence[str], palette: Colours | None = None) -> Axes:
    """A dot and its interval for each name in `order`. A hollow dot rests on few rows; `n` stands at the right."""
    rows = clip_intervals(estimates).set_index(row).reindex(order[:MOST_ROWS])
    for place, (name, estimate) in enumerate(rows.iterrows()):
        colour = (palette or {}).get(name, INK)
        ax.plot([estimate["low"], estimate["high"]], [place, place], color=colour, linewidth=1.6)
        ax.plot(
            estimate["value"], place, "o", color=colour, markerfacecolor="white" if estimate["n"] < SMALL else colour
        )
        count = "" if pd.isna(estimate["n"]) else n_label(estimate["n"])
        ax.text(
            1.02, place, count, transform=ax.get_yaxis_transform(), va="center", fontsize=points_of(8.5), color=GREY
        )
    label_rows(ax, order)
    ax.xaxis.set_major_locator(MaxNLocator(4))
    return ax


def holdings(ax: Axes, counts: pd.DataFrame, palette: Colours) -> Axes:
    """A stacked bar per client. Labels that have no colour of their own are pooled. Missing counts are withheld."""
    own = [name for name, colour in palette.items() if colour != PALE and name in counts]
    withheld = np.flatnonzero(counts.isna().any(axis=1))
    if len(withheld):
        ax.plot(withheld, np.zeros(len(withheld)), "x", color=INK, clip_on=False, label="withheld")
    counts = counts.fillna(0)
    stacks = [(name, counts[name], palette[name]) for name in own]
    if len(own) < counts.shape[1]:
        stacks.append((f"{counts.shape[1] - len(own)} smaller ones", counts.drop(columns=own).sum(axis=1), PALE))
    base = np.zeros(len(counts))
    for name, values, colour in stacks:
        ax.bar(range(len(counts)), values, bottom=base, color=colour, label=plain(name), linewidth=0)
        base = base + values.to_numpy()
    ax.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    return name_clients(ax, counts.index)


def name_clients(ax: Axes, clients: pd.Index) -> Axes:
    """Name the places 0, 1, … along the x axis, or as many of them as fit.

    Many names stand upright over a tick, since a slanted one would seem to belong to its unnamed neighbour.
    """
    width = ax.get_position().width * ax.figure.bbox.width / ax.figure.dpi
    shown = range(0, len(clients), -(-len(clients) // max(int(_NAMES_PER_INCH * width), 12)) or 1)
    names = [plain(clients[place]) for place in shown]
    look: dict[str, Any] = {}
    if len(clients) > 12:
        look = {"rotation": 90, "fontsize": points_of(7)}
        ax.tick_params(axis="x", bottom=True, length=3)
    elif sum(map(len, names)) > 24:
        look = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
    ax.set_xticks(shown, names, **look)
    ax.set_xlabel("Client")
    ax.grid(False, axis="x")
    return ax


def heat_map(
    ax: Axes, estimates: pd.DataFrame, higher_is_better: bool = True, rows: str = "scenario", ideal: float | None = None
) -> Axes:
    """The values of `rows` by ε. Darker is worse: with an `ideal`, further from it."""
    grid = estimates.pivot(index=rows, columns="epsilon", values="value").loc[estimates[rows].unique()]
    say_if_cut(ax, len(grid))
    grid = grid.head(MOST_ROWS)
    if grid.notna().any(axis=None):
        shades = sns.color_palette("mako" if higher_is_better else "mako_r", as_cmap=True)
        merit = grid if ideal is None else -(grid - ideal).abs()
        written = grid.map(number, digits=decimals(estimates))
        sns.heatmap(
            merit, ax=ax, cmap=shades, annot=written, fmt="", annot_kws={"size": points_of(9)}, cbar=False, linewidths=1
        )
    ax.set_xticks(
        np.arange(grid.shape[1]) + 0.5, [_epsilon_tick(e).replace("\n", " ") for e in grid.columns], rotation=0
    )
    ax.set_yticks(np.arange(len(grid)) + 0.5, [plain(name) for name in grid.index], rotation=0)
    ax.set(xlabel="ε (more privacy to the left)", ylabel="")
    ax.grid(False)
    return ax


def _band(ax: Axes, x: pd.Series, rows: pd.DataFrame, colour: str, **line: Any) -> None:
    ax.plot(x, rows["value"], color=colour, markersize=4, linewidth=1.5, **line)
    ax.fill_between(x, rows["low"], rows["high"], color=colour, alpha=0.13, linewidth=0)


def against_epsilon(ax: Axes, estimates: pd.DataFrame, line: str, palette: Colours | None = None) -> Axes:
    """A curve with its band for each value of the column `line`, on a log axis with no DP set apart at the right."""
    estimates = clip_intervals(estimates)
    palette = palette or colours(estimates[line].unique())
    budgets = sorted(epsilon for epsilon in estimates["epsilon"].unique() if np.isfinite(epsilon))
    span = max(np.log10(budgets[-1] / budgets[0]), 1.0) if budgets else 1.0
    apart = (np.log10(budgets[-1]) if budgets else 0.0) + span / 4
    names = [name for name in palette if name in set(estimates[line])]
    for index, (name, marker) in enumerate(zip(names, cycle(MARKERS))):
        rows = estimates[estimates[line] == name].sort_values("epsilon")
        label = "the others" if palette[name] == PALE else plain(name)
        private = rows[np.isfinite(rows["epsilon"])]
        plain_rows = rows[np.isinf(rows["epsilon"])]
        _band(ax, np.log10(private["epsilon"]), private, palette[name], marker=marker, label=label)
        place = np.full(len(plain_rows), apart + span / 8 * ((index + 0.5) / len(names) - 0.5))
        ax.vlines(place, plain_rows["low"], plain_rows["high"], color=palette[name], linewidth=1.2)
        ax.plot(place, plain_rows["value"], marker, color=palette[name], markersize=4)
    ticks: dict[float, str] = {}
    for epsilon in sorted(budgets, key=lambda epsilon: np.log10(epsilon) % 1 != 0):  # powers of ten first
        if all(abs(np.log10(epsilon) - tick) >= span / (4 + 16 * ax.get_position().width) for tick in ticks):
            ticks[np.log10(epsilon)] = _epsilon_tick(epsilon)
    if np.isinf(estimates["epsilon"]).any():
        ticks[apart] = _epsilon_tick(np.inf)
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=points_of(8.5))
    ax.set_xlabel("ε (more privacy to the left)")
    return ax


def against(ax: Axes, estimates: pd.DataFrame, x: str, palette: Colours) -> Axes:
    """A curve with its band for each value of the column `line`. Values that span a factor of ten lie on a log axis."""
    for (name, colour), marker in zip(palette.items(), cycle(MARKERS)):
        rows = estimates[estimates["line"] == name].sort_values(x)
        _band(ax, rows[x], rows, colour, marker=marker, label=plain(name))
    values = np.unique(estimates[x])
    if values[0] > 0 and values[-1] >= 10 * values[0] and np.median(values) < values.mean():
        ax.set_xscale("log")
    if len(values) <= _MOST_TICKS:
        ax.set_xticks(values, [f"{value:,g}" for value in values])
        ax.minorticks_off()
    return ax


def trade_off(ax: Axes, estimates: pd.DataFrame, across: Measure, upward: Measure) -> Axes:
    """A point for each `point` of each `line`. Those that another of the line beats in both measures are hollow."""
    looks = zip(colours(estimates["line"].unique()).items(), cycle(MARKERS), cycle([(6, 5), (6, -12), (6, -23)]))
    for (name, colour), marker, offset in looks:  # the lines' points may coincide, so their names have other offsets
        points = estimates[estimates["line"] == name].pivot(index="point", columns="measure")
        x, y = (points.xs(one.label, axis=1, level="measure") for one in (across, upward))
        merits: Any = np.column_stack([across.merit(x["value"]), upward.merit(y["value"])])
        is_beaten = ((merits >= merits[:, None]).all(axis=2) & (merits > merits[:, None]).any(axis=2)).any(axis=1)
        front = x["value"][~is_beaten & y["value"].notna()].dropna().sort_values().index
        ax.hlines(y["value"], x["low"], x["high"], color=colour, alpha=0.25, linewidth=1)
        ax.vlines(x["value"], y["low"], y["high"], color=colour, alpha=0.25, linewidth=1)
        ax.plot(x["value"][is_beaten], y["value"][is_beaten], marker, color=colour, markerfacecolor="white")
        ax.plot(x["value"][front], y["value"][front], marker=marker, color=colour, label=plain(name))
        places = pd.DataFrame({"x": x["value"], "y": y["value"]}).loc[front].drop_duplicates()
        for point, *place in places.itertuples():
            look: dict[str, Any] = {"textcoords": "offset points", "color": colour, "fontsize": points_of(8)}
            ax.annotate(verbatim(point), tuple(place), offset, **look)
    labels = [f"{one.label[0].upper()}{one.label[1:]} ({one.better} is better)" for one in (across, upward)]
    ax.set(xlabel=verbatim(labels[0]), ylabel=verbatim(labels[1]))
    return ax


def calibration(ax: Axes, curves: pd.DataFrame, line: str) -> Axes:
    """The share observed against the probability `predicted`, for each value of the column `line`."""
    ax.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1, label="perfect")
    for (name, colour), marker in zip(colours(curves[line].unique()).items(), cycle(MARKERS)):
        rows = curves[curves[line] == name].sort_values("predicted")
        _band(ax, rows["predicted"], rows, colour, marker=marker, label=plain(name))
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel="Predicted probability", ylabel="Share of rows that are of the class")
    return ax


def over_rounds(ax: Axes, estimates: pd.DataFrame, line: str) -> Axes:
    """A learning curve with its band for each value of the column `line`."""
    for (name, colour), marker in zip(colours(estimates[line].unique()).items(), cycle(MARKERS)):
        rows = clip_intervals(estimates[estimates[line] == name])
        _band(ax, rows["round"], rows, colour, marker=marker if len(rows) <= 10 else "", label=plain(name))
    ax.set(xlabel="Round", xlim=(0, None))
    ax.xaxis.set_major_locator(MaxNLocator(5, integer=True))
    return ax


def _cut_wide_intervals(ax: Axes, rows: pd.DataFrame, mark: float | None) -> None:
    """Keep a few very wide intervals from shrinking the others to dots."""
    scale = ax.xaxis.get_transform()
    value, low, high = (scale.transform(rows[name].to_numpy()) for name in ("value", "low", "high"))
    widths = pd.Series(high - low)
    is_wide = widths > _MUCH_WIDER * widths.quantile(0.75, interpolation="lower")
    if not is_wide.any() or is_wide.sum() > len(rows) / 3 or len(ax.get_shared_x_axes().get_siblings(ax)) > 1:
        return
    ends = [*value, *low[~is_wide], *high[~is_wide], *scale.transform(np.array([] if mark is None else [mark]))]
    margin = 0.15 * np.ptp(ends)
    if not margin:
        return
    limits = scale.inverted().transform(np.array([min(ends) - margin, max(ends) + margin]))
    ax.set_xlim(*limits.clip(*ax.get_xlim()))


def _mark_cut_intervals(ax: Axes, rows: pd.DataFrame) -> None:
    """End each interval that leaves the axis in an arrow, wherever the limits are set later."""
    look: dict[str, Any] = {"s": 30, "transform": ax.get_yaxis_transform(), "clip_on": False}
    arrows = [ax.scatter([], [], marker=marker, **look) for marker in "<>"]

    def place(ax: Axes) -> None:
        left, right = ax.get_xlim()
        for edge, beyond in enumerate([rows[rows["low"] < left], rows[rows["high"] > right]]):
            arrows[edge].set_offsets(np.column_stack([np.full(len(beyond), edge), beyond["place"]]))
            arrows[edge].set_color(beyond["colour"].tolist())
            arrows[edge].set_visible(len(beyond) > 0)

    place(ax)
    ax.callbacks.connect("xlim_changed", place)


def intervals(
    ax: Axes,
    series: Mapping[str, pd.DataFrame],
    order: Sequence[object],
    mark: float | None = 0,
    palette: Colours | None = None,
) -> Axes:
    """For each name in `order`, an estimate with its interval from each series. The series are indexed by name.

    Series lie side by side, unless no two of them have the same name.
    """
    if mark is not None:
        ax.axvline(mark, color=INK, linewidth=0.8)
    spread = 0.72 if pd.concat(series).index.get_level_values(-1).has_duplicates else 0
    palette = colours(series) | dict(palette or {})
    drawn = []
    for index, ((label, rows), marker) in enumerate(zip(series.items(), MARKERS, strict=False)):
        rows = rows.reindex(order[:MOST_ROWS])
        places = np.arange(len(rows)) + spread / len(series) * (index - (len(series) - 1) / 2)
        ax.hlines(places, rows["low"], rows["high"], color=palette[label], linewidth=1.5)
        ax.plot(rows["value"], places, marker, color=palette[label], markersize=5, label=plain(label))
        drawn.append(rows[["value", "low", "high"]].astype(float).assign(place=places, colour=palette[label]))
    estimates = pd.concat(drawn, ignore_index=True).dropna()
    _cut_wide_intervals(ax, estimates, mark)
    _mark_cut_intervals(ax, estimates)
    label_rows(ax, order)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    return ax
