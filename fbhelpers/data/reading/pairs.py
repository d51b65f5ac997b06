"""Two measurements in one cell, as a blood pressure of 140/90 is."""

import re

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.reading.numbers import FEW, MOSTLY
from fbhelpers.errors import counted

HALVES = (" (first)", " (second)")
_PAIR = r"^(\d{1,3}(?:\.\d+)?) ?/ ?(\d{1,3}(?:\.\d+)?)(?: ?mm ?[Hh][Gg])?$"


def holds_pairs(values: pd.Series) -> bool:
    if not isinstance(values.dtype, pd.CategoricalDtype) or len(levels := values.dtype.categories) <= FEW:
        return False
    sample = levels[:: len(levels) // FEW].tolist()
    return bool(np.mean([bool(re.match(_PAIR, str(level))) for level in sample]) >= MOSTLY)


def split_pairs(values: pd.Series, name: str, account: Account) -> dict[str, pd.Series]:
    halves = values.astype("str").str.extract(_PAIR).astype(float)
    if unread := int((halves[0].isna() & values.notna()).sum()):
        account.warn(
            f"Column {name!r} holds pairs of numbers, but not in {counted(unread, 'cell')}, which are read as missing."
        )
    account.steps.append(f"Column {name!r} holds pairs of numbers, and becomes two columns.")
    return {name + half: halves[at] for at, half in enumerate(HALVES)}
