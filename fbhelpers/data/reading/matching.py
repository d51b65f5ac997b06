"""Reading new rows so that their columns and labels match those that a model was trained on."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.encoding import Encoder, OneHot
from fbhelpers.data.options import SURELY_MISSING, Options, find_column, fold
from fbhelpers.data.reading.assembly import assemble
from fbhelpers.data.reading.cells import MAYBE_MISSING
from fbhelpers.data.reading.files import from_frame, read_file
from fbhelpers.data.reading.pairs import HALVES, split_pairs
from fbhelpers.data.reading.recoding import label_key
from fbhelpers.data.table import label_text, with_columns
from fbhelpers.errors import InputError, listing, one_of

READING_OPTIONS = ("columns", "missing", "dayfirst", "decimal", "separator", "encoding", "sheet", "recode")
_TYPES = {"number": "number", "pixel": "number", "boolean": "verbatim", "date": "date", "category": "verbatim"}
_DECIMAL_COMMA = r"^(-?\d+),(\d\d?)$"  # 1,000 could be a thousand
_FLAGS = {"true": 1.0, "1": 1.0, "false": 0.0, "0": 0.0}


def means_missing(text: str) -> bool:
    return text.lower() in (*SURELY_MISSING, *MAYBE_MISSING)


def as_known(values: pd.Series, known: Iterable[str | None]) -> pd.Series:
    """The column as categories, each spelt as the known label that it matches. Others stay as they are."""
    labels = [label for label in known if label is not None]
    exact = set(labels)
    by_key = {label_key(label): label for label in labels}

    def match(value: object) -> str | None:
        text = label_text(value)
        if text in exact:
            return text
        keys = label_key(text), label_key(re.sub(_DECIMAL_COMMA, r"\1.\2", text))
        return next((by_key[key] for key in keys if key in by_key), None if means_missing(text) else text)

    codes, distinct = pd.factorize(values)
    return pd.Series(np.array([*map(match, distinct), None], object)[codes], values.index, "category", values.name)


def with_known_levels(frame: pd.DataFrame, encoder: Encoder) -> pd.DataFrame:
    """For an encoder whose levels are labels, so that the code 1.0 sets the input of "1", and NORTH that of North."""
    parts = [part for part in encoder.parts if isinstance(part, OneHot)]
    labels = {part.column.name: [label_text(one) for one in part.levels if one is not None] for part in parts}
    return with_columns(frame, {name: as_known(frame[name], known) for name, known in labels.items()})


def _as_flags(values: pd.Series) -> pd.Series:
    words = as_known(values, _FLAGS).astype(object)
    if others := set(words.dropna()) - set(_FLAGS):
        raise InputError(f"Column {values.name!r} should hold 0 and 1, or true and false, but has {listing(others)}.")
    return words.map(_FLAGS).astype(float)


def _whole_name(name: str) -> str:
    return name.removesuffix(HALVES[0]).removesuffix(HALVES[1])


def read_like(
    source: Any, kinds: Mapping[str, str], given: Mapping[str, Any], needer: str = "The model"
) -> tuple[pd.DataFrame, Sequence[str]]:
    """The columns that `kinds` names, typed as it says, with a row for each of the source's; and any warnings."""
    for name in given:
        one_of("option of predict", name, READING_OPTIONS)
    options = Options.of({**given, "target": _whole_name(next(iter(kinds)))})
    account = Account()
    if isinstance(source, pd.DataFrame):
        sheet = from_frame(source.reset_index(drop=True), "the DataFrame", options, account, "given")
    elif isinstance(source, str | os.PathLike):
        sheet = read_file(Path(source).expanduser(), options, account)
    else:
        raise InputError(f"Cannot predict from {type(source).__name__}. Give a DataFrame or the path of a file.")
    present = {fold(name) for name, _ in sheet.columns}
    pairs = {_whole_name(name) for name in kinds if name.endswith(HALVES) and fold(name) not in present}
    types = {name: _TYPES[kind] for name, kind in kinds.items() if _whole_name(name) not in pairs}
    types |= dict.fromkeys(pairs, "verbatim")
    if absent := [name for name in types if fold(name) not in present]:
        raise InputError(f"{needer} needs the columns {listing(absent)}, which {sheet.name} lacks.")
    wanted = set(map(fold, types))
    needed = replace(sheet, columns=[(name, values) for name, values in sheet.columns if fold(name) in wanted])
    recode = {name: rule for name, rule in options.recode.items() if fold(name) in wanted}
    frame, _, _ = assemble(
        [needed], None, replace(options, target=next(iter(types)), types=types, recode=recode), account
    )
    columns = {name: frame[find_column(name, frame, "input")].rename(name) for name in types}
    for name in pairs:
        columns |= split_pairs(columns[name], name, account)
    frame = pd.DataFrame(
        {name: _as_flags(columns[name]) if kind == "boolean" else columns[name] for name, kind in kinds.items()}
    )
    return frame.set_axis(source.index) if isinstance(source, pd.DataFrame) else frame, account.warnings
