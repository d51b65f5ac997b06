"""A hash of the user's code: its bytecode, its settings, and all other code of theirs that it refers to."""

import hashlib
import re
import sys
from collections.abc import Collection, Iterator
from functools import cache, cached_property, partial, singledispatch
from importlib import import_module
from importlib.util import find_spec
from types import (
    BuiltinFunctionType,
    CodeType,
    FunctionType,
    MappingProxyType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
)
from typing import Any

import numpy as np

from fbhelpers.usercode.libraries import (
    HEAP_TYPE,
    is_exported,
    is_installed,
    is_library,
    is_user_defined,
    looks_up_code,
    only_computes,
    release_of,
)
from fbhelpers.usercode.naming import Named, unnamed
from fbhelpers.usercode.references import (
    Reference,
    enclosed_references,
    enclosed_variables,
    global_references,
    names_in,
)

# Part of every hash. Raise it when results may have been stored under the hash of code that did not make them.
HASH_VERSION = 2
LEFT_BY_TRAINING = "_left_by_training"  # an attribute that `state.leaving_state` sets
CACHED_FUNCTION = type(cache(len))
_DISPATCHING_CODE = singledispatch(len).__code__  # type: ignore[attr-defined]
_PLAIN_TYPES = (type(None), type(...), type(NotImplemented), bool, int, float, complex, str, bytes)
_IGNORED_MEMBERS = {
    "__module__",
    "__doc__",
    "__dict__",
    "__weakref__",
    "__firstlineno__",
    "__annotate_func__",
    "_abc_impl",
}
_INTROSPECTION = {"__globals__", "__builtins__", "__subclasses__", "__annotations__", "f_globals"}
_QUERY_VARIABLE = re.compile(r"@[^\W\d]")  # as in rows.query("age > @LIMIT")


def members_of(holder: type | ModuleType) -> dict[str, Any]:
    """Return a class's or module's members by name, without the bookkeeping that Python and dataclasses add."""
    members = {}
    for name, value in sorted(vars(holder).items()):
        is_method = callable(value) or hasattr(value, "__get__")
        is_bookkeeping = name.startswith("__") and not is_method and type(value) not in _PLAIN_TYPES
        if name not in _IGNORED_MEMBERS and not is_bookkeeping:
            members[name] = value
    return members


def is_dispatching(thing: Any) -> bool:
    """Return whether this is a function that `functools.singledispatch` made."""
    return isinstance(thing, FunctionType) and thing.__code__ is _DISPATCHING_CODE


def is_compiled(thing: Any) -> bool:
    """Return whether numba compiled this from a Python function."""
    return str(type(thing).__module__).startswith("numba.") and callable(thing) and hasattr(thing, "__wrapped__")


def slots_of(thing: Any) -> list[str]:
    """List the slots that an object has from classes written in Python."""
    slots = []
    for base in type(thing).__mro__:
        if not base.__flags__ & HEAP_TYPE:
            continue
        for member in vars(base).values():
            if isinstance(member, MemberDescriptorType) and not member.__name__.startswith("__"):
                slots.append(member.__name__)
    return slots


def attributes_of(thing: Any) -> dict[str, Any]:
    in_slots = {name: getattr(thing, name) for name in slots_of(thing) if hasattr(thing, name)}
    return {**getattr(thing, "__dict__", {}), **in_slots}


def original_attributes(thing: Any) -> dict[str, Any]:
    """Return an object's attributes as they were before `fb.train` changed them.

    An attribute that the user has set since then keeps its new value.
    """
    attributes = attributes_of(thing)
    original_values, digests_after_training = attributes.pop(LEFT_BY_TRAINING, ({}, {}))
    for name, digest in digests_after_training.items():
        if name in attributes and CodeHash(attributes[name]).digest == digest:
            del attributes[name]
            if name in original_values:
                attributes[name] = original_values[name]
    return attributes


