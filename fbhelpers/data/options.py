"""The options of `fb.load`, which are edits to a schema."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, get_args

from fbhelpers.data.file_format import FileFormat, as_cuts, as_flag, as_name, as_names, per_column
from fbhelpers.data.matching import find_column
from fbhelpers.errors import InputError, brief, finite, one_of, unknown, whole

Type = Literal["number", "boolean", "date", "time", "category", "verbatim", "token"]
TYPES = get_args(Type)
NUMERIC_TYPES = ("number", "boolean", "token")  # a file writes them as numbers
SINGLE_ROLES = ("time", "person", "split", "client", "target")
READING_OPTIONS = (
    *("columns", "rename", "missing", "recode", "units", "dayfirst", "decimal"),
    *("separator", "encoding", "sheet", "hidden_rows"),
)
OPTION_NAMES = (
    *("schema", *SINGLE_ROLES, "group", "independent_rows", "drop", "positive", "bounds", "types", "sample"),
    *READING_OPTIONS,
)


def _bounds(column: str, pair: Any) -> tuple[float, float]:
    ends = [finite(f"A bound of {column!r}", end) for end in pair] if isinstance(pair, list | tuple) else []
    if len(ends) != 2 or ends[0] >= ends[1]:
        raise InputError(f"The bounds of {column!r} must be (low, high) with low below high, but are {brief(pair)}.")
    return ends[0], ends[1]


def _checked(option: str, value: Any) -> Any:
    match option:
        case "group" | "drop":
            return as_names(value)
        case "bounds":
            return {name: _bounds(name, pair) for name, pair in per_column(option, value, "{'age': (0, 100)}").items()}
        case "types":
            given = per_column(option, value, "{'zip': 'category'}")
            return {name: one_of("column type", kind, TYPES) for name, kind in given.items()}
        case "sample":
            return whole("sample", value, 2)
        case "independent_rows":
            return as_flag(option, value)
        case "positive":
            return value
    return as_name(option, value)


def roles_of(described: Any) -> dict[str, str]:
    """Return the role of each column to which options or a schema give one other than being an input."""
    single = {getattr(described, role): role for role in SINGLE_ROLES if getattr(described, role) is not None}
    return dict.fromkeys(described.group or (), "group") | single


def check_roles(described: Any) -> None:
    roles = roles_of(described)
    if described.target and described.target in (
        *(described.group or ()),
        *(getattr(described, role) for role in ("client", "time", "person")),
    ):
        raise InputError(f"{described.target!r} is the target, so it cannot also be a group, client, person or time.")
    if described.split and roles[described.split] != "split":
        raise InputError(f"{described.split!r} is the split, so it cannot also be the {roles[described.split]}.")
    if described.person and described.independent_rows:
        raise InputError("person and independent_rows contradict each other. Keep one.")


@dataclass(frozen=True)
class Options:
    """The keywords of `fb.load`, which describes them.

    Attributes:
        cuts: The rules of `recode` that cut numbers into bands.
        sheets: The sheets to read as one client each.
        file: The options that say how a file is written.
    """

    target: str | None = None
    group: tuple[str, ...] | None = None
    client: str | None = None
    time: str | None = None
    person: str | None = None
    split: str | None = None
    independent_rows: bool | None = None
    drop: tuple[str, ...] = ()
    positive: object = None
    bounds: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    cuts: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    sample: int | None = None
    sheets: tuple[str, ...] = ()
    file: FileFormat = field(default_factory=FileFormat)

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Check the keywords. `schema` is allowed among them, and left to the caller."""
        for name in given:
            if name not in OPTION_NAMES:
                raise unknown("option of load", name, OPTION_NAMES)
        values = {name: value for name, value in given.items() if value is not None and name != "schema"}
        file = {name: values.pop(name) for name in READING_OPTIONS if name in values}
        rules = per_column("recode", file.get("recode", {}), "{'age': [40, 65]}")
        cuts = {name: as_cuts(name, rule) for name, rule in rules.items() if isinstance(rule, list | tuple) and rule}
        file["recode"] = {name: rule for name, rule in rules.items() if name not in cuts}
        sheets = as_names(file.pop("sheet")) if len(as_names(file.get("sheet"))) > 1 else ()
        checked = {name: _checked(name, value) for name, value in values.items()}
        return cls(**checked, cuts=cuts, sheets=sheets, file=FileFormat.of(file))

    def matched(self, columns: Collection[str]) -> "Options":
        """Return the same options, with every column spelt as it is among these."""
        changes: dict[str, Any] = {}
        for option in (*SINGLE_ROLES[::-1], "group", "drop", "bounds", "types", "cuts"):
            value = getattr(self, option)
            noun = "recode" if option == "cuts" else option
            if isinstance(value, str):
                changes[option] = find_column(value, columns, noun)
            elif isinstance(value, Mapping):
                changes[option] = {find_column(name, columns, noun): setting for name, setting in value.items()}
            elif value:
                changes[option] = tuple(dict.fromkeys(find_column(name, columns, noun) for name in value))
        matched = replace(self, file=self.file.matched(columns), **changes)
        check_roles(matched)
        if matched.target in matched.drop:
            raise InputError(f"{matched.target!r} is the target, so it cannot also be dropped.")
        if matched.continuous and matched.positive is not None:
            raise InputError(f"{matched.target!r} is a continuous target, which has no positive class. Leave that out.")
        return matched

    @property
    def continuous(self) -> bool:
        """Whether they declare the target to be a number, and do not cut it into classes."""
        return self.types.get(self.target or "") == "number" and self.target not in self.cuts

    @cached_property
    def roles(self) -> dict[str, str]:
        return roles_of(self)
