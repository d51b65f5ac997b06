"""`Rows`: encoded rows, which is all that training sees of a table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Inputs, class numbers and group numbers."""

    features: np.ndarray
    classes: np.ndarray
    groups: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows(self.features[which], self.classes[which], self.groups[which])

    @classmethod
    def concatenate(cls, parts: Iterable["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
