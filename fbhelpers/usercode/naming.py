"""The user's own code under a name, and errors that say whose they are."""

import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from fbhelpers.errors import InputError, brief

Result = TypeVar("Result")


class Named(str):
    """A name that carries what it stands for, so that it can go wherever a built-in name does.

    `source` is the import path that it came from, if any.
    """

    thing: Any
    source: str | None = None


def unnamed(thing: Any) -> Any:
    """What a `Named` stands for. Anything else stands for itself."""
    return thing.thing if isinstance(thing, Named) else thing


def is_code(thing: Any) -> bool:
    """Whether it is a function, a class, a torch module or a fusion rule, and not a name or a number."""
    return callable(thing) or hasattr(thing, "fuse")


def label(thing: Any) -> str:
    """What tables call it."""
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
    own = Named(label(thing) if name is None else name)
    own.thing = unnamed(thing)
    return own


def described(error: BaseException) -> str:
    """Its kind and text, and the first line outside this package that it passed through."""
    package = str(Path(__file__).parents[1])
    frames = [one for one in traceback.extract_tb(error.__traceback__) if not one.filename.startswith((package, "<f"))]
    where = f" (line {frames[0].lineno}, in {frames[0].name})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"


def call_user_code(who: str, function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
    """Call the user's code. `who` starts the message if it raises, as in "The scenario 'by_age'"."""
    try:
        return function(*arguments, **keywords)
    except InputError as error:
        raise InputError(f"{who.removesuffix(',')}: {error}") from error
    except Exception as error:
        raise InputError(f"{who} raised {described(error)}") from error
