"""Guess what one column is: a number, a boolean, a date, a time of day, or a category with its levels."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from fbhelpers.data.account import Account
from fbhelpers.data.drafting.formats import FEW, MOSTLY, are_stray, has_numerals, mostly_numbers
from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import MAYBE_MISSING, NUMBER, as_values, fold, spelling_key
from fbhelpers.data.reading.cells import Cells, cells_of_typed
from fbhelpers.data.reading.columns import Part, in_usual_order
from fbhelpers.data.reading.dates import COMPACT, SHORT_YEAR, TIME_OF_DAY, are_dates, day_numbers, is_of_births
from fbhelpers.data.reading.numbers import PLAIN, as_floats
from fbhelpers.data.reading.sheet import PAIR
from fbhelpers.data.schema import BOOLEAN_LEVELS, Variable
from fbhelpers.errors import counted

A_NUMBER, CATEGORY, VERBATIM = (Variable.of({"type": kind}) for kind in ("number", "category", "verbatim"))
DATE = Variable(type="date")
TRUE_OR_FALSE = Variable(type="boolean", levels=BOOLEAN_LEVELS)
_MOST_LEVELS = 10_000  # a column with more labels takes them as they come
_PADDED = r"^(0\d+|\d{16,})$"
_PREFIXED_CODE = r"^[A-Za-z]{1,2}\d+(\.\d+)?[A-Za-z]?$"  # as diagnoses have them: V57, E909.1
_SUFFIXED_CODE = r"^\d+[A-GI-KM-Z]$"  # but H and L mark a laboratory's high and low values
_LEAST_OF_LENGTH = np.array([0, 0, *10.0 ** np.arange(1, 16)])  # the whole numbers that need so many digits
_UP_TO_A_DATE = r"\w (to|at|on|by|per|as of|since|until|till|before|after|from)\b.* date\b"  # income_year_to_date


def _may_be_padded(part: Part) -> bool:
    """Return whether a column of clean numbers has leading zeros, or more digits than a float holds."""
    numbers, text = part.values, part.raw.values
    if isinstance(text, pd.Series) or isinstance(numbers, Cells):
        return False
    rows = np.flatnonzero(numbers == np.rint(numbers))
    if not len(rows):
        return False
    whole = numbers.take(rows)
    least = _LEAST_OF_LENGTH.take(pc.binary_length(text).to_numpy().take(rows).astype(int), mode="clip")
    rows = rows[((whole >= 0) & (whole < least)) | (whole >= 1e15)]
    return bool(len(rows) and pc.any(pc.ascii_is_decimal(text.take(rows))).as_py())


def cells_of(parts: Sequence[Part]) -> Cells:
    """Put the parts of a column together as text."""
    cells = []
    for part in parts:
        if isinstance(part.values, Cells):
            cells.append(part.values)
        elif _may_be_padded(part) or (isinstance(part.raw.values, pd.Series) and not part.how.missing):
            cells.append(part.raw.cells.without(part.raw.cells.among(("",))))
        else:
            cells.append(cells_of_typed(pd.Series(part.values)))
    return Cells.joined(cells)


def _have_padded_codes(cells: Cells) -> bool:
    """Leading zeros make codes, unless a cell or two have them among numbers of other lengths."""
    is_padded = cells.search(_PADDED)
    if not cells.count(is_padded):
        return False
    lengths = cells.text.dropna().str.len()
    return not are_stray(cells, is_padded) or (lengths.nunique() == 1 and lengths.iloc[0] > 3)


def _are_numbers(cells: Cells, name: str, account: Account) -> bool:
    fits = cells.search(f"(?i)^{PLAIN}$")
    if not mostly_numbers(cells, fits):
        return False
    if _have_padded_codes(cells):
        account.remark(name, "codes, since there are leading zeros or very many digits")
        return False
    if are_stray(cells, ~fits):
        return True
    is_code = cells.search(_PREFIXED_CODE) | cells.search(_SUFFIXED_CODE)
    if as_floats(cells.text).nunique() <= FEW or cells.count(is_code) >= MOSTLY * cells.count(~fits):
        account.remark(name, "codes, since not all are numbers")
        return False
    return True


def _are_dates_by_name(name: str, parts: Sequence[Part]) -> bool:
    """Return whether numbers under a name such as visit_date count days, or are written as 20220315."""
    words = fold(name)
    if not {"date", "dob"} & set(words.split()) or re.search(_UP_TO_A_DATE, words):
        return False
    cells = cells_of(parts).sure
    are_days = day_numbers(as_floats(cells.text), parts[0].raw.epoch).notna()
    return max(cells.share(are_days), cells.share(cells.search(f"^{COMPACT}$"))) >= 0.95


def may_have_a_type(cells: Cells) -> bool:
    """Rule out a column of words from a sample of it."""
    return has_numerals(cells) or any(
        str(label).lower() in ("true", "false") for label in cells.values[:FEW].to_pylist()
    )


def guess_type(name: str, parts: Sequence[Part], account: Account) -> Variable:
    """Guess a column's type from its prepared parts. A category has no levels yet."""
    if all(isinstance(part.values, np.ndarray) for part in parts) and not any(map(_may_be_padded, parts)):
        return DATE if _are_dates_by_name(name, parts) else A_NUMBER
    cells = cells_of(parts).sure
    is_flag = cells.among(("true", "false"))
    if is_flag.any() and are_stray(cells, ~is_flag):
        return TRUE_OR_FALSE
    if not has_numerals(cells):
        return CATEGORY
    if _are_numbers(cells, name, account):
        return DATE if _are_dates_by_name(name, parts) else A_NUMBER
    roughly = cells.search(r"\d[-/.]\d+[-/.]\d|\d{4}-\d|[A-Za-z]{3}[-., ]*\d")
    if cells.share(roughly) >= MOSTLY and cells.share(are_dates(cells.text)) >= MOSTLY:
        return DATE
    if len(cells.values) > FEW and cells.share(cells.search(TIME_OF_DAY)) >= MOSTLY:
        return Variable(type="time")
    return CATEGORY


