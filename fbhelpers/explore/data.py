"""Choosing a dataset or a file, and the roles of its columns."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as w
import traitlets

from fbhelpers.chapters.parameters import Parameters
from fbhelpers.data import summary
from fbhelpers.data.loading import column_names, files_of
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.options import OPTION_NAMES
from fbhelpers.errors import InputError, one_of
from fbhelpers.experiments.checks import load_table
from fbhelpers.experiments.coercion import to_mapping
from fbhelpers.explore.paths import in_workbook, unquoted
from fbhelpers.explore.upload import Upload
from fbhelpers.folders import create_private_file, writing_to
from fbhelpers.report.widgets import LABELS, Panel, Words, offer, row

OWN_FILE = "your own file"
NO_COLUMN = "(none)"
USUAL = "(the usual one)"
_LAYOUT = ("columns", "separator", "encoding", "sheet")  # the options that decide what a file's columns are
_NAMES = (
    "In messages, target is “Predict”, group “Groups”, client “Client column”, drop “Leave out” and sample “Rows”. "
    "Any other option of fb.load goes under “Other options”, one to a line."
)


def _box(description: str, example: str) -> w.Textarea:
    layout = {"width": "28em"}
    return w.Textarea(
        description=description, placeholder=example, rows=2, continuous_update=False, style=LABELS, layout=layout
    )


def _typed(box: w.Textarea) -> dict[str, Any]:
    try:
        values = to_mapping(box.value) or {}
    except ValueError:
        values = None
    if not isinstance(values, dict):
        example = box.placeholder.splitlines()[0]
        raise InputError(f"“{box.description}” takes lines such as {example}, with a space after each colon.")
    return values


class DataPanel(Panel):
    """`table` is None while the choices give no table."""

    table = traitlets.Any(None)

    def __init__(self, dataset: str = "adult") -> None:
        super().__init__()
        self.source = w.Dropdown(options=[*DATASETS, OWN_FILE], value=dataset, description="Dataset", style=LABELS)
        self.upload = Upload()
        self.path = w.Text(description="or its path", continuous_update=False, style=LABELS)
        self.sample = w.Dropdown(
            options=[("all", 0), *((f"{n:,}", n) for n in (5_000, 20_000, 100_000))],
            description="Rows",
            style=LABELS,
            layout={"width": "11em"},
        )
        self.target = w.Dropdown(description="Predict", style=LABELS)
        self.client = w.Dropdown(description="Client column", style=LABELS)
        self.person = w.Dropdown(description="Person", style=LABELS)
        self.split = w.Dropdown(description="Split", style=LABELS)
        self.group = w.SelectMultiple(description="Groups", rows=4, style=LABELS)
        self.drop = w.SelectMultiple(description="Leave out", rows=4, style=LABELS)
        self.positive = w.Dropdown(options=[USUAL], description="Positive class", style=LABELS)
        self.recode = _box("Recode", "age: [40, 65]\nill: {1: yes, 2: yes, 0: no}")
        self.options = _box("Other options", "missing: [999, -9]\ntypes: {zip: category}")
        self._menus = {name: getattr(self, name) for name in ("target", "client", "person", "split")}
        self._lists = {"group": self.group, "drop": self.drop}
        self._roles = row(*self._menus.values(), *self._lists.values())
        self._about = Words()
        self._content: memoryview | None = None  # of `file`, if that is only the name of an upload
        self._layout: dict[str, Any] | None = None  # with which the columns on offer were read
        self.file: Path | None = None
        (names := Words()).say(_NAMES)
        self.children = [
            row(self.source, self.upload, self.path, self.sample),
            self._roles,
            row(self.positive, self.recode, self.options),
            names,
            self.error,
            self._about,
        ]
        self.on_change(self._load, self.source, self.sample, self.positive, self.recode, self.options)
        self.on_change(self._load, *self._roles.children)
        self.on_change(self._receive, self.upload)
        self.on_change(self._follow_path, self.path)
        self.attempt(self._load)
        self.take_over()

    @property
    def uploaded(self) -> memoryview | None:
        """The file's content, if the data is an upload. It stays in memory, so a killed kernel leaves no copy."""
        if self.source.value != OWN_FILE:
            return None
        return self._content

    @property
    def values(self) -> dict[str, Any]:
        chosen = {
            "dataset": self.source.value,
            "sample": self.sample.value or None,
            "positive": None if self.positive.value == USUAL else self.positive.value,
            "recode": _typed(self.recode) or None,
        }
        if self.source.value == OWN_FILE:
            chosen["dataset"] = str(self.file)
            chosen |= {name: None if menu.value == NO_COLUMN else menu.value for name, menu in self._menus.items()}
            chosen |= {name: list(menu.value) or None for name, menu in self._lists.items()}
        others = _typed(self.options)
        for name in others:
            if one_of("option", name, OPTION_NAMES) in chosen:
                raise InputError(f"{name} has a control of its own. Set it there, and take it out of “Other options”.")
        return chosen | others

    def _receive(self) -> None:
        for upload in self.upload.value:
            self.path.value = ""
            self._open(Path(Path(upload["name"]).name), upload["content"])

    def _follow_path(self) -> None:
        if text := unquoted(self.path.value):
            path = in_workbook(text)
            files_of(path)  # a mistyped path changes nothing
            self._open(path.resolve(), None)

    @contextmanager
    def _on_disk(self) -> Iterator[str]:
        """The dataset's name or path. The readers need a file, so an upload has one for as long as it is being read."""
        if self.uploaded is None:
            yield self.values["dataset"]
            return
        with tempfile.TemporaryDirectory(prefix="fbhelpers-") as folder:
            path = Path(folder) / str(self.file)
            with writing_to(path.parent), create_private_file(path) as file:
                file.write(self.uploaded)
            yield str(path)

    def _open(self, file: Path, content: memoryview | None) -> None:
        self.file = file
        self._content = content
        self.source.value = OWN_FILE
        self._layout = None
        self._offer([])
        self._load()

    def _offer(self, columns: list[str]) -> None:
        for menu in self._menus.values():
            offer(menu, [NO_COLUMN, *columns])
        for menu in self._lists.values():
            kept = [name for name in menu.value if name in columns]
            menu.options = columns
            menu.value = kept

    def _is_ready(self) -> bool:
        """Offer the file's columns, and ask for what is still needed."""
        if self.file is None:
            self._about.say("Upload a file, or give its path.")
            return False
        reading = Parameters.of(self.values).reading
        if (layout := {name: reading.get(name) for name in _LAYOUT}) != self._layout:
            with self._on_disk() as path:
                columns = column_names(Path(path), **layout)
            self._offer(columns)
            self._layout = layout
        if self.target.value == NO_COLUMN:
            self._about.say(f"Choose the column of {self.file.name} to predict.")
        return bool(self.target.value != NO_COLUMN)

    def _load(self) -> None:
        own = self.source.value == OWN_FILE
        self._roles.layout.display = None if own and self.file else "none"
        self.table = None
        self._about.say("Loading…")
        try:
            if own and not self._is_ready():
                return
            parameters = Parameters.of(self.values)
            with self._on_disk() as dataset:
                table = load_table(parameters.but(dataset=dataset, positive=None))
        except Exception:
            self._about.say()
            raise
        offer(self.positive, [USUAL, *table.classes.names])
        if self.positive.value != USUAL:
            table = replace(table, named_positive=self.positive.value)
        self._about.say(summary.headline(table), *summary.left_out(table), *table.account.warnings)
        self.table = table
