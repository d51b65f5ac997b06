"""Import paths, such as "rules.py:Scaffold(rate=2)" or "sklearn.metrics:f1_score"."""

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
from fbhelpers.usercode.naming import Named, call_user_code, described, is_code, named

_CALL = r"(?P<name>[^\W\d][\w.]*)\s*(?P<options>\(.*\))?"
_WITH_COLON = re.compile(rf"(?P<where>.+?\.py|[\w.]+):{_CALL}", re.DOTALL)
_WITH_DOT = re.compile(rf"(?P<where>[^\W\d][\w.]*)\.{_CALL}", re.DOTALL)
_WORDS = {"true": True, "false": False, "none": None}


def _parts(text: object) -> re.Match[str] | None:
    if not isinstance(text, str) or isinstance(text, Named):
        return None
    return _WITH_COLON.fullmatch(text.strip()) or _WITH_DOT.fullmatch(text.strip())


def _file(where: str, folder: Path) -> Path:
    return folder / Path(where if where.endswith(".py") else f"{where.replace('.', '/')}.py").expanduser()


def beside(folder: Path, text: Any) -> Any:
    """An import path made absolute, if its file lies in this folder. Anything else stays as it is."""
    if (parts := _parts(text)) and (file := _file(parts["where"], folder)).is_file():
        return f"{file.resolve()}:{parts['name']}{parts['options'] or ''}"
    return text


def without_folder(text: Any) -> Any:
    """An import path as a shared report shows it."""
    parts = _parts(text)
    return text.replace(parts["where"], Path(parts["where"]).name, 1) if parts else text


@lru_cache(maxsize=32)
def _run(file: Path, content: bytes) -> dict[str, Any]:
    """An edited file is run again. No module is left behind, so its code travels to workers whole."""
    return runpy.run_path(str(file), run_name=f"<{file.stem}>")


def _variables(where: str) -> Mapping[str, Any]:
    file = _file(where, Path.cwd())
    is_file = where.endswith(".py") or file.is_file()
    if (folder := str(file.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.append(folder)
    return _run(file, file.read_bytes()) if is_file else vars(import_module(where))


def _options(text: str) -> dict[str, Any]:
    """Python's literals. A bare word is text."""
    call = ast.parse(f"call{text}", mode="eval").body
    if not isinstance(call, ast.Call) or call.args:
        raise ValueError("options need names")
    return {
        str(one.arg): _WORDS.get(one.value.id, one.value.id)
        if isinstance(one.value, ast.Name)
        else ast.literal_eval(one.value)
        for one in call.keywords
    }


def _imported(parts: re.Match[str], what: str) -> tuple[Any, dict[str, Any]]:
    cannot = f"Cannot import the {what} {parts.string!r}"
    try:
        options = _options(parts["options"] or "()")
    except (ValueError, SyntaxError):
        raise InputError(f"{cannot}. Write its options as in (rate=0.5, sizes=[8, 8]).") from None
    try:
        variables = _variables(parts["where"])
    except (Exception, SystemExit) as error:
        raise InputError(f"{cannot}. {described(error)}") from error
    first, *rest = parts["name"].split(".")
    try:
        return reduce(getattr, rest, variables[first]), options
    except (KeyError, AttributeError):
        raise InputError(f"{cannot}: {parts['where']} has no {parts['name']}.{nearest(first, variables)}") from None


def own_code(given: Any, what: str, build_classes: bool = True, short: bool = False) -> Named | None:
    """The user's own code, from an import path, `fb.named` or the thing itself. None for any other text or value.

    An import path's options go to a class, which is then built, or else to each call. Its name is the path as
    it was given, or if `short`, without the file or module.
    """
    if isinstance(given, Named):
        return given
    if not (parts := _parts(given)):
        return named(given) if is_code(given) else None
    thing, options = _imported(parts, what)
    who = f"The {what} {without_folder(given)!r}"
    if not is_code(thing) or (options and not callable(thing)):
        raise InputError(f"{who} must be a function or a class, but is of type {type(thing).__name__}.")
    if isinstance(thing, type) and build_classes:
        thing = call_user_code(who, thing, **options)
    elif options:
        call_user_code(who, inspect.signature(thing).bind_partial, **options)
        thing = partial(thing, **options)
    own = named(thing, parts["name"] + (parts["options"] or "") if short else given)
    own.source = given
    return own
