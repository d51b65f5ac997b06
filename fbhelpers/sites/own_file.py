"""A site's file, read as the study describes it, or refused. Nothing here leaves the site."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.questions import OwnRows
from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.options import Options, find_column
from fbhelpers.data.people import People, number_people
from fbhelpers.data.questions import questions
from fbhelpers.data.reading.columns import as_text
from fbhelpers.data.reading.matching import as_known, read_like
from fbhelpers.data.reading.recoding import banded
from fbhelpers.data.roles import carried, named_parts
from fbhelpers.data.table import TINY, with_columns
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.sites.study_file import StudyColumn, StudyFile

COMMON = 10  # people. A draft lists the levels that so many have, and a site may not have another that so many have


class OwnFile(NamedTuple):
    rows: OwnRows
    warnings: list[str]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(pd.util.hash_pandas_object(self.rows.frame, index=False).to_numpy().tobytes()).hexdigest()


def persons_of(rows: OwnRows) -> np.ndarray:
    return np.repeat(np.arange(len(rows.people.sizes)), rows.people.sizes)


def subset(rows: OwnRows, chosen: np.ndarray) -> OwnRows:
    """The rows of the people that `chosen` flags."""
    kept = chosen[persons_of(rows)]
    people = People(np.arange(kept.sum()), np.append(0, rows.people.sizes[chosen].cumsum()))
    return OwnRows(rows.frame[kept], rows.classes[kept], people)


def foreign_codes(values: pd.Series, levels: tuple[str, ...], people: np.ndarray) -> list[str]:
    """The values outside `levels`, the commonest first, if they are too many to be rare levels."""
    foreign = (values.notna() & ~values.isin(levels)).to_numpy()
    holders = pd.Series(people[foreign]).groupby(values[foreign].to_numpy()).nunique().sort_values(ascending=False)
    too_many = (holders >= COMMON).any() or foreign.sum() >= max(TINY, values.count() / 2)
    return list(holders.index) if too_many else []


def _mismatch(name: str, own: list[str], levels: tuple[str, ...]) -> str:
    return (
        f"Column {name!r} has {listing(own, 6)} where the study has {listing(levels, 8)}. Say what each means with "
        f'recode, as in -p recode "{{{name!r}: {{{own[0]!r}: ...}}}}"; null makes a value missing.'
    )


def _objections(values: pd.Series, column: StudyColumn, people: np.ndarray) -> Iterator[tuple[bool, str]]:
    """Each with whether it bars the file."""
    name = str(values.name)
    if values.isna().all():
        yield False, f"Column {name!r} is empty in every row."
    elif column.levels:
        if foreign := foreign_codes(values, column.levels, people):
            yield True, _mismatch(name, foreign, column.levels)
        elif rare := int((values.notna() & ~values.isin(column.levels)).sum()):
            yield (
                False,
                f"In {counted(rare, 'row')}, {name!r} has a value that the study does not list. It sets no input.",
            )
    elif column.type == "number":
        yield from ((False, doubt) for doubt in questions(name, Distinct.of(values), None))
        if column.bounds and (outside := values.count() - values.between(*column.bounds).sum()):
            text = (
                f"In {counted(int(outside), 'row')}, {name!r} lies outside the study's bounds, {column.bounds[0]:g} to "
                f"{column.bounds[1]:g}. For other units, use recode: {{{name!r}: {{'times': ...}}}}."
            )
            yield outside > values.count() / 2, text


def _read(source: Path | pd.DataFrame, study: StudyFile, options: Mapping[str, Any], account: Account) -> pd.DataFrame:
    """The site's rule for a column takes the place of the study's. The study's cut points apply after either."""
    kinds = {name: str(column.type) for name, column in study.columns.items()}
    kinds |= dict.fromkeys(filter(None, [study.target, study.person, study.split]), "category")
    own = {find_column(name, kinds, "recode"): rule for name, rule in options.get("recode", {}).items()}
    cuts = {name: rule for name, rule in study.rules.items() if isinstance(rule, tuple)}
    frame, warnings = read_like(source, kinds, {**options, "recode": study.rules | own}, "The study")
    account.warnings += warnings
    return with_columns(frame, {name: banded(as_text(frame[name]), name, cuts[name]) for name in cuts.keys() & own})


def _labelled(frame: pd.DataFrame, study: StudyFile, account: Account) -> pd.DataFrame:
    labels = as_known(frame[study.target], study.classes)
    if foreign := [label for label in labels.value_counts().index if label not in study.classes]:
        raise InputError(_mismatch(study.target, foreign, study.classes))
    known = labels.notna().to_numpy()
    if not known.any():
        raise InputError(f"The target column {study.target!r} is empty in every row.")
    frame = with_columns(frame, {study.target: labels})
    if not known.all():
        account.warnings.append(f"Left out {counted(int((~known).sum()), 'row')} without a value for the target.")
        frame = with_columns(frame, carried(frame, known, Options(study.target, person=study.person), account))
    return frame[known]


def read_own_file(source: Path | pd.DataFrame, study: StudyFile, options: Mapping[str, Any]) -> OwnFile:
    """`options` are those of `Predictor.predict`."""
    account = Account()
    frame = _labelled(_read(source, study, options, account), study, account)
    categories = {name: column for name, column in study.columns.items() if column.type == "category"}
    frame = with_columns(frame, {name: as_known(frame[name], column.levels) for name, column in categories.items()})
    if study.split:
        frame[study.split] = named_parts(frame, Options(study.target, person=study.person, split=study.split))
    persons = number_people(frame[study.person]) if study.person else np.arange(len(frame))
    found = [one for name, column in study.columns.items() for one in _objections(frame[name], column, persons)]
    if barring := [text for bars, text in found if bars]:
        name = source.name if isinstance(source, Path) else "The site's table"
        raise InputError("\n".join([f"{name} does not fit the study.", *barring]))
    people = People.of(persons)
    frame = frame.iloc[people.order].reset_index(drop=True)
    rows = OwnRows(frame, pd.Index(study.classes).get_indexer(frame[study.target]), people)
    return OwnFile(rows, [*account.warnings, *(text for _, text in found)])
