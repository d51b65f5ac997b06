"""Locate a number whose spread is small beside its size, such as a latitude or a date, in one more sum.

Nearly all its rows share their leading digits. Histograms of ever finer digits show them, up to the first in which the
rows differ.
"""

import math
from dataclasses import replace

import numpy as np

from fbhelpers.analyses.release.histogram import Histogram
from fbhelpers.analyses.release.questions import BASE, Digits, Histograms
from fbhelpers.analyses.release.site import Asking, ask
from fbhelpers.analyses.release.study import Study

_MOST_SHARE = 0.06  # of ρ
_NARROW = 0.8  # the share of a column's rows that two neighbouring cells must hold
_CLEAR_PEAK = 10  # standard deviations of noise by which their count is to stand out
_MARGIN = 2  # standard deviations, so that noise seldom makes an ordinary column look narrow
_WINDOW = 4  # cells that the next digit divides: those two, and one on each side
_MOST_DIGITS = 10  # any finer ones would come close to the precision of a float


def _peak(counts: np.ndarray) -> tuple[int, float]:
    """Find the two neighbouring cells with the most rows. Return the position of the first, and their count."""
    pairs = counts[:-1] + counts[1:]
    return int(pairs.argmax()), float(pairs.max())


def _is_narrow(histogram: Histogram) -> bool:
    if len(histogram.inner) < 2 * _WINDOW:
        return False
    _, count = _peak(histogram.inner)
    return count > _NARROW * max(histogram.inner.sum(), count) + _MARGIN * histogram.deviation


def _digits(histogram: Histogram, count: int) -> list[Digits]:
    """List ever finer digits. The first divides the histogram's peak."""
    first, _ = _peak(histogram.inner)
    _, exponent = math.frexp(histogram.edges[first + 2] - histogram.edges[first])
    step = math.ldexp(2 / BASE, exponent)
    return [Digits((histogram.grid.columns[0],), step * (_WINDOW / BASE) ** digit) for digit in range(count)]


def _narrowed(histogram: Histogram, digits: list[Digits], counts: np.ndarray) -> Histogram:
    """Move the rows of the histogram's peak into the narrowest cell that the digits' counts show them to share."""
    first, rows = _peak(histogram.inner)
    low, high = histogram.edges[[first, first + 2]]
    for digit, digit_counts in zip(digits, counts, strict=True):
        start = math.floor(low / digit.step)
        place, found = _peak(np.roll(digit_counts[:BASE], -start))
        if found < _NARROW * rows:
            break
        low = (start + place - 1) * digit.step
        high = low + _WINDOW * digit.step
    inner = histogram.counts.copy()
    inner[first + 1 : first + 3] = 0
    # The new cell replaces the edges that lie in it, and each other cell's count stays with its upper edge.
    edges = np.union1d(histogram.edges[(histogram.edges < low) | (histogram.edges > high)], [low, high])
    moved = np.bincount(np.searchsorted(edges, histogram.edges), inner[:-2], len(edges)).astype(float)
    moved[np.searchsorted(edges, high)] += rows
    return Histogram(replace(histogram.grid, edges=edges), np.append(moved, inner[-2:]), histogram.deviation)


def zoomed(study: Study, histograms: dict[str, Histogram], noise: float) -> Asking[dict[str, Histogram]]:
    """Return a narrowed histogram of each number that needs one. `noise` is that of a count with the whole budget."""
    narrow = {name: histogram for name, histogram in histograms.items() if _is_narrow(histogram)}
    if not narrow:
        return {}
    fewest = min(_peak(histogram.inner)[1] for histogram in narrow.values())
    share_of_a_digit = len(narrow) * (_CLEAR_PEAK * noise / fewest) ** 2
    count = int(np.clip(_MOST_SHARE / share_of_a_digit, 1, _MOST_DIGITS))
    digits = {name: _digits(histogram, count) for name, histogram in narrow.items()}
    question = Histograms(tuple(digit for of_column in digits.values() for digit in of_column))
    counts, _ = yield from ask(study, question, float(np.clip(4 * count * share_of_a_digit, 1e-4, _MOST_SHARE)))
    by_column = zip(narrow, counts.reshape(len(narrow), count, -1), strict=True)
    return {name: _narrowed(narrow[name], digits[name], column_counts) for name, column_counts in by_column}
