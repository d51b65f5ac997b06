"""Send the user's code to workers by value, so that they run the code that was hashed.

Pickle and cloudpickle send a function of an imported module by its name. A worker then runs whatever it imported
under that name, which can be older or newer than the code in this process. Cloudpickle's own `register_pickle_by_value`
is not enough: it sends whole modules, splits variables that closures share, and merges a class with its earlier copies.
"""

import io
import pickle
import sys
import uuid
from collections.abc import Callable, Mapping
from enum import Enum
from functools import cached_property, lru_cache, partial, singledispatch
from importlib import import_module
from types import CellType, CodeType, FunctionType, MemberDescriptorType, ModuleType, new_class
from typing import Any, TypeVar

import cloudpickle
import numpy as np

from fbhelpers.errors import InputError, listing
from fbhelpers.usercode.hashing import (
    CACHED_FUNCTION,
    LEFT_BY_TRAINING,
    CodeHash,
    is_compiled,
    is_dispatching,
    original_attributes,
)
from fbhelpers.usercode.libraries import is_exported, is_library, is_user_defined
from fbhelpers.usercode.references import enclosed_references, global_names, global_references, is_filled
from fbhelpers.usercode.state import set_attributes

TaskId = TypeVar("TaskId")
_NEEDED_TO_MAKE_A_CLASS = ("__module__", "__doc__", "__slots__", "__orig_bases__")
_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "__annotate_func__", "_abc_impl")


class CannotSend(Exception):
    """The user's code cannot be copied so that it is sure to behave as it does in this process."""


class _Call:
    """A placeholder that unpickles as the result of a call."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


def _new_module(names: dict[str, Any]) -> ModuleType:
    module = ModuleType("")
    vars(module).update(names)
    return module


def _new_function(code: CodeType, module: ModuleType, closure: tuple[CellType, ...] | None) -> FunctionType:
    return FunctionType(code, vars(module), closure=closure)


def _assign(thing: Any, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(thing, name, value)


def _fill_function(function: FunctionType, state: tuple[dict[str, Any], list[Any], list[Any]]) -> None:
    attributes, variables, _imported_libraries = state
    _assign(function, attributes)
    for module, name, value in variables:
        vars(module)[name] = value


def _new_class(metaclass: type, name: str, bases: tuple[type, ...], members: dict[str, Any]) -> type:
    def fill(namespace: dict[str, Any]) -> None:
        for member, value in members.items():
            namespace[member] = value

    return new_class(name, bases, {"metaclass": metaclass}, fill)


def _new_cached_function(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def _register(dispatching: Any, registry: dict[type, Any]) -> None:
    for kind, overload in registry.items():
        dispatching.register(kind, overload)


def _reduce_class(kind: type) -> tuple[Any, ...]:
    """Pickle a class by value. It is created empty and then filled, since its methods can refer to it."""
    at_creation = {"__qualname__": kind.__qualname__}
    set_later = {}
    for name, value in vars(kind).items():
        if name in _NEEDED_TO_MAKE_A_CLASS:
            at_creation[name] = value
        elif name not in _MADE_WITH_A_CLASS and not isinstance(value, MemberDescriptorType):
            set_later[name] = value
    if issubclass(kind, Enum):  # it makes its members, and its own records of them, from their values
        if "__init__" in set_later or "__new_member__" in set_later:
            raise CannotSend(f"the Enum {kind.__name__} builds its own members")
        at_creation |= {name: member.value for name, member in kind.__members__.items()}
        for name, value in list(set_later.items()):
            if name in at_creation or (name.startswith("_") and not hasattr(value, "__get__")):
                del set_later[name]
    return _new_class, (type(kind), kind.__name__, kind.__bases__, at_creation), set_later, None, None, _assign


def _holds_user_code(thing: Any) -> bool:
    if isinstance(thing, partial):
        return isinstance(thing.func, FunctionType) and is_user_defined(thing.func)
    return is_user_defined(type(thing)) or (is_compiled(thing) and not is_exported(thing))


class _Pickler(cloudpickle.Pickler):
    """A pickler that sends the user's functions and classes by value, with only the module variables that they use.

    Attributes:
        code: The user's functions, classes and objects that were pickled.
        versions: The version of each pickled library function or class that declares one.
    """

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.code: list[Any] = []
        self.versions: dict[Any, Any] = {}
        self._modules: dict[int, _Call] = {}

    def reducer_override(self, thing: Any) -> Any:
        if isinstance(thing, ModuleType) and is_user_defined(thing):
            raise CannotSend(f"it refers to the module {thing.__name__} as a whole")
        if isinstance(thing, type | FunctionType | CACHED_FUNCTION) and is_exported(thing):
            if isinstance(vars(thing).get("version"), str | int | float | tuple):
                self.versions[thing] = vars(thing)["version"]
            return super().reducer_override(thing)
        if is_dispatching(thing):
            return singledispatch, (thing.registry[object],), dict(thing.registry), None, None, _register
        if isinstance(thing, FunctionType):
            return self._reduce_function(thing)
        if isinstance(thing, type) and is_user_defined(thing):
            self.code.append(thing)
            return _reduce_class(thing)
        if isinstance(thing, CellType) and is_filled(thing):
            return CellType, (), {"cell_contents": self._picklable(thing.cell_contents)}, None, None, _assign
        if isinstance(thing, CACHED_FUNCTION):
            attributes = vars(thing).copy()
            return _new_cached_function, (thing.__wrapped__, attributes.pop("cache_parameters")()), attributes
        if type(thing) is cached_property:
            return cached_property, (thing.func,), {"attrname": thing.attrname}
        if type(thing) is np.vectorize:
            return object.__new__, (np.vectorize,), vars(thing) | {"_ufunc": {}}
        if isinstance(thing, TypeVar):
            return TypeVar, (thing.__name__,)
        if _holds_user_code(thing):
            self.code.append(thing)
        if is_user_defined(type(thing)) and LEFT_BY_TRAINING in getattr(thing, "__dict__", ()):
            make, arguments, _, items, pairs = thing.__reduce_ex__(4)
            return make, arguments, original_attributes(thing), items, pairs, set_attributes
        return super().reducer_override(thing)

    def _module(self, variables: dict[str, Any]) -> _Call:
        """Return the stand-in for a module: an empty one, which all functions with these globals share and fill."""
        if id(variables) not in self._modules:
            names = {name: variables[name] for name in ("__name__", "__package__") if name in variables}
            self._modules[id(variables)] = _Call(_new_module, names)
        return self._modules[id(variables)]

    def _picklable(self, value: Any) -> Any:
        """Replace a module of the user's by its stand-in, and return any other value as it is."""
        if isinstance(value, ModuleType) and is_user_defined(value):
            return self._module(vars(value))
        return value

    def _reduce_function(self, function: FunctionType) -> tuple[Any, ...]:
        names = ("__name__", "__qualname__", "__module__", "__doc__", "__defaults__", "__kwdefaults__")
        attributes = {name: getattr(function, name) for name in names} | original_attributes(function)
        variables = []
        libraries = []
        if is_user_defined(function):
            self.code.append(function)
            module = self._module(function.__globals__)
            for name in sorted(global_names(function.__code__) & function.__globals__.keys()):
                variables.append((module, name, self._picklable(function.__globals__[name])))
            for reference in [*global_references(function), *enclosed_references(function)]:
                for holder, name, value in reference.steps:
                    if is_user_defined(holder):
                        variables.append((self._picklable(holder), name, self._picklable(value)))
                    elif sys.modules.get(holder.__name__) is holder:  # a package need not import its submodules
                        libraries.append(holder)
        else:
            module = _Call(import_module, function.__globals__["__name__"])
        arguments = function.__code__, module, function.__closure__
        return _new_function, arguments, (attributes, variables, libraries), None, None, _fill_function


