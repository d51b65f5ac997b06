"""From a frame of typed columns to a `Table`: checking the roles, and choosing the inputs."""

from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from fbhelpers.data import screening
from fbhelpers.data.account import Account
from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.assembly import Origins
from fbhelpers.data.table import MAX_LEVELS, TINY, Column, Labels, Table, label_text
from fbhelpers.errors import InputError, counted, listing, unknown
from fbhelpers.streams import stream

_MANY = 20  # more distinct values than this need rows to back them
_SPELLINGS = {"true": ("true", "yes", "1", "y", "on"), "false": ("false", "no", "0", "n", "off")}


def _complete_rows(frame: pd.DataFrame, options: Options, origins: Origins, account: Account) -> pd.DataFrame:
    keep = np.ones(len(frame), bool)
    for role in ("target", "client"):
        if (name := getattr(options, role)) is not None:
            lacking = frame[name].isna().to_numpy() & keep
            for source, unit, lines in origins.of(lacking):
                account.drop_rows(source, f"no value for the {role}, {name!r}", lines, unit)
            keep &= ~lacking
            if not keep.any():
                raise InputError(f"The {role} column {name!r} is empty in every row.")
    if keep.all():
        return frame
    frame = frame[keep]
    for name, values in frame.items():
        if isinstance(values.dtype, pd.CategoricalDtype):
            frame[name] = values.cat.remove_unused_categories()
        elif name in options.roles and dtypes.is_float_dtype(values) and (values % 1 == 0).all():
            frame[name] = values.astype("int64")
    return frame


def _check_target(values: pd.Series, account: Account) -> None:
    name = values.name
    distinct = values.nunique()
    if distinct < 2:
        raise InputError(
            f"The target {name!r} has only one class, {label_text(values.iloc[0])!r}, so there is nothing to predict. "
            "Check that it is the right column, and that the data is not already filtered by it."
        )
    if isinstance(values.dtype, pd.CategoricalDtype) or dtypes.is_bool_dtype(values):
        return
    fractional = not dtypes.is_integer_dtype(values) and distinct > min(_MANY, len(values) / 3)
    if fractional or distinct > max(_MANY, min(len(values) / 10, LIMITS["classes"])):
        raise InputError(
            f"The target {name!r} looks continuous: it has {distinct:,} different values in {len(values):,} rows, and "
            "only classes can be predicted. Put it into bands first, or, if these are classes, set types to "
            f"{{{name!r}: 'category'}}."
        )
    if distinct > _MANY:
        account.warnings.append(
            f"The target {name!r} holds {distinct} different numbers, and each is taken as a class. If it is a "
            "quantity, put it into bands first."
        )


def _check_labels(frame: pd.DataFrame, columns: list[str], what: str) -> None:
    """Labels appear in reports, so they must not be one to a row."""
    count = frame.groupby(columns, observed=True, dropna=False).ngroups
    check_limit(what, count, listing(columns))
    if count > _MANY and count * TINY > len(frame):
        raise InputError(
            f"{listing(columns)} makes {count:,} {what} of {len(frame):,} rows, which is too few rows for each. Check "
            "that it is the right column, or merge its values into fewer."
        )


def _find_class(wanted: object, classes: Labels) -> str:
    if (text := label_text(wanted)) in classes.names:
        return text
    spellings = _SPELLINGS.get(fold(text), (fold(text),))  # YAML turns yes into true
    if len(matches := [name for name in classes.names if fold(name) in spellings]) != 1:
        raise unknown("positive class", text, classes.names)
    return matches[0]


