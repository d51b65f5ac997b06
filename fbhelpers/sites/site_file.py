"""Read a site's file as the study describes it, or refuse it. Nothing here leaves the site."""

import hashlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.questions import OwnRows
from fbhelpers.data.account import Account
from fbhelpers.data.column_warnings import warn_about_column
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.options import Options, find_column
from fbhelpers.data.people import People, number_people
from fbhelpers.data.reading.columns import as_text
from fbhelpers.data.reading.matching import as_known, read_like
from fbhelpers.data.reading.recoding import banded
from fbhelpers.data.roles import fill_from_other_rows, named_parts
from fbhelpers.data.table import TINY, with_columns
from fbhelpers.errors import InputError, counted, listing
from fbhelpers.sites.study_file import StudyColumn, StudyFile

# A level is common if this many people have it. A draft lists the common levels, and a site may have no other.
COMMON = 10


class SiteFile(NamedTuple):
    """A site's rows, sorted by person, and the warnings from reading them."""

    rows: OwnRows
    warnings: list[str]

    @property
    def fingerprint(self) -> str:
        row_hashes = pd.util.hash_pandas_object(self.rows.frame, index=False)
        return hashlib.sha256(row_hashes.to_numpy().tobytes()).hexdigest()


def persons_of(rows: OwnRows) -> np.ndarray:
    """Return the number of each row's person."""
    return np.repeat(np.arange(len(rows.people.sizes)), rows.people.sizes)


def subset(rows: OwnRows, chosen: np.ndarray) -> OwnRows:
    """Select the rows of the people for whom `chosen` is true."""
    kept = chosen[persons_of(rows)]
    people = People(np.arange(kept.sum()), np.append(0, rows.people.sizes[chosen].cumsum()))
    return OwnRows(rows.frame[kept], rows.classes[kept], people)


def unlisted_codes(values: pd.Series, levels: tuple[str, ...], people: np.ndarray) -> list[str]:
    """Return the values outside `levels`, the commonest first, if they occur too often to be rare levels."""
    is_unlisted = (values.notna() & ~values.isin(levels)).to_numpy()
    people_per_code = pd.Series(people[is_unlisted]).groupby(values[is_unlisted].to_numpy()).nunique()
    if (people_per_code >= COMMON).any() or is_unlisted.sum() >= max(TINY, values.count() / 2):
        return list(people_per_code.sort_values(ascending=False).index)
    return []


def _mismatch(name: str, unlisted: list[str], levels: tuple[str, ...]) -> str:
    return (
        f"Column {name!r} has {listing(unlisted, 6)} where the study has {listing(levels, 8)}. Say what each means "
        f'with recode, as in -p recode "{{{name!r}: {{{unlisted[0]!r}: ...}}}}"; null makes a value missing.'
    )


class _Problem(NamedTuple):
    """Something wrong with a column. A fatal problem makes the site refuse its file, and any other is a warning."""

    text: str
    fatal: bool = False


def _level_problems(values: pd.Series, levels: tuple[str, ...], people: np.ndarray) -> Iterator[_Problem]:
    name = str(values.name)
    unlisted = unlisted_codes(values, levels, people)
    unlisted_rows = int((values.notna() & ~values.isin(levels)).sum())
    if unlisted:
        yield _Problem(_mismatch(name, unlisted, levels), fatal=True)
    elif unlisted_rows:
        rows = counted(unlisted_rows, "row")
        yield _Problem(f"In {rows}, {name!r} has a value that the study does not list. It sets no input.")


def _number_problems(values: pd.Series, bounds: tuple[float, float] | None) -> Iterator[_Problem]:
    name = str(values.name)
    account = Account()
    warn_about_column(name, Distinct.of(values), None, account)
    yield from map(_Problem, account.warnings)
    if not bounds:
        return
    low, high = bounds
    outside = int(values.count() - values.between(low, high).sum())
    if outside:
        text = (
            f"In {counted(outside, 'row')}, {name!r} lies outside the study's bounds, {low:g} to {high:g}. "
            f"For other units, use recode: {{{name!r}: {{'times': ...}}}}."
        )
        yield _Problem(text, fatal=outside > values.count() / 2)


def _problems(values: pd.Series, column: StudyColumn, people: np.ndarray) -> Iterator[_Problem]:
    if values.isna().all():
        yield _Problem(f"Column {values.name!r} is empty in every row.")
    elif column.levels:
        yield from _level_problems(values, column.levels, people)
    elif column.type == "number":
        yield from _number_problems(values, column.bounds)


def _read(source: Path | pd.DataFrame, study: StudyFile, options: Mapping[str, Any], account: Account) -> pd.DataFrame:
    """Read the study's columns. The site's recode rule replaces the study's, but the study's cut points still apply."""
    kinds = {name: str(column.type) for name, column in study.columns.items()}
    kinds |= dict.fromkeys(filter(None, [study.target, study.person, study.split]), "category")
    site_rules = {find_column(name, kinds, "recode"): rule for name, rule in options.get("recode", {}).items()}
    cuts = {name: rule for name, rule in study.rules.items() if isinstance(rule, tuple)}
    frame, warnings = read_like(source, kinds, {**options, "recode": study.rules | site_rules}, "The study")
    account.warnings += warnings
    bands = {name: banded(as_text(frame[name]), name, cuts[name]) for name in cuts.keys() & site_rules}
    return with_columns(frame, bands)


def _labelled(frame: pd.DataFrame, study: StudyFile, account: Account) -> pd.DataFrame:
    """Spell the target's classes as the study does, and leave out the rows without one."""
    labels = as_known(frame[study.target], study.classes)
    unlisted = [label for label in labels.value_counts().index if label not in study.classes]
    if unlisted:
        raise InputError(_mismatch(study.target, unlisted, study.classes))
    known = labels.notna().to_numpy()
    if not known.any():
        raise InputError(f"The target column {study.target!r} is empty in every row.")
    frame = with_columns(frame, {study.target: labels})
    if not known.all():
        account.warnings.append(f"Left out {counted(int((~known).sum()), 'row')} without a value for the target.")
        frame = with_columns(
            frame, fill_from_other_rows(frame, known, Options(study.target, person=study.person), account)
        )
    return frame[known]


def read_site_file(source: Path | pd.DataFrame, study: StudyFile, options: Mapping[str, Any]) -> SiteFile:
    """Read a site's rows, and check them against the study. `options` are those of `Predictor.predict`."""
    account = Account()
    frame = _labelled(_read(source, study, options, account), study, account)
    categories = {name: column for name, column in study.columns.items() if column.type == "category"}
    frame = with_columns(frame, {name: as_known(frame[name], column.levels) for name, column in categories.items()})
    if study.split:
        frame[study.split] = named_parts(frame, Options(study.target, person=study.person, split=study.split))
    persons = number_people(frame[study.person]) if study.person else np.arange(len(frame))
    problems: list[_Problem] = []
    for name, column in study.columns.items():
        problems += _problems(frame[name], column, persons)
    fatal = [problem.text for problem in problems if problem.fatal]
    if fatal:
        name = source.name if isinstance(source, Path) else "The site's table"
        raise InputError("\n".join([f"{name} does not fit the study.", *fatal]))
    people = People.of(persons)
    frame = frame.iloc[people.order].reset_index(drop=True)
    rows = OwnRows(frame, pd.Index(study.classes).get_indexer(frame[study.target]), people)
    return SiteFile(rows, account.warnings + [problem.text for problem in problems])
