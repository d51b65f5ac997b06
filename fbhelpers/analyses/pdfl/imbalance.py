"""`fb.imbalance`: Düsing's measures, which each client works out from its own rows and from sums over all."""

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.clustering import own_cluster_counts
from fbhelpers.data.federation import TRAIN, Federation
from fbhelpers.errors import InputError, one_of
from fbhelpers.metrics.intervals import ratio
from fbhelpers.privacy.sums import Summer, plain_sum


def checked_counts(counts: pd.DataFrame) -> pd.DataFrame:
    """Check a table with a row per client and a column per class, and return it as integers, indexed by client."""
    if not isinstance(counts, pd.DataFrame):
        raise InputError(f"Expected a Federation or a DataFrame of class counts, but got {type(counts).__name__}.")
    counts = counts.set_index("client") if "client" in counts.columns else counts.rename_axis(index=None, columns=None)
    if counts.shape[0] < 1 or counts.shape[1] < 2:
        raise InputError(
            f"The counts need a row per client and a column for each of two classes or more, not {counts.shape}."
        )
    if not counts.index.is_unique:
        raise InputError(f"Client {counts.index[counts.index.duplicated()][0]!r} has two rows of counts. Add them up.")
    numbers = counts.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)
    not_whole = (numbers != np.floor(numbers)) | (numbers >= 1e12)
    problems = {
        "is missing. Write 0 for a class that the client lacks": counts.isna().to_numpy(),
        "is not a number. Put the clients' names in the index": ~np.isfinite(numbers),
        "is negative. Counts are numbers of rows": numbers < 0,
        "is not a whole number below 10¹². Give numbers of rows, not shares": not_whole,
    }
    for problem, cells in problems.items():
        if cells.any():
            row, column = np.argwhere(cells)[0]
            raise InputError(
                f"The count of {str(counts.columns[column])!r} for client {str(counts.index[row])!r} {problem}."
            )
    if not numbers.any():
        raise InputError("All counts are 0, so no client has any rows.")
    if counts.index.nlevels == 1:
        counts = counts.rename_axis(index="client")
    return pd.DataFrame(numbers.astype(np.int64), counts.index, counts.columns)


def count_measures(local: np.ndarray, pooled: np.ndarray) -> dict[str, np.ndarray]:
    """LI, LDI and QI for each row of counts. LI is infinite when a label is absent; with no rows it and LDI are NaN."""
    sizes = local.sum(axis=1)
    local = local.astype(float)
    cosine = ratio(local @ pooled, np.linalg.norm(local, axis=1) * np.linalg.norm(pooled.astype(float)))
    label = np.where(sizes > 0, ratio(local.max(axis=1), local.min(axis=1), np.inf), np.nan)
    return {"LI": label, "LDI": np.maximum(1 - cosine, 0), "QI": sizes / pooled.sum()}


def _summer(clients: int, secure: bool) -> Summer:
    if not secure:
        return plain_sum
    from fbhelpers.privacy.secure_sum import MAX_PARTIES, SecureSum

    if clients > MAX_PARTIES:
        raise InputError(
            f"Secure sums take up to {MAX_PARTIES:,} clients, not {clients:,}. secure=False gives the same values."
        )
    return SecureSum(clients)


def _measure(counts: pd.DataFrame, shards: list[np.ndarray] | None, add: Summer) -> pd.DataFrame:
    local = counts.to_numpy()
    pooled = add(local)
    frame = pd.DataFrame(count_measures(local, pooled), counts.index).assign(FI=np.nan)
    purity = np.nan
    if shards is not None:
        inside, sizes = own_cluster_counts(shards, add)
        frame["FI"] = ratio(inside, sizes)
        purity = inside.sum() / sizes.sum()
    spreads = [float(ratio(np.max(values), np.min(values), np.inf)) for values in (pooled, frame["QI"])]
    frame.attrs["global"] = {
        "LI": spreads[0],
        "LDI": float(frame["LDI"].median()),
        "QI": spreads[1],
        "FI": float(purity),
    }
    return frame


def imbalance(source: Federation | pd.DataFrame, by: str = "target", *, secure: bool = True) -> pd.DataFrame:
    """Each client's imbalance, over its training rows.

    - `LI`: its largest class over its smallest; ∞ if it lacks one.
    - `LDI`: 1 − the cosine between its class counts and the federation's.
    - `QI`: its share of all rows.
    - `FI`: the share of its own rows in its cluster of a federated k-means; NaN if that cluster ends up empty.

    The result's `.attrs["global"]` has the global forms: the largest class over the smallest, the median LDI, the
    largest client over the smallest, and the share of all rows that lie in their own client's cluster.

    Args:
        source: A federation, or class counts with a row per client. Counts give no FI.
        by: "target" counts classes, and "group" groups.
        secure: Whether the sums go through secure aggregation. Plain sums give the same values, sooner.
    """
    one_of("value of by", by, ("target", "group"))
    if not isinstance(source, Federation):
        counts = checked_counts(source)
        return _measure(counts, None, _summer(len(counts), secure))
    source.table.require_no_tokens("The feature imbalance", "Give federation.counts() for the other measures. ")
    if by == "group":
        source.table.require_groups("by='group'", "use by='target'")
    shards = [source.rows(TRAIN, client).features for client in range(len(source.clients))]
    return _measure(source.counts("group" if by == "group" else "target"), shards, _summer(len(shards), secure))
