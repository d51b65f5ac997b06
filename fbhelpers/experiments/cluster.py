"""Run many tasks that share one large value on a dask.distributed cluster."""

import ipaddress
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
from fbhelpers.errors import InputError, brief
from fbhelpers.training import outcome

TaskId = TypeVar("TaskId")
Result = TypeVar("Result")
CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 10  # without a result, before looking whether any worker is left
_SAFE_SCHEMES = ("tls", "wss", "inproc")  # two that are encrypted, and one that stays inside the process
_ONE_AT_A_TIME = threading.Lock()  # a task's engine, and torch's and BLAS's settings, are not thread-safe


def _our_version() -> str:
    return f"{version.__version__} (algorithm {outcome.ALGORITHM_VERSION})"


class SharedFunction:
    """A pickled function with its data. A worker unpickles it once, and forwards it to others still pickled."""

    def __init__(self, packed: bytes, release: str) -> None:
        self._packed = packed
        self._release = release
        self._function: Callable[[Any], Any] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedFunction, (self._packed, self._release)

    def __sizeof__(self) -> int:
        """Report the data's size, from which Dask decides whether to move a task or the data."""
        return len(self._packed)

    def run(self, task: bytes) -> Any:
        if self._release != _our_version():  # a worker can join after the first check
            raise InputError(
                _version_mismatch("A Dask worker", f"fbhelpers {_our_version()}", f"fbhelpers {self._release}")
            )
        with _ONE_AT_A_TIME:
            self._function = self._function or pickle.loads(self._packed)
            return self._function(pickle.loads(task))


def _version_mismatch(who: str, theirs: str, ours: str) -> str:
    return f"{who} has {theirs}, and this process has {ours}. Install the same on both, and restart the workers."


def _software(packages: Mapping[str, Any]) -> list[str]:
    """Describe the versions of Python and of fbhelpers that Dask reports for one process."""
    python = ".".join(packages["python"].split(".")[:2])
    installed = packages.get("fbhelpers")
    return [f"Python {python}", f"fbhelpers {installed}" if installed else "no fbhelpers"]


def _check_workers(client: Any) -> None:
    versions = client.get_versions(packages=["fbhelpers"])
    for address, worker in versions["workers"].items():
        for theirs, ours in zip(_software(worker["packages"]), _software(versions["client"]["packages"]), strict=True):
            if theirs != ours:
                raise InputError(_version_mismatch(f"The Dask worker at {address}", theirs, ours))


def _has_safe_scheme(address: str) -> bool:
    from distributed.comm import parse_address

    scheme, _ = parse_address(address)  # Dask's configuration supplies a missing scheme
    return scheme in _SAFE_SCHEMES


def _is_loopback(address: str) -> bool:
    """Return whether an address is on this machine. Names are not resolved, since Dask could get another answer."""
    from distributed.comm import parse_host_port

    try:
        host, _ = parse_host_port(address, default_port=0)
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _check_address(who: str, address: str) -> None:
    if not _has_safe_scheme(address) and not _is_loopback(address):
        raise InputError(
            f"{who} {address}, which is neither encrypted nor a loopback address, so others on the network could read "
            "your table. Use TLS (tls://), or start a cluster on this machine with --host 127.0.0.1. If you trust the "
            "network and everyone on it, say so with trusted_network=True in Python, 'trusted_network: true' in a "
            "parameter file, or --trusted-network."
        )


def _check_network(client: Any) -> None:
    """Check every address in the cluster. A scheduler on loopback may also listen outside, or have remote workers."""
    _check_address("The Dask scheduler is at", client.scheduler.address)
    _check_address("The Dask scheduler listens at", client.scheduler_info()["address"])
    for address in client.nthreads():
        _check_address("A Dask worker is at", address)


def _allowed_hosts(client: Any, trusted_network: bool) -> list[str] | None:
    """Return the hosts to which the scheduler may give the data, or None for any.

    A worker elsewhere can join after the check. Without TLS the data goes to a worker on loopback, from which only
    workers on the same machine can fetch it. The tasks need no such limit, and with one Dask balances them worse.
    """
    from distributed.comm import get_address_host

    if trusted_network or _has_safe_scheme(client.scheduler.address):
        return None
    hosts = {"127.0.0.1", "::1"}
    for address in client.nthreads():
        if _is_loopback(address):
            hosts.add(get_address_host(address))
    return sorted(hosts)


