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

_COMMA_OUTSIDE_PARENTHESES = re.compile(r",(?![^()]*\))")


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
    """Make a list from one value, or from text such as "[1, 2]" or "iid, dirichlet(alpha=1, by=target)"."""
    if isinstance(value, Named):
        return [value]
    if isinstance(value, str):
        text = value.strip()
        if text.startswith("[") and text.endswith("]"):
            text = text[1:-1]
        items = _COMMA_OUTSIDE_PARENTHESES.split(text)
        return [item.strip().strip("'\"") for item in items if item.strip()]
    if isinstance(value, Sequence):
        return list(value)
    return [value]


def to_items_or_none(value: Any) -> Any:
    return None if to_none(value) is None else to_items(value)


def to_name_or_own(what: str, value: Any) -> Any:
    """Return a built-in name as it is, or the user's own code under its name."""
    user_code = own_code(value, what, build_classes=what not in ("model", "optimizer"), short=True)
    if user_code:
        return user_code
    if not isinstance(value, str | int | float):
        raise ValueError(f"Give a name, an import path such as 'mine.py:name', or your own {what}")
    return str(value)


def as_given(value: Any) -> Any:
    """Serialise code that came from an import path as that path."""
    return getattr(value, "source", None) or value


def to_flag_or_text(value: Any) -> Any:
    with suppress(ValidationError):
        return TypeAdapter(bool | None).validate_python(to_none(value))
    return value


def to_names(value: Any) -> Any:
    """Read column names. The word none, unlike a blank or null, turns off a named dataset's default columns."""
    if isinstance(value, str) and value.strip().casefold() == "none":
        return []
    return to_items_or_none(value)


def to_label(value: Any) -> Any:
    """Read text for which "None" and a space are real values."""
    return None if value in (None, "", "null", "~") else str(value)


def to_mapping(value: Any) -> Any:
    """Read a mapping, also from text such as "{age: [0, 100]}"."""
    value = to_none(value)
    if not isinstance(value, str):
        return value
    try:
        return parse_yaml(value)
    except yaml.YAMLError:
        raise ValueError("Write it as {column: value, ...}") from None


def to_value_or_mapping(value: Any) -> Any:
    """Read one value for all columns, or a mapping with one for each."""
    return to_mapping(value) if isinstance(value, str) and value.lstrip().startswith("{") else to_none(value)


def to_name_or_list(value: Any) -> Any:
    """Read one name, which may have commas in it, or a list in brackets."""
    return to_items(value) if isinstance(value, str) and value.lstrip().startswith("[") else to_none(value)


def to_path_or_none(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else to_none(value)


def to_words(value: Any) -> Any:
    """Read a list of words, or a list for each column."""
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
    """Read one name or path, or a list of paths. A comma separates paths unless it is part of an existing one."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, str) and ("," not in value or os.path.exists(value)):  # noqa: PTH110
        return value
    return [os.fspath(item) if isinstance(item, os.PathLike) else item for item in to_items(value)]
