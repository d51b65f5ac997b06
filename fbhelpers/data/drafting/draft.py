"""Draft a schema from some sheets, and make the table that it gives."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data import screening
from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.column_warnings import MAX_CODES, warn_about_column
from fbhelpers.data.drafting.columns import Drafter, check_alike, column_names
from fbhelpers.data.drafting.disagreements import disagreements
from fbhelpers.data.drafting.identifiers import check_unread_columns, note_if_repeated
from fbhelpers.data.drafting.roles import check_roles_of, has_one_group
from fbhelpers.data.file_format import EVERY_COLUMN, FileFormat
from fbhelpers.data.labels import RowLabels, label_text
from fbhelpers.data.matching import find_class, find_column, fold
from fbhelpers.data.options import SINGLE_ROLES, Options
from fbhelpers.data.reading.rows import Reading
from fbhelpers.data.reading.sheet import Sheet
from fbhelpers.data.schema import Meaning, Schema, Variable
from fbhelpers.data.threads import by_column
from fbhelpers.errors import InputError, listing

_FLAG = Variable(type="boolean")


def columns_to_carry(reading: Reading, meaning: Meaning | Options) -> list[str]:
    """List the columns that are filled only in rows without a target, as in an export with a row for each visit."""
    if meaning.target is None:
        return []
    has_target = ~pd.isna(reading.columns[meaning.target].values)
    if has_target.all() or not has_target.any():
        return []
    filled = {name: ~pd.isna(column.values) for name, column in reading.columns.items()}
    return [name for name, rows in filled.items() if rows.any() and not rows[has_target].any()]


def _carry(reading: Reading, options: Options) -> tuple[str, ...]:
    """Carry such columns along each person's rows if the person is known, and return them if so."""
    names = columns_to_carry(reading, options)
    if not names:
        return ()
    if options.person and options.person not in names:
        reading.carry(names, options.person)
        return tuple(names)
    where = f"filled only in rows that have no value for the target, {options.target!r}"
    advice = (
        f"{listing(names)}: {where}. Those rows are left out. If a person has several rows, name the column "
        "that says whose they are with person, and these values are carried along to the person's other rows."
    )
    if options.client in names or options.person in names:
        raise InputError(advice)
    reading.account.warn(advice)
    reading.account.dropped_columns |= {name: where for name in names if name not in options.types}
    return ()


def _refuse_unreadable(drafter: Drafter) -> None:
    """Refuse a column of which no cell has the type that the user gave it, and a split with other words."""
    columns = drafter.reading.columns
    for name, kind in drafter.options.types.items():
        if name in columns and len(columns[name].unfit) and pd.isna(columns[name].values).all():
            raise InputError(f"Column {name!r} should hold {kind}s, but none can be read from it.")
    split = drafter.options.split
    if split and len(columns[split].unfit):
        others = list(columns[split].unfit.unique())
        raise InputError(
            f"The split column {split!r} must hold train, validation or test in every row, but has "
            f"{listing(others, 5)}. Say what each means with recode, as in {{{split!r}: {{{others[0]!r}: 'train'}}}}."
        )


def _screen(drafter: Drafter, columns: dict[str, Distinct]) -> None:
    """Leave out the columns that cannot be inputs, and tell flags and codes from other numbers."""
    options, account = drafter.options, drafter.reading.account
    for name, distinct in columns.items():
        role = options.roles.get(name)
        is_stated = name in account.typed_columns
        reason = None
        if role in (None, "group") and not is_stated:
            reason = screening.reason_to_drop(name, distinct)
        if reason and role is None:
            account.dropped_columns.setdefault(name, reason)
            del drafter.variables[name], drafter.reading.columns[name]
            if reason == screening.IDENTIFIER and not (options.person or options.independent_rows):
                note_if_repeated(name, distinct, account)
            continue
        is_input = role in (None, "group") and not reason and name not in options.drop
        is_amount = role == "target" and options.continuous
        are_groups = role == "group" and distinct.is_whole and len(distinct) <= MAX_CODES and not distinct.is_flag
        if role in (None, "group") and not is_stated and (are_groups or screening.is_code(name, distinct)):
            account.remark(name, "codes, since they name groups" if are_groups else "codes, going by the name")
            drafter.as_codes(name, as_written=not distinct.is_whole)
        elif name in options.bounds and (is_input or is_amount) and distinct.column.dtype.kind in "iufb":
            drafter.read(name, Variable.of({"type": "number", "bounds": options.bounds[name]}))
        elif distinct.is_flag and drafter.variables[name].type == "number" and role != "time" and not is_amount:
            drafter.variables[name] = _FLAG
        if role == "group" and not is_input:
            drafter.variables[name] = drafter.variables[name].but(input=False)
    for name in options.bounds:
        if name not in drafter.variables or not drafter.variables[name].bounds:
            raise InputError(f"bounds names {name!r}, which is not an input that holds numbers.")