def _has_hidden_state(kind: type) -> bool:
    """Return whether a class's instances hold more than their attributes, as those of a subclass of dict do."""
    return any(isinstance(vars(base).get("__new__"), BuiltinFunctionType) for base in kind.__mro__[:-1])


def _library_name(thing: Any) -> str | None:
    """Return the dotted name of a callable that a library provides, such as `np.tanh` or `scipy.stats.norm`."""
    if isinstance(thing, BuiltinFunctionType) and is_library(thing.__module__):
        return f"{thing.__module__}.{thing.__name__}"
    if is_exported(thing):
        return f"{thing.__module__}.{thing.__qualname__}"
    module_names = [type(thing).__module__]
    if isinstance(thing, np.ufunc):
        module_names.append("scipy.special")
    for module_name in module_names:
        for name, value in getattr(sys.modules.get(module_name), "__dict__", {}).items():
            if value is thing:
                return f"{module_name}.{name}"
    return None


class CodeHash:
    """A traversal of everything that a value refers to. It stops at libraries, and notes what it cannot follow.

    Args:
        thing: The user's function, class or object, or any value.
        versioned: The functions and classes whose code a declared version stands for. Only their settings are read.

    Attributes:
        digest: A hash of everything that could be followed.
        user_code: The user's functions, classes, modules and objects that were reached.
        caches: The memoised functions that were reached.
        attributes: The names of all attributes that the code reads.
        unseen: What the code depends on but the digest does not cover.
        lookups: The part of `unseen` through which the code can reach more of the user's code or variables.
        unreadable: The part of `unseen` that is values with unknown content, other than resources such as locks.
    """

    def __init__(self, thing: Any, versioned: Collection[Any] = ()) -> None:
        self.user_code: list[Any] = []
        self.caches: list[Any] = []
        self.attributes: set[str] = set()
        self.unseen: set[str] = set()
        self.lookups: set[str] = set()
        self.unreadable: set[str] = set()
        self._versioned = versioned
        self._has_query_variable = False
        self._seen: dict[int, tuple[int, Any]] = {}
        self.digest = hashlib.sha256(repr((HASH_VERSION, self._read(thing))).encode()).hexdigest()[:16]
        self.lookups |= self.attributes & _INTROSPECTION
        if self._has_query_variable and self.attributes & {"query", "eval"}:
            self.lookups.add("a variable in a pandas query")
        self.unseen |= self.lookups | self.unreadable

    def _read(self, value: Any) -> Any:
        """Convert a value to nested plain values, whose repr is what is hashed."""
        if isinstance(value, Named):
            return self._read(value.thing)
        if type(value) is str and _QUERY_VARIABLE.search(value):
            self._has_query_variable = True
        if type(value) in _PLAIN_TYPES:
            return value
        if type(value) is tuple:
            return tuple(map(self._read, value))
        if isinstance(value, np.dtype):  # whether equal ones are the same object is an accident
            return repr(value)
        if type(value) is frozenset:  # likewise, so each is read as a new one
            value = frozenset(iter(value))
        if id(value) in self._seen:
            return "as", self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value  # kept, so that nothing else gets its id
        try:
            if isinstance(value, ModuleType):
                return self._module(value)
            if isinstance(value, type):
                return self._class(value)
            if isinstance(value, FunctionType):
                return self._function(value)
            if is_user_defined(type(value)):
                return self._user_object(value)
            return self._library_object(value)
        except Exception:  # such as an open file or a lock, which cannot be pickled
            kind = type(value).__name__
            self.unseen.add(kind)
            if not hasattr(value, "__enter__"):
                self.unreadable.add(kind)
            return kind, str(getattr(value, "name", ""))

    def _library(self, path: str) -> tuple[str, str]:
        if looks_up_code(path):
            self.lookups.add(path.removeprefix("builtins."))
        elif not only_computes(path):
            self.unseen.add(path.removeprefix("builtins."))
        return path, release_of(path)

    def _module(self, module: ModuleType) -> Any:
        """Read a whole module. It is passed around, for example to `getattr`, so any of its members may be used."""
        description = f"the module {module.__name__} as a whole"
        if not is_user_defined(module):
            self.unseen.add(description)
            return self._library(module.__name__)
        self.lookups.add(description)
        self.user_code.append(module)
        return self._read(members_of(module))

    def _class(self, kind: type) -> Any:
        if not is_user_defined(kind):
            return self._library(f"{kind.__module__}.{kind.__qualname__}")
        self.user_code.append(kind)
        members = members_of(kind)
        if kind in self._versioned:
            members = {name: value for name, value in members.items() if not hasattr(value, "__get__")}
        fields = [(name, field.metadata) for name, field in vars(kind).get("__dataclass_fields__", {}).items()]
        return kind.__qualname__, self._read((type(kind), kind.__bases__, members, fields))

    def _function(self, function: Any) -> Any:
        if is_exported(function):
            return self._library(f"{function.__module__}.{function.__qualname__}")
        if is_dispatching(function):
            return "singledispatch", self._read(function.registry)
        settings = self._read((function.__defaults__, function.__kwdefaults__, original_attributes(function)))
        if not is_user_defined(function):  # a library made it, as a decorator does
            maker = self._library(f"{function.__globals__['__name__']}.{function.__code__.co_qualname}")
            return maker, settings, [self._read(cell.cell_contents) for cell in enclosed_variables(function).values()]
        self.user_code.append(function)
        enclosed = [self._reference(reference) for reference in enclosed_references(function)]
        if function in self._versioned:
            return function.__qualname__, settings, enclosed
        names_used = names_in(function.__code__)
        self.attributes |= names_used.attributes
        imported = [self._import(name, names_used.attributes) for name in names_used.imports]
        used = [self._reference(reference) for reference in global_references(function)]
        return function.__qualname__, settings, enclosed, self._read(function.__code__), imported, used

    def _import(self, name: str, attributes: set[str]) -> Any:
        """Read an import inside a function. Any attribute that the function reads may belong to that module."""
        package = name.partition(".")[0]
        if package and package not in sys.modules:
            spec = find_spec(package)
            if spec is not None and (spec.origin in ("built-in", "frozen") or is_installed(spec.origin or "")):
                import_module(package)
        if not is_library(package):
            self.lookups.add(f"an import of {name} inside a function")
            return name
        for attribute in attributes:
            if only_computes(name) or looks_up_code(f"{name}.{attribute}"):
                self._library(f"{name}.{attribute}")
        return self._library(name)

    def _reference(self, reference: Reference) -> Any:
        steps, value, rest = reference
        for step in steps:
            if is_user_defined(step.module) and step.module not in self.user_code:
                self.user_code.append(step.module)
        if isinstance(value, type) and not is_user_defined(value):
            self._library(".".join([value.__module__, value.__qualname__, *rest]))
        if not steps or is_user_defined(steps[-1].module):
            return self._read(value)
        name = self._library(".".join([steps[-1].module.__name__, steps[-1].name, *rest]))
        if isinstance(value, type | FunctionType | ModuleType):
            return name, self._read(value)
        return name

    def _user_object(self, value: Any) -> Any:
        self.user_code.append(value)
        content = self._read((type(value), original_attributes(value)))
        if _has_hidden_state(type(value)):
            return content, self._pickled(value)
        return content

    def _library_object(self, value: Any) -> Any:
        kind = type(value)
        if kind is list:
            return list(map(self._read, value))
        if kind in (dict, MappingProxyType):
            return "dict", [self._read(pair) for pair in value.items()]
        if kind in (set, frozenset):
            return "set", [self._read(member) for member in sorted(value, key=repr)]
        if kind is CodeType:
            arguments = value.co_argcount, value.co_posonlyargcount, value.co_kwonlyargcount, value.co_flags
            names = value.co_names, value.co_varnames, value.co_freevars
            return value.co_code, value.co_exceptiontable, arguments, names, self._read(value.co_consts)
        if kind is np.ndarray or isinstance(value, np.generic):
            if value.dtype.hasobject:
                return str(value.dtype), value.shape, self._read(value.tolist())
            return kind.__name__, str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).digest()
        if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):  # its pickle holds its address
            return kind.__name__, value.requires_grad, self._read(value.detach().cpu().numpy())
        if kind in (staticmethod, classmethod):
            return kind.__name__, self._read(value.__func__)
        if kind is property:
            return kind.__name__, self._read((value.fget, value.fset, value.fdel))
        if kind is re.Pattern:
            return kind.__name__, value.pattern, value.flags
        if kind is cached_property:
            return kind.__name__, self._read(value.func)
        if callable(value):
            return self._library_callable(value)
        return self._pickled(value)

    def _library_callable(self, value: Any) -> Any:
        name = _library_name(value)
        if name is not None:
            return self._library(name)
        if isinstance(value, MethodType):
            return "method", self._read((value.__func__, value.__self__))
        if isinstance(value, partial):
            self.user_code.append(value)
            return "partial", self._read((value.func, value.args, value.keywords, vars(value)))
        if isinstance(value, CACHED_FUNCTION):
            self.caches.append(value)
            return "cache", self._read((value.__wrapped__, value.cache_parameters()))
        if isinstance(value, np.vectorize):
            return "vectorize", self._read(vars(value) | {"_ufunc": None})  # that is filled by the first call
        if is_compiled(value):
            return self._compiled(value)
        return self._pickled(value)

    def _compiled(self, value: Any) -> Any:
        """Read a function that numba compiled. Its machine code keeps the values that variables had at that time."""
        function = value.__wrapped__
        for steps, used, _ in [*global_references(function), *enclosed_references(function)]:
            if steps:
                is_fixed = not is_user_defined(steps[0].module)
            else:
                is_fixed = used is value or (callable(used) and _library_name(used) is not None)
            if not is_fixed:
                self.lookups.add(f"the variables that numba compiled into {function.__name__}")
        options = value.targetoptions, repr(value.locals), value._can_compile or repr(value.signatures)
        return self._read((type(value), function, options))

    def _pickled(self, value: Any) -> Any:
        """Read any other value through the parts that pickle would rebuild it from."""
        reduced = value.__reduce_ex__(4)
        if isinstance(reduced, str):
            raise TypeError("It is pickled by its name, which does not tell what it is.")
        parts = []
        for part in reduced:
            if isinstance(part, Iterator):
                part = list(part)
            parts.append(self._read(part))
        return parts


