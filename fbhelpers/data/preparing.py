"""Build a `Table` from typed columns: choose the inputs, and warn of what may mislead."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data import screening
from fbhelpers.data.account import Account
from fbhelpers.data.column_warnings import MAX_CODES, warn_about_column
from fbhelpers.data.disagreements import disagreements
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.limits import check_limit
from fbhelpers.data.options import SPELLINGS, Options, fold
from fbhelpers.data.reading.assembly import Origins
from fbhelpers.data.roles import Columns, check_target, checked_roles, complete_rows
from fbhelpers.data.table import MAX_LEVELS, TINY, Column, RowLabels, Table, label_text
from fbhelpers.data.threads import by_column
from fbhelpers.errors import InputError, counted, listing, unknown
from fbhelpers.streams import stream


def _find_class(wanted: object, classes: RowLabels) -> str:
    text = label_text(wanted)
    if text in classes.names:
        return text
    spellings = SPELLINGS.get(fold(text), (fold(text),))  # YAML turns yes into true
    matches = [name for name in classes.names if fold(name) in spellings]
    if len(matches) != 1:
        raise unknown("positive class", text, classes.names)
    return matches[0]


def _leave_out(name: str, distinct: Distinct, reason: str, options: Options, account: Account) -> None:
    account.dropped_columns.setdefault(name, reason)
    repeats = distinct.filled - len(distinct)
    if reason == screening.IDENTIFIER and options.person is None and repeats:
        account.warn(
            f"The identifier {name!r} repeats in {counted(repeats, 'row')}, and is left out. ε protects one row, not "
            f"all of a person's rows. If it names a person, set person to {name!r}. Their rows are then protected "
            "together, and cannot be in both the training and the test rows."
        )


def _is_declared(name: str, options: Options) -> bool:
    """Return whether the user has given this column a type or bounds, which overrides any guess about it."""
    return name in options.types or name in options.bounds


def _as_input(name: str, distinct: Distinct, options: Options, account: Account) -> Distinct:
    """Turn a column of whole numbers into a category if they are codes, whose size means nothing."""
    are_groups = name in options.group and distinct.is_whole and len(distinct) <= MAX_CODES and not distinct.is_flag
    if not _is_declared(name, options) and (are_groups or screening.is_code(name, distinct)):
        account.remark(name, "codes, since they name groups" if are_groups else "codes, going by the name")
        distinct = Distinct.of(distinct.column.astype("category"))
    if distinct.is_category and len(distinct) + distinct.has_missing > MAX_LEVELS:
        account.remark(name, f"the {MAX_LEVELS - 1} commonest levels get an input each, and the rest share one")
    return distinct


def _inputs(
    columns: Mapping[str, Distinct], options: Options, account: Account
) -> tuple[dict[str, pd.Series], tuple[Column, ...]]:
    """Return the columns that the table keeps, and a description of those that are inputs."""
    kept = {}
    inputs = []
    for name, distinct in columns.items():
        role = options.roles.get(name)
        may_be_input = role in (None, "group")
        reason = None
        if may_be_input and not _is_declared(name, options):
            reason = screening.reason_to_drop(name, distinct)
        if reason and role is None:
            _leave_out(name, distinct, reason, options, account)
            continue
        if may_be_input and not reason and name not in options.drop:
            distinct = _as_input(name, distinct, options, account)
            inputs.append(Column.described(name, distinct, options.bounds.get(name)))
        kept[name] = distinct.column
    for name in options.bounds:
        if not any(column.name == name and column.bounds for column in inputs):
            raise InputError(f"bounds names {name!r}, which is not an input that holds numbers.")
    if not inputs:
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in account.dropped_columns.items())
        raise InputError(f"No column is left to predict {options.target!r} from. {reasons}".strip())
    return kept, tuple(inputs)


def _warn_about_columns(table: Table, columns: Mapping[str, Distinct], options: Options) -> None:
    account = table.account
    used = {table.target, *table.group, *(column.name for column in table.inputs)}
    columns = {name: distinct for name, distinct in columns.items() if name in used}
    for name, distinct in columns.items():
        if name not in options.types:
            warn_about_column(name, distinct, options.roles.get(name), account)
    if table.client:
        found = disagreements(columns, table.owners)
        account.disagreements = [disagreement.text for disagreement in found]
        account.warnings[:0] = account.disagreements
        account.shared_warnings[:0] = [disagreement.shared for disagreement in found]


def _warn_of_tiny_labels(labels: RowLabels, noun: str, plural: str, consequence: str, account: Account) -> None:
    tiny = labels.named(labels.counts < TINY)
    if len(tiny) == 0 or len(labels.names) == 1:
        return
    where = f"the {noun}" if len(tiny) == 1 else f"each {noun} of"
    advice = f"too few to split well. The rows are kept, but {consequence}."
    some = counted(len(tiny), f"{noun} has", f"{plural} have")
    account.warn(
        f"Under {TINY} rows are in {where} {listing(tiny, 6)}: {advice}", shared=f"{some} under {TINY} rows: {advice}"
    )


def _warn_of_leaks(table: Table, columns: Columns) -> None:
    inputs = ((column.name, columns[column.name]) for column in table.inputs)
    for name, accuracy in screening.leaking_columns(inputs, table.classes.codes):
        table.account.warn(
            f"Column {name!r} alone predicts the target in {accuracy:.0%} of rows. If it is not known "
            "before the outcome, it gives the answer away: leave it out with drop."
        )


def prepare(
    name: str, frame: Columns, options: Options, origins: Origins, account: Account, curated: bool = False
) -> Table:
    """Build a table from typed columns. The codes and units of a `curated` dataset are not questioned."""
    frame = complete_rows(frame, options, origins, account)
    frame, options = checked_roles(frame, options, account)
    index = frame[str(options.target)].index
    columns = dict(zip(frame, by_column(Distinct.of, frame.values(), len(index)), strict=True))
    kept, inputs = _inputs(columns, options, account)
    table = Table(
        name,
        pd.DataFrame(kept, index, copy=False),
        inputs,
        str(options.target),
        options.group,
        options.client,
        options.time,
        account=account,
        person=options.person,
        split=options.split,
        recode=options.recode,
    )
    if not curated:
        _warn_about_columns(table, columns, options)
    _warn_of_leaks(table, kept)
    return table


def finish(table: Table, options: Options) -> Table:
    """Take the sample, choose the positive class, and make the checks that apply to a table from any source."""
    if options.sample is not None and options.sample < len(table):
        table.account.warn(f"Only a random sample of {options.sample:,} of the {len(table):,} rows is used.")
        rows = np.sort(stream(0, "sample").choice(len(table), options.sample, replace=False))
        table = replace(table, frame=table.frame.iloc[rows])
        check_target(table.frame[table.target])
    check_limit("inputs", table.n_features, table.name)
    check_limit("rows × inputs", len(table) * table.n_features, table.name)
    if options.positive is not None:
        table = replace(table, named_positive=_find_class(options.positive, table.classes))
    _warn_of_tiny_labels(table.classes, "class", "classes", "scores for such a class say little", table.account)
    pooled = "reports count them in with the smallest other group, so that their outcomes cannot be told"
    _warn_of_tiny_labels(table.groups, "group", "groups", pooled, table.account)
    return table
