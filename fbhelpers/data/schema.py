"""`Schema`: a data dictionary that says what a table's columns mean, and how its files write them."""

import os
import warnings
from collections.abc import Collection, Mapping
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    model_validator,
)

from fbhelpers.data.file_format import FileFormat, client_parts
from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import find_class, fold, spelling_key
from fbhelpers.data.options import NUMERIC_TYPES, SINGLE_ROLES, Options, Type, check_roles, roles_of
from fbhelpers.data.positive import usual_positive
from fbhelpers.data.yaml_text import read_document, write_document
from fbhelpers.errors import DataWarning, InputError, listing, nearest
from fbhelpers.folders import write_whole

FORMAT = "fbhelpers schema"
FORMAT_VERSION = 1
OTHER = "other"
BOOLEAN_LEVELS = ("False", "True")
_COMMENTS = {
    "format": "A data dictionary. A release treats all of it as public: check that nothing here tells of a person.",
    "columns": "What the columns mean. Columns that are not listed are not read. A type is number, boolean, date, "
    "time, category, verbatim or token. A number may have bounds and a unit. An unlisted level is read as “other”.",
    "file": "How the file writes them.",
    "files": "How each of these clients' files writes them.",
}


def _as_labels(value: Any) -> Any:
    if isinstance(value, str):
        return tuple(filter(None, map(str.strip, value.split(","))))
    return tuple(map(label_text, value)) if isinstance(value, list | tuple) else value


def _or_none(value: Any) -> Any:
    return None if value in ("", "null", "~") else value


Labels = Annotated[tuple[str, ...], BeforeValidator(_as_labels)]
Name = Annotated[str | None, BeforeValidator(_or_none)]
_File = Annotated[FileFormat, PlainValidator(FileFormat.of), PlainSerializer(FileFormat.as_written)]


class Described(BaseModel):
    """A part of a file that people edit."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def of(cls, values: Mapping[str, Any], source: str = "The schema") -> Self:
        """Check the values, and name the first problem."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            first = min(error.errors(include_input=False), key=lambda found: found["type"] != "extra_forbidden")
            place = ".".join(map(str, first["loc"]))
            cause = first["msg"].removeprefix("Value error, ").removesuffix(".") + "."
            if first["type"] == "extra_forbidden":
                known = [*cls.model_fields, *Variable.model_fields]
                cause = f"there is no such field.{nearest(first['loc'][-1], known)}"
            raise InputError(f"{source} cannot be used: {place}{': ' if place else ''}{cause}") from None

    def but(self, **changes: Any) -> Self:
        """Return a checked copy with these fields changed."""
        values = {name: getattr(self, name) for name in type(self).model_fields}
        return self.of(values | changes)


class Variable(Described):
    """What one column means. A category without `levels` takes every label as it comes."""

    type: Type
    unit: Name = None
    bounds: tuple[float, float] | None = None
    cuts: tuple[float, ...] = ()
    levels: Labels = ()
    input: bool = True
    description: str = ""

    @model_validator(mode="after")
    def _fits_its_type(self) -> Self:
        if self.levels and not self.is_category and (self.type, self.levels) != ("boolean", BOOLEAN_LEVELS):
            raise ValueError("only a category has levels")
        if self.bounds and (self.kind != "number" or self.bounds[0] >= self.bounds[1]):
            raise ValueError("bounds are a number's [low, high]")
        if self.cuts and (not self.is_category or list(self.cuts) != sorted(set(self.cuts))):
            raise ValueError("cuts are the rising numbers between a category's bands")
        key = str if self.type == "verbatim" else spelling_key
        if len(set(map(key, self.levels))) < len(self.levels):
            raise ValueError("it lists a value twice")
        return self

    @property
    def is_category(self) -> bool:
        return self.type in ("category", "verbatim")

    @property
    def is_numeric(self) -> bool:
        """Whether a file writes it as a number."""
        return self.type in NUMERIC_TYPES

    @property
    def kind(self) -> Any:
        """How a model encodes it: as a number, boolean, date, category or token."""
        return {"time": "number", "verbatim": "category"}.get(self.type, self.type)

    @property
    def bands(self) -> tuple[str, ...]:
        """The labels of the bands between the `cuts`. A band includes its lower end."""
        if not self.cuts:
            return ()
        ends = list(map(label_text, self.cuts))
        between = [f"{low} to under {high}" for low, high in pairwise(ends)]
        return f"under {ends[0]}", *between, f"{ends[-1]} and over"

    @property
    def labels(self) -> tuple[str, ...]:
        """A category's bands and levels."""
        return tuple(dict.fromkeys([*self.bands, *self.levels])) if self.is_category else ()


