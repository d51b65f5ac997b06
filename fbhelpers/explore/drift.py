"""Scrubbing through the rounds of a federation that drifts."""

import ipywidgets as w
import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.streams import KINDS, SCOPES, SHAPES, Drift, Simulator
from fbhelpers.chapters.drift import figures
from fbhelpers.chapters.drift.analysis import USUAL_SIZES, watch_stream
from fbhelpers.errors import counted
from fbhelpers.explore.data import DataPanel
from fbhelpers.report import axes, style
from fbhelpers.report.phrases import joined
from fbhelpers.report.widgets import DRAWING, LABELS, Panel, Picture, Words, row

ROUNDS = 70


class DriftPanel(Panel):
    """A simulated stream of the data panel's table, with what the monitor knows by each round."""

    def __init__(self, data: DataPanel) -> None:
        super().__init__()
        self._data = data
        narrow = {"style": LABELS, "layout": {"width": "auto"}}
        self._simulator: Simulator | None = None
        self.kind = w.Dropdown(options=[*KINDS[::-1], "none"], description="Drift", **narrow)
        self.shape = w.Dropdown(options=SHAPES, description="Shape", **narrow)
        self.scope = w.Dropdown(
            options=list(zip(("one client", "three clients", "all clients"), SCOPES, strict=True)),
            description="In",
            **narrow,
        )
        self.size = w.FloatSlider(
            1, min=0.25, max=4, step=0.25, description="Times the usual size", continuous_update=False, style=LABELS
        )
        self.round = w.IntSlider(
            40, 1, ROUNDS, description="Round", continuous_update=False, style=LABELS, layout={"width": "90%"}
        )
        self.picture = Picture("drift")
        self.status = Words()
        self.children = [
            row(self.kind, self.shape, self.scope, self.size),
            self.round,
            self.error,
            self.picture,
            self.picture.legend,
            self.status,
        ]
        self.on_change(self._simulate, self.kind, self.shape, self.scope, self.size)
        self.on_change(self._show, self.round)
        self.follow(data, "table", self._new_table)
        self.take_over()

    def _new_table(self) -> None:
        self._simulator = None
        self.picture.show(None)
        self.status.say()
        if self._data.table is not None:
            self._simulator = Simulator.of(self._data.table)
            self._simulate()

    def _simulate(self) -> None:
        if self._simulator is not None:
            size = self.size.value * USUAL_SIZES.get(self.kind.value, 0.0)
            self._drift = Drift(self.kind.value, size, self.shape.value, self.scope.value)
            self._signals, self._alarms = watch_stream(self._simulator, self._drift, ROUNDS)
            classes = self._simulator.table.classes.names
            self._counts = [
                pd.DataFrame(
                    {name: np.bincount(rows.classes, minlength=len(classes)) for name, rows in arrived.items()}, classes
                ).T
                for arrived in self._simulator.arrivals(self._drift, ROUNDS, 0)
            ]
            self._show()

    def _show(self) -> None:
        if self._simulator is None:
            return
        now = self.round.value
        drift = self._drift
        signals, alarms = (frame[frame["round"] <= now] for frame in (self._signals, self._alarms))
        with DRAWING:
            figure, (left, middle, right) = style.panels(
                [f"New rows in round {now}", "Loss on new rows", "Presence and alarms"], height=3.6
            )
            axes.holdings(left, self._counts[now - 1], style.class_colours(self._simulator.table))
            figures.draw_signal(middle, signals, "loss", set(drift.clients))
            figures.draw_participation(right, signals, alarms).set_ylabel("Client")
            for ax in (middle, right):
                ax.set(xlim=(0, ROUNDS + 1), xlabel="Round")
                if drift.clients:
                    ax.axvline(drift.onset - 0.5, color=style.INK, linestyle="--", linewidth=1, label="true onset")
            self.picture.show(style.legend_below(figure))
        raised = [
            f"{one.kind} drift in {'everyone' if pd.isna(one.client) else f'client {one.client}'} (round {one.round})"
            for one in alarms.itertuples()
        ]
        which = f": {joined(raised)}" if raised else ""
        self.status.say(f"By round {now}, {counted(len(raised), 'alarm')}{which}.")
