"""Parameter values from the text that flags, papermill and YAML deliver. Pydantic does the rest."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any

import yaml
from pydantic import Field, TypeAdapter, ValidationError

from fbhelpers.data.yaml_text import parse_yaml
from fbhelpers.usercode.importing import own_code
from fbhelpers.usercode.naming import Named


def to_none(value: Any) -> Any:
    if isinstance(value, str) and value.strip().casefold() in ("none", "null", "~", ""):
        return None
    return value


def to_number(value: Any) -> Any:
    if isinstance(value, bool):  # pydantic would take true for 1
        raise ValueError("Input should be a number")
    return to_none(value)


def to_number_or_auto(value: Any) -> Any:
    return "auto" if to_number(value) is None else value


def to_items(value: Any) -> Any:
    """A list from one value, or from text such as "[1, 2]" or "iid, dirichlet(alpha=1, by=target)"."""
    if isinstance(value, Named):
        return [value]
    if isinstance(value, str):
        inner = value.strip()[1:-1] if re.fullmatch(r"\s*\[.*\]\s*", value, re.DOTALL) else value
        return [item.strip().strip("'\"") for item in re.split(r",(?![^()]*\))", inner) if item.strip()]
    return list(value) if isinstance(value, Sequence) else [value]


def to_items_or_none(value: Any) -> Any:
    return None if to_none(value) is None else to_items(value)


def to_name_or_own(what: str, value: Any) -> Any:
    """A built-in name as it is, or the user's own code under its name."""
    if own := own_code(value, what, build_classes=what != "model", short=True):
        return own
    if not isinstance(value, str | int | float):
        raise ValueError(f"Give a name, an import path such as 'mine.py:name', or your own {what}")
    return str(value)


def as_given(value: Any) -> Any:
    """Code that came by import path goes on as that path."""
    return getattr(value, "source", None) or value


def to_flag_or_text(value: Any) -> Any:
    with suppress(ValidationError):
        return TypeAdapter(bool | None).validate_python(to_none(value))
    return value


def to_names(value: Any) -> Any:
    """Column names. The word none, unlike a blank or null, turns off those that a named dataset has by default."""
    return [] if isinstance(value, str) and value.strip().casefold() == "none" else to_items_or_none(value)


def to_label(value: Any) -> Any:
    """Text that may well be "None" or a space."""
    return None if value in (None, "", "null", "~") else str(value)


def to_mapping(value: Any) -> Any:
    """A mapping, also from text such as "{age: [0, 100]}"."""
    try:
        return parse_yaml(value) if isinstance(to_none(value), str) else to_none(value)
    except yaml.YAMLError:
        raise ValueError("Write it as {column: value, ...}") from None


def to_words(value: Any) -> Any:
    """A list of words, or a list for each column."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        value = to_mapping(value)
    if isinstance(value, Mapping):
        return {column: to_items(words) for column, words in value.items()}
    return None if to_label(value) is None else to_items(value)


def like(default: Any, value: Any) -> Any:
    """Read the text of a notebook's own parameter as the kind of value that its default is."""
    if isinstance(default, list | tuple):
        example = default[0] if default else None
        return [like(example, item) for item in to_items_or_none(value) or ()]
    if isinstance(value, list):
        return [like(None, item) for item in value]
    if isinstance(value, dict):
        return {name: like(None, item) for name, item in value.items()}
    if isinstance(default, str) or not isinstance(value, str):
        return value
    if to_none(value) is None:
        return None
    if isinstance(default, bool):
        return TypeAdapter(bool).validate_python(value)
    if isinstance(default, int | float):
        return TypeAdapter(int | float).validate_python(value)
    if isinstance(default, dict):
        return like(None, to_mapping(value))
    with suppress(ValidationError):
        return TypeAdapter(Annotated[int | float | bool, Field(union_mode="left_to_right")]).validate_python(value)
    return value


def to_sources(value: Any) -> Any:
    """One name or path, or a list of paths. A comma separates paths unless it is part of an existing one."""
    if isinstance(value, os.PathLike) or (isinstance(value, str) and ("," not in value or os.path.exists(value))):  # noqa: PTH110
        return os.fspath(value)
    return [os.fspath(one) if isinstance(one, os.PathLike) else one for one in to_items(value)]
