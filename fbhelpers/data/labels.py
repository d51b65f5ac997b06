"""`RowLabels`: the class, group or client of each row."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import pandas as pd

from fbhelpers.errors import counted

MISSING = "(missing)"
EVERYONE = "all"
COMMON = 10  # a draft of a schema lists the classes and levels that at least so many people have
TINY = 5  # reports show no outcome for a group or a client with fewer rows, since it would be a person's


def label_text(value: object) -> str:
    """Write a value as a label: 1.0 is "1", and a missing value is "(missing)"."""
    if pd.isna(value):
        return MISSING
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def _level_codes(values: pd.Series) -> tuple[np.ndarray, int]:
    """Number a column's values in sorted order, with missing values last. Also return how many numbers there are."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        codes, levels = values.array.codes, values.dtype.categories
    else:
        codes, levels = pd.factorize(values, sort=True)
    return np.where(codes < 0, len(levels), codes), len(levels) + 1


def _without_gaps(codes: np.ndarray) -> np.ndarray:
    """Number the codes that occur from 0, in their order."""
    if codes.max(initial=0) > len(codes):
        return pd.factorize(codes, sort=True)[0].astype(np.int64, copy=False)
    return ((np.bincount(codes) > 0).cumsum() - 1).take(codes)


@dataclass(frozen=True)
class RowLabels:
    """A labelling of the rows: row `i` has the label `names[codes[i]]`."""

    codes: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def of(cls, columns: pd.DataFrame) -> "RowLabels":
        """Label rows by their values in these columns, joined with "_". Without columns, all rows share a label."""
        if columns.shape[1] == 0:
            return cls(np.zeros(len(columns), np.int64), (EVERYONE,))
        codes = np.zeros(len(columns), np.int64)
        for _, values in columns.items():
            level_codes, level_count = _level_codes(values)
            codes = codes * level_count + level_codes
            codes = _without_gaps(codes)
        example_rows = np.zeros(codes.max(initial=-1) + 1, np.int64)
        example_rows[codes] = np.arange(len(codes))
        examples = columns.iloc[example_rows].astype(object)
        words = [list(map(label_text, row)) for row in examples.to_numpy()]
        names = ["_".join(row) for row in words]
        if len(set(names)) < len(names):  # ("a_b", "c") and ("a", "b_c") would have the same name
            names = [" | ".join(row) for row in words]
        return cls(codes, tuple(names))

    @classmethod
    def of_quartiles(cls, values: np.ndarray) -> "RowLabels":
        """Label numbers by up to four bands. The cuts are the quartiles, rounded so that none is one person's value."""
        quartiles = np.quantile(values, [0.25, 0.5, 0.75], method="inverted_cdf")
        spread = np.ptp(quartiles) or np.ptp(values) or 1.0
        cuts = np.unique(quartiles.round(1 - math.floor(math.log10(spread))))
        codes = np.searchsorted(cuts, values)
        ends = list(map(label_text, cuts))
        names = [f"up to {ends[0]}", *(f"over {low} to {high}" for low, high in pairwise(ends)), f"over {ends[-1]}"]
        return cls(_without_gaps(codes), tuple(names[code] for code in np.unique(codes)))

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.names))

    @property
    def small(self) -> np.ndarray:
        """True for the labels with less than an even share of the rows."""
        return self.counts < self.counts.mean()

    def named(self, codes: np.ndarray) -> np.ndarray:
        return np.array(self.names, object)[codes]

    @cached_property
    def hosts(self) -> np.ndarray:
        """The label that each is reported with: itself, or for a tiny one the smallest that is not tiny."""
        is_tiny = self.counts < TINY
        smallest_other = np.where(is_tiny, np.inf, self.counts).argmin()
        return np.where(is_tiny, smallest_other, np.arange(len(self.names)))

    @cached_property
    def pooled(self) -> "RowLabels":
        """The labels with each tiny one merged into its host. If they were only left out, a total would reveal them."""
        hosts, new_codes, members = np.unique(self.hosts, return_inverse=True, return_counts=True)
        names = []
        for name, count in zip(self.named(hosts), members.tolist(), strict=True):
            names.append(f"{name} + {counted(count - 1, 'tiny group')}" if count > 1 else name)
        return RowLabels(new_codes[self.codes], tuple(names))

    def pool(self, counts: np.ndarray) -> np.ndarray:
        """Convert counts that have these labels on their second axis to counts of the `pooled` labels."""
        return np.stack([counts[:, self.hosts == host].sum(axis=1) for host in np.unique(self.hosts)], axis=1)
