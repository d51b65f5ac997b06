"""`fb.describe`, `fb.estimate`, `fb.survival` and `fb.validate`: an analysis of a table that one process holds.

It asks the questions of a study across sites, and adds as much noise as the table's clients would together.
"""

import math
import os
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.release import check_declared
from fbhelpers.analyses.release.site import Sampler, Site, answered, simulated_noise, site_step
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.analysis import Analysis, Findings
from fbhelpers.analyses.statistics.asking import SMALLEST_CELL
from fbhelpers.analyses.statistics.describe import Describe
from fbhelpers.analyses.statistics.estimate import Estimate
from fbhelpers.analyses.statistics.survival import Survival
from fbhelpers.analyses.statistics.validate import Validate
from fbhelpers.data.labels import TINY, label_text
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Table
from fbhelpers.errors import DataWarning, InputError, brief, whole
from fbhelpers.privacy.accounting import check_delta, check_epsilon
from fbhelpers.privacy.discrete import add_discrete_gaussian
from fbhelpers.provenance import record
from fbhelpers.streams import stream
from fbhelpers.training.predictor import Predictor
from fbhelpers.training.sharing import honest_clients

_SEEDED = "The noise was simulated from a seed, so ε is void: this shows what the budget would give, and no more."


def _without_rare_levels(table: Table, schema: Schema) -> Schema:
    """Unlist the guessed levels of fewer than five people, since such a label can name one of them."""
    columns = dict(schema.columns)
    for name, variable in schema.columns.items():
        if variable.is_category and schema.roles.get(name, "group") == "group":
            people = pd.Series(table.people).groupby(table.frame[name].array, observed=True).nunique()
            rare = set(map(label_text, people.index[people < TINY]))
            columns[name] = variable.but(levels=[level for level in variable.levels if level not in rare])
    return schema.but(columns=columns)


def _study(table: Table, epsilon: float | None, delta: float, honest: int | None, is_trial: bool) -> Study:
    if not isinstance(table, Table) or table.image:
        raise InputError(f"Expected a table of columns from fb.load, but got {brief(table)}.")
    epsilon = check_epsilon(epsilon)
    if epsilon is not None and not is_trial:
        check_declared(table)
    schema = table.full_schema.but(positive=table.positive) if table.full_schema.classes else table.full_schema
    schema = schema.only([name for name in schema.variables if name in table.frame])
    if not table.declared:
        schema = _without_rare_levels(table, schema)
    clients = max(len(schema.variables[schema.client].labels), 1) if schema.client else 1
    trusted = honest_clients(None if honest is None else whole("honest", honest, 1), clients)
    return Study(schema, epsilon or math.inf, check_delta(delta), clients, trusted)


def _analysed(
    kind: type[Analysis],
    arguments: Mapping[str, Any],
    table: Table,
    epsilon: float | None,
    *,
    delta: float = 1e-5,
    honest: int | None = None,
    share: float | None = None,
    smallest_cell: int = SMALLEST_CELL,
    seed: int | None = None,
    details: bool = False,
) -> Any:
    name = kind.__name__.lower()
    analysis = kind.of(
        {"kind": name, "share": share, "smallest_cell": smallest_cell, **arguments}, f"The call of fb.{name}"
    )
    study = replace(_study(table, epsilon, delta, honest, seed is not None), budget_share=analysis.share or 1)
    steps = analysis.run(study)
    analysis.check_rows(study.schema, table.frame)
    draw: Sampler = add_discrete_gaussian
    if seed is not None:
        draw = simulated_noise(stream(whole("seed", seed, 0), name))

    def noise_of_all(exact: np.ndarray, deviation: float) -> np.ndarray:
        return draw(exact, deviation * study.clients**0.5)

    shown = {name: value for name, value in arguments.items() if value and name != "model"}
    record(name, table, [shown | {"epsilon": epsilon, "share": share, "seed": seed}])
    site = Site(study, OwnRows.of(table.frame, table.people), noise_of_all)
    found: Findings = answered(steps, partial(site_step, site))
    if seed is not None and not study.is_exact:
        found = replace(found, methods=f"{found.methods} {_SEEDED}")
    for caution in found.cautions:
        warnings.warn(caution, DataWarning, stacklevel=3)
    found.table.attrs.update(summary=found.summary, methods=found.methods, cautions=found.cautions)
    return found if details else found.table