def _warn_about_columns(frame: pd.DataFrame, columns: dict[str, Distinct], meaning: Meaning, account: Account) -> None:
    used = {meaning.target, *meaning.group, *meaning.inputs}
    columns = {name: distinct for name, distinct in columns.items() if name in used}
    for name, distinct in columns.items():
        if name not in account.typed_columns or meaning.variables[name].bounds:
            warn_about_column(name, distinct, meaning.roles.get(name), account)
    if meaning.client:
        found = disagreements(columns, RowLabels.of(frame[[meaning.client]]))
        account.disagreements = [disagreement.text for disagreement in found]
        account.warnings[:0] = account.disagreements
        account.shared_warnings[:0] = [disagreement.shared for disagreement in found]


def _warn_of_leaks(columns: dict[str, Distinct], meaning: Meaning, classes: RowLabels, account: Account) -> None:
    inputs = ((name, columns[name].column) for name, variable in meaning.inputs.items() if variable.type != "token")
    for name, accuracy in screening.leaking_columns(inputs, classes.codes):
        account.warn(
            f"Column {name!r} alone predicts the target in {accuracy:.0%} of rows. If it is not known "
            "before the outcome, it gives the answer away: leave it out with drop."
        )


def _file_format(sheet: Sheet, names: Sequence[str], carried: tuple[str, ...]) -> FileFormat:
    file = replace(sheet.format, carried=carried).only(names)
    orders = set(file.dayfirst.values())
    return replace(file, dayfirst={EVERY_COLUMN: orders.pop()}) if len(orders) == 1 else file


def _described(drafter: Drafter, columns: dict[str, Distinct], files: list[FileFormat]) -> dict[str, Variable]:
    """Give the variables their units, and only the levels that the rows which are kept have."""
    described = {}
    for name, distinct in columns.items():
        variable = drafter.variables[name]
        if name == drafter.options.target and variable.is_category:
            variable = variable.but(levels=())
        elif variable.labels and len(distinct) < len(variable.labels):
            variable = variable.but(
                levels=[label for label in map(label_text, distinct.labels) if label in variable.levels]
            )
        units = {file.units.get(name) for file in files}
        if len(units) == 1 and None not in units and name not in files[0].recode:
            variable = variable.but(unit=units.pop())
            for file in files:
                del file.units[name]
        described[name] = variable
    return described


def _start(sheets: Sequence[Sheet], options: Options, account: Account) -> tuple[Drafter, list[str]]:
    """Match the options to the sheets' columns. Return a drafter, and the names of the columns to describe."""
    names = column_names(sheets, options, account)
    for old, new in options.file.rename.items():
        if fold(new) not in map(fold, names):
            find_column(old, names, "rename")
    if sheets[0].client is not None and fold(options.client) not in map(fold, names):
        unused = [name for name in ("client", "file", "source file") if name not in map(fold, names)]
        options = replace(options, client=options.client or unused[0])
        names.append(str(options.client))
        account.clients_from_files = True
    already_out = set(map(fold, account.dropped_columns))
    options = replace(options, drop=tuple(name for name in options.drop if fold(name) not in already_out))
    if len(sheets) > 1:
        check_alike(sheets, names, options.matched(names), account)
    options = options.matched(names)
    unwanted = [name for name in options.drop if name not in options.roles]
    account.dropped_columns |= dict.fromkeys(unwanted, "named in drop")
    account.only_roles = {name: options.roles[name] for name in options.drop if name in options.roles}
    account.typed_columns = {*options.types, *options.bounds}
    sheets = [replace(sheet, format=sheet.format.matched(names)) for sheet in sheets]
    drafter = Drafter(Reading(sheets, account, client=options.client), options)
    return drafter, [name for name in names if name not in unwanted]


