"""Showing and saving the schema by which the data was read."""

from html import escape

import ipywidgets as w

from fbhelpers.data.table import Table
from fbhelpers.explore.paths import new_yaml_file
from fbhelpers.folders import write_whole
from fbhelpers.report.widgets import LABELS, Panel, Words, row


class SchemaPanel(Panel):
    """A folded view of a table's schema, with a button that saves it."""

    def __init__(self) -> None:
        super().__init__()
        self.text = w.HTML()
        self.status = Words()
        self.name = w.Text("schema.yaml", description="Schema file", style=LABELS)
        self.save = self.button("Save the schema", self._save)
        self._left_out = Words()
        inside = w.VBox([self.text, self._left_out, row(self.name, self.save), self.error, self.status])
        self.children = [w.Accordion([inside], titles=["The schema: what each column means, and how it is read"])]
        self.show(None)

    def show(self, table: Table | None) -> None:
        self.status.say()
        self.layout.display = "none" if table is None else None
        self._schema = "" if table is None else str(table.schema)
        look = "line-height: 1.35; max-height: 24em; overflow: auto"
        self.text.value = f'<pre class="tex2jax_ignore mathjax_ignore" style="{look}">{escape(self._schema)}</pre>'
        self._left_out.say(*(() if table is None else table.schema.left_out))

    def _save(self) -> None:
        self.status.say()
        path = new_yaml_file(self.name.value, "schema.yaml")
        write_whole(path, self._schema)
        self.status.say(f"Saved. Read and edit it, and then declare it under “Other options”, as schema: {path}")
