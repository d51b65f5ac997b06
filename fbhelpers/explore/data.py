"""Choosing a dataset or a file, and the roles of its columns."""

import tempfile
from pathlib import Path
from typing import Any

import ipywidgets as w
import traitlets

from fbhelpers.chapters.parameters import Parameters
from fbhelpers.data import summary
from fbhelpers.data.loading import column_names
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.reading.files import SUFFIXES
from fbhelpers.report.widgets import LABELS, Panel, Words, row
from fbhelpers.running.checks import load_table

OWN_FILE = "your own file"
NO_COLUMN = "(none)"


class DataPanel(Panel):
    """`table` is None while the choices give no table."""

    table = traitlets.Any(None)

    def __init__(self, dataset: str = "adult") -> None:
        super().__init__()
        self.source = w.Dropdown(options=[*DATASETS, OWN_FILE], value=dataset, description="Dataset", style=LABELS)
        self.upload = w.FileUpload(accept=",".join(SUFFIXES), description="Upload a file", layout={"width": "11em"})
        self.path = w.Text(description="or its path", continuous_update=False, style=LABELS)
        self.sample = w.Dropdown(
            options=[("all", 0), *((f"{n:,}", n) for n in (5_000, 20_000, 100_000))],
            description="Rows",
            style=LABELS,
            layout={"width": "11em"},
        )
        self.target, self.client = (w.Dropdown(description=name, style=LABELS) for name in ("Predict", "Client column"))
        self.group, self.drop = (
            w.SelectMultiple(description=name, rows=4, style=LABELS) for name in ("Groups", "Leave out")
        )
        self._roles = row(self.target, self.client, self.group, self.drop)
        self._about = Words()
        self._uploads = tempfile.TemporaryDirectory(prefix="fbhelpers-")
        self.file: Path | None = None
        self.children = [row(self.source, self.upload, self.path, self.sample), self._roles, self.error, self._about]
        self.on_change(self._load, self.source, self.sample, self.target, self.client, self.group, self.drop)
        self.on_change(self._receive, self.upload)
        self.on_change(lambda: self._open(Path(self.path.value.strip()).expanduser()), self.path)
        self.attempt(self._load)

    @property
    def uploaded(self) -> bool:
        """Whether the data is in a temporary file, which goes with the kernel."""
        return self.source.value == OWN_FILE and self.file is not None and self.file.is_relative_to(self._uploads.name)

    @property
    def values(self) -> dict[str, Any]:
        if self.source.value != OWN_FILE:
            return {"dataset": self.source.value, "sample": self.sample.value or None}
        return {
            "dataset": str(self.file),
            "sample": self.sample.value or None,
            "target": self.target.value,
            "client": None if self.client.value == NO_COLUMN else self.client.value,
            "group": list(self.group.value) or None,
            "drop": list(self.drop.value) or None,
        }

    def _receive(self) -> None:
        for upload in self.upload.value:
            path = Path(tempfile.mkdtemp(dir=self._uploads.name)) / Path(upload["name"]).name
            path.write_bytes(upload["content"])
            self._open(path)

    def _open(self, path: Path) -> None:
        names = column_names(path)
        self.file = path.resolve()
        self.source.value = OWN_FILE
        self.target.options = [NO_COLUMN, *names]
        self.client.options = [NO_COLUMN, *names]
        self.target.value = self.client.value = NO_COLUMN
        self.group.options = self.drop.options = names
        self.group.value = self.drop.value = ()
        self._load()

    def _load(self) -> None:
        own = self.source.value == OWN_FILE
        self._roles.layout.display = None if own and self.file else "none"
        self.table = None
        if own and (self.file is None or self.target.value == NO_COLUMN):
            self._about.say(
                f"Choose the column of {self.file.name} to predict."
                if self.file
                else "Upload a file, or give its path."
            )
            return
        self._about.say("Loading…")
        try:
            table = load_table(Parameters.of(self.values))
        finally:
            self._about.say()
        self._about.say(summary.headline(table), *summary.left_out(table), *table.account.warnings)
        self.table = table
