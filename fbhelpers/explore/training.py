"""Training with a live curve and a stop button, and comparing pinned runs."""

import math
import threading
import time
from typing import Any

import ipywidgets as w
import pandas as pd

from fbhelpers.chapters.parameters import Parameters
from fbhelpers.chapters.remedies.analysis import REMEDIES
from fbhelpers.data.federation import Federation
from fbhelpers.errors import InputError
from fbhelpers.explore.federation import FederationPanel
from fbhelpers.metrics.composition import shown_groups
from fbhelpers.metrics.scores import select
from fbhelpers.report import axes, style
from fbhelpers.report.tables import epsilon_label, interval
from fbhelpers.report.widgets import DRAWING, LABELS, Panel, Picture, Words, row
from fbhelpers.running.checks import cells_of
from fbhelpers.running.grid import THESIS_EPSILONS, Cell
from fbhelpers.training.evaluation import Evaluator
from fbhelpers.training.fusion.catalogue import RULES
from fbhelpers.training.named_recipes import NAMES
from fbhelpers.training.run import READS_LOSSES, Run
from fbhelpers.training.simulation import Training

MOST_PINS = 6
_SECONDS_BETWEEN_DRAWINGS = 0.4


class _StoppedError(Exception):
    pass


class TrainingPanel(Panel):
    """Trains on a thread of its own, so that the kernel can hear the stop button. `run` is the latest finished one."""

    def __init__(self, dealing: FederationPanel) -> None:
        super().__init__()
        self.dealing = dealing
        self.run: Run | None = None
        self.pinned: dict[str, Run] = {}
        self.thread: threading.Thread | None = None
        self._label = ""
        self._stopping = threading.Event()
        self._drawn = 0.0
        budgets = [(epsilon_label(e).removeprefix("ε = "), e) for e in (*filter(None, THESIS_EPSILONS), math.inf)]
        narrow = {"style": LABELS, "layout": {"width": "auto"}}
        self.epsilon = w.SelectionSlider(options=budgets, value=1.0, description="ε", style=LABELS)
        self.rounds = w.BoundedIntText(
            100, min=1, max=100_000, description="Rounds", style=LABELS, layout={"width": "11em"}
        )
        self.recipe = w.Dropdown(options=NAMES[::-1], description="Recipe", **narrow)
        self.remedy = w.Dropdown(options=["none", *REMEDIES], description="Remedy", **narrow)
        self.fusion = w.Dropdown(options=list(RULES), description="Fusion", **narrow)
        self.start = self.button("Train", self._start, "primary")
        self.stop = self.button("Stop", self._stopping.set)
        self.pin = self.button("Pin this run", self._pin)
        self.clear = self.button("Clear the pins", self._clear)
        self.curve = Picture("curve")
        self.comparison = Picture("pins")
        self.status = Words()
        self._scores = Words()
        settings = row(self.epsilon, self.recipe, self.remedy, self.fusion, self.rounds)
        buttons = row(self.start, self.stop, self.pin, self.clear)
        self.children = [settings, buttons, self.error, self.status, self.curve, self.comparison, self._scores]
        self._enable(busy=False)

    @property
    def values(self) -> dict[str, Any]:
        epsilon = self.epsilon.value if math.isfinite(self.epsilon.value) else None
        rounds = self.rounds.value
        privacy = {"epsilons": list(dict.fromkeys([None, epsilon])), "remedy_epsilon": epsilon}
        recipe = {
            "recipe": self.recipe.value,
            "rounds": rounds,
            "evaluate_every": max(1, rounds // 20),
            "fusion": self.fusion.value,
        }
        return self.dealing.values | privacy | recipe | REMEDIES.get(self.remedy.value, {})

    def _enable(self, busy: bool) -> None:
        self.start.disabled = busy
        self.stop.disabled = not busy
        self.pin.disabled = busy or self.run is None or self.run in self.pinned.values()
        self.clear.disabled = not self.pinned

    def _start(self) -> None:
        if self.start.disabled:  # a second click that was on its way
            return
        if (federation := self.dealing.federation) is None:
            raise InputError("There is no federation to train. Settle the data and the scenario above first.")
        parameters = Parameters.of(self.values).but(seeds=[0])
        (cell,) = cells_of(parameters, federation.table, parameters.scenarios or [], [parameters.remedy_epsilon])
        extras = [value for value in (self.remedy.value, self.fusion.value) if value not in ("none", "fedavg")]
        self._label = ", ".join([self.recipe.value, *extras, epsilon_label(self.epsilon.value)])
        self.run = None
        self._stopping.clear()
        self._enable(busy=True)
        self.status.say("Starting. The first run on a machine also compiles the engine, which takes half a minute.")
        self.thread = threading.Thread(target=self._train, args=(federation, cell), daemon=True)
        self.thread.start()

    def _train(self, federation: Federation, cell: Cell) -> None:
        def watch(number: int, evaluator: Evaluator) -> None:
            if self._stopping.is_set():
                self.status.say(f"Stopped after round {number} of {cell.recipe.rounds}.")
                raise _StoppedError
            if time.monotonic() - self._drawn > _SECONDS_BETWEEN_DRAWINGS:
                self.status.say(f"Round {number} of {cell.recipe.rounds}")
                self._draw_curve(evaluator.curve(), cell.recipe.rounds)

        with self.error.catching():
            try:
                outcome = Training(federation, cell.recipe, cell.epsilon, cell.delta, cell.seed).run(watch)
                self._finish(Run(federation, cell.recipe, cell.epsilon, cell.seed, outcome))
            except _StoppedError:
                pass
            except Exception:
                self.status.say()
                raise
        self._enable(busy=False)

    def _draw_curve(self, curve: pd.DataFrame, rounds: int) -> None:
        with DRAWING:
            figure, panels = style.panels(["Test accuracy", "Test loss"], height=2.7)
            for ax, name in zip(panels, ("accuracy", "loss"), strict=True):
                ax.plot(curve["round"], curve[name], ".-", color=style.PALETTE[0])
                ax.set(xlabel="Round", xlim=(0, rounds))
                ax.locator_params(axis="x", integer=True)
            self.curve.show(figure)
        self._drawn = time.monotonic()

    def _finish(self, run: Run) -> None:
        if run.outcome.diverged:
            raise InputError(f"Training diverged in round {run.outcome.diverged}. Try another recipe or fusion rule.")
        self._draw_curve(run.history.query("model == 'global' and part == 'test'"), run.recipe.rounds)
        accuracy = select(run.metrics, "overall", "accuracy").iloc[0]
        void = run.outcome.guarantee == "void"
        if void:
            self._label += " (void)"
        self.run = run
        self.status.say(
            f"Done: {self._label}. Accuracy is {interval(accuracy)} on {accuracy['n']:,} test rows.",
            READS_LOSSES if void else "",
        )

    def _pin(self) -> None:
        if self.run is None or self.run in self.pinned.values():
            return
        if any(
            one.federation.table.fingerprint != self.run.federation.table.fingerprint for one in self.pinned.values()
        ):
            raise InputError("The pinned runs are on other data, so they cannot be compared. Clear the pins first.")
        if len(self.pinned) == MOST_PINS:
            raise InputError(f"{MOST_PINS} runs are pinned, which is all that can be told apart. Clear the pins first.")
        self.pinned[f"{len(self.pinned) + 1}: {self._label}"] = self.run
        self._enable(busy=False)
        self._show_pinned(self.run.federation)

    def _clear(self) -> None:
        self.pinned = {}
        self._enable(busy=self.start.disabled)
        self.comparison.show(None)
        self._scores.table(None)

    def _show_pinned(self, federation: Federation) -> None:
        table = federation.table
        views = {"Recall of each class": ("class", "recall", list(table.classes.names)[:12])}
        if groups := shown_groups(table)[:12]:
            views[f"Recall of “{table.positive}” in each group"] = ("group", "true_positive_rate", groups)
        with DRAWING:
            height = style.height_for(max(len(view[2]) for view in views.values()) * (1 + len(self.pinned) // 3)) + 0.5
            figure, panels = style.panels(list(views), height=height)
            for ax, (scope, metric, order) in zip(panels, views.values(), strict=True):
                series = {
                    name: select(run.metrics, scope, metric).set_index("name") for name, run in self.pinned.items()
                }
                axes.intervals(ax, series, order, mark=None).set(
                    xlim=(-0.02, 1.02), xlabel="With 95% intervals over test rows"
                )
            self.comparison.show(style.legend_below(figure))
        rows = [
            {
                "run": name,
                "scenario": run.federation.scenario.label,
                "clients": len(run.federation.clients),
                "rounds": run.recipe.rounds,
            }
            | {
                m.replace("_", " "): interval(select(run.metrics, "overall", m).iloc[0])
                for m in ("accuracy", "class_recall_gap")
            }
            for name, run in self.pinned.items()
        ]
        self._scores.table(pd.DataFrame(rows))
