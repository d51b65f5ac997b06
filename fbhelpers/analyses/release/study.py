"""The facts that a release treats as public. They include no row of the data."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from fbhelpers.data.matching import as_values
from fbhelpers.data.schema import Schema
from fbhelpers.privacy.discrete import rho_for


class Field(NamedTuple):
    """An input column, with any declared bounds or levels."""

    name: str
    kind: str
    bounds: tuple[float, float] | None = None
    levels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Study:
    """All that the sites and the server agree on beforehand.

    Attributes:
        schema: The inputs, the target and its classes, the groups and the person.
        epsilon: Infinite for exact sums, which have no noise.
        budget_share: The part of the budget, in ρ, that the model may spend. A study across sites releases more.
        drafted: Whether the schema was guessed from the same rows, as a rehearsal's may be.
    """

    schema: Schema
    epsilon: float
    delta: float
    clients: int = 1
    honest: int = 1
    class_weights: bool = False
    group_weights: bool = False
    thresholds: bool = False
    budget_share: float = 1.0
    drafted: bool = False

    @property
    def fields(self) -> tuple[Field, ...]:
        fields = []
        for name, variable in self.schema.inputs.items():
            fields.append(Field(name, variable.kind, variable.bounds, variable.labels or None))
        return tuple(fields)

    @property
    def classes(self) -> tuple[Any, ...]:
        """The classes as the target column holds them."""
        is_text = self.schema.variables[str(self.schema.target)].type == "verbatim"
        return self.schema.classes if is_text else as_values(self.schema.classes)

    @property
    def target(self) -> Field | None:
        """The target, if it is continuous."""
        name = str(self.schema.target)
        return Field(name, "number", self.schema.variables[name].bounds) if self.schema.continuous else None

    @property
    def positive(self) -> int:
        if self.schema.continuous:
            return 0
        return self.schema.classes.index(self.schema.positive_class)

    @property
    def group(self) -> tuple[str, ...]:
        """The columns that make the groups, if `group_weights` or `thresholds` need them."""
        return self.schema.group if self.thresholds or self.group_weights else ()

    @property
    def person(self) -> str | None:
        return self.schema.person

    @property
    def is_exact(self) -> bool:
        return self.epsilon == math.inf

    @property
    def rho(self) -> float:
        return self.budget_share * rho_for(self.epsilon, self.delta)

    @property
    def public(self) -> list[str]:
        """The public facts in words, for the model's file."""
        bounded = ", ".join(column.name for column in (*self.fields, self.target) if column and column.bounds)
        listed = ", ".join(column.name for column in self.fields if self.schema.inputs[column.name].labels)
        facts = {
            "which columns are inputs, their names and types, and how the data was read": True,
            "the target's name and its classes": not self.target,
            "the target's name": self.target,
            "the number of clients": True,
            "which class is positive": not self.target,
            "which columns make the groups": self.group,
            f"the bounds given for {bounded}": bounded,
            f"the categories given for {listed}": listed,
            "the rules of recode": self.schema.file.recode,
        }
        return [fact for fact, applies in facts.items() if applies]
