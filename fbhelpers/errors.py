"""The one error for bad input, and the checks that raise it."""

import difflib
import math
import reprlib
import traceback
from collections.abc import Iterable
from numbers import Integral, Real


class InputError(ValueError):
    """Bad input. The message names the value, the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows these lines in place of a traceback. It still gets one of an error in the user's own code."""
        cause = traceback.format_exception(self.__cause__) if self.__cause__ else []
        return [*map(str.rstrip, cause), *getattr(self, "__notes__", ()), f"{type(self).__name__}: {self}"]


class DataWarning(UserWarning):
    """A warning about the user's data, which reports repeat."""


_BRIEF = reprlib.Repr()
_BRIEF.maxlevel = 2
_BRIEF.maxstring = _BRIEF.maxother = 200


def brief(value: object) -> str:
    """Return a value's repr for a message, cut short if it is long or deeply nested."""
    return _BRIEF.repr(value)


def listing(items: Iterable[object], most: int = 12) -> str:
    """List the first few items for a message, and count the rest."""
    names = list(items)
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(brief, names[:most])) + rest


def counted(count: int, noun: str, plural: str | None = None) -> str:
    """Write a count with its noun, as in "1 row" or "2,000 rows"."""
    if count != 1:
        noun = plural or f"{noun}s"
    return f"{count:,} {noun}"


def nearest(value: object, choices: Iterable[str]) -> str:
    """Return a sentence that suggests the choices closest to the value, or an empty string if none is close."""
    by_folded = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(str(value)[:200].casefold(), by_folded, n=3, cutoff=0.6)
    if not matches:
        return ""
    suggestions = " or ".join(repr(by_folded[match]) for match in matches)
    return f" Did you mean {suggestions}?"


def unknown(what: str, value: object, choices: Iterable[str]) -> InputError:
    """Build the error for a name that is not among the choices."""
    choices = list(choices)
    valid = f" The choices are {listing(choices, 40)}." if choices else " There are none to choose from."
    return InputError(f"Unknown {what} {brief(value)}.{nearest(value, choices)}{valid}")


def one_of(what: str, value: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    if not isinstance(value, str) or value not in choices:
        raise unknown(what, value, choices)
    return value


def whole(name: str, value: object, low: int, high: int | None = None) -> int:
    """Check that `value` is a whole number from `low` to `high`, and return it as an int."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise InputError(f"{name} must be a whole number, {low:,} or more, but is {brief(value)}.")
    number = int(value)
    if number < low:
        raise InputError(f"{name} must be at least {low:,}, but is {number:,}.")
    if high is not None and number > high:
        raise InputError(f"{name} must be at most {high:,}, but is {number:,}.")
    return number


def finite(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{name} must be a finite number, but is {brief(value)}.")
    return float(value)


def positive(name: str, value: object) -> float:
    number = finite(name, value)
    if number <= 0:
        raise InputError(f"{name} must be above 0, but is {brief(value)}.")
    return number


def between(name: str, value: object, least: float, *, below: float = math.inf, most: float = math.inf) -> float:
    """Check that `value` is at least `least`, and either less than `below` or at most `most`."""
    number = finite(name, value)
    if least <= number <= most and number < below:
        return number
    allowed = f"at least {least:g}"
    if below < math.inf:
        allowed += f" and below {below:g}"
    elif most < math.inf:
        allowed += f" and at most {most:g}"
    raise InputError(f"{name} must be {allowed}, but is {brief(value)}.")
