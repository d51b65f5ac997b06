"""`Table`: cleaned rows with their roles, and how they are displayed."""

from fbhelpers.cards import card
from fbhelpers.data.contents import MAX_LEVELS, Column, TableContents, with_columns
from fbhelpers.data.labels import EVERYONE, MISSING, TINY, Labels, label_text
from fbhelpers.data.summary import as_text, column_summary, headline, left_out

__all__ = ["EVERYONE", "MAX_LEVELS", "MISSING", "TINY", "Column", "Labels", "Table", "label_text", "with_columns"]


class Table(TableContents):
    """A dataset that is ready to be federated. `fb.load` makes one."""

    def __repr__(self) -> str:
        groups = "no"
        if self.group:
            groups = str(len(self.groups.names))
        return (
            f"<Table {self.name}: {len(self):,} rows, {self.n_features:,} inputs, "
            f"{len(self.classes.names)} classes, {groups} groups>"
        )

    def _repr_html_(self) -> str:
        notes = [headline(self), *left_out(self), *self.account.shared_warnings]
        return card(f"Table {self.name}", notes, {"Columns": column_summary(self)})

    def summary(self) -> str:
        """How the data was read: each column's type and role, and what was left out and why."""
        return as_text(self)
