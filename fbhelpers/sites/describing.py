"""Describe a question: in words for a site's log, and as JSON for its records and the transcript."""

import dataclasses
import hashlib
import math
from typing import Any

import numpy as np

from fbhelpers.analyses.release.own_rows import Design
from fbhelpers.analyses.release.questions import (
    Agreement,
    Bands,
    Digits,
    Gradient,
    Grid,
    Histograms,
    Labels,
    Margins,
    Moments,
    Question,
    Size,
)
from fbhelpers.analyses.release.study import Study
from fbhelpers.errors import counted
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.tallies import TallyQuestion

QUESTIONS = {
    Size: "The number of training units",
    Histograms: "Histograms of the columns",
    Labels: "Counts by class and group, for weights",
    Moments: "Second moments of the inputs",
    Gradient: "Clipped gradients",
    Agreement: "Counts by class and predicted class, to test the model",
    Bands: "Counts by band of score, for calibration",
    Margins: "Counts by group and margin, for thresholds",
}
_LONGEST_ARRAY = 2_000


def _describe_grid(grid: Grid | Digits) -> str:
    name = " and ".join(grid.columns)
    if isinstance(grid, Digits):
        return f"{name}, in steps of {grid.step:.4g} that start again after {len(grid) - 1}"
    if grid.edges is not None and len(grid.edges) == 1:
        return f"{name}, cut at {grid.edges[0]:.4g}"
    if grid.edges is not None:
        return f"{name}, cut at {len(grid.edges)} points from {grid.edges[0]:.4g} to {grid.edges[-1]:.4g}"
    if grid.levels is not None:
        return f"{name}, by the levels {', '.join(grid.levels)}"
    return f"{name}, by hashed label"


def _describe_inputs(design: Design) -> str:
    columns = ", ".join(part.column.name for part in design.encoder.parts)
    return f"{counted(len(design.centre), 'input')} made from {columns}"


def in_words(question: Question, study: StudyFile) -> str:
    """Say which columns a question reads, and what it adds up."""
    groups = " and ".join(study.group)
    match question:
        case Size():
            return "One count, which reads no column."
        case Histograms(grids):
            return f"A histogram of each of these: {'; '.join(map(_describe_grid, grids))}."
        case Labels(_, (group_count, class_count)):
            columns = []
            if group_count > 1:
                columns.append(groups)
            if class_count > 1:
                columns.append(str(study.target))
            return f"Counts by {' and '.join(columns)}."
        case Moments(design, bound):
            return f"The products of {_describe_inputs(design)}, with each row clipped to a norm of {bound:.3g}."
        case Gradient(model):
            inputs = _describe_inputs(model.design)
            regression = f"a logistic regression of {study.target} on {inputs}"
            return f"The gradient of {regression}, clipped for each {study.unit}."
        case Agreement(model):
            return f"Counts by {study.target} and by the class predicted from {_describe_inputs(model.design)}."
        case Bands(model, knots):
            return f"Counts by {study.target} in {len(knots)} bands of the score from {_describe_inputs(model.design)}."
        case Margins(model):
            inputs = _describe_inputs(model.design)
            return f"Counts of the class {study.positive} by {groups} and by the score from {inputs}."
        case TallyQuestion():
            histograms = (f"{name} ({', '.join(cells)})" for name, cells in question.layout.items())
            return f"Counts in these cells: {'; '.join(histograms)}."
    return f"{str(question)[0].upper()}{str(question)[1:]}."  # an analysis's questions describe themselves


def as_json(value: Any) -> Any:
    """Convert a question to JSON without loss, except that a long array is replaced by its hash.

    The class and field names go into journals and the transcript, so they are part of the format.
    """
    if isinstance(value, TallyQuestion):
        return {"Tally": {"name": value.name, "about": value.about}}
    if isinstance(value, Study):
        return value.budget_share  # the rest of it is in the study file
    if dataclasses.is_dataclass(value):
        fields = {field.name: as_json(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return {type(value).__name__: fields}
    if isinstance(value, np.ndarray) and value.size > _LONGEST_ARRAY:
        return {"shape": list(value.shape), "sha256": hashlib.sha256(value.astype("<f8").tobytes()).hexdigest()}
    if isinstance(value, np.ndarray | np.generic):
        return as_json(value.tolist())
    if isinstance(value, tuple | list):
        return list(map(as_json, value))
    if isinstance(value, dict):
        return {name: as_json(item) for name, item in value.items()}
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value
