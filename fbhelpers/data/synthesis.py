"""SMOTE on a table's own columns, so that the new rows are rows that the table could have had."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.preprocessing import OneHotEncoder

from fbhelpers.data.blocks import near_blocks
from fbhelpers.data.encoding import Encoder, Scaler, as_numbers
from fbhelpers.data.table import Table

NEIGHBOURS = 5


class _DenseDecodingOneHot(OneHotEncoder):
    def inverse_transform(self, encoded: Any) -> np.ndarray:
        """Decode from a dense matrix, since decoding a sparse one would take longer than all the rest of SMOTE."""
        return super().inverse_transform(encoded.toarray())


@dataclass(frozen=True)
class Synthesiser:
    """Makes synthetic rows by SMOTE.

    Measurements are interpolated. Every other column, and whether a measurement is missing, is copied from a
    neighbour. The group columns are copied together.
    """

    table: Table
    encoder: Encoder
    scalers: tuple[Scaler, ...]

    @classmethod
    def of(cls, table: Table, encoder: Encoder) -> "Synthesiser":
        scalers = (part for part in encoder.parts if isinstance(part, Scaler) and part.column.kind != "boolean")
        return cls(table, encoder, tuple(part for part in scalers if part.column.name not in table.group))

    def _copied(self, rows: np.ndarray) -> dict[tuple[str, ...], np.ndarray]:
        """Encode what is copied as codes, keyed by the columns that each stands for.

        Whether a measurement is missing has the key (column, "").
        """
        table = self.table
        frame = table.frame.iloc[rows]
        measured = {scaler.column.name for scaler in self.scalers}
        codes: dict[tuple[str, ...], np.ndarray] = {}
        for column in table.inputs:
            if column.name not in measured and column.name not in table.group:
                codes[(column.name,)] = pd.factorize(frame[column.name], use_na_sentinel=False)[0]
        for name in sorted(measured):
            if frame[name].hasnans:
                codes[name, ""] = frame[name].isna().to_numpy(int)
        if table.group:
            codes[table.group] = table.groups.codes[rows]
        return codes

    def new_rows(self, rows: np.ndarray, label: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """Make `count` rows of class `label` from that class's rows among `rows`, which must hold another class too."""
        in_class = self.table.classes.codes[rows] == label
        blocks = near_blocks(self.encoder.transform(self.table.frame.iloc[rows[in_class]]))
        counts = np.diff(np.cumsum([0, *map(len, blocks)]) * count // in_class.sum())
        others = rows[~in_class][:: len(blocks)]
        return pd.concat(
            self._from_block(np.sort(np.append(rows[in_class][block], others)), label, int(block_count), rng)
            for block, block_count in zip(blocks, counts, strict=True)
            if block_count
        )

    def _from_block(self, rows: np.ndarray, label: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
        from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

        classes = self.table.classes.codes
        class_rows = rows[classes[rows] == label]
        # Whatever is no input, such as the target, client and time, stays that of a real row of the class.
        new = self.table.frame.iloc[rng.choice(class_rows, count)].reset_index(drop=True)
        if len(class_rows) == 1:
            return new
        if self.scalers:  # only SMOTEN's distance looks at the other classes
            rows = np.append(class_rows, rows[classes[rows] != label][0])
        frame = self.table.frame.iloc[rows]
        copied = self._copied(rows)
        numbers = []
        for scaler in self.scalers:
            scaled = (as_numbers(frame[scaler.column.name]) - scaler.centre) / scaler.scale
            numbers.append(np.nan_to_num(scaled))
        settings = {
            "sampling_strategy": {label: len(class_rows) + count},
            "k_neighbors": min(NEIGHBOURS, len(class_rows) - 1),
            "random_state": int(rng.integers(2**31)),
        }
        nominal = list(range(len(numbers), len(numbers) + len(copied)))
        if numbers and copied:
            sampler = SMOTENC(nominal, categorical_encoder=_DenseDecodingOneHot(), **settings)
        elif numbers:
            sampler = SMOTE(**settings)
        else:
            sampler = SMOTEN(**settings)
        resampled, _ = sampler.fit_resample(np.column_stack([*numbers, *copied.values()]), classes[rows])
        synthetic = resampled[len(rows) :]

        columns = dict(new.items())
        for scaler, values in zip(self.scalers, synthetic.T, strict=False):
            columns[scaler.column.name] = _as_column(values * scaler.scale + scaler.centre, frame[scaler.column.name])
        for (names, codes), values in zip(copied.items(), synthetic.T[len(numbers) :], strict=True):
            if names[-1] == "":
                columns[names[0]] = columns[names[0]].mask(values == 1)
            else:
                distinct, examples = np.unique(codes, return_index=True)
                sources = frame[list(names)].iloc[examples[np.searchsorted(distinct, values)]]
                columns |= dict(sources.reset_index(drop=True).items())
        return pd.DataFrame(columns)


def _as_column(numbers: np.ndarray, like: pd.Series) -> pd.Series:
    if pd.api.types.is_datetime64_any_dtype(like):
        return pd.Series(pd.to_datetime(numbers, unit="D").round("s")).astype(like.dtype)
    if pd.api.types.is_integer_dtype(like):
        numbers = numbers.round()
    return pd.Series(numbers).astype(like.dtype)
