"""`fb.surprise`: a row's loss, as its rank among those of earlier rows."""

from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import digamma

from fbhelpers.errors import InputError


@lru_cache(maxsize=16)
def _summed_scores(earlier: int) -> np.ndarray:
    """Return the sums of the 0, 1, … highest Savage scores, among so many earlier losses and one new loss."""
    places = np.arange(earlier + 2)
    return places * (1 + digamma(earlier + 2) - digamma(places + 1))


def surprise(losses: ArrayLike, earlier: ArrayLike) -> np.ndarray:
    """How high each of these losses ranks among the `earlier` ones, which the same model has on earlier rows.

    It is Savage's score, the expected −log of the share of rows with a higher loss. While nothing changes its mean is 1
    and its spread at most 1, however good the model and however wild a row. `fb.Monitor` takes each client's mean.
    """
    new = np.asarray(losses, float)
    old = np.sort(np.asarray(earlier, float), axis=None)
    if np.isnan(new).any() or np.isnan(old).any():
        raise InputError("A loss is NaN, and has no rank. Has the training diverged?")
    # A loss that ties with others gets the mean of their places' scores, from the sum of the scores above each place.
    above = len(old) - np.searchsorted(old, new, "right")
    through = len(old) + 1 - np.searchsorted(old, new, "left")
    sums = _summed_scores(len(old))
    return (sums[through] - sums[above]) / (through - above)
