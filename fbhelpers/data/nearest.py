"""Match rows to their nearest neighbours of the same class and group."""

import numpy as np
import pandas as pd

from fbhelpers.data.encoding import Encoder
from fbhelpers.data.table import Table

_MOST_CANDIDATES = 20_000  # for one class and group, which keeps the time linear in the rows


def nearest_alike(table: Table, encoder: Encoder, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """For each of the table's `rows`, return the position of the nearest among `candidates`, which are shuffled.

    If no candidate has a row's class and group, its class will do, and else any.
    """
    from sklearn.metrics import pairwise_distances_argmin

    found = np.zeros(len(rows), int)
    cells, classes = table.cells, table.classes.codes
    everyone = np.arange(len(candidates))
    by_cell, by_class = (pd.Series(everyone).groupby(labels[candidates]).indices for labels in (cells, classes))
    metric = "hamming" if table.tokens else "euclidean"  # token ids are the same or not, and never near
    for cell, places in pd.Series(rows).groupby(cells[rows]).indices.items():
        alike = by_cell.get(cell, by_class.get(classes[rows[places[0]]], everyone))[:_MOST_CANDIDATES]
        inputs, others = (encoder.transform(table.frame.iloc[chosen]) for chosen in (rows[places], candidates[alike]))
        found[places] = alike[pairwise_distances_argmin(inputs, others, metric=metric)]
    return found
