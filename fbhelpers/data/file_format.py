"""`FileFormat`: the part of a schema that says how one file writes the columns."""

import codecs
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import NUMBER, find_column, fold
from fbhelpers.errors import InputError, brief, finite, listing, one_of, unknown

EVERY_COLUMN = "*"
CONVERSION = ("times", "plus")
Rule = Mapping[str, Any]  # {old: new} or {"times": a, "plus": b}, beside any {client: its own rule}
_COMMON_ENCODINGS = ("utf-8", "utf-16", "cp1250", "cp1251", "cp1252", "gbk", "shift_jis")
_SEPARATORS = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}
_BY_COLUMN = ("decimal", "dayfirst", "missing", "units", "labels", "recode")


def as_names(value: Any) -> tuple[str, ...]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        return tuple(map(str, value))
    return (str(value),)


def as_name(option: str, value: Any) -> str:
    names = as_names(value)
    if len(names) != 1:
        raise InputError(f"{option} takes one name, but is {brief(value)}.")
    return names[0]


def as_flag(option: str, value: Any) -> bool:
    if str(value).lower() not in ("true", "false"):
        raise InputError(f"{option} must be True or False, but is {brief(value)}.")
    return str(value).lower() == "true"


def as_number(name: str, value: Any) -> float:
    if isinstance(value, str) and NUMBER.fullmatch(value):
        value = float(value)
    return finite(name, value)


def per_column(option: str, value: Any, example: str) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"{option} must map names to values, as in {example}, but is {brief(value)}.")
    return {str(name): setting for name, setting in value.items()}


def _for_all_or_per_column(value: Any, check: Callable[[Any], Any]) -> dict[str, Any]:
    settings = value if isinstance(value, Mapping) else {EVERY_COLUMN: value}
    return {str(name): check(setting) for name, setting in settings.items()}


def _texts(option: str, value: Any, example: str) -> dict[str, str]:
    return {name: str(text) for name, text in per_column(option, value, example).items()}


def _rule(column: str, rule: Any, of_one_client: bool = False) -> Rule:
    """Check a rule of `recode`, and write its labels as text."""
    too_nested = (list, tuple, set, Mapping) if of_one_client else (list, tuple, set)
    if not isinstance(rule, Mapping) or any(isinstance(new, too_nested) for new in rule.values()):
        raise InputError(
            f"recode cannot read its rule for {column!r}. Give new labels, as in {{'1': 'yes', '2': 'yes'}}; cut "
            "points, as in [40, 65]; or a client's own rule, as in {'west': {'times': 0.4536}}."
        )
    converts = shared_part(rule).keys() <= set(CONVERSION)
    checked: dict[str, Any] = {}
    for old, new in rule.items():
        key = "" if pd.isna(old) else label_text(old)
        if isinstance(new, Mapping):
            checked[key] = _rule(column, new, of_one_client=True)
        elif converts:
            checked[key] = as_number(f"{old} in recode", new)
        else:
            checked[key] = None if pd.isna(new) or new in ("", "null", "~") else label_text(new)
    return checked


def shared_part(rule: Rule) -> Rule:
    """Return the part of a rule that applies to all clients."""
    return {old: new for old, new in rule.items() if not isinstance(new, Mapping)}


def client_parts(rule: Rule) -> dict[str, Rule]:
    return {client: part for client, part in rule.items() if isinstance(part, Mapping)}


def converts(rule: Rule) -> bool:
    """Return whether a rule changes the unit of numbers, for all clients or for one."""
    parts = [shared_part(rule), *client_parts(rule).values()]
    return any(part and part.keys() <= set(CONVERSION) for part in parts)


def _checked(option: str, value: Any) -> Any:
    match option:
        case "sheet" | "client":
            return as_name(option, value)
        case "columns" | "carried":
            return as_names(value)
        case "row_names":
            return as_flag(option, value)
        case "hidden_rows":
            return one_of("choice for hidden_rows,", value, ("include", "exclude"))
        case "not_data":
            rows = value if isinstance(value, list | tuple) else [value]
            return tuple(_texts(option, row, "[{'age': 'years'}]") for row in rows if row)
        case "rename":
            return _texts(option, value, "{'Alter': 'age'}")
        case "units":
            return _texts(option, value, "{'weight': 'lb'}")
        case "labels":
            columns = per_column(option, value, "{'sex': {'1': 'M'}}")
            return {name: _texts(option, labels, "{'sex': {'1': 'M'}}") for name, labels in columns.items()}
        case "recode":
            return {name: _rule(name, rule) for name, rule in per_column(option, value, "{'age': [40, 65]}").items()}
        case "missing":
            return _for_all_or_per_column(value, as_names)
        case "decimal":
            return _for_all_or_per_column(value, lambda mark: one_of("decimal mark", mark, (".", ",")))
        case "dayfirst":
            return _for_all_or_per_column(value, partial(as_flag, option))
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
    raise unknown("field of a file's format,", option, FORMAT_FIELDS)


