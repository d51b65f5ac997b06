"""A typed column's distinct values and their counts, from which it is screened."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd


def is_whole(numbers: np.ndarray) -> bool:
    """Return whether all numbers are whole, which NaN is not. The first hundred settle it for most columns."""
    return all((part == np.rint(part)).all() for part in (numbers[:100], numbers))


def _are_small_codes(cells: np.ndarray) -> bool:
    """Return whether `np.bincount` can count these values, which is quicker than sorting them."""
    return bool(cells.dtype.kind == "i" and cells.min(initial=0) == 0 and cells.max(initial=0) < len(cells))


def _counted(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    counts = np.bincount(codes)
    return np.flatnonzero(counts), counts[counts > 0]


@dataclass(frozen=True, eq=False)
class Distinct:
    """A column with its sorted distinct `values`, other than missing ones. For a category, those are its codes."""

    column: pd.Series
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> "Distinct":
        if isinstance(column.dtype, pd.CategoricalDtype):
            codes = column.array.codes
            return cls(column, *_counted(codes[codes >= 0]))
        cells = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        if _are_small_codes(cells):
            return cls(column, *_counted(cells))
        # Dates sort much faster as integers.
        filled = cells[cells == cells].view(np.int64 if cells.dtype.kind == "M" else cells.dtype)
        values, counts = np.unique(filled, return_counts=True)
        return cls(column, values.view(cells.dtype), counts)

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def has_missing(self) -> bool:
        return self.filled < len(self.column)

    @cached_property
    def is_category(self) -> bool:
        return isinstance(self.column.dtype, pd.CategoricalDtype)

    @cached_property
    def is_number(self) -> bool:
        return self.column.dtype.kind in "iuf"

    @cached_property
    def is_whole(self) -> bool:
        return self.is_number and (self.column.dtype.kind != "f" or is_whole(self.values))

    @property
    def is_flag(self) -> bool:
        """Whether it holds nothing but 0 and 1, or true and false."""
        return self.column.dtype.kind in "iufb" and len(self) <= 2 and set(self.values.tolist()) <= {0, 1}

    @property
    def labels(self) -> pd.Index:
        if self.is_category:
            return self.column.dtype.categories[self.values]
        return pd.Index(self.values)
