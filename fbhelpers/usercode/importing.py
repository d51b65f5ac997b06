"""Load the user's code from an import path, such as "rules.py:Scaffold(rate=2)" or "sklearn.metrics:f1_score"."""

import ast
import inspect
import re
import runpy
import sys
from collections.abc import Mapping
from functools import lru_cache, partial, reduce
from importlib import import_module
from pathlib import Path
from typing import Any

from fbhelpers.errors import InputError, nearest
from fbhelpers.usercode.naming import Named, call_user_code, describe_error, is_code, named

_CALL = r"(?P<name>[^\W\d][\w.]*)\s*(?P<options>\(.*\))?"
_WITH_COLON = re.compile(rf"(?P<where>.+?\.py|[\w.]+):{_CALL}", re.DOTALL)
_WITH_DOT = re.compile(rf"(?P<where>[^\W\d][\w.]*)\.{_CALL}", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "none": None}
loaded_files: set[Path] = set()  # those that import paths have named in this process


def _parse(text: object) -> re.Match[str] | None:
    if not isinstance(text, str) or isinstance(text, Named):
        return None
    return _WITH_COLON.fullmatch(text.strip()) or _WITH_DOT.fullmatch(text.strip())


def _file(where: str, folder: Path) -> Path:
    """Return the file in this folder that a file name or a dotted module name would refer to."""
    if not where.endswith(".py"):
        where = where.replace(".", "/") + ".py"
    return folder / Path(where).expanduser()


def resolve_import_path(folder: Path, text: Any) -> Any:
    """Make an import path absolute if its file is in this folder. Any other value is returned as it is."""
    parts = _parse(text)
    if not parts:
        return text
    file = _file(parts["where"], folder)
    if not file.is_file():
        return text
    return f"{file.resolve()}:{parts['name']}{parts['options'] or ''}"


def without_folder(text: Any) -> Any:
    """Remove the folders from an import path, for a shared report. Any other value is returned as it is."""
    parts = _parse(text)
    if not parts:
        return text
    return text.replace(parts["where"], Path(parts["where"]).name, 1)


@lru_cache(maxsize=32)
def _run_file(file: Path, content: bytes) -> dict[str, Any]:
    """Run a file, and return its variables. `content` is only the cache's key, so that an edited file is run again.

    The file does not become a module, so its code is sent to workers by value.
    """
    return runpy.run_path(str(file), run_name=f"<{file.stem}>")


def _variables(where: str) -> Mapping[str, Any]:
    """Return the variables of a file, or else of a module. Either may import the modules beside it."""
    file = _file(where, Path.cwd())
    is_file = where.endswith(".py") or file.is_file()
    folder = str(file.parent if is_file else Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    if is_file:
        loaded_files.add(file.resolve())
        return _run_file(file, file.read_bytes())
    return vars(import_module(where))


def _options(text: str) -> dict[str, Any]:
    """Parse keyword arguments such as "(rate=2, mode=fast)". Values are Python literals, and a bare word is text."""
    call = ast.parse(f"call{text}", mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError("options need names")
    options: dict[str, Any] = {}
    for keyword in call.keywords:
        if isinstance(keyword.value, ast.Name):
            word = keyword.value.id
            options[str(keyword.arg)] = _CONSTANTS.get(word, word)
        else:
            options[str(keyword.arg)] = ast.literal_eval(keyword.value)
    return options


def _import(parts: re.Match[str], what: str) -> tuple[Any, dict[str, Any]]:
    failure = f"Cannot import the {what} {parts.string!r}"
    try:
        options = _options(parts["options"] or "()")
    except (ValueError, SyntaxError):
        raise InputError(f"{failure}. Write its options as in (rate=0.5, sizes=[8, 8]).") from None
    try:
        variables = _variables(parts["where"])
    except (Exception, SystemExit) as error:
        raise InputError(f"{failure}. {describe_error(error)}") from error
    first, *rest = parts["name"].split(".")
    try:
        return reduce(getattr, rest, variables[first]), options
    except (KeyError, AttributeError):
        raise InputError(f"{failure}: {parts['where']} has no {parts['name']}.{nearest(first, variables)}") from None


def own_code(given: Any, what: str, build_classes: bool = True, short: bool = False) -> Named | None:
    """Return the user's code, given an import path, the result of `fb.named` or the code itself; and otherwise None.

    Args:
        given: The value of an argument or a parameter.
        what: What the code is for, such as "scenario", for error messages.
        build_classes: Whether a class is instantiated with the path's options. Otherwise they go to each call.
        short: Whether the result's name leaves out the path's file or module.
    """
    if isinstance(given, Named):
        return given
    parts = _parse(given)
    if not parts:
        return named(given) if is_code(given) else None
    thing, options = _import(parts, what)
    who = f"The {what} {without_folder(given)!r}"
    if not is_code(thing) or (options and not callable(thing)):
        raise InputError(f"{who} must be a function or a class, but is of type {type(thing).__name__}.")
    if isinstance(thing, type) and build_classes:
        thing = call_user_code(who, thing, **options)
    elif options:
        call_user_code(who, inspect.signature(thing).bind_partial, **options)
        thing = partial(thing, **options)
    short_name = parts["name"] + (parts["options"] or "")
    code = named(thing, short_name if short else given)
    code.source = given
    return code
