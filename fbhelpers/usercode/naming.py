"""Names for the user's code, and error messages that say which piece of it failed."""

import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fbhelpers.errors import InputError, brief

Result = TypeVar("Result")


class Named(str):
    """A name that carries the user's code, so that it can be used wherever a built-in name can.

    Attributes:
        thing: The function, class or object.
        source: The import path that it came from, if any.
    """

    thing: Any
    source: str | None = None


def unnamed(thing: Any) -> Any:
    """Return the code that a `Named` carries, and any other value as it is."""
    return thing.thing if isinstance(thing, Named) else thing


def is_code(thing: Any) -> bool:
    """Return whether this is a function, a class, a torch module or a fusion rule, rather than a name or a number."""
    return callable(thing) or hasattr(thing, "fuse")


def label(thing: Any) -> str:
    """Return the name under which tables show a built-in name or the user's code."""
    if isinstance(thing, str):
        return str(thing)
    if isinstance(thing, partial):
        options = ", ".join(f"{name}={value}" for name, value in thing.keywords.items())
        return f"{label(thing.func)}({options})"
    return getattr(thing, "__name__", type(thing).__name__)


def named(thing: Any, name: str | None = None) -> Named:
    """A name for your own rule, scenario, measure or model, which can stand wherever a built-in name can.

    >>> fb.sweep(table, fusions=[fb.named(MyRule(0.1), "gentle"), fb.named(MyRule(1), "harsh")])

    Args:
        thing: The function or the object.
        name: What tables and figures call it; by default the name of the function or of the class.
    """
    if not is_code(thing) and not isinstance(thing, Named):
        raise InputError(f"fb.named takes your own function or object, but got {brief(thing)}.")
    result = Named(label(thing) if name is None else name)
    result.thing = unnamed(thing)
    return result


def describe_error(error: BaseException) -> str:
    """Give an error's type and text, and the first line of its traceback that is outside this package."""
    text = f"{type(error).__name__}: {error}"
    not_the_users = str(Path(__file__).parents[1]), "<f"  # the second matches "<frozen runpy>" and the like
    for frame in traceback.extract_tb(error.__traceback__):
        if not frame.filename.startswith(not_the_users):
            return f"{text} (line {frame.lineno}, in {frame.name})"
    return text


def call_user_code(who: str, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
    """Call the user's code, and turn any error into an InputError that starts with `who`, such as "The rule 'x'"."""
    try:
        return function(*arguments, **keywords)
    except InputError as error:
        raise InputError(f"{who.removesuffix(',')}: {error}") from error
    except Exception as error:
        raise InputError(f"{who} raised {describe_error(error)}") from error