class Meaning(Described):
    """What the columns mean, which all parties share. docs/data.md describes the fields."""

    target: Name = None
    classes: Labels = ()
    positive: Name = None
    group: Labels = ()
    client: Name = None
    time: Name = None
    person: Name = None
    independent_rows: bool = False
    split: Name = None
    columns: dict[str, Variable] = {}

    @model_validator(mode="after")
    def _roles_fit(self) -> Self:
        check_roles(self)
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("classes lists a value twice")
        if self.positive is not None and self.positive not in self.classes:
            raise ValueError(f"positive must be one of the classes, {listing(self.classes)}")
        if set(self.group) - set(self.columns):
            raise ValueError("group names a column that is not in columns")
        for name in filter(None, [self.client, self.person, self.split]):
            if not self.variables[name].is_category:
                raise ValueError(f"the {self.roles[name]} column {name!r} must be a category")
        return self

    @cached_property
    def roles(self) -> dict[str, str]:
        return roles_of(self)

    @cached_property
    def variables(self) -> dict[str, Variable]:
        """Every column that is read. One that only has a role is a category, or for the time a date."""
        variables = dict(self.columns)
        for name, role in self.roles.items():
            variables.setdefault(name, Variable(type="date" if role == "time" else "category"))
        if self.target and variables[self.target].is_category and self.classes:
            variables[self.target] = variables[self.target].model_copy(update={"levels": self.classes})
        return variables

    @cached_property
    def inputs(self) -> dict[str, Variable]:
        """The columns that a model learns from."""
        return {
            name: variable
            for name, variable in self.columns.items()
            if variable.input and self.roles.get(name, "group") == "group"
        }

    @property
    def continuous(self) -> bool:
        """Whether the target is a number without classes."""
        return self.target is not None and self.variables[self.target].type == "number" and not self.classes

    @property
    def positive_class(self) -> str:
        """The stated positive class, or else the one that the classes' names suggest."""
        return self.positive or usual_positive(self.classes, np.ones(len(self.classes)))


