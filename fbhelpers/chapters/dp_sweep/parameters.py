"""The chapter's own parameters."""

from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fbhelpers.data.scenarios import usual_scenarios
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.coercion import to_items_or_none
from fbhelpers.experiments.parameters import Many, Number, SharedParameters
from fbhelpers.privacy.accounting import check_epsilon

_Share = Annotated[Number, Field(ge=1e-6, lt=1)]
_NoneIsEmpty = BeforeValidator(lambda value: to_items_or_none(value) or [])
_Once = AfterValidator(lambda values: list(dict.fromkeys(values)))


class SweepParameters(SharedParameters):
    minority_shares: Annotated[list[_Share], _NoneIsEmpty, _Once] = [0.001, 0.01, 0.03, 0.1, 0.3]
    minority_epsilons: Annotated[
        list[Annotated[Number, AfterValidator(check_epsilon)]], Many, Field(min_length=1), _Once
    ] = [1.15, 16.2]


def check(parameters: SweepParameters, table: Table) -> None:
    check_grid(parameters, table, parameters.scenarios or usual_scenarios(table), parameters.epsilons)
