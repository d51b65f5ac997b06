"""Read a site's file by the study's schema, or refuse it. Nothing here leaves the site."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.data.account import Account
from fbhelpers.data.building import count_beyond_bounds, unread_columns
from fbhelpers.data.drafting.draft import columns_to_carry
from fbhelpers.data.drafting.formats import with_completed_format
from fbhelpers.data.drafting.identifiers import check_unread_columns
from fbhelpers.data.file_format import FileFormat
from fbhelpers.data.labels import label_text
from fbhelpers.data.options import Options
from fbhelpers.data.people import People, number_people
from fbhelpers.data.reading.files import open_sheet
from fbhelpers.data.reading.rows import Reading, check_columns, read_rows
from fbhelpers.data.reading.sheet import Request
from fbhelpers.data.schema import Schema
from fbhelpers.data.splitting import check_split
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.sites import fit
from fbhelpers.sites.study_file import StudyFile


class SiteFile(NamedTuple):
    """A site's rows, sorted by person.

    Attributes:
        schema: The study's, with the way in which this site writes its file.
        fingerprint: A hash of the rows, by which a journal knows them again.
    """

    rows: OwnRows
    warnings: list[str]
    schema: Schema
    fingerprint: str


def persons_of(rows: OwnRows) -> np.ndarray:
    """Return the number of each row's person."""
    return np.repeat(np.arange(len(rows.people.sizes)), rows.people.sizes)


def subset(rows: OwnRows, chosen: np.ndarray) -> OwnRows:
    """Select the rows of the people for whom `chosen` is true."""
    kept = chosen[persons_of(rows)]
    people = People(np.arange(kept.sum()), np.append(0, rows.people.sizes[chosen].cumsum()))
    return OwnRows(rows.frame[kept], rows.targets[kept], people)


def _fingerprint(reading: Reading, study: StudyFile, rows: np.ndarray) -> str:
    """Hash these rows, with each level as its text and each boolean as a float. Journals store this hash."""
    columns = {}
    for name in study.read_columns:
        values = pd.Series(reading.columns[name].values)
        variable = study.as_schema.variables[name]
        if variable.is_category:
            values = values.astype(object).map(label_text, na_action="ignore").astype(object)
            unlisted = reading.columns[name].unfit
            values.iloc[unlisted.index] = unlisted.to_numpy()
            values = values.astype("category")
        columns[name] = values.astype(float) if variable.type == "boolean" else values
    row_hashes = pd.util.hash_pandas_object(pd.DataFrame(columns).iloc[rows], index=False)
    return hashlib.sha256(row_hashes.to_numpy().tobytes()).hexdigest()


def _carry(reading: Reading, schema: Schema, guess: bool) -> tuple[str, ...]:
    """Find columns that are filled only in rows without a target, and that the site has not said to be carried."""
    names = columns_to_carry(reading, schema)
    if not names or not schema.person:
        return ()
    if not guess or schema.person in names:
        raise InputError(
            f"{listing(names)}: filled only in rows that have no value for the target. Should they be carried along "
            f"to the same person's other rows? {fit.RUN_CHECK}."
        )
    reading.carry(names, schema.person)
    return tuple(names)


def _check_fit(reading: Reading, schema: Schema) -> None:
    (sheet,) = reading.sheets
    frame = reading.frame()
    people = number_people(frame[schema.person]) if schema.person else np.arange(len(frame))
    refusals: list[str] = []
    for name, variable in schema.variables.items():
        how = sheet.format.of_column(name)
        refusals += fit.refusals(
            frame[name], reading.columns[name].unfit, variable, how, schema.roles.get(name), people
        )
    if refusals:
        raise InputError("\n".join([f"{sheet.name} does not fit the study.", *refusals]))


def _check_people(reading: Reading, schema: Schema, keep: np.ndarray) -> None:
    if schema.person or schema.independent_rows:
        return
    found = Account()
    check_unread_columns(reading.sheets, unread_columns(reading.sheets, schema), keep, found)
    if found.repeated_identifiers:
        name = found.repeated_identifiers[0]
        raise InputError(
            f"The identifier {name!r} repeats, so some people seem to have several rows, and the study's ε, which is "
            f"for one row, would not hold for them. If it names a person, ask the coordinator to add “person: {name}” "
            "to the study file. If each row is a person of its own, set independent_rows to true."
        )


def read_site_file(
    source: Path | pd.DataFrame,
    study: StudyFile,
    options: Mapping[str, Any],
    written: Schema | None = None,
    guess: bool = False,
) -> SiteFile:
    """Read a site's rows, and check them against the study.

    Args:
        options: Reading options, which override what is `written`.
        written: What the site has written down about its file.
        guess: Whether to find out from the rows what neither of those states. Only `--check` may.
    """
    schema = study.as_schema
    if written is not None:
        is_independent = schema.independent_rows or (written.independent_rows and not schema.person)
        file = schema.file | written.file.only(schema.variables).matched(schema.variables)
        schema = schema.but(file=file, independent_rows=is_independent)
    edits = Options.of(options)
    if edits.sheets or (edits.independent_rows and schema.person):
        raise InputError("A site reads one sheet, and a study that names the person has no independent_rows.")
    schema = schema.edited(edits)
    account = Account()
    sheet = open_sheet(source, Request(schema.file, tuple(schema.variables), guess=guess), account, "The site's table")
    check_columns(sheet, schema, "The study", example="--rename 'its name={}'")
    if guess:
        sheet = with_completed_format(sheet, schema, account)
    reading = read_rows([sheet], schema, account)
    _check_fit(reading, schema)
    carried = (*sheet.format.carried, *_carry(reading, schema, guess))
    keep = reading.complete_rows(schema)
    _check_people(reading, schema, keep)
    if not keep.all():
        lacking = "the target or the split" if schema.split else "the target"
        account.warn(f"Left out {counted(int((~keep).sum()), 'row')} without a value for {lacking}.")

    frame = reading.frame(keep)
    persons = number_people(frame[schema.person]) if schema.person else np.arange(len(frame))
    if schema.split:
        check_split(frame[schema.split], persons)
    for name in study.columns:
        fit.warn_about(frame[name], schema.variables[name], account)
    count_beyond_bounds(frame, schema, account)
    people = People.of(persons)
    frame = frame.iloc[people.order].reset_index(drop=True)
    for analysis in study.analyses:
        analysis.check_rows(study.with_sites, frame)
    classes = np.zeros(len(frame), int)
    if study.target:
        classes = pd.Index(study.classes).get_indexer(frame[study.target].astype(object).map(label_text))
    return SiteFile(
        OwnRows(frame, classes, people),
        account.warnings,
        schema.but(file=replace(sheet.format, carried=carried)),
        _fingerprint(reading, study, np.flatnonzero(keep)[people.order]),
    )


def what_to_write_down(data: SiteFile, study: StudyFile) -> Schema:
    """Return a schema with only what this site adds to the study's, so that it also serves later studies."""
    file: FileFormat = data.schema.file
    shared = study.as_schema.file
    own: dict[str, Any] = {
        setting: {
            name: value for name, value in getattr(file, setting).items() if getattr(shared, setting).get(name) != value
        }
        for setting in ("recode", "missing")
    }
    is_independent = data.schema.independent_rows and not study.independent_rows
    return Schema(file=replace(file, **own), independent_rows=is_independent)
