"""The chapter's own parameters."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat

from fbhelpers.chapters.remedies.analysis import choose_gap
from fbhelpers.data.scenarios import main_scenario, subject_of
from fbhelpers.data.table import Table
from fbhelpers.errors import between, one_of
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.coercion import to_mapping
from fbhelpers.experiments.parameters import MaybeText, Number, Numeric, SharedParameters
from fbhelpers.metrics.measures import MEASURES, OF_PROBABILITIES


def _checked(goal: dict[str, float] | None) -> dict[str, float] | None:
    for name, level in (goal or {}).items():
        known = MEASURES[one_of("measure of a goal,", name, [one.name for one in OF_PROBABILITIES])]
        between(name, level, 0, most=known.most)
    return goal


class RemedyParameters(SharedParameters):
    accuracy_floor: Annotated[float | None, Field(ge=0, le=1), Numeric] = None
    gap_cap: Annotated[Number, Field(ge=0, le=1)] = 0.1
    gap: MaybeText = None
    goal: Annotated[dict[str, FiniteFloat] | None, BeforeValidator(to_mapping), AfterValidator(_checked)] = None


def own_remedies(parameters: RemedyParameters) -> dict[str, dict[str, Any]]:
    """The user's rule and model, if they have given any."""
    model = (
        {} if parameters.model in (None, "dense") else {f"the model {parameters.model}": {"model": parameters.model}}
    )
    return parameters.own_rule | model


def check(parameters: RemedyParameters, table: Table) -> None:
    scenarios = [subject_of(parameters.scenarios or [main_scenario(table)])]
    tuned = parameters.any_recipe | parameters.trust
    check_grid(parameters, table, scenarios, parameters.epsilons, tuned)
    for own in own_remedies(parameters).values():
        check_grid(parameters, table, scenarios, parameters.epsilons, tuned | own)
    choose_gap(table, parameters.gap)