@contextmanager
def _client_of(scheduler: Any, trusted_network: bool) -> Iterator[Any]:
    """Connect to a scheduler's address, or use the user's client, which then stays open."""
    try:
        from distributed import Client
    except ImportError:
        raise InputError("A scheduler needs Dask. Install it with: pip install 'dask[distributed]'") from None
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise InputError(f"The Dask client is {scheduler.status}. Make a new one.")
        yield scheduler
        return
    if not isinstance(scheduler, str) or not scheduler.strip():
        raise InputError(
            f"scheduler must be an address such as tls://host:8786, or a Dask client, but is {scheduler!r}. For a "
            "cluster object, give its get_client(), and for a scheduler file, Client(scheduler_file=...)."
        )
    if not trusted_network:
        _check_address("The Dask scheduler is at", scheduler)
    try:
        client = Client(scheduler, timeout=CONNECT_SECONDS, set_as_default=False)
    except TypeError as error:  # how Dask says that it has no certificates
        raise InputError(
            f"Cannot connect to {scheduler} ({error}). Name your certificates under distributed.comm.tls in Dask's "
            "configuration, or give a client that has them."
        ) from None
    except (OSError, ValueError, RuntimeError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler} ({(str(error) or 'no answer').splitlines()[0]}). "
            "Check that `dask scheduler` runs there, or leave scheduler out to train on this machine."
        ) from None
    with client:
        yield client


@contextmanager
def connected(scheduler: Any, trusted_network: bool) -> Iterator[Any]:
    """Yield a client whose network and workers have been checked. No data has been sent yet."""
    if not isinstance(trusted_network, bool):
        raise InputError(f"trusted_network must be True or False, but is {brief(trusted_network)}.")
    with _client_of(scheduler, trusted_network) as client:
        if not trusted_network:
            _check_network(client)
        _check_workers(client)
        yield client


def _finished(client: Any, futures: list[Any], trusted_network: bool) -> Iterator[Any]:
    """Yield the futures as they finish, and check on the cluster whenever none has for a while."""
    arrivals: SimpleQueue[Any] = SimpleQueue()
    for future in futures:
        future.add_done_callback(arrivals.put)
    remaining = len(futures)
    has_warned = False
    while remaining:
        try:
            arrived = arrivals.get(timeout=_PATIENCE_SECONDS)
        except Empty:
            if client.status != "running":
                raise CancelledError from None
            if not trusted_network:
                _check_network(client)  # a worker that joined from elsewhere gets no data, so waiting may never end
            if not has_warned and not client.nthreads():
                print("The Dask cluster has no workers. Waiting for some; Ctrl-C stops.", file=sys.stderr, flush=True)
                has_warned = True
        else:
            remaining -= 1
            yield arrived


def run_on_cluster(
    function: Callable[[Any], Result], tasks: Mapping[TaskId, Any], scheduler: Any, trusted_network: bool
) -> Generator[tuple[TaskId, Result], None, None]:
    """Yield each task's ID and result as it arrives.

    The function is the result of a task, and not scattered, so the scheduler can make it again if its worker dies.
    """
    with connected(scheduler, trusted_network) as client, warnings.catch_warnings():
        from distributed import KilledWorker
        from distributed.comm import CommClosedError

        if max(client.nthreads().values(), default=1) > 1:
            print(
                "Note: a Dask worker trains on one thread. Start more with --nworkers N --nthreads 1.", file=sys.stderr
            )
        warnings.filterwarnings("ignore", "Sending large graph")
        batch_id = uuid.uuid4().hex
        hosts = _allowed_hosts(client, trusted_network)
        shared = client.submit(
            SharedFunction, cloudpickle.dumps(function), _our_version(), key=f"data-{batch_id}", workers=hosts
        )
        names = [f"fbhelpers-{batch_id}-{number}" for number in range(len(tasks))]
        packed = [cloudpickle.dumps(task) for task in tasks.values()]
        futures = client.map(SharedFunction.run, [shared] * len(tasks), packed, key=names)
        task_ids = dict(zip(futures, tasks, strict=True))
        try:
            for future in _finished(client, futures, trusted_network):
                yield task_ids[future], future.result()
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
                client.cancel([shared, *task_ids])
