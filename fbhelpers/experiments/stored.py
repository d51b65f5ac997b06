"""Running tasks once: what the store has is read, and the rest is computed in parallel and stored as it finishes."""

import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any, TypeVar

from fbhelpers.experiments.progress import with_progress
from fbhelpers.experiments.store import Record, Store
from fbhelpers.experiments.workers import Workers
from fbhelpers.training.fusion.catalogue import resolve_fusion
from fbhelpers.training.outcome import ALGORITHM_VERSION
from fbhelpers.training.recipe import Recipe

Task = TypeVar("Task")


def training_key(subject: Any, recipe: Recipe, epsilon: float | None, delta: float) -> str | None:
    """A hash of all that decides a result. None for a user's own module or rule, whose code no hash can vouch for.

    Settings at their defaults are left out, so that adding one to `Recipe` keeps what is stored.
    """
    if callable(recipe.model) or not isinstance(recipe.fusion, str):
        return None
    settings = {name: value for name, value in vars(recipe).items() if value != getattr(Recipe, name)}
    settings |= {"engine": "fused" if recipe.fused else "opacus", "fusion": repr(resolve_fusion(recipe.fusion))}
    text = json.dumps([ALGORITHM_VERSION, subject, settings, epsilon and [epsilon, delta]], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def run_stored(
    function: Callable[[Task], Record],
    kind: type[Record],
    tasks: Sequence[tuple[str | None, Task]],
    *,
    workers: Workers,
    progress: str | None,
    check: Callable[[list[Task]], None] | None = None,
) -> list[Record]:
    """Each task's result, in order. A task comes with its key, or None if it is not to be stored.

    `check` sees the tasks that must run before any does. `progress` says what is counted, or is None for silence.
    """
    store = Store()
    results = {at: found for at, (key, _) in enumerate(tasks) if key and (found := store.get(key, kind))}
    if missing := {at: task for at, (_, task) in enumerate(tasks) if at not in results}:
        if check is not None:
            check(list(missing.values()))
        store.check_writable()
        with closing(workers.run(function, missing)) as finished:
            for at, result in with_progress(finished, len(missing), progress) if progress else finished:
                results[at] = result
                if key := tasks[at][0]:
                    store.put(key, result)
    return [results[at] for at in range(len(tasks))]
