"""The facts that a release treats as public. They include no row of the data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fbhelpers.privacy.discrete import rho_for


class Field(NamedTuple):
    """An input column, with any bounds or list of levels that the user gave."""

    name: str
    kind: str
    bounds: tuple[float, float] | None = None
    levels: tuple[str, ...] | None = None


@dataclass(frozen=True)
class Study:
    """All that the sites and the server agree on beforehand.

    Attributes:
        group: The columns that make the groups, if `group_weights` or `thresholds` need them.
        positive: The class whose threshold moves.
        person: The column whose values are the units, or None for rows.
        budget_share: The part of the budget, in ρ, that the model may spend. A study across sites releases more.
    """

    fields: tuple[Field, ...]
    target: str
    classes: tuple[Any, ...]
    epsilon: float
    delta: float
    clients: int = 1
    honest: int = 1
    group: tuple[str, ...] = ()
    positive: int = 0
    person: str | None = None
    class_weights: bool = False
    group_weights: bool = False
    thresholds: bool = False
    recode: Mapping[str, Any] = field(default_factory=dict)
    budget_share: float = 1.0

    @property
    def rho(self) -> float:
        return self.budget_share * rho_for(self.epsilon, self.delta)

    @property
    def public(self) -> list[str]:
        """The public facts in words, for the model's file."""
        bounded = ", ".join(column.name for column in self.fields if column.bounds)
        listed = ", ".join(column.name for column in self.fields if column.levels)
        facts = {
            "which columns are inputs, their names and types, and how the data was read": True,
            "the target's name and its classes": True,
            "the number of clients": True,
            "which class is positive": self.thresholds,
            "which columns make the groups": self.group,
            f"the bounds given for {bounded}": bounded,
            f"the categories given for {listed}": listed,
            "the rules of recode": self.recode,
        }
        return [fact for fact, applies in facts.items() if applies]
