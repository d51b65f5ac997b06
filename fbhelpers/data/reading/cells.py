"""A column of text as its distinct values. Every rule works on those, so a million rows cost one pass."""

import re
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

_SURELY_MISSING = ("", "?")
# These mean “missing” among numbers or dates, and may be a category among words.
MAYBE_MISSING = ("na", "n/a", "n.a.", "nan", "<na>", "nat", "null", "none", "-", "--", ".")
_SPREADSHEET_ERROR = r"#(n/a|div/0!|value!|ref!|name\?|num!|null!)"
_INVISIBLE = "[\x01-\x08\u200b\ufeff]|\\x00"


def is_text(values: pd.Series) -> bool:
    return isinstance(values.dtype, pd.StringDtype)


@dataclass(frozen=True)
class Cells:
    """Row `i` holds `values[codes[i]]`. Values are trimmed, and a missing value is NaN."""

    codes: np.ndarray
    values: pd.Series

    @classmethod
    def of(cls, column: pd.Series, missing: tuple[str, ...] | None) -> "Cells":
        """Empty cells and the `missing` words are missing; without such words, "?" and spreadsheet errors are."""
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        values = pd.Series(distinct, dtype="str").str.strip()
        unusual = values.str.contains(r"[^ -~]|  ")
        if unusual.any():
            tidied = values[unusual].str.normalize("NFC").str.replace(_INVISIBLE, "", regex=True)
            values[unusual] = tidied.map(lambda text: re.sub(r"\s+", " ", text).strip())
        if missing is None:
            absent = values.isin(_SURELY_MISSING) | values.str.fullmatch(_SPREADSHEET_ERROR, case=False)
        else:
            absent = values.str.lower().isin(["", *(word.strip().lower() for word in missing)])
        return cls(codes, values.mask(absent))

    @property
    def counts(self) -> np.ndarray:
        return np.bincount(self.codes, minlength=len(self.values))

    @property
    def doubtful(self) -> pd.Series:
        return self.values.str.lower().isin(MAYBE_MISSING)

    def without(self, absent: pd.Series) -> "Cells":
        return replace(self, values=self.values.mask(absent))

    def share(self, chosen: pd.Series) -> float:
        """The share of the filled cells whose value is chosen."""
        filled = self.counts[self.values.notna()].sum()
        return float(self.counts[chosen & self.values.notna()].sum() / max(filled, 1))

    def spread(self, per_value: pd.Series, index: pd.Index) -> pd.Series:
        """A column in which each row has its value's entry of `per_value`."""
        return per_value.iloc[self.codes].set_axis(index)
