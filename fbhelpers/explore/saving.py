"""Saving the panels' choices as a parameter file."""

import shlex
from pathlib import Path

import ipywidgets as w

from fbhelpers.errors import InputError
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.presets import write_parameter_file
from fbhelpers.explore.paths import in_workbook, unquoted
from fbhelpers.explore.training import TrainingPanel
from fbhelpers.folders import create_private_file, writing_to
from fbhelpers.parameters import Parameters
from fbhelpers.report.widgets import LABELS, Panel, Words, row


def _keep_upload(content: memoryview, copy: Path) -> None:
    """Write an upload to a private file, unless the same file is there already."""
    if not copy.exists():
        with writing_to(copy.parent), create_private_file(copy) as file:
            file.write(content)
    elif copy.read_bytes() != content:
        raise InputError(f"Your upload must be kept beside it, but {copy} is another file. Save in another folder.")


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
        self.follow(training, "successor", self.status.say)

    def _save(self) -> None:
        self.status.say()
        data = self._training.federation_panel.data
        name = unquoted(self.name.value)
        if self._training.federation_panel.federation is None:
            raise InputError("There is nothing to save yet. Settle the data and the scenario above first.")
        if not name:
            raise InputError("Give the file a name, such as my-study.yaml.")
        if not name.endswith((".yaml", ".yml")):
            name += ".yaml"
        path = in_workbook(name)
        if path.exists():
            raise InputError(f"{path} exists already, and is left as it is. Give another name.")
        if not path.parent.is_dir():
            raise InputError(f"There is no folder {path.parent}.")
        parameters = Parameters.of(self._training.values)
        check_grid(parameters.but(seeds=[0]), data.table, parameters.scenarios or [], parameters.epsilons)
        if data.uploaded is not None and data.file is not None:
            _keep_upload(data.uploaded, path.with_name(data.file.name))
        write_parameter_file(path, parameters, "Saved from explore.ipynb.")
        self.status.say(f"Saved. To write the reports: fbhelpers run -f {shlex.quote(str(path))}")
