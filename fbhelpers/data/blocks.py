"""Cutting many rows into blocks of near ones, so that a search for neighbours grows only as the rows do."""

import numpy as np

BLOCK_ROWS = 2_000
_POWER_STEPS = 4


def near_blocks(features: np.ndarray) -> list[np.ndarray]:
    """The rows' positions, in blocks of `BLOCK_ROWS` at most. More rows are halved across their widest direction."""
    if len(features) <= BLOCK_ROWS:
        return [np.arange(len(features))]
    centred = features - features.mean(axis=0)
    along = centred @ centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(_POWER_STEPS):
        along = centred @ (along / (abs(along).max() + 1e-30) @ centred)
    halves = np.array_split(np.argsort(along, kind="stable"), 2)
    return [half[block] for half in halves for block in near_blocks(features[half])]
