"""The chapter's own parameters."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import Field

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import Many, SharedParameters, Whole
from fbhelpers.training.recipe import Recipe

_EVALUATIONS = 20


class SamplingParameters(SharedParameters):
    skews: Annotated[list[float], Many] = [10.0, 0.3]
    most_seeds: Annotated[Whole, Field(ge=0, le=LIMITS["seeds"])] = 40


def skewed_scenarios(table: Table, skews: Iterable[float]) -> list[str]:
    """The table's own clients, if it has any, and its classes dealt in Dirichlet shares with each α."""
    skewed = [f"dirichlet(alpha={alpha:g}, by=target, min_size=0)" for alpha in skews]
    return ["natural", *skewed] if table.client else skewed


def fixed_settings(rounds: int | None) -> dict[str, Any]:
    """Scoring often enough to see convergence; and ε for rows or people, under a rule that does not void it.

    Calibration is left out, since it would undo class weights.
    """
    return {
        "evaluate_every": max(1, (rounds or Recipe.rounds) // _EVALUATIONS),
        "unit": "auto",
        "fusion": "fedavg",
        "calibrate": False,
    }


def check(parameters: SamplingParameters, table: Table) -> None:
    training = parameters.training | fixed_settings(parameters.rounds)
    scenarios = skewed_scenarios(table, parameters.skews)
    for rule in dict.fromkeys(["fedavg", parameters.fusion or "fedavg"]):
        check_grid(parameters, table, scenarios, parameters.with_and_without_dp, training | {"fusion": rule})
