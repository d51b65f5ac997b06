"""Match rows to their nearest neighbours of the same class and group."""

import numpy as np

from fbhelpers.data.encoding import Encoder
from fbhelpers.data.table import Table

_MOST_CANDIDATES = 20_000  # for one class and group, which keeps the time linear in the rows


def nearest_alike(table: Table, encoder: Encoder, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each of the table's `rows`, return the position of the nearest among `candidates`, which are shuffled.

    If no candidate has a row's class and group, its class will do, and else any.
    """
    from sklearn.metrics import pairwise_distances_argmin

    found = np.zeros(len(rows), int)
    for stratum in np.unique(table.cells[rows]):
        places = np.flatnonzero(table.cells[rows] == stratum)
        first = rows[places[0]]
        tiers = (labels[candidates] == labels[first] for labels in (table.cells, table.classes.codes))
        alike = next((np.flatnonzero(tier) for tier in tiers if tier.any()), np.arange(len(candidates)))
        alike = alike[:_MOST_CANDIDATES]
        inputs, others = (encoder.transform(table.frame.iloc[chosen]) for chosen in (rows[places], candidates[alike]))
        found[places] = alike[pairwise_distances_argmin(inputs, others)]
    return found
