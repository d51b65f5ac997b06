"""Who is too small to appear in a report, and who must go with them so that subtracting from a total tells nothing."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fbhelpers.data.table import TINY


def is_tiny(sizes: np.ndarray) -> np.ndarray:
    return (sizes > 0) & (sizes < TINY)


def withheld_clients(cells: np.ndarray) -> np.ndarray:
    """True for the clients whose mix of classes a report withholds, from their rows by [client, reported group].

    A report gives sums by client and by group. Clients and groups that share five rows or more form a block. Where a
    block shares just one to four rows with all others, its clients' sum and its groups' sum differ by exactly those
    rows. So the smallest client on each side is withheld. A tiny client is the usual case: a block by itself.
    """
    sizes = cells.sum(axis=1)
    client, group = np.nonzero(cells)
    rows = cells[client, group]
    pairs = np.stack([client, len(cells) + group])
    firm = coo_array((rows[rows >= TINY], pairs[:, rows >= TINY]), (sum(cells.shape),) * 2)
    count, block = connected_components(firm, directed=False)
    crosses = block[pairs[0]] != block[pairs[1]]
    sides = block[pairs[:, crosses]]
    shared = np.bincount(sides.ravel(), np.tile(rows[crosses], 2), count)
    exposed = is_tiny(shared) & np.isin(range(count), block[: len(cells)])
    by_size = np.argsort(sizes, kind="stable")
    blocks, firsts = np.unique(block[by_size], return_index=True)
    withheld = np.zeros(len(cells), bool)
    withheld[by_size[firsts]] = np.isin(blocks, sides[:, exposed[sides].any(axis=0)])
    if withheld.any() and sizes[withheld].max() < TINY:
        withheld[by_size[sizes[by_size] >= TINY][:1]] = True
    return withheld
