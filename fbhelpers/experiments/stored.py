"""Running tasks once: what the store has is read, and the rest is computed in parallel and stored as it finishes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import copy
from typing import TypeVar

from fbhelpers import provenance
from fbhelpers.experiments.keys import Key
from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.store import Record, Store
from fbhelpers.experiments.workers import Workers

Task = TypeVar("Task")


def run_stored(
    function: Callable[[Task], Record],
    kind: type[Record],
    tasks: Sequence[tuple[Key | None, Task]],
    *,
    workers: Workers,
    progress: str | None,
    check: Callable[[list[Task]], None] | None = None,
) -> list[Record]:
    """Each task's result, in order. A task comes with its key, or None if it is not to be stored.

    `check` sees the tasks that must run before any does. `progress` says what is counted, or is None for silence.
    """
    store = Store()
    results = {
        at: found
        for at, (key, _) in enumerate(tasks)
        if key and (found := store.get(key.current, kind) or store.get(key.released, kind))
    }
    firsts: dict[object, int] = {}
    same_as = [firsts.setdefault(key or at, at) for at, (key, _) in enumerate(tasks)]
    if missing := {at: tasks[at][1] for at in firsts.values() if at not in results}:
        if check is not None:
            check(list(missing.values()))
        store.check_writable()
        with provenance.paused(), closing(workers.run(function, missing)) as finished:
            for at, result in with_progress(finished, len(missing), progress) if progress else finished:
                results[at] = result
                if key := tasks[at][0]:
                    store.put(key.current, result)
    return [results[first] if at == first else copy(results[first]) for at, first in enumerate(same_as)]