def holds_pairs(cells: Cells) -> bool:
    """Return whether a column has two measurements in a cell, as a blood pressure of 140/90 is."""
    if len(cells.values) <= FEW or not any("/" in label for label in cells.values[:100].drop_null().to_pylist()):
        return False
    return cells.sure.share(cells.search(PAIR)) >= MOSTLY


def warn_of_short_years(name: str, parts: Sequence[Part], dates: np.ndarray, account: Account) -> None:
    if not any(isinstance(part.values, Cells) and part.values.search(f"^{SHORT_YEAR}").any() for part in parts):
        return
    if is_of_births(name):
        account.remark(name, "two-digit years read as the hundred up to today")
        account.warn(
            f"Column {name!r} has births with two-digit years, which are put in the last hundred years. Write four "
            "digits if anyone was born earlier."
        )
        return
    account.remark(name, "two-digit years read as 1969 to 2068")
    if (dates > np.datetime64("now")).any():
        account.warn(
            f"Column {name!r} has two-digit years, read as 1969 to 2068, so some of its dates lie in the future. If "
            "they belong to the last century, write the years with four digits."
        )


def _rows_per_label(cells: Cells) -> dict[str, int]:
    rows: dict[str, int] = {}
    for label, count in zip(cells.labels, cells.counts.tolist(), strict=True):
        if label is not None and count:
            rows[label] = rows.get(label, 0) + count
    return rows


def _words_for_missing(rows: dict[str, int], has_blanks: bool, name: str, account: Account) -> list[str]:
    """Decide whether "NA", "None" and the like are missing or levels here, and say so."""
    doubtful = [label for label in rows if label.lower() in MAYBE_MISSING]
    if len(doubtful) in (0, len(rows)):
        return doubtful
    # Beside "EU" and "AS", or beside missing values that are written another way, "NA" is more likely a name.
    among_codes = all(label in doubtful or re.fullmatch("[A-Z]{2}", label) for label in rows)
    missing = []
    for word in doubtful:
        found = f"In column {name!r}, {word!r} ({counted(rows[word], 'cell')})"
        if word.lower() in ("none", "-", "--") or has_blanks or (word == "NA" and among_codes):
            account.warn(
                f"{found} is kept as a category. If it means missing, set missing to {{{name!r}: [{word!r}]}}."
            )
        else:
            account.warn(f"{found} is read as missing. If it is a category, set missing to {{{name!r}: []}}.")
            missing.append(word)
    return missing


def _one_spelling_each(rows: dict[str, int], name: str, account: Account) -> list[str]:
    """Labels that differ only in letter case or a final full stop are one, under the commonest spelling."""
    chosen: dict[str, str] = {}
    for label in sorted(rows, key=lambda label: (-rows[label], label)):
        chosen.setdefault(spelling_key(label), label)
    if len(chosen) < len(rows):
        account.warn(
            f"In column {name!r}, {counted(len(rows) - len(chosen), 'spelling')} differed from another only in letter "
            f"case or a full stop, and now count as that one. To keep them apart, set types to "
            f"{{{name!r}: 'verbatim'}}."
        )
    return list(chosen.values())


def with_levels(variable: Variable, name: str, parts: Sequence[Part], as_written: bool, account: Account) -> Variable:
    """List a category's levels. Numbers among them are spelt in one way, unless they are wanted `as_written`."""
    cells = cells_of(parts)
    if variable.cuts:
        cells = cells.sure.without(
            as_floats(cells.text).notna().to_numpy() | cells.text.isin(variable.bands).to_numpy()
        )
    if len(cells.values) > _MOST_LEVELS and cells.filled.sum() > _MOST_LEVELS:
        return variable
    rows = _rows_per_label(cells)
    if variable.type == "verbatim":
        return variable.but(levels=sorted(rows))
    sure = [label for label in rows if label.lower() not in MAYBE_MISSING]
    are_numbers = sure and all(NUMBER.fullmatch(label) and not re.match(_PADDED, label) for label in sure)
    if are_numbers and not as_written:
        return variable.but(levels=in_usual_order({label_text(float(label)) for label in sure}))
    listed = parts[0].how.missing
    user_has_settled = listed is not None and (not listed or len(listed) > len(parts[0].how.missing_numbers))
    if not user_has_settled:
        for word in _words_for_missing(rows, bool(cells.counts[~cells.filled].any()), name, account):
            del rows[word]
    return variable.model_copy(update={"levels": tuple(in_usual_order(_one_spelling_each(rows, name, account)))})


def of_pandas_category(parts: Sequence[Part]) -> Variable:
    """Describe a column that already is a category. It keeps its levels, in their order."""
    levels = tuple(_rows_per_label(cells_of(parts)))
    is_text = all(part.raw.values.cat.categories.dtype.kind not in "iufb" for part in parts)
    would_change = len(set(map(spelling_key, levels))) < len(levels) or (is_text and as_values(levels) != levels)
    return Variable(type="verbatim" if would_change else "category", levels=levels)
