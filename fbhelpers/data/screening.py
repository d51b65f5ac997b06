"""Find the columns that are useless as inputs, and those that leak the target."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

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
_OF_SITES = "hospital|hosp|site|cent(?:re|er)|clinic|facility|institution|practice"
_OF_PLACES = f"{_OF_SITES}|ward|unit|region|provider|doctor|physician|school"
_MEDICAL_CODES = r"icd\w*|snomed\w*|loinc|cpt|drg"
_SURELY_PERSON = "patient|subject|participant|person|respondent"
_PERSON = (
    f"{_SURELY_PERSON}|individual|student|pupil|customer|employee|user|member|applicant|borrower|donor"
    "|u?subjid|pid|seqn"
)
_WITH_A_KEY = f"{_PERSON}|pat|pt|subj|cust|emp|client|child|mother|record|study|case"
_KEY = "id|identifier|no|nr|nbr|num|number|key|code|uuid"
_NAME_COLUMN = (
    rf"({_PERSON})?(first|last|given|family|middle|maiden|full|sur|fore|nick|f|l)names?|name(first|last|given)"
    rf"|({_PERSON}|doctor|physician|mother|father)s?name|initials|(vor|nach)name|pr[eé]nom|apellidos?"
)
_MIN_ROWS = 10  # below this, values are all different by chance
_LEAK_ROWS = 20_000
_LEAK_ERRORS = 0.1  # a column gives the target away if it removes all but this share of the majority guess's errors


@lru_cache(maxsize=8)  # several rules ask for the same name in turn
def _last_word(name: str) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    word = words[-1].lower() if words else ""
    return re.sub(rf"^(?:{_OF_PLACES}|diag\w*|dx|proc\w*|area|postal)(?=id$|code$)", "", word)  # as in hospitalid


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", name.casefold())


def _is_person_key(name: str, distinct: Distinct) -> bool:
    """Return whether a column identifies people. A bare "subject" may be a school subject, so it must hold digits."""
    letters = _letters(name)
    if len(distinct) < _MIN_ROWS:
        return len(distinct) > 2 and bool(re.fullmatch(rf"({_SURELY_PERSON})({_KEY})", letters))
    if re.fullmatch(rf"(unique)?({_WITH_A_KEY})({_KEY})|id({_WITH_A_KEY})?|mrn|ssn", letters):
        return True
    return bool(re.fullmatch(_PERSON, letters)) and all(re.search(r"\d", str(label)) for label in distinct.labels[:20])


def _are_names(name: str, distinct: Distinct) -> bool:
    """Return whether a column holds people's names. A bare "name" that many rows share is rather a product or place."""
    is_bare = _letters(name) in ("name", "nom", "nombre") and len(distinct) * _MIN_ROWS > distinct.filled
    return len(distinct) >= _MIN_ROWS and (is_bare or bool(re.fullmatch(_NAME_COLUMN, _letters(name))))


def _is_serial_number(distinct: Distinct) -> bool:
    """Return whether whole numbers that all differ look like row numbers, or like long keys of one length."""
    count = len(distinct)
    if count < 2 * _MIN_ROWS:
        return False
    low, high = distinct.values[[0, -1]].astype(float)
    is_dense = high - low < 1.1 * count
    is_rising = high - low < 2 * count and distinct.column.dropna().is_monotonic_increasing
    is_long_key = low >= 1e7 and len(str(int(low))) == len(str(int(high)))
    return bool(is_dense or is_rising or is_long_key)


def reason_to_drop(name: str, distinct: Distinct) -> str | None:
    """Return why a column cannot be an input, or None if it can."""
    count = len(distinct)
    if count == 0:
        return "empty"
    if count == 1 and not distinct.has_missing:
        return "constant"
    if not distinct.is_category and not distinct.is_whole:
        return None
    all_differ = count == distinct.filled >= _MIN_ROWS
    mostly_differ = all_differ or (count > MAX_LEVELS and count > distinct.filled / 2)
    if distinct.is_category and (mostly_differ or count > MAX_LEVELS):
        mean_words = np.mean([str(label).count(" ") for label in distinct.labels[:1000].tolist()]) + 1
        if mean_words >= (3 if mostly_differ else 6):
            return FREE_TEXT
    last_word = _last_word(name)
    is_key = last_word in _KEYS and (count > MAX_LEVELS or count > distinct.filled / 2 >= 2)
    if is_key or (last_word in _WEAK_KEYS and mostly_differ) or _is_person_key(name, distinct):
        return IDENTIFIER
    if distinct.is_category:
        if mostly_differ:
            return IDENTIFIER
        if _are_names(name, distinct):
            return NAMES
    elif all_differ and _is_serial_number(distinct):
        return IDENTIFIER
    return None


def names_a_site(name: str, distinct: Distinct) -> bool:
    """Return whether a column holds a hospital's number, or the number that it gives a patient.

    A bare "site" with text may be that of a tumour, and a bare "hospital" with 0 and 1 may say who was admitted.
    """
    letters = _letters(name)
    if re.fullmatch(rf"({_OF_SITES})({_KEY}|name)|({_KEY})({_OF_SITES})", letters):
        return True
    return bool(re.fullmatch(_OF_SITES, letters)) and distinct.is_whole and not set(distinct.values) <= {0, 1}


def is_code(name: str, distinct: Distinct) -> bool:
    """Return whether a column holds numbers under a name such as ward_id, zip or icd9, so that they are codes."""
    word = _last_word(name)
    if word == "code" or re.fullmatch(_MEDICAL_CODES, word):
        return distinct.is_number
    return word in _CODES and distinct.is_whole


def leaking_columns(columns: Iterable[tuple[str, pd.Series]], classes: np.ndarray) -> Iterator[tuple[str, float]]:
    """Yield each column that predicts the classes almost perfectly by itself, with its accuracy.

    A nearest-neighbour classifier on that column is fitted on half of a sample of the rows, and tested on the rest.
    """
    sample = np.random.default_rng(0).choice(len(classes), min(len(classes), _LEAK_ROWS), replace=False)
    half = len(sample) // 2
    train_classes, test_classes = np.split(classes[sample], [half])
    majority_errors = len(test_classes) - np.bincount(test_classes).max()
    if majority_errors < _MIN_ROWS:
        return
    class_count = classes.max() + 1
    for name, values in columns:
        numbers = values.array.codes if isinstance(values.dtype, pd.CategoricalDtype) else as_numbers(values)
        numbers = np.fmax(numbers[sample], -1e300, dtype=float)  # a missing value becomes the lowest
        train, test = np.split(numbers, [half])
        levels, train_levels = np.unique(train, return_inverse=True)
        votes = np.bincount(train_levels * class_count + train_classes, minlength=len(levels) * class_count)
        votes = votes.reshape(-1, class_count)
        midpoints = (levels[1:] + levels[:-1]) / 2
        for tested in (half // 6, len(test)):  # most columns have made too many errors after a few rows
            predicted = votes[np.searchsorted(midpoints, test[:tested])].argmax(axis=1)
            errors = np.count_nonzero(predicted != test_classes[:tested])
            if errors > _LEAK_ERRORS * majority_errors:
                break
        else:
            yield name, 1 - errors / len(test_classes)
