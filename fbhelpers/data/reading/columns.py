"""Giving a column its type: number, boolean, date or category."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pandas.api import types as dtypes

from fbhelpers.data.account import Account
from fbhelpers.data.options import Options, fold
from fbhelpers.data.reading.cells import Cells, is_text
from fbhelpers.data.reading.dates import looks_like_dates, parse_dates
from fbhelpers.data.reading.numbers import MOSTLY, as_floats
from fbhelpers.data.table import label_text
from fbhelpers.errors import InputError, counted

_CODE = r"[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?|\d+[A-Z]"  # as diagnoses have them: V57, E909.1
_FEW = 10  # so few distinct numbers beside a word such as "3+" are levels, not measurements
_HUGE = 1e150  # its square would overflow


def as_text(values: pd.Series) -> pd.Series:
    return values if is_text(values) else values.astype(object).map(label_text, na_action="ignore").astype("str")


def with_plain_dtype(values: pd.Series) -> pd.Series:
    """A DataFrame's column as NumPy numbers, booleans, naive dates, a category or text."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.cat.remove_unused_categories()
    if values.dtype == object:
        kind = dtypes.infer_dtype(values, skipna=True)
        if kind not in ("integer", "floating", "mixed-integer-float", "decimal"):
            return values.astype("str")
        return values.where(values.notna(), np.nan).astype("float64")
    if dtypes.is_bool_dtype(values):
        return values.astype("boolean" if values.hasnans else bool)
    if dtypes.is_timedelta64_dtype(values):
        return values.dt.total_seconds()
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if dtypes.is_datetime64_any_dtype(values):
        return pd.to_datetime(values, utc=True).dt.tz_localize(None).astype("datetime64[us]")
    if dtypes.is_numeric_dtype(values) and not dtypes.is_complex_dtype(values):
        plain = isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu"
        return (
            values
            if plain
            else values.astype("int64" if dtypes.is_integer_dtype(values) and not values.hasnans else "float64")
        )
    return values.astype("str")


def _serial_dates(values: pd.Series, wanted: str | None) -> pd.Series | None:
    """Numbers as the dates from 1941 to 2118 that a spreadsheet means by them, in a column that is to hold dates."""
    if wanted != "date" and not (wanted is None and "date" in fold(values.name).split()):
        return None
    text = as_text(values).str.strip()
    days = as_floats(text)
    if not days.notna().any() or not (days.between(15_000, 80_000) | text.isna() | (text == "")).all():
        return None
    return pd.to_datetime(days, unit="D", origin="1899-12-30").dt.round("s").dt.as_unit("us")


