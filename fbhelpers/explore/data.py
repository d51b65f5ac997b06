"""Choosing a dataset or a file, and the roles of its columns."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as w
import traitlets

from fbhelpers.data import summary
from fbhelpers.data.loading import column_names, files_of
from fbhelpers.data.named.catalogue import DATASETS
from fbhelpers.data.options import OPTION_NAMES
from fbhelpers.errors import InputError, one_of
from fbhelpers.experiments.checks import load_table
from fbhelpers.experiments.coercion import to_mapping
from fbhelpers.explore.paths import in_workbook, unquoted
from fbhelpers.explore.schema import SchemaPanel
from fbhelpers.explore.upload import Upload
from fbhelpers.folders import create_private_file, writing_to
from fbhelpers.parameters import Parameters
from fbhelpers.report.widgets import LABELS, Panel, Words, offer, row

OWN_FILE = "your own file"
NO_COLUMN = "(none)"
USUAL = "(the usual one)"
_COLUMN_OPTIONS = ("columns", "separator", "encoding", "sheet")  # the options that decide what a file's columns are
_OPTION_GUIDE = (
    "In messages, target is “Predict”, group “Groups”, client “Client column”, drop “Leave out” and sample “Rows”. "
    "Any other option of fb.load goes under “Other options”, one to a line."
)


def _text_box(description: str, example: str) -> w.Textarea:
    layout = {"width": "28em"}
    return w.Textarea(
        description=description, placeholder=example, rows=2, continuous_update=False, style=LABELS, layout=layout
    )


def _read_options(box: w.Textarea) -> dict[str, Any]:
    """Read the lines of a text box as names and values."""
    try:
        values = to_mapping(box.value) or {}
    except ValueError:
        values = None
    if not isinstance(values, dict):
        example = box.placeholder.splitlines()[0]
        raise InputError(f"“{box.description}” takes lines such as {example}, with a space after each colon.")
    return values


class DataPanel(Panel):
    """Chooses the data and loads it as `table`, which is None while the choices give no table."""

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
        self.recode = _text_box("Recode", "age: [40, 65]\nill: {1: yes, 2: yes, 0: no}")
        self.options = _text_box("Other options", "missing: [999, -9]\ntypes: {zip: category}")
        self._single_roles = {name: getattr(self, name) for name in ("target", "client", "person", "split")}
        self._multiple_roles = {"group": self.group, "drop": self.drop}
        self._roles = row(*self._single_roles.values(), *self._multiple_roles.values())
        self._status = Words()
        self._cleared = Words()
        self.schema = SchemaPanel()
        self._content: memoryview | None = None  # an upload's bytes; `file` is then only its name
        self._column_options: dict[str, Any] | None = None  # the options with which the file's columns were last read
        self.file: Path | None = None
        guide = Words()
        guide.say(_OPTION_GUIDE)
        self.children = [
            row(self.source, self.upload, self.path, self.sample),
            self._roles,
            row(self.positive, self.recode, self.options),
            guide,
            self._cleared,
            self.error,
            self.schema,
            self._status,
        ]
        self.on_change(self._load, self.sample, self.positive, self.recode, self.options)
        self.on_change(self._load, *self._roles.children)
        self.on_change(self._change_source, self.source)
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
        """The panel's choices, as parameters."""
        chosen = {
            "dataset": self.source.value,
            "sample": self.sample.value or None,
            "positive": None if self.positive.value == USUAL else self.positive.value,
            "recode": _read_options(self.recode) or None,
        }
        if self.source.value == OWN_FILE:
            chosen["dataset"] = str(self.file)
            for role, menu in self._single_roles.items():
                chosen[role] = None if menu.value == NO_COLUMN else menu.value
            for role, menu in self._multiple_roles.items():
                chosen[role] = list(menu.value) or None
        others = _read_options(self.options)
        for name in others:
            if one_of("option", name, OPTION_NAMES) in chosen:
                raise InputError(f"{name} has a control of its own. Set it there, and take it out of “Other options”.")
        return chosen | others

    def _receive(self) -> None:
        for upload in self.upload.value:
            self.path.value = ""
            self._open(Path(Path(upload["name"]).name), upload["content"])

    def _follow_path(self) -> None:
        text = unquoted(self.path.value)
        if text:
            path = in_workbook(text)
            files_of(path)  # refuses a mistyped path before anything changes
            self._open(path.resolve(), None)

    @contextmanager
    def _on_disk(self) -> Iterator[str]:
        """Yield the dataset's name or path. The readers need a file, so an upload gets one while it is being read."""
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
        self._column_options = None
        self._change_source()

    def _change_source(self) -> None:
        """Other data may mean other things by its values. So only the choice of its columns stays."""
        rules = " ".join(self.recode.value.split())
        self._cleared.say(rules and f"“Recode” was cleared, since the data is new. It had: {rules}")
        self.recode.value = ""
        offer(self.positive, [USUAL])
        self._load()

    def _offer_columns(self, columns: list[str]) -> None:
        for menu in self._single_roles.values():
            offer(menu, [NO_COLUMN, *columns])
        for menu in self._multiple_roles.values():
            kept = [name for name in menu.value if name in columns]
            menu.options = columns
            menu.value = kept

    def _is_ready(self) -> bool:
        """Offer the file's columns, and ask for what is still needed."""
        if self.file is None:
            self._status.say("Upload a file, or give its path.")
            return False
        reading = Parameters.of(self.values).reading
        options = {name: reading.get(name) for name in _COLUMN_OPTIONS}
        if options != self._column_options:
            with self._on_disk() as path:
                columns = column_names(Path(path), **options)
            self._offer_columns(columns)
            self._column_options = options
        if self.target.value == NO_COLUMN:
            self._status.say(f"Choose the column of {self.file.name} to predict.")
            return False
        return True

    def _load(self) -> None:
        is_own_file = self.source.value == OWN_FILE
        self._roles.layout.display = None if is_own_file and self.file else "none"
        self.table = None
        self.schema.show(None)
        self._status.say("Loading…")
        try:
            if is_own_file and not self._is_ready():
                return
            parameters = Parameters.of(self.values)
            with self._on_disk() as dataset:
                table = load_table(parameters.but(dataset=dataset, positive=None))
            table.require_classes("The explorer")
        except Exception:
            self._status.say()
            raise
        offer(self.positive, [USUAL, *table.classes.names])
        if self.positive.value != USUAL:
            table = replace(table, named_positive=self.positive.value)
        self._status.say(summary.headline(table), *summary.left_out(table), *table.account.warnings)
        self.schema.show(table)
        self.table = table
