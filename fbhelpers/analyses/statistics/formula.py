"""A regression's terms. A formula may come from another party, so it is only parsed, and never evaluated."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd
from formulaic import Formula
from formulaic.errors import FormulaicError
from formulaic.parser.algos import tokenize

from fbhelpers.analyses.statistics.columns import Factor, Number, column_of
from fbhelpers.data.labels import label_text
from fbhelpers.data.matching import find_column, finder
from fbhelpers.data.schema import Schema
from fbhelpers.errors import InputError, brief, unknown

MOST_PARAMETERS = 150
_LONGEST = 2_000  # characters
_MOST_PRODUCTS = 8  # each can double the terms
Term = tuple[str, ...]  # the names of the columns that it multiplies
Input = tuple[tuple[str, int | None], ...]  # each of those names, with a factor's level


def parse(formula: str) -> tuple[str | None, list[Term]]:
    """Return the name before "~", if there is one, and the terms after it."""
    advice = "A formula has only column names, +, : and *, as in “died ~ aspirin * age + `blood pressure`”."
    if len(formula) > _LONGEST or formula.count("*") > _MOST_PRODUCTS or formula.count("(") > _MOST_PRODUCTS:
        raise InputError(f"The formula is too long: it may have {_LONGEST:,} characters and {_MOST_PRODUCTS} products.")
    left, _, right = formula.rpartition("~")
    try:
        for token in [*tokenize(left), *tokenize(right)]:
            if token.kind is not token.Kind.NAME and token.token not in ("+", ":", "*", "(", ")", "1"):
                raise InputError(
                    f"The formula cannot have {brief(token.token)}. {advice} Name a category's reference level with "
                    "reference, and transform a column before you load it."
                )
        outcome = [token.token for token in tokenize(left)]
        terms = [tuple(factor.expr for factor in term.factors) for term in Formula(right) if term.degree]
    except (FormulaicError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"The formula {brief(formula)} cannot be read. {advice}") from None
    if len(outcome) > 1:
        raise InputError(f"The formula {brief(formula)} needs one column before “~”. {advice}")
    return next(iter(outcome), None), terms


@dataclass(frozen=True)
class Terms:
    """The inputs of a regression, without its intercept. A factor has one for each level but its reference.

    Attributes:
        references: The position of each factor's reference level.
        scalings: The centre and the scale by which each number is standardised.
    """

    columns: dict[str, Number | Factor]
    terms: tuple[Term, ...]
    references: dict[str, int]
    scalings: dict[str, tuple[float, float]]

    @classmethod
    def of(cls, schema: Schema, terms: list[Term], reference: Mapping[str, str]) -> "Terms":
        found = {name: column_of(schema, name, "formula") for term in terms for name in term}
        columns = {column.name: column for column in found.values()}
        named = {frozenset(found[name].name for name in term): term for term in terms}
        terms = [tuple(dict.fromkeys(found[name].name for name in term)) for term in named.values()]
        for term in terms:
            if len(term) > 1 and not named.keys() >= set(map(frozenset, combinations(term, len(term) - 1))):
                raise InputError(f"The interaction {':'.join(term)} needs its own terms too. Write {' * '.join(term)}.")
        references = {name: 0 for name, column in columns.items() if isinstance(column, Factor)}
        for given, level in reference.items():
            name = find_column(given, references, "reference")
            levels = columns[name].levels  # type: ignore[union-attr]
            position = finder(levels)(label_text(level))
            if position is None:
                raise unknown(f"reference level of {name!r},", level, levels)
            references[name] = position
        described = cls(columns, tuple(terms), references, {})
        count = sum(math.prod(len(described._choices(name)) for name in term) for term in terms)
        if count > MOST_PARAMETERS:
            raise InputError(f"The formula has {count:,} coefficients, and the limit is {MOST_PARAMETERS}.")
        return described

    @property
    def numbers(self) -> list[Number]:
        return [column for column in self.columns.values() if isinstance(column, Number)]

    def factors(self, term: Term) -> tuple[Factor, ...]:
        return tuple(column for column in map(self.columns.get, term) if isinstance(column, Factor))

    def _choices(self, name: str) -> list[tuple[str, int | None]]:
        column = self.columns[name]
        if isinstance(column, Number):
            return [(name, None)]
        return [(name, level) for level in range(len(column.levels)) if level != self.references[name]]

    @property
    def inputs(self) -> list[Input]:
        return [choice for term in self.terms for choice in product(*map(self._choices, term))]

    def _name(self, name: str, level: int | None) -> str:
        column = self.columns[name]
        if isinstance(column, Number) or level is None or (column.is_boolean and column.levels[level] == "1"):
            return name
        return f"{name}[T.{column.levels[level]}]"

    def _label(self, name: str, level: int | None) -> str:
        column = self.columns[name]
        if isinstance(column, Factor) and level is not None:
            return f"{name}: {column.levels[level]} against {column.levels[self.references[name]]}"
        return f"{name}, per {'year' if isinstance(column, Number) and column.is_date else 'unit'}"

    @property
    def labels(self) -> dict[str, str]:
        """Each input's name as statsmodels spells it, with its meaning in words."""
        return {
            ":".join(self._name(*part) for part in parts): " × ".join(self._label(*part) for part in parts)
            for parts in self.inputs
        }

    def matrix(self, frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Return the standardised inputs, and which rows have them all. An unlisted level counts as missing."""
        is_complete = np.ones(len(frame), bool)
        read = {}
        for name, column in self.columns.items():
            if isinstance(column, Factor):
                read[name] = column.codes(frame)
                is_complete &= (read[name] >= 0) & (read[name] < len(column.levels))
            else:
                centre, scale = self.scalings.get(name, (0, 1))
                read[name] = (column.values(frame) - centre) / scale
                is_complete &= ~np.isnan(read[name])
        inputs = self.inputs
        matrix = np.ones((len(frame), len(inputs)), order="F")
        for place, parts in enumerate(inputs):
            for name, level in parts:
                matrix[:, place] *= read[name] if level is None else read[name] == level
        return np.where(is_complete[:, None], matrix, 0), is_complete

    def in_own_units(self) -> np.ndarray:
        """Return the matrix that takes the intercept and the coefficients back to the columns' own units."""
        inputs = [(), *self.inputs]
        places = {frozenset(parts): place for place, parts in enumerate(inputs)}
        matrix = np.zeros((len(inputs), len(inputs)))
        for place, parts in enumerate(inputs):
            numbers = [part for part in parts if part[1] is None]
            for is_centre in product((False, True), repeat=len(numbers)):  # multiply out each (x − centre) / scale
                centred = [part for part, chosen in zip(numbers, is_centre, strict=True) if chosen]
                factor = math.prod(-self.scalings[name][0] for name, _ in centred)
                factor /= math.prod(self.scalings[name][1] for name, _ in numbers)
                matrix[places[frozenset(parts) - set(centred)], place] += factor
        return matrix
