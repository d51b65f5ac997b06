"""Figures of what `fb.summarise` and `fb.differences` return. Each function gives a Matplotlib figure.

`heat_map` and `against_epsilon` show a grid of scenarios and ε, `against` a numeric setting, `dots` and `intervals`
compare named things, `trade_off` two measures, `over_rounds` draws learning curves, `calibration` how true the
probabilities are, and `holdings` who holds what. There is a panel for each measure in the summary. `forest`, `survival`
and `calibration_by_site` draw the results of the published analyses. `for_paper` fits any of them to a paper's column.
All follow the `rcParams` that you have changed from Matplotlib's defaults.

Give `ax=` to draw in axes of your own, one for each panel. Titles and the legend are then yours to add. `panels`,
`card`, `legend` and `label` help to build such figures in the same style. A table without rows gives an empty figure,
which a chapter passes over.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import wraps
from inspect import signature
from typing import Any, ParamSpec

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.data.federation import Federation
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, listing, one_of
from fbhelpers.metrics.measures import BY_LABEL, measure
from fbhelpers.metrics.seeds import pooled_curves
from fbhelpers.report import axes, lettering, style
from fbhelpers.report.findings import calibration_by_site as calibration_by_site
from fbhelpers.report.findings import forest as forest
from fbhelpers.report.findings import survival as survival
from fbhelpers.report.paper import for_paper as for_paper
from fbhelpers.report.tables import epsilon_label, varying
from fbhelpers.report.text import capitalised
from fbhelpers.report.timeline import timeline as timeline

Colours = Mapping[str, str] | None
OwnAxes = Axes | Sequence[Axes] | None
Arguments = ParamSpec("Arguments")
_VOID = " (some ε are void)"
_IDLE = " (a rule had no effect in some runs)"


def _name(column: str, value: Any) -> str:
    if column == "epsilon":
        return epsilon_label(value)
    return capitalised(value) if column in ("measure", "target") else str(value)


def _setting(column: str, value: Any) -> str:
    is_number = isinstance(value, float | int) and column != "epsilon"
    return f"{column} {value:g}" if is_number else _name(column, value)


def _check(summary: pd.DataFrame, *columns: str | None) -> None:
    """These columns must tell all rows apart, or some would be drawn over others."""
    if not isinstance(summary, pd.DataFrame) or not {"value", "low", "high"} <= set(summary) or "metric" in summary:
        raise InputError("Expected a summary over seeds. Make one with fb.summarise(grid, measure, by=[...]).")
    used = [one_of("column of the summary,", name, summary.columns) for name in columns if name]
    if used and summary.duplicated(used).any():
        raise InputError(
            f"This figure has no place for {listing(varying(summary, *used))}. Leave that out of fb.summarise's "
            "by, to average over it, or pick some rows."
        )


def _plot(draw: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    """Give a plot the package's style, and an empty figure for a table without rows."""

    @wraps(draw)
    def plot(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Figure:
        given = signature(draw).bind(*arguments, **keywords).arguments
        rows = next(iter(given.values()))
        if not (isinstance(rows, pd.DataFrame) and rows.empty):
            return draw(*arguments, **keywords)
        if given.get("ax") is None:
            return style.empty_figure()
        return np.ravel(given["ax"])[0].figure

    return style.styled(plot)


def _axes(titles: Sequence[str], ax: OwnAxes, **layout: Any) -> tuple[Figure, list[Axes]]:
    """Return a new figure with these titled panels, or else the caller's own axes."""
    figure, given = style.panels_or(ax, titles, **layout)
    for own_axes, title in zip(given, titles, strict=True):
        marks = "".join(mark for mark in (_IDLE, _VOID) if mark in title)
        if ax is not None and marks:
            own_axes.set_title((own_axes.get_title("left") + marks).strip(), loc="left")
    return figure, given


def _panels(
    summary: pd.DataFrame, panel: str, ax: OwnAxes, **layout: Any
) -> tuple[Figure, Iterator[tuple[Axes, pd.DataFrame]]]:
    parts = dict(list(summary.groupby(panel, sort=False)))
    titles = []
    for name, rows in parts.items():
        is_void = "void" in set(rows.get("guarantee", ()))
        is_idle = True in set(rows.get("no_effect", ()))
        titles.append(_name(panel, name) + _IDLE * is_idle + _VOID * is_void)
    figure, each = _axes(titles, ax, **layout)
    return figure, zip(each, parts.values(), strict=True)


def _with_legend(figure: Figure, ax: OwnAxes) -> Figure:
    return style.legend_below(figure) if ax is None else figure


@style.styled
def panels(titles: Sequence[str], columns: int = 3, height: float = 3.4, **share: Any) -> tuple[Figure, list[Axes]]:
    """Make a figure as wide as the page, and a titled panel for each title. `height` is one row's, in inches.

    >>> figure, (left, right) = fb.plots.panels(["Accuracy", "AUC"], sharey=True)
    """
    return style.panels(titles, columns, height, **share)


@style.styled
def card(title: str) -> Axes:
    """Make the axes of a figure that is small enough for the index, to give to `chapter.headline`."""
    return style.card(title)


@style.styled
def legend(figure: Figure) -> Figure:
    """Put one legend for all panels under a figure from `panels`, and return the figure."""
    return style.legend_below(figure)


def label(value: object) -> str:
    """Make a label from the data safe for Matplotlib: never read as maths, not too long, and aliased if it is rare."""
    return lettering.plain(value)


def colours(table: Table, of: str = "group") -> dict[str, str]:
    """A colour for each "group" or "class" of the table, by its size, so that it is the same in every figure."""
    by_group = one_of("value of of", of, ("group", "class", "target")) == "group"
    return style.group_colours(table) if by_group else style.class_colours(table)


@_plot
def heat_map(summary: pd.DataFrame, rows: str = "scenario", ax: OwnAxes = None) -> Figure:
    """A number for each ε and each value of the column `rows`. Darker is worse.

    >>> fb.plots.heat_map(fb.summarise(grid, "accuracy", by=["scenario", "epsilon"]))
    """
    _check(summary, "measure", rows, "epsilon")
    height = 1.1 + 0.34 * min(summary[rows].nunique(), style.MOST_ROWS)
    figure, each = _panels(summary, "measure", ax, columns=1, height=height)
    for panel_axes, part in each:
        known = BY_LABEL.get(part["measure"].iloc[0])
        axes.heat_map(panel_axes, part, known is None or known.higher_is_better, rows, known.ideal if known else None)
    return figure


@_plot
def against_epsilon(
    summary: pd.DataFrame, line: str | None = None, colours: Colours = None, ax: OwnAxes = None
) -> Figure:
    """A curve over ε, with its 95% band, for each value of the column `line`; by default the one other that varies.

    >>> fb.plots.against_epsilon(fb.summarise(grid, ["accuracy", "f1"], by=["scenario", "epsilon"]))
    """
    _check(summary)
    line = line or next(iter(varying(summary, "measure", "epsilon")), "measure")
    _check(summary, "measure", "epsilon", line)
    figure, each = _panels(summary, "measure", ax, height=3.8)
    for panel_axes, part in each:
        axes.against_epsilon(panel_axes, part, line, colours or style.colours(summary[line].unique()))
    return figure if line == "measure" else _with_legend(figure, ax)


@_plot
def against(
    summary: pd.DataFrame,
    x: str,
    line: str | None = None,
    panel: str = "measure",
    label: str | None = None,
    ax: OwnAxes = None,
) -> Figure:
    """A curve over the numeric column `x`, with its 95% band, for each value of `line`; by default one that varies.

    >>> fb.plots.against(fb.summarise(grid, "accuracy", by=["learning_rate", "epsilon"]), "learning_rate")

    Args:
        panel: The column whose values get a panel each.
        label: What to write under the axes, in place of the column's name.
    """
    _check(summary)
    line = line or next(iter(varying(summary, x, panel)), None)
    _check(summary, x, panel, line)
    if summary[x].dtype.kind not in "if" or not np.isfinite(summary[x]).all():
        raise InputError(f"{x} must hold finite numbers. Use against_epsilon for ε, and intervals for names.")
    named = summary.assign(line=[_name(line, value) for value in summary[line]] if line else "")
    palette = style.colours(named["line"].unique())
    figure, each = _panels(named, panel, ax, height=3.2, sharey=panel != "measure")
    for panel_axes, part in each:
        axes.against(panel_axes, part, x, palette).set_xlabel(
            style.verbatim(x.replace("_", " ") if label is None else label)
        )
    return _with_legend(figure, ax) if line else figure


@_plot
def over_rounds(summary: pd.DataFrame, line: str = "epsilon", panel: str = "scenario", ax: OwnAxes = None) -> Figure:
    """Learning curves: one for each value of `line`, in a panel for each value of `panel`.

    >>> test = runs.history.query("model == 'global' and part == 'test'")
    >>> fb.plots.over_rounds(fb.summarise(test, "accuracy", by=["scenario", "epsilon", "round"]))
    """
    _check(summary, "round", line, panel)
    named = summary.assign(line=[_name(line, value) for value in summary[line]])
    figure, each = _panels(named, panel, ax, height=2.5, sharey=panel != "measure")
    for panel_axes, part in each:
        axes.over_rounds(panel_axes, part, "line")
    if ax is None and panel != "measure" and "measure" in summary:
        figure.supylabel(_name("measure", summary["measure"].iloc[0]), fontsize=style.points_of(10))
    return _with_legend(figure, ax)


@_plot
def dots(
    summary: pd.DataFrame, rows: str, order: Sequence[str] | None = None, colours: Colours = None, ax: OwnAxes = None
) -> Figure:
    """A dot with its interval and its test rows for each value of `rows`. A hollow dot rests on under 30 rows.

    >>> fb.plots.dots(fb.summarise(grid, "true_positive_rate", by="name"), "name")
    """
    _check(summary, "measure", rows)
    order = list(summary[rows].unique() if order is None else order)
    figure, each = _panels(summary, "measure", ax, height=style.height_for(len(order)), sharey=True)
    for panel_axes, part in each:
        axes.dots(panel_axes, part, rows, order, colours)
    return figure


@_plot
def intervals(
    summary: pd.DataFrame,
    rows: str,
    series: str | None = None,
    panel: str = "measure",
    mark: float | None = None,
    label: str = "",
    colours: Colours = None,
    ax: OwnAxes = None,
) -> Figure:
    """Estimates with their intervals, for each value of `rows`, and side by side for each value of `series`.

    >>> changes = fb.differences(grid, "accuracy", of="scenario", against="iid", by="epsilon")
    >>> fb.plots.intervals(changes, "scenario", series="epsilon", mark=0)

    Args:
        panel: The column whose values get a panel each.
        mark: Where to draw a line of reference.
        label: What to write under the axes.
        colours: The colour of each series, by its name.
    """
    _check(summary, rows, series, panel)
    if series and summary[series].nunique() > len(style.PALETTE):
        raise InputError(f"At most {len(style.PALETTE)} series can be told apart. Make {series!r} the rows.")
    named = summary.assign(row=[_name(rows, value) for value in summary[rows]]).set_index("row")
    order = list(named.index.unique())
    height = style.height_for(len(order)) + 0.5
    figure, each = _panels(named, panel, ax, height=height, sharey=True, sharex=panel != "measure")
    for panel_axes, part in each:
        by_series = {"": part}
        if series:
            by_series = {_name(series, value): part[part[series] == value] for value in summary[series].unique()}
        axes.intervals(panel_axes, by_series, order, mark, colours).set_xlabel(style.verbatim(label))
    return _with_legend(figure, ax)


@_plot
def trade_off(summary: pd.DataFrame, x: Any, y: Any, series: str | None = None, ax: OwnAxes = None) -> Figure:
    """One measure against another, with a point and its intervals for each setting.

    A line joins each series's Pareto front: the points that no other of it beats in both means. Those are named.

    >>> both = fb.summarise(runs.validation, ["equal_opportunity_gap", "accuracy"], by=["epsilon", "learning_rate"])
    >>> fb.plots.trade_off(both, "equal_opportunity_gap", "accuracy", series="epsilon")
    """
    _check(summary)
    measures = measure(x), measure(y)
    for one in measures:
        one_of("measure of the summary,", one.label, summary.get("measure", ()))
    both = summary[summary["measure"].isin([one.label for one in measures])]
    settings = varying(both, "measure", series)
    _check(both, "measure", series, *settings)
    names = [", ".join(_setting(name, row[name]) for name in settings) for _, row in both.iterrows()]
    named = both.assign(point=names, line=[_name(series, value) for value in both[series]] if series else "")
    figure, ((panel_axes, _),) = _panels(named.assign(panel="The trade-off"), "panel", ax, height=4.6)
    axes.trade_off(panel_axes, named, *measures)
    return _with_legend(figure, ax) if series else figure


@_plot
def calibration(curves: pd.DataFrame, name: str | None = None, line: str = "epsilon", ax: OwnAxes = None) -> Figure:
    """For one class, the share of rows that are of it against the probability that the model gave, with 95% bands.

    Seeds are pooled, and a tenth of the probabilities with under five rows to a seed is left out.

    >>> fb.plots.calibration(runs.calibration, table.positive)

    Args:
        curves: `run.calibration`, or `runs.calibration`.
        name: The class; by default the last.
        line: The column whose values get a curve each, if there is such a column.
    """
    if not isinstance(curves, pd.DataFrame) or not {"name", "band", "predicted"} <= set(curves):
        raise InputError("Expected run.calibration or runs.calibration.")
    name = one_of("class", str(curves["name"].iloc[-1] if name is None else name), curves["name"].unique())
    rows = curves[curves["name"] == name]
    rows = rows.assign(line=[_name(line, value) for value in rows[line]] if line in rows else "the model")
    _check(rows.drop(columns="predicted"), "line", "band", "seed" if "seed" in rows else None)
    figure, (panel_axes,) = _axes([f"Calibration for “{name}”"], ax, height=4.2)
    axes.calibration(panel_axes, pooled_curves(rows), "line")
    return _with_legend(figure, ax)


@_plot
def holdings(federations: Mapping[str, Federation], by: str = "target", ax: OwnAxes = None) -> Figure:
    """Each client's training rows, stacked by class ("target") or by "group", in a panel for each federation.

    The figure is fit to share: tiny groups are pooled, and a client in `federation.withheld` has a cross for a bar.

    >>> fb.plots.holdings({"skewed": fb.federate(table, "non-iid-70")}, by="group")
    """
    figure, each = _axes(list(federations), ax, height=2.9, sharey=True)
    for panel_axes, federation in zip(each, federations.values(), strict=True):
        palette = colours(federation.table, by)
        axes.holdings(panel_axes, federation.reported_counts("group" if by == "group" else "target"), palette)
    if ax is None:
        figure.supylabel("Training rows", fontsize=style.points_of(10))
    return _with_legend(figure, ax)
