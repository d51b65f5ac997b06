"""`Labels`: the class, group or client of each row."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from fbhelpers.errors import counted

MISSING = "(missing)"
EVERYONE = "all"
TINY = 5  # reports show no outcome for a group or a client with fewer rows, since it would be a person's


def label_text(value: object) -> str:
    """A value as a label: 1.0 is "1", and a missing value is "(missing)"."""
    if pd.isna(value):
        return MISSING
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


@dataclass(frozen=True)
class Labels:
    """A labelling of the rows: row `i` has the label `names[codes[i]]`."""

    codes: np.ndarray
    names: tuple[str, ...]

    @classmethod
    def of(cls, columns: pd.DataFrame) -> "Labels":
        """Label rows by their values in these columns, joined with "_". Without columns, all rows share a label."""
        if columns.shape[1] == 0:
            return cls(np.zeros(len(columns), np.int64), (EVERYONE,))
        codes = np.zeros(len(columns), np.int64)
        for _, values in columns.items():
            is_category = isinstance(values.dtype, pd.CategoricalDtype)
            own, levels = (
                (values.array.codes, values.dtype.categories) if is_category else pd.factorize(values, sort=True)
            )
            codes = codes * (len(levels) + 1) + np.where(own < 0, len(levels), own)
            codes = pd.factorize(codes, sort=True)[0].astype(np.int64, copy=False)
        rows = np.zeros(codes.max(initial=-1) + 1, np.int64)
        rows[codes] = np.arange(len(codes))
        examples = columns.iloc[rows].astype(object)
        words = [[label_text(value) for value in row] for row in examples.to_numpy()]
        names = ["_".join(row) for row in words]
        if len(set(names)) < len(names):  # ("a_b", "c") beside ("a", "b_c")
            names = [" | ".join(row) for row in words]
        return cls(codes, tuple(names))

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
        tiny = self.counts < TINY
        return np.where(tiny, np.where(tiny, np.inf, self.counts).argmin(), np.arange(len(self.names)))

    @cached_property
    def pooled(self) -> "Labels":
        """With the tiny labels counted in with their host. Were they only left out, a total would give them away."""
        hosts, pools, members = np.unique(self.hosts, return_inverse=True, return_counts=True)
        names = (
            f"{name} + {counted(size - 1, 'tiny group')}" if size > 1 else name
            for name, size in zip(self.named(hosts), members.tolist(), strict=True)
        )
        return Labels(pools[self.codes], tuple(names))

    def pool(self, counts: np.ndarray) -> np.ndarray:
        """Counts with a label on their second axis, as counts of the `pooled` labels."""
        return np.stack([counts[:, self.hosts == host].sum(axis=1) for host in np.unique(self.hosts)], axis=1)
