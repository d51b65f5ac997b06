"""A site's log: every message that it sent, with what was asked, and every change to its budget.

The lines form a hash chain. Each line's `chain` is the SHA-256 of the JSON list of the line before's `chain` and this
line's other cells, so a line that is changed, added or removed shows in all later ones.
"""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

from fbhelpers.errors import InputError
from fbhelpers.folders import write_whole
from fbhelpers.sites.messages import digest
from fbhelpers.sites.records import now

LOG = "sent.csv"
_CELLS = ("time", "study", "step", "content", "asked", "rows", "share", "noise", "numbers", "transcript", "sha256")
_COLUMNS = (*_CELLS, "chain")
_FIRST_FORMAT = ("time", "study", "step", "content", "numbers", "sha256")
Line = dict[str, str]


def _chained(cells: Mapping[str, object], earlier: list[Line]) -> Line:
    line = {name: _text(cells.get(name, "")) for name in _CELLS}
    previous = earlier[-1]["chain"] if earlier else ""
    return line | {"chain": digest([previous, *line.values()])}


def _text(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def read(site: Path) -> list[Line]:
    """Read the lines. A log in the first format, which had no chain, gets one."""
    path = site / LOG
    if not path.exists():
        return []
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, restval="")
        columns = tuple(reader.fieldnames or ())
        if columns == _COLUMNS:
            return [{name: line[name] for name in _COLUMNS} for line in reader]
        if columns != _FIRST_FORMAT:
            raise InputError(
                f"{path} does not have the columns that fbhelpers wrote. Saving it from a spreadsheet can do that. "
                "Restore it from a backup."
            )
        lines: list[Line] = []
        for line in reader:
            lines.append(_chained(line, lines))
        return lines


def append(site: Path, cells: Mapping[str, object]) -> None:
    """Add a line. The file is replaced whole, so that a crash leaves no half line."""
    lines = read(site)
    lines.append(_chained({"time": now(), **cells}, lines))
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    writer.writerows(lines)
    write_whole(site / LOG, text.getvalue(), private=True)


def verified_end(site: Path) -> str:
    """Check the whole chain, and return its last hash."""
    lines = read(site)
    for number, line in enumerate(lines):
        if line != _chained(line, lines[:number]):
            raise InputError(
                f"{site / LOG} has been changed at or just before entry {number + 1}: its hash chain breaks there. "
                "Saving it from a spreadsheet does that too. Compare it with a backup."
            )
    return lines[-1]["chain"] if lines else ""
