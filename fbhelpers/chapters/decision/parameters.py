"""The chapter's own parameters, and what is refused before any training."""

from typing import Annotated, Any

from pydantic import Field

from fbhelpers.analyses.compare.compare import plan_comparison
from fbhelpers.analyses.compare.folds import MOST_FOLDS
from fbhelpers.data.federation import federate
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
        """`epsilons`, and `decision_epsilon` if that is not among them."""
        return list(dict.fromkeys([*self.epsilons, self.decision_epsilon]))

    @property
    def comparing(self) -> dict[str, Any]:
        """The keywords for `fb.compare`: `training` with the tuned recipe for "auto", the folds, repeats and seed."""
        recipe = "tuned" if self.recipe == "auto" else self.recipe
        return self.training | {"recipe": recipe, "folds": self.folds, "repeats": self.repeats, "seed": self.seeds[0]}

    @property
    def needs_stand_in(self) -> bool:
        """Whether the data is Adult, with no clients named or simulated, and its occupations free to stand in."""
        is_adult = isinstance(self.dataset, str) and self.dataset in adult.INPUTS
        roles = [self.target, self.split, *(self.group or ()), *(self.drop or ())]
        return is_adult and not (self.client or self.focus or STAND_IN["client"] in roles)


def check(parameters: DecisionParameters, table: Table) -> None:
    if parameters.needs_stand_in:
        table = read("adult-full", STAND_IN | parameters.reading)
    scenario = parameters.focus or "natural"
    if scenario == "natural" and not table.client:
        return
    parties = federate(table, scenario, seed=parameters.seeds[0], **parameters.dealing([scenario]))
    if (parties.sizes > 0).sum() > 1:
        plan_comparison(parties, parameters.decision_epsilons, **parameters.comparing)
