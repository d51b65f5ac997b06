"""A regression as a table of terms in the columns' own units, which a spreadsheet can apply."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from fbhelpers.data.codes import Coded
from fbhelpers.data.encoding import ColumnEncoder, Encoder, OneHot, Scaler
from fbhelpers.data.schema import OTHER, Schema, Variable
from fbhelpers.errors import InputError
from fbhelpers.training.basis import Basis, Ramp
from fbhelpers.training.ridge import Linear

_DAYS_TO_1970 = 25_569  # as spreadsheets count them


class _Term(NamedTuple):
    """A row of the table. `coefficients` has one for each class."""

    term: str
    applies: str
    coefficients: np.ndarray
    level: str | None = None
    low: float = np.nan
    high: float = np.nan


def _category_terms(part: ColumnEncoder, variable: Variable, weights: np.ndarray) -> Iterator[_Term]:
    """Find each level's coefficient by encoding it, so that it is right for every kind of encoder."""
    name = part.column.name
    levels: list[Any] = list(variable.labels)
    if isinstance(part, OneHot):
        levels += [level for level in part.levels if level not in (None, OTHER, *levels)]
    elif not levels and isinstance(part, Coded) and part.codes:
        raise InputError(
            f"The model knows the levels of {name!r} only by hash codes, since its schema does not list them. List "
            "them there, and release again."
        )
    # An unlisted level is read as "other", under the schema's spelling if it has such a level.
    unlisted = next((level for level in levels if level.lower() == OTHER), OTHER) if variable.labels else "\0"
    inputs = np.zeros((len(levels) + 2, part.column.width))
    part.write(pd.Series([*levels, unlisted, None], dtype="category"), inputs)
    *of_levels, of_others, of_missing = inputs @ weights.T
    for level, coefficients in zip(levels, of_levels, strict=True):
        yield _Term(f"{name} is {level}", "level", coefficients, level)
    yield _Term(f"{name} is any other level", "other", of_others)
    yield _Term(f"{name} is missing", "missing", of_missing)


def _number_terms(
    part: Scaler, variable: Variable, weights: np.ndarray, ramps: Sequence[tuple[Ramp, np.ndarray]]
) -> Iterator[_Term]:
    """List a number's linear pieces. `weights` are those of its encoded inputs, the number and a flag for missing."""
    name = part.column.name
    origin = part.centre + _DAYS_TO_1970 * (variable.type == "date")
    unit = {"date": "day", "time": "hour"}.get(variable.type, variable.unit or "unit")
    if_missing = weights[:, 1] if part.column.width > 1 else np.zeros(len(weights))
    if not ramps:
        slope = weights[:, 0] / part.scale
        low, high = part.column.bounds or (np.nan, np.nan)
        yield _Term("", "always", -slope * (origin - np.nan_to_num(low)))
        yield _Term(f"{name}, per {unit}", "number", slope, None, low, high)
        if_missing = if_missing + slope * (origin - np.nan_to_num(low))
    for ramp, coefficients in ramps:
        if ramp.high - ramp.low <= 1e-30:
            continue
        low, high = (origin + end * part.scale for end in (ramp.low, ramp.high))
        yield _Term(
            f"{name} from {low:.6g} to {high:.6g}, per {unit}", "number", coefficients / (high - low), None, low, high
        )
        if_missing = if_missing + coefficients * np.clip(ramp.low / (ramp.low - ramp.high), 0, 1)
    yield _Term(f"{name} is missing", "missing", if_missing)


def terms_of(
    encoder: Encoder, ramps: tuple[Ramp, ...], layer: Linear, schema: Schema, classes: Sequence[Any], positive: int
) -> pd.DataFrame:
    """Make the table that `Predictor.terms` returns. docs/privacy.md says how to apply it."""
    starts = np.cumsum([0, *(part.column.width for part in encoder.parts)])
    kept = Basis(ramps).parts(starts[-1])[0]
    weights = np.zeros((len(layer.bias), starts[-1]))
    weights[:, kept] = layer.weights[:, : len(kept)]
    of_ramps = list(zip(ramps, layer.weights[:, len(kept) :].T.astype(float), strict=True))

    intercept = layer.bias.astype(float)
    rows = []
    for part, start, stop in zip(encoder.parts, starts, starts[1:], strict=False):
        variable = schema.columns[part.column.name]
        if isinstance(part, Scaler):
            own_ramps = [(ramp, coefficients) for ramp, coefficients in of_ramps if ramp.source == start]
            terms = _number_terms(part, variable, weights[:, start:stop], own_ramps)
        else:
            terms = _category_terms(part, variable, weights[:, start:stop])
        for term in terms:
            if term.applies == "always":
                intercept = intercept + term.coefficients
            else:
                rows.append((part.column.name, term))
    rows.insert(0, ("", _Term("intercept", "always", intercept)))

    described = [(term.term, name, term.applies, term.level, term.low, term.high) for name, term in rows]
    table = pd.DataFrame(described, columns=["term", "column", "applies", "level", "from", "to"])
    coefficients = np.array([term.coefficients for _, term in rows])
    if not classes:
        table.loc[0, "term"] = f"intercept of {schema.target}"
        return table.assign(coefficient=coefficients[:, 0])
    if len(classes) == 2:
        table["coefficient"] = coefficients[:, positive] - coefficients[:, 1 - positive]
        table.loc[0, "term"] = f"intercept of the log odds that {schema.target} is {classes[positive]}"
        return table
    return table.join(pd.DataFrame(coefficients, columns=[f"coefficient of {name}" for name in classes]))
