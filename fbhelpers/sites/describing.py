"""A question in words, for a site's log, and as JSON, for its records and the transcript."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from fbhelpers.analyses.release.questions import (
    Bands,
    Design,
    Gradient,
    Grid,
    Histograms,
    Labels,
    Margins,
    Moments,
    Question,
    Size,
)
from fbhelpers.errors import counted
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import TallyQuestion

QUESTIONS = {
    Size: "The number of training units",
    Histograms: "Histograms of the columns",
    Labels: "Counts by class and group, for weights",
    Moments: "Second moments of the inputs",
    Gradient: "Clipped gradients",
    Bands: "Counts by band of score, for calibration",
    Margins: "Counts by group and margin, for thresholds",
}
_LONGEST_ARRAY = 2_000


def _cells(grid: Grid) -> str:
    name = " and ".join(grid.columns)
    if grid.edges is not None and len(grid.edges) == 1:
        return f"{name}, cut at {grid.edges[0]:.4g}"
    if grid.edges is not None:
        return f"{name}, cut at {len(grid.edges)} points from {grid.edges[0]:.4g} to {grid.edges[-1]:.4g}"
    if grid.levels is not None:
        return f"{name}, by the levels {', '.join(grid.levels)}"
    return f"{name}, by hashed label"


def _inputs(design: Design) -> str:
    columns = ", ".join(part.column.name for part in design.encoder.parts)
    return f"{counted(len(design.centre), 'input')} made from {columns}"


def in_words(question: Question, study: StudyFile) -> str:
    """Say which columns a question reads, and what it adds up."""
    groups = " and ".join(study.group)
    match question:
        case Size():
            return "One count, which reads no column."
        case Histograms(grids):
            return f"A histogram of each of these: {'; '.join(map(_cells, grids))}."
        case Labels(_, (group_count, class_count)):
            columns = [groups] * (group_count > 1) + [study.target] * (class_count > 1)
            return f"Counts by {' and '.join(columns)}."
        case Moments(design, bound):
            return f"The products of {_inputs(design)}, with each row clipped to a norm of {bound:.3g}."
        case Gradient(model):
            return (
                f"The gradient of a logistic regression of {study.target} on {_inputs(model.design)}, clipped for "
                f"each {study.unit}."
            )
        case Bands(model, knots):
            return f"Counts by {study.target} in {len(knots)} bands of the score from {_inputs(model.design)}."
        case Margins(model):
            return f"Counts of the class {study.positive} by {groups} and by the score from {_inputs(model.design)}."
        case TallyQuestion():
            histograms = (f"{name} ({', '.join(cells)})" for name, cells in question.layout.items())
            return f"Counts in these cells: {'; '.join(histograms)}."
    raise TypeError(f"There are no words for {type(question).__name__}.")


def as_json(value: Any) -> Any:
    """Spell out a question exactly. A long array is given by its hash."""
    if isinstance(value, TallyQuestion):
        return {"Tally": {"name": value.name, "about": value.about}}
    if dataclasses.is_dataclass(value):
        fields = {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, np.ndarray) and value.size > _LONGEST_ARRAY:
        return {"shape": list(value.shape), "sha256": hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple):
        return list(map(as_json, value))
    return value