def _kept_columns(drafter: Drafter, keep: np.ndarray, carried: tuple[str, ...]) -> dict[str, Distinct]:
    """Screen the columns by the rows that are kept, and return those that stay."""
    reading = drafter.reading
    index = reading.index[keep]

    def count(arrays: dict[str, Any]) -> dict[str, Distinct]:
        series = [pd.Series(values, index, name=name, copy=False) for name, values in arrays.items()]
        return dict(zip(arrays, by_column(Distinct.of, series, len(index)), strict=True))

    columns = count(reading.arrays(keep, drafter.options.roles))
    before = dict(reading.columns)
    _screen(drafter, columns)
    read_again = [name for name, column in reading.columns.items() if column is not before[name]]
    if set(read_again) & set(carried):
        reading.carry([name for name in carried if name in read_again], str(drafter.options.person))
    columns |= count({name: reading.columns[name].values[keep] for name in read_again})
    for name, column in reading.columns.items():
        distinct = columns[name]
        has_unused_levels = distinct.is_category and len(distinct) < len(column.values.categories)
        if has_unused_levels and name != drafter.options.split:  # those of rows that were left out, or empty bands
            reading.columns[name] = column._replace(values=column.values.set_categories(distinct.labels))
    return {name: columns[name] for name in reading.columns}


def _schema(drafter: Drafter, columns: dict[str, Distinct], classes: RowLabels, carried: tuple[str, ...]) -> Schema:
    options, sheets = drafter.options, drafter.reading.sheets
    files = [_file_format(sheet, list(columns), carried) for sheet in sheets]
    described = _described(drafter, columns, files)
    names = classes.names if options.target and not options.continuous else ()
    return Schema.of(
        {
            **{role: getattr(options, role) for role in SINGLE_ROLES},
            "classes": names,
            "positive": None if options.positive is None else find_class(options.positive, names),
            "group": options.group or (),
            "independent_rows": bool(options.independent_rows),
            "columns": described,
            "file": files[0],
            "files": {sheet.client: file for sheet, file in zip(sheets, files, strict=True) if file != files[0]},
        }
    )


def draft(
    sheets: Sequence[Sheet], options: Options, account: Account, curated: bool
) -> tuple[Schema, Reading, np.ndarray]:
    """Guess a schema that lists every class and level. Return it, the columns as it reads them, and the rows to keep.

    The codes and units of a `curated` dataset are not questioned.
    """
    drafter, names = _start(sheets, options, account)
    reading, options = drafter.reading, drafter.options
    drafter.describe(names)
    _refuse_unreadable(drafter)
    for name, variable in drafter.variables.items():
        reading.count_unfit(name, variable, options.roles.get(name))
    carried = _carry(reading, options)
    keep = reading.complete_rows(options)

    roles = pd.DataFrame(reading.arrays(keep, options.roles), reading.index[keep], list(options.roles), copy=False)
    blanks = int(pd.isna(reading.columns[options.target].values).sum()) if options.target else 0
    check_roles_of(roles, options, blanks, account)
    if has_one_group(roles, options.group or (), account):
        drafter.options = replace(options, group=())
    if not (options.person or options.independent_rows):
        check_unread_columns(reading.sheets, [name for name in options.drop if name not in roles], keep, account)

    columns = _kept_columns(drafter, keep, carried)
    if options.continuous:
        classes = RowLabels.of_quartiles(roles[options.target].to_numpy(float))
    else:
        classes = RowLabels.of(roles[list(filter(None, [options.target]))])
    schema = _schema(drafter, columns, classes, carried)
    if not columns or (options.target and not schema.inputs):
        reasons = "; ".join(f"{name!r}: {reason}" for name, reason in account.dropped_columns.items())
        raise InputError(f"No column is left to use as an input. {reasons}".strip())
    if not curated:
        _warn_about_columns(roles, columns, schema, account)
    if options.target:
        _warn_of_leaks(columns, schema, classes, account)
    return schema, reading, keep
