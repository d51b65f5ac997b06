"""`Rows`: encoded rows, which is all that training sees of a table."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np


class Rows(NamedTuple):
    """Inputs, targets and group numbers. A target is a class's number, or a continuous target's value."""

    features: np.ndarray
    targets: np.ndarray
    groups: np.ndarray

    def take(self, which: np.ndarray | slice) -> "Rows":
        return Rows(self.features[which], self.targets[which], self.groups[which])

    @classmethod
    def concatenate(cls, parts: Iterable["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))
