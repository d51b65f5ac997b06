"""Split rows into blocks of nearby rows, so that a nearest-neighbour search takes time linear in their number."""

import numpy as np

BLOCK_ROWS = 2_000
_POWER_STEPS = 4


def near_blocks(features: np.ndarray) -> list[np.ndarray]:
    """Return the rows' positions in blocks of at most `BLOCK_ROWS`.

    A larger block is halved along its first principal component, which a few steps of power iteration approximate.
    """
    if len(features) <= BLOCK_ROWS:
        return [np.arange(len(features))]
    centred = features - features.mean(axis=0)
    farthest_row = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    projection = centred @ farthest_row
    for _ in range(_POWER_STEPS):
        direction = projection / (abs(projection).max() + 1e-30) @ centred
        projection = centred @ direction
    blocks = []
    for half in np.array_split(np.argsort(projection, kind="stable"), 2):
        blocks += [half[block] for block in near_blocks(features[half])]
    return blocks
