"""Compiling with Numba, and keeping the compiled code between runs."""

import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit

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
