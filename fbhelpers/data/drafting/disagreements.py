"""Detect columns that clients seem to record in different codes or units."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.distinct import Distinct
from fbhelpers.data.drafting.column_warnings import MAX_CODES
from fbhelpers.data.encoding import as_numbers
from fbhelpers.data.table import TINY, RowLabels, label_text
from fbhelpers.errors import listing

_MIN_ROWS = 15  # a client with fewer is not compared
_QUARTILE_SAMPLE = 1_000  # the most rows of a client that its quartiles are taken from
_UNSHARED_CODES = 0.2  # the share of rows with codes that the other side never uses
_SIZE_RATIO = 1.7  # less than that between pounds and kilograms, or °F and °C
_SPREAD_RATIO = 6


class Disagreement(NamedTuple):
    """A warning with examples from the cells, and the same for reports without them."""

    text: str
    shared: str


def _level_counts(distinct: Distinct, clients: RowLabels) -> np.ndarray:
    """Count the rows by [client, distinct value]."""
    if distinct.is_category:
        values = distinct.column.array.codes
        filled = values >= 0
    else:
        values = as_numbers(distinct.column)
        filled = ~np.isnan(values)
    width = len(distinct)
    uses_every_code = distinct.is_category and distinct.values[-1] == width - 1
    levels = values if uses_every_code else np.searchsorted(distinct.values, values)
    pairs = (clients.codes * width + levels)[filled]
    return np.bincount(pairs, minlength=len(clients.names) * width).reshape(-1, width)


def _code_disagreement(name: str, distinct: Distinct, clients: RowLabels) -> Disagreement | None:
    counts = _level_counts(distinct, clients)
    compared = np.flatnonzero(counts.sum(axis=1) >= _MIN_ROWS)
    counts = counts[compared]
    uses = counts > 0
    if len(counts) < 2 or uses.all():
        return None
    # A ward or a district belongs to one client, so that no two clients have any in common.
    if distinct.is_category and len(counts) > 2 and uses.sum(axis=0).max() == 1:
        return None

    # The typical client is the one whose codes cover most of everyone's rows. Ties go to the largest.
    shares = counts / counts.sum(axis=1, keepdims=True)
    levels_used = uses.sum(axis=1)
    coverage = (uses @ shares.sum(axis=0) - 1e-3 * levels_used).round(1)
    typical = np.lexsort((counts.sum(axis=1), coverage))[-1]
    differs = (shares @ ~uses[typical] >= _UNSHARED_CODES) & (~uses @ shares[typical] >= _UNSHARED_CODES)
    # With one value on each side, the column describes the client, or the client has only one class.
    differs &= (levels_used > 1) | (levels_used[typical] > 1)
    if not differs.any():
        return None

    first = int(differs.argmax())
    its_labels = list(map(label_text, distinct.labels[counts[first] >= TINY]))
    typical_labels = list(map(label_text, distinct.labels[counts[typical] >= TINY]))
    if not its_labels or not typical_labels:
        return None
    names = clients.named(compared)
    example = next((label for label in its_labels if label not in typical_labels), its_labels[0])
    problem = f"Column {name!r} may be coded differently at {listing(names[differs], 5)}"
    return Disagreement(
        f"{problem}: {names[first]!r} has {listing(its_labels, 6)} where {names[typical]!r} has "
        f"{listing(typical_labels, 6)}. If these mean the same, align them with recode, as in "
        f"{{{name!r}: {{{names[first]!r}: {{{example!r}: ...}}}}}}.",
        shared=f"{problem}. If the codes mean the same, align them with recode.",
    )


def _quartiles(numbers: np.ndarray) -> np.ndarray:
    """Return the three quartiles of each row, ignoring NaN. They are NaN for a row with too few numbers."""
    filled = (~np.isnan(numbers)).sum(axis=1, keepdims=True)
    ranks = (np.maximum(filled - 1, 0) * np.array([0.25, 0.5, 0.75])).round().astype(int)
    return np.where(filled >= _MIN_ROWS, np.take_along_axis(np.sort(numbers), ranks, axis=1), np.nan)


def _rough_range(low: float, high: float) -> str:
    return f"{float(f'{low:.2g}'):g} to {float(f'{high:.2g}'):g}"


def _unit_disagreements(columns: Mapping[str, pd.Series], clients: RowLabels) -> Iterator[Disagreement]:
    samples = {}
    for client, rows in pd.Series(clients.codes).groupby(clients.codes).indices.items():
        if len(rows) >= _MIN_ROWS:
            samples[client] = rows[:: len(rows) // _QUARTILE_SAMPLE + 1]
    if len(samples) < 2 or not columns:
        return
    sampled = np.concatenate(list(samples.values()))
    numbers = np.stack([as_numbers(values)[sampled] for values in columns.values()])
    ends = np.cumsum([len(rows) for rows in samples.values()])
    blocks = np.split(numbers, ends[:-1], axis=1)
    low, median, high = np.stack([_quartiles(block) for block in blocks]).T  # each indexed [column, client]
    spread = np.where(high > low, high - low, np.nan)
    size = np.abs(median) + spread

    # For each column, the typical client is the one whose values have the median size.
    comparable = (~np.isnan(size)).sum(axis=1, keepdims=True)
    typical = np.take_along_axis(np.argsort(size), np.maximum(comparable - 1, 0) // 2, axis=1)

    def of_typical(statistic: np.ndarray) -> np.ndarray:
        return np.take_along_axis(statistic, typical, axis=1)

    is_disjoint = (low > of_typical(high)) | (high < of_typical(low))
    has_other_size = np.abs(np.log(size / of_typical(size))) > np.log(_SIZE_RATIO)
    has_other_spread = np.abs(np.log(spread / of_typical(spread))) > np.log(_SPREAD_RATIO)
    differs = (is_disjoint & has_other_size) | has_other_spread

    names = clients.named(np.array(list(samples)))
    for column in np.flatnonzero(differs.any(axis=1)):
        name = list(columns)[column]
        first = differs[column].argmax()
        reference = typical[column, 0]
        its_range = _rough_range(low[column, first], high[column, first])
        typical_range = _rough_range(low[column, reference], high[column, reference])
        problem = f"Column {name!r} may be in other units at {listing(names[differs[column]], 5)}"
        yield Disagreement(
            f"{problem}: the middle half runs from about {its_range} at {names[first]!r}, and from {typical_range} at "
            f"{names[reference]!r}. If so, convert it with recode, as in "
            f"{{{name!r}: {{{names[first]!r}: {{'times': ...}}}}}}.",
            shared=f"{problem}. If so, convert it with recode.",
        )


def _holds_codes(distinct: Distinct) -> bool:
    if distinct.is_category:
        return 1 < len(distinct) <= MAX_CODES
    return 1 < len(distinct) <= MAX_CODES // 2 and distinct.is_whole


def disagreements(columns: Mapping[str, Distinct], clients: RowLabels) -> list[Disagreement]:
    """Return a warning for each column in which a client stands apart from the most typical one."""
    in_codes = []
    measurements = {}
    for name, distinct in columns.items():
        if _holds_codes(distinct):
            in_codes.append(_code_disagreement(name, distinct, clients))
        elif distinct.is_number:
            measurements[name] = distinct.column
    return [*filter(None, in_codes), *_unit_disagreements(measurements, clients)]
