"""Processes that a test starts, watches and ends."""

import signal
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TESTS = Path(__file__).parent


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def until(condition, seconds=180, pause=0.05):
    """The limit only keeps a broken test from hanging."""
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "gave up waiting"
        time.sleep(pause)
    return found


def alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@contextmanager
def started(*command, **settings):
    """A process in a group of its own, as a shell would start it. It ends, with its children, when the block does."""
    # Tests that run in the background would pass on that they ignore Ctrl-C.
    settings["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    process = psutil.Popen(
        list(map(str, command)), start_new_session=True, text=True, **{"stdout": subprocess.DEVNULL} | settings
    )
    try:
        yield process
    finally:
        for one in [*process.children(recursive=True), process] if alive(process) else []:
            with suppress(psutil.NoSuchProcess):
                one.kill()
        process.communicate()


def entries(store):
    """Each finished entry, with what shows whether it was written again."""
    return {path.name: (path.stat().st_ino, path.stat().st_mtime_ns) for path in store.glob("*.npz")}
