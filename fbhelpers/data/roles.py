"""Checking the columns that have a role, and leaving out the rows that lack one."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.limits import LIMITS, check_limit
from fbhelpers.data.options import Options, fold
from fbhelpers.data.questions import MANY, bands_for
from fbhelpers.data.reading.assembly import Origins
from fbhelpers.data.splitting import PARTS
from fbhelpers.data.table import TINY, label_text
from fbhelpers.errors import InputError, counted, listing

Columns = dict[str, pd.Series]
_PART_NAMES = {"training": "train", "val": "validation", "valid": "validation", "dev": "validation", "testing": "test"}


def carried(frame: pd.DataFrame, kept: np.ndarray, options: Options, account: Account) -> Columns:
    """An export with a row per visit fills some columns in the first row only, and the outcome in a later one."""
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
    keys = [options.person, *([options.client] if options.client and filled[options.client].all() else [])]
    people = frame.groupby(keys, observed=True, sort=False)[elsewhere]
    only_value = people.transform("first").where(people.transform("nunique") == 1)
    account.steps.append(f"{listing(elsewhere)}: {where}, and carried along to the same person's other rows.")
    return dict(people.ffill().fillna(only_value).items())


def complete_rows(frame: Columns, options: Options, origins: Origins, account: Account) -> Columns:
    keep = np.ones(len(origins.line), bool)
    for role in ("target", "client"):
        if (name := getattr(options, role)) is not None:
            lacking = frame[name].isna().to_numpy() & keep
            for source, unit, lines in origins.of(lacking):
                account.drop_rows(source, f"no value for the {role}, {name!r}", lines, unit)
            keep &= ~lacking
            if not keep.any():
                raise InputError(f"The {role} column {name!r} is empty in every row.")
            if role == "target" and lacking.any():
                frame = frame | carried(pd.DataFrame(frame, copy=False), keep, options, account)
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
    found = Distinct.of(values)
    if len(found) < 2:
        raise InputError(
            f"The target {name!r} has only one class, {label_text(values.iloc[0])!r}, so there is nothing to predict. "
            "Check that it is the right column, and that the data is not already filtered by it."
        )
    if found.is_category or found.is_flag:
        return
    fractional = not found.is_whole and len(found) > min(MANY, len(values) / 3)
    if fractional or len(found) > max(MANY, min(len(values) / 10, LIMITS["classes"])):
        remedy = bands_for(name, found) if found.is_number else "choose another"
        raise InputError(
            f"The target {name!r} looks continuous: it has {len(found):,} different values in {len(values):,} rows, "
            f"and only classes can be predicted: {remedy}. If these are classes, set types to {{{name!r}: 'category'}}."
        )


def _check_labels(frame: pd.DataFrame, columns: list[str], what: str) -> None:
    """Labels appear in reports, so they must not be one to a row."""
    count = frame[columns].groupby(columns, observed=True, dropna=False).ngroups
    check_limit(what, count, listing(columns))
    if count > MANY and count * TINY > len(frame):
        widest = max(columns, key=lambda name: frame[name].nunique())
        found = Distinct.of(frame[widest])
        remedy = bands_for(widest, found) if found.is_number and what != "clients" else "merge values with recode"
        raise InputError(
            f"{listing(columns)} makes {count:,} {what} of {len(frame):,} rows, which is too few rows for each. Check "
            f"that it is the right column, or {remedy}."
        )


def named_parts(frame: pd.DataFrame, options: Options) -> pd.Series:
    """The split column as the three parts' own names."""
    name = str(options.split)
    codes, labels = pd.factorize(frame[name], use_na_sentinel=False)
    words = [_PART_NAMES.get(word, word) for word in (fold(label_text(label)) for label in labels)]
    if others := [label_text(label) for label, word in zip(labels, words, strict=True) if word not in PARTS]:
        raise InputError(
            f"The split column {name!r} must hold train, validation or test in every row, but has "
            f"{listing(others, 5)}. Say what each means with recode, as in {{{name!r}: {{{others[0]!r}: 'train'}}}}."
        )
    for part in ("train", "test"):
        if part not in words:
            raise InputError(f"The split column {name!r} marks no row as {part}. It needs both train and test rows.")
    parts = pd.Series(pd.Categorical(words, PARTS)[codes], frame.index)
    if options.person and (torn := int((parts.groupby(frame[options.person], observed=True).nunique() > 1).sum())):
        raise InputError(
            f"The split column {name!r} puts the rows of {counted(torn, 'person', 'people')} in different parts. Mend "
            "it, or leave split out to have whole people drawn at random."
        )
    return parts


def checked_roles(columns: Columns, options: Options, account: Account) -> tuple[Columns, Options]:
    """The columns with a tidy split column, and the options without groups that are all one."""
    frame = pd.DataFrame({name: columns[name] for name in options.roles}, copy=False)
    target = str(options.target)
    check_target(frame[target])
    for what, named in (("classes", [target]), ("groups", options.group), ("clients", [options.client])):
        if names := [column for column in named if column is not None]:
            _check_labels(frame, names, what)
    if options.time and (
        isinstance(frame[options.time].dtype, pd.CategoricalDtype) or frame[options.time].isna().all()
    ):
        raise InputError(
            f"The time column {options.time!r} holds neither dates nor numbers. Write dates as 2024-01-31."
        )
    if options.person:
        people = Distinct.of(frame[options.person])
        if len(people) < TINY:
            raise InputError(
                f"The person column {options.person!r} names {counted(len(people), 'person', 'people')}, which is too "
                "few to split. Check that it is the right column."
            )
        if people.has_missing:
            account.warn(
                f"{counted(len(frame) - people.filled, 'row')} without a value for {options.person!r}: each is taken "
                "for a person of its own."
            )
        account.steps.append(
            f"{options.person!r} names {len(people):,} people with up to {counted(people.counts.max(), 'row')} each. A "
            "person's rows stay in one part, and ε protects them together."
        )
    if options.split:
        columns = columns | {options.split: named_parts(frame, options)}
    if options.group and all(frame[name].nunique(dropna=False) == 1 for name in options.group):
        alike = (
            "No row has a value for" if frame[list(options.group)].isna().all(axis=None) else "All rows have the same"
        )
        account.warn(f"{alike} {listing(options.group)}, so there are no groups to compare.")
        account.alike = options.group
        options = replace(options, group=())
    return columns, options
