"""Read and check a table of cohorts, and turn it into the examples that the predictors learn from."""

import os
from dataclasses import dataclass
from functools import cache
from importlib.resources import as_file, files
from pathlib import Path

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.count_measures import from_counts
from fbhelpers.analyses.pdfl.moment_measures import MOMENTS
from fbhelpers.analyses.pdfl.own_measures import CURVE, from_curves
from fbhelpers.analyses.pdfl.setting import NOISES, RECIPES, Setting
from fbhelpers.analyses.pdfl.stand_ins import STAND_INS
from fbhelpers.data.loading import column_names
from fbhelpers.data.matching import fold
from fbhelpers.data.new_rows import read_new_rows
from fbhelpers.data.schema import Schema
from fbhelpers.errors import InputError, listing

POSTER_FORMAT = 1
FORMAT_VERSION = 2  # of wide cohorts
TARGETS = ("benefit", "contribution")
WIDE_TARGETS = ("gain", *TARGETS)
APART = [f"{target}_apart" for target in WIDE_TARGETS]
MIN_COHORTS = 10
_POSTER_COLUMNS = ("format", "dataset", "cohort", "counts", *MOMENTS, *TARGETS)
_SETTING = ("kind", "recipe", "noise", "epsilon")
_WIDE_COLUMNS = (*_POSTER_COLUMNS, *_SETTING, *CURVE, *STAND_INS, "gain", *APART)
_TYPES = {**dict.fromkeys(("dataset", "cohort", "kind", "recipe", "noise"), "category"), "counts": "verbatim"}


@cache
def shipped(name: str) -> pd.DataFrame:
    """Read one of the tables that ship with the package, which `fbhelpers cohorts` wrote."""
    with as_file(files("fbhelpers.analyses.pdfl") / "shipped" / name) as path:
        return pd.read_csv(path)


def _read(path: Path) -> pd.DataFrame:
    """Read the known columns with the reader for data files, since the file may have been through a spreadsheet."""
    try:
        present = set(map(fold, column_names(path, target="cohort")))
        names = [name for name in dict.fromkeys(_WIDE_COLUMNS) if fold(name) in present]
        if "cohort" not in names:
            return pd.DataFrame(columns=names)
        schema = Schema.of({"columns": {name: {"type": _TYPES.get(name, "number")} for name in names}})
        frame = read_new_rows(path, schema, names, {}).frame
    except InputError as error:
        raise InputError(f"Cannot read the cohorts in {path}: {error}") from None
    frame = frame.dropna(how="all").astype({name: "str" for name in names if name in _TYPES})
    for name in frame.select_dtypes("str"):  # labels that differ only in case are one, under their first spelling
        frame[name] = frame[name].groupby(frame[name].str.casefold()).transform("first")
    return frame


def _is_wide(cohorts: pd.DataFrame) -> bool:
    return "format" in cohorts and bool((cohorts["format"] == FORMAT_VERSION).any())


def _checked(cohorts: object) -> pd.DataFrame:
    if isinstance(cohorts, str | os.PathLike):
        cohorts = _read(Path(cohorts).expanduser())
    if not isinstance(cohorts, pd.DataFrame):
        raise InputError(f"cohorts must be the result of fb.cohorts or its CSV file, but is {type(cohorts).__name__}.")
    if "format" in cohorts and not cohorts["format"].dropna().isin(range(1, FORMAT_VERSION + 1)).all():
        raise InputError(
            f"These cohorts are not in format {FORMAT_VERSION}, the newest that this version reads. Upgrade fbhelpers."
        )
    if "format" in cohorts and cohorts["format"].nunique() > 1:
        raise InputError("The table mixes wide cohorts with the poster's, which have other measures. Keep one kind.")
    needed = _WIDE_COLUMNS if _is_wide(cohorts) else _POSTER_COLUMNS
    absent = [name for name in needed if name not in cohorts]
    if absent:
        raise InputError(f"The table of cohorts lacks {listing(absent)}. Make it with fb.cohorts or fbhelpers cohorts.")
    given = cohorts[list(needed)].reset_index(drop=True)
    numbers = given.drop(columns=list(_TYPES), errors="ignore").apply(pd.to_numeric, errors="coerce").astype(float)
    table = given.assign(**numbers.where(np.isfinite(numbers)))
    missing = table.isna()
    if _is_wide(cohorts):  # only some clients are measured, and a gain takes two classes
        table = table.assign(**{name: table[name].str.lower() for name in ("kind", "recipe", "noise")})
        missing.loc[table["contribution"].isna(), [*MOMENTS, *STAND_INS]] = False
        missing[["epsilon", *WIDE_TARGETS, *APART]] = False
        missing |= table.isna() & given.notna()
        missing["recipe"] = ~table["recipe"].isin(RECIPES)
        missing["noise"] = ~table["noise"].isin(NOISES)
        missing["epsilon"] |= table["epsilon"] <= 0
    if missing.any(axis=None):
        row = missing.any(axis=1).idxmax()
        name = missing.loc[row].idxmax()
        value = given.loc[row, name]
        found = "no value" if pd.isna(value) else f"the wrong value “{value}”"
        raise InputError(f"Row {row + 1} of the cohorts has {found} for {name}. Make the table again.")
    return table


