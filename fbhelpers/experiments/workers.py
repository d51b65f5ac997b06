"""Running many tasks that share one large value, on worker processes that end with the work."""

import os
import signal
import threading
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import as_completed
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor

from fbhelpers.errors import whole

Key = TypeVar("Key")
Result = TypeVar("Result")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_worker: dict[str, Any] = {}


def count_jobs(jobs: int | None) -> int:
    return int(cpu_count()) if jobs is None else whole("jobs", jobs, 1)


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _start(function: Callable[[Any], Any], parent: int) -> None:
    _worker["function"] = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _work(task: Any) -> Any:
    return _worker["function"](task)


def run_tasks(
    function: Callable[[Any], Result], tasks: Mapping[Key, Any], jobs: int
) -> Generator[tuple[Key, Result], None, None]:
    """Yield each task's key and result as it finishes. `function`, with whatever it holds, goes to each worker once."""
    if min(jobs, len(tasks)) <= 1:
        yield from ((key, function(task)) for key, task in tasks.items())
        return
    pool = ProcessPoolExecutor(
        min(jobs, len(tasks)), initializer=_start, initargs=(function, os.getpid()), env=_ONE_THREAD
    )
    finished = False
    try:
        keys = {pool.submit(_work, task): key for key, task in tasks.items()}
        for future in as_completed(keys):
            yield keys.pop(future), future.result()
        finished = True
    finally:
        pool.shutdown(kill_workers=not finished)
