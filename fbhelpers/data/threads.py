"""Work on a table's columns side by side."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import pyarrow as pa

Column = TypeVar("Column")
Result = TypeVar("Result")
_LONG = 50_000  # rows, from which Arrow and NumPy, which let other threads run, take most of the time


def by_column(function: Callable[[Column], Result], columns: Iterable[Column], rows: int) -> list[Result]:
    if rows < _LONG:
        return list(map(function, columns))
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, columns))
