"""A record of the training that was asked for, from which a chapter takes its provenance."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from fbhelpers.data.table import Table


class Call(NamedTuple):
    """One call of a public function, with the settings of each run that it made or found in the store."""

    function: str
    table: Table
    runs: list[Mapping[str, Any]]


listeners: list[Callable[[Call], None]] = []


def record(function: str, table: Table, runs: Iterable[Mapping[str, Any]]) -> None:
    """Tell the current chapter, if there is one. A run's `recipe` is a settled `Recipe`."""
    if listeners:
        call = Call(function, table, list(runs))
        for listener in listeners:
            listener(call)