class ColumnFormat(NamedTuple):
    """What a `FileFormat` says of one column. None stands for what it does not state."""

    name: str
    decimal: str | None
    dayfirst: bool | None
    missing: tuple[str, ...] | None
    unit: str | None
    labels: Mapping[str, str] | None
    rule: Rule

    @property
    def missing_numbers(self) -> list[float]:
        return [float(word) for word in self.missing or () if NUMBER.fullmatch(word)]


@dataclass(frozen=True)
class FileFormat:
    """How one file writes a table. docs/data.md describes the fields.

    In `decimal`, `dayfirst` and `missing`, the name `EVERY_COLUMN` stands for the columns that are not named.
    """

    sheet: str | None = None
    encoding: str | None = None
    separator: str | None = None
    columns: tuple[str, ...] = ()
    row_names: bool | None = None
    hidden_rows: str | None = None
    not_data: tuple[Mapping[str, str], ...] = ()
    rename: dict[str, str] = field(default_factory=dict)
    client: str | None = None
    decimal: dict[str, str] = field(default_factory=dict)
    dayfirst: dict[str, bool] = field(default_factory=dict)
    missing: dict[str, tuple[str, ...]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    labels: dict[str, dict[str, str]] = field(default_factory=dict)
    recode: dict[str, Rule] = field(default_factory=dict)
    carried: tuple[str, ...] = ()

    @classmethod
    def of(cls, values: Any) -> "FileFormat":
        """Check the values of options, or their text in a schema's file."""
        if isinstance(values, FileFormat):
            return values
        given = per_column("file", values or {}, "{'decimal': ','}")
        return cls(**{name: _checked(name, value) for name, value in given.items() if value is not None})

    @property
    def stated(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value not in (None, (), {})}

    def as_written(self) -> dict[str, Any]:
        """Return what a schema's file holds, where a setting for every column stands alone."""
        written = self.stated
        for name in ("decimal", "dayfirst", "missing"):
            if list(written.get(name, ())) == [EVERY_COLUMN]:
                written[name] = written[name][EVERY_COLUMN]
        return written

    def __or__(self, other: "FileFormat") -> "FileFormat":
        """Let the other format decide what it states. A setting for some columns leaves the others as they are."""
        changes = other.stated
        for name in ("rename", *_BY_COLUMN):
            if name in changes and EVERY_COLUMN not in changes[name]:
                changes[name] = {**getattr(self, name), **changes[name]}
        if other.decimal and not self.columns:  # so that the marks hold whatever the separator is
            changes.setdefault("separator", None)
        return replace(self, **changes)

    def _with_names(self, rename: Callable[[str, str], str | None]) -> "FileFormat":
        """Rename the columns in every setting, given the name and the setting. None removes the column."""
        changes: dict[str, Any] = {}
        for setting in _BY_COLUMN:
            changes[setting] = {}
            for name, value in getattr(self, setting).items():
                new = name if name == EVERY_COLUMN else rename(name, setting)
                if new is not None:
                    changes[setting][new] = value
        carried = [rename(name, "carried") for name in self.carried]
        return replace(self, carried=tuple(filter(None, carried)), **changes)

    def matched(self, columns: Collection[str]) -> "FileFormat":
        """Spell each column as it is among these, or refuse it."""
        return self._with_names(lambda name, setting: find_column(name, columns, setting))

    def only(self, columns: Collection[str]) -> "FileFormat":
        """Leave out what is said of other columns."""
        folded = set(map(fold, columns))
        return self._with_names(lambda name, _: name if fold(name) in folded else None)

    def of_column(self, name: str) -> ColumnFormat:
        return ColumnFormat(
            name,
            self.decimal.get(name, self.decimal.get(EVERY_COLUMN)),
            self.dayfirst.get(name, self.dayfirst.get(EVERY_COLUMN)),
            self.missing.get(name, self.missing.get(EVERY_COLUMN)),
            self.units.get(name),
            self.labels.get(name),
            self.recode.get(name, {}),
        )


FORMAT_FIELDS = tuple(setting.name for setting in fields(FileFormat))


def as_cuts(column: str, points: Iterable[Any]) -> tuple[float, ...]:
    cuts = tuple(as_number(f"A cut point of {column!r}", point) for point in points)
    if list(cuts) != sorted(set(cuts)):
        raise InputError(f"The cut points of {column!r} must rise, but are {listing(points)}.")
    return cuts
