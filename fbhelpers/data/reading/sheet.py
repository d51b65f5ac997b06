"""`Sheet`: one source's table, before any cell is interpreted."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from fbhelpers.data.file_format import FileFormat
from fbhelpers.data.matching import fold
from fbhelpers.data.reading.cells import RawColumn

HALVES = (" (first)", " (second)")  # end the names of the two columns that come of one such as 140/90
PAIR = r"^(\d{1,3}(?:\.\d+)?) ?/ ?(\d{1,3}(?:\.\d+)?)(?: ?mm ?[Hh][Gg])?$"
NO_NAME = re.compile(r"column \d+|Unnamed: \d+")


@dataclass(frozen=True)
class Request:
    """What is known of a source before it is opened.

    Attributes:
        names: The columns by which the table's header is known.
        drafting: Whether there is no schema yet, so that `names` are only those that the user gave a role.
        guess: Whether what the format does not state may be guessed from the rows.
        every_row: Whether every row needs a result, so that none may be left out on a guess.
    """

    format: FileFormat
    names: tuple[str, ...] = ()
    drafting: bool = False
    guess: bool = False
    every_row: bool = False

    @cached_property
    def _folded(self) -> set[str]:
        return {fold(whole_name(name)) for name in self.names}

    def share_named(self, header: Iterable[object]) -> float:
        """Return the share of `names` that these fields hold."""
        found = set(map(fold, map(whole_name, column_names(header, self.format))))
        return len(self._folded & found) / max(len(self._folded), 1)


def whole_name(name: str) -> str:
    return name.removesuffix(HALVES[0]).removesuffix(HALVES[1])


def column_names(header: Iterable[object], file: FileFormat) -> list[str]:
    """Give each column a name of its own: renamed, or by its position if it has none, or numbered if it repeats."""
    renames = {fold(old): new for old, new in file.rename.items()}
    names: dict[str, None] = {}
    for position, written in enumerate(header, 1):
        name = " ".join(unicodedata.normalize("NFC", str(written)).replace("\ufeff", "").split())
        name = name or f"column {position}"
        name = base = renames.get(fold(name), name) if renames else name
        count = 1
        while name in names:
            count += 1
            name = f"{base} ({count})"
        names[name] = None
    return list(names)


@dataclass(frozen=True, eq=False)
class Sheet:
    """One source's columns. `lines[i]` is where row `i` stands in the source, counted in `unit`s.

    Attributes:
        format: The format that was asked for, with what opening the source has added to it.
        client: Who holds the rows, if no column says so.
    """

    name: str
    columns: Mapping[str, RawColumn]
    index: pd.Index
    lines: np.ndarray
    format: FileFormat
    unit: str = "line"
    client: str | None = None
    recoded: frozenset[str] = field(default_factory=frozenset)  # see `recoding.rule_mark`

    @cached_property
    def _by_folded_name(self) -> dict[str, RawColumn]:
        return {fold(name): column for name, column in reversed(list(self.columns.items()))}

    def column(self, name: str) -> RawColumn | None:
        """Find a column whatever its letter case. Half of a pair is taken from the column of the pairs."""
        found = self.columns.get(name) or self._by_folded_name.get(fold(name))
        if found or not name.endswith(HALVES):
            return found
        pairs = self.column(whole_name(name))
        return pairs and pairs.extracted(PAIR, group=1 if name.endswith(HALVES[0]) else 2)

    def is_copy(self, name: str, of: str) -> bool:
        first, second = (self.column(one) for one in (name, of))
        if first is None or second is None or type(first.values) is not type(second.values):
            return False
        return bool(first.values.equals(second.values))
