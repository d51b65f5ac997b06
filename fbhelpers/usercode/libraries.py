"""Telling libraries from the user's own code, and knowing which library calls depend only on their arguments."""

import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_INSTALLED = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8

# The hash trusts these to compute from their arguments, apart from the names in `_READERS`. It trusts no other library.
_COMPUTING = {
    *("fbhelpers", "numba", "numpy", "opacus", "pandas", "scipy", "sklearn", "torch"),
    *("abc", "array", "bisect", "builtins", "cmath", "collections", "contextlib", "copy", "copyreg", "dataclasses"),
    *("datetime", "decimal", "enum", "fractions", "functools", "hashlib", "heapq", "itertools", "json", "logging"),
    *("math", "numbers", "operator", "pprint", "random", "re", "reprlib", "statistics", "string", "struct"),
    *("textwrap", "types", "typing", "warnings", "zlib"),
}
_HARMLESS = re.compile(r"argparse\.Namespace|pyarrow\.lib\.|sys\.(float_info|maxsize|stderr|stdout)|time\.sleep")
_READERS = re.compile(
    r"load(txt|_(?!state_dict).*)?|read(_.*)?|open(_.*)?|from_?file|fromregex|genfromtxt|memmap|input|(utc)?now|today|"
    r"io|npyio|DataSource|datasets|hub|model_zoo|package|serialization|ctypeslib"
)
_LOOKUPS = re.compile(
    r"(builtins\.(eval|exec|globals|__import__)|pandas\.(.*\.)?eval|sys\.(modules|_getframe)|"
    r"_?(frozen_)?importlib\w*|inspect|pkgutil|pydoc|runpy)(\..*)?"
)


def is_library(module_name: str | None) -> bool:
    """Whether this module is part of Python, of fbhelpers or of an installed package."""
    name = (module_name or "").partition(".")[0]
    package = sys.modules.get(name)
    if package is None or name == "__main__":
        return False
    if name == "fbhelpers":
        return True
    location = vars(package).get("__file__") or next(iter(vars(package).get("__path__", ())), None)
    if location is None:
        return name in sys.stdlib_module_names
    return is_installed(location)


@cache
def is_installed(location: str) -> bool:
    path = Path(location)
    if "site-packages" in path.parts or "dist-packages" in path.parts:
        return True
    return any(path.is_relative_to(folder) for folder in _INSTALLED)


def is_exported(thing: Any) -> bool:
    """Whether a library has this function or class under its name, so that the name stands for it."""
    module_name = getattr(thing, "__module__", None)
    if not is_library(module_name):
        return False
    found: Any = sys.modules.get(str(module_name))
    for name in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is thing


def is_own(thing: Any) -> bool:
    """Whether this module, class or function is the user's."""
    if isinstance(thing, ModuleType):
        return not is_library(thing.__name__)
    if is_exported(thing):
        return False
    if isinstance(thing, FunctionType):
        name = thing.__globals__.get("__name__", "")
        return not is_library(name) or getattr(sys.modules.get(name), "__dict__", None) is not thing.__globals__
    return bool(thing.__flags__ & _HEAP_TYPE) and not thing.__flags__ & _IMMUTABLE_TYPE


def only_computes(path: str) -> bool:
    """Whether the library's function or value of this dotted name reads nothing, such as a file or the environment."""
    if _HARMLESS.match(path):
        return True
    package, *names = path.split(".")
    if package.lstrip("_") not in _COMPUTING or looks_up_code(path):
        return False
    return not any(_READERS.fullmatch(name) for name in names)


def looks_up_code(path: str) -> bool:
    """Whether the library's function of this dotted name finds code by a name that is known only at run time."""
    return _LOOKUPS.fullmatch(path) is not None


def release_of(path: str) -> str:
    """The version of the library with this dotted name. Our own code has algorithm versions for that."""
    package = path.partition(".")[0]
    if package == "fbhelpers":
        return ""
    return str(getattr(sys.modules.get(package), "__version__", ""))
