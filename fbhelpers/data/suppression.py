"""Small-cell suppression: which clients a report withholds, so that no subtraction reveals a tiny count."""

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fbhelpers.data.table import TINY


def is_tiny(sizes: np.ndarray) -> np.ndarray:
    return (sizes > 0) & (sizes < TINY)


def withheld_clients(counts: np.ndarray) -> np.ndarray:
    """Return a mask of the clients whose mix of classes is withheld, given row counts by [client, reported group].

    A report gives sums by client and by group. Clients and groups that share five rows or more form a block. Where a
    block shares just one to four rows with all others, its clients' sum and its groups' sum differ by exactly those
    rows. So the smallest client on each side is withheld. A tiny client is the usual case: a block by itself.
    """
    sizes = counts.sum(axis=1)
    client, group = np.nonzero(counts)
    rows = counts[client, group]
    edges = np.stack([client, len(counts) + group])  # the graph's nodes are the clients, and then the groups
    graph = coo_array((rows[rows >= TINY], edges[:, rows >= TINY]), (sum(counts.shape),) * 2)
    block_count, block = connected_components(graph, directed=False)
    crosses = block[edges[0]] != block[edges[1]]
    sides = block[edges[:, crosses]]
    crossing_rows = np.bincount(sides.ravel(), np.tile(rows[crosses], 2), block_count)
    exposed = is_tiny(crossing_rows) & np.isin(range(block_count), block[: len(counts)])
    by_size = np.argsort(sizes, kind="stable")
    blocks, smallest = np.unique(block[by_size], return_index=True)
    withheld = np.zeros(len(counts), bool)
    withheld[by_size[smallest]] = np.isin(blocks, sides[:, exposed[sides].any(axis=0)])
    if withheld.any() and sizes[withheld].max() < TINY:  # tiny clients need a larger one to be hidden among
        withheld[by_size[sizes[by_size] >= TINY][:1]] = True
    return withheld
