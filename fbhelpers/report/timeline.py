"""`fb.plots.timeline`: a monitored stream, round by round."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.analyses.drift.monitoring import shareable_alarms
from fbhelpers.data.table import TINY
from fbhelpers.errors import InputError, counted, one_of
from fbhelpers.report import style

_ALARM_MARKERS = {"label": "o", "feature": "s", "concept": "D"}
_MOST_NAMED_CLIENTS = 25
_TITLES = {
    "alarms": "Who takes part, and the alarms",
    "LI": "LI: its largest class over its smallest, in rounds with rows of every class",
    "LDI": "LDI: how far its mix of classes is from everyone's",
    "own_LDI": "LDI: how far its mix of classes is from that of its first rounds",
    "QI": "QI: its share of the round's rows",
    "loss": "Loss on new rows, before training on them",
    "surprise": "Surprise: how high those losses rank among its earlier rows'. 1 is usual",
    "contribution": "Contribution: how far its last update lowers everyone's loss",
}
_PANELS_OF_A_FEDERATION = ("LI", "LDI", "QI", "loss", "surprise")
_PANELS_OF_ONE_PARTY = ("LI", "own_LDI", "loss", "surprise")


def _draw_alarms(ax: Axes, alarms: pd.DataFrame, signals: pd.DataFrame) -> None:
    """Mark each round in which a client has rows, and the alarms. Those about everyone get a row of their own."""
    names = sorted(signals["client"].unique())
    row_of = {client: row for row, client in enumerate(names)}
    if len(names) > 1 and alarms["client"].isna().any():
        names.append("everyone")
    ax.plot(signals["round"], signals["client"].map(row_of), "|", color="#AAAAAA", markersize=7, markeredgewidth=2)
    for (kind, marker), colour in zip(_ALARM_MARKERS.items(), style.PALETTE[1:], strict=False):
        of_kind = alarms[alarms["kind"] == kind]
        if len(of_kind):
            rows = [row_of.get(client, len(names) - 1) for client in of_kind["client"]]
            label = f"{kind} alarm"
            ax.plot(of_kind["round"], rows, marker, color=colour, markeredgecolor=style.INK, markersize=7, label=label)
    style.label_rows(ax, names if len(names) <= _MOST_NAMED_CLIENTS else [""])
    ax.set(ylim=(len(names) - 0.5, -0.5), ylabel="Client")
    ax.grid(False)


def _drawable(signals: pd.DataFrame, name: str) -> pd.DataFrame:
    """Lay a signal out by round and client, without the values that are infinite or rest on under five rows."""
    values = signals[name].where((signals["rows"] >= TINY) & np.isfinite(signals[name]))
    by_round = signals.assign(value=values).pivot(index="round", columns="client", values="value")
    return by_round.reindex(range(1, signals["round"].max() + 1))


def _draw_signal(ax: Axes, by_round: pd.DataFrame, marked: Collection[Hashable]) -> None:
    for client, values in by_round.items():
        is_dark = client in marked or by_round.shape[1] == 1
        colour = style.PALETTE[0] if is_dark else style.PALE
        ax.plot(values, ".-", color=colour, linewidth=1.2, markersize=2.5, zorder=2 + is_dark)


def _usual_panels(signals: pd.DataFrame) -> list[str]:
    names = _PANELS_OF_ONE_PARTY if signals["client"].nunique() == 1 else _PANELS_OF_A_FEDERATION
    return ["alarms", *(name for name in names if _drawable(signals, name).notna().any(axis=None))]


@style.styled
def timeline(
    alarms: pd.DataFrame,
    signals: pd.DataFrame,
    panels: Sequence[str] | None = None,
    marked: Collection[Hashable] | None = None,
    onset: int | None = None,
    ax: Axes | Sequence[Axes] | None = None,
) -> Figure:
    """Who takes part in each round and the alarms, over a panel for each signal, with a line for each client.

    The figure is fit to share: a signal is drawn only where it rests on five rows or more.

    >>> fb.plots.timeline(*fb.monitor(table, details=True))

    Args:
        alarms, signals: From `fb.monitor(..., details=True)` or `fb.drift.watch`.
        panels: Any of "alarms", "LI", "LDI", "own_LDI", "QI", "loss", "surprise" and "contribution". By default, the
            usual ones that have something to show.
        marked: The clients to draw dark; by default those with an alarm.
        onset: The round in which a drift is known to start.
    """
    alarms = shareable_alarms(alarms, signals)
    panels = [one_of("panel", name, _TITLES) for name in panels or _usual_panels(signals)]
    if marked is None:
        marked = set(alarms["client"])
    if ax is None:
        _, panel_axes = style.panels([_TITLES[name] for name in panels], columns=1, height=1.7, sharex=True)
    else:
        panel_axes = list(np.ravel(np.array(ax, dtype=object)))
    if len(panel_axes) != len(panels):
        raise InputError(f"This figure has {counted(len(panels), 'panel')}, but ax has {len(panel_axes)}.")
    for axes, name in zip(panel_axes, panels, strict=True):
        if name == "alarms":
            _draw_alarms(axes, alarms, signals)
        else:
            _draw_signal(axes, _drawable(signals, name), marked)
        if onset is not None:
            axes.axvline(onset - 0.5, color=style.INK, linestyle="--", linewidth=1, label="true onset")
    last = panel_axes[-1]
    last.set_xlabel("Round")
    figure = last.get_figure(root=True)
    assert figure is not None
    return style.legend_below(figure) if ax is None else figure
