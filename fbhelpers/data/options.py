"""What the user says about their data, and matching the names in it to the data's own."""

import codecs
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

from fbhelpers.errors import InputError, finite, listing, one_of, unknown, whole

TYPES = ("number", "date", "category", "verbatim")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def fold(name: object) -> str:
    """A name without what people type differently: letter case, padding, and spaces for underscores or hyphens."""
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
    many = isinstance(value, Iterable) and not isinstance(value, str)
    return tuple(map(str, value)) if many else (str(value),)


def _name(option: str, value: Any) -> str:
    if len(names := _names(value)) != 1:
        raise InputError(f"{option} must name one column, but is {value!r}.")
    return names[0]


def _per_column(option: str, value: Any, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} must map column names to values, as in {example}, but is {value!r}.")
    return {str(name): one for name, one in value.items()}


def _bounds(column: str, pair: Any) -> tuple[float, float]:
    ends = [finite(f"A bound of {column!r}", end) for end in pair] if isinstance(pair, list | tuple) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"The bounds of {column!r} must be (low, high) with low below high, but are {pair!r}.")
    return ends[0], ends[1]


def _checked(option: str, value: Any) -> Any:
    match option:
        case "target" | "client" | "time" | "sheet":
            return _name(option, value)
        case "group" | "drop" | "columns":
            return _names(value)
        case "bounds":
            return {name: _bounds(name, pair) for name, pair in _per_column(option, value, "{'age': (0, 100)}").items()}
        case "types":
            given = _per_column(option, value, "{'zip': 'category'}")
            return {name: one_of("column type", kind, TYPES) for name, kind in given.items()}
        case "missing":
            return (
                {str(k): _names(words) for k, words in value.items()} if isinstance(value, Mapping) else _names(value)
            )
        case "sample":
            return whole("sample", value, 2)
        case "decimal":
            return one_of("decimal mark", value, (".", ","))
        case "dayfirst" if not isinstance(value, bool):
            raise InputError(f"dayfirst must be True or False, but is {value!r}.")
        case "separator":
            if len(mark := _SEPARATORS.get(str(value), str(value))) != 1 or mark in '"\r\n':
                raise InputError(f"separator must be one character, 'tab' or 'space', but is {value!r}.")
            return mark
        case "encoding":
            try:
                "".encode(value)
                return codecs.lookup(value).name
            except (LookupError, TypeError):
                raise unknown(
                    "encoding", value, ("utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "gbk", "shift_jis")
                ) from None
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

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            if name not in OPTION_NAMES:
                raise unknown("option of load", name, OPTION_NAMES)
        return cls(**{name: _checked(name, value) for name, value in given.items() if value is not None})

    def matched(self, columns: Iterable[str]) -> "Options":
        """The same options, with every column named as the data names it."""
        columns = list(columns)
        if self.target is None:
            raise InputError(f"Name the column to predict with target. The columns are {listing(columns, 40)}.")
        changes: dict[str, Any] = {}
        for option in ("target", "client", "time", "group", "drop", "bounds", "types", "missing"):
            value = getattr(self, option)
            if isinstance(value, str):
                changes[option] = find_column(value, columns, option)
            elif isinstance(value, Mapping):
                changes[option] = {find_column(name, columns, option): one for name, one in value.items()}
            elif option in ("group", "drop"):
                changes[option] = tuple(dict.fromkeys(find_column(name, columns, option) for name in value))
        matched = replace(self, **changes)
        if matched.target in (*matched.group, *matched.drop, matched.client, matched.time):
            raise InputError(
                f"{matched.target!r} is the target, so it cannot also be a group, client, time or dropped."
            )
        return matched

    @property
    def roles(self) -> dict[str, str]:
        """The columns that have a job besides being an input."""
        single = {self.time: "time", self.client: "client", self.target: "target"}
        return dict.fromkeys(self.group, "group") | {name: role for name, role in single.items() if name is not None}

    def missing_in(self, column: str) -> tuple[str, ...] | None:
        """The words that the user says mean “missing” in this column; None if they did not say."""
        return self.missing.get(column) if isinstance(self.missing, Mapping) else self.missing


OPTION_NAMES = tuple(option.name for option in fields(Options))
