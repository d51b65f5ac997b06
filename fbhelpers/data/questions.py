"""Warnings on columns that can be read, but may not mean what they seem to."""

import numpy as np

from fbhelpers.data.account import Account
from fbhelpers.data.distinct import Distinct
from fbhelpers.data.table import MAX_LEVELS, TINY, label_text

MANY = 20  # more distinct numbers than this are a quantity, not codes
_SPIKE = 4  # a code has this many times the rows of the values next to it
_NINES = [10**digits - less for digits in range(1, 10) for less in (1, 2, 3, 4)]
_REPEATS = [digit * (10**digits - 1) // 9 for digit in (6, 7, 8) for digits in range(2, 7)]
_HIGH_CODES = frozenset([*_NINES, *_REPEATS, 9.9, 9.99, 99.9, 99.99, 999.9, 999.99, 9999.9, 9999.99])
_LOW_CODES = frozenset(-code for code in [*_HIGH_CODES, 1, 2, 3, 4, 5, 100, 200, 1000])


def _codes_at_the_end(values: np.ndarray, counts: np.ndarray, codes: frozenset[float]) -> list[float]:
    """The last values, if all are among the codes and stand apart from the rest: by a gap, their sign or their rows."""
    if not len(values) or values[-1] not in codes:
        return []
    start = len(values)
    while start > 2 and values[start - 1] in codes:
        start -= 1
    for at in range(start, len(values)):
        gap = abs(float(values[at]) - float(values[at - 1]))
        span = abs(float(values[at - 1]) - float(values[0]))
        is_far = gap > max(span * (0.5 if counts[at:].sum() > 1 else 3), 1) and (at > 2 or gap > 2 * span)
        is_lone_negative = values[at] < 0 <= values[at - 1] and (at > TINY or gap > 2)
        is_spike = counts[at] >= max(TINY, _SPIKE * counts[max(at - 3, 0) : at].max()) and gap > 3 * span / at
        if is_far or is_lone_negative or is_spike:
            return values[at:].tolist()
    return []


def _is_zero_a_code(values: np.ndarray, counts: np.ndarray) -> bool:
    """A blood pressure of 0: further below the other values than their middle half is wide."""
    if len(values) <= MANY or values[0] != 0 or not 1 < counts[0] < counts[1:].sum():
        return False
    rows = np.cumsum(counts[1:])
    low, high = values[1:][np.searchsorted(rows, [rows[-1] / 4, rows[-1] * 3 / 4])]
    return bool(values[1] > max(high - low, 5 * (values[-1] - values[1]) / len(values)))


def likely_codes(found: Distinct) -> list[float]:
    """Numbers such as 999 and −9, which surveys and registries write for a missing value."""
    if not found.is_number:
        return []
    low = _codes_at_the_end(found.values[::-1], found.counts[::-1], _LOW_CODES)
    high = _codes_at_the_end(found.values[len(low) :], found.counts[len(low) :], _HIGH_CODES)
    rest = slice(len(low), len(found) - len(high))
    if high and not low:  # with 999 out of the way, −9 may stand apart too
        low = _codes_at_the_end(found.values[rest][::-1], found.counts[rest][::-1], _LOW_CODES)
    return [*low[::-1], *([0] if _is_zero_a_code(found.values[rest], found.counts[rest]) else []), *high]


def bands_for(name: str, found: Distinct) -> str:
    """How to cut this column of numbers near its thirds."""
    thirds = found.values[np.searchsorted(np.cumsum(found.counts), [found.filled / 3, found.filled * 2 / 3])]
    cuts = dict.fromkeys(label_text(float(f"{cut:.2g}")) for cut in thirds)
    return f"cut it into bands with recode, as in {{{name!r}: [{', '.join(cuts)}]}}"


def question_column(name: str, found: Distinct, role: str | None, account: Account) -> None:
    """Warn about the target, a group column or an input, to which the user has given no type."""
    codes = ", ".join(map(label_text, likely_codes(found)))
    if codes:
        doubt = f"may stand for a missing value, but is read as {'a class' if role == 'target' else 'a real one'}"
        account.warn(
            f"In column {name!r}, {codes} {doubt}. If it does, set missing to {{{name!r}: [{codes}]}}.",
            shared=f"In column {name!r}, an outlying number {doubt}. If it does, list it in missing.",
        )
    if found.is_number and len(found) > MANY and role == "target":
        doubt = (
            f"The target {name!r} looks like a quantity, but each of its {len(found)} numbers is taken as a class of "
            "its own. A near miss then counts as wrong, so the scores will mean little."
        )
        otherwise = f"If they are classes, set types to {{{name!r}: 'category'}}."
        account.warn(
            f"{doubt} To get useful ones, {bands_for(name, found)}. {otherwise}",
            shared=f"{doubt} To get useful ones, cut it into bands with recode. {otherwise}",
        )
    if found.is_number and len(found) > MANY and role == "group":
        doubt = f"Each of the {len(found)} numbers in {name!r} makes a group."
        account.warn(
            f"{doubt} For fewer groups, {bands_for(name, found)}.",
            shared=f"{doubt} For fewer groups, cut it into bands with recode.",
        )
    if found.is_category and role is None and len(found) > MAX_LEVELS and np.sort(found.counts)[1 - MAX_LEVELS] < TINY:
        account.warn(
            f"Column {name!r} has {len(found):,} different labels, and a saved model names some that under {TINY} rows "
            "share. If they are names, or could tell who a person is, leave the column out with drop."
        )


def questions(name: str, found: Distinct, role: str | None) -> list[str]:
    """The full text of the warnings that `question_column` gives."""
    account = Account()
    question_column(name, found, role, account)
    return account.warnings
