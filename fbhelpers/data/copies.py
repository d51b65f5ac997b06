"""Find rows that are copies of each other, so that a model is not scored on a row that it was trained on."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fbhelpers.errors import counted

_BY_CHANCE = 0.01  # rows that are alike are copies if fewer such twins are expected of a row
_EXCESS = 20


def _patterns(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number the distinct pairs of two codes, in order of appearance."""
    return pd.factorize(first * (second.max() + 1) + second)[0]


def originals(frame: pd.DataFrame, inputs: Sequence[str], classes: np.ndarray) -> np.ndarray:
    """Return the position of the first row that each row is a copy of, which is its own if it is no copy.

    Copies agree in every input and in the class. In a table of a few categories, different people do so too. So rows
    are no copies if their values are common enough to coincide, or if a row of another class has the same inputs.
    Nor has a table any, unless they far outnumber both the twins that independent columns would give, and the twins
    whose classes differ, which can only be chance. The rare rows then tell how often a row is copied, and a commoner
    row counts too if a copy of it is likelier than a twin by chance.
    """
    codes = [pd.factorize(frame[name], use_na_sentinel=False)[0] for name in inputs]
    alike = np.zeros(len(frame), np.int64)
    for column in codes:
        alike = _patterns(alike, column)
    sizes = np.bincount(alike)[alike]
    twins = np.full(len(frame), float(len(frame)))
    for column in codes:
        twins *= (np.bincount(column)[column] - sizes + 0.5) / len(frame)
    same_class = _patterns(alike, classes)
    is_rare = twins < _BY_CHANCE
    agrees = (sizes > 1) & (np.bincount(same_class)[same_class] == sizes)
    evident = (is_rare & agrees).sum()
    if not evident or evident < _EXCESS * max(twins[is_rare].sum(), (is_rare & (sizes > 1) & ~agrees).sum()):
        return np.arange(len(frame))
    is_copied = agrees & (twins < max(_BY_CHANCE, evident / is_rare.sum()))
    return np.where(is_copied, np.unique(alike, return_index=True)[1][alike], np.arange(len(frame)))


def units_of(people: np.ndarray, copied: np.ndarray) -> np.ndarray:
    """Number each row's unit: its person, together with everyone who has a copy of one of that person's rows."""
    count = people.max() + 1
    links = coo_array((np.ones(len(people), bool), (people, people[copied])), (count, count))
    return pd.factorize(connected_components(links, directed=False)[1][people])[0]


def copies_in_words(count: int) -> str:
    if not count:
        return ""
    return (
        f"{counted(count, 'row is a copy', 'rows are copies')} of another in every input and the target. No model was "
        "scored on a copy of a row that it was trained on. Remove any that are errors: ε protects each copy by itself."
    )
