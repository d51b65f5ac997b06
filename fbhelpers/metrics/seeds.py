"""Means over seeds, and differences paired by seed."""

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from fbhelpers.data.table import TINY
from fbhelpers.errors import InputError, one_of, unknown
from fbhelpers.metrics.derived import has_enough_rows, run_columns
from fbhelpers.metrics.intervals import ALPHA, rate
from fbhelpers.metrics.measures import MEASURES, clip_difference_intervals, clip_intervals
from fbhelpers.metrics.scores import as_list, per_run
from fbhelpers.metrics.spellings import with_both_spellings
from fbhelpers.usercode.naming import label

Names = str | Iterable[str] | None
Alpha = float | np.ndarray  # one for all rows of the result, or one for each
_HELD_OUT_TO_REST = 0.2 / 0.8  # seeds share rows, so more of them help less (Nadeau and Bengio, 2003)
_WITH_UNITS = [entry.label for entry in MEASURES.values() if entry.has_unit]
_ROUNDING = 1e-12  # a difference below this is no difference, however steady it is across seeds


def over_seeds(frame: pd.DataFrame, by: list[str], alpha: Alpha = ALPHA) -> pd.DataFrame:
    """The mean `value` for each combination of `by`, with an interval over `seeds` seeds, in first-seen order.

    Rows that share a seed are not independent, so they are averaged first. One seed gives no interval. It is Student's,
    unless a column `n` says that the values are scores on so many held-out rows of one table. It is then widened by a
    rule of thumb, or by the `row_variance` that all seeds share, where such a column gives it.
    """
    counted = "n" in frame
    per_seed = frame.groupby([*by, "seed"], sort=False)[["value", "n"] if counted else ["value"]].mean()
    grouped = per_seed.groupby(by, sort=False)
    value = grouped["value"].mean()
    seeds = grouped["value"].count()
    spread = stdtrit(seeds.where(seeds > 1) - 1, 1 - alpha / 2) * grouped["value"].std()
    margin = spread / np.sqrt(seeds)
    if counted:
        rows = grouped["n"].max()
        error = _row_error(value, rows.where(rows > 0))
        if "measure" in by:  # the standard error of an RMSE, if errors are normal, scales with the target's unit
            has_unit = value.index.get_level_values("measure").isin(_WITH_UNITS)
            error = error.mask(has_unit, value.abs() / np.sqrt(2 * rows.where(rows > 0)))
        least = ndtri(1 - alpha / 2) * error
        margin = (spread * np.sqrt(1 / seeds + _HELD_OUT_TO_REST)).clip(lower=least)
    if "row_variance" in frame:
        of_rows = ndtri(1 - alpha / 2) * np.sqrt(frame.groupby(by, sort=False)["row_variance"].mean())
        margin = np.hypot(spread / np.sqrt(seeds), of_rows).fillna(margin)
    summary = pd.DataFrame({"value": value, "low": value - margin, "high": value + margin, "seeds": seeds})
    return (summary.assign(n=rows.round().astype(int)) if counted else summary).reset_index()


def _row_error(value: pd.Series, rows: pd.Series) -> pd.Series:
    """The least standard error of a rate on these rows, or of a difference in rates, however well the seeds agree.

    A difference of d takes a share d of rows on which the models disagree. Two more such rows keep it above zero.
    """
    share = value.abs().clip(upper=1)
    return np.sqrt((share * (1 - share) + 2 / rows) / rows)


def pooled_curves(curves: pd.DataFrame) -> pd.DataFrame:
    """Calibration curves by `line` and band, pooled over seeds. Those share rows, so intervals go by one seed's."""
    sums = curves.assign(predicted=curves["predicted"] * curves["n"], hits=curves["value"] * curves["n"], seeds=1)
    sums = sums.groupby(["line", "band"], sort=False)[["predicted", "hits", "n", "seeds"]].sum()
    each = rate((sums["hits"].round() / sums["seeds"]).to_numpy(), (sums["n"] / sums["seeds"]).to_numpy())
    pooled = sums.assign(predicted=sums["predicted"] / sums["n"], **each._asdict()).reset_index()
    return pooled[pooled["n"] >= TINY]