def describe(
    table: Table, epsilon: float | None, by: str | None = None, columns: Sequence[str] = (), **options: Any
) -> pd.DataFrame | Findings:
    """A paper's Table 1, as rows of `column`, `level`, `by`, `statistic`, `value`, `low` and `high`.

    A category has a `count` and a `share` for each level, and a number its `count`, `mean`, `sd`, `q1`, `median` and
    `q3`. Both count their `missing` values. The 95% intervals are for the noise, and not for sampling.

    Args:
        table: From `fb.load`. With an ε, its schema must have been declared.
        epsilon: The budget for the whole result, which every call spends again. None gives exact results without DP,
            in which whatever rests on under three people, or under `smallest_cell`, is NaN.
        by: A category or the client column. The rows of all its groups together have "overall" here.
        columns: Those to describe; by default all.
        **options: `delta` and `honest`, as for `fb.release`. Calls whose `share`s add up to 1 spend ε once
            between them. `details=True` returns an `fb.Findings`. A `seed` simulates the noise, to try a budget on
            example data: the result is repeatable, and its ε is void.
    """
    return _analysed(Describe, {"by": by, "columns": columns}, table, epsilon, **options)


def estimate(
    table: Table,
    formula: str,
    family: str = "logistic",
    *,
    epsilon: float | None,
    reference: Mapping[str, object] | None = None,
    adjust_for_site: bool = False,
    duration: str | None = None,
    horizon: float | None = None,
    **options: Any,
) -> pd.DataFrame | Findings:
    """A regression's coefficients by term, with robust 95% intervals that allow for sampling and for the noise.

    `estimate`, `low` and `high` are on the link's scale, in the column's own units, and `ratio`, `ratio_low` and
    `ratio_high` are their exponentials. Where the rows do not tell, the estimate is NaN and the bounds are infinite.
    `rows` were used, and `left_out` lacked a value.

    Args:
        table, epsilon, **options: As for `fb.describe`.
        formula: Column names with `+`, `:` and `*`, as in "died ~ aspirin * sex + `blood pressure`".
        family: "logistic", "linear", "poisson", or "hazards", for which the outcome is the event.
        reference: {column: level} for the categories whose first level is not the one to compare with.
        adjust_for_site: Whether each client gets an intercept of its own. These are not reported.
        duration, horizon: For hazards, the column of times, and optionally the time at which follow-up is cut off.
    """
    if not isinstance(reference, Mapping | None):
        raise InputError('reference must be {column: level}, such as {"aspirin": "N"}.')
    levels = {name: label_text(level) for name, level in (reference or {}).items()}
    arguments = {"formula": formula, "family": family, "reference": levels, "adjust_for_site": adjust_for_site}
    return _analysed(Estimate, arguments | {"duration": duration, "horizon": horizon}, table, epsilon, **options)


def survival(
    table: Table,
    duration: str,
    event: str,
    by: str | None = None,
    *,
    epsilon: float | None,
    horizon: float | None = None,
    **options: Any,
) -> pd.DataFrame | Findings:
    """Kaplan–Meier curves at up to 60 round times, as rows of `by`, `time`, `value`, `low`, `high` and `at_risk`.

    `at_risk` counts the rows that are followed beyond that time. A curve ends where they are lost in the noise.

    Args:
        table, by, epsilon, **options: As for `fb.describe`.
        duration, event: The columns of the time, and of whether it ended in the event.
        horizon: The last time that is wanted.
    """
    arguments = {"duration": duration, "event": event, "by": by, "horizon": horizon}
    return _analysed(Survival, arguments, table, epsilon, **options)


def validate(
    table: Table,
    model_or_column: Predictor | str | os.PathLike[str],
    epsilon: float | None,
    outcome: str | None = None,
    **options: Any,
) -> pd.DataFrame | Findings:
    """How well risks predict an outcome, as rows of `client`, `metric`, `value`, `low` and `high`.

    The metrics are `auc`, `observed_expected` and `calibration_slope`. The client "overall" has all rows together.
    With `details=True`, there are also the points of a `calibration` plot, and the sites' `heterogeneity`.

    Args:
        table, epsilon, **options: As for `fb.describe`.
        model_or_column: An `fb.Predictor`, the path of its file, or a column of predicted risks from 0 to 1.
        outcome: The column that the risks are of; by default the model's target, or for a column the table's.
    """
    risks = model_or_column
    if isinstance(risks, os.PathLike) or (
        isinstance(risks, str) and risks.endswith(".json") and risks not in table.frame
    ):
        risks = Predictor.load(risks)
    arguments = {"model": risks.to_json(outside_epsilon=True)} if isinstance(risks, Predictor) else {"score": risks}
    return _analysed(Validate, arguments | {"outcome": outcome}, table, epsilon, **options)
