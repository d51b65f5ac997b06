"""Where clients seem to write one column in different codes or units."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.distinct import Distinct
from fbhelpers.data.encoding import as_numbers
from fbhelpers.data.questions import MANY
from fbhelpers.data.table import TINY, Labels, label_text
from fbhelpers.errors import listing

_ENOUGH_ROWS = 15  # of a client, to be compared
_MOST_ROWS = 1_000  # of a client, for its quartiles
_FOREIGN = 0.2  # the share of rows with codes that the other side never uses
_OTHER_UNITS = 1.7  # less than that between pounds and kilograms, or °F and °C
_OTHER_SPREAD = 6


class Disagreement(NamedTuple):
    """A warning with examples from the cells, and the same for reports without them."""

    text: str
    shared: str


def _in_codes(name: str, found: Distinct, clients: Labels) -> Disagreement | None:
    cells = found.column.array.codes if found.is_category else as_numbers(found.column)
    filled = cells >= 0 if found.is_category else cells == cells
    levels = cells if found.is_category and found.values[-1] == len(found) - 1 else np.searchsorted(found.values, cells)
    places = (clients.codes * len(found) + levels)[filled]
    counts = np.bincount(places, minlength=len(clients.names) * len(found)).reshape(-1, len(found))
    if counts.all():
        return None
    compared = np.flatnonzero(counts.sum(axis=1) >= _ENOUGH_ROWS)
    counts = counts[compared]
    uses = counts > 0
    # A ward or a district belongs to one client, so that no two have any in common.
    if len(counts) < 2 or uses.all() or (len(counts) > 2 and uses.sum(axis=0).max() == 1 and found.is_category):
        return None
    shares = counts / counts.sum(axis=1, keepdims=True)
    usual = np.lexsort((counts.sum(axis=1), (uses @ shares.sum(axis=0) - 1e-3 * uses.sum(axis=1)).round(1)))[-1]
    odd = (shares @ ~uses[usual] >= _FOREIGN) & (~uses @ shares[usual] >= _FOREIGN)
    odd &= (uses.sum(axis=1) > 1) | (uses[usual].sum() > 1)  # else it describes the client, or the client has one class
    if not odd.any():
        return None
    first = int(odd.argmax())
    own, others = (list(map(label_text, found.labels[counts[at] >= TINY])) for at in (first, usual))
    if not own or not others:
        return None
    names = clients.named(compared)
    example = next((label for label in own if label not in others), own[0])
    doubt = f"Column {name!r} may be coded differently at {listing(names[odd], 5)}"
    return Disagreement(
        f"{doubt}: {names[first]!r} has {listing(own, 6)} "
        f"where {names[usual]!r} has {listing(others, 6)}. If these mean the same, align them with recode, as in "
        f"{{{name!r}: {{{names[first]!r}: {{{example!r}: ...}}}}}}.",
        shared=f"{doubt}. If the codes mean the same, align them with recode.",
    )


def _quartiles(numbers: np.ndarray) -> np.ndarray:
    """Of each row's filled cells; NaN where they are too few."""
    filled = (numbers == numbers).sum(axis=1, keepdims=True)
    places = (np.maximum(filled - 1, 0) * np.array([0.25, 0.5, 0.75])).round().astype(int)
    return np.where(filled >= _ENOUGH_ROWS, np.take_along_axis(np.sort(numbers), places, axis=1), np.nan)


def _in_units(columns: Mapping[str, pd.Series], clients: Labels) -> Iterator[Disagreement]:
    members = pd.Series(clients.codes).groupby(clients.codes).indices
    samples = {at: rows[:: len(rows) // _MOST_ROWS + 1] for at, rows in members.items() if len(rows) >= _ENOUGH_ROWS}
    if len(samples) < 2 or not columns:
        return
    chosen = np.concatenate(list(samples.values()))
    numbers = np.stack([as_numbers(values)[chosen] for values in columns.values()])
    blocks = np.split(numbers, np.cumsum(list(map(len, samples.values())))[:-1], axis=1)
    low, middle, high = np.stack([_quartiles(block) for block in blocks]).T  # each indexed [column, client]
    spread = np.where(high > low, high - low, np.nan)
    size = np.abs(middle) + spread
    usual = np.take_along_axis(np.argsort(size), np.maximum((size == size).sum(axis=1, keepdims=True) - 1, 0) // 2, 1)
    usual_low, usual_high, usual_size, usual_spread = (
        np.take_along_axis(x, usual, 1) for x in (low, high, size, spread)
    )
    apart = (low > usual_high) | (high < usual_low)
    odd = apart & (np.abs(np.log(size / usual_size)) > np.log(_OTHER_UNITS))
    odd |= np.abs(np.log(spread / usual_spread)) > np.log(_OTHER_SPREAD)
    names = clients.named(np.array(list(samples)))
    for at in np.flatnonzero(odd.any(axis=1)):
        name = list(columns)[at]
        first = odd[at].argmax()
        own, others = (
            f"{float(f'{low[at, one]:.2g}'):g} to {float(f'{high[at, one]:.2g}'):g}" for one in (first, usual[at, 0])
        )
        doubt = f"Column {name!r} may be in other units at {listing(names[odd[at]], 5)}"
        yield Disagreement(
            f"{doubt}: the middle half runs from about "
            f"{own} at {names[first]!r}, and from {others} at {names[usual[at, 0]]!r}. If so, convert it with recode, "
            f"as in {{{name!r}: {{{names[first]!r}: {{'times': ...}}}}}}.",
            shared=f"{doubt}. If so, convert it with recode.",
        )


def disagreements(columns: Mapping[str, Distinct], clients: Labels) -> list[Disagreement]:
    """A warning for each column in which a client stands apart from the most typical one."""
    coded = {
        name: found
        for name, found in columns.items()
        if 1 < len(found) <= (MANY if found.is_category else MANY // 2) and (found.is_category or found.is_whole)
    }
    measured = {name: found.column for name, found in columns.items() if found.is_number and name not in coded}
    in_codes = (_in_codes(name, found, clients) for name, found in coded.items())
    return [*filter(None, in_codes), *_in_units(measured, clients)]
