"""What a table holds: cleaned rows, and the role of each column."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.labels import COMMON, RowLabels
from fbhelpers.data.limits import MANY_CLASSES
from fbhelpers.data.people import number_people, people_per_value
from fbhelpers.data.positive import usual_positive
from fbhelpers.data.schema import Schema, Variable
from fbhelpers.errors import InputError, listing

MAX_LEVELS = 50


@dataclass(frozen=True)
class Column:
    """One column that feeds the model, and the number of inputs that it becomes.

    The width is a property of the table, so that the model has one shape for every split. A boolean is not
    standardised: a rare one would become huge, and dominate its rows' clipped gradients.
    """

    name: str
    kind: Literal["number", "boolean", "date", "category", "pixel", "token"]
    width: int
    bounds: tuple[float, float] | None = None

    @classmethod
    def of(cls, values: pd.Series, bounds: tuple[float, float] | None = None) -> "Column":
        """Describe a typed column. A category gets an input per level, and a number a second one if any is missing."""
        distinct = Distinct.of(values)
        kind = "number"
        if distinct.is_category:
            kind = "category"
        elif values.dtype.kind == "M":
            kind = "date"
        elif bounds is None and distinct.is_flag:
            kind = "boolean"
        return cls.described(str(values.name), Variable.of({"type": kind, "bounds": bounds}), values.array)

    @classmethod
    def described(cls, name: str, variable: Variable, values: Any) -> "Column":
        """Describe a column that has been read as this variable, given its array of values."""
        if variable.is_category:
            levels = np.count_nonzero(np.bincount(values.codes.astype(np.intp) + 1))  # missing is one of them
            return cls(name, "category", min(int(levels), MAX_LEVELS))
        if variable.type == "token":
            return cls(name, "token", 1)
        return cls(name, variable.kind, 1 + int(pd.isna(values).any()), variable.bounds)


def with_columns(frame: pd.DataFrame, columns: Mapping[str, pd.Series]) -> pd.DataFrame:
    """Return a frame with these columns set. `DataFrame.assign` would fail on a column called "self"."""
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
    target: str | None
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
    read_by: Schema | None = None  # if that is a draft, it still lists the rare classes and levels
    declared: bool = False  # whether that schema was given, and not guessed from these rows
    undeclared_because: str = ""  # what has since made one row depend on others

    def __len__(self) -> int:
        return len(self.frame)

    @property
    def n_features(self) -> int:
        return sum(column.width for column in self.inputs)

    @cached_property
    def tokens(self) -> dict[int, str]:
        """The columns of token ids, by the position of their input."""
        ends = accumulate(column.width for column in self.inputs)
        return {end - 1: column.name for end, column in zip(ends, self.inputs, strict=True) if column.kind == "token"}

    @property
    def continuous(self) -> bool:
        """Whether the target is a number to predict, and not a class."""
        return self.target is not None and self.read_by is not None and self.read_by.continuous

    @cached_property
    def classes(self) -> RowLabels:
        """The target's classes. A continuous one has bands in their place, by which rows are split and partitioned."""
        if self.continuous:
            return RowLabels.of_quartiles(self.targets)
        return RowLabels.of(self.frame[[self.target] if self.target else []])

    @cached_property
    def targets(self) -> np.ndarray:
        """What a model is to predict for each row: its class's number, or the value of a continuous target."""
        return self.frame[self.target].to_numpy(float) if self.continuous else self.classes.codes

    @property
    def outputs(self) -> int:
        """How many outputs a model has: a logit for each class, or one predicted value."""
        return 1 if self.continuous else len(self.classes.names)

    @cached_property
    def groups(self) -> RowLabels:
        present = RowLabels.of(self.frame[list(self.group)])
        if self.group_names is None:
            return present
        return RowLabels(pd.Index(self.group_names).get_indexer(present.names)[present.codes], self.group_names)

    @property
    def reports_groups(self) -> bool:
        """Whether two groups or more are left once the tiny ones are pooled."""
        return len(self.groups.pooled.names) > 1

    @property
    def groups_or_classes(self) -> RowLabels:
        """The labels among which a report looks for minorities: the groups if it reports any, and else the classes."""
        return self.groups.pooled if self.reports_groups else self.classes

    @property
    def label_counts(self) -> tuple[int, int]:
        """The number of groups, and the number of classes."""
        return len(self.groups.names), len(self.classes.names)

    @cached_property
    def owners(self) -> RowLabels:
        """The client of each row, according to the table's client column."""
        return RowLabels.of(self.frame[[self.client] if self.client else []])

    @cached_property
    def positive(self) -> str:
        """The positive class: the one that the user named, or else the "yes" of a yes and a no, or else the rarest.

        A class of a few people is passed over, if two others are left.
        """
        if self.named_positive:
            return self.named_positive
        classes = self.classes
        is_common = people_per_value(classes.codes, self.people, len(classes.names)) >= COMMON
        candidates = np.flatnonzero(is_common) if is_common.sum() > 1 else np.arange(len(classes.names))
        return usual_positive(list(classes.named(candidates)), classes.counts[candidates])

    @cached_property
    def full_schema(self) -> Schema:
        """The schema that the rows were read by. A table that was built from typed columns gets one from those."""
        if self.read_by is not None:
            return self.read_by
        described: dict[str, Any] = {}
        for column in self.inputs:
            described[column.name] = {"type": column.kind.replace("pixel", "number"), "bounds": column.bounds}
        for name in self.group:
            described.setdefault(name, {"type": "category", "input": False})
        if self.client:
            described[self.client] = {"type": "verbatim", "levels": self.owners.names}
        roles = {role: getattr(self, role) for role in ("target", "group", "client", "person", "split")}
        return Schema.of(roles | {"classes": self.classes.names if self.target else (), "columns": described})

    @cached_property
    def people(self) -> np.ndarray:
        """The number of each row's person. Without `person`, each row is its own person."""
        return np.arange(len(self)) if self.person is None else number_people(self.frame[self.person])

    @cached_property
    def first_rows(self) -> np.ndarray:
        """Each person's first row."""
        return np.unique(self.people, return_index=True)[1]

    @property
    def cells(self) -> np.ndarray:
        """The stratum of each row: a number for its pair of class and group."""
        return self.classes.codes * len(self.groups.names) + self.groups.codes

    @property
    def shared_people(self) -> int:
        """How many people have rows with more than one of the table's own clients."""
        if self.person is None or self.client is None:
            return 0
        person_of_pair, _ = np.unique([self.people, self.owners.codes], axis=1)
        clients_per_person = np.bincount(person_of_pair)
        return int((clients_per_person > 1).sum())

    def require_groups(self, what: str, otherwise: str) -> None:
        """Refuse a table without groups. The message says `what` needs them, and what to do `otherwise`."""
        if self.group:
            return
        constant = self.account.constant_groups
        if constant:
            raise InputError(
                f"{what} needs groups to compare, but the group column {listing(constant)} has only one value. Choose "
                f"another, or {otherwise}."
            )
        raise InputError(f"{what} needs a group column. Name one with group=, or {otherwise}.")

    def require_no_tokens(self, what: str, otherwise: str = "") -> None:
        """Refuse token ids, which `what` would take for amounts."""
        if self.tokens:
            raise InputError(
                f"{what} would take the token ids in {listing(self.tokens.values(), 4)} for amounts. "
                f"{otherwise}If they have few values, give them the type category."
            )

    def require_classes(self, what: str, otherwise: str = "") -> None:
        """Refuse a continuous target. The message says `what` needs classes, and what to do `otherwise`."""
        if self.continuous:
            raise InputError(
                f"{what} needs a target with classes, and {self.target!r} is continuous. "
                + (otherwise or "To use it, cut the target into classes with recode.")
            )

    def require_few_classes(self, what: str) -> None:
        self.require_classes(what)
        if len(self.classes.names) > MANY_CLASSES:
            raise InputError(
                f"{what} takes at most {MANY_CLASSES} classes, and {self.target!r} has {len(self.classes.names):,}. "
                "Merge rare classes with recode. fb.train, fb.sweep and fb.valuate take more."
            )

    def require_regression_fits(self, what: str, continuous_too: bool = False) -> None:
        """Refuse tokens and many classes, for an analysis that fits regressions of its own."""
        self.require_no_tokens(what)
        if not (continuous_too and self.continuous):
            self.require_few_classes(what)

    @property
    def positive_code(self) -> int:
        return self.classes.names.index(self.positive)

    def target_values(self, codes: np.ndarray) -> np.ndarray:
        """Convert class numbers to the values that the target column holds. Continuous values stay as they are."""
        if self.continuous:
            return codes
        first_rows = np.unique(self.classes.codes, return_index=True)[1]
        return self.frame[self.target].iloc[first_rows].to_numpy()[codes]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything about the data that can change a trained model."""
        digest = hashlib.sha256(repr((self.inputs, self.target, self.group, self.client)).encode())
        if self.person or self.split:
            digest.update(repr((self.person, self.split)).encode())
        if self.continuous:
            digest.update(repr(("continuous", self.full_schema.variables[str(self.target)].bounds)).encode())
        for name, values in self.frame.items():
            order = list(values.cat.categories) if isinstance(values.dtype, pd.CategoricalDtype) else None
            digest.update(repr((name, order)).encode())
            digest.update(pd.util.hash_pandas_object(values, index=False).to_numpy().tobytes())
        return digest.hexdigest()
