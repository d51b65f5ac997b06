"""Saving the panels' choices as a parameter file."""

import shlex
from itertools import chain, count
from pathlib import Path

import ipywidgets as w

from fbhelpers.analyses.remedies.recipes import REMEDIES
from fbhelpers.data.options import SINGLE_ROLES
from fbhelpers.errors import InputError
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.explore.paths import new_yaml_file
from fbhelpers.explore.training import TrainingPanel
from fbhelpers.folders import create_private_file, writing_to
from fbhelpers.parameters import Parameters
from fbhelpers.report.widgets import LABELS, Panel, Words, row

# To have chosen none of these is a choice too, so a chapter's own value must not take its place.
_DECIDED = ("focus", "focus_epsilon", *SINGLE_ROLES, "group", "drop", *chain.from_iterable(REMEDIES.values()))


def _kept_upload(content: memoryview, name: Path) -> Path:
    """Return a private file with the upload. If another file has this name, the upload gets a numbered one."""
    stem, dot, suffixes = name.name.partition(".")
    numbered = (name.with_name(f"{stem}-{number}{dot}{suffixes}") for number in count(2))
    copy = next(path for path in chain([name], numbered) if not path.exists() or path.read_bytes() == content)
    if not copy.exists():
        with writing_to(copy.parent), create_private_file(copy) as file:
            file.write(content)
    return copy


class SavePanel(Panel):
    """Saves the choices as a parameter file, and overwrites nothing.

    An uploaded file is copied beside the parameter file, for its owner alone to read.
    """

    def __init__(self, training: TrainingPanel) -> None:
        super().__init__()
        self._training = training
        self.status = Words()
        self.name = w.Text("my-study.yaml", description="File", style=LABELS)
        self.save = self.button("Save the settings", self._save, "primary")
        self.children = [row(self.name, self.save), self.error, self.status]
        self.follow(training, "edits", self.status.say)

    def _save(self) -> None:
        self.status.say()
        data = self._training.federation_panel.data
        if self._training.federation_panel.federation is None:
            raise InputError("There is nothing to save yet. Settle the data and the scenario above first.")
        path = new_yaml_file(self.name.value, "my-study.yaml")
        chosen = self._training.values
        parameters = Parameters.of(chosen)
        check_grid(parameters.but(seeds=[0]), data.table, parameters.scenarios or [], parameters.epsilons)
        if data.uploaded is not None and data.file is not None:
            parameters = parameters.but(dataset=_kept_upload(data.uploaded, path.with_name(data.file.name)).name)
        write_parameter_file(path, parameters, "Saved from explore.ipynb.", always={*chosen, *_DECIDED})
        self.status.say(f"Saved. To write the reports: fbhelpers run -f {shlex.quote(str(path))}")
