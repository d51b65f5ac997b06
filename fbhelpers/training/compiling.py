"""Compiling with Numba, and keeping the compiled code between runs."""

import hashlib
import signal
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core import event

Function = TypeVar("Function", bound=Callable[..., Any])


@cache
def _sources_digest() -> str:
    """A hash of every file that compiled code comes from: the fused engine's, this one, and those that import it."""
    digest = hashlib.sha256()
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        source = path.read_bytes()
        if path.parent.name == "fused" or b"training.compiling" in source:
            digest.update(source)
    return digest.hexdigest()[:12]


class _CtrlCBetweenPasses(event.Listener):
    """LLVM calls back into Python, where a KeyboardInterrupt would be lost. So it waits for Numba's next pass."""

    def __init__(self) -> None:
        self._depth = 0
        self._handler: Any = None
        self._pending = False

    def _hold(self, *_: object) -> None:
        self._pending = True

    def _deliver(self) -> None:
        if self._pending:
            self._pending = False
            self._handler(signal.SIGINT, None)

    def on_start(self, started: event.Event) -> None:
        if threading.current_thread() is not threading.main_thread():
            return
        if started.kind == "numba:run_pass":
            self._deliver()
            return
        self._depth += 1
        if self._depth == 1 and callable(signal.getsignal(signal.SIGINT)):
            self._handler = signal.signal(signal.SIGINT, self._hold)

    def on_end(self, ended: event.Event) -> None:
        if threading.current_thread() is threading.main_thread() and ended.kind != "numba:run_pass":
            self._depth -= 1
            if self._depth == 0 and signal.getsignal(signal.SIGINT) == self._hold:
                signal.signal(signal.SIGINT, self._handler)
                self._deliver()


_listener = _CtrlCBetweenPasses()
event.register("numba:compiler_lock", _listener)
event.register("numba:run_pass", _listener)


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Any:
        # Numba names its cache after the function, and notices edits to that function's own file only.
        function.__qualname__ += f"_{_sources_digest()}"
        # It caches beside the source, or in the user's cache folder if that is read-only, and raises if both are.
        try:
            return njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:
            return njit(nogil=True, error_model="numpy", **options)(function)

    return compile_


compiled = _compiler()
kernel = _compiler(_nrt=False)  # for code that allocates nothing, and so needs no reference counting
contracted_kernel = _compiler(_nrt=False, fastmath={"contract"})  # may also fuse a product with a sum
