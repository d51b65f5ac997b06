"""Every run gets the user's code as it was made, whatever an earlier run wrote into it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from functools import partial
from types import FunctionType, MethodType, ModuleType
from typing import Any

from fbhelpers.usercode.hashing import LEFT_BY_TRAINING, Walk, as_made, attributes_of, own_members, slots_of
from fbhelpers.usercode.naming import unnamed
from fbhelpers.usercode.references import enclosed_variables, global_names

Place = tuple[Callable[[Any], None], Any]  # how to set a variable, and its value


def _copy(value: Any, memo: dict[int, Any]) -> Any:
    try:
        return deepcopy(value, memo)
    except Exception:  # a module, an open file or a lock is no state of a run's
        return value


def set_attributes(thing: Any, attributes: dict[str, Any]) -> None:
    """These, and no others."""
    slots = slots_of(thing)
    if hasattr(thing, "__dict__"):
        vars(thing).clear()
        vars(thing).update({name: value for name, value in attributes.items() if name not in slots})
    for name in slots:
        if name in attributes:
            object.__setattr__(thing, name, attributes[name])
        elif hasattr(thing, name):
            object.__delattr__(thing, name)


def _variables(own: Any) -> Iterator[Place]:
    """Those outside its attributes: a function's defaults, closure and globals, and a class's or module's members."""
    if isinstance(own, FunctionType):
        yield from ((partial(setattr, own, name), getattr(own, name)) for name in ("__defaults__", "__kwdefaults__"))
        for cell in enclosed_variables(own).values():
            yield partial(setattr, cell, "cell_contents"), cell.cell_contents
        for name in own.__globals__.keys() & global_names(own.__code__):
            yield partial(own.__globals__.__setitem__, name), own.__globals__[name]
    elif isinstance(own, partial):
        yield from ((partial(own.keywords.__setitem__, name), value) for name, value in own.keywords.items())
    elif isinstance(own, type | ModuleType):
        for name, value in own_members(own).items():
            if not hasattr(value, "__get__") and not hasattr(own, "__members__"):  # an Enum's cannot be set
                yield partial(setattr, own, name), value


@contextmanager
def on_copies(thing: Any) -> Iterator[None]:
    """Inside, all variables that this code can reach are copies. So runs in one process are as apart as in many."""
    walk = Walk(thing)
    for cached in walk.caches:  # its results may date from before a variable was changed
        cached.cache_clear()
    reached = walk.own
    memo = {id(one): one for one in reached}
    places = [place for one in reached for place in _variables(one)]
    with ExitStack() as restoring:
        for assign, value in places:
            restoring.callback(assign, value)
            assign(_copy(value, memo))
        for one in reached:
            if not isinstance(one, type | ModuleType | partial):
                restoring.callback(set_attributes, one, attributes_of(one))
                set_attributes(one, {name: _copy(old, memo) for name, old in as_made(one).items()})
        yield


@contextmanager
def leaving_state(thing: Any) -> Iterator[None]:
    """What a run writes into this object's attributes stays there for the user to read, and no later run sees it."""
    thing = unnamed(thing)
    thing = thing.__self__ if isinstance(thing, MethodType) else thing
    if (
        isinstance(thing, type | partial)
        or not hasattr(thing, "__dict__")
        or not any(thing is one for one in Walk(thing).own)
    ):
        yield
        return
    set_attributes(thing, attributes := as_made(thing))
    before = {name: _copy(value, {}) for name, value in attributes.items()}
    marks = {name: Walk(value).digest for name, value in attributes.items()}
    try:
        yield
    finally:
        now = {name: Walk(value).digest for name, value in attributes_of(thing).items()}
        if left := {name: mark for name, mark in now.items() if mark != marks.get(name)}:
            vars(thing)[LEFT_BY_TRAINING] = {name: before[name] for name in left if name in before}, left
