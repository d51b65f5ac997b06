"""`fb.sweep`: train a grid of runs in parallel, and store each as it finishes."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from fbhelpers.data.scenarios import THESIS_SCENARIOS
from fbhelpers.data.table import Table
from fbhelpers.experiments.grid import THESIS_EPSILONS, FederationCache, RunSpec, check_specs
from fbhelpers.experiments.runs import Runs
from fbhelpers.experiments.stored import run_stored
from fbhelpers.experiments.variants import Variants, grid_variants, variant_specs
from fbhelpers.experiments.workers import Workers
from fbhelpers.metrics.measures import check_suits, overall_measures
from fbhelpers.provenance import record, scenario_settings
from fbhelpers.training.evaluation import final_scores
from fbhelpers.training.fusion.catalogue import Rule
from fbhelpers.training.outcome import Outcome
from fbhelpers.training.run import why_void
from fbhelpers.training.simulation import engine_for, reproducible, trust


def _train(dealer: FederationCache, spec: RunSpec) -> Outcome:
    with reproducible(spec.recipe):
        return dealer.training(spec).run()


def _completed(dealer: FederationCache, spec: RunSpec, outcome: Outcome) -> Outcome:
    """Complete a stored entry that lacks `noise` and the final scores, which follow from its recipe and weights."""
    if outcome.noise:
        return outcome
    federation = dealer(spec)
    engine = engine_for(spec.recipe, federation, spec.seed)
    scores = final_scores(federation, engine, outcome.weights, outcome.offsets)
    return replace(outcome, **trust(federation, spec.recipe, spec.epsilon), **scores)


def _settings(spec: RunSpec, table: Table) -> dict[str, Any]:
    settings = {name: value for name, value in vars(spec).items() if name != "rule_name"}
    return settings | scenario_settings(spec.scenario, table)


def _reason_for_void(spec: RunSpec) -> str:
    if spec.resample:
        return "Resampling makes ε void: one person can move several rows. undersample=True keeps it."
    return why_void(spec.recipe)


def run_specs(table: Table, specs: list[RunSpec], workers: Workers, progress: bool = True) -> Runs:
    """Read the runs that are stored, and train the rest."""
    record("sweep", table, (_settings(spec, table) for spec in specs))
    # Runs on the same federation are put next to each other, so that a worker builds it once.
    order = sorted(range(len(specs)), key=lambda index: specs[index].federation_key(table))
    tasks = [(specs[index].key(table), specs[index]) for index in order]
    outcomes = run_stored(
        partial(_train, FederationCache(table)),
        Outcome,
        tasks,
        workers=workers,
        progress="runs trained" if progress else None,
        check=partial(check_specs, table),
    )
    dealer = FederationCache(table)
    outcomes = [_completed(dealer, spec, outcome) for (_, spec), outcome in zip(tasks, outcomes, strict=True)]
    return Runs(table, specs, [outcomes[index] for index in np.argsort(order)])


def sweep(
    table: Table,
    scenarios: Iterable[Any] = THESIS_SCENARIOS,
    epsilons: Iterable[float | None] = THESIS_EPSILONS,
    seeds: Iterable[int] = (0,),
    *,
    fusions: Iterable[Rule] | None = None,
    grid: Mapping[str, Iterable[Any]] | None = None,
    variants: Variants | None = None,
    measures: Iterable[Any] | None = None,
    details: bool = False,
    jobs: int | None = None,
    scheduler: Any = None,
    trusted_network: bool = False,
    progress: bool = True,
    **keywords: Any,
) -> Any:
    """Train every combination of scenario, ε and seed, and return each run's `metrics`, in grid order.

    A run's seed decides both its federation and its training. Finished runs are stored in `FBHELPERS_CACHE`, and
    are never trained twice. If any ε is void, or protects people or clients, a column `guarantee` says so.

    Args:
        table: From `fb.load`.
        scenarios: Partitions of the rows: "iid", "non-iid-P" for a percentage P, "normal", "dirichlet", "quantity",
            "feature-noise", "feature-cluster" or "natural". Options stand in the name: "dirichlet(alpha=0.1)".
            Your own function can be one, as for `fb.federate`.
        epsilons: Budgets; None is no DP, and appears as ∞ in the result's `epsilon` column.
        seeds: Whole numbers.
        fusions: Fusion rules, as a further dimension after the scenario. The result then has a column `fusion`.
        grid: Further dimensions, as {setting: values}, with a column for each: {"learning_rate": [0.05, 0.2]}. A
            setting is anything that `keywords` can be, or an option of the rules, as "fusion.mu". `runs.best` chooses
            among them by the validation rows.
        variants: Further dimensions, as {column: {name: keywords}}. The grid runs once for each name, with its
            keywords in place of those given here: {"step": {"short": {}, "long": {"learning_rate": 0.2}}}.
        measures: Your own, each a function from `fb.Predictions` to a number, or an import path to one. They are added
            to the result. Stored runs are scored without training them again.
        details: Return an `fb.Runs`, which has the metrics as `.metrics`, beside learning curves and ledgers. It marks
            a void ε and a run that diverged in its tables, and gives no warning of them.
        jobs: Worker processes; one per core by default. The number changes no result.
        scheduler: A Dask client, or a scheduler's address, to train on in place of this machine. Workers see the data.
        trusted_network: Allow a cluster on other machines without TLS. The table then crosses the network unencrypted.
        progress: Whether to show progress on standard error.
        **keywords: `recipe`, `clients`, `delta`, `resample` (a method of `fb.resample`), any field of `Recipe`, and
            any scenario option. `clients` and `batch_size` can be "auto", as for `fb.federate` and `fb.train`.
    """
    axes = {"scenarios": scenarios, "epsilons": epsilons, "seeds": seeds, "fusions": fusions}
    for name, axis in axes.items():
        keywords[name] = list(axis) if isinstance(axis, Iterator) else axis  # each variant reads it again
    grid_dimensions = grid_variants(grid, keywords)
    specs, labels = variant_specs(table, variants or {}, grid_dimensions, keywords)
    user_measures = overall_measures(measures)
    for wanted in user_measures:
        check_suits(wanted, table)
    if fusions is not None:
        labels = {"fusion": [spec.rule for spec in specs], **labels}
    runs = run_specs(table, specs, Workers(jobs, scheduler, trusted_network), progress)
    runs = replace(runs, labels=labels, settings=tuple(grid_dimensions), measures=user_measures)
    if details:
        return runs
    if len(runs.diverged):
        listed = runs.diverged.to_string(index=False)
        warnings.warn(f"These runs diverged, and have no scores. Lower learning_rate.\n{listed}", stacklevel=2)
    if "void" in runs.guarantees:
        warnings.warn(_reason_for_void(specs[runs.guarantees.index("void")]), stacklevel=2)
    for note in runs.cautions:
        warnings.warn(note, stacklevel=2)
    return runs.metrics
