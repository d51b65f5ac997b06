"""`fb.resample`: each client evens out the classes among its own training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from fbhelpers.data.blocks import near_blocks
from fbhelpers.data.federation import TRAIN, Federation, Resampling, check_federation
from fbhelpers.data.limits import check_limit
from fbhelpers.errors import InputError, counted, one_of
from fbhelpers.streams import resolve_seed, stream

METHODS = ("under", "smote", "hybrid", "smote-tomek", "dynamic")
_TARGET_SIZES: dict[str, Callable[[np.ndarray], Any]] = {
    "under": np.min,
    "smote": np.max,
    "smote-tomek": np.max,
    "hybrid": np.mean,
}


def _undersampled(rows: np.ndarray, classes: np.ndarray, target_size: int, rng: np.random.Generator) -> np.ndarray:
    from imblearn.under_sampling import RandomUnderSampler

    sizes = {label: min(size, target_size) for label, size in enumerate(np.bincount(classes[rows])) if size}
    sampler = RandomUnderSampler(sampling_strategy=sizes, random_state=int(rng.integers(2**31)))
    return np.sort(sampler.fit_resample(rows[:, None], classes[rows])[0][:, 0])


def _outside_tomek_links(features: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Return a mask of the rows that are in no Tomek link. All rows are kept if a class would lose its last one."""
    from imblearn.under_sampling import TomekLinks

    keep = np.ones(len(classes), bool)
    for block in near_blocks(features):
        if np.ptp(classes[block]):
            sampler = TomekLinks(sampling_strategy="all")
            sampler.fit_resample(features[block], classes[block])
            keep[np.delete(block, sampler.sample_indices_)] = False
    if set(classes[keep]) != set(classes):
        return np.ones_like(keep)
    return keep


def _resample_client(
    federation: Federation, rows: np.ndarray, method: str, rng: np.random.Generator
) -> tuple[np.ndarray, pd.DataFrame, str]:
    """Resample one client's rows. Return those that it keeps, those that it adds, and a note on special cases."""
    from fbhelpers.data.synthesis import NEIGHBOURS, Synthesiser  # loads scikit-learn

    table = federation.table
    classes = table.classes.codes
    no_rows = table.frame.iloc[:0]
    labels, sizes = np.unique(classes[rows], return_counts=True)
    if len(labels) == 0:
        return rows, no_rows, "left alone: no rows"
    if len(labels) == 1:
        return rows, no_rows, "left alone: one class"

    target_size = round(_TARGET_SIZES[method](sizes))
    too_small = {int(label): int(size) for label, size in zip(labels, sizes, strict=True) if size < target_size}
    synthesiser = Synthesiser.of(table, federation.encoder)
    synthetic = [synthesiser.new_rows(rows, label, target_size - size, rng) for label, size in too_small.items()]
    added = pd.concat([no_rows, *synthetic])
    kept = _undersampled(rows, classes, target_size, rng)
    if method == "smote-tomek":
        features = federation.encoder.transform(pd.concat([table.frame.iloc[kept], added]))
        added_classes = [np.full(target_size - size, label) for label, size in too_small.items()]
        keep = _outside_tomek_links(features, np.concatenate([classes[kept], *added_classes]))
        keep_real, keep_synthetic = np.split(keep, [len(kept)])
        kept = kept[keep_real]
        added = added[keep_synthetic]

    notes = []
    for label, size in too_small.items():
        if size == 1:
            notes.append(f"“{table.classes.names[label]}”: its one row duplicated")
        elif size <= NEIGHBOURS:
            notes.append(f"“{table.classes.names[label]}”: k = {size - 1} neighbours")
    if target_size <= NEIGHBOURS and len(kept) < len(rows):
        notes.append(f"cut to {counted(target_size, 'row')} per class")
    lacking = len(table.classes.names) - len(labels)
    if lacking:
        notes.append(f"lacks {counted(lacking, 'class', 'classes')}")
    return kept, added, "; ".join(notes)


def _new_index(old: pd.Index, count: int) -> pd.Index:
    if pd.api.types.is_integer_dtype(old):
        return pd.RangeIndex(old.max() + 1, old.max() + 1 + count, name=old.name)
    return pd.Index([f"synthetic {number}" for number in range(count)])


def resample(federation: Federation, method: str, seed: int | None = 0) -> Federation:
    """Return a federation in which each client has balanced its classes. Validation and test rows stay as they are.

    Its table and `assignment` lack the rows that were removed and have those that were made, marked in the column
    `synthetic`. Its `resampling.record` says what each client did. No client is dropped.

    One person now moves several rows, so DP training on the result has the guarantee "void". The recipe's
    `class_weights` and `undersample` aim at the same thing and keep the guarantee.

    Args:
        federation: From `fb.federate`.
        method: "under" (down to the smallest class), "smote" (up to the largest), "hybrid" (both, to the mean),
            "smote-tomek" (SMOTE, then without nearest neighbours of different classes), or "dynamic" (under for
            clients above the mean size, SMOTE for the others).
        seed: Decides which rows are removed and made.
    """
    import imblearn  # noqa: F401  (loaded first, so that the limit reaches its thread pools)

    check_federation(federation)
    federation.table.require_classes("Resampling")
    method = one_of("resampling method", method, METHODS)
    seed = resolve_seed(seed)
    table = federation.table
    if federation.resampling is not None:
        raise InputError(
            f"This federation is already resampled by {federation.resampling.method!r}. Start from the original."
        )
    counts = federation.counts()
    if method != "under":
        table.require_no_tokens(method, "Use 'under'. ")
        max_rows = len(table) + int((counts.max(axis=1) * (counts > 0).sum(axis=1)).sum())
        check_limit("rows × inputs", max_rows * table.n_features, f"{table.name} after {method}")
    mean_size = counts.sum(axis=1).mean()
    keep = federation.part != TRAIN
    frames = []
    record = []
    threads = ThreadpoolController()
    for position, client in enumerate(federation.clients):
        rows = np.flatnonzero((federation.owner == position) & (federation.part == TRAIN))
        client_method = method
        if method == "dynamic":
            client_method = "under" if len(rows) > mean_size else "smote"
        with threads.limit(limits=1):
            kept, added, note = _resample_client(federation, rows, client_method, stream(seed, "resampling", client))
        keep[kept] = True
        frames.append(added)
        record.append((client_method, len(rows), len(rows) - len(kept), len(added), len(kept) + len(added), note))

    synthetic = pd.concat(frames)
    frame = pd.concat([table.frame[keep], synthetic.set_axis(_new_index(table.frame.index, len(synthetic)))])
    synthetic_owner = np.repeat(np.arange(len(frames)), [len(added) for added in frames])
    owner = np.append(federation.owner[keep], synthetic_owner)
    columns = ["method", "before", "removed", "added", "after", "note"]
    return replace(
        federation,
        table=replace(
            table,
            frame=frame,
            named_positive=table.positive,
            group_names=table.groups.names,
            undeclared_because="resampled",
        ),
        owner=owner,
        part=np.append(federation.part[keep], np.full(len(synthetic), TRAIN)),
        resampling=Resampling(
            method,
            pd.DataFrame(record, counts.index, columns),
            federation.encoder,
            tuple(federation.withheld),
            federation.group_hosts,
        ),
    )
