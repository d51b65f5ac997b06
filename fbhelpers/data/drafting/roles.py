"""Check the columns that have a role."""

import json

import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.column_warnings import MAX_CODES, banding_advice
from fbhelpers.data.labels import TINY, label_text
from fbhelpers.data.limits import MANY_CLASSES, check_limit
from fbhelpers.data.options import Options
from fbhelpers.errors import InputError, counted, listing


def check_target(values: pd.Series, blanks: int = 0, is_typed: bool = False) -> None:
    """Refuse a target with one value. Unless the user has said what it is, refuse one that does not look like classes.

    `blanks` counts the rows that had no value.
    """
    name = str(values.name)
    distinct = Distinct.of(values)
    if len(distinct) < 2:
        only = label_text(values.iloc[0])
        advice = "Check that it is the right column, and that the data is not already filtered by it."
        if blanks:
            no = {"y": "N", "1": "0", "true": "False"}.get(only.lower(), "no")
            rule = json.dumps({name: {"": no}}, ensure_ascii=False)
            advice = f"It is blank in {counted(blanks, 'row')}. If blank means no, say so: recode={rule}."
        raise InputError(f"The target {name!r} has only one class, {only!r}, so there is nothing to predict. {advice}")
    if is_typed or distinct.is_flag:
        return
    if distinct.is_category:
        if len(distinct) > MANY_CLASSES:
            raise InputError(
                f"The target {name!r} has {len(distinct):,} classes. Check that it is the right column, or merge rare "
                f"classes with recode. If so many are meant, set types to {{{name!r}: 'category'}}."
            )
        return
    fractional = not distinct.is_whole and len(distinct) > min(MAX_CODES, len(values) / 3)
    if fractional or len(distinct) > max(MAX_CODES, min(len(values) / 10, MANY_CLASSES)):
        remedy = banding_advice(name, distinct) if distinct.is_number else "choose another"
        as_number = f"To predict the number, set types to {{{name!r}: 'number'}}. " * distinct.is_number
        raise InputError(
            f"The target {name!r} looks continuous: it has {len(distinct):,} different values in {len(values):,} rows. "
            f"{as_number}To predict classes, {remedy}. If these are classes, set types to {{{name!r}: 'category'}}."
        )


def _check_labels(frame: pd.DataFrame, columns: list[str], what: str) -> None:
    """Refuse columns that make nearly a label for each row, since labels appear in reports."""
    count = frame[columns].groupby(columns, observed=True, dropna=False).ngroups
    check_limit(what, count, listing(columns))
    if count > MAX_CODES and count * TINY > len(frame):
        widest = max(columns, key=lambda name: frame[name].nunique())
        distinct = Distinct.of(frame[widest])
        remedy = "merge values with recode"
        if distinct.is_number and what != "clients":
            remedy = banding_advice(widest, distinct)
        raise InputError(
            f"{listing(columns)} makes {count:,} {what} of {len(frame):,} rows, which is too few rows for each. Check "
            f"that it is the right column, or {remedy}."
        )


def _check_time(values: pd.Series, name: str) -> None:
    if isinstance(values.dtype, pd.CategoricalDtype) or values.isna().all():
        raise InputError(f"The time column {name!r} holds neither dates nor numbers. Write dates as 2024-01-31.")


def _check_people(values: pd.Series, name: str, account: Account) -> None:
    people = Distinct.of(values)
    if len(people) < TINY:
        raise InputError(
            f"The person column {name!r} names {counted(len(people), 'person', 'people')}, which is too few to split. "
            "Check that it is the right column."
        )
    if people.has_missing:
        unnamed = counted(len(values) - people.filled, "row")
        account.warn(f"{unnamed} without a value for {name!r}: each is taken for a person of its own.")


def check_roles_of(frame: pd.DataFrame, options: Options, blanks: int, account: Account) -> None:
    """Refuse a column that does not look fit for its role. `blanks` counts the rows that had no target."""
    if options.target:
        is_typed = options.types.get(options.target) in ("number", "category", "verbatim", "token")
        check_target(frame[options.target], blanks, is_typed)
    if options.target and not options.continuous:
        _check_labels(frame, [options.target], "classes")
    if options.group:
        _check_labels(frame, list(options.group), "groups")
    if options.client:
        _check_labels(frame, [options.client], "clients")
    if options.time:
        _check_time(frame[options.time], options.time)
    if options.person:
        _check_people(frame[options.person], options.person, account)


def has_one_group(frame: pd.DataFrame, group: tuple[str, ...], account: Account) -> bool:
    """Return whether all rows are in one group, and warn if so."""
    if not group or any(frame[name].nunique(dropna=False) > 1 for name in group):
        return False
    cause = "No row has a value for" if frame[list(group)].isna().all(axis=None) else "All rows have the same"
    account.warn(f"{cause} {listing(group)}, so there are no groups to compare.")
    account.constant_groups = group
    return True
