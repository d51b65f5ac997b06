"""Running many tasks that share one large value, on worker processes that end with the work."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import as_completed
from dataclasses import dataclass
from typing import Any, TypeVar

from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from fbhelpers.errors import InputError, whole
from fbhelpers.experiments.cluster import connected, run_on_cluster

Key = TypeVar("Key")
Result = TypeVar("Result")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_worker: dict[str, Any] = {}


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _start(function: Callable[[Any], Any], parent: int) -> None:
    _worker["function"] = function
    # Loky restarts a worker that grows by 300 MB, as one does that loads torch or encodes a large table.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()


def _work(task: Any) -> Any:
    return _worker["function"](task)


def _run_locally(
    function: Callable[[Any], Result], tasks: Mapping[Key, Any], jobs: int
) -> Generator[tuple[Key, Result], None, None]:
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
    except process_executor.TerminatedWorkerError:
        raise InputError(
            "A worker process was killed, most likely for lack of memory. What has finished is stored. Use fewer jobs."
        ) from None
    finally:
        pool.shutdown(kill_workers=not finished)


@dataclass(frozen=True)
class Workers:
    """Who does the work: so many processes here, one per core by default, or else a Dask cluster."""

    jobs: int | None = None
    scheduler: Any = None

    def __post_init__(self) -> None:
        if self.jobs is not None:
            whole("jobs", self.jobs, 1)

    def check(self) -> None:
        if self.scheduler is not None:
            with connected(self.scheduler):
                pass

    def run(
        self, function: Callable[[Any], Result], tasks: Mapping[Key, Any]
    ) -> Generator[tuple[Key, Result], None, None]:
        """Yield each task's key and result as it finishes. `function`, with all it holds, goes to each worker once."""
        if self.scheduler is not None:
            return run_on_cluster(function, tasks, self.scheduler)
        return _run_locally(function, tasks, self.jobs or int(cpu_count()))
