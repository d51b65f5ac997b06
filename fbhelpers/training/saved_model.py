"""The format of a model file. It is checked when written and when read, since a damaged model predicts nonsense."""

import json
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    StrictBool,
    StrictInt,
    ValidationError,
    field_validator,
    model_validator,
)

from fbhelpers.data.codes import CODES, Coded
from fbhelpers.data.encoding import MOST_LEVELS, OneHot, Scaler
from fbhelpers.data.options import Options
from fbhelpers.data.schema import Schema
from fbhelpers.data.table import Column, label_text
from fbhelpers.training.basis import Ramp

_Weight = Annotated[float, Field(strict=True, ge=-3.4e38, le=3.4e38)]  # what 32 bits hold


class _Saved(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class _Column(_Saved):
    name: str
    kind: Literal["number", "boolean", "date", "category", "pixel"]
    width: Annotated[StrictInt, Field(ge=1, le=MOST_LEVELS + 1)]
    bounds: tuple[float, float] | None


class _Input(_Saved):
    column: _Column
    centre: float = 0.0
    scale: Annotated[float, Field(gt=0)] = 1.0
    levels: tuple[str | None, ...] = ()
    pooled: StrictBool = False
    codes: tuple[Annotated[StrictInt, Field(ge=0, lt=CODES)], ...] | None = None

    @model_validator(mode="after")
    def _fits_its_column(self) -> Self:
        if self.column.kind == "category":
            needed = {"levels", "pooled"} if self.codes is None else {"codes"}
            known = self.levels if self.codes is None else self.codes
            fits = len(set(known)) == len(known) <= self.column.width - self.pooled
        else:
            needed = {"centre", "scale"}
            fits = self.column.width <= 2
        if not fits or not needed <= self.model_fields_set:
            raise ValueError(f"the input {self.column.name!r} does not fit its kind and width")
        return self

    def built(self) -> Scaler | OneHot | Coded:
        column = Column(**dict(self.column))
        if column.kind != "category":
            return Scaler(column, self.centre, self.scale)
        return OneHot(column, self.levels, self.pooled) if self.codes is None else Coded(column, self.codes)


class _Layer(_Saved):
    weights: Annotated[list[list[_Weight]], Field(fail_fast=True)]
    bias: Annotated[list[_Weight], Field(min_length=1, fail_fast=True)]


def _implied_schema(saved: dict[str, Any]) -> Schema:
    """Formats 1 and 2 have no schema, but only the inputs' kinds and any rules of `recode`."""
    columns: dict[str, Any] = {name: {"type": "verbatim", "input": False} for name in saved["group"]}
    for part in saved["inputs"]:
        kind = part["column"]["kind"]
        columns[part["column"]["name"]] = {"type": {"pixel": "number", "category": "verbatim"}.get(kind, kind)}
    classes = [label_text(label) for label in saved["classes"]]
    schema = Schema.of({"target": saved["target"], "classes": classes, "group": saved["group"], "columns": columns})
    rules = {name: rule for name, rule in saved.get("recode", {}).items() if name in columns}
    return schema.edited(Options.of({"recode": rules}))


class SavedModel(_Saved):
    """A whole model file. The fields with defaults are written only if they were given."""

    format: str
    version: int
    target: str
    classes: tuple[StrictBool | StrictInt | str | float, ...]  # none for a continuous target
    privacy: dict[str, StrictBool | StrictInt | float | str | list[str] | None]
    reading: dict[str, Any] = Field(alias="schema")
    inputs: Annotated[list[_Input], Field(min_length=1)]
    layers: Annotated[list[_Layer], Field(min_length=1)]
    positive: Annotated[StrictInt, Field(ge=0)]
    group: tuple[str, ...]
    offsets: list[tuple[tuple[str | None, ...], float | Annotated[list[float], Field(min_length=1)]]]
    ramps: tuple[Ramp, ...] = ()
    groups_by_code: StrictBool = False

    @field_validator("classes", mode="before")
    @classmethod
    def _labels_as_json(cls, labels: Any) -> Any:
        """The user's labels can be of any type. Those that JSON lacks, such as dates, are kept as text."""
        return json.loads(json.dumps(labels, default=str))

    @model_validator(mode="after")
    def _fits_together(self) -> Self:
        encoded = sum(part.column.width for part in self.inputs)
        if not all(0 <= ramp.source < encoded and -1e7 < ramp.low <= ramp.high < 1e7 for ramp in self.ramps):
            raise ValueError("its ramps do not fit its inputs")
        inputs = encoded + len(self.ramps) - len({ramp.source for ramp in self.ramps})
        widths = [inputs, *(len(layer.bias) for layer in self.layers)]
        shapes = [(len(layer.weights), set(map(len, layer.weights))) for layer in self.layers]
        expected_shapes = [(outputs, {inputs}) for inputs, outputs in pairwise(widths)]
        if shapes != expected_shapes or widths[-1] != (len(self.classes) or 1):
            raise ValueError("its layers do not fit together")
        if self.positive >= widths[-1] or len(set(self.classes)) < len(self.classes):
            raise ValueError("its classes repeat, or lack the positive one")
        schema = Schema.of(self.reading, "its schema")
        if len(self.classes) == 1 or schema.continuous == bool(self.classes):
            raise ValueError("it needs two classes or more, or a continuous target")
        for part in self.inputs:
            variable = schema.columns.get(part.column.name)
            if variable is None or variable.kind != part.column.kind.replace("pixel", "number"):
                raise ValueError(f"its schema does not describe the input {part.column.name!r}")
        key_length = 1 if self.groups_by_code else len(self.group)
        keys_fit = all(len(key) == key_length for key, _ in self.offsets)
        lacks_groups = not self.group and (self.offsets or self.groups_by_code)
        if not keys_fit or lacks_groups:
            raise ValueError("its thresholds do not fit its groups")
        if len({np.shape(offset) for _, offset in self.offsets}) > 1:
            raise ValueError("its groups have different numbers of thresholds")
        return self

    @classmethod
    def of(cls, saved: dict[str, Any]) -> Self:
        """Check a file's content. One of format 1 or 2 gets the schema that it implies."""
        try:
            if saved.get("version") in (1, 2):
                saved = saved | {"schema": _implied_schema(saved).as_written()}
            return cls.model_validate(saved)
        except ValidationError as error:
            first = error.errors(include_input=False)[0]
            place = ".".join(map(str, first["loc"]))
            reason = first["msg"].removeprefix("Value error, ")
            raise ValueError(f"{place}: {reason}" if place else reason) from None
