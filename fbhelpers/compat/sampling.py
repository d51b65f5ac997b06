"""Chapter 4's calls in version 0.1."""

from collections.abc import Sequence
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import pandas as pd

from fbhelpers.chapters.sampling import analysis, findings, scoring
from fbhelpers.chapters.sampling.parameters import fixed_settings, skewed_scenarios
from fbhelpers.compat.parameters import Parameters, run_named
from fbhelpers.data.resampling import METHODS
from fbhelpers.data.table import Table
from fbhelpers.running.grid import Cell
from fbhelpers.running.runs import Runs
from fbhelpers.running.workers import Workers
from fbhelpers.training.outcome import Outcome

ROUNDS = scoring.ROUNDS
WEIGHTS = "class weights"


def sampling_cells(parameters: Parameters, table: Table) -> list[Cell]:
    fixed = parameters.but(scenarios=skewed_scenarios(table, parameters.skews), **fixed_settings(parameters.rounds))
    return fixed.cells(table, parameters.with_and_without_dp)


def run_methods(table: Table, cells: list[Cell], workers: Workers) -> Runs:
    plain, weighted = ([replace(c, recipe=replace(c.recipe, class_weights=on)) for c in cells] for on in (False, True))
    resampled = {method: [replace(cell, resample=method) for cell in plain] for method in METHODS}
    return run_named({analysis.NOTHING: plain, WEIGHTS: weighted, **resampled}, "method", table, workers)


def scores(keys: pd.DataFrame, outcomes: Sequence[Outcome]) -> pd.DataFrame:
    guarantees = [outcome.guarantee for outcome in outcomes]
    table = SimpleNamespace(split=None)
    runs: Any = SimpleNamespace(keys=keys.reset_index(drop=True), outcomes=outcomes, guarantees=guarantees, table=table)
    return analysis.method_scores(runs)


def balance(local: pd.DataFrame, scenario: str) -> str:
    return findings.balance(analysis.imbalance_totals(local), scenario)


def headline(advice: pd.DataFrame, differences: pd.DataFrame) -> str:
    return findings.headline(advice)
