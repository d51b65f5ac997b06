"""Figures of what `fb.estimate`, `fb.survival` and `fb.validate` find. Several results can be drawn side by side."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter

from fbhelpers.analyses.statistics.analysis import Findings
from fbhelpers.analyses.statistics.estimate import INTERCEPT
from fbhelpers.analyses.statistics.groups import OVERALL
from fbhelpers.analyses.statistics.survival import printed_times
from fbhelpers.analyses.statistics.validate import NAMES
from fbhelpers.errors import InputError
from fbhelpers.report import axes, style
from fbhelpers.report.lettering import plain
from fbhelpers.report.text import capitalised

Results: TypeAlias = Findings | pd.DataFrame | Mapping[str, Findings | pd.DataFrame]
_ESTIMATE = ["value", "low", "high"]
_MOST_CURVES = 6
_MOST_PANELS = 9


def _tables(results: Results, *one_of: str) -> dict[str, pd.DataFrame]:
    named = results if isinstance(results, Mapping) else {"": results}
    tables = {name: found.table if isinstance(found, Findings) else found for name, found in named.items()}
    if not all(isinstance(table, pd.DataFrame) and set(one_of) & set(table) for table in tables.values()):
        raise InputError(f"Expected the results of an analysis, with the column {' or '.join(one_of)}.")
    return tables


def _forest_panel(ax: Axes, series: Mapping[str, pd.DataFrame], mark: float | None, is_log: bool) -> None:
    order = list(pd.concat(series.values()).index.unique())
    known = {name: rows[rows["value"].notna()] for name, rows in series.items()}
    if is_log:
        ax.set_xscale("log")
    axes.intervals(ax, known, order, mark)
    if is_log:
        is_wide = np.ptp(np.log(ax.get_xlim())) > 1.5
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if is_wide else (1, 1.2, 1.5, 2, 3, 4, 6, 8)))
        ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        ax.xaxis.set_minor_formatter(NullFormatter())


@style.styled
def forest(results: Results, ax: Any = None) -> Figure:
    """A forest plot of `fb.estimate` by term, or of `fb.validate` by site. What is not known has no dot.

    >>> fb.plots.forest({"ε = 1": private, "pooled": exact})

    Args:
        results: One result, or several by name.
        ax: Axes of your own: one for an estimate, and three for a validation.
    """
    tables = _tables(results, "ratio", "metric")
    first = next(iter(tables.values()))
    if "metric" in first:
        known = pd.concat(tables.values()).dropna(subset="value")
        if known.empty and ax is None:
            return style.empty_figure()
        sites = list(known.groupby("client")["se"].min().sort_values().index.drop(OVERALL, errors="ignore"))
        order = [OVERALL, *sites]
        titles = list(map(capitalised, NAMES.values()))
        figure, each = style.panels_or(ax, titles, height=style.height_for(len(order)) + 0.3, sharey=True)
        for panel, metric in zip(each, NAMES, strict=True):
            rows = {name: table[table["metric"] == metric].set_index("client") for name, table in tables.items()}
            _forest_panel(
                panel, {name: one.loc[order] for name, one in rows.items()}, None if metric == "auc" else 1, False
            )
    else:
        is_ratio = first["ratio_low"].notna().any()
        columns = ["ratio", "ratio_low", "ratio_high"] if is_ratio else ["estimate", "low", "high"]
        effects = {
            name: table.drop(INTERCEPT, errors="ignore") if len(table) > 1 else table for name, table in tables.items()
        }
        series = {
            name: table.set_index("label")[columns].set_axis(_ESTIMATE, axis=1) for name, table in effects.items()
        }
        if ax is None and pd.concat(series.values())["value"].isna().all():
            return style.empty_figure()
        figure, (panel,) = style.panels_or(ax, [""], columns=1, height=style.height_for(len(first)) + 0.5)
        _forest_panel(panel, series, float(is_ratio), is_ratio)
        panel.set_xlabel("Ratio" if is_ratio else "Difference")
    return style.legend_below(figure) if len(tables) > 1 and ax is None else figure


@style.styled
def survival(results: Results, label: str = "Time", ax: Any = None) -> Figure:
    """The curves of `fb.survival` with their bands, above the numbers at risk. Further results are drawn dashed.

    At most six groups are drawn, the largest. `label` names the axis of time. Axes of your own are two.
    """
    (name, first), *others = _tables(results, "at_risk").items()
    if first.empty:
        return style.empty_figure()
    groups = first.groupby("by", sort=False)["at_risk"].max().nlargest(_MOST_CURVES).sort_index().index
    layout = {"sharex": True, "height_ratios": [3.2, 0.25 * len(groups)]}
    figure, (curves, at_risk) = style.panels_or(ax, ["", "At risk"], columns=1, height=2 + len(groups) / 8, **layout)
    times = printed_times(first)
    for place, (group, colour) in enumerate(style.colours(groups).items()):
        rows = first[first["by"] == group]
        curves.plot(rows["time"], rows["value"], color=colour, label=plain(f"{group}, {name}" if others else group))
        curves.fill_between(rows["time"], rows["low"], rows["high"], color=colour, alpha=0.15, linewidth=0)
        for other_name, table in others:
            theirs = table[table["by"] == group]
            curves.plot(theirs["time"], theirs["value"], "--", color=colour, label=plain(f"{group}, {other_name}"))
        for row in rows[rows["time"].isin(times)].dropna().itertuples():
            at_risk.text(
                row.time,
                place,
                f"{row.at_risk:,.0f}",
                ha="center",
                va="center",
                color=colour,
                fontsize=style.points_of(9),
            )
    curves.set(ylabel="Share without the event", xticks=times, xlabel=plain(label))
    curves.set_ylim(top=min(curves.get_ylim()[1], 1.002))
    curves.tick_params(labelbottom=True)
    style.label_rows(at_risk, list(groups))
    at_risk.tick_params(labelbottom=False)
    at_risk.set_frame_on(False)
    at_risk.grid(False)
    return style.legend_below(figure) if ax is None else figure


@style.styled
def calibration_by_site(results: Findings | Mapping[str, Findings], ax: Any = None) -> Figure:
    """The calibration plots of `fb.validate(..., details=True)`: overall, and for the eight best-known sites."""
    named = results if isinstance(results, Mapping) else {"observed": results}
    points = pd.concat({name: found.details["calibration"] for name, found in named.items()}, names=["line"])
    points = points.reset_index()
    first = points[points["line"] == next(iter(named))]
    widths = (first["high"] - first["low"]).groupby(first["client"]).agg(["mean", "size"]).query("size > 1")
    sites = (
        widths["mean"].where(widths.index != OVERALL, 0).nsmallest(_MOST_PANELS if ax is None else np.size(ax)).index
    )
    if sites.empty:
        return style.empty_figure()
    figure, each = style.panels_or(ax, list(sites), height=2.6 if len(sites) > 1 else 4.2, sharex=True, sharey=True)
    for panel, site in zip(each, sites, strict=True):
        axes.calibration(panel, points[points["client"] == site], "line").set(
            xlabel="Predicted risk", ylabel="Observed"
        )
    return style.legend_below(figure) if ax is None else figure


def figures_of(results: Mapping[str, Findings]) -> list[tuple[Figure, str]]:
    """Draw the figures that go with these results of one analysis, and caption them."""
    found = next(iter(results.values()))
    if found.kind == "estimate":
        return [(forest(results), f"{found.title}, with 95% intervals. A term without a dot has an infinite one.")]
    if found.kind == "survival":
        time = str(found.printed.columns[1])
        return [(survival(results, time), f"{found.title}, with 95% bands. The vertical axis need not start at 0.")]
    if found.kind == "validate":
        return [
            (forest(results), f"{found.title}, with 95% intervals. A site without a dot has too few rows."),
            (calibration_by_site(results), "Observed against predicted risk, overall and at the largest sites."),
        ]
    return []
