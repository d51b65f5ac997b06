"""`Table`: cleaned rows, and the role of each column."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fbhelpers.cards import card
from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.people import number_people
from fbhelpers.data.positive import usual_positive
from fbhelpers.errors import InputError, counted, listing

MISSING = "(missing)"
EVERYONE = "all"
MAX_LEVELS = 50
TINY = 5  # reports show no outcome for a group or a client with fewer rows, since it would be a person's


@dataclass(frozen=True)
class Column:
    """One column that feeds the model, and the number of inputs that it becomes.

    The width is a property of the table, so that the model has one shape for every split.
    """

    name: str
    kind: Literal["number", "boolean", "date", "category", "pixel"]
    width: int
    bounds: tuple[float, float] | None = None

    @classmethod
    def of(cls, values: pd.Series, bounds: tuple[float, float] | None = None) -> "Column":
        """Describe a typed column. A category gets an input per level; a number a second if any is missing."""
        return cls.described(str(values.name), Distinct.of(values), bounds)

    @classmethod
    def described(cls, name: str, found: Distinct, bounds: tuple[float, float] | None) -> "Column":
        absent = int(found.has_missing)
        if found.is_category:
            return cls(name, "category", min(len(found) + absent, MAX_LEVELS))
        if found.column.dtype.kind == "M":
            return cls(name, "date", 1 + absent)
        # Standardising a rare flag would make it huge, and its rows' gradients would be all clip.
        return cls(name, "boolean" if bounds is None and found.is_flag else "number", 1 + absent, bounds)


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


def with_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """`assign`, for the user's names: that fails on a column called "self"."""
    frame = frame.copy(deep=False)
    for name, values in columns.items():
        frame[name] = values
    return frame


def label_text(value: object) -> str:
    """A value as a label: 1.0 is "1", and a missing value is "(missing)"."""
    if pd.isna(value):
        return MISSING
    return str(int(value)) if isinstance(value, float | np.floating) and value.is_integer() else str(value)


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """A dataset that is ready to be federated. `fb.load` makes one."""

    name: str
    frame: pd.DataFrame
    inputs: tuple[Column, ...]
    target: str
    group: tuple[str, ...] = ()
    client: str | None = None
    time: str | None = None
    named_positive: str | None = None
    credit: str = ""
    image: tuple[int, int, int] | None = None  # channels, height and width, if the inputs are pixels
    group_names: tuple[str, ...] | None = None  # keeps the groups' numbers when resampling empties one
    account: Account = field(default_factory=Account)
    person: str | None = None
    split: str | None = None
    recode: Mapping[str, Any] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.frame)

    def __repr__(self) -> str:
        return (
            f"<Table {self.name}: {len(self):,} rows, {self.n_features:,} inputs, "
            f"{len(self.classes.names)} classes, {len(self.groups.names) if self.group else 'no'} groups>"
        )

    def _repr_html_(self) -> str:
        from fbhelpers.data.summary import column_summary, headline, left_out

        notes = [headline(self), *left_out(self), *self.account.warnings]
        return card(f"Table {self.name}", notes, {"Columns": column_summary(self)})

    def summary(self) -> str:
        """How the data was read: each column's type and role, and what was left out and why."""
        from fbhelpers.data.summary import as_text

        return as_text(self)

    @property
    def n_features(self) -> int:
        return sum(column.width for column in self.inputs)

    @cached_property
    def classes(self) -> Labels:
        return Labels.of(self.frame[[self.target]])

    @cached_property
    def groups(self) -> Labels:
        found = Labels.of(self.frame[list(self.group)])
        if self.group_names is None:
            return found
        return Labels(pd.Index(self.group_names).get_indexer(found.names)[found.codes], self.group_names)

    @property
    def reports_groups(self) -> bool:
        """Whether two groups or more are left once the tiny ones are pooled."""
        return len(self.groups.pooled.names) > 1

    @property
    def groups_or_classes(self) -> Labels:
        """The labelling whose small members count as minorities in a report."""
        return self.groups.pooled if self.reports_groups else self.classes

    @property
    def label_counts(self) -> tuple[int, int]:
        """How many groups there are, and how many classes."""
        return len(self.groups.names), len(self.classes.names)

    @cached_property
    def owners(self) -> Labels:
        """The table's own clients."""
        return Labels.of(self.frame[[self.client] if self.client else []])

    @cached_property
    def positive(self) -> str:
        """The class that group rates count as positive: the one named, else the yes beside a no, else the rarest."""
        return self.named_positive or usual_positive(self.classes.names, self.classes.counts)

    @cached_property
    def people(self) -> np.ndarray:
        """Each row's person. Without `person`, each row is one."""
        return np.arange(len(self)) if self.person is None else number_people(self.frame[self.person])

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each person's first row."""
        return np.unique(self.people, return_index=True)[1]

    @property
    def cells(self) -> np.ndarray:
        """A number for each row's pair of class and group."""
        return self.classes.codes * len(self.groups.names) + self.groups.codes

    @property
    def shared_people(self) -> int:
        """How many people have rows with more than one of the table's own clients."""
        if self.person is None or self.client is None:
            return 0
        return int((np.bincount(np.unique([self.people, self.owners.codes], axis=1)[0]) > 1).sum())

    def require_groups(self, what: str, otherwise: str) -> None:
        if self.group:
            return
        if alike := self.account.alike:
            raise InputError(
                f"{what} needs groups to compare, but the group column {listing(alike)} has only one value. Choose "
                f"another, or {otherwise}."
            )
        raise InputError(f"{what} needs a group column. Name one with group=, or {otherwise}.")

    @property
    def positive_code(self) -> int:
        return self.classes.names.index(self.positive)

    def target_values(self, codes: np.ndarray) -> np.ndarray:
        """Class numbers as the values that the target column holds."""
        first_rows = np.unique(self.classes.codes, return_index=True)[1]
        return self.frame[self.target].iloc[first_rows].to_numpy()[codes]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything about the data that can change a trained model."""
        digest = hashlib.sha256(repr((self.inputs, self.target, self.group, self.client)).encode())
        if self.person or self.split:
            digest.update(repr((self.person, self.split)).encode())
        for name, values in self.frame.items():
            order = list(values.cat.categories) if isinstance(values.dtype, pd.CategoricalDtype) else None
            digest.update(repr((name, order)).encode())
            digest.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
        return digest.hexdigest()
