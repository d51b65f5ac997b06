"""The chapter's own parameters, and whose decision it is about."""

from typing import Annotated, Any

from pydantic import Field

from fbhelpers.analyses.compare.compare import plan_comparison
from fbhelpers.analyses.compare.folds import MOST_FOLDS
from fbhelpers.data.federation import Federation, federate
from fbhelpers.data.loading import read
from fbhelpers.data.named import adult
from fbhelpers.data.table import Table
from fbhelpers.experiments.parameters import Epsilon, Optional, ScenarioName, SharedParameters, Whole

STAND_IN = {"client": "occupation", "sample": 15_000}


class DecisionParameters(SharedParameters):
    focus: Annotated[ScenarioName | None, Optional] = None
    focus_epsilon: Epsilon = None
    folds: Annotated[Whole, Field(ge=2, le=MOST_FOLDS)] = 5
    repeats: Annotated[Whole, Field(ge=1, le=MOST_FOLDS)] = 2

    @property
    def decision_epsilon(self) -> float | None:
        """The ε at which to say whether joining pays."""
        return self.focus_epsilon or self.remedy_epsilon

    @property
    def decision_epsilons(self) -> list[float | None]:
        return list(dict.fromkeys([*self.epsilons, self.decision_epsilon]))

    @property
    def comparing(self) -> dict[str, Any]:
        """The keywords for `fb.compare`."""
        recipe = "tuned" if self.recipe == "auto" else self.recipe
        return self.training | {"recipe": recipe, "folds": self.folds, "repeats": self.repeats, "seed": self.seeds[0]}


def stand_in(parameters: DecisionParameters) -> Table | None:
    """Adult has no parties. Unless the user makes some, they are the occupations in a sample with all its columns."""
    is_adult = isinstance(parameters.dataset, str) and parameters.dataset in adult.INPUTS
    roles = [parameters.target, parameters.split, *(parameters.group or ()), *(parameters.drop or ())]
    if not is_adult or parameters.client or parameters.focus or STAND_IN["client"] in roles:
        return None
    return read("adult-full", STAND_IN | parameters.reading)


def parties_of(table: Table, parameters: DecisionParameters) -> Federation | None:
    """The scenario `focus`, or else the table's own clients. None if there are none."""
    scenario = parameters.focus or "natural"
    if scenario == "natural" and not table.client:
        return None
    return federate(table, scenario, seed=parameters.seeds[0], **parameters.dealing([scenario]))


def can_decide(parties: Federation | None) -> bool:
    return parties is not None and (parties.sizes > 0).sum() > 1


def check(parameters: DecisionParameters, table: Table) -> None:
    parties = parties_of(stand_in(parameters) or table, parameters)
    if parties and can_decide(parties):
        plan_comparison(parties, parameters.decision_epsilons, **parameters.comparing)
