"""Encode a table's columns as the model's inputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fbhelpers.data.contents import Column, with_columns
from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import as_known

MOST_LEVELS = 500  # of one column that get an input each in a regression; a network gets fewer


def as_numbers(values: pd.Series) -> np.ndarray:
    """Convert numbers, booleans or dates (as days since 1970) to floats, with NaN for missing values."""
    if values.dtype.kind == "M":
        return (values.values - np.datetime64(0, "s")) / np.timedelta64(1, "D")
    if isinstance(values.dtype, np.dtype):
        return values.to_numpy(float)
    return values.to_numpy(float, na_value=np.nan)


@dataclass(frozen=True)
class ColumnEncoder(ABC):
    """Turns one column into `column.width` inputs."""

    column: Column

    @abstractmethod
    def write(self, values: pd.Series, out: np.ndarray) -> None:
        """Fill `out`, which has a row for each value and a column for each input."""


@dataclass(frozen=True)
class Scaler(ColumnEncoder):
    """Standardises a column, or maps its public bounds to [−1, 1]. Flags and pixels lie in [0, 1].

    A missing value becomes 0 and sets a second input.
    """

    centre: float
    scale: float

    @classmethod
    def fit(cls, column: Column, values: pd.Series) -> "Scaler":
        if column.kind == "boolean":
            return cls(column, 0.0, 1.0)
        if column.kind == "pixel":
            return cls(column, 0.0, 255.0)
        if column.bounds is not None:
            low, high = column.bounds
            return cls(column, (low + high) / 2, (high - low) / 2)
        numbers = as_numbers(values.dropna())
        if len(numbers) == 0:
            return cls(column, 0.0, 1.0)
        scale = float(numbers.std()) if np.ptp(numbers) > 0 else 1.0
        return cls(column, float(numbers.mean()), scale)

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        scaled = (as_numbers(values) - self.centre) / self.scale
        # Without bounds the limit only keeps a wild value from overflowing 32-bit arithmetic.
        limit = 1e6 if self.column.bounds is None else 1.0
        is_missing = np.isnan(scaled)
        out[:, 0] = np.where(is_missing, 0.0, scaled.clip(-limit, limit))
        if self.column.width == 2:
            out[:, 1] = is_missing


@dataclass(frozen=True)
class Token(ColumnEncoder):
    """Passes an id on as it is. A missing one becomes 0, the usual id of padding."""

    @classmethod
    def fit(cls, column: Column, values: pd.Series) -> "Token":
        return cls(column)

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        out[:, 0] = np.nan_to_num(as_numbers(values))


@dataclass(frozen=True)
class OneHot(ColumnEncoder):
    """Gives each level an input. A missing value (`None`) is a level too.

    With more levels than inputs, the commonest get their own and the rest share the last. Otherwise a level that was
    not seen in fitting sets no input.
    """

    levels: tuple[object, ...]
    pooled: bool

    @classmethod
    def fit(cls, column: Column, values: pd.Series) -> "OneHot":
        counts = values.value_counts(sort=False, dropna=False)
        counts = counts[counts > 0]
        pooled = len(counts) > column.width
        if pooled:
            commonest = np.argsort(-counts.to_numpy(), kind="stable")[: column.width - 1]
            counts = counts.iloc[np.sort(commonest)]
        return cls(column, tuple(None if pd.isna(level) else level for level in counts.index), pooled)

    def write(self, values: pd.Series, out: np.ndarray) -> None:
        input_of = {level: index for index, level in enumerate(self.levels)}
        other = self.column.width - 1 if self.pooled else -1
        # A missing value has the code −1, which picks the last entry.
        code_inputs = np.array([input_of.get(level, other) for level in [*values.cat.categories, None]])
        row_inputs = code_inputs[values.cat.codes]
        rows = np.flatnonzero(row_inputs >= 0)
        out[rows, row_inputs[rows]] = 1.0


@dataclass(frozen=True)
class Encoder:
    parts: tuple[ColumnEncoder, ...]

    @classmethod
    def fit(cls, columns: tuple[Column, ...], frame: pd.DataFrame, rows: np.ndarray) -> "Encoder":
        """Fit on the rows at these positions, and on no others."""
        parts = []
        for column in columns:
            fit = {"category": OneHot.fit, "token": Token.fit}.get(column.kind, Scaler.fit)
            parts.append(fit(column, frame[column.name].iloc[rows]))
        return cls(tuple(parts))

    def transform(self, frame: pd.DataFrame) -> np.ndarray:
        edges = np.cumsum([0, *(part.column.width for part in self.parts)])
        out = np.zeros((len(frame), edges[-1]), np.float32)
        for part, start, stop in zip(self.parts, edges[:-1], edges[1:], strict=True):
            part.write(frame[part.column.name], out[:, start:stop])
        return out


def with_known_levels(frame: pd.DataFrame, encoder: Encoder) -> pd.DataFrame:
    """For an encoder whose levels are labels, so that the code 1.0 sets the input of "1", and NORTH that of North."""
    columns = {}
    for part in encoder.parts:
        if isinstance(part, OneHot):
            labels = [label_text(level) for level in part.levels if level is not None]
            columns[part.column.name] = as_known(frame[part.column.name], labels)
    return with_columns(frame, columns)
