"""A record of the training that was asked for, from which a chapter takes its provenance."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from fbhelpers.data.scenarios import Scenario
from fbhelpers.data.table import Table


class Call(NamedTuple):
    """One call of a public function, with the settings of each run that it made or found in the store."""

    function: str
    table: Table
    runs: list[Mapping[str, Any]]


listeners: list[Callable[[Call], None]] = []


def scenario_settings(scenario: Scenario, table: Table) -> dict[str, Any]:
    if scenario.own:
        return {"scenario": scenario.own.name}
    options = {f"scenario's {name}": value for name, value in scenario.settings(table).items()}
    return {"scenario": scenario.label} | options


def record(function: str, table: Table, runs: Iterable[Mapping[str, Any]]) -> None:
    """Tell the current chapter, if there is one. A run's `recipe` is a settled `Recipe`."""
    if listeners:
        call = Call(function, table, list(runs))
        for listener in listeners:
            listener(call)


@contextmanager
def paused() -> Iterator[None]:
    """Record nothing of the calls that a task makes itself, which depend on the store and on where it runs."""
    waiting = listeners.copy()
    listeners.clear()
    try:
        yield
    finally:
        listeners[:] = waiting
