"""Training with a live curve and a stop button, and comparing pinned runs."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

import ipywidgets as w
import pandas as pd
import traitlets

from fbhelpers.analyses.remedies.recipes import REMEDIES
from fbhelpers.data.federation import Federation
from fbhelpers.errors import InputError
from fbhelpers.experiments.checks import specs_of
from fbhelpers.experiments.grid import THESIS_EPSILONS, RunSpec
from fbhelpers.explore import pins
from fbhelpers.explore.federation import FederationPanel
from fbhelpers.metrics.scores import select
from fbhelpers.parameters import Parameters
from fbhelpers.report import style
from fbhelpers.report.tables import epsilon_label, interval
from fbhelpers.report.widgets import DRAWING, LABELS, Panel, Picture, Words, row
from fbhelpers.training.fusion.catalogue import RULES
from fbhelpers.training.run import READS_LOSSES, Run
from fbhelpers.training.simulation import Training

MOST_PINS = 6
_SECONDS_BETWEEN_DRAWINGS = 0.4
_FIRST_ROUNDS = 100  # that the curve's axis shows; after those it grows with the run


class _StoppedError(Exception):
    pass


class TrainingPanel(Panel):
    """Trains on a thread of its own, so that the stop button works meanwhile. `run` is the latest finished run."""

    edits = traitlets.Int(0)  # counts the changes to its choices, and to those above

    def __init__(self, federation_panel: FederationPanel) -> None:
        super().__init__()
        self.federation_panel = federation_panel
        self.run: Run | None = None
        self.pinned: dict[str, Run] = {}
        self.thread: threading.Thread | None = None
        self._label = ""
        self._choices: dict[str, Any] = {}  # the latest run's parameters
        self._remedy = "none"  # the latest run's remedy
        self._baseline: tuple[dict[str, Any], Run] | None = None  # the latest run with no remedy, and its choices
        self._stopping = threading.Event()
        self._last_drawn = 0.0
        budgets = [(f"{epsilon:g}", epsilon) for epsilon in THESIS_EPSILONS if epsilon]
        budgets.append(("no DP", math.inf))
        narrow = {"style": LABELS, "layout": {"width": "auto"}}
        self.epsilon = w.Dropdown(options=budgets, value=1.0, description="ε", **narrow)
        self.rounds = w.BoundedIntText(
            100, min=1, max=100_000, description="Rounds", style=LABELS, layout={"width": "11em"}
        )
        self.recipe = w.Dropdown(options=["tuned", "thesis"], description="Recipe", **narrow)
        self.remedy = w.Dropdown(options=["none", *REMEDIES], description="Remedy", **narrow)
        self.fusion = w.Dropdown(options=list(RULES), description="Fusion", **narrow)
        self.start = self.button("Train", self._start, "primary")
        self.stop = self.button("Stop", self._stopping.set)
        self.pin = self.button("Pin this run", self._pin)
        self.clear = self.button("Clear the pins", self._clear)
        self.curve = Picture("curve")
        self.comparison = Picture("pins")
        self.status = Words()
        self._pins_note = Words()
        self._scores = Words()
        settings = row(self.epsilon, self.recipe, self.remedy, self.fusion, self.rounds)
        buttons = row(self.start, self.stop, self.pin, self.clear)
        pinned = [self.comparison, self.comparison.legend, self._pins_note, self._scores]
        self.children = [settings, buttons, self.error, self.status, self.curve, *pinned]
        self._enable_buttons(busy=False)
        self.follow(federation_panel, "federation", self._mark_outdated)
        self.on_change(self._count_edit, *settings.children)
        self.observe(lambda _: self._stopping.set(), "successor")  # its cell ran again, so its Stop button is gone
        self.take_over()

    def _count_edit(self) -> None:
        self.edits += 1

    @property
    def values(self) -> dict[str, Any]:
        """The choices of this panel and those above it, as parameters."""
        epsilon = self.epsilon.value if math.isfinite(self.epsilon.value) else None
        rounds = self.rounds.value
        privacy = {"epsilons": list(dict.fromkeys([None, epsilon])), "remedy_epsilon": epsilon}
        recipe = {
            "recipe": self.recipe.value,
            "rounds": rounds,
            "evaluate_every": max(1, rounds // 20),
            "fusion": self.fusion.value,
        }
        return self.federation_panel.values | privacy | recipe | REMEDIES.get(self.remedy.value, {})

    def _enable_buttons(self, busy: bool) -> None:
        self.start.disabled = busy
        self.stop.disabled = not busy
        self.pin.disabled = busy or self.run is None or self.run in self.pinned.values()
        self.clear.disabled = not self.pinned

    def _mark_outdated(self) -> None:
        """Stop and clear what was trained on an earlier federation. A finished run can still be pinned."""
        self._stopping.set()
        self._count_edit()
        self.curve.show(None)
        if self.run is not None:
            self.status.say(
                f"The choices above have changed, so train again. The last run ({self._label}) was on "
                f"{pins.describe(self.run.federation)}."
            )
        elif self.thread is not None:
            self.status.say("The choices above have changed, so train again.")

    def _start(self) -> None:
        if self.start.disabled:  # a second click that was on its way
            return
        federation = self.federation_panel.federation
        if federation is None:
            raise InputError("There is no federation to train. Settle the data and the scenario above first.")
        parameters = Parameters.of(self.values).but(seeds=[0])
        (spec,) = specs_of(parameters, federation.table, parameters.scenarios or [], [parameters.remedy_epsilon])
        extras = [value for value in (self.remedy.value, self.fusion.value) if value not in ("none", "fedavg")]
        self._label = ", ".join([self.recipe.value, *extras, epsilon_label(self.epsilon.value)])
        self._choices = self.values
        self._remedy = self.remedy.value
        self.run = None
        self._stopping.clear()
        self._last_drawn = 0.0
        self._enable_buttons(busy=True)
        self.status.say("Starting. The first run on a machine also compiles the engine, which takes half a minute.")
        self.thread = threading.Thread(target=self._train, args=(federation, spec), daemon=True)
        self.thread.start()

    def _train(self, federation: Federation, spec: RunSpec) -> None:
        points = []

        def watch(number: int, score: Callable[[], dict[str, float]]) -> None:
            if self._stopping.is_set():
                self.status.say(f"Stopped after round {number} of {spec.recipe.rounds}.")
                raise _StoppedError
            if time.monotonic() - self._last_drawn > _SECONDS_BETWEEN_DRAWINGS:
                self.status.say(f"Round {number} of {spec.recipe.rounds}")
                points.append({"round": number, **score()})
                self._draw_curve(pd.DataFrame(points), spec.recipe.rounds)

        with self.error.catching():
            try:
                outcome = Training(federation, spec.recipe, spec.epsilon, spec.delta, spec.seed).run(watch)
                self._finish(Run(federation, spec.recipe, spec.epsilon, spec.seed, outcome))
            except _StoppedError:
                pass
            except Exception:
                self.status.say()
                raise
        if federation is not self.federation_panel.federation:
            self._mark_outdated()
        self._enable_buttons(busy=False)

    def _draw_curve(self, curve: pd.DataFrame, rounds: int) -> None:
        with DRAWING:
            figure, panels = style.panels(["Test accuracy", "Test loss"], height=2.7)
            for ax, name in zip(panels, ("accuracy", "loss"), strict=True):
                ax.plot(curve["round"], curve[name], ".-", color=style.PALETTE[0])
                ax.set(xlabel="Round", xlim=(0, max(curve["round"].max(), min(rounds, _FIRST_ROUNDS))))
                ax.locator_params(axis="x", integer=True)
            self.curve.show(figure)
        self._last_drawn = time.monotonic()

    def _finish(self, run: Run) -> None:
        if run.outcome.diverged:
            raise InputError(f"Training diverged in round {run.outcome.diverged}. Try another recipe or fusion rule.")
        self._draw_curve(run.history.query("model == 'global' and part == 'test'"), run.recipe.rounds)
        accuracy = select(run.metrics, "overall", "accuracy").iloc[0]
        void = run.outcome.guarantee == "void"
        if void:
            self._label += " (void)"
        self.run = run
        if self._remedy == "none":
            self._baseline = self._choices, run
        reason = self._why_no_effect(run)
        self.status.say(
            f"Done: {self._label}. Accuracy is {interval(accuracy)} on {accuracy['n']:,} test rows of "
            f"{pins.describe(run.federation)}.",
            READS_LOSSES if void else "",
            reason and f"The remedy moved nothing: {reason}.",
        )

    def _why_no_effect(self, run: Run) -> str:
        """Say why the run's remedy had no effect, or return "" if it had one."""
        if run.recipe.thresholds and not run.outcome.offsets.any():
            return "thresholds move only where groups differ in recall, and have enough positive rows to show it"
        if run.recipe.clipping == "global-adapt" and run.epsilon is None:
            return "it changes how gradients are clipped, and without DP they are not"
        if self._remedy == "none" or self._baseline is None:
            return ""
        choices, baseline = self._baseline
        is_comparable = baseline.federation is run.federation and choices | REMEDIES[self._remedy] == self._choices
        if is_comparable and (baseline.outcome.final_counts == run.outcome.final_counts).all():
            return "every class and group has the same test counts as without it"
        return ""

    def _pin(self) -> None:
        if self.run is None or self.run in self.pinned.values():
            return
        tables = [run.federation.table for run in (self.run, *self.pinned.values())]
        if len({(table.fingerprint, table.positive) for table in tables}) > 1:
            raise InputError("The pinned runs are on other data, so they cannot be compared. Clear the pins first.")
        if len(self.pinned) == MOST_PINS:
            raise InputError(f"{MOST_PINS} runs are pinned, which is all that can be told apart. Clear the pins first.")
        self.pinned[f"{len(self.pinned) + 1}: {self._label}"] = self.run
        self._enable_buttons(busy=False)
        with DRAWING:
            self.comparison.show(pins.figure(self.pinned))
        self._pins_note.say(pins.not_drawn(self.run.federation.table))
        self._scores.table(pins.table(self.pinned))

    def _clear(self) -> None:
        self.pinned = {}
        self._enable_buttons(busy=self.start.disabled)
        self.comparison.show(None)
        self._pins_note.say()
        self._scores.table(None)
