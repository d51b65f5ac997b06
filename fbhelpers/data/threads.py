"""Process a large table's columns on several threads."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")
_MIN_ROWS = 50_000  # from this size on, most of the time is spent in Arrow and NumPy, which release the GIL


def by_column(function: Callable[[Item], Result], columns: Iterable[Item], rows: int) -> list[Result]:
    if rows < _MIN_ROWS:
        return list(map(function, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, columns))
