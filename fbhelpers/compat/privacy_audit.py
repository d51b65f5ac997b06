"""Chapter 8's calls in version 0.1."""

from typing import Any

import pandas as pd

from fbhelpers.chapters.privacy_audit import analysis, findings
from fbhelpers.compat.parameters import Parameters
from fbhelpers.data.table import Table
from fbhelpers.metrics.measures import possible
from fbhelpers.metrics.seeds import over_seeds
from fbhelpers.running.grid import Cell

_TRAINERS: dict[str, dict[str, Any]] = {
    "fused engine": {"engine": "fused"},
    "opacus engine": {"engine": "opacus"},
    "client-level DP": {"unit": "client", "participation": 0.5, "rounds": 6},
}


def _settings(parameters: Parameters) -> dict[str, Any]:
    return {"delta": parameters.delta, "canaries": parameters.canaries, "seed": parameters.seeds[0]}


def audit_trainers(parameters: Parameters) -> pd.DataFrame:
    settings = _settings(parameters) | vars(parameters.workers)
    return analysis.audit_trainers(_TRAINERS, parameters.audit_epsilons, **settings)


def audit_duplicates(parameters: Parameters) -> pd.DataFrame:
    return analysis.audit_duplicates([1, 2, 4, 8], parameters.remedy_epsilon or 1.0, **_settings(parameters))


def membership_cells(parameters: Parameters, table: Table) -> dict[str, list[Cell]]:
    usual = parameters.but(scenarios=[parameters.main_scenario(table)])
    wider = usual.with_recipe("thesis").but(hidden=[64, 64], momentum=0.9, learning_rate=0.1, centre=True)
    models = {"your recipe": usual, "a wider model": wider.but(evaluate_every=parameters.rounds)}
    return {name: one.cells(table, parameters.with_and_without_dp) for name, one in models.items()}


def membership(exposures: pd.DataFrame) -> str:
    return findings.membership(possible(over_seeds(exposures, ["model", "epsilon", "name"])))
