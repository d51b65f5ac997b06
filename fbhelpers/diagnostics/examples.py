"""Tables of cohorts: the shipped one or the user's, checked, and turned into what the predictors learn from."""

import os
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.assembly import assemble
from fbhelpers.data.reading.files import read_file
from fbhelpers.diagnostics.count_measures import from_counts
from fbhelpers.diagnostics.moment_measures import MOMENTS
from fbhelpers.errors import InputError, listing

FORMAT_VERSION = 1
TARGETS = ("benefit", "contribution")
MIN_COHORTS = 10
_NEEDED = ("format", "dataset", "cohort", "counts", *MOMENTS, *TARGETS)
_TYPES = {"dataset": "category", "cohort": "category", "counts": "verbatim"}


@cache
def shipped(name: str) -> pd.DataFrame:
    """One of the tables that `fbhelpers cohorts` wrote for the six named datasets."""
    with as_file(files("fbhelpers.diagnostics") / "shipped" / name) as path:
        return pd.read_csv(path)


def _read(path: Path) -> pd.DataFrame:
    """As a table of data is read, since the file may have been through a spreadsheet. Only the columns that count."""
    account = Account()
    options = Options(target="cohort")
    try:
        sheet = read_file(path, options, account)
        names = {fold(name): name for name in _NEEDED}
        columns = [(names[fold(name)], values) for name, values in sheet.columns if fold(name) in names]
        if "cohort" not in dict(columns):
            return pd.DataFrame(columns=list(dict(columns)))
        types = {name: _TYPES.get(name, "number") for name, _ in columns}
        typed, _, _ = assemble([replace(sheet, columns=columns)], None, replace(options, types=types), account)
    except InputError as error:
        raise InputError(f"Cannot read the cohorts in {path}: {error}") from None
    return pd.DataFrame(typed).astype({name: "str" for name in types if name in _TYPES})


def _checked(cohorts: object) -> pd.DataFrame:
    if isinstance(cohorts, str | os.PathLike):
        cohorts = _read(Path(cohorts).expanduser())
    if not isinstance(cohorts, pd.DataFrame):
        raise InputError(f"cohorts must be the result of fb.cohorts or its CSV file, but is {type(cohorts).__name__}.")
    if "format" in cohorts and not cohorts["format"].dropna().isin(range(1, FORMAT_VERSION + 1)).all():
        raise InputError(
            f"These cohorts are not in format {FORMAT_VERSION}, the newest that this version reads. Upgrade fbhelpers."
        )
    if absent := [name for name in _NEEDED if name not in cohorts]:
        raise InputError(f"The table of cohorts lacks {listing(absent)}. Make it with fb.cohorts or fbhelpers cohorts.")
    numbers = cohorts[[*MOMENTS, *TARGETS]].apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if (bad := ~np.isfinite(numbers).all(axis=1) | cohorts[list(_NEEDED)].isna().any(axis=1).to_numpy()).any():
        raise InputError(
            f"Row {bad.argmax() + 1} of the cohorts has a missing value, or text for a number. Make the table again."
        )
    return cohorts.reset_index(drop=True)


@dataclass(frozen=True, eq=False)
class Examples:
    """A row per simulated client. `about` has its dataset, its cohort's number in the whole table, and the targets."""

    about: pd.DataFrame
    measures: pd.DataFrame

    @classmethod
    def of(cls, cohorts: object) -> "Examples":
        table = _checked(cohorts)
        number = table.groupby(["dataset", "cohort"], sort=False).ngroup()
        if number.nunique() < MIN_COHORTS:
            raise InputError(f"Learning from cohorts takes {MIN_COHORTS} or more, and these are {number.nunique()}.")
        counts = table["counts"].astype(str).str.split().to_numpy()
        blocks = []
        members = list(table.groupby(number).indices.values())
        for rows in members:
            try:
                blocks.append(from_counts(np.array(list(counts[rows]), np.int64)))
            except ValueError:
                raise InputError(
                    f"The counts of the cohort at row {rows[0] + 1} are damaged. Make the table again."
                ) from None
        columns = {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}
        measures = pd.DataFrame(columns, np.concatenate(members)).sort_index().join(table[MOMENTS].astype(float))
        return cls(table[["dataset", *TARGETS]].assign(cohort=number), measures)

    def __getitem__(self, rows: np.ndarray | pd.Series) -> "Examples":
        return Examples(self.about[rows], self.measures[rows])

    def columns(self, choice: str) -> list[str]:
        """The names in a set of measures: "poster", "poster + FI", "counts" or "all"."""
        poster = ["LI", "LDI", "QI"]
        everything = list(self.measures)
        counts = [name for name in everything if name not in MOMENTS]
        return {"poster": poster, "poster + FI": [*poster, "FI"], "counts": counts, "all": everything}[choice]


@cache
def shipped_examples() -> Examples:
    return Examples.of(shipped("cohorts.csv.gz"))
