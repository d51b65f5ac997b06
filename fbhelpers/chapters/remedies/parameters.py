"""The chapter's own parameters."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field, FiniteFloat

from fbhelpers.analyses.remedies.goal import checked_levels
from fbhelpers.analyses.remedies.scorecard import Scorecard
from fbhelpers.data.scenarios import main_scenario
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.coercion import to_mapping
from fbhelpers.experiments.parameters import MaybeText, Number, Numeric, SharedParameters


class RemedyParameters(SharedParameters):
    accuracy_floor: Annotated[float | None, Field(ge=0, le=1), Numeric] = None
    gap_cap: Annotated[Number, Field(ge=0, le=1)] = 0.1
    gap: MaybeText = None
    goal: Annotated[dict[str, FiniteFloat] | None, BeforeValidator(to_mapping), AfterValidator(checked_levels)] = None


def check(parameters: RemedyParameters, table: Table) -> None:
    """Refuse a grid that cannot run, with or without the user's rule and model, and a gap that cannot be measured."""
    scenarios = [main_scenario(table, among=parameters.scenarios)]
    settings = parameters.any_recipe | parameters.trust
    variants = [{}, *parameters.own_rule.values()]
    if parameters.model not in (None, "dense"):
        variants.append({"model": parameters.model})
    for variant in variants:
        check_grid(parameters, table, scenarios, parameters.epsilons, settings | variant)
    Scorecard(table, parameters.gap)
