"""Warnings about a release, for the local user. Some depend on exact rows, so none goes in the model's file."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from fbhelpers.analyses.release.coordinator import Released
from fbhelpers.analyses.release.own_rows import Design
from fbhelpers.analyses.release.shrinking import shrinkage_in_words
from fbhelpers.analyses.release.study import Study
from fbhelpers.data.codes import Coded, codes_of
from fbhelpers.data.table import Table, label_text
from fbhelpers.errors import listing
from fbhelpers.training.run import shared_people_warning

_WEAK_SIGNAL = 20  # times the root of the number of columns
_COMMON = 0.01  # of the rows


def is_weak(signal: float, columns: int) -> bool:
    return signal < _WEAK_SIGNAL * columns**0.5


def _unused(design: Design) -> list[str]:
    """List the columns that no input depends on."""
    parts = design.encoder.parts
    starts = np.cumsum([0, *(part.column.width for part in parts)])
    ramps = design.basis.ramps
    flat = {ramp.source for ramp in ramps} - {ramp.source for ramp in ramps if ramp.low < ramp.high}
    unused = []
    for part, start in zip(parts, starts, strict=False):
        if start in flat or (isinstance(part, Coded) and not part.codes):
            unused.append(part.column.name)
    return unused


def _twins(values: pd.Series, part: Coded) -> list[str]:
    """List the common levels that share an input."""
    shares = values.value_counts(normalize=True, dropna=False)
    common = pd.Series(shares.index[shares >= _COMMON])
    codes = pd.Series(codes_of(common))
    shares_an_input = codes.duplicated(keep=False) & codes.isin(part.codes)
    return [label_text(level) for level in common[shares_an_input]]


def notes(table: Table, study: Study, released: Released) -> Iterator[str]:
    design = released.model.design
    unused = _unused(design)
    if study.person:
        note = shared_people_warning(table)
        if note:
            yield note
    if released.shrinkage:
        yield shrinkage_in_words(released.shrinkage, bool(study.target))
    if is_weak(released.signal, len(study.fields)):
        yield (
            f"There are too few rows for ε = {study.epsilon:g}: noise hides most of what the columns say, so this "
            "model may be no better than a guess. Raise ε, drop columns, or declare bounds and levels."
        )
    elif unused:
        yield f"No value of {listing(unused)} stood out of the noise, so none is used. Declare bounds or levels."
    if study.thresholds and released.shrinkage < 1 and not released.offsets.any():
        yield "No threshold moved: under two groups have enough positive rows to stand out of the noise."
    for part in design.encoder.parts:
        if not isinstance(part, Coded):
            continue
        twins = _twins(table.frame[part.column.name], part)
        if twins:
            yield (
                f"The levels {listing(twins)} of {part.column.name!r} share a code, and so an input. List the "
                "column's levels in the schema to keep them apart."
            )