def _declaration(thing: Any) -> tuple[Any, list[Any]]:
    """Return the `version` that this function or class itself declares, or None, and the definitions that it covers."""
    while isinstance(thing, partial):
        thing = thing.func
    if isinstance(thing, MethodType):
        thing = thing.__func__
    if isinstance(thing, FunctionType | CACHED_FUNCTION):
        version = vars(thing).get("version")
        wrapped = vars(thing).get("__wrapped__")
        if version is getattr(wrapped, "version", None):  # functools.wraps copied it
            return None, []
        return version, [thing, wrapped]
    if not isinstance(thing, type):
        if "version" in attributes_of(thing):
            return None, []
        thing = type(thing)
    version = vars(thing).get("version")
    if hasattr(version, "__get__"):
        return None, []
    return version, list(thing.__mro__)


def version_of(thing: Any) -> str | None:
    """Return the version under which the runs of the user's code are stored, or None if they cannot be stored.

    It is a hash of the code and its settings, or else a declared version with a hash of the settings. A `version` that
    is inherited, that an instance holds or that the code reads is an ordinary setting, and declares nothing.
    """
    thing = unnamed(thing)
    walk = CodeHash(thing)
    version, definitions = _declaration(thing)
    if version is None or "version" in walk.attributes:
        if walk.unseen:
            return None
        return f"hash {walk.digest}"
    settings = CodeHash(thing, versioned=definitions)
    if settings.unreadable:
        return None
    return f"version {version}, settings {settings.digest}"
