"""Compiling with Numba, and keeping the compiled code between runs."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_(function: Function) -> Any:
        # Numba caches beside the source, or in the user's cache folder if that is read-only, and raises if both are.
        try:
            return njit(cache=True, nogil=True, error_model="numpy", **options)(function)
        except RuntimeError:
            return njit(nogil=True, error_model="numpy", **options)(function)

    return compile_


compiled = _compiler()
kernel = _compiler(_nrt=False)  # for code that allocates nothing, and so needs no reference counting
contracted_kernel = _compiler(_nrt=False, fastmath={"contract"})  # may also fuse a product with a sum
