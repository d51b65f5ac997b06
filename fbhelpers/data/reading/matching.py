"""Reading new rows so that their columns and labels match those that a model was trained on."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.options import Options, find_column, fold
from fbhelpers.data.reading.assembly import assemble
from fbhelpers.data.reading.cells import MAYBE_MISSING
from fbhelpers.data.reading.files import from_frame, read_file
from fbhelpers.data.reading.layout import clean_name
from fbhelpers.data.table import label_text
from fbhelpers.errors import InputError, listing, one_of

READING_OPTIONS = ("columns", "missing", "dayfirst", "decimal", "separator", "encoding", "sheet")
_TYPES = {"number": "number", "pixel": "number", "boolean": "verbatim", "date": "date", "category": "verbatim"}
_FLAGS = {"true": 1.0, "1": 1.0, "false": 0.0, "0": 0.0}


def _key(label: object) -> str:
    """What is left of a label without the differences that reading overlooks."""
    text = unicodedata.normalize("NFKC", label_text(label)).casefold().strip()
    try:
        return text if text[:2].isdigit() and text[0] == "0" else label_text(float(text))
    except ValueError:
        return text.removesuffix(".")


def as_known(values: pd.Series, known: Iterable[str | None]) -> pd.Series:
    """The column as categories, each spelt as the known label that it matches. Others stay as they are."""
    labels = [label for label in known if label is not None]
    exact = set(labels)
    by_key = {_key(label): label for label in labels}

    def match(value: object) -> str | None:
        text = label_text(value)
        return text if text in exact else by_key.get(_key(text), None if text.lower() in MAYBE_MISSING else text)

    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([*map(match, distinct), None], object)[codes], values.index, "category", values.name)


def _as_flags(values: pd.Series) -> pd.Series:
    words = as_known(values, _FLAGS).astype(object)
    if others := set(words.dropna()) - set(_FLAGS):
        raise InputError(f"Column {values.name!r} should hold 0 and 1, or true and false, but has {listing(others)}.")
    return words.map(_FLAGS).astype(float)


def read_like(source: Any, kinds: Mapping[str, str], given: Mapping[str, Any]) -> tuple[pd.DataFrame, Sequence[str]]:
    """The columns that `kinds` names, typed as it says, with a row for each of the source's; and any warnings."""
    for name in given:
        one_of("option of predict", name, READING_OPTIONS)
    types = {name: _TYPES[kind] for name, kind in kinds.items()}
    options = Options.of({**given, "target": next(iter(kinds)), "types": types})
    account = Account()
    if isinstance(source, pd.DataFrame):
        sheet = from_frame(source.reset_index(drop=True), "the DataFrame", options, account, "given")
    elif isinstance(source, str | os.PathLike):
        sheet = read_file(Path(source).expanduser(), options, account)
    else:
        raise InputError(f"Cannot predict from {type(source).__name__}. Give a DataFrame or the path of a file.")
    present = [fold(clean_name(name)) for name in sheet.frame]
    if absent := [name for name in kinds if fold(name) not in present]:
        raise InputError(f"The model needs the columns {listing(absent)}, which {sheet.name} lacks.")
    needed = replace(sheet, frame=sheet.frame.loc[:, np.isin(present, list(map(fold, kinds)))])
    frame, _, _ = assemble([needed], None, options, account)
    columns = {name: frame[find_column(name, frame, "input")] for name in kinds}
    frame = pd.DataFrame({name: _as_flags(one) if kinds[name] == "boolean" else one for name, one in columns.items()})
    return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) else frame, account.warnings
