"""The options of `fb.load`: checked, and matched to the data's column names."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from fbhelpers.errors import InputError, brief, finite, listing, one_of, unknown, whole

TYPES = ("number", "date", "category", "verbatim")
CONVERSION = ("times", "plus")
SPELLINGS = {"true": ("true", "yes", "1", "y", "on"), "false": ("false", "no", "0", "n", "off")}
SURELY_MISSING = ("", "?", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!")
_NUMBER = re.compile(r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*")
_SINGLE_ROLES = ("time", "person", "split", "client", "target")
_COMMON_ENCODINGS = ("utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "gbk", "shift_jis")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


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


def _names(value: Any) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)


def _name(option: str, value: Any) -> str:
    names = _names(value)
    if len(names) != 1:
        raise InputError(f"{option} must name one column, but is {brief(value)}.")
    return names[0]


def _per_column(option: str, value: Any, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} must map column names to values, as in {example}, but is {brief(value)}.")
    return {str(name): setting for name, setting in value.items()}


def _bounds(column: str, pair: Any) -> tuple[float, float]:
    ends = [finite(f"A bound of {column!r}", end) for end in pair] if isinstance(pair, list | tuple) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"The bounds of {column!r} must be (low, high) with low below high, but are {brief(pair)}.")
    return ends[0], ends[1]


def _number(name: str, value: Any) -> float:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        value = float(value)
    return finite(name, value)


def _rule(column: str, rule: Any, of_one_client: bool = False) -> Any:
    """Check a recode rule: cut points, {old: new}, {"times": a, "plus": b}, or one of the last two for a client."""
    if isinstance(rule, list | tuple) and rule and not of_one_client:
        cuts = tuple(_number(f"A cut point of {column!r}", cut) for cut in rule)
        if list(cuts) != sorted(set(cuts)):
            raise InputError(f"The cut points of {column!r} must rise, but are {listing(rule)}.")
        return cuts
    too_nested = (list, tuple, set, Mapping) if of_one_client else (list, tuple, set)
    if not isinstance(rule, Mapping) or any(isinstance(new, too_nested) for new in rule.values()):
        raise InputError(
            f"recode cannot read its rule for {column!r}. Give new labels, as in {{'1': 'yes', '2': 'yes'}}; cut "
            "points, as in [40, 65]; or a client's own rule, as in {'west': {'times': 0.4536}}."
        )
    per_client = {}
    shared = {}
    for key, value in rule.items():
        if isinstance(value, Mapping):
            per_client[key] = _rule(column, value, of_one_client=True)
        else:
            shared[key] = value
    if shared.keys() <= set(CONVERSION):
        return per_client | {step: _number(f"{step} in recode", value) for step, value in shared.items()}
    return per_client | {old: None if new in ("", "null", "~") else new for old, new in shared.items()}


def _checked(option: str, value: Any) -> Any:
    match option:
        case "target" | "client" | "time" | "person" | "split" | "sheet":
            return _name(option, value)
        case "group" | "drop" | "columns":
            return _names(value)
        case "bounds":
            return {name: _bounds(name, pair) for name, pair in _per_column(option, value, "{'age': (0, 100)}").items()}
        case "types":
            given = _per_column(option, value, "{'zip': 'category'}")
            return {name: one_of("column type", kind, TYPES) for name, kind in given.items()}
        case "recode":
            return {name: _rule(name, rule) for name, rule in _per_column(option, value, "{'age': [40, 65]}").items()}
        case "missing" if isinstance(value, Mapping):
            return {str(name): _names(words) for name, words in value.items()}
        case "missing":
            return _names(value)
        case "sample":
            return whole("sample", value, 2)
        case "decimal":
            return one_of("decimal mark", value, (".", ","))
        case "dayfirst" if not isinstance(value, bool):
            raise InputError(f"dayfirst must be True or False, but is {brief(value)}.")
        case "separator":
            mark = _SEPARATORS.get(str(value), str(value))
            if len(mark) != 1 or mark in '"\r\n':
                raise InputError(f"separator must be one character, 'tab' or 'space', but is {brief(value)}.")
            return mark
        case "encoding":
            try:
                "".encode(value)  # refuses codecs that are not for text, such as hex
                return codecs.lookup(value).name
            except (LookupError, TypeError):
                raise unknown("encoding", value, _COMMON_ENCODINGS) from None
    return value


@dataclass(frozen=True)
class Options:
    """The keywords of `fb.load`, which describes them."""

    target: str | None = None
    group: tuple[str, ...] = ()
    client: str | None = None
    time: str | None = None
    drop: tuple[str, ...] = ()
    positive: object = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    missing: tuple[str, ...] | Mapping[str, tuple[str, ...]] | None = None
    columns: tuple[str, ...] | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    separator: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    sample: int | None = None
    person: str | None = None
    split: str | None = None
    recode: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            if name not in OPTION_NAMES:
                raise unknown("option of load", name, OPTION_NAMES)
        return cls(**{name: _checked(name, value) for name, value in given.items() if value is not None})

    def matched(self, columns: Iterable[str]) -> "Options":
        """Return the same options, with every column spelt as it is in the data."""
        columns = list(columns)
        if self.target is None:
            raise InputError(f"Name the column to predict with target. The columns are {listing(columns, 40)}.")
        changes: dict[str, Any] = {}
        for option in (*_SINGLE_ROLES[::-1], "group", "drop", "bounds", "types", "missing", "recode"):
            value = getattr(self, option)
            if isinstance(value, str):
                changes[option] = find_column(value, columns, option)
            elif isinstance(value, Mapping):
                changes[option] = {find_column(name, columns, option): setting for name, setting in value.items()}
            elif option in ("group", "drop"):
                changes[option] = tuple(dict.fromkeys(find_column(name, columns, option) for name in value))
        matched = replace(self, **changes)
        if matched.target in (*matched.group, *matched.drop, matched.client, matched.time, matched.person):
            raise InputError(
                f"{matched.target!r} is the target, so it cannot also be a group, client, person, time or dropped."
            )
        if matched.split and matched.roles[matched.split] != "split":
            raise InputError(
                f"{matched.split!r} is the split, so it cannot also be the {matched.roles[matched.split]}."
            )
        return matched

    @cached_property
    def roles(self) -> dict[str, str]:
        """The role of each column that has one other than being an input."""
        single = {getattr(self, role): role for role in _SINGLE_ROLES if getattr(self, role) is not None}
        return dict.fromkeys(self.group, "group") | single

    def missing_in(self, column: str) -> tuple[str, ...] | None:
        """Return the words that the user has listed as missing in this column, or None if they gave no list."""
        return self.missing.get(column) if isinstance(self.missing, Mapping) else self.missing

    def missing_numbers(self, column: str) -> list[float]:
        return [float(word) for word in self.missing_in(column) or () if _NUMBER.fullmatch(word)]

    def settles_words(self, column: str) -> bool:
        """Return whether the user has said which words are missing. A list of only numbers, such as 999, does not."""
        listed = self.missing_in(column)
        if listed is None:
            return False
        only_numbers = len(listed) > 0 and len(listed) == len(self.missing_numbers(column))
        return not only_numbers

    def missing_words(self, column: str) -> tuple[str, ...]:
        """Return the words that mean a missing value in this column, in lower case.

        They include "?" and spreadsheet errors, unless the user gave an empty list or the column is verbatim.
        """
        listed = self.missing_in(column)
        usual = ("",) if listed == () or self.types.get(column) == "verbatim" else SURELY_MISSING
        return (*usual, *(word.strip().lower() for word in listed or ()))


OPTION_NAMES = tuple(option.name for option in fields(Options))
