"""A table's account as its reader sees it, in `fbhelpers inspect` and at the top of the first report."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd

from fbhelpers.data import screening
from fbhelpers.data.contents import Column, TableContents
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.labels import TINY, RowLabels, label_text
from fbhelpers.errors import counted, listing

_KEEPABLE = (screening.IDENTIFIER, screening.FREE_TEXT, screening.NAMES)
_COMMONEST = 4


def column_summary(table: TableContents) -> pd.DataFrame:
    """column, type, role, inputs, missing, distinct and note, for the columns that are kept. An image is one row."""
    inputs = {column.name: column for column in table.inputs}
    rows = []
    if table.image is not None:
        shape = " × ".join(map(str, table.image))
        rows.append((f"{shape} pixels", "pixel", "input", table.n_features, 0, 256, "scaled from 0–255 to 0–1"))
    for name in [str(table.target)] if table.image else table.frame:
        values = table.frame[name]
        column = inputs.get(name)
        has = {role: name == getattr(table, role) for role in ("target", "client", "time", "person", "split")}
        roles = [role for role, holds in (has | {"group": name in table.group, "input": column}).items() if holds]
        notes = [*table.account.remarks.get(name, ())]
        if column and column.bounds:
            notes.append("public bounds {:g} to {:g}".format(*column.bounds))
        kind = (column or Column.of(values)).kind if column or name == table.time else "category"
        if table.continuous and name == table.target:
            kind = "number"
        width = column.width if column else 0
        rows.append((name, kind, ", ".join(roles), width, int(values.isna().sum()), values.nunique(), "; ".join(notes)))
    return pd.DataFrame(rows, columns=["column", "type", "role", "inputs", "missing", "distinct", "note"])


def left_out(table: TableContents) -> list[str]:
    """A sentence for each kind of row, and each kind of column, that is not in the table."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in table.account.dropped_columns.items():
        by_reason.setdefault(reason, []).append(repr(name))
    columns = [
        f"Left out {'columns' if len(names) > 1 else 'column'} {', '.join(names)}: {reason}."
        + (" To keep such a column, give it a type with types." if reason in _KEEPABLE else "")
        for reason, names in by_reason.items()
    ]
    columns += [
        f"Left out column {name!r} as an input. It stays the {role} column."
        for name, role in table.account.only_roles.items()
    ]
    return [*map(str, table.account.dropped_rows), *columns] or [
        f"No {'other ' if table.credit else ''}row or column was left out."
    ]


def dropped_rows(table: TableContents) -> pd.DataFrame:
    """Every row that was left out: its source, its line there, and the reason."""
    rows = [(entry.source, line, entry.reason) for entry in table.account.dropped_rows for line in entry.lines]
    return pd.DataFrame(rows, columns=["source", "line", "reason"])


def headline(table: TableContents) -> str:
    groups = (
        f"{counted(len(table.groups.names), 'group')} by {' and '.join(table.group)}" if table.group else "no groups"
    )
    clients = ""
    if table.client:
        clients = f" The column “{table.client}” divides it among {counted(len(table.owners.names), 'client')}."
    if table.target is None:
        return f"The data is {table.name}: {len(table):,} rows, with no target and {groups}.{clients}"
    if table.continuous:
        return (
            f"The data is {table.name}: {len(table):,} rows, encoded as {counted(table.n_features, 'input')}, with "
            f"the continuous target {table.target} and {groups}.{clients} Where rows are split or partitioned by "
            f"class, {counted(len(table.classes.names), 'band')} of the target take the classes' place."
        )
    against = " against all the others" if len(table.classes.names) > 2 else ""
    rates = f" Group rates count “{table.positive}” as the positive class{against}." if table.group else ""
    return (
        f"The data is {table.name}: {len(table):,} rows, encoded as {counted(table.n_features, 'input')}, with "
        f"{len(table.classes.names)} classes of {table.target} and {groups}.{clients}{rates}"
    )


def _values(column: pd.Series) -> str:
    """A column's range, or its commonest values. These may be one person's, so no report shows them."""
    found = Distinct.of(column)
    if not len(found):
        return ""
    if column.dtype.kind == "M":
        return "{:%Y-%m-%d} to {:%Y-%m-%d}".format(*found.labels[[0, -1]])
    if found.is_number and len(found) > _COMMONEST:
        return "{:.7g} to {:.7g}".format(*found.values[[0, -1]])
    order = np.argsort(-found.counts, kind="stable")[:_COMMONEST]
    labels = (label_text(label) for label in found.labels[order])
    shown = [
        f"{text if len(text) <= 20 else text[:19] + '…'} ({n:,})"
        for text, n in zip(labels, found.counts[order], strict=True)
    ]
    return ", ".join([*shown, "…"] if len(found) > _COMMONEST else shown)


def _empty_at_clients(table: TableContents) -> list[str]:
    if table.client is None:
        return []
    filled = table.frame.notna().groupby(table.owners.codes).any()
    filled = filled[table.owners.counts >= TINY]
    return [
        f"Column {name!r} is empty at {listing(table.owners.named(filled.index[~flags]), 8)}."
        for name, flags in filled.items()
        if flags.any() and not flags.all()
    ]


def as_text(table: TableContents, not_listed: Sequence[str]) -> str:
    """Write the summary. `not_listed` says what the draft of its schema leaves out."""

    def bullets(title: str, lines: list[str]) -> list[str]:
        items = (textwrap.fill(line, 110, initial_indent="- ", subsequent_indent="  ") for line in lines)
        return ["\n".join([title, *items])] if lines else []

    columns = column_summary(table)
    shown = {
        name: _values(table.frame[name]) for name in columns["column"] if name in table.frame and name != table.person
    }
    columns.insert(columns.shape[1] - 1, "values", [shown.get(name, "") for name in columns["column"]])
    cells = [
        list(columns),
        *([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in columns.to_numpy()),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    grid = "\n".join("  ".join(map(format, row, map("{}{}".format, "<<<>>><<", widths))).rstrip() for row in cells)
    labelled = {
        "Bands of the target" if table.continuous else "Classes": table.target and table.classes,
        "Groups": table.group and table.groups,
        "Clients": table.client and table.owners,
    }
    counts = [
        textwrap.fill(f"{title}: " + ", ".join(map("{} ({:,})".format, labels.names, labels.counts)), 110, max_lines=6)
        for title, labels in labelled.items()
        if isinstance(labels, RowLabels)
    ]
    sections = [
        textwrap.fill(headline(table), 110),
        *bullets("How it was read", [*table.account.steps, *left_out(table)]),
        grid,
        "\n".join(counts),
        *bullets("Where clients disagree", [*table.account.disagreements, *_empty_at_clients(table)]),
        *bullets("Warnings", [one for one in table.account.warnings if one not in table.account.disagreements]),
        *bullets("Too rare to list in a schema", list(not_listed)),
    ]
    return "\n\n".join(sections)