class Schema(Meaning):
    """A data dictionary: what a table's columns mean, and how its files write them.

    `table.schema` is a draft. Save it, read and edit the file, and then declare it:

    >>> table.schema.save("visits.yaml")
    >>> table = fb.load("visits.csv", schema="visits.yaml")

    Under a declared schema nothing is guessed, so no row changes how another is read.
    """

    file: _File = FileFormat()
    files: dict[str, _File] = {}
    _left_out: tuple[str, ...] = PrivateAttr(())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Schema) and self.as_written() == other.as_written()

    def __repr__(self) -> str:
        return f"<Schema of {listing(self.variables, 6)}>"

    def __str__(self) -> str:
        return write_document(FORMAT, FORMAT_VERSION, self.as_written(), _COMMENTS)

    @property
    def left_out(self) -> tuple[str, ...]:
        """Say what a draft does not list, since too few people have it. This quotes cells, and is never saved."""
        return self._left_out

    def as_written(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema as YAML.

        Warns:
            UserWarning: for each rare class, level or column that a draft has left out.
        """
        write_whole(Path(path).expanduser(), str(self))
        for note in self.left_out:
            warnings.warn(note, DataWarning, stacklevel=2)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Schema":
        """Read a schema that `save` wrote, or that someone has edited since."""
        advice = "`fbhelpers inspect FILE --save schema.yaml` drafts one."
        return cls.of(read_document(Path(path).expanduser(), FORMAT, FORMAT_VERSION, advice), str(path))

    def format_of(self, client: str | None) -> FileFormat:
        return self.files.get(client or "", self.file)

    def only(self, names: Collection[str]) -> "Schema":
        """Keep these columns, and the client or the person if reading them takes that."""
        formats = [file.only(names) for file in (self.file, *self.files.values())]
        kept = set(names)
        if any(client_parts(rule) for file in formats for rule in file.recode.values()):
            kept.add(str(self.client))
        if any(file.carried for file in formats):
            kept.add(str(self.person))
        changes: dict[str, Any] = {role: None for role in SINGLE_ROLES if getattr(self, role) not in kept}
        if "target" in changes:
            changes |= {"classes": (), "positive": None}
        return self.but(
            columns={name: variable for name, variable in self.columns.items() if name in kept},
            group=[name for name in self.group if name in kept],
            file=self.file.only(kept),
            files={client: file.only(kept) for client, file in self.files.items()},
            **changes,
        )

    def edited(self, options: Options) -> "Schema":
        """Apply the options of `fb.load`. One that gives a column a role or a type adds it, if it is not listed."""
        listed = set(map(fold, self.variables))
        added = [name for name in (*options.roles, *options.types, *options.drop) if fold(name) not in listed]
        options = options.matched([*self.variables, *added])
        columns = self._edited_columns(options)
        roles = {role: getattr(options, role) for role in (*SINGLE_ROLES, "group", "independent_rows")}
        changes = {role: value for role, value in roles.items() if value is not None}
        if options.person or options.independent_rows:
            changes = {"person": None, "independent_rows": False} | changes
        is_retyped = self.target in options.cuts or options.types.get(self.target or "") == "number"
        if options.target not in (None, self.target) or is_retyped:
            target = columns[str(options.target or self.target)]
            changes |= {"classes": target.labels or target.levels, "positive": None}
            if target.type == "boolean" and not target.levels:
                changes["classes"] = ("0", "1")
        if options.positive is not None:
            changes["positive"] = find_class(options.positive, changes.get("classes", self.classes))
        schema = self.but(
            columns=columns,
            file=self.file | options.file,
            files={client: file | options.file for client, file in self.files.items()},
            **changes,
        )
        unwanted = set(options.drop) - set(schema.roles)
        return schema.only(schema.variables.keys() - unwanted) if unwanted else schema

    def _edited_columns(self, options: Options) -> dict[str, Variable]:
        columns = dict(self.columns)

        def edit(name: str, **changes: Any) -> None:
            usual = Variable(type="date" if name == options.time else "category")
            columns[name] = columns.get(name, self.variables.get(name, usual)).but(**changes)

        for name, role in self.roles.items():  # a column that loses its role
            if role == "target" and options.target not in (None, name):
                edit(name, levels=self.variables[name].levels)
            elif role != "group" and getattr(options, role) not in (None, name):
                edit(name, input=False)
        if self.person and options.independent_rows:
            edit(self.person, input=False)
        for name, role in options.roles.items():
            if role in ("client", "person", "split") and name in columns and not columns[name].is_category:
                edit(name, type="category", bounds=None, levels=())
            elif name not in self.variables:
                edit(name)
        for name, kind in options.types.items():
            if name not in self.variables or self.variables[name].type != kind:
                edit(name, type=kind, levels=(), cuts=(), bounds=None)
        for name, cuts in options.cuts.items():
            if self.variables.get(name) is None or self.variables[name].cuts != cuts:
                edit(name, type="category", cuts=cuts, levels=(), bounds=None)
        for name, bounds in options.bounds.items():
            if columns.get(name, Variable(type="category")).kind not in ("number", "boolean"):
                raise InputError(f"bounds names {name!r}, which is not an input that holds numbers.")
            edit(name, type=columns[name].type.replace("boolean", "number"), bounds=bounds, levels=())
        for name in options.drop:
            edit(name, input=False)
        return columns
