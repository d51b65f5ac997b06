"""The figures of the coordinator's report."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.report import axes, style

_NAMES = {"commonest": "always the commonest class"}


def _shares(ax: Axes, rows: pd.DataFrame) -> Axes:
    axes.intervals(ax, {"": rows}, list(rows.index), mark=None).set_xlim(-0.02, 1.02)
    ax.xaxis.set_major_formatter("{x:.0%}")
    return ax


def scores(overall: pd.DataFrame, by_group: pd.DataFrame, positive: str) -> Figure:
    panels = {"Share of right answers": overall.rename(_NAMES), f"Recall of “{positive}” by group": by_group}
    panels = {title: rows for title, rows in panels.items() if len(rows)}
    figure, each = style.panels(list(panels), height=style.height_for(max(map(len, panels.values()))))
    for ax, rows in zip(each, panels.values(), strict=True):
        _shares(ax, rows)
    return figure


def sites(mix: pd.DataFrame, positive: str, units: str) -> Figure:
    """From `Figures.mix`."""
    titles = [f"Number of {units}", f"Share of “{positive}”"]
    figure, (left, right) = style.panels(titles, height=style.height_for(len(mix)))
    sizes = mix.assign(
        value=mix["units"], low=(mix["units"] - mix["margin"]).clip(0), high=mix["units"] + mix["margin"]
    )
    axes.intervals(left, {"": sizes}, list(mix.index))
    _shares(right, mix)
    return figure