@dataclass(frozen=True)
class Typer:
    """Types the columns of one table. `where` turns a mask of rows into words such as "lines 4, 9"."""

    options: Options
    account: Account
    where: Callable[[np.ndarray], str]

    def typed(self, values: pd.Series) -> pd.Series:
        name = str(values.name)
        wanted = self.options.types.get(name)
        is_category = isinstance(values.dtype, pd.CategoricalDtype)
        is_date = dtypes.is_datetime64_any_dtype(values)
        has_words = self.options.missing_in(name) and not is_date
        if (dates := _serial_dates(values, wanted)) is not None:
            self.account.remark(name, "a spreadsheet's day numbers")
            return dates
        if (wanted == "date" and not is_date) or (is_category and (wanted == "number" or has_words)):
            values = as_text(values)
        if is_text(values):
            return self._from_text(values, wanted or ("category" if is_category else None)).rename(name)
        if dtypes.is_numeric_dtype(values) and not dtypes.is_bool_dtype(values):
            values = self._finite(values)
        return values.astype("category") if wanted in ("category", "verbatim") else values

    def _from_text(self, values: pd.Series, wanted: str | None) -> pd.Series:
        name = str(values.name)
        said = self.options.missing_in(name)
        cells = Cells.of(values, said or () if wanted == "verbatim" else said)
        if wanted == "verbatim":
            return cells.spread(cells.values, values.index).astype("category")
        sure = cells.without(cells.doubtful)
        words = set(sure.values.dropna().head(20).str.lower())
        if wanted is None and words and sure.values.dropna().str.lower().isin(["true", "false"]).all():
            flags = (sure.values.str.lower() == "true").astype("boolean").mask(sure.values.isna())
            return with_plain_dtype(sure.spread(flags, values.index))
        if wanted != "date":
            numbers = as_floats(sure.values)
            if wanted == "number" or self._are_numbers(sure, numbers, name, strictly=wanted == "category"):
                column = self._finite(self._or_missing(sure, numbers, values, "numbers"))
                return column.astype("category") if wanted == "category" else column
        if wanted == "date" or (wanted is None and looks_like_dates(sure)):
            dates, remarks = parse_dates(sure.values, name, self.options.dayfirst)
            for remark in remarks:
                self.account.remark(name, remark)
            return self._or_missing(sure, dates, values, "dates")
        return self._categories(cells if said is not None else self._settle_missing(cells, name), name, values.index)

    def _are_numbers(self, cells: Cells, numbers: pd.Series, name: str, strictly: bool) -> bool:
        others = cells.values[numbers.isna()].dropna()
        if cells.share(numbers.notna()) < MOSTLY:
            return False
        if cells.values.str.fullmatch(r"0\d+|\d{16,}").any():
            self.account.remark(name, "codes, since there are leading zeros or very many digits")
        elif len(others) and (strictly or numbers.nunique() <= _FEW or others.str.fullmatch(_CODE).all()):
            self.account.remark(name, "codes, since not all are numbers")
        else:
            return True
        return False

    def _or_missing(self, cells: Cells, parsed: pd.Series, column: pd.Series, noun: str) -> pd.Series:
        unread = (parsed.isna() & cells.values.notna()).to_numpy()[cells.codes]
        if unread.any() and parsed.isna().all():
            raise InputError(f"Column {column.name!r} should hold {noun}, but none can be read from it.")
        if unread.any():
            self.account.warnings.append(
                f"Column {column.name!r} holds {noun}, but not in {counted(unread.sum(), 'cell')} "
                f"({self.where(unread)}). Those are treated as missing. Mend them, or make the column a category with "
                "types."
            )
        return cells.spread(parsed, column.index).rename(column.name)

    def _finite(self, values: pd.Series) -> pd.Series:
        """Infinite values, and numbers that the user says are missing, become NaN. Whole numbers become integers."""
        said = as_floats(pd.Series(self.options.missing_in(str(values.name)) or (), dtype="str")).dropna()
        if len(said):
            values = values.mask(values.isin(said))
        if not dtypes.is_float_dtype(values):
            return values
        if (infinite := (values.abs() > _HUGE).to_numpy()).any():
            self.account.warnings.append(
                f"Column {values.name!r} has {counted(infinite.sum(), 'infinite value')} ({self.where(infinite)}), "
                "treated as missing."
            )
            values = values.mask(infinite)
        return values.astype("int64") if ((values % 1 == 0) & (values.abs() < 2**53)).all() else values

    def _settle_missing(self, cells: Cells, name: str) -> Cells:
        """Decide whether "NA", "None" and the like are missing or categories here, and say so."""
        doubtful = cells.values[cells.doubtful]
        others = cells.values[~cells.doubtful].dropna()
        if others.empty:
            return cells.without(cells.doubtful)
        # Beside "EU" and "AS", or beside missing values that are written another way, "NA" is more likely a name.
        marks_missing_otherwise = bool(cells.counts[cells.values.isna()].any())
        among_codes = others.str.fullmatch("[A-Z]{2}").all()
        lowered = doubtful.str.lower()
        kept = lowered.isin(["none", "-", "--"]) | marks_missing_otherwise | ((doubtful == "NA") & among_codes)
        for word, is_kept in dict(zip(doubtful, kept, strict=True)).items():
            count = counted(cells.counts[cells.values == word].sum(), "cell")
            self.account.warnings.append(
                f"In column {name!r}, {word!r} ({count}) is kept as a category. If it means missing, set missing to "
                f"{{{name!r}: [{word!r}]}}."
                if is_kept
                else f"In column {name!r}, {word!r} ({count}) is read as missing. If it is a category, set missing to "
                f"{{{name!r}: []}}."
            )
        return cells.without(cells.values.isin(doubtful[~kept]))

    def _categories(self, cells: Cells, name: str, index: pd.Index) -> pd.Series:
        """Labels that differ only in letter case or a final full stop are one, under the commonest spelling."""
        labels = pd.DataFrame({"label": cells.values, "count": cells.counts}).dropna()
        keys = labels["label"].str.lower()
        if (unusual := keys.str.contains("[^ -~]")).any():
            keys[unusual] = labels.loc[unusual, "label"].str.normalize("NFKC").str.casefold()
        labels["key"] = keys.str.replace(r"([a-z])\.$", r"\1", regex=True)
        spellings = labels
        if not labels["key"].is_unique:
            spellings = labels.groupby(["key", "label"], as_index=False)["count"].sum()
        chosen = (
            spellings.sort_values("count", ascending=False, kind="stable").drop_duplicates("key").sort_values("key")
        )
        if merged := len(spellings) - len(chosen):
            self.account.warnings.append(
                f"In column {name!r}, {counted(merged, 'spelling')} differed from another only in letter case or a "
                f"full stop, and now count as that one. To keep them apart, set types to {{{name!r}: 'verbatim'}}."
            )
        codes = np.full(len(cells.values), -1)
        codes[labels.index] = pd.Index(chosen["key"]).get_indexer(labels["key"])
        return pd.Series(pd.Categorical.from_codes(codes[cells.codes], pd.Index(chosen["label"]).rename(None)), index)
