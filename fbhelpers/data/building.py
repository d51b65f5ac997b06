"""Build a `Table` from sheets, under a declared schema or under one that is drafted from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.drafting.draft import draft
from fbhelpers.data.drafting.identifiers import check_unread_columns
from fbhelpers.data.drafting.roles import check_target
from fbhelpers.data.file_format import FileFormat
from fbhelpers.data.limits import check_limit
from fbhelpers.data.matching import fold
from fbhelpers.data.options import Options
from fbhelpers.data.reading.rows import Reading, check_columns, read_rows
from fbhelpers.data.reading.sheet import Sheet, whole_name
from fbhelpers.data.schema import Meaning, Schema
from fbhelpers.data.splitting import check_split
from fbhelpers.data.table import MAX_LEVELS, TINY, Column, RowLabels, Table
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.streams import stream


def _remark_on_format(file: FileFormat, schema: Schema, account: Account) -> None:
    """Note in the summary of each column what is special in how the file writes it."""
    if not (file.labels or file.recode or file.dayfirst or file.units or "," in file.decimal.values()):
        return
    for name, variable in schema.variables.items():
        how = file.of_column(name)
        remarks = {
            "value labels": how.labels,
            "recoded": how.rule,
            "decimal commas": how.decimal == "," and variable.type == "number",
            "day first" if how.dayfirst else "month first": how.dayfirst is not None and variable.type == "date",
            f"written in {how.unit}": how.unit,
        }
        for remark, applies in remarks.items():
            if applies:
                account.remark(name, remark)


def _table(name: str, schema: Schema, reading: Reading, keep: np.ndarray) -> Table:
    account = reading.account
    frame = reading.frame(keep, schema.roles)
    every_row = slice(None) if keep.all() else keep
    inputs = []
    for column, variable in schema.inputs.items():
        inputs.append(Column.described(column, variable, reading.columns[column].values[every_row]))
        if variable.type == "token" and frame[column].hasnans:
            account.warn(f"{counted(frame[column].isna().sum(), 'row')} without a token in {column!r}: a model gets 0.")
        if variable.unit:
            account.remark(column, f"in {variable.unit}")
        if inputs[-1].width == MAX_LEVELS and frame[column].nunique(dropna=False) > MAX_LEVELS:
            account.remark(column, f"the {MAX_LEVELS - 1} commonest levels get an input each, and the rest share one")
    for file in (schema.file, *schema.files.values()):
        _remark_on_format(file, schema, account)
    roles = {role: getattr(schema, role) for role in ("target", "group", "client", "time", "person", "split")}
    table = Table(name, frame, tuple(inputs), named_positive=schema.positive, account=account, read_by=schema, **roles)
    if table.person:
        sizes = np.bincount(table.people)
        account.steps.append(
            f"{table.person!r} names {len(sizes):,} people with up to {counted(sizes.max(), 'row')} each. A person's "
            "rows stay in one part, and ε protects them together."
        )
    if table.split:
        check_split(frame[table.split], table.people)
    return table


def drafted_table(
    name: str, sheets: Sequence[Sheet], options: Options, account: Account, curated: bool = False
) -> Table:
    """Guess a schema, and read the sheets by it. The codes and units of a `curated` dataset are not questioned."""
    return _table(name, *draft(sheets, options, account, curated))


def unread_columns(sheets: Sequence[Sheet], meaning: Meaning) -> list[str]:
    read = {fold(whole_name(name)) for name in meaning.variables} | set(map(fold, meaning.variables))
    return list(dict.fromkeys(name for sheet in sheets for name in sheet.columns if fold(name) not in read))


def _with_files_as_clients(schema: Schema, sheets: Sequence[Sheet], account: Account) -> Schema:
    """If no column says who holds a row, the clients are those of the files, whatever the schema lists."""
    clients = [sheet.client for sheet in sheets]
    if None in clients or (schema.client and any(sheet.column(schema.client) for sheet in sheets)):
        return schema
    account.clients_from_files = True
    client = schema.client or next(name for name in ("client", "file", "source file") if name not in schema.variables)
    return schema.but(client=client, columns=schema.columns | {client: {"type": "verbatim", "levels": clients}})


def count_beyond_bounds(frame: pd.DataFrame, meaning: Meaning, account: Account) -> None:
    for name, variable in meaning.variables.items():
        if variable.bounds and (name in meaning.inputs or name == meaning.target):
            low, high = variable.bounds
            beyond = int(frame[name].count() - frame[name].between(low, high).sum())
            if beyond:
                account.warn(
                    f"In {counted(beyond, 'row')}, {name!r} lies outside its bounds, {low:g} to {high:g}. "
                    "A model takes the nearest bound."
                )


def declared_table(name: str, sheets: Sequence[Sheet], schema: Schema, account: Account) -> Table:
    """Read the sheets by a schema, and guess nothing that changes a value."""
    if schema.target and not any(sheet.column(schema.target) for sheet in sheets):
        account.warn(f"{name} lacks {schema.target!r}, so the table has no target. If another is meant, use rename.")
        schema = schema.only(schema.variables.keys() - {schema.target})
    if schema.target and not schema.continuous and len(schema.classes) < 2:
        raise InputError(
            f"The schema must list at least two classes of {schema.target!r}, but has {len(schema.classes)}. "
            "A draft leaves out those of fewer than ten people. Add them to classes."
        )
    schema = _with_files_as_clients(schema, sheets, account)
    for sheet in sheets:
        needed = schema if len(sheets) == 1 else schema.only(schema.roles)
        check_columns(sheet, needed, "The schema")
        absent = [column for column in schema.inputs if not sheet.column(column)]
        if absent:
            account.warn(f"{sheet.name} lacks {listing(absent)}, which its rows get as missing values.")
    account.steps.append("The schema is declared, so nothing was guessed.")
    reading = read_rows(sheets, schema, account)
    keep = reading.complete_rows(schema)
    unread = unread_columns(sheets, schema)
    account.dropped_columns |= dict.fromkeys(unread, "not in the schema")
    account.only_roles = {column: "group" for column in schema.group if column not in schema.inputs}
    if not (schema.person or schema.independent_rows):
        check_unread_columns(reading.sheets, unread, keep, account)
    positive = schema.positive_class if schema.classes else None
    table = replace(_table(name, schema, reading, keep), named_positive=positive, declared=True)
    for what, labels in (("classes", table.classes), ("groups", table.groups), ("clients", table.owners)):
        check_limit(what, len(labels.names), name)
    count_beyond_bounds(table.frame, schema, account)
    return table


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


def finish(table: Table, sample: int | None) -> Table:
    """Take the sample, and make the checks that apply to a table from any source."""
    if sample is not None and sample < len(table):
        table.account.warn(f"Only a random sample of {sample:,} of the {len(table):,} rows is used.")
        rows = np.sort(stream(0, "sample").choice(len(table), sample, replace=False))
        table = replace(table, frame=table.frame.iloc[rows], undeclared_because="sampled")
        if table.target:
            check_target(table.frame[table.target], is_typed=True)
    check_limit("inputs", table.n_features, table.name)
    check_limit("rows × inputs", len(table) * table.n_features, table.name)
    check_limit("rows × classes", len(table) * len(table.classes.names), table.name)
    if not table.continuous:
        _warn_of_tiny_labels(table.classes, "class", "classes", "scores for such a class say little", table.account)
    pooled = "reports count them in with the smallest other group, so that their outcomes cannot be told"
    _warn_of_tiny_labels(table.groups, "group", "groups", pooled, table.account)
    return table
