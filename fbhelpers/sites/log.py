"""A site's log: every message that it sent, with what was asked, and every change to its budget.

The lines form a hash chain. Each line's `chain` is the SHA-256 of a JSON list: the previous line's `chain`, and then
this line's other cells. A line that is changed, added or removed therefore shows in all later ones.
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
_FORMAT_1_COLUMNS = ("time", "study", "step", "content", "numbers", "sha256")
Line = dict[str, str]


def _chained(cells: Mapping[str, object], previous_hash: str) -> Line:
    line = {name: _text(cells.get(name, "")) for name in _CELLS}
    return line | {"chain": digest([previous_hash, *line.values()])}


def _last_hash(lines: list[Line]) -> str:
    return lines[-1]["chain"] if lines else ""


def _text(cell: object) -> str:
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)


def read(site: Path) -> list[Line]:
    """Read the log's lines. A log of format 1 has no `chain` column, so its chain is computed here."""
    path = site / LOG
    if not path.exists():
        return []
    csv.field_size_limit(2**31 - 1)
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        reader = csv.DictReader(file, restval="")
        columns = tuple(reader.fieldnames or ())
        if columns == _COLUMNS:
            return [{name: line[name] for name in _COLUMNS} for line in reader]
        if columns != _FORMAT_1_COLUMNS:
            raise InputError(
                f"{path} does not have the columns that fbhelpers wrote. Saving it from a spreadsheet can do that. "
                "Restore it from a backup."
            )
        lines: list[Line] = []
        for line in reader:
            lines.append(_chained(line, _last_hash(lines)))
        return lines


def append(site: Path, *entries: Mapping[str, object]) -> None:
    """Add a line to the log for each entry.

    The file is replaced atomically. Appending in place could leave half a line after a crash or on a full disk, and
    `verified_end` could not tell that from tampering.
    """
    lines = read(site)
    time = now()
    for cells in entries:
        lines.append(_chained({"time": time, **cells}, _last_hash(lines)))
    text = io.StringIO()
    writer = csv.DictWriter(text, _COLUMNS)
    writer.writeheader()
    writer.writerows(lines)
    write_whole(site / LOG, text.getvalue(), private=True)


def verified_end(site: Path) -> str:
    """Check the whole chain, and return its last hash."""
    last_hash = ""
    for number, line in enumerate(read(site), start=1):
        if line != _chained(line, last_hash):
            raise InputError(
                f"{site / LOG} has been changed at or just before entry {number}: its hash chain breaks there. "
                "Saving it from a spreadsheet does that too. Compare it with a backup."
            )
        last_hash = line["chain"]
    return last_hash
