"""`Table`: cleaned rows with their roles, and how they are displayed."""

from functools import cached_property

import pandas as pd

from fbhelpers.cards import card
from fbhelpers.data.contents import MAX_LEVELS, Column, TableContents, with_columns
from fbhelpers.data.labels import EVERYONE, MISSING, TINY, RowLabels, label_text
from fbhelpers.data.safe_draft import safe_draft
from fbhelpers.data.schema import Schema
from fbhelpers.data.summary import as_text, column_summary, dropped_rows, headline, left_out

__all__ = ["EVERYONE", "MAX_LEVELS", "MISSING", "TINY", "Column", "RowLabels", "Table", "label_text", "with_columns"]


class Table(TableContents):
    """A dataset that is ready to be federated. `fb.load` makes one."""

    def __repr__(self) -> str:
        groups = "no"
        if self.group:
            groups = str(len(self.groups.names))
        classes = f"{len(self.classes.names)} classes" if self.target else "no target"
        if self.continuous:
            classes = "a continuous target"
        return f"<Table {self.name}: {len(self):,} rows, {self.n_features:,} inputs, {classes}, {groups} groups>"

    @cached_property
    def schema(self) -> Schema:
        """The schema that was declared, or else a draft that lists no class or level of fewer than ten people."""
        if not self.declared:
            return safe_draft(self)
        return self.full_schema.but(positive=self.positive) if self.full_schema.classes else self.full_schema

    def _repr_html_(self) -> str:
        notes = [headline(self), *left_out(self), *self.account.shared_warnings]
        return card(f"Table {self.name}", notes, {"Columns": column_summary(self)})

    def summary(self) -> str:
        """How the data was read: each column's type and role, and what was left out and why."""
        return as_text(self, self.schema.left_out)

    def reading_notes(self) -> list[str]:
        """Say in sentences how the data was read, and which rows and columns were left out. They quote no cell."""
        return [*self.account.steps, *left_out(self)]

    def column_summary(self) -> pd.DataFrame:
        """List the columns that are kept: type, role, inputs, missing and distinct values, and a note."""
        return column_summary(self)

    def dropped_rows(self) -> pd.DataFrame:
        """List the rows that were left out: the source, the line there, and the reason."""
        return dropped_rows(self)
