"""The figures of the drift chapter."""

from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fbhelpers.chapters.drift.analysis import PROMPT
from fbhelpers.data.table import TINY
from fbhelpers.report.style import INK, MARKERS, PALE, PALETTE, card, colours, label_rows, legend_below, panels

_KINDS = {"label": "o", "feature": "s", "concept": "D"}
SIZE_MEANS = {
    "label": "Rise in the positive share",
    "feature": "Shift, in standard deviations",
    "concept": "Share of labels flipped",
}
_TITLES = {
    "LI": "LI: its largest class over its smallest. A gap is a round in which it lacks one",
    "LDI": "LDI: how far its mix of classes is from everyone's",
    "QI": "QI: its share of the round's rows",
    "loss": "Loss on new rows, before training on them",
    "surprise": "Surprise: how high those losses rank among its earlier rows'. 1 is usual",
}


def draw_participation(ax: Axes, signals: pd.DataFrame, alarms: pd.DataFrame) -> Axes:
    """A mark for each round in which a client has rows, and the alarms. Those about everyone get their own row."""
    clients = sorted(signals["client"].unique())
    place = {client: at for at, client in enumerate(clients)}
    ax.plot(signals["round"], signals["client"].map(place), "|", color="#AAAAAA", markersize=7, markeredgewidth=2)
    shared = len(clients) > 1 and alarms["client"].isna().any()
    for (kind, marker), colour in zip(_KINDS.items(), PALETTE[1:], strict=False):
        if len(own := alarms[alarms["kind"] == kind]):
            places = own["client"].map(lambda client: place.get(client, len(clients) if shared else 0))
            ax.plot(
                own["round"], places, marker, color=colour, markeredgecolor=INK, markersize=7, label=f"{kind} alarm"
            )
    names = [*clients, "everyone"] if shared else clients
    label_rows(ax, names if len(names) <= 25 else [""])
    ax.set_ylim(len(names) - 0.5, -0.5)
    ax.grid(False)
    return ax


def draw_signal(ax: Axes, signals: pd.DataFrame, name: str, marked: set[object]) -> Axes:
    """A line per client: dark for the marked ones, pale for the rest."""
    grid = signals.pivot(index="round", columns="client", values=name).reindex(range(1, signals["round"].max() + 1))
    for client, values in grid.items():
        dark = client in marked or grid.shape[1] == 1
        ax.plot(values, ".-", color=PALETTE[0] if dark else PALE, linewidth=1.2, markersize=2.5, zorder=2 + dark)
    return ax


def timeline(signals: pd.DataFrame, alarms: pd.DataFrame, marked: set[object], onset: int | None = None) -> Figure:
    """Who takes part and the alarms, over each signal. The `marked` clients are drawn dark.

    A signal is drawn only where it rests on five rows or more. One party by itself has no QI, and its LDI is taken
    against its own first rounds.
    """
    titles = dict(_TITLES)
    if signals["client"].nunique() == 1:
        signals = signals.assign(LDI=signals["own_LDI"], QI=np.nan)
        titles["LDI"] = "LDI: how far its mix of classes is from that of its first rounds"
    enough = signals.assign(
        **{name: signals[name].where((signals["rows"] >= TINY) & np.isfinite(signals[name])) for name in titles}
    )
    shown = {name: title for name, title in titles.items() if enough[name].notna().any()}
    figure, (top, *below) = panels(
        ["Who takes part, and the alarms", *shown.values()], columns=1, height=1.7, sharex=True
    )
    draw_participation(top, signals, alarms).set_ylabel("Client")
    for ax, name in zip(below, shown, strict=True):
        draw_signal(ax, enough, name, marked)
    for ax in figure.axes if onset else ():
        ax.axvline(float(onset or 0) - 0.5, color=INK, linestyle="--", linewidth=1, label="true onset")
    figure.axes[-1].set_xlabel("Round")
    return legend_below(figure)


def draw_by_size(ax: Axes, summary: pd.DataFrame) -> Axes:
    """The share of prompt detections against the size of the change, with a line per privacy setting."""
    for (name, colour), marker in zip(colours(summary["privacy"].unique()).items(), cycle(MARKERS)):
        rows = summary[summary["privacy"] == name].sort_values("size")
        ax.plot(rows["size"], rows["prompt"], marker=marker, color=colour, markersize=4, label=name)
        ax.fill_between(rows["size"], rows["low"], rows["high"], color=colour, alpha=0.13, linewidth=0)
    ax.locator_params(axis="x", nbins=4)
    ax.set(ylim=(-0.03, 1.03), xlim=(0, None))
    return ax


def by_size(rates: pd.DataFrame) -> Figure:
    """How often the default monitor is prompt, by the size of the change, with a line for each value of `privacy`."""
    parts = dict(list(rates.query("detector == 'default' and kind != 'none'").groupby("kind", sort=False)))
    figure, each = panels([f"{kind.capitalize()} drift" for kind in parts], sharey=True)
    for ax, (kind, rows) in zip(each, parts.items(), strict=True):
        draw_by_size(ax, rows).set_xlabel(SIZE_MEANS[kind])
    each[0].set_ylabel(f"Caught within {PROMPT} rounds")
    return legend_below(figure)


def index_card(signals: pd.DataFrame, marked: set[Any] | None = None) -> Axes:
    """For the index: each client's loss, with the `marked` ones dark; or in a simulation, the one that drifts."""
    title = "Each client's loss" + (" as one drifts" if marked is None else "")
    return draw_signal(card(title), signals, "loss", {0} if marked is None else marked)