def shared_measures(counts: np.ndarray, setting: Setting | None, curves: pd.DataFrame | None) -> dict[str, np.ndarray]:
    """Compute the measures that follow from what the sites report, for two or more sites that all have rows."""
    sizes = counts.sum(axis=1)
    measures = from_counts(counts)
    if setting:
        measures |= setting.measures(sizes)
    if curves is not None:
        measures |= from_curves(curves, sizes)
    return measures


def _of_cohort(rows: pd.DataFrame, wide: bool) -> dict[str, np.ndarray]:
    try:
        counts = np.array([str(text).split() for text in rows["counts"]], np.int64)
    except ValueError:
        counts = np.empty((0, 0), int)
    if len(counts) < 2 or counts.min() < 0 or not counts.any(axis=1).all():
        raise InputError(f"The counts of the cohort at row {rows.index[0] + 1} are damaged. Make the table again.")
    if not wide:
        return shared_measures(counts, None, None)
    first = rows.iloc[0]
    epsilon = None if np.isnan(first["epsilon"]) else first["epsilon"]
    return shared_measures(counts, Setting(first["recipe"], epsilon, first["noise"]), rows)


@dataclass(frozen=True, eq=False)
class Examples:
    """The predictors' training data, with a row per measured client.

    `about` has the client's dataset, its cohort's number in the whole table, and the targets. For wide cohorts it
    also has the setting, and half the difference between each target's two seeds.
    """

    about: pd.DataFrame
    measures: pd.DataFrame

    @classmethod
    def of(cls, cohorts: object) -> "Examples":
        table = _checked(cohorts)
        wide = _is_wide(table)
        table["cohort"] = table.groupby(["dataset", "cohort"], sort=False).ngroup()
        measured = table["contribution"].notna()
        count = table.loc[measured, "cohort"].nunique()
        if count < MIN_COHORTS:
            raise InputError(f"Learning from cohorts takes {MIN_COHORTS} or more, and these are {count}.")
        by_cohort = [_of_cohort(rows, wide) for _, rows in table.groupby("cohort")]
        columns = {}
        for name in by_cohort[0]:
            columns[name] = np.concatenate([cohort[name] for cohort in by_cohort])
        measures = pd.DataFrame(columns, table["cohort"].sort_values(kind="stable").index, dtype=float).sort_index()
        measures = measures.join(table.filter([*MOMENTS, *STAND_INS]))
        described = [*_SETTING, *WIDE_TARGETS, *APART] if wide else TARGETS
        return cls(table[["dataset", "cohort", *described]], measures)[measured]

    def __getitem__(self, rows: np.ndarray | pd.Series) -> "Examples":
        return Examples(self.about[rows], self.measures[rows])

    @property
    def wide(self) -> bool:
        return "gain" in self.about

    @property
    def targets(self) -> tuple[str, ...]:
        return WIDE_TARGETS if self.wide else TARGETS

    def columns(self, choice: str) -> list[str]:
        """List the names in a set of measures: "poster", "poster + FI", "counts", "curves" or "all"."""
        poster = ["LI", "LDI", "QI"]
        everything = list(self.measures)
        curves = [name for name in everything if name not in (*MOMENTS, *STAND_INS)]
        counts = [name for name in curves if not name.startswith(("own_", "sites_"))]
        return {
            "poster": poster,
            "poster + FI": [*poster, "FI"],
            "counts": counts,
            "curves": curves,
            "all": everything,
        }[choice]


@cache
def shipped_examples(wide: bool = False) -> Examples:
    return Examples.of(shipped("wide_cohorts.csv.gz" if wide else "cohorts.csv.gz"))
