"""Warn about columns that can be read, but may not mean what they seem to."""

import numpy as np

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.table import MAX_LEVELS, TINY, label_text

MAX_CODES = 20  # more distinct numbers than this are a quantity, not codes
_SPIKE_RATIO = 4  # a code has this many times the rows of the values next to it
_NINES = [10**digits - less for digits in range(1, 10) for less in (1, 2, 3, 4)]
_REPEATS = [digit * (10**digits - 1) // 9 for digit in (6, 7, 8) for digits in range(2, 7)]
_HIGH_CODES = frozenset([*_NINES, *_REPEATS, 9.9, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99])
_LOW_CODES = frozenset(-code for code in [*_HIGH_CODES, 1, 2, 3, 4, 5, 100, 200, 1000])


def _codes_at_the_end(values: np.ndarray, counts: np.ndarray, codes: frozenset[float]) -> list[float]:
    """Return the last values if all are among `codes` and stand apart by a gap, their sign or their frequency."""
    if not len(values) or values[-1] not in codes:
        return []
    start = len(values)
    while start > 2 and values[start - 1] in codes:
        start -= 1
    for index in range(start, len(values)):
        gap = abs(float(values[index]) - float(values[index - 1]))
        span = abs(float(values[index - 1]) - float(values[0]))
        gap_ratio = 0.5 if counts[index:].sum() > 1 else 3  # a single row may be an ordinary outlier
        is_far = gap > max(span * gap_ratio, 1) and (index > 2 or gap > 2 * span)
        is_lone_negative = values[index] < 0 <= values[index - 1] and (index > TINY or gap > 2)
        neighbour_rows = counts[max(index - 3, 0) : index].max()
        is_spike = counts[index] >= max(TINY, _SPIKE_RATIO * neighbour_rows) and gap > 3 * span / index
        if is_far or is_lone_negative or is_spike:
            return values[index:].tolist()
    return []


def _codes_beside_a_scale(values: np.ndarray, counts: np.ndarray) -> list[float]:
    """Return a 7, 8 or 9 that stands apart from the answers 1, 2, 3…, if it is rare or far from them."""
    gaps = np.flatnonzero(np.diff(values) > 1)
    if not len(gaps) or gaps[0] < 1 or values[gaps[0] + 1] < 7:
        return []
    start = gaps[0] + 1
    is_rare = counts[start:].sum() < counts.sum() / 10
    is_far = values[start] - values[start - 1] > 3
    is_a_tail = values[start - 1] > 2 and counts[start - 1] < counts.sum() / 50  # as of a count that thins out
    return values[start:].tolist() if is_far or (is_rare and not is_a_tail) else []


def _is_zero_a_code(values: np.ndarray, counts: np.ndarray) -> bool:
    """Return whether 0 lies more than an interquartile range below the other values, as with blood pressure."""
    if len(values) <= MAX_CODES or values[0] != 0 or not 1 < counts[0] < counts[1:].sum():
        return False
    rows = np.cumsum(counts[1:])
    low, high = values[1:][np.searchsorted(rows, [rows[-1] / 4, rows[-1] * 3 / 4])]
    return bool(values[1] > max(high - low, 5 * (values[-1] - values[1]) / len(values)))


def _likely_missing_codes(distinct: Distinct) -> list[float]:
    """Find numbers such as 999 and −9, which surveys and registries write for a missing value."""
    if not distinct.is_number:
        return []
    if distinct.is_whole and distinct.values[0] >= 0 and distinct.values[-1] <= 9:
        return _codes_beside_a_scale(distinct.values, distinct.counts)
    low = _codes_at_the_end(distinct.values[::-1], distinct.counts[::-1], _LOW_CODES)
    high = _codes_at_the_end(distinct.values[len(low) :], distinct.counts[len(low) :], _HIGH_CODES)
    rest = slice(len(low), len(distinct) - len(high))
    if high and not low:  # with 999 out of the way, −9 may stand apart too
        low = _codes_at_the_end(distinct.values[rest][::-1], distinct.counts[rest][::-1], _LOW_CODES)
    zero = [0] if _is_zero_a_code(distinct.values[rest], distinct.counts[rest]) else []
    return [*reversed(low), *zero, *high]


def banding_advice(name: str, distinct: Distinct) -> str:
    """Suggest a recode rule that cuts this column of numbers near its tertiles."""
    thirds = distinct.values[
        np.searchsorted(np.cumsum(distinct.counts), [distinct.filled / 3, distinct.filled * 2 / 3])
    ]
    cuts = dict.fromkeys(label_text(float(f"{cut:.2g}")) for cut in thirds)
    return f"cut it into bands with recode, as in {{{name!r}: [{', '.join(cuts)}]}}"


def _has_rare_input_levels(distinct: Distinct) -> bool:
    """Return whether a category with too many levels has a tiny one even among those that get their own input."""
    if not distinct.is_category or len(distinct) <= MAX_LEVELS:
        return False
    commonest = np.sort(distinct.counts)[-(MAX_LEVELS - 1) :]
    return bool(commonest.min() < TINY)


def warn_about_column(name: str, distinct: Distinct, role: str | None, account: Account) -> None:
    """Warn about the target, a group column or an input, to which the user has given no type."""
    codes = ", ".join(map(label_text, _likely_missing_codes(distinct)))
    if codes:
        read_as = "a class" if role == "target" else "a real one"
        problem = f"may stand for a missing value, but is read as {read_as}"
        account.warn(
            f"In column {name!r}, {codes} {problem}. If it does, set missing to {{{name!r}: [{codes}]}}.",
            shared=f"In column {name!r}, an outlying number {problem}. If it does, list it in missing.",
        )
    if distinct.is_number and len(distinct) > MAX_CODES and role == "target":
        problem = (
            f"The target {name!r} looks like a quantity, but each of its {len(distinct)} numbers is taken as a "
            "class of its own. A near miss then counts as wrong, so the scores will mean little."
        )
        otherwise = f"If they are classes, set types to {{{name!r}: 'category'}}."
        account.warn(
            f"{problem} To get useful ones, {banding_advice(name, distinct)}. {otherwise}",
            shared=f"{problem} To get useful ones, cut it into bands with recode. {otherwise}",
        )
    if distinct.is_number and len(distinct) > MAX_CODES and role == "group":
        problem = f"Each of the {len(distinct)} numbers in {name!r} makes a group."
        account.warn(
            f"{problem} For fewer groups, {banding_advice(name, distinct)}.",
            shared=f"{problem} For fewer groups, cut it into bands with recode.",
        )
    if role is None and _has_rare_input_levels(distinct):
        account.warn(
            f"Column {name!r} has {len(distinct):,} different labels, and a saved model names some that under {TINY} "
            "rows share. If they are names, or could tell who a person is, leave the column out with drop."
        )
