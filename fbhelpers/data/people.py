"""A client's rows by person, for the unit `person`."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

GRAIN = 2.0**-16  # every share is a multiple of this, so that sums of shares are exact
_CHUNK = 2**21  # numbers at a time


def number_people(names: pd.Series) -> np.ndarray:
    """Number each row's person, in order of appearance, whatever the letter case. A row without one is its own."""
    codes, distinct = pd.factorize(names)
    lowered = pd.Index(np.asarray(distinct)).astype("str").str.lower()
    codes = np.append(pd.factorize(lowered)[0], -1)[codes]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def people_per_value(codes: np.ndarray, people: np.ndarray, count: int) -> np.ndarray:
    """Count the people who have each of `count` values, given each row's value and person. −1 is no value."""
    filled = codes >= 0
    if people[-1] == len(people) - 1:  # each row is a person of its own
        return np.bincount(codes[filled], minlength=count)
    pairs = np.unique(people[filled] * count + codes[filled])
    return np.bincount(pairs % count, minlength=count)


class People(NamedTuple):
    """Rows grouped by person. With the rows taken in `order`, person p has those from `edges[p]` to `edges[p + 1]`.

    People with one row come first, so that the p-th of them has row p.
    """

    order: np.ndarray
    edges: np.ndarray

    @classmethod
    def of(cls, persons: np.ndarray) -> "People":
        """Group rows, given each row's person."""
        _, person_of_row, sizes = np.unique(persons, return_inverse=True, return_counts=True)
        order = np.lexsort((person_of_row, sizes[person_of_row]))
        return cls(order, np.append(0, np.sort(sizes).cumsum()))

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self.edges)

    def chunks(self, width: int) -> Iterator[np.ndarray]:
        """Split rows of so many numbers into chunks that divide no person. Each is the row edges of its people."""
        starts = np.arange(0, self.edges[-1], max(_CHUNK // width, 1))
        cuts = np.union1d(np.searchsorted(self.edges, starts), len(self.sizes))
        return (self.edges[start : stop + 1] for start, stop in pairwise(cuts))

    @property
    def shares(self) -> np.ndarray:
        """What each row, in `order`, adds to a count. A person's rows add up to 1 at most."""
        return np.repeat(np.floor(1 / self.sizes / GRAIN) * GRAIN, self.sizes)
