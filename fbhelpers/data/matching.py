"""Match names and labels as people write them, whatever their letter case and padding."""

import re
import unicodedata
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.data.labels import label_text
from fbhelpers.errors import InputError, listing, unknown

SPELLINGS = {"True": ("true", "yes", "1", "y", "on"), "False": ("false", "no", "0", "n", "off")}
SURELY_MISSING = ("", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
# These mean “missing” among numbers or dates, and may be a category among words.
MAYBE_MISSING = ("na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "-", "--", ".")
NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_DECIMAL_COMMA = r"^(-?\d+),(\d\d?)$"  # 1,000 could be a thousand


@lru_cache(maxsize=2**14)
def fold(name: object) -> str:
    """Normalise a name, so that letter case, padding, and spaces for underscores or hyphens make no difference."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFKC", str(name)).casefold()).strip()


def find_column(name: str, columns: Iterable[str], role: str) -> str:
    columns = list(columns)
    matches = [name] if name in columns else [column for column in columns if fold(column) == fold(name)]
    if not matches:
        raise unknown(f"{role} column", name, columns)
    if len(matches) > 1:
        raise InputError(f"The {role} column {name!r} could be any of {listing(matches)}. Spell it exactly.")
    return matches[0]


def find_class(wanted: object, classes: Iterable[str]) -> str:
    classes = list(classes)
    text = label_text(wanted)
    if text in classes:
        return text
    spellings = SPELLINGS.get(text.capitalize(), (fold(text),))  # YAML turns yes into true
    matches = [name for name in classes if fold(name) in spellings]
    if len(matches) != 1:
        raise unknown("positive class", text, classes)
    return matches[0]


def means_missing(text: str) -> bool:
    return text.lower() in (*SURELY_MISSING, *MAYBE_MISSING)


def spelling_key(label: str) -> str:
    """Return a label without its letter case and a final full stop."""
    key = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"(?<=[a-z])\.$", "", key) if key.endswith(".") else key


def label_key(label: object) -> str:
    """Like `spelling_key`, but 1.0 is also 1. A release's hash codes are made from this, so it is part of a format."""
    text = unicodedata.normalize("NFKC", label_text(label)).casefold().strip()
    try:
        return text if text[:2].isdigit() and text[0] == "0" else label_text(float(text))
    except ValueError:
        return text.removesuffix(".")


def number_key(label: str) -> str:
    """Like `label_key`, but 2,5 is also 2.5."""
    return label_key(re.sub(_DECIMAL_COMMA, r"\1.\2", label))


LOOSELY = (str, spelling_key, number_key)


@lru_cache(maxsize=2**10)
def finder(labels: tuple[str, ...], keys: tuple[Callable[[str], str], ...] = LOOSELY) -> Callable[[str], int | None]:
    """Make a function that gives the position of the label that a text matches, by the first of `keys` that can."""
    indexes = [(key, {key(label): place for place, label in reversed(list(enumerate(labels)))}) for key in keys]

    def find(text: str) -> int | None:
        for key, index in indexes:
            place = index.get(key(text))
            if place is not None:
                return place
        return None

    return find


def as_known(values: pd.Series, known: Iterable[str | None]) -> pd.Series:
    """Return the column as categories, each spelt as the known label that it matches. Others stay as they are."""
    labels = tuple(label for label in known if label is not None)
    find = finder(labels)

    def match(value: object) -> str | None:
        text = label_text(value)
        place = find(text)
        if place is not None:
            return labels[place]
        return None if means_missing(text) else text

    codes, distinct = pd.factorize(values)
    matched = pd.Categorical(np.array([*map(match, distinct), None], object))
    return pd.Series(matched[codes], values.index, name=values.name)


def as_values(labels: tuple[str, ...]) -> tuple[Any, ...]:
    """Convert labels to numbers or to booleans, if all of them are such and none would lose its spelling."""
    if set(labels) <= set(SPELLINGS):
        return tuple(label == "True" for label in labels)
    if not all(NUMBER.fullmatch(label) and label_text(float(label)) == label for label in labels):
        return labels
    if all(float(label).is_integer() for label in labels):
        return tuple(map(int, labels))
    return tuple(map(float, labels))
