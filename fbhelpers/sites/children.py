"""Child processes that end with their parent, however it ends: each watches a pipe that only the parent holds open."""

import os
import subprocess
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO, Any

_GRACE_SECONDS = 10


@contextmanager
def child(
    module: str, arguments: Sequence[object], output: IO[Any] | None, environment: Mapping[str, str] | None = None
) -> Iterator[subprocess.Popen[bytes]]:
    """Start `python -m module`, which must call `end_with_parent`.

    Ctrl-C reaches only the parent, which then ends the child.
    """
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", module, *map(str, arguments)],
        stdin=subprocess.PIPE,
        stdout=output,
        stderr=output,
        env=environment,
        start_new_session=True,
    )
    with process:
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(_GRACE_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()


def end_with_parent() -> None:
    """Exit this process as soon as its standard input closes, which happens when the parent ends."""

    def watch() -> None:
        os.read(0, 1)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
