"""Which columns cannot serve as inputs, and which serve too well."""

import re

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from fbhelpers.data.encoding import as_numbers
from fbhelpers.data.table import MAX_LEVELS

_KEYS = {"id", "uuid", "guid", "key", "mrn", "ssn", "nbr", "email", "phone"}
_WEAK_KEYS = {"no", "nr", "number", "name", "row", "index"}  # these also end the names of real measurements
_CODES = {"id", "code", "zip", "zipcode", "postcode"}
_ENOUGH_ROWS = 10  # below this, values are all different by chance
_LEAK_ROWS = 20_000
_LEAK_ERRORS = 0.1  # a column gives the target away if it removes all but this share of the majority guess's errors


def _last_word(name: object) -> str:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", str(name))
    return words[-1].lower() if words else ""


def _is_whole(values: pd.Series) -> bool:
    return (
        dtypes.is_numeric_dtype(values) and not dtypes.is_bool_dtype(values) and bool((values.dropna() % 1 == 0).all())
    )


def reason_to_drop(values: pd.Series) -> str | None:
    filled = values.dropna()
    distinct = filled.nunique()
    word = _last_word(values.name)
    if distinct == 0:
        return "empty"
    if distinct == 1 and len(filled) == len(values):
        return "constant"
    all_differ = distinct == len(filled) >= _ENOUGH_ROWS
    mostly_differ = all_differ or (distinct > MAX_LEVELS and distinct > len(filled) / 2)
    is_category = isinstance(values.dtype, pd.CategoricalDtype)
    if is_category and distinct >= _ENOUGH_ROWS:
        words = pd.Series(values.cat.categories[:1000]).astype("str").str.count(" ").mean() + 1
        if (words >= 3 and mostly_differ) or (words >= 6 and distinct > MAX_LEVELS):
            return "free text"
    if not is_category and not _is_whole(values):
        return None
    if (word in _KEYS and (distinct > MAX_LEVELS or distinct > len(filled) / 2 >= 2)) or (
        word in _WEAK_KEYS and mostly_differ
    ):
        return "an identifier"
    if is_category:
        return "an identifier" if mostly_differ else None
    low = float(filled.min())
    high = float(filled.max())
    is_counter = high - low < 1.1 * distinct or (filled.is_monotonic_increasing and high - low < 2 * distinct)
    is_long_key = low >= 1e7 and len(str(int(low))) == len(str(int(high)))
    return "an identifier" if all_differ and distinct >= 2 * _ENOUGH_ROWS and (is_counter or is_long_key) else None


def is_code(values: pd.Series) -> bool:
    """Whole numbers under a name such as ward_id or zip, whose size means nothing."""
    return _last_word(values.name) in _CODES and _is_whole(values)


def accuracy_alone(values: pd.Series, classes: np.ndarray) -> float | None:
    """How well the column predicts the classes by itself, if it all but gives them away; else None.

    Half of the rows each get the commonest class of the nearest value in the other half.
    """
    rows = np.random.default_rng(0).choice(len(values), min(len(values), _LEAK_ROWS), replace=False)
    sample = values.iloc[rows]
    classes = classes[rows]
    numbers = sample.cat.codes.to_numpy(float) if isinstance(sample.dtype, pd.CategoricalDtype) else as_numbers(sample)
    numbers = np.nan_to_num(numbers, nan=-1e300)
    half = len(rows) // 2
    baseline = len(rows) - half - np.bincount(classes[half:]).max()
    if baseline < _ENOUGH_ROWS:
        return None
    known, place = np.unique(numbers[:half], return_inverse=True)
    width = classes.max() + 1
    votes = np.bincount(place * width + classes[:half], minlength=len(known) * width).reshape(-1, width)
    errors = (
        votes.argmax(axis=1)[np.searchsorted((known[1:] + known[:-1]) / 2, numbers[half:])] != classes[half:]
    ).sum()
    return float(1 - errors / (len(rows) - half)) if errors <= _LEAK_ERRORS * baseline else None
