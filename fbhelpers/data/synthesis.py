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


class _Levels(OneHotEncoder):
    def inverse_transform(self, encoded: Any) -> np.ndarray:
        """Decoding a sparse matrix would take longer than all the rest of SMOTE."""
        return super().inverse_transform(encoded.toarray())


@dataclass(frozen=True)
class Synthesiser:
    """Measurements are interpolated. Every other column, and whether a measurement is missing, is copied from a
    neighbour; so are a row's group columns, as a whole.
    """

    table: Table
    encoder: Encoder
    scalers: tuple[Scaler, ...]

    @classmethod
    def of(cls, table: Table, encoder: Encoder) -> "Synthesiser":
        scalers = (part for part in encoder.parts if isinstance(part, Scaler) and part.column.kind != "boolean")
        return cls(table, encoder, tuple(part for part in scalers if part.column.name not in table.group))

    def _copied(self, rows: np.ndarray) -> dict[tuple[str, ...], np.ndarray]:
        """Codes for what is copied, by the columns that each stands for. A missing flag has the key (column, "")."""
        table = self.table
        frame = table.frame.iloc[rows]
        measured = {part.column.name for part in self.scalers}
        levels = [column.name for column in table.inputs if column.name not in {*measured, *table.group}]
        codes: dict[tuple[str, ...], np.ndarray] = {
            (name,): pd.factorize(frame[name], use_na_sentinel=False)[0] for name in levels
        }
        codes |= {(name, ""): frame[name].isna().to_numpy(int) for name in sorted(measured) if frame[name].hasnans}
        return codes | ({table.group: table.groups.codes[rows]} if table.group else {})

    def new_rows(self, rows: np.ndarray, label: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
        """`count` rows of class `label`, from those of it among `rows`, which must hold another class too."""
        inside = self.table.classes.codes[rows] == label
        blocks = near_blocks(self.encoder.transform(self.table.frame.iloc[rows[inside]]))
        counts = np.diff(np.cumsum([0, *map(len, blocks)]) * count // inside.sum())
        others = rows[~inside][:: len(blocks)]
        return pd.concat(
            self._from_block(np.sort(np.append(rows[inside][block], others)), label, int(share), rng)
            for block, share in zip(blocks, counts, strict=True)
            if share
        )

    def _from_block(self, rows: np.ndarray, label: int, count: int, rng: np.random.Generator) -> pd.DataFrame:
        from imblearn.over_sampling import SMOTE, SMOTEN, SMOTENC

        classes = self.table.classes.codes
        own = rows[classes[rows] == label]
        # Whatever is no input, such as the target, client and time, stays that of a real row of the class.
        new = self.table.frame.iloc[rng.choice(own, count)].reset_index(drop=True)
        if len(own) == 1:
            return new
        if self.scalers:  # only SMOTEN's distance looks at the other classes
            rows = np.append(own, rows[classes[rows] != label][0])
        frame = self.table.frame.iloc[rows]
        copied = self._copied(rows)
        numbers = [np.nan_to_num((as_numbers(frame[s.column.name]) - s.centre) / s.scale) for s in self.scalers]
        settings = {
            "sampling_strategy": {label: len(own) + count},
            "k_neighbors": min(NEIGHBOURS, len(own) - 1),
            "random_state": int(rng.integers(2**31)),
        }
        nominal = list(range(len(numbers), len(numbers) + len(copied)))
        if numbers and copied:
            sampler = SMOTENC(nominal, categorical_encoder=_Levels(), **settings)
        else:
            sampler = (SMOTE if numbers else SMOTEN)(**settings)
        made = sampler.fit_resample(np.column_stack([*numbers, *copied.values()]), classes[rows])[0][len(rows) :]

        columns = dict(new.items())
        for scaler, values in zip(self.scalers, made.T, strict=False):
            columns[scaler.column.name] = _as_column(values * scaler.scale + scaler.centre, frame[scaler.column.name])
        for (names, codes), values in zip(copied.items(), made.T[len(numbers) :], strict=True):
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
    return pd.Series(numbers.round() if pd.api.types.is_integer_dtype(like) else numbers).astype(like.dtype)
