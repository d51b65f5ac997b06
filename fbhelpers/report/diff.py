"""`fbhelpers diff`: what changed between two folders of reports, in their provenance and in their tables."""

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd

from fbhelpers.errors import InputError, counted
from fbhelpers.report.html import Entry

_PROVENANCE = "provenance"
_SETTINGS = ("epsilon", "seed", "client", "round", "clients", "band", "copies", "scale", "minority_share", "percent")
_RESULTS = ("n", "rows")  # these can stand before `value`
_ROUNDING = 1e-9
Tables = Mapping[str, Mapping[str, Path]]


def _tables(folder: Path) -> Tables:
    """The files by chapter and name."""
    found: dict[str, dict[str, Path]] = defaultdict(dict)
    for path in sorted(folder.glob("tables/*/*.csv")):
        found[path.parent.name][path.stem] = path
    if not found:
        cause = "has no tables/<chapter>/*.csv" if folder.is_dir() else "is not a folder"
        raise InputError(f"{folder} {cause}. Give a folder that `fbhelpers run --out` wrote.")
    return found


def _read(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_csv(path, keep_default_na=False, na_values=[""]).dropna(how="all")
    except pd.errors.EmptyDataError:
        return pd.DataFrame()
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot read {path} as fbhelpers wrote it, with commas and in UTF-8: {error}") from None
    if frame.shape[1] < 2 and re.search("[;\t]", frame.columns[0]):
        raise InputError(f"{path} has been saved with another separator than the comma. Run its chapter again.")
    return frame


def _facts(path: Path | None) -> dict[str, str]:
    if path is None:
        return {}
    frame = _read(path)
    if list(frame.columns) != ["item", "value"]:
        raise InputError(f"{path} must have the columns item and value. Run its chapter again.")
    return dict(zip(frame["item"], frame["value"].astype(str), strict=True))


def _changed_facts(first: Tables, second: Tables, chapters: list[str]) -> Iterator[str]:
    where = defaultdict(list)
    for chapter in chapters:
        old, new = (_facts(tables[chapter].get(_PROVENANCE)) for tables in (first, second))
        for name in old | new:
            if old.get(name) != new.get(name):
                where[f"{name}: {old.get(name, 'not set')} -> {new.get(name, 'not set')}"].append(chapter)
    for change, own in where.items():
        yield change + ("" if own == chapters else f" (in {', '.join(own)})")


def _keys(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    """The columns that say what a row is about. Of text that follows the numbers, such as a verdict, none is."""
    shared = [name for name in old if name in new]
    results = [
        at
        for at, name in enumerate(shared)
        if name == "value" or ("value" not in shared and name not in _SETTINGS and old[name].dtype.kind in "if")
    ]
    return [name for name in shared[: min(results, default=1)] if name not in _RESULTS]


def _by_keys(frame: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    """Rows with the same keys are paired in their order."""
    texts = frame[keys].astype(object).map(lambda value: f"{value:g}" if isinstance(value, float) else str(value))
    repeats = texts.groupby(keys).cumcount() if keys else pd.Series(range(len(frame)), frame.index)
    return frame.drop(columns=keys).set_axis(pd.MultiIndex.from_frame(texts.assign(**{"": repeats})))


def _largest(old: pd.DataFrame, new: pd.DataFrame, differs: pd.DataFrame) -> str:
    """In `value` if that changed, or else in the first column that did, a count of rows last."""
    changed = differs.columns[differs.any()]
    column = "value" if "value" in changed else min(changed, key=lambda name: name in _RESULTS)
    before, after = (frame.loc[differs[column], column] for frame in (old, new))
    numeric = {before.dtype.kind, after.dtype.kind} <= set("if")
    at = int(np.argmax((after - before).abs().fillna(0))) if numeric else 0
    about = ", ".join(f"{name} {value}" for name, value in zip(old.index.names[:-1], before.index[at], strict=False))
    shown = [one.iloc[at] for one in (before, after)]
    shown = ["missing" if pd.isna(one) else f"{one:.4g}" if numeric else str(one) for one in shown]
    return f"{'most in' if numeric else 'as in'} {column}, {shown[0]} -> {shown[1]}" + (f" ({about})" if about else "")


def _differs(old: pd.Series, new: pd.Series) -> np.ndarray:
    if {old.dtype.kind, new.dtype.kind} <= set("if"):
        return ~np.isclose(old, new, rtol=_ROUNDING, atol=_ROUNDING, equal_nan=True)
    return old.astype(object).map(str).to_numpy() != new.astype(object).map(str).to_numpy()


def table_changes(old: pd.DataFrame, new: pd.DataFrame) -> list[str]:
    keys = _keys(old, new)
    old, new = _by_keys(old, keys), _by_keys(new, keys)
    rows = old.index[old.index.isin(new.index)]
    columns = old.columns.intersection(new.columns, sort=False)
    changes = []
    differs = pd.DataFrame(
        {name: _differs(old.loc[rows, name], new.loc[rows, name]) for name in columns}, rows, dtype=bool
    )
    count = int(differs.any(axis=1).sum())
    if count:
        largest = _largest(old.loc[rows], new.loc[rows], differs)
        changes.append(f"{count:,} of {counted(len(rows), 'shared row')} changed, {largest}")
    for which, frame in (("first", old), ("second", new)):
        if len(frame) > len(rows):
            changes.append(f"{counted(len(frame) - len(rows), 'row')} only in the {which}")
        unshared = frame.columns.difference(columns, sort=False)
        if len(unshared):
            changes.append(f"only the {which} has the column {', '.join(unshared)}")
    return changes


def _only_in_one(first: Mapping[str, object], second: Mapping[str, object]) -> Iterator[str]:
    for which, names in (("first", first.keys() - second), ("second", second.keys() - first)):
        if names:
            yield f"only in the {which}: {', '.join(sorted(names))}"


def _changed_tables(first: Mapping[str, Path], second: Mapping[str, Path]) -> Iterator[str]:
    names = [name for name in first if name in second and name != _PROVENANCE]
    compared = {name: table_changes(_read(first[name]), _read(second[name])) for name in names}
    changed = {name: changes for name, changes in compared.items() if changes}
    yield from (f"{name}: {'; '.join(changes)}" for name, changes in changed.items())
    yield from _only_in_one(first, second)
    same = len(names) - len(changed)
    if same:
        yield f"{counted(same, 'other table' if changed else 'table')} unchanged"


def _changed_headline(first: Path, second: Path, chapter: str) -> list[str]:
    try:
        notebooks = [nbformat.read(folder / f"{chapter}.ipynb", as_version=4) for folder in (first, second)]
    except (OSError, ValueError, nbformat.ValidationError):  # the tables can be shared without it
        return []
    old, new = (Entry.of(chapter, one).headline.get("text", "") for one in notebooks)
    return [] if old == new else [f"was: {old}", f"now: {new}"]


def diff(first: Path, second: Path) -> str:
    """Every change reads from the first folder to the second."""
    old, new = _tables(first), _tables(second)
    chapters = [name for name in old if name in new]
    sections = {"Chapters": list(_only_in_one(old, new))}
    if chapters:
        sections["Data, settings and code"] = list(_changed_facts(old, new, chapters)) or ["unchanged"]
    sections |= {
        name: [*_changed_headline(first, second, name), *_changed_tables(old[name], new[name])] for name in chapters
    }
    lines = [f"From {first} to {second}"]
    for title, own in sections.items():
        wrapped = (
            textwrap.fill(line, 120, initial_indent="  ", subsequent_indent="      ", break_on_hyphens=False)
            for line in own
        )
        lines += ["", title, *wrapped] if own else []
    return "\n".join(lines)
