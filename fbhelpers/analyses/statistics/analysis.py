"""What all analyses have in common: how one is asked for, and what it gives."""

import math
from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any

import pandas as pd
from pydantic import Field

from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.statistics.asking import SMALLEST_CELL, Asker
from fbhelpers.data.schema import Described, Schema
from fbhelpers.errors import InputError


class Withheld(InputError):
    """The disclosure rules allow no result. In a study, the other analyses go on."""


@dataclass(frozen=True, eq=False)
class Findings:
    """The results of one analysis. `print` gives its main result in a sentence.

    Attributes:
        kind: "describe", "estimate", "survival" or "validate".
        table: What that function returns without `details`.
        printed: That table as a paper prints it, in text.
        methods: A paragraph for a paper's methods, with the privacy guarantee.
        cautions: What a reader must know before trusting the table, in sentences.
        details: Further tables. A validation has `calibration` and `heterogeneity`.
    """

    kind: str
    title: str
    summary: str
    table: pd.DataFrame
    printed: pd.DataFrame
    methods: str
    cautions: list[str] = field(default_factory=list)
    details: dict[str, pd.DataFrame] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str | None:
        return self.printed._repr_html_()

    def as_record(self) -> dict[str, Any]:
        """Convert to JSON, which has no infinite numbers, so those and NaN become text."""
        frames = {"table": self.table, "printed": self.printed, **self.details}
        texts = {name: getattr(self, name) for name in ("kind", "title", "summary", "methods", "cautions")}
        return {"texts": texts, "frames": {name: _as_record(frame) for name, frame in frames.items()}}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "Findings":
        frames = {name: _from_record(frame) for name, frame in record["frames"].items()}
        return cls(**record["texts"], table=frames.pop("table"), printed=frames.pop("printed"), details=frames)


def _as_record(frame: pd.DataFrame) -> dict[str, Any]:
    cells = frame.map(lambda cell: str(cell) if isinstance(cell, float) and not math.isfinite(cell) else cell)
    return {"cells": cells.to_dict("tight"), "numbers": list(frame.select_dtypes("float"))}


def _from_record(record: dict[str, Any]) -> pd.DataFrame:
    return pd.DataFrame.from_dict(record["cells"], "tight").astype(dict.fromkeys(record["numbers"], float))


class Analysis(Described):
    """An analysis as a study file lists it. It runs no code, and each party derives its questions alone."""

    kind: str
    share: Annotated[float | None, Field(ge=0.001, le=1)] = None
    smallest_cell: Annotated[int, Field(ge=SMALLEST_CELL, le=1000)] = SMALLEST_CELL

    def run(self, study: Study) -> Asking[Findings]:
        return self.steps(Asker(study, self.smallest_cell))

    @abstractmethod
    def steps(self, asker: Asker) -> Asking[Findings]:
        """Check the analysis against the schema, and then ask its questions."""

    def check_rows(self, schema: Schema, frame: pd.DataFrame) -> None:
        """Refuse rows that cannot be what the analysis takes them for. This stays with whoever holds them."""


def significant(value: float, digits: int = 3) -> str:
    """Write a number to so many significant digits, and a large one whole."""
    if math.isnan(value):
        return "–"
    text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:#.{digits}g}".removesuffix(".")
    return text.replace("-", "−").replace("inf", "∞")


def with_interval(value: float, low: float, high: float) -> str:
    if math.isnan(value):
        return "–"
    return f"{significant(value)} ({significant(low)} to {significant(high)})"


def left_out_in_words(asker: Asker, rows: float, deviation: float, lacking: str) -> str:
    """Say how many rows were left out, as far as the noise or the disclosure rules allow."""
    if not asker.is_exact:
        low, high = (max(round(rows + side * 2 * deviation), 0) for side in (-1, 1))
        count = f"Between {low:,} and {high:,}" if low else f"At most {max(high, round(deviation)):,}"
    elif 0 < rows < asker.smallest_cell:
        count = f"Fewer than {asker.smallest_cell}"
    else:
        count = f"{rows:,.0f}" if rows else "No"
    return f"{count} rows were left out for lacking {lacking}."


def methods_of(asker: Asker, *sentences: str) -> str:
    """End a methods paragraph with how the sums were made, and what protects the people in them."""
    study = asker.study
    source = f"sums over {study.clients} sites" if study.clients > 1 else "sums over the rows"
    if asker.is_exact:
        privacy = (
            f"All results were computed with fbhelpers from exact {source}, without differential privacy. Results "
            f"that rest on fewer than {asker.fewest_people} people were withheld."
        )
    else:
        unit = "person" if study.person else "row"
        spent = f"{study.budget_share:.0%} of a budget of " if study.budget_share < 1 else ""
        privacy = (
            f"All results were computed with fbhelpers from {source} with discrete Gaussian noise, under "
            f"zero-concentrated differential privacy. They used {spent}ε = {study.epsilon:g} at δ = {study.delta:g}, "
            f"for adding or removing one {unit}{' at one site' if study.person and study.clients > 1 else ''}."
        )
        if study.drafted:
            privacy += " That does not cover the columns' types and levels, which were taken from the same rows."
    return " ".join(filter(None, [*sentences, privacy]))


def weighting_in_words(asker: Asker) -> str:
    if asker.is_exact or not asker.study.person:
        return ""
    return f"A person with more than {asker.clustering.most} rows counted as that many."
