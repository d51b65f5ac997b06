"""The chapter's own parameters."""

from typing import Annotated

from pydantic import AfterValidator

from fbhelpers.analyses.pdfl.examples import MIN_COHORTS
from fbhelpers.analyses.pdfl.wide_dealing import for_wide_cohorts
from fbhelpers.chapters.decision import parameters as decision
from fbhelpers.chapters.decision.parameters import DecisionParameters
from fbhelpers.data.limits import LIMITS
from fbhelpers.data.loading import read
from fbhelpers.data.scenarios import usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.errors import whole
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import MeasureName, Optional, Whole
from fbhelpers.metrics.measures import score_measure


def _zero_or_between(least: int, most: int) -> AfterValidator:
    return AfterValidator(lambda count: count and whole("Unless it is 0, it", count, least, most))


class PredictionParameters(DecisionParameters):
    score: Annotated[
        MeasureName | None, Optional, AfterValidator(lambda name: name and score_measure(name) and name)
    ] = None
    shapley: Annotated[Whole, _zero_or_between(4, LIMITS["orders"])] = 12
    cohorts: Annotated[Whole, _zero_or_between(MIN_COHORTS, LIMITS["cohorts"])] = 0

    def focus_scenario(self, table: Table) -> str:
        """Return `focus`. Without it, choose among the scenarios: natural, or else non-iid-70, or else the last."""
        scenarios = self.scenarios or usual_scenarios(table)
        preferred = [name for name in ("natural", "non-iid-70") if name in scenarios]
        return self.focus or [*preferred, scenarios[-1]][0]


def check(parameters: PredictionParameters, table: Table) -> None:
    studied = table
    if parameters.needs_stand_in and not parameters.scenarios:
        studied = read("adult-full", decision.STAND_IN | parameters.reading)
    focus = parameters.focus_scenario(studied)
    check_grid(parameters.but(seeds=parameters.seeds[:1]), studied, [focus], [parameters.focus_epsilon])
    decision.check(parameters.but(focus=focus, epsilons=[]), studied)
    if parameters.cohorts:
        for_wide_cohorts(table)
