"""Give every run the user's code in its original state, whatever an earlier run wrote into it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from fbhelpers.usercode.hashing import (
    LEFT_BY_TRAINING,
    CodeHash,
    attributes_of,
    members_of,
    original_attributes,
    slots_of,
)
from fbhelpers.usercode.naming import unnamed
from fbhelpers.usercode.references import enclosed_variables, global_names

Variable = tuple[Callable[[Any], None], Any]  # a function that sets it, and its value


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return deepcopy(value, memo)
    except Exception:  # a module, an open file or a lock is shared, since it is not a run's state
        return value


def set_attributes(thing: Any, attributes: dict[str, Any]) -> None:
    """Replace all of an object's attributes, including those in slots."""
    slots = slots_of(thing)
    if hasattr(thing, "__dict__"):
        vars(thing).clear()
        vars(thing).update({name: value for name, value in attributes.items() if name not in slots})
    for name in slots:
        if name in attributes:
            object.__setattr__(thing, name, attributes[name])
        elif hasattr(thing, name):
            object.__delattr__(thing, name)


def _variables(code: Any) -> Iterator[Variable]:
    """Yield a function's defaults, closure and globals, a partial's keywords, or a class's or module's members."""
    if isinstance(code, FunctionType):
        for name in ("__defaults__", "__kwdefaults__"):
            yield partial(setattr, code, name), getattr(code, name)
        for cell in enclosed_variables(code).values():
            yield partial(setattr, cell, "cell_contents"), cell.cell_contents
        for name in code.__globals__.keys() & global_names(code.__code__):
            yield partial(code.__globals__.__setitem__, name), code.__globals__[name]
    elif isinstance(code, partial):
        for name, value in code.keywords.items():
            yield partial(code.keywords.__setitem__, name), value
    elif isinstance(code, type | ModuleType):
        for name, value in members_of(code).items():
            if not hasattr(value, "__get__") and not hasattr(code, "__members__"):  # an Enum's cannot be set
                yield partial(setattr, code, name), value


@contextmanager
def on_copies(thing: Any) -> Iterator[None]:
    """Replace every variable that this code can reach by a copy, and restore the originals afterwards.

    Runs in one process are then as independent as runs in separate processes.
    """
    walk = CodeHash(thing)
    for cached in walk.caches:  # its results may date from before a variable was changed
        cached.cache_clear()
    memo = {id(code): code for code in walk.user_code}  # so that deepcopy leaves the code itself in place
    variables: list[Variable] = []
    for code in walk.user_code:
        variables += _variables(code)
    with ExitStack() as restoring:
        for assign, value in variables:
            restoring.callback(assign, value)
            assign(_copy(value, memo))
        for code in walk.user_code:
            if not isinstance(code, type | ModuleType | partial):
                restoring.callback(set_attributes, code, attributes_of(code))
                copies = {name: _copy(value, memo) for name, value in original_attributes(code).items()}
                set_attributes(code, copies)
        yield


def _has_user_attributes(thing: Any) -> bool:
    if isinstance(thing, type | partial) or not hasattr(thing, "__dict__"):
        return False
    return any(thing is code for code in CodeHash(thing).user_code)


def _digests(attributes: dict[str, Any]) -> dict[str, str]:
    return {name: CodeHash(value).digest for name, value in attributes.items()}


@contextmanager
def leaving_state(thing: Any) -> Iterator[None]:
    """Keep what a run writes into this object's attributes for the user to read, but hide it from later runs.

    The changed attributes' original values and new digests are recorded on the object, for `original_attributes`.
    """
    thing = unnamed(thing)
    if isinstance(thing, MethodType):
        thing = thing.__self__
    if not _has_user_attributes(thing):
        yield
        return
    attributes = original_attributes(thing)
    set_attributes(thing, attributes)
    originals = {name: _copy(value, {}) for name, value in attributes.items()}
    digests_before = _digests(attributes)
    try:
        yield
    finally:
        digests_after = _digests(attributes_of(thing))
        changed = {name: digest for name, digest in digests_after.items() if digest != digests_before.get(name)}
        if changed:
            overwritten = {name: originals[name] for name in changed if name in originals}
            vars(thing)[LEFT_BY_TRAINING] = overwritten, changed
