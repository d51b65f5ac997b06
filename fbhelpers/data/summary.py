"""A table's account as its reader sees it, in `fbhelpers inspect` and at the top of the first report."""

import textwrap

import pandas as pd

from fbhelpers.data.table import Column, Labels, Table
from fbhelpers.errors import counted

_KEEPABLE = ("an identifier", "free text")


def column_summary(table: Table) -> pd.DataFrame:
    """column, type, role, inputs, missing, distinct and note, for the columns that are kept. An image is one row."""
    inputs = {column.name: column for column in table.inputs}
    rows = []
    if table.image is not None:
        shape = " × ".join(map(str, table.image))
        rows.append((f"{shape} pixels", "pixel", "input", table.n_features, 0, 256, "scaled from 0–255 to 0–1"))
    for name in [table.target] if table.image else table.frame:
        values = table.frame[name]
        column = inputs.get(name)
        has = {"target": name == table.target, "client": name == table.client, "time": name == table.time}
        roles = [role for role, holds in (has | {"group": name in table.group, "input": column}).items() if holds]
        notes = [*table.account.remarks.get(name, ())]
        if column and column.bounds:
            notes.append("public bounds {:g} to {:g}".format(*column.bounds))
        kind = (column or Column.of(values)).kind if column or name == table.time else "category"
        width = column.width if column else 0
        rows.append((name, kind, ", ".join(roles), width, int(values.isna().sum()), values.nunique(), "; ".join(notes)))
    return pd.DataFrame(rows, columns=["column", "type", "role", "inputs", "missing", "distinct", "note"])


def left_out(table: Table) -> list[str]:
    """A sentence for each kind of row, and each kind of column, that is not in the table."""
    by_reason: dict[str, list[str]] = {}
    for name, reason in table.account.dropped_columns.items():
        by_reason.setdefault(reason, []).append(repr(name))
    columns = [
        f"Left out {'columns' if len(names) > 1 else 'column'} {', '.join(names)}: {reason}."
        + (" To keep such a column, give it a type with types." if reason in _KEEPABLE else "")
        for reason, names in by_reason.items()
    ]
    return [*map(str, table.account.dropped_rows), *columns] or [
        f"No {'other ' if table.credit else ''}row or column was left out."
    ]


def dropped_rows(table: Table) -> pd.DataFrame:
    """Every row that was left out: its source, its line there, and the reason."""
    rows = [(entry.source, line, entry.reason) for entry in table.account.dropped_rows for line in entry.lines]
    return pd.DataFrame(rows, columns=["source", "line", "reason"])


def headline(table: Table) -> str:
    groups = (
        f"{counted(len(table.groups.names), 'group')} by {' and '.join(table.group)}" if table.group else "no groups"
    )
    clients = f" It has {counted(len(table.owners.names), 'client')} of its own." if table.client else ""
    against = " against all the others" if len(table.classes.names) > 2 else ""
    rates = f" Group rates count “{table.positive}” as the positive class{against}." if table.group else ""
    return (
        f"The data is {table.name}: {len(table):,} rows, encoded as {counted(table.n_features, 'input')}, with "
        f"{len(table.classes.names)} classes of {table.target} and {groups}.{clients}{rates}"
    )


def as_text(table: Table) -> str:
    def bullets(title: str, lines: list[str]) -> list[str]:
        items = (textwrap.fill(line, 110, initial_indent="- ", subsequent_indent="  ") for line in lines)
        return ["\n".join([title, *items])] if lines else []

    columns = column_summary(table)
    cells = [
        list(columns),
        *([f"{cell:,}" if isinstance(cell, int) else cell for cell in row] for row in columns.to_numpy()),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    grid = "\n".join("  ".join(map(format, row, map("{}{}".format, "<<<>>><", widths))).rstrip() for row in cells)
    labelled = {
        "Classes": table.classes,
        "Groups": table.group and table.groups,
        "Clients": table.client and table.owners,
    }
    counts = [
        textwrap.fill(f"{title}: " + ", ".join(map("{} ({:,})".format, labels.names, labels.counts)), 110, max_lines=6)
        for title, labels in labelled.items()
        if isinstance(labels, Labels)
    ]
    sections = [
        textwrap.fill(headline(table), 110),
        *bullets("How it was read", [*table.account.steps, *left_out(table)]),
        grid,
        "\n".join(counts),
        *bullets("Warnings", table.account.warnings),
    ]
    return "\n\n".join(sections)
