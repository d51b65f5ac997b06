"""A typed column's distinct values and their counts, from which it is screened."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False)
class Distinct:
    """`values` are sorted and lack the missing value. A category's are its codes."""

    column: pd.Series
    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, column: pd.Series) -> "Distinct":
        if isinstance(column.dtype, pd.CategoricalDtype):
            counts = np.bincount(column.array.codes.astype(np.int64) + 1)[1:]
            return cls(column, np.flatnonzero(counts), counts[counts > 0])
        cells = column.to_numpy() if isinstance(column.dtype, np.dtype) else column.to_numpy(float, na_value=np.nan)
        return cls(column, *np.unique(cells[cells == cells], return_counts=True))

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def filled(self) -> int:
        return int(self.counts.sum())

    @property
    def has_missing(self) -> bool:
        return self.filled < len(self.column)

    @property
    def is_category(self) -> bool:
        return isinstance(self.column.dtype, pd.CategoricalDtype)

    @property
    def is_number(self) -> bool:
        return self.column.dtype.kind in "iuf"

    @cached_property
    def is_whole(self) -> bool:
        return self.is_number and bool((self.values == np.rint(self.values)).all())

    @property
    def is_flag(self) -> bool:
        """Whether it holds nothing but 0 and 1, or true and false."""
        return self.column.dtype.kind in "iufb" and len(self) <= 2 and set(self.values.tolist()) <= {0, 1}

    @property
    def labels(self) -> pd.Index:
        return self.column.dtype.categories[self.values] if self.is_category else pd.Index(self.values)