def _inputs(frame: pd.DataFrame, options: Options, account: Account) -> tuple[pd.DataFrame, tuple[Column, ...]]:
    """The frame without its useless columns, and the inputs."""
    kept = {}
    inputs = []
    for name, values in frame.items():
        role = options.roles.get(name)
        vouched = name in options.types or name in options.bounds
        reason = None if vouched or role not in (None, "group") else screening.reason_to_drop(values)
        if reason and role is None:
            account.dropped_columns[name] = reason
            if reason == "an identifier" and (repeats := int(values.dropna().duplicated().sum())):
                account.warnings.append(
                    f"The identifier {name!r} repeats in {counted(repeats, 'row')}. If it names a person: ε protects "
                    "one row, not all of a person's rows, and a person can be in both the training and the test rows."
                )
            continue
        if role in (None, "group") and not reason and name not in options.drop:
            if not vouched and screening.is_code(values):
                values = values.astype("category")
                account.remark(name, "codes, going by the name")
            inputs.append(column := Column.of(values, options.bounds.get(name)))
            if column.kind == "category" and values.nunique(dropna=False) > MAX_LEVELS:
                account.remark(name, f"the {MAX_LEVELS - 1} commonest levels get an input each, and the rest share one")
        kept[name] = values
    for name in options.bounds:
        if not any(column.name == name and column.bounds for column in inputs):
            raise InputError(f"bounds names {name!r}, which is not an input that holds numbers.")
    if not inputs:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in account.dropped_columns.items())
        raise InputError(f"No column is left to predict {options.target!r} from. {reasons}".strip())
    return pd.DataFrame(kept, copy=False), tuple(inputs)


def _warn_of_weaknesses(table: Table) -> None:
    warnings = table.account.warnings
    for noun, labels in (("class", table.classes), ("group", table.groups)):
        tiny = [name for name, count in zip(labels.names, labels.counts, strict=True) if count < TINY]
        if tiny and len(labels.names) > 1:
            warnings.append(
                f"Under {TINY} rows are in the {noun} {listing(tiny)}: too few to split well. The rows are kept, "
                + (
                    "but reports show no figures for such a group."
                    if noun == "group"
                    else "but scores for such a class say little."
                )
            )
    for column in table.inputs if table.image is None else ():
        if (accuracy := screening.accuracy_alone(table.frame[column.name], table.classes.codes)) is not None:
            warnings.append(
                f"Column {column.name!r} alone predicts the target in {accuracy:.0%} of rows. If it is not known "
                "before the outcome, it gives the answer away: leave it out with drop."
            )


def prepare(name: str, frame: pd.DataFrame, options: Options, origins: Origins, account: Account) -> Table:
    frame = _complete_rows(frame, options, origins, account)
    target = str(options.target)
    _check_target(frame[target], account)
    for what, columns in (("classes", [target]), ("groups", options.group), ("clients", [options.client])):
        if names := [column for column in columns if column is not None]:
            _check_labels(frame, names, what)
    if options.time and (
        isinstance(frame[options.time].dtype, pd.CategoricalDtype) or frame[options.time].isna().all()
    ):
        raise InputError(
            f"The time column {options.time!r} holds neither dates nor numbers. Write dates as 2024-01-31."
        )
    if options.group and len(frame[list(options.group)].drop_duplicates()) == 1:
        account.warnings.append(f"All rows have the same {listing(options.group)}, so there are no groups to compare.")
        options = replace(options, group=())
    frame, inputs = _inputs(frame, options, account)
    return Table(name, frame, inputs, target, options.group, options.client, options.time, account=account)


def finish(table: Table, options: Options) -> Table:
    """The last checks, which hold for a table from any source."""
    if options.sample is not None and options.sample < len(table):
        table.account.warnings.append(f"Only a random sample of {options.sample:,} of the {len(table):,} rows is used.")
        rows = np.sort(stream(0, "sample").choice(len(table), options.sample, replace=False))
        table = replace(table, frame=table.frame.iloc[rows])
        _check_target(table.frame[table.target], Account())
    check_limit("inputs", table.n_features, table.name)
    check_limit("rows × inputs", len(table) * table.n_features, table.name)
    if options.positive is not None:
        table = replace(table, named_positive=_find_class(options.positive, table.classes))
    _warn_of_weaknesses(table)
    return table
