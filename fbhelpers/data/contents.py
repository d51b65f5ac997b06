"""What a table holds: cleaned rows, and the role of each column."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.labels import Labels
from fbhelpers.data.people import number_people
from fbhelpers.data.positive import usual_positive
from fbhelpers.errors import InputError, listing

MAX_LEVELS = 50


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


def with_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """`assign`, for the user's names: that fails on a column called "self"."""
    frame = frame.copy(deep=False)
    for name, values in columns.items():
        frame[name] = values
    return frame


@dataclass(frozen=True, eq=False, repr=False)
class TableContents:
    """The data of a `Table`, and what follows from it. The summary is written from this, and `Table` displays it."""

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