def paired_with(frame: pd.DataFrame, axis: str, reference: object, *also_same: str) -> pd.DataFrame:
    """Each value minus the one where `axis` is the reference, and scenario, ε, seed and measure are the same."""
    keys = dict.fromkeys(("scenario", "epsilon", "seed", "measure", *also_same))
    same = [name for name in keys if name != axis and name in frame]
    is_reference = frame[axis] == reference
    references = frame[is_reference].filter([*same, "value", "n"])
    paired = frame[~is_reference].merge(references, on=same, suffixes=("", "_0"))
    if "n" in paired:  # where the two are scored on different rows, the fewer limit what is known
        paired["n"] = np.minimum(paired["n"], paired.pop("n_0"))
    return paired.assign(value=paired["value"] - paired.pop("value_0"))


def jointly(paired: pd.DataFrame, by: list[str], alpha: float = ALPHA) -> pd.DataFrame:
    """Mean differences, with intervals that hold for all of them together (Bonferroni).

    `side` is 1 where the interval lies wholly above zero, −1 where below, and 0 where it includes zero.
    """
    return with_sides(over_seeds(paired, by, alpha / max(len(paired[by].drop_duplicates()), 1)))


def with_sides(rows: pd.DataFrame) -> pd.DataFrame:
    """Differences, cut to what is possible, with the `side` of zero on which each interval lies."""
    if "measure" in rows:
        rows = clip_difference_intervals(rows)
    return rows.assign(side=(rows["low"] > _ROUNDING).astype(int) - (rows["high"] < -_ROUNDING))


def _chosen(frame: pd.DataFrame, measures: Names, by: Names, scope: str | None) -> pd.DataFrame:
    """A row per run and measure, from any of the tables that `summarise` takes."""
    if not isinstance(frame, pd.DataFrame) or "seed" not in frame:
        raise InputError("Expected a table with a column seed, such as fb.sweep returns, or runs.metrics.")
    if "metric" in frame:
        return per_run(frame, measures or ("rmse" if frame["metric"].eq("rmse").any() else "accuracy"), scope)
    if measures is None:
        one_of("column", "value", frame.columns)
        return frame
    if "measure" not in frame:
        columns = [one_of("measure", name, frame.select_dtypes("number").columns) for name in as_list(measures)]
        keys = ["epsilon", *frame.attrs.get("keys", ()), *as_list(by or ())]
        others = [name for name in frame.select_dtypes("float") if name not in keys]
        frame = frame.melt(list(frame.columns.difference([*others, *columns], sort=False)), columns, "measure")
        return frame.replace({"measure": {name: one.label for name, one in MEASURES.items()}})
    labels = [MEASURES[name].label if name in MEASURES else label(name) for name in as_list(measures)]
    return pd.concat(frame[frame["measure"] == one_of("measure", one, frame["measure"].unique())] for one in labels)


def _grouping(rows: pd.DataFrame, by: Names) -> list[str]:
    own = [name for name in run_columns(rows) if name not in ("seed", "guarantee", "no_effect")]
    wanted = own if by is None else [one_of("column to go by,", name, rows.columns) for name in as_list(by)]
    return list(dict.fromkeys([*(name for name in ("measure", "name") if name in rows), *wanted]))


