"""The draft that `table.schema` gives: safe to read aloud, since it lists nothing that only a few people have."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fbhelpers.data.contents import TableContents
from fbhelpers.data.file_format import FileFormat
from fbhelpers.data.labels import COMMON, label_text
from fbhelpers.data.people import number_people, people_per_value
from fbhelpers.data.schema import OTHER, Schema, Variable
from fbhelpers.errors import listing

_FEW = f"fewer than {COMMON} people"


def _labels_by_frequency(values: pd.Series, people: np.ndarray) -> tuple[list[str], list[str]]:
    """Return a column's common labels and its rare ones, each in their usual order."""
    values = values.astype("category")
    labels = np.array(list(map(label_text, values.cat.categories)), object)
    counts = people_per_value(values.array.codes.astype(np.int64), people, len(labels))
    return list(labels[counts >= COMMON]), list(labels[(counts > 0) & (counts < COMMON)])


def _hardly_varies(values: pd.Series, people: np.ndarray) -> bool:
    """Return whether only a few people differ from the commonest value, so that the column's name tells of them."""
    codes = pd.factorize(values, use_na_sentinel=False)[0]
    return len(np.unique(people[codes != np.bincount(codes).argmax()])) < COMMON


def _with_listed_labels(file: FileFormat, columns: dict[str, tuple[str, ...]]) -> FileFormat:
    """Keep the value labels of the listed levels only. A statistics file's own labels are still read."""
    labels = {}
    for name, of_column in file.labels.items():
        listed = {code: label for code, label in of_column.items() if label in columns.get(name, ())}
        if listed or not of_column:
            labels[name] = listed
    return replace(file, labels=labels)


def safe_draft(table: TableContents) -> Schema:
    """Take the rare classes and levels out of the schema that the table was read by, and say what they were."""
    schema = table.full_schema
    people = table.people
    if table.account.likely_people is not None:
        people = number_people(table.account.likely_people.reindex(table.frame.index))
    notes = []
    columns: dict[str, Variable] = {}
    for name, variable in schema.columns.items():
        role = schema.roles.get(name)
        if role is None and name not in table.account.typed_columns and _hardly_varies(table.frame[name], people):
            notes.append(f"The draft leaves out the column {name!r}, in which {_FEW} differ from the others.")
            continue
        columns[name] = variable
        are_file_names = role == "client" and table.account.clients_from_files
        if variable.is_category and role in (None, "group", "client") and not are_file_names:
            common, rare = _labels_by_frequency(table.frame[name], people)
            columns[name] = variable.but(levels=[level for level in common if level not in variable.bands])
            rare = [level for level in rare if level not in variable.bands]
            if rare:
                read_as = repr(OTHER) if common or variable.cuts else "they come"
                notes.append(
                    f"The draft does not list {listing(rare, 8)} of {name!r}: {_FEW} each. They are read as {read_as}."
                )

    classes: list[str] = []
    if table.target and not table.continuous:
        classes, rare = _labels_by_frequency(table.frame[table.target], people)
        if table.named_positive in rare:  # the user has named it
            rare.remove(table.named_positive)
            classes = [name for name in table.classes.names if name not in rare]
        if rare:
            notes.append(
                f"The draft does not list the class {listing(rare, 8)}: {_FEW} each. Under it, those rows are left "
                "out. Add a class that is real to classes."
            )
        if not classes:  # a number without classes would be a continuous target
            columns[table.target] = Variable(type="category")
    positive = table.positive if table.positive in classes else None
    listed = {name: variable.labels for name, variable in columns.items()} | {str(table.target): tuple(classes)}
    kept = schema.only({*columns, *schema.roles})
    draft = kept.but(
        columns=columns,
        classes=classes,
        positive=positive,
        file=_with_listed_labels(kept.file, listed),
        files={client: _with_listed_labels(file, listed) for client, file in kept.files.items()},
    )
    draft._left_out = tuple(notes)
    return draft
