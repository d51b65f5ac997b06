"""Check the columns that have a role, and leave out the rows that lack a target or a client."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.column_warnings import MAX_CODES, banding_advice
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.assembly import Origins
from fbhelpers.data.splitting import PARTS
from fbhelpers.data.table import TINY, label_text
from fbhelpers.errors import InputError, counted, listing

Columns = dict[str, pd.Series]
_PART_NAMES = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation", "testing": "test"}


def fill_from_other_rows(frame: pd.DataFrame, kept: np.ndarray, options: Options, account: Account) -> Columns:
    """Fill the columns that have values only in rows that are not `kept`, from the same person's other rows.

    An export with a row per visit may fill some columns in the first row only, and the outcome in a later one.
    """
    filled = frame.notna()
    elsewhere = frame.columns[filled.any() & ~filled[kept].any()].tolist()
    if not elsewhere:
        return {}
    where = f"filled only in rows that have no value for the target, {options.target!r}"
    if options.person is None or options.person in elsewhere:
        advice = (
            f"{listing(elsewhere)}: {where}. Those rows are left out. If a person has several rows, name the column "
            "that says whose they are with person, and these values are carried along to the person's other rows."
        )
        if options.client in elsewhere or options.person in elsewhere:
            raise InputError(advice)
        account.warn(advice)
        account.dropped_columns |= {name: where for name in elsewhere if name not in options.types}
        return {}
    # Each client may number its people from 1.
    keys = [options.person]
    if options.client and filled[options.client].all():
        keys.append(options.client)
    people = frame.groupby(keys, observed=True, sort=False)[elsewhere]
    only_value = people.transform("first").where(people.transform("nunique") == 1)
    account.steps.append(f"{listing(elsewhere)}: {where}, and carried along to the same person's other rows.")
    return dict(people.ffill().fillna(only_value).items())


def complete_rows(frame: Columns, options: Options, origins: Origins, account: Account) -> Columns:
    """Leave out the rows that have no target or no client."""
    keep = np.ones(len(origins.line), bool)
    for role in ("target", "client"):
        name = getattr(options, role)
        if name is not None:
            lacking = frame[name].isna().to_numpy() & keep
            for source, unit, lines in origins.of(lacking):
                account.drop_rows(source, f"no value for the {role}, {name!r}", lines, unit)
            keep &= ~lacking
            if not keep.any():
                raise InputError(f"The {role} column {name!r} is empty in every row.")
            if role == "target" and lacking.any():
                frame = frame | fill_from_other_rows(pd.DataFrame(frame, copy=False), keep, options, account)
    if keep.all():
        return frame
    columns = dict(pd.DataFrame(frame, copy=False)[keep].items())
    for name, values in columns.items():
        if isinstance(values.dtype, pd.CategoricalDtype):
            columns[name] = values.cat.remove_unused_categories()
        elif name in options.roles and values.dtype.kind == "f" and (values % 1 == 0).all():
            columns[name] = values.astype("int64")
    return columns


def check_target(values: pd.Series) -> None:
    name = str(values.name)
    distinct = Distinct.of(values)
    if len(distinct) < 2:
        raise InputError(
            f"The target {name!r} has only one class, {label_text(values.iloc[0])!r}, so there is nothing to predict. "
            "Check that it is the right column, and that the data is not already filtered by it."
        )
    if distinct.is_category or distinct.is_flag:
        return
    fractional = not distinct.is_whole and len(distinct) > min(MAX_CODES, len(values) / 3)
    if fractional or len(distinct) > max(MAX_CODES, min(len(values) / 10, LIMITS["classes"])):
        remedy = banding_advice(name, distinct) if distinct.is_number else "choose another"
        raise InputError(
            f"The target {name!r} looks continuous: it has {len(distinct):,} different values in {len(values):,} rows, "
            f"and only classes can be predicted: {remedy}. If these are classes, set types to {{{name!r}: 'category'}}."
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


def named_parts(frame: pd.DataFrame, options: Options) -> pd.Series:
    """Check the split column, and return it with the values train, validation and test."""
    name = str(options.split)
    codes, labels = pd.factorize(frame[name], use_na_sentinel=False)
    texts = [label_text(label) for label in labels]
    words = [_PART_NAMES.get(word, word) for word in map(fold, texts)]
    others = [text for text, word in zip(texts, words, strict=True) if word not in PARTS]
    if others:
        raise InputError(
            f"The split column {name!r} must hold train, validation or test in every row, but has "
            f"{listing(others, 5)}. Say what each means with recode, as in {{{name!r}: {{{others[0]!r}: 'train'}}}}."
        )
    for part in ("train", "test"):
        if part not in words:
            raise InputError(f"The split column {name!r} marks no row as {part}. It needs both train and test rows.")
    parts = pd.Series(pd.Categorical(words, PARTS)[codes], frame.index)
    if not options.person:
        return parts
    parts_per_person = parts.groupby(frame[options.person], observed=True).nunique()
    divided = int((parts_per_person > 1).sum())
    if divided:
        raise InputError(
            f"The split column {name!r} puts the rows of {counted(divided, 'person', 'people')} in different parts. "
            "Mend it, or leave split out to have whole people drawn at random."
        )
    return parts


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
    account.steps.append(
        f"{name!r} names {len(people):,} people with up to {counted(people.counts.max(), 'row')} each. A person's "
        "rows stay in one part, and ε protects them together."
    )


def checked_roles(columns: Columns, options: Options, account: Account) -> tuple[Columns, Options]:
    """Check each column that has a role.

    Return the columns with the split's values normalised, and the options without `group` if it makes only one group.
    """
    frame = pd.DataFrame({name: columns[name] for name in options.roles}, copy=False)
    target = str(options.target)
    check_target(frame[target])
    _check_labels(frame, [target], "classes")
    if options.group:
        _check_labels(frame, list(options.group), "groups")
    if options.client is not None:
        _check_labels(frame, [options.client], "clients")
    if options.time:
        _check_time(frame[options.time], options.time)
    if options.person:
        _check_people(frame[options.person], options.person, account)
    if options.split:
        columns = columns | {options.split: named_parts(frame, options)}
    if options.group and all(frame[name].nunique(dropna=False) == 1 for name in options.group):
        is_empty = frame[list(options.group)].isna().all(axis=None)
        cause = "No row has a value for" if is_empty else "All rows have the same"
        account.warn(f"{cause} {listing(options.group)}, so there are no groups to compare.")
        account.constant_groups = options.group
        options = replace(options, group=())
    return columns, options
