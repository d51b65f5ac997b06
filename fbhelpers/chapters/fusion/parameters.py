"""The chapter's own parameters."""

import math
from typing import Annotated

from pydantic import Field

from fbhelpers.data.limits import LIMITS
from fbhelpers.data.scenarios import main_scenario
from fbhelpers.data.table import Table
from fbhelpers.experiments.checks import check_grid
from fbhelpers.experiments.parameters import Many, RuleName, SharedParameters, Whole
from fbhelpers.training.fusion.catalogue import resolve_fusion, the_rule
from fbhelpers.training.recipe import Recipe

_RULES = "fedavg fedprox fedadam q-fedavg fed+ median trimmed-mean krum multi-krum zeno"
_Crowd = Annotated[Whole, Field(ge=2, le=LIMITS["clients"])]


class FusionParameters(SharedParameters):
    fusions: Annotated[list[RuleName], Many] = _RULES.split()
    shorten: Annotated[Whole, Field(ge=1, le=5)] = 4
    crowds: Annotated[list[_Crowd], Many, Field(min_length=1)] = [10, 100, 1000]


def check(parameters: FusionParameters, table: Table) -> None:
    scenarios = parameters.scenarios or [main_scenario(table), "non-iid-100"]
    rounds = math.ceil(parameters.training.get("rounds", Recipe.rounds) / parameters.shorten)
    as_run = parameters.but(rounds=rounds, fusion=None, noise=None, honest=None, unit="auto", calibrate=False)
    with_faults = as_run.but(faulty=parameters.faulty or 1, fault=parameters.fault or "flip")
    check_grid(with_faults, table, scenarios, parameters.with_and_without_dp)
    for name in filter(None, [*parameters.fusions, parameters.fusion]):
        if resolve_fusion(name).needs_groups:
            table.require_groups(the_rule(name), "leave it out")
