"""Tell libraries from the user's code, and know which library calls depend only on their arguments."""

import re
import sys
import sysconfig
from functools import cache
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

_LIBRARY_FOLDERS = [sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")]
HEAP_TYPE = 1 << 9  # the flag of a class that was made at run time, as every class written in Python is
_IMMUTABLE_TYPE = 1 << 8

# The hash trusts these to compute from their arguments, apart from the names in `_READERS`. It trusts no other library.
_PURE_PACKAGES = {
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
    """Return whether this module is part of Python, of fbhelpers or of an installed package."""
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
    return any(path.is_relative_to(folder) for folder in _LIBRARY_FOLDERS)


def is_exported(thing: Any) -> bool:
    """Return whether this function or class can be imported from a library under its own name."""
    module_name = getattr(thing, "__module__", None)
    if not is_library(module_name):
        return False
    found: Any = sys.modules.get(str(module_name))
    for name in getattr(thing, "__qualname__", "").split("."):
        found = getattr(found, name, None)
    return getattr(found, "__func__", found) is thing


def is_user_defined(thing: Any) -> bool:
    """Return whether this module, class or function is the user's."""
    if isinstance(thing, ModuleType):
        return not is_library(thing.__name__)
    if is_exported(thing):
        return False
    if isinstance(thing, FunctionType):
        name = thing.__globals__.get("__name__", "")
        return not is_library(name) or getattr(sys.modules.get(name), "__dict__", None) is not thing.__globals__
    return bool(thing.__flags__ & HEAP_TYPE) and not thing.__flags__ & _IMMUTABLE_TYPE


def only_computes(path: str) -> bool:
    """Return whether the library function or value of this dotted name reads no file, clock or environment."""
    if _HARMLESS.match(path):
        return True
    package, *names = path.split(".")
    if package.lstrip("_") not in _PURE_PACKAGES or looks_up_code(path):
        return False
    return not any(_READERS.fullmatch(name) for name in names)


def looks_up_code(path: str) -> bool:
    """Return whether the library function of this dotted name finds code by a name that is known only at run time."""
    return _LOOKUPS.fullmatch(path) is not None


def release_of(path: str) -> str:
    """Return the version of the library that this dotted name is in. Algorithm versions stand in for fbhelpers' own."""
    package = path.partition(".")[0]
    if package == "fbhelpers":
        return ""
    return str(getattr(sys.modules.get(package), "__version__", ""))
