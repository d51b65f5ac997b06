"""Does a site's file fit the study? A few cells may not, but a column in other codes or units is refused."""

import shlex
from collections.abc import Iterator

import numpy as np
import pandas as pd

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.column_warnings import warn_about_column
from fbhelpers.data.file_format import ColumnFormat
from fbhelpers.data.labels import COMMON, TINY, label_text
from fbhelpers.data.reading.dates import are_dates
from fbhelpers.data.reading.numbers import SET_DECIMAL
from fbhelpers.data.schema import Variable
from fbhelpers.errors import counted, listing

RUN_CHECK = "Run the command with --check first, which finds that out and writes it down"


def occur_often(unfit: pd.Series, filled: int, people: np.ndarray) -> bool:
    """Return whether the cells that did not fit are too many to be slips or rare levels. `filled` counts them too."""
    people_per_text = pd.Series(people[unfit.index]).groupby(unfit.to_numpy()).nunique()
    return bool((people_per_text >= COMMON).any() or len(unfit) >= max(TINY, filled / 2))


def _other_codes(name: str, unfit: pd.Series, listed: tuple[str, ...]) -> str:
    codes = list(unfit.value_counts().index)
    return (
        f"Column {name!r} has {listing(codes, 6)} where the study has {listing(listed, 8)}. If one is your code for a "
        f"value of the study, say so with --recode {shlex.quote(f'{name}:{codes[0]}=…')}, once for each code. If "
        "the study lacks it, ask the coordinator to add it to the study file."
    )


def refusals(
    values: pd.Series, unfit: pd.Series, variable: Variable, how: ColumnFormat, role: str | None, people: np.ndarray
) -> Iterator[str]:
    """Say why a column does not fit, given all its rows as read, and the cells that did not fit."""
    name = how.name
    is_kept = variable.is_category and role not in ("target", "split")  # as "other"
    filled = int(values.count()) + (0 if is_kept else len(unfit))
    if variable.bounds and values.between(*variable.bounds).sum() < values.count() / 2:
        low, high = variable.bounds
        yield (
            f"In most rows, {name!r} lies outside the study's bounds, {low:g} to {high:g}. For other units, use "
            f"--recode {shlex.quote(f'{name}:times=…')}."
        )
    if unfit.empty:
        return
    if variable.is_category or variable.type == "boolean":
        listed = variable.labels or (("train", "test") if role == "split" else ("0", "1"))
        lacks_a_class = role == "target" and set(listed) - set(map(label_text, values.dropna().unique()))
        if lacks_a_class or occur_often(unfit, filled, people):
            yield _other_codes(name, unfit, listed)
    elif unfit.str.endswith(SET_DECIMAL).any():
        yield f"Column {name!r} has numbers that depend on the decimal mark. {RUN_CHECK}, or set decimal."
    elif variable.type == "date" and how.dayfirst is None and are_dates(unfit).any():
        yield f"Column {name!r} has dates that depend on the order of day and month. {RUN_CHECK}, or set dayfirst."
    elif len(unfit) == filled or len(unfit) >= max(TINY, filled / 2):
        yield (
            f"Column {name!r} should hold {variable.type}s, but {counted(len(unfit), 'cell')} of {filled:,} do not, "
            f"such as {listing(unfit.unique(), 4)}. Say what they mean with recode, missing, decimal or units."
        )


def warn_about(values: pd.Series, variable: Variable, account: Account) -> None:
    """Warn of what is odd in a column that fits."""
    name = str(values.name)
    if values.isna().all():
        account.warn(f"Column {name!r} is empty in every row.")
    elif variable.type == "number":
        warn_about_column(name, Distinct.of(values), None, account)
