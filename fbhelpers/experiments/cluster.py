"""Running many tasks that share one large value, on a dask.distributed cluster."""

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

Key = TypeVar("Key")
Result = TypeVar("Result")
CONNECT_SECONDS = 5
_PATIENCE_SECONDS = 10  # without a result, before looking whether any worker is left
_SAFE_SCHEMES = ("tls", "wss", "inproc")  # two that are encrypted, and one that stays inside the process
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


def _has_safe_scheme(address: str) -> bool:
    from distributed.comm import parse_address

    scheme, _ = parse_address(address)  # Dask's configuration supplies a missing scheme
    return scheme in _SAFE_SCHEMES


def _is_loopback(address: str) -> bool:
    """Names are not looked up, since Dask's own look-up could give another answer."""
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
    """A scheduler that is reached on loopback may still listen on the network, or have workers on other machines."""
    _check_address("The Dask scheduler is at", client.scheduler.address)
    _check_address("The Dask scheduler listens at", client.scheduler_info()["address"])
    for address in client.nthreads():
        _check_address("A Dask worker is at", address)


def _allowed_hosts(client: Any, trusted_network: bool) -> list[str] | None:
    """The hosts to which the scheduler may give the data, or None for any.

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
    """The user's own client stays open."""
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
    """A client whose network and workers have been checked. No data has been sent yet."""
    if not isinstance(trusted_network, bool):
        raise InputError(f"trusted_network must be True or False, but is {brief(trusted_network)}.")
    with _client_of(scheduler, trusted_network) as client:
        if not trusted_network:
            _check_network(client)
        _check_workers(client)
        yield client


def _finished(client: Any, futures: list[Any], trusted_network: bool) -> Iterator[Any]:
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
            if not trusted_network:
                _check_network(client)  # a worker that joined from elsewhere gets no data, so waiting may never end
            if not said and not client.nthreads():
                print("The Dask cluster has no workers. Waiting for some; Ctrl-C stops.", file=sys.stderr, flush=True)
                said = True
        else:
            left -= 1
            yield arrived


def run_on_cluster(
    function: Callable[[Any], Result], tasks: Mapping[Key, Any], scheduler: Any, trusted_network: bool
) -> Generator[tuple[Key, Result], None, None]:
    """Yield each task's key and result as it arrives.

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
        name = uuid.uuid4().hex
        hosts = _allowed_hosts(client, trusted_network)
        shared = client.submit(
            SharedFunction, cloudpickle.dumps(function), _release(), key=f"data-{name}", workers=hosts
        )
        names = [f"fbhelpers-{name}-{at}" for at in range(len(tasks))]
        packed = [cloudpickle.dumps(task) for task in tasks.values()]
        futures = client.map(SharedFunction.run, [shared] * len(tasks), packed, key=names)
        keys = dict(zip(futures, tasks, strict=True))
        try:
            for future in _finished(client, futures, trusted_network):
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
