"""Scrubbing through the rounds of a federation that drifts."""

import ipywidgets as w
import numpy as np
import pandas as pd

from fbhelpers.analyses.drift.experiments import watch
from fbhelpers.analyses.drift.simulator import AFFECTED, KINDS, SHAPES, USUAL_SIZES, Drift, Simulator
from fbhelpers.errors import counted
from fbhelpers.explore.data import DataPanel
from fbhelpers.report import axes, style
from fbhelpers.report.text import joined
from fbhelpers.report.timeline import timeline
from fbhelpers.report.widgets import DRAWING, LABELS, Panel, Picture, Words, row

ROUNDS = 70
_SEED = 0


class DriftPanel(Panel):
    """A simulated stream of the data panel's table, with what the monitor knows by each round."""

    def __init__(self, data: DataPanel) -> None:
        super().__init__()
        self._data = data
        narrow = {"style": LABELS, "layout": {"width": "auto"}}
        self._simulator: Simulator | None = None
        self.kind = w.Dropdown(options=[*KINDS[::-1], "none"], description="Drift", **narrow)
        self.shape = w.Dropdown(options=SHAPES, description="Shape", **narrow)
        self.affects = w.Dropdown(
            options=list(zip(("one client", "three clients", "all clients"), AFFECTED, strict=True)),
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
            row(self.kind, self.shape, self.affects, self.size),
            self.round,
            self.error,
            self.picture,
            self.picture.legend,
            self.status,
        ]
        self.on_change(self._simulate, self.kind, self.shape, self.affects, self.size)
        self.on_change(self._show, self.round)
        self.follow(data, "table", self._new_table)
        self.take_over()

    def _new_table(self) -> None:
        self._simulator = None
        self.picture.show(None)
        self.status.say()
        if self._data.table is not None:
            self._simulator = Simulator(self._data.table)
            self._simulate()

    def _simulate(self) -> None:
        if self._simulator is None:
            return
        size = self.size.value * USUAL_SIZES.get(self.kind.value, 0.0)
        self._drift = Drift(self.kind.value, size, self.shape.value, self.affects.value)
        self._alarms, self._signals = watch(self._simulator, self._drift, ROUNDS, seed=_SEED)
        classes = self._simulator.table.classes.names
        self._class_counts = []
        for arrivals in self._simulator.arrivals(self._drift, ROUNDS, _SEED):
            counts = {client: np.bincount(rows.targets, minlength=len(classes)) for client, rows in arrivals.items()}
            self._class_counts.append(pd.DataFrame(counts, classes).T)
        self._show()

    def _show(self) -> None:
        if self._simulator is None:
            return
        now = self.round.value
        drifting = self._drift.clients
        onset = self._drift.onset if drifting else None
        alarms = self._alarms[self._alarms["round"] <= now]
        signals = self._signals[self._signals["round"] <= now]
        titles = [f"New rows in round {now}", "Loss on new rows", "Presence and alarms"]
        with DRAWING:
            figure, (left, *over_rounds) = style.panels(titles, height=3.6)
            axes.holdings(left, self._class_counts[now - 1], style.class_colours(self._simulator.table))
            timeline(alarms, signals, ["loss", "alarms"], drifting, onset, ax=over_rounds)
            for ax in over_rounds:
                ax.set(xlim=(0, ROUNDS + 1), xlabel="Round")
            self.picture.show(style.legend_below(figure))
        raised = []
        for alarm in alarms.itertuples():
            who = "everyone" if alarm.client is None else f"client {alarm.client}"
            raised.append(f"{alarm.kind} drift in {who} (round {alarm.round})")
        which = f": {joined(raised)}" if raised else ""
        self.status.say(f"By round {now}, {counted(len(raised), 'alarm')}{which}.")
