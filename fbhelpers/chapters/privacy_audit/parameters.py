"""The chapter's own parameters."""

from typing import Annotated

from pydantic import AfterValidator, Field

from fbhelpers.data.scenarios import main_scenario
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import Many, SharedParameters, Whole
from fbhelpers.privacy.accounting import check_epsilon

_Epsilon = Annotated[float, AfterValidator(check_epsilon)]


class AuditParameters(SharedParameters):
    canaries: Annotated[Whole, Field(ge=100, le=5000)] = 2000
    audit_epsilons: Annotated[list[_Epsilon], Many, Field(min_length=1)] = [1.0, 2.0, 4.0, 8.0]


def check(parameters: AuditParameters, table: Table) -> None:
    scenarios = [main_scenario(table, among=parameters.scenarios)]
    check_grid(parameters, table, scenarios, parameters.with_and_without_dp)
