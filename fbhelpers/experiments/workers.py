"""Run many tasks that share one large value, on worker processes or on a cluster."""

import os
import pickle
import signal
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Generator, Mapping
from concurrent.futures.process import BrokenProcessPool
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import cloudpickle
from filelock import FileLock, Timeout
from joblib import Parallel, cpu_count, delayed, effective_n_jobs, parallel_config

from fbhelpers.data.limits import LIMITS
from fbhelpers.errors import InputError, whole
from fbhelpers.folders import SHARED_VARIABLE
from fbhelpers.usercode.sending import CannotSend, bundle_user_code

TaskId = TypeVar("TaskId")
Result = TypeVar("Result")
_BATCH_SIZE = 2  # consecutive tasks go to one worker, since they share work such as a resampled federation
_MAX_JOBS_PER_CORE = 4  # more processes would only take memory
_IDLE_SECONDS = 5  # after which a worker ends, and with it its copy of the data
_LONG_SECONDS = 45  # of work that is done, and of work that is left
_worker: dict[str, Any] = {}


def _exit_with_parent(parent: int) -> None:
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)


def _start_worker(packed: bytes, parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends its workers
    threading.Thread(target=_exit_with_parent, args=(parent,), daemon=True).start()
    _worker["function"] = pickle.loads(packed)


def _work(task_id: TaskId, task: Any) -> tuple[TaskId, Any]:
    """Run one task. An InputError is returned, since raising it here would discard other tasks' finished results."""
    try:
        return task_id, _worker["function"](task)
    except InputError as error:
        error.add_note("".join(traceback.format_exception(error.__cause__ or error)))
        return task_id, error


def _run_here(
    function: Callable[[Any], Result], tasks: Mapping[TaskId, Any]
) -> Generator[tuple[TaskId, Result], None, None]:
    for task_id, task in tasks.items():
        yield task_id, function(task)


def _send(
    run: Callable[..., Generator[tuple[TaskId, Result], None, None]],
    function: Callable[[Any], Result],
    tasks: Mapping[TaskId, Any],
) -> Generator[tuple[TaskId, Result], None, None]:
    """Have `run` do the tasks on workers, with a copy of the user's code. Code that cannot be copied runs here."""
    try:
        function, tasks = bundle_user_code(function, tasks)
    except CannotSend as reason:
        warnings.warn(f"Your code cannot be sent to workers, so it runs in this process: {reason}.", stacklevel=1)
        return _run_here(function, tasks)
    return run(function, tasks)


def _run_locally(
    function: Callable[[Any], Result], tasks: Mapping[TaskId, Any], max_jobs: int
) -> Generator[tuple[TaskId, Result], None, None]:
    jobs = effective_n_jobs(max(min(max_jobs, len(tasks)), 1))
    if jobs == 1:
        return _run_here(function, tasks)
    return _send(partial(_run_on_processes, jobs=jobs), function, tasks)


def _run_beside_others(
    function: Callable[[Any], Result], tasks: Mapping[TaskId, Any], max_jobs: int, lock: str
) -> Generator[tuple[TaskId, Result], None, None]:
    """Other chapters keep the cores busy, so only long work is worth starting workers for, in one chapter at a time."""
    left = dict(tasks)
    start = time.monotonic()
    for done, (task_id, task) in enumerate(tasks.items(), 1):
        yield task_id, function(task)
        del left[task_id]
        elapsed = time.monotonic() - start
        if min(elapsed, elapsed / done * len(left)) > _LONG_SECONDS:
            with suppress(Timeout), FileLock(lock, blocking=False):
                yield from _run_locally(function, left, max_jobs)
                return


def _run_on_processes(
    function: Callable[[Any], Result], tasks: Mapping[TaskId, Any], jobs: int
) -> Generator[tuple[TaskId, Result], None, None]:
    """Run the tasks on local processes. Live workers are reused if they were started with the same `function`."""
    start = {"initializer": _start_worker, "initargs": (cloudpickle.dumps(function), os.getpid())}
    with parallel_config("loky", inner_max_num_threads=1, idle_worker_timeout=_IDLE_SECONDS, **start):
        batch = _BATCH_SIZE if len(tasks) >= 4 * jobs else 1
        parallel = Parallel(jobs, return_as="generator_unordered", batch_size=batch, max_nbytes=None)
    try:
        with warnings.catch_warnings():
            # joblib replaces a worker that has grown, as one does that loads torch, and tells of tasks left undone.
            warnings.filterwarnings("ignore", "A worker stopped|.*tasks .* (cancelled|not used)")
            with closing(parallel(delayed(_work)(task_id, task) for task_id, task in tasks.items())) as finished:
                for task_id, result in finished:
                    if isinstance(result, InputError):
                        raise result
                    yield task_id, result
    except BrokenProcessPool:
        raise InputError(
            "A worker process was killed, most likely for lack of memory. What has finished is stored. Use fewer jobs."
        ) from None


@dataclass(frozen=True)
class Workers:
    """Where tasks run: on `jobs` local processes, one per core by default, or else on a Dask cluster."""

    jobs: int | None = None
    scheduler: Any = None
    trusted_network: bool = False

    def __post_init__(self) -> None:
        if self.jobs is not None:
            whole("jobs", self.jobs, 1, LIMITS["jobs"])

    def check(self) -> None:
        """Raise an error now if the cluster cannot be reached or is not safe to use."""
        if self.scheduler is not None:
            from fbhelpers.experiments.cluster import connected

            with connected(self.scheduler, self.trusted_network):
                pass

    def run(
        self, function: Callable[[Any], Result], tasks: Mapping[TaskId, Any]
    ) -> Generator[tuple[TaskId, Result], None, None]:
        """Yield each task's ID and result as it finishes. `function`, with its data, goes to each worker once."""
        if self.scheduler is not None:
            from fbhelpers.experiments.cluster import run_on_cluster

            run = partial(run_on_cluster, scheduler=self.scheduler, trusted_network=self.trusted_network)
            return _send(run, function, tasks)
        cores = int(cpu_count())
        jobs = min(self.jobs or cores, _MAX_JOBS_PER_CORE * cores)
        lock = os.environ.get(SHARED_VARIABLE)
        return _run_beside_others(function, tasks, jobs, lock) if lock else _run_locally(function, tasks, jobs)
