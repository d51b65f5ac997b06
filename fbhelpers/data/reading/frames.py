"""From a DataFrame to a `Sheet`."""

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api import types as dtypes

from fbhelpers.data.account import Account
from fbhelpers.data.limits import check_size
from fbhelpers.data.matching import fold
from fbhelpers.data.reading.cells import RawColumn, as_arrow, typed_text
from fbhelpers.data.reading.recoding import RECODED
from fbhelpers.data.reading.sheet import Request, Sheet, column_names
from fbhelpers.errors import InputError, counted


def _plain(values: pd.Series) -> pd.Series | pa.ChunkedArray:
    """Convert a column to NumPy's numbers, booleans, naive dates, a category, or Arrow's text."""
    if isinstance(values.dtype, pd.CategoricalDtype) or dtypes.is_bool_dtype(values):
        return values
    if values.dtype == object:
        kind = dtypes.infer_dtype(values, skipna=True)
        if kind in ("integer", "floating", "mixed-integer-float", "decimal"):
            return values.where(values.notna(), np.nan).astype("float64")
        if kind != "string":
            values = values.map(typed_text, na_action="ignore")
    elif dtypes.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    elif isinstance(values.dtype, pd.PeriodDtype):
        return _plain(values.dt.to_timestamp())
    elif dtypes.is_datetime64_any_dtype(values):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    elif isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        return values
    elif dtypes.is_numeric_dtype(values) and not dtypes.is_complex_dtype(values):
        return values.astype("int64" if dtypes.is_integer_dtype(values) and not values.hasnans else "float64")
    return pa.chunked_array([as_arrow(values.astype("str"))])


def from_frame(frame: pd.DataFrame, name: str, request: Request, account: Account, form: str) -> Sheet:
    """Take a frame's columns, and any level of its index that is asked for. `form` says what it was read as."""
    check_size(len(frame), frame.shape[1], name)
    if frame.empty:
        raise InputError(f"{name} is empty.")
    recoded = frozenset(str(frame.attrs.get(RECODED, "")).split())
    if isinstance(frame.columns, pd.MultiIndex):
        frame = frame.set_axis([" ".join(map(str, parts)) for parts in frame.columns], axis=1)
    given = request.format.columns
    if given and (request.drafting or request.share_named(frame.columns) < 1):
        if len(given) != frame.shape[1]:
            raise InputError(f"columns names {len(given)} columns, but {name} has {frame.shape[1]}.")
        frame = frame.set_axis(given, axis=1)
    wanted = set(map(fold, request.names)) - set(map(fold, frame.columns))
    levels = [level for level in frame.index.names if level is not None and fold(level) in wanted]
    if levels:
        frame = frame.reset_index(levels)
    if not frame.index.is_unique:
        frame = frame.reset_index(drop=True)
        account.steps.append(f"{name}: its index has repeats, so the rows are numbered anew.")
    account.steps.append(f"{name}: read as {form}, with {counted(len(frame), 'row')}.")
    names = column_names(frame.columns, request.format)
    columns = {new: RawColumn(_plain(values)) for new, (_, values) in zip(names, frame.items(), strict=True)}
    return Sheet(name, columns, frame.index, np.arange(len(frame)), request.format, "position", recoded=recoded)
