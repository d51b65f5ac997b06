"""The release's questions as JSON. A message holds numbers and names, and never code."""

import dataclasses
import hashlib
import json
from typing import Any

import numpy as np

from fbhelpers.data.codes import Coded
from fbhelpers.data.encoding import Encoder, OneHot, Scaler
from fbhelpers.data.table import Column
from fbhelpers.releasing import questions
from fbhelpers.releasing.coordinator import RELEASE_VERSION
from fbhelpers.training.basis import Basis, Ramp
from fbhelpers.version import __version__

_PROTOCOL = 1  # raise it with any change to the messages or the tallies
VERSION = f"{__version__} (protocol {_PROTOCOL}.{RELEASE_VERSION})"
QUESTIONS = {
    questions.Size: "The number of training units",
    questions.Histograms: "Histograms of the columns",
    questions.Labels: "Counts by class and group, for weights",
    questions.Moments: "Second moments of the inputs",
    questions.Gradient: "Clipped gradients",
    questions.Bands: "Counts by band of score, for calibration",
    questions.Margins: "Counts by group and margin, for thresholds",
}
_PARTS = (questions.Design, questions.Grid, questions.Model, Basis, Ramp, Encoder, Coded, OneHot, Scaler, Column)
_KINDS = {kind.__name__: kind for kind in (*QUESTIONS, *_PARTS)}
_ARRAYS = {"float32": np.float32, "float64": np.float64}
Message = dict[str, Any]


def encode(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return {"float32" if value.dtype == np.float32 else "float64": value.tolist()}
    if type(value) in _KINDS.values():
        names = value._fields if isinstance(value, Ramp) else [field.name for field in dataclasses.fields(value)]
        return {type(value).__name__: {name: encode(getattr(value, name)) for name in names}}
    if isinstance(value, tuple):
        return list(map(encode, value))
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any) -> Any:
    if isinstance(value, dict):
        ((kind, content),) = value.items()
        if kind in _ARRAYS:
            return np.array(content, _ARRAYS[kind])
        return _KINDS[kind](**{name: decode(part) for name, part in content.items()})
    return tuple(map(decode, value)) if isinstance(value, list) else value


def digest(message: Any) -> str:
    """Refuses a number that is not finite."""
    return hashlib.sha256(json.dumps(message, sort_keys=True, allow_nan=False).encode()).hexdigest()