def _marked(summary: pd.DataFrame, rows: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """A mean is marked void if any run in it is, and `no_effect` if the rule had none in any run in it."""
    marks = {
        "guarantee": lambda own: "void" if "void" in set(own) else max(own),
        "no_effect": lambda own: own.eq(True).any(),
    }
    for name, mark in marks.items():
        if name in rows and name not in by:
            summary = summary.join(rows.groupby(by, sort=False)[name].agg(mark), on=by)
    return with_both_spellings(summary)


def _is_nothing(grid: object, measures: Names) -> bool:
    return isinstance(grid, pd.DataFrame) and (grid.empty or (isinstance(measures, list) and not measures))


def _empty_summary(by: Names, *more: str) -> pd.DataFrame:
    keys = dict.fromkeys(["measure", "name", *as_list(by or ()), *more], object)
    types = keys | dict.fromkeys(["value", "low", "high", "seeds", "n"], float)
    return pd.DataFrame(columns=list(types)).astype(types)


def summarise(
    grid: pd.DataFrame, measures: Names = None, by: Names = None, scope: str | None = None, deviation: bool = False
) -> pd.DataFrame:
    """Means over seeds, with a 95% interval: `measure`, the columns in `by`, value, low, high, seeds and n.

    Seeds split the same rows, so Student's interval is widened to hold for new ones, and is never narrower than the
    `n` rows of one seed allow. No rows, or no measures, give a summary without rows. `measure` holds labels, such as
    "equal opportunity gap", and can be filtered by those or by names.

    >>> fb.summarise(grid, "accuracy", by=["scenario", "epsilon"])
    >>> fb.summarise(grid, "recall", by="epsilon", scope="class")

    Args:
        grid: The result of `fb.sweep` or `fb.per_run`, or a table with a column for each measure, like `runs.history`.
        measures: One name or several, from `fb.available_measures()`; accuracy or RMSE by default.
        by: The columns to keep apart; by default all but `seed`. What is left out is averaged within each seed first.
        scope: "overall", or "class" or "group" for a row per class or group, which the column `name` then holds.
        deviation: Add the standard deviation over seeds as `sd`, which `fb.latex` then shows in place of the interval.
    """
    if _is_nothing(grid, measures):
        return _empty_summary(by)
    rows = _chosen(grid, measures, by, scope)
    columns = _grouping(rows, by)
    if not columns:
        raise InputError("Give at least one column to go by.")
    summary = over_seeds(rows, columns)
    if deviation:
        by_seed = rows.groupby([*columns, "seed"], sort=False)["value"].mean()
        summary = summary.join(by_seed.groupby(columns, sort=False).std().rename("sd"), on=columns)
    return _marked(clip_intervals(summary) if "measure" in summary else summary, rows, columns)


def differences(
    grid: pd.DataFrame,
    measures: Names = None,
    *,
    of: str,
    against: object,
    by: Names = None,
    scope: str | None = None,
    joint: bool = True,
) -> pd.DataFrame:
    """How each value of the column `of` differs from the value `against`, in runs that are otherwise the same.

    >>> fb.differences(grid, "accuracy", of="scenario", against="iid", by="epsilon")

    Runs at one seed share their test rows, so this is sharper than comparing two means. The result is like that of
    `fb.summarise`, whose other arguments it takes, but its 95% intervals hold for all its rows together (Bonferroni).
    `side` is 1 or −1 where an interval lies wholly above or below zero, and else 0. No DP is `float("inf")`.
    With `joint=False`, each interval holds by itself.
    """
    if _is_nothing(grid, measures):
        return _empty_summary(by, of).assign(side=0)
    rows = _chosen(grid, measures, by, scope)
    if against not in set(rows[one_of("column", of, rows.columns)]):
        raise unknown(f"value of {of},", against, map(str, rows[of].unique()))
    paired = paired_with(rows, of, against, *_grouping(rows, None))
    if paired.empty and rows[of].nunique() > 1:
        raise InputError(f"No two runs differ in {of} alone. Drop the columns that go with it.")
    columns = list(dict.fromkeys([*_grouping(rows, by), of]))
    if "guarantee" in rows and "void" in set(rows.loc[rows[of] == against, "guarantee"]):
        paired["guarantee"] = paired["guarantee"].where(paired["guarantee"] == "none", "void")
    changes = jointly(paired, columns) if joint else with_sides(over_seeds(paired, columns))
    return _marked(changes, paired, columns)


def with_enough_rows(summary: pd.DataFrame) -> pd.DataFrame:
    """Keep the classes or groups of a summary that have enough test rows to be compared.

    That is 30 rows. If under two have so many, five will do. The measure `group_recall_gap` compares the same groups.
    """
    sizes = summary.groupby("name")["n"].max()
    return summary[summary["name"].isin(sizes.index[has_enough_rows(sizes)])]
