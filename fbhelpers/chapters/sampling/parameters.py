"""The chapter's own parameters."""

from typing import Annotated

from pydantic import Field

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import Many, SharedParameters, Whole


class SamplingParameters(SharedParameters):
    skews: Annotated[list[float], Many] = [10.0, 0.3]
    most_seeds: Annotated[Whole, Field(ge=0, le=LIMITS["seeds"])] = 40


def check(parameters: SamplingParameters, table: Table) -> None:
    """Refuse, before any training, the scenarios and settings that the notebook's sweep would refuse."""
    scenarios = [f"dirichlet(alpha={alpha:g}, by=target, min_size=0)" for alpha in parameters.skews]
    if table.client:
        scenarios.insert(0, "natural")
    for rule in dict.fromkeys(["fedavg", parameters.fusion or "fedavg"]):
        training = parameters.training | {"fusion": rule, "unit": "auto", "calibrate": False, "evaluate_every": 1}
        check_grid(parameters, table, scenarios, parameters.with_and_without_dp, training)
