"""Running many tasks that share one large value, on a dask.distributed cluster."""

import pickle
import sys
import threading
import uuid
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

import cloudpickle

from fbhelpers import version
from fbhelpers.errors import InputError
from fbhelpers.training import outcome

Key = TypeVar("Key")
Result = TypeVar("Result")
CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 10  # without a result, before looking whether any worker is left
_ONE_AT_A_TIME = threading.Lock()  # a task's engine, and torch's and BLAS's settings, are not for two threads


def _release() -> str:
    return f"{version.__version__} (algorithm {outcome.ALGORITHM_VERSION})"


class SharedFunction:
    """A pickled function, with whatever it holds. A worker opens it once, and passes it on unopened."""

    def __init__(self, packed: bytes, release: str) -> None:
        self._packed = packed
        self._release = release
        self._function: Callable[[Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFunction, (self._packed, self._release)

    def __sizeof__(self) -> int:
        """Dask goes by this when it weighs moving a task against moving the data."""
        return len(self._packed)

    def run(self, task: bytes) -> Any:
        if self._release != _release():  # a worker can join after the first check
            raise InputError(_mismatch("A Dask worker", f"fbhelpers {_release()}", f"fbhelpers {self._release}"))
        with _ONE_AT_A_TIME:
            self._function = self._function or pickle.loads(self._packed)
            return self._function(pickle.loads(task))


def _mismatch(who: str, theirs: str, ours: str) -> str:
    return f"{who} has {theirs}, and this process has {ours}. Install the same on both, and restart the workers."


def _check_workers(client: Any) -> None:
    def releases(packages: Mapping[str, Any]) -> list[str]:
        python = ".".join(packages["python"].split(".")[:2])
        ours = packages.get("fbhelpers")
        return [f"Python {python}", f"fbhelpers {ours}" if ours else "no fbhelpers"]

    found = client.get_versions(packages=["fbhelpers"])
    for address, worker in found["workers"].items():
        for theirs, ours in zip(releases(worker["packages"]), releases(found["client"]["packages"]), strict=True):
            if theirs != ours:
                raise InputError(_mismatch(f"The Dask worker at {address}", theirs, ours))


@contextmanager
def connected(scheduler: Any) -> Iterator[Any]:
    """A client whose workers have been checked. The user's own stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"The Dask client is {scheduler.status}. Make a new one.")
        _check_workers(scheduler)
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            f"scheduler must be an address such as tcp://host:8786, or a Dask client, but is {scheduler!r}."
        )
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler} ({(str(error) or 'no answer').splitlines()[0]}). "
            "Check that `dask scheduler` runs there, or leave scheduler out to train on this machine."
        ) from None
    with client:
        _check_workers(client)
        yield client


def _finished(client: Any, futures: list[Any]) -> Iterator[Any]:
    arrivals: SimpleQueue[Any] = SimpleQueue()
    for future in futures:
        future.add_done_callback(arrivals.put)
    left = len(futures)
    said = False
    while left:
        try:
            arrived = arrivals.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            if client.status != "running":
                raise CancelledError from None
            if not said and not client.nthreads():
                print("The Dask cluster has no workers. Waiting for some; Ctrl-C stops.", file=sys.stderr, flush=True)
                said = True
        else:
            left -= 1
            yield arrived


def run_on_cluster(
    function: Callable[[Any], Result], tasks: Mapping[Key, Any], scheduler: Any
) -> Generator[tuple[Key, Result], None, None]:
    """Yield each task's key and result as it arrives.

    The function is the result of a task, and not scattered, so the scheduler can make it again if its worker dies.
    """
    with connected(scheduler) as client, warnings.catch_warnings():
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        if max(client.nthreads().values(), default=1) > 1:
            print(
                "Note: a Dask worker trains on one thread. Start more with --nworkers N --nthreads 1.", file=sys.stderr
            )
        warnings.filterwarnings("ignore", "Sending large graph")
        name = uuid.uuid4().hex
        shared = client.submit(SharedFunction, cloudpickle.dumps(function), _release(), key=f"data-{name}")
        names = [f"fbhelpers-{name}-{at}" for at in range(len(tasks))]
        packed = [cloudpickle.dumps(task) for task in tasks.values()]
        keys = dict(zip(client.map(SharedFunction.run, [shared] * len(tasks), packed, key=names), tasks, strict=True))
        try:
            for future in _finished(client, list(keys)):
                yield keys[future], future.result()
        except KilledWorker:
            raise InputError(
                "Several Dask workers died on the same task, most likely for lack of memory. What has finished is "
                "stored. Raise their --memory-limit."
            ) from None
        except (CancelledError, CommClosedError):
            raise InputError(
                "The Dask scheduler is gone, or cancelled the work. What has finished is stored."
            ) from None
        finally:
            if client.status == "running":
                client.cancel([shared, *keys])
