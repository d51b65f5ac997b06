"""Build tidy tables of metrics from counts and probabilities, and select measures from such tables."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.rows import Rows
from fbhelpers.data.table import EVERYONE, Table
from fbhelpers.errors import InputError, listing, one_of
from fbhelpers.metrics import probabilities
from fbhelpers.metrics.derived import rows_of, run_columns
from fbhelpers.metrics.intervals import Estimate, rate, ratio
from fbhelpers.metrics.measure import ConfusionCounts, Measure
from fbhelpers.metrics.measures import BY_LABEL, MEASURES, fitted_measures, measure
from fbhelpers.metrics.spellings import with_both_spellings


def probability_estimates(logits: np.ndarray, rows: Rows, hosts: np.ndarray) -> np.ndarray:
    """Run `probabilities.estimates` on all rows, on each group, and on the groups pooled with their `hosts`."""
    members = [np.ones(len(logits), bool), *(rows.groups == code for code in range(len(hosts)))]
    members += [hosts[rows.groups] == host for host in np.unique(hosts)]
    return probabilities.estimates(logits, rows.targets, members)


def _of_probabilities(estimated: np.ndarray, scope: str, table: Table, pooled: bool) -> dict[str, Estimate]:
    first_pooled = 1 + len(table.groups.names)
    if scope == "overall":
        selected = estimated[:, 0]
    elif pooled:
        selected = estimated[:, first_pooled:]
    else:
        selected = estimated[:, 1:first_pooled]
    by_measure = np.moveaxis(selected, (-2, -1), (0, 1))
    return {entry.name: Estimate(*fields) for entry, fields in zip(fitted_measures(table), by_measure, strict=True)}


def score_many(
    confusion: np.ndarray, table: Table, keys: pd.DataFrame, pooled: bool = False, estimated: np.ndarray | None = None
) -> pd.DataFrame:
    """Score a stack of confusion counts. Row `i` of `keys` is repeated beside the scores of `confusion[i]`.

    The counts are `pooled` if their groups are those of a report. `estimated`, a stack of `probability_estimates`, adds
    the measures of probabilities.
    """
    counts = ConfusionCounts(confusion if table.continuous else confusion.astype(np.int64), table.positive_code)
    has_groups = table.reports_groups if pooled else bool(table.group)
    usable = [entry for entry in MEASURES.values() if entry.suits(table) and (has_groups or not entry.needs_groups)]
    scopes = {"overall": (EVERYONE,), "class": table.classes.names}
    if table.continuous:
        del scopes["class"]
    if has_groups:
        scopes["group"] = (table.groups.pooled if pooled else table.groups).names
    labels: list[tuple[str, str, str]] = []
    fields = []
    for scope, names in scopes.items():
        estimates = {entry.name: entry.estimators[scope](counts) for entry in usable if scope in entry.estimators}
        if estimated is not None and scope != "class":
            estimates |= _of_probabilities(estimated, scope, table, pooled)
        labels += [(scope, name, metric) for name in names for metric in estimates]
        stacked = np.stack([np.stack(estimate) for estimate in estimates.values()], axis=-1)
        fields.append(stacked.reshape(len(Estimate._fields), len(confusion), -1))
    value, low, high, n = np.concatenate(fields, axis=-1).reshape(len(Estimate._fields), -1)
    run, label = np.divmod(np.arange(len(value)), len(labels))
    parts = [keys.iloc[run], pd.DataFrame(labels, columns=["scope", "name", "metric"]).iloc[label]]
    frame = pd.concat([part.reset_index(drop=True) for part in parts], axis=1)
    return frame.assign(value=value, low=low, high=high, n=n.astype(np.int64))


def score(confusion: np.ndarray, table: Table, estimated: np.ndarray | None = None) -> pd.DataFrame:
    """Score one set of confusion counts. The columns are scope, name, metric, value, low, high, n."""
    stacked = None if estimated is None else estimated[None]
    return score_many(confusion[None], table, pd.DataFrame(index=[0]), estimated=stacked)


def calibration_curve(bands: np.ndarray, classes: Sequence[str]) -> pd.DataFrame:
    """Turn the result of `probabilities.bands` into a table.

    The columns are name (the class), band and predicted, and the observed share as value, low, high and n.
    """
    rows, predicted, hits = bands.reshape(3, -1)
    label, band = np.divmod(np.arange(len(rows)), probabilities.BANDS)
    about = {"name": np.array(classes, object)[label], "band": band, "predicted": ratio(predicted, rows)}
    curve = pd.DataFrame(about | rate(hits, rows.astype(np.int64))._asdict())
    return curve[curve["n"] > 0].reset_index(drop=True)


def select(metrics: pd.DataFrame, scope: str, metric: str, name: str | None = None) -> pd.DataFrame:
    """Return the rows of a table of scores that hold one metric in one scope."""
    chosen = rows_of(metrics, scope, measure(metric).name)
    return chosen if name is None else chosen[chosen["name"] == name]


def as_list(names: Any) -> list[str]:
    return [names] if isinstance(names, str) or callable(names) else list(names)


def _values(grid: pd.DataFrame, wanted: Measure, scope: str | None) -> pd.DataFrame | None:
    scope = one_of(f"scope of {wanted.name},", scope or wanted.scopes[0], wanted.scopes)
    if wanted.derive is not None:
        found = wanted.derive(grid)
        return None if found is None or found.empty else found.reset_index()
    rows = rows_of(grid, scope, wanted.name)
    names = [] if scope == "overall" else ["name"]
    return rows[[*run_columns(grid), *names, "value", "n"]] if len(rows) else None


def per_run(grid: pd.DataFrame, measures: str | Iterable[str], scope: str | None = None) -> pd.DataFrame:
    """The values of some measures in each run of a grid: the run's columns, `measure` (its label), `value` and `n`.

    Args:
        grid: The result of `fb.sweep`.
        measures: One name or several, from `fb.available_measures()`.
        scope: "overall", or "class" or "group" for a row per class or group, with a column `name`. By default the
            first that the measure has.
    """
    if not isinstance(grid, pd.DataFrame) or "metric" not in grid or not run_columns(grid):
        raise InputError("Expected the table that fb.sweep returns, or runs.metrics with details=True.")
    frames = []
    for wanted in map(measure, as_list(measures)):
        values = _values(grid, wanted, scope)
        if values is None:
            lacks = "does not have the groups, or enough rows in them, for"
            if wanted.continuous != grid["metric"].eq("rmse").any():
                lacks = "is of another kind of target than"
            if wanted.own:
                lacks = "was not given, in measures,"
            raise InputError(f"This grid {lacks} {wanted.name}. It has {listing(available_measures(grid).index, 40)}.")
        values.insert(values.shape[1] - 2, "measure", wanted.label)
        frames.append(values)
    if len({"name" in frame for frame in frames}) != 1:
        raise InputError("Give at least one measure, and only overall measures or only those by class or group.")
    return with_both_spellings(pd.concat(frames, ignore_index=True))


def available_measures(grid: pd.DataFrame | None = None) -> pd.DataFrame:
    """The measures that `fb.summarise` takes, by name: label, scopes, which way is better, and meaning.

    Args:
        grid: The result of `fb.sweep`, to list only the measures that its data supports.
    """
    if grid is None:
        listed = list(MEASURES.values())
    else:
        listed = [entry for entry in BY_LABEL.values() if _values(grid, entry, None) is not None]
    rows = {entry.name: (entry.label, ", ".join(entry.scopes), entry.better, entry.meaning) for entry in listed}
    return pd.DataFrame(rows.values(), pd.Index(rows, name="name"), ["label", "scopes", "better", "meaning"])
