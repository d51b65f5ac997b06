"""Find what a function refers to, from its bytecode. Both hashing and sending rely on this."""

import dis
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from fbhelpers.usercode.libraries import is_user_defined

_GLOBAL = ("LOAD_GLOBAL", "STORE_GLOBAL", "DELETE_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS")
_ENCLOSED = ("LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_ABSENT = object()


@dataclass
class Names:
    """The names in a function and in those nested in it. A path is a variable and its attributes, as in `np.pi`."""

    global_paths: list[list[str]] = field(default_factory=list)
    enclosed_paths: list[list[str]] = field(default_factory=list)
    imports: list[str] = field(default_factory=list)  # a relative import starts with a dot
    attributes: set[str] = field(default_factory=set)


@lru_cache(maxsize=1024)
def names_in(code: CodeType) -> Names:
    names = Names()
    instructions = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    path: list[str] = []
    for position, instruction in enumerate(instructions):
        if instruction.opname in _ATTRIBUTE:
            names.attributes.add(instruction.argval)
            path.append(instruction.argval)
            continue
        path = [instruction.argval]
        if instruction.opname in _GLOBAL:
            names.global_paths.append(path)
        elif instruction.opname in _ENCLOSED:
            names.enclosed_paths.append(path)
        elif instruction.opname == "IMPORT_NAME":
            level = instructions[position - 2].argval
            names.imports.append("." * level + instruction.argval)
        elif instruction.opname == "IMPORT_FROM":
            names.attributes.add(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested = names_in(constant)
            names.global_paths += nested.global_paths
            names.enclosed_paths += nested.enclosed_paths
            names.imports += nested.imports
            names.attributes |= nested.attributes
    return names


def global_names(code: CodeType) -> set[str]:
    return {path[0] for path in names_in(code).global_paths}


def is_filled(cell: CellType) -> bool:
    """Return whether a closure's variable has been assigned."""
    return not repr(cell).endswith(": empty>")


def enclosed_variables(function: FunctionType) -> dict[str, CellType]:
    cells = zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    return {name: cell for name, cell in cells if is_filled(cell)}


class ModuleAccess(NamedTuple):
    """One read of a module's attribute."""

    module: ModuleType
    name: str
    value: Any


class Reference(NamedTuple):
    """Where a dotted name leads. `steps` go through modules to `value`, and `rest` are the attributes read from it."""

    steps: list[ModuleAccess]
    value: Any
    rest: Sequence[str]


def _follow(value: Any, attributes: Sequence[str]) -> Reference:
    steps: list[ModuleAccess] = []
    for name in attributes:
        if not isinstance(value, ModuleType):
            break
        member = vars(value).get(name, _ABSENT)
        if member is _ABSENT and not is_user_defined(value):  # a library may load it on first use
            member = getattr(value, name, _ABSENT)
        if member is _ABSENT:
            break
        steps.append(ModuleAccess(value, name, member))
        value = member
    return Reference(steps, value, attributes[len(steps) :])


def global_references(function: FunctionType) -> Iterator[Reference]:
    builtins = getattr(function, "__builtins__")  # noqa: B009 (older mypy does not know it)
    for name, *attributes in names_in(function.__code__).global_paths:
        value = function.__globals__.get(name, builtins.get(name, _ABSENT))
        if value is not _ABSENT:
            yield _follow(value, attributes)


def enclosed_references(function: FunctionType) -> Iterator[Reference]:
    cells = enclosed_variables(function)
    for name, *attributes in names_in(function.__code__).enclosed_paths:
        if name in cells:
            yield _follow(cells[name].cell_contents, attributes)
