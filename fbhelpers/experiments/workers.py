"""Running many tasks that share one large value, on worker processes that end with the work."""

import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass
from typing import Any, TypeVar

import cloudpickle
from joblib import cpu_count
from joblib.externals.loky import ProcessPoolExecutor, process_executor

from fbhelpers.errors import InputError, whole

Key = TypeVar("Key")
Result = TypeVar("Result")
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
_worker: dict[str, Any] = {}


def _exit_with(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _start(packed: bytes, parent: int) -> None:
    # Loky restarts a worker that grows by 300 MB, as one does that loads torch or encodes a large table.
    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
    threading.Thread(target=_exit_with, args=(parent,), daemon=True).start()
    _worker["function"] = pickle.loads(packed)


def _work(task: Any) -> Any:
    return _worker["function"](task)


def _run_locally(
    function: Callable[[Any], Result], tasks: Mapping[Key, Any], jobs: int
) -> Generator[tuple[Key, Result], None, None]:
    """Each worker goes through its own stretch of the tasks, and then takes from the end of the longest that is left.

    Neighbouring tasks share work, such as a resampled federation or a calibration, which a worker then does once.
    """
    if (jobs := min(jobs, len(tasks))) <= 1:
        yield from ((key, function(task)) for key, task in tasks.items())
        return
    keys = list(tasks)
    stretches = [deque(keys[at * len(keys) // jobs : (at + 1) * len(keys) // jobs]) for at in range(jobs)]
    # Unpickling imports the package, and would hold up the start of the next worker if it came with this one's.
    start = {"initializer": _start, "initargs": (cloudpickle.dumps(function), os.getpid()), "env": _ONE_THREAD}
    pools, running = [ProcessPoolExecutor(1, **start) for _ in range(jobs)], {}

    def feed(at: int) -> None:
        if stretch := stretches[at] or max(stretches, key=len):
            key = stretch.popleft() if stretch is stretches[at] else stretch.pop()
            running[pools[at].submit(_work, tasks[key])] = key, at

    try:
        for at in range(jobs):
            feed(at)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                (key, at), result = running.pop(future), future.result()
                feed(at)
                yield key, result
    except process_executor.TerminatedWorkerError:
        raise InputError(
            "A worker process was killed, most likely for lack of memory. What has finished is stored. Use fewer jobs."
        ) from None
    finally:
        for pool in pools:
            pool.shutdown(kill_workers=True)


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
            from fbhelpers.experiments.cluster import connected

            with connected(self.scheduler):
                pass

    def run(
        self, function: Callable[[Any], Result], tasks: Mapping[Key, Any]
    ) -> Generator[tuple[Key, Result], None, None]:
        """Yield each task's key and result as it finishes. `function`, with all it holds, goes to each worker once."""
        if self.scheduler is not None:
            from fbhelpers.experiments.cluster import run_on_cluster

            return run_on_cluster(function, tasks, self.scheduler)
        return _run_locally(function, tasks, self.jobs or int(cpu_count()))
