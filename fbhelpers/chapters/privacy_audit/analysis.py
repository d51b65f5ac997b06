"""The audits and the membership tests, in parallel and stored."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import pandas as pd

from fbhelpers.analyses.audit.canaries import AUDIT_VERSION, RECIPE, Audit, AuditResult, run_audit
from fbhelpers.analyses.audit.files import FILE_AUDIT_VERSION, MAKERS, FileAudit, FileAuditResult, run_file_audit
from fbhelpers.analyses.audit.membership import LARGE_ONES, SMALL_ONES, exposure, row_losses
from fbhelpers.analyses.release.coordinator import RELEASE_VERSION
from fbhelpers.errors import InputError
from fbhelpers.experiments.grid import Dealer
from fbhelpers.experiments.keys import Key, training_key
from fbhelpers.experiments.runs import Runs
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.measures import AUC
from fbhelpers.metrics.seeds import jointly, paired_with

_MOST_CONTROLS = 4
_ROWS_OF_A_PERSON = 4
_FEWEST_TRIALS = 40


def _key(audit: Audit) -> Key | None:
    broken = [] if audit.noise_scale == 1 else [audit.noise_scale]
    subject = ["audit", AUDIT_VERSION, audit.canaries, audit.copies, audit.seed, *broken]
    return training_key(subject, audit.recipe, audit.epsilon, audit.delta)


def _run(audits: Sequence[Audit], workers: Workers) -> pd.DataFrame:
    """A row for each: epsilon, seed, canaries, copies, and the fields of `AuditResult`."""
    tasks = [(_key(one), one) for one in audits]
    found = run_stored(run_audit, AuditResult, tasks, workers=workers, progress="audits run")
    about = [{name: getattr(one, name) for name in ("epsilon", "seed", "canaries", "copies")} for one in audits]
    return pd.DataFrame([row | asdict(result) for row, result in zip(about, found, strict=True)])


def audit_trainers(
    trainers: Mapping[str, Mapping[str, Any]],
    epsilons: Iterable[float],
    *,
    delta: float,
    canaries: int,
    seed: int,
    **workers: Any,
) -> pd.DataFrame:
    """One audit for each ε and trainer. A trainer is some settings of `fb.Recipe`, on top of the audit's own.

    All get the same canaries and noise. Under the unit `person` each canary is four rows.
    `jobs` and `scheduler` are as for `fb.sweep`.
    """
    pairs = [(name, epsilon) for epsilon in epsilons for name in trainers]
    recipes = {name: replace(RECIPE, **settings) for name, settings in trainers.items()}
    copies = {name: _ROWS_OF_A_PERSON if recipe.unit == "person" else 1 for name, recipe in recipes.items()}
    audits = [Audit(epsilon, delta, recipes[name], canaries, copies[name], seed) for name, epsilon in pairs]
    return _run(audits, Workers(**workers)).assign(trainer=[name for name, _ in pairs])


def audit_power(
    scales: Iterable[float], epsilon: float, repeats: int, *, delta: float, canaries: int, seed: int, **workers: Any
) -> pd.DataFrame:
    """For each `scale` of the noise that a broken trainer adds: in how many of its `audits` it is `caught`."""
    audits = [Audit(epsilon, delta, RECIPE, canaries, 1, seed + at, scale) for scale in scales for at in range(repeats)]
    found = _run(audits, Workers(**workers)).assign(scale=[audit.noise_scale for audit in audits])
    by_scale = found.assign(caught=found["bound"] > found["claimed"]).groupby(["epsilon", "scale"], sort=False)
    return by_scale.agg(audits=("caught", "size"), caught=("caught", "sum"), bound=("bound", "mean")).reset_index()


def audit_files(epsilon: float, *, delta: float, canaries: int, seed: int, **workers: Any) -> pd.DataFrame:
    """The audit from the table to the file for each `maker` of a model, with a trial for every ten canaries."""
    audits = [FileAudit(maker, epsilon, delta, max(canaries // 10, _FEWEST_TRIALS), seed) for maker in MAKERS]
    subject = ["file audit", FILE_AUDIT_VERSION, RELEASE_VERSION]
    tasks = [(training_key([*subject, asdict(one)], RECIPE, epsilon, delta), one) for one in audits]
    found = run_stored(run_file_audit, FileAuditResult, tasks, workers=Workers(**workers), progress="audits run")
    return pd.DataFrame([asdict(audit) | asdict(result) for audit, result in zip(audits, found, strict=True)])


def audit_duplicates(copies: Iterable[int], epsilon: float, *, delta: float, canaries: int, seed: int) -> pd.DataFrame:
    """Every canary as so many rows. Batches are full, where the true ε for all of them is known exactly."""
    recipe = replace(RECIPE, batch_size=None, rounds=5)
    return _run([Audit(epsilon, delta, recipe, canaries, count, seed) for count in copies], Workers(1))


def exposures(runs: Runs) -> pd.DataFrame:
    """The membership test's AUC in each run, by `scope` and `name`: for everyone, pooled by size, and for each group.

    Runs that differ only in their seed are each other's controls.
    """
    deal = Dealer(runs.table)
    parts = {}
    losses = {}
    for at in runs.keys.sort_values("seed", kind="stable").index:
        cell = runs.cells[at]
        if not runs.outcomes[at].diverged:
            parts[at] = deal(cell).part
            losses[at] = row_losses(deal(cell), cell.recipe, runs.outcomes[at].weights, cell.seed)
    if not losses:
        raise InputError("Every run diverged, so there is no model to test. Lower learning_rate.")
    keys = runs.keys.loc[sorted(losses)]
    frames = {}
    for _, alike in keys.groupby(list(keys.columns.drop("seed")), sort=False):
        for at in alike.index:
            controls = [losses[other] for other in alike.index.drop(at)[:_MOST_CONTROLS]]
            frames[at] = exposure(runs.table, parts[at], losses[at], controls)
    found = keys.join(pd.concat(frames).droplevel(1)).reset_index(drop=True)
    return found.assign(measure=AUC, value=found["value"].clip(0, 1))


def small_against_large(exposures: pd.DataFrame) -> pd.DataFrame:
    """The small groups' AUC minus the others', by model and ε, paired by seed."""
    pooled = exposures[(exposures["scope"] == "pooled") & exposures["name"].isin([SMALL_ONES, LARGE_ONES])]
    return jointly(paired_with(pooled, "name", LARGE_ONES, "model"), ["measure", "model", "epsilon"])
