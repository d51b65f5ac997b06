"""Rounding, so that every party derives the same question from the same totals, on any processor.

It also keeps a row's score independent of the other rows. Products of rounded inputs and weights add up exactly in 64
bits, so it does not matter in which order a BLAS library adds them, or that the order depends on the number of rows.
"""

from decimal import ROUND_CEILING, Context

import numpy as np

_RESOLUTION = 2.0**-14
_LARGEST = 2.0**8


def rounded(values: np.ndarray, limit: float = _LARGEST) -> np.ndarray:
    """Return the nearest multiples of 2⁻¹⁴ within ±`limit`, with 0 in place of NaN."""
    bounded = np.clip(np.nan_to_num(values), -limit, limit)
    return np.rint(bounded / _RESOLUTION) * _RESOLUTION + 0.0  # adding zero turns −0.0 into 0.0


def rounded_up(value: float, digits: int = 6) -> float:
    """Round up to this many significant digits."""
    return float(Context(digits, ROUND_CEILING).create_decimal(value))
