"""Which columns cannot serve as inputs, and which serve too well."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from fbhelpers.data.contents import MAX_LEVELS
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.encoding import as_numbers

IDENTIFIER = "an identifier"
NAMES = "people's names"
FREE_TEXT = "free text"
_KEYS = {"id", "uuid", "guid", "key", "mrn", "ssn", "nbr", "email", "phone"}
_WEAK_KEYS = {"no", "nr", "number", "name", "row", "index"}  # these also end the names of real measurements
_CODES = {"id", "code", "zip", "zipcode", "postcode"}
_SURELY_PERSON = "patient|subject|participant|person|respondent"
_PERSON = (
    f"{_SURELY_PERSON}|individual|student|pupil|customer|employee|user|member|applicant|borrower|donor|u?subjid|pid"
)
_WITH_A_KEY = f"{_PERSON}|pat|pt|subj|cust|emp|client|child|mother|record|study|case"
_KEY = "id|identifier|no|nr|nbr|num|number|key|code|uuid"
_OF_A_NAME = (
    rf"({_PERSON})?(first|last|given|family|middle|maiden|full|sur|fore|nick|f|l)names?|name(first|last|given)"
    rf"|({_PERSON}|doctor|physician|mother|father)s?name|initials|(vor|nach)name|pr[eé]nom|apellidos?"
)
_ENOUGH_ROWS = 10  # below this, values are all different by chance
_LEAK_ROWS = 20_000
_LEAK_ERRORS = 0.1  # a column gives the target away if it removes all but this share of the majority guess's errors


def _last_word(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    return words[-1].lower() if words else ""


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name.casefold())


def _is_a_person_s_key(name: str, found: Distinct) -> bool:
    """A bare "subject" may be one of school, so its values must look like keys."""
    letters = _letters(name)
    if len(found) < _ENOUGH_ROWS:
        return len(found) > 2 and bool(re.fullmatch(rf"({_SURELY_PERSON})({_KEY})", letters))
    if re.fullmatch(rf"(unique)?({_WITH_A_KEY})({_KEY})|id({_WITH_A_KEY})?|mrn|ssn", letters):
        return True
    return bool(re.fullmatch(_PERSON, letters)) and all(re.search(r"\d", str(label)) for label in found.labels[:20])


def _are_names(name: str, found: Distinct) -> bool:
    """A bare "name" that many rows share is more likely that of a product or a place."""
    is_bare = _letters(name) in ("name", "nom", "nombre") and len(found) * _ENOUGH_ROWS > found.filled
    return len(found) >= _ENOUGH_ROWS and (is_bare or bool(re.fullmatch(_OF_A_NAME, _letters(name))))


def reason_to_drop(name: str, found: Distinct) -> str | None:
    distinct = len(found)
    word = _last_word(name)
    if distinct == 0:
        return "empty"
    if distinct == 1 and not found.has_missing:
        return "constant"
    if not found.is_category and not found.is_whole:
        return None
    all_differ = distinct == found.filled >= _ENOUGH_ROWS
    mostly_differ = all_differ or (distinct > MAX_LEVELS and distinct > found.filled / 2)
    if found.is_category and (mostly_differ or distinct > MAX_LEVELS):
        words = np.mean([str(label).count(" ") for label in found.labels[:1000].tolist()]) + 1
        if words >= (3 if mostly_differ else 6):
            return FREE_TEXT
    is_key = word in _KEYS and (distinct > MAX_LEVELS or distinct > found.filled / 2 >= 2)
    if is_key or (word in _WEAK_KEYS and mostly_differ) or _is_a_person_s_key(name, found):
        return IDENTIFIER
    if found.is_category:
        return IDENTIFIER if mostly_differ else NAMES if _are_names(name, found) else None
    if not all_differ or distinct < 2 * _ENOUGH_ROWS:
        return None
    low, high = found.values[[0, -1]].astype(float)
    is_rising = high - low < 2 * distinct and found.column.dropna().is_monotonic_increasing
    is_long_key = low >= 1e7 and len(str(int(low))) == len(str(int(high)))
    return IDENTIFIER if high - low < 1.1 * distinct or is_rising or is_long_key else None


def is_code(name: str, found: Distinct) -> bool:
    """Whole numbers under a name such as ward_id or zip, whose size means nothing."""
    return _last_word(name) in _CODES and found.is_whole


def giving_away(columns: Iterable[tuple[str, pd.Series]], classes: np.ndarray) -> Iterator[tuple[str, float]]:
    """The columns that all but give the classes away, with how well each predicts them by itself.

    Half of the rows each get the commonest class of the nearest value in the other half.
    """
    rows = np.random.default_rng(0).choice(len(classes), min(len(classes), _LEAK_ROWS), replace=False)
    half = len(rows) // 2
    known_classes, asked_classes = np.split(classes[rows], [half])
    baseline = len(asked_classes) - np.bincount(asked_classes).max()
    width = classes.max() + 1
    for name, values in columns if baseline >= _ENOUGH_ROWS else ():
        is_category = isinstance(values.dtype, pd.CategoricalDtype)
        numbers = np.fmax((values.array.codes if is_category else as_numbers(values))[rows], -1e300, dtype=float)
        known, place = np.unique(numbers[:half], return_inverse=True)
        votes = np.bincount(place * width + known_classes, minlength=len(known) * width).reshape(-1, width)
        edges = (known[1:] + known[:-1]) / 2
        for asked in (half // 6, half + 1):  # most columns have made too many errors after a few rows
            answers = votes[np.searchsorted(edges, numbers[half:][:asked])].argmax(axis=1)
            if (errors := np.count_nonzero(answers != asked_classes[:asked])) > _LEAK_ERRORS * baseline:
                break
        else:
            yield name, 1 - errors / len(asked_classes)