class _Unpickler(pickle.Unpickler):
    """An unpickler that refuses anything that was pickled by its name in one of the user's modules."""

    def find_class(self, module_name: str, name: str) -> Any:
        if not is_library(module_name):
            raise CannotSend(f"{name} can only be imported from {module_name}")
        return super().find_class(module_name, name)


class _Bundle:
    """A function and all its tasks, pickled together. A worker unpickles it once, and calls it with a task's ID."""

    def __init__(self, packed: bytes, versions: dict[Any, Any]) -> None:
        self._packed = packed
        self._versions = versions
        # No two bundles are equal, so each gets new local workers with the current environment and working folder.
        self._name = uuid.uuid4().hex

    @cached_property
    def _contents(self) -> Any:
        for installed, version in self._versions.items():
            found = vars(installed).get("version")
            if found != version:
                raise InputError(
                    f"A worker has version {found} of {installed.__qualname__}, and this process has {version}. "
                    "Install the same on both, and restart both."
                )
        return pickle.loads(self._packed)

    def __call__(self, task_id: Any) -> Any:
        function, tasks = self._contents
        return function(tasks[task_id])


def bundle_user_code(
    function: Callable[[Any], Any], tasks: Mapping[TaskId, Any]
) -> tuple[Callable[[Any], Any], Mapping[TaskId, Any]]:
    """Wrap a function and its tasks so that pickling them copies the user's code. Without any, they are unchanged.

    Raises:
        CannotSend: The code finds other code by name as it runs, cannot be pickled, or its copy has another hash.
    """
    file = io.BytesIO()
    pickler = _Pickler(file)
    try:
        pickler.dump((function, dict(tasks)))
        if not pickler.code and not pickler.versions:
            return function, tasks
        walk = CodeHash(pickler.code)
        if walk.lookups:
            raise CannotSend(f"it refers to {listing(sorted(walk.lookups))}")
        pickler.dump(pickler.code)
        file.seek(0)
        unpickler = _Unpickler(file)
        unpickler.load()
        if CodeHash(unpickler.load()).digest != walk.digest:
            raise CannotSend("a pickled copy of it differs from the original")
    except CannotSend:
        raise
    except Exception as error:  # pickling runs the user's code, which can raise anything
        raise CannotSend(str(error).rstrip(".")) from error
    return _Bundle(file.getvalue(), pickler.versions), {task_id: task_id for task_id in tasks}
