"""`Account`: how a table was read, and what was left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from fbhelpers.errors import counted

_LINES_SHOWN = 8


def at_lines(lines: Sequence[object], unit: str = "line") -> str:
    """Name places in a file, as in "lines 3, 8 and 2 more". Reports give these in place of the cells' values."""
    noun = f"{unit}s" if len(lines) > 1 else unit
    text = f"{noun} {', '.join(map(str, lines[:_LINES_SHOWN]))}"
    if len(lines) > _LINES_SHOWN:
        text += f" and {len(lines) - _LINES_SHOWN:,} more"
    return text


@dataclass(frozen=True)
class DroppedRows:
    source: str
    reason: str
    lines: Sequence[int]
    unit: str = "line"

    def __str__(self) -> str:
        return (
            f"{self.source}: left out {counted(len(self.lines), 'row')} ({at_lines(self.lines, self.unit)}): "
            f"{self.reason}."
        )


@dataclass
class Account:
    """The record of how a table was read, which is filled in while it loads.

    Attributes:
        steps: How the data was read.
        warnings: Choices that may not be what the user meant, each with the way to change it. They may quote
            cells, so they are for the terminal.
        shared_warnings: The same without any cell's value, for reports. `warn` adds to both.
        dropped_rows: Every line or row that is not in the table.
        dropped_columns: The reason for each column that is not in the table.
        only_roles: The columns in `drop` that stay for their role, with that role.
        remarks: What else there is to say of each column.
        disagreements: The warnings on clients whose codes or units differ from the others'.
        constant_groups: The group columns, if all rows have the same values in them, so that the table has no groups.
        unfit: For each column that has any, how many cells did not fit its type or its levels.
        repeated_identifiers: The columns that seem to name people who have several rows, unless the schema settles it.
        likely_people: The values of the first such column, by which a draft counts people until then.
        typed_columns: The columns to which the user gave a type or bounds.
        clients_from_files: Whether the clients are named after their files, and not by cells.
    """

    steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    dropped_rows: list[DroppedRows] = field(default_factory=list)
    dropped_columns: dict[str, str] = field(default_factory=dict)
    only_roles: dict[str, str] = field(default_factory=dict)
    remarks: dict[str, list[str]] = field(default_factory=dict)
    disagreements: list[str] = field(default_factory=list)
    constant_groups: tuple[str, ...] = ()
    shared_warnings: list[str] = field(default_factory=list)
    unfit: dict[str, int] = field(default_factory=dict)
    repeated_identifiers: list[str] = field(default_factory=list)
    likely_people: pd.Series | None = None
    typed_columns: set[str] = field(default_factory=set)
    clients_from_files: bool = False

    def warn(self, text: str, shared: str | None = None) -> None:
        """Add a warning. If `text` quotes cells, `shared` says the same without them."""
        self.warnings.append(text)
        self.shared_warnings.append(shared or text)

    def drop_rows(self, source: str, reason: str, lines: Sequence[int], unit: str = "line") -> None:
        if len(lines):
            self.dropped_rows.append(DroppedRows(source, reason, lines, unit))

    def remark(self, column: str, text: str) -> None:
        if text not in self.remarks.setdefault(column, []):
            self.remarks[column].append(text)
