"""Run each task once: read its result from the store, or else compute it in parallel and store it."""

from collections.abc import Callable, Sequence
from contextlib import closing
from copy import copy
from typing import TypeVar

from fbhelpers import provenance
from fbhelpers.experiments.keys import Key
from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.store import Result, Store
from fbhelpers.experiments.workers import Workers

Task = TypeVar("Task")


def run_stored(
    function: Callable[[Task], Result],
    kind: type[Result],
    tasks: Sequence[tuple[Key | None, Task]],
    *,
    workers: Workers,
    progress: str | None,
    check: Callable[[list[Task]], None] | None = None,
) -> list[Result]:
    """Return each task's result, in order. Tasks with the same key are run once.

    Args:
        function: Computes a task's result.
        kind: The result's dataclass.
        tasks: Each task with its key, or with None if its result is not to be stored.
        workers: Where the tasks run.
        progress: What the progress display counts, or None for no display.
        check: Is given the tasks that must run, before any of them does.
    """
    store = Store()
    keys = [key for key, _ in tasks]
    results = {}
    missing = {}
    first_with_key: dict[Key, int] = {}
    for index, (key, task) in enumerate(tasks):
        if key and first_with_key.setdefault(key, index) != index:
            continue
        stored = key and (store.get(key.full, kind) or store.get(key.short, kind))
        if stored:
            results[index] = stored
        else:
            missing[index] = task

    if missing:
        if check is not None:
            check(list(missing.values()))
        store.check_writable()
        with provenance.paused(), closing(workers.run(function, missing)) as finished:
            arrivals = with_progress(finished, len(missing), progress) if progress else finished
            for index, result in arrivals:
                results[index] = result
                key = keys[index]
                if key:
                    store.put(key.full, result)

    for index, key in enumerate(keys):
        if key and index not in results:
            results[index] = copy(results[first_with_key[key]])
    return [results[index] for index in range(len(tasks))]
