"""The figures of the data-bias chapter."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.data.table import Table
from fbhelpers.metrics.derived import enough_of
from fbhelpers.report import axes, style

_CARD_ROWS = 6


def classes(sizes: pd.Series, table: Table) -> Figure:
    """A bar for each class; largest first if not all fit."""
    if len(sizes) > style.MOST_ROWS:
        sizes = sizes.sort_values(ascending=False, kind="stable")
    figure, (ax,) = style.panels([f"Classes of {table.target}"], height=style.height_for(len(sizes)))
    axes.sizes(ax, sizes, style.class_colours(table))
    return figure


def groups(rates: pd.DataFrame, table: Table) -> Figure:
    """Each group's size, beside its share of positive rows."""
    titles = ["Group sizes", f"Share of “{table.positive}”"]
    figure, (left, right) = style.panels(titles, height=style.height_for(len(rates)), sharey=True)
    axes.sizes(left, rates["n"], style.group_colours(table), len(table))
    axes.dots(right, rates.reset_index(), "group", list(rates.index), style.group_colours(table))
    return figure


def imbalance(local: pd.DataFrame) -> Figure:
    """A panel per measure of imbalance, with a dot per client in a row per scenario."""
    shown = [measure for measure in ("LI", "QI", "FI", "LDI", "LDI over groups") if measure in local]
    figure, panels = style.panels(shown, height=style.height_for(local["scenario"].nunique()), sharey=True)
    for ax, measure in zip(panels, shown, strict=True):
        axes.per_client(ax, local, measure)
    return figure


def index_card(recall: pd.DataFrame) -> Axes:
    """For the index: the recall of the classes or groups that have most rows."""
    rows = recall.set_index("name").sort_values("n", ascending=False, kind="stable")
    steady = rows.index[enough_of(rows["n"])]
    names = list(steady if len(steady) > 1 else rows.index)
    title = style.sentence_case(rows["measure"].iloc[0])
    return axes.intervals(style.card(title), {title: rows}, names[:_CARD_ROWS], mark=None)
