"""The audits and the membership tests of the privacy chapter, in parallel and stored."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import pandas as pd

from fbhelpers.analysis.audit.canaries import AUDIT_VERSION, RECIPE, Audit, Finding, run_audit
from fbhelpers.analysis.audit.membership import exposure, row_losses
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError
from fbhelpers.experiments.grid import Cell
from fbhelpers.experiments.parameters import Parameters
from fbhelpers.experiments.stored import run_stored, training_key
from fbhelpers.experiments.study import Study
from fbhelpers.experiments.workers import Workers

TRAINERS = {
    "fused engine": replace(RECIPE, engine="fused"),
    "opacus engine": replace(RECIPE, engine="opacus"),
    "client-level DP": replace(RECIPE, unit="client", participation=0.5, rounds=6),
}
COPIES = (1, 2, 4, 8)
USUAL, WIDER = "your recipe", "a wider model"
_WIDER = {"hidden": [64, 64], "momentum": 0.9, "learning_rate": 0.1, "centre": True}


def run_audits(audits: Sequence[Audit], workers: Workers) -> pd.DataFrame:
    """A row for each: epsilon, seed, canaries, copies, and the fields of `Finding`."""
    tasks = [
        (
            training_key(
                ["audit", AUDIT_VERSION, one.canaries, one.copies, one.seed], one.recipe, one.epsilon, one.delta
            ),
            one,
        )
        for one in audits
    ]
    found = run_stored(run_audit, Finding, tasks, workers=workers, progress="audits run")
    about = [{name: getattr(one, name) for name in ("epsilon", "seed", "canaries", "copies")} for one in audits]
    return pd.DataFrame([row | asdict(finding) for row, finding in zip(about, found, strict=True)])


def audit_trainers(parameters: Parameters) -> pd.DataFrame:
    """One audit for each trainer and ε. The seed is the first, so the engines get the same canaries and noise."""
    settings = {"delta": parameters.delta, "canaries": parameters.canaries, "seed": parameters.seeds[0]}
    pairs = [(name, epsilon) for epsilon in parameters.audit_epsilons for name in TRAINERS]
    audits = [Audit(epsilon, recipe=TRAINERS[name], **settings) for name, epsilon in pairs]  # type: ignore[arg-type]
    return run_audits(audits, parameters.workers).assign(trainer=[name for name, _ in pairs])


def audit_duplicates(parameters: Parameters) -> pd.DataFrame:
    """Every canary as one row, or as several. Batches are full, where the true ε for all of them is known exactly."""
    one = Audit(parameters.remedy_epsilon or 1.0, parameters.delta, replace(RECIPE, batch_size=None, rounds=5))
    audits = [replace(one, canaries=parameters.canaries, copies=count, seed=parameters.seeds[0]) for count in COPIES]
    return run_audits(audits, replace(parameters.workers, jobs=1))


def membership_cells(parameters: Parameters, table: Table) -> dict[str, list[Cell]]:
    """The user's recipe, and one with more room to learn rows by heart, each with and without DP."""
    usual, epsilons = parameters.but(scenarios=[parameters.main_scenario(table)]), parameters.with_and_without_dp
    wider = usual.with_recipe("thesis").but(**_WIDER, evaluate_every=parameters.rounds)
    return {USUAL: usual.cells(table, epsilons), WIDER: wider.cells(table, epsilons)}


def exposures(study: Study) -> pd.DataFrame:
    """The study's keys, beside each run's `exposure`. Runs that differ only in their seed are each other's controls."""
    table, runs, latest = study.table, {}, {}
    for at in study.keys.sort_values("seed", kind="stable").index:
        cell, outcome = study.cells[at], study.outcomes[at]
        if (division := cell.division(table)) not in latest:
            latest = {division: cell.federate(table)}
        if not outcome.diverged:
            runs[at] = latest[division].part, row_losses(latest[division], cell.recipe, outcome.weights)
    if not runs:
        raise InputError("Every run diverged, so there is no model to test. Lower learning_rate.")
    keys, frames = study.keys.loc[sorted(runs)], {}
    for _, alike in keys.groupby(list(keys.columns.drop("seed")), sort=False):
        for at in alike.index:
            frames[at] = exposure(table, *runs[at], [runs[other][1] for other in alike.index.drop(at)[:4]])
    return keys.join(pd.concat(frames).droplevel(1)).reset_index(drop=True)
