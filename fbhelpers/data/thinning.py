"""Subsample rows before they are partitioned, to set their number and the minority's share (Farrand et al., 2020)."""

import numpy as np

from fbhelpers.data.table import Table
from fbhelpers.errors import InputError


def in_minority(table: Table, minority: str | None) -> np.ndarray:
    """Return a mask of the rows in the groups, or the classes, that have less than an even share of the table."""
    if minority == "group":
        table.require_groups("minority='group'", "use minority='target'")
    labels = table.classes if minority == "target" else table.groups_or_classes
    return labels.small[labels.codes]


def most_rows(is_minority: np.ndarray, share: float) -> int:
    """Return how many of these rows can be kept at most, if the minority is to have this share."""
    return int(min(is_minority.sum() / share, (~is_minority).sum() / (1 - share)))


def kept(is_minority: np.ndarray, share: float | None, count: int | None, rng: np.random.Generator) -> np.ndarray:
    """Return a mask of the rows to keep. At one seed, a larger share only adds minority rows and removes others."""
    if share is not None and not is_minority.any():
        raise InputError("minority_share needs a minority, but no group or class has less than an even share.")
    available = len(is_minority) if share is None else most_rows(is_minority, share)
    if count is None:
        count = available
    if count > available:
        with_share = "" if share is None else f" with minority_share={share:g}"
        raise InputError(f"dealt_rows={count} is more than the {available:,} that can be dealt{with_share}.")
    order = rng.permutation(len(is_minority))
    if share is not None:
        minority_count = round(share * count)
        minority = order[is_minority[order]]
        majority = order[~is_minority[order]]
        order = np.append(minority[:minority_count], majority[: count - minority_count])
    return np.isin(np.arange(len(is_minority)), order[:count])
