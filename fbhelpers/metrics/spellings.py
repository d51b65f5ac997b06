"""Let a column of measures' labels be filtered by their names too, since arguments take either."""

from typing import Any

import numpy as np
import pandas as pd

from fbhelpers.metrics.measures import MEASURES


def _as_label(value: Any) -> Any:
    return MEASURES[value].label if isinstance(value, str) and value in MEASURES else value


class _Labels(pd.arrays.ArrowStringArray):
    """Ordinary text, except that `==`, `!=`, `isin` and thereby `query` take a measure's name for its label."""

    __hash__ = None  # type: ignore[assignment]

    def __eq__(self, other: Any) -> Any:
        return super().__eq__(_as_label(other))

    def __ne__(self, other: Any) -> Any:
        return super().__ne__(_as_label(other))

    def isin(self, values: Any) -> np.ndarray:
        return super().isin(np.array([_as_label(value) for value in values], object))


def with_both_spellings(frame: pd.DataFrame) -> pd.DataFrame:
    """A column that holds any measure's name, and not its label, is the user's own and stays as it is."""
    if "measure" not in frame or any(_as_label(value) != value for value in frame["measure"].unique()):
        return frame
    labels = frame["measure"].astype("str").array
    return frame.assign(measure=_Labels(labels.__arrow_array__(), dtype=labels.dtype))
