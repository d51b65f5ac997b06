"""The server's steps in a release. It sees the study and the noised sums, and nothing else.

Across sites, every party runs these steps itself. So each question must be a rounded function of the totals, and must
keep its sensitivity whatever the totals are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, helmert

from fbhelpers.analyses.release.questions import (
    Agreement,
    Bands,
    Design,
    Gradient,
    Labels,
    Margins,
    Model,
    Moments,
    Size,
)
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.release.shrinking import share_to_keep
from fbhelpers.analyses.release.site import Asking, Request, ask, relayed
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.release.survey import survey
from fbhelpers.privacy.plan import even_weights
from fbhelpers.training.calibration import calibration_from, knots_for
from fbhelpers.training.messages import Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.server import Server
from fbhelpers.training.thresholds import FEW_EDGES, offsets_from

RELEASE_VERSION = 4  # part of the key of stored trials and audits. Raise it with any change to the steps
STEPS = 17
# Shares of ρ. The steps get what these leave.
_SIZE_SHARE = 0.01
_WEIGHTS_SHARE = 0.05
_MOMENTS_SHARE = 0.08
_AGREEMENT_SHARE = 0.05
_CALIBRATION_SHARE = 0.06
_THRESHOLDS_SHARE = 0.15
_MOST_WHITENED = 700  # inputs; the moments grow with their square
# These were chosen on validation rows. The clip, in typical norms, and the rate are those at `_USUAL_SIGNAL`.
_USUAL_SIGNAL = 100
_CLIP = 0.23
_RATE = 2.0
_MOMENTUM = 0.5
_AVERAGE = 0.5
_RIDGE = 0.4  # times the spectral norm of the moments' noise
_SAMPLING_RIDGE = 100  # over the number of rows; it keeps a small table from being overfitted at a large ε
_LEAST_RIDGE = 0.002
_USUAL_SLOPE = 0.8


class Released(NamedTuple):
    """The server's result of a release.

    Attributes:
        offsets: How far the decision threshold moves, for each of the design's groups.
        units: The noised number of rows, or of people.
        signal: That number, divided by the noise that one count would get from the whole budget.
        shrinkage: How far the model was shrunk to the base rate, from 0 (not at all) to 1 (no input is used).
    """

    model: Model
    offsets: np.ndarray
    units: float
    signal: float
    shrinkage: float


class _Weighting(NamedTuple):
    labels: Labels
    weights: np.ndarray
    mean: float


def _weigh(study: Study, design: Design) -> Asking[_Weighting]:
    """Find weights that balance the groups, the classes or both, if the study asks for them."""
    groups = len(design.groups) + 1 if study.group_weights else 1
    classes = len(study.classes) if study.class_weights else 1
    labels = Labels(design, (groups, classes))
    if labels.size == 1:
        return _Weighting(labels, np.ones(1), 1.0)
    counts, deviation = yield from ask(study, labels, _WEIGHTS_SHARE)
    weights, mean = even_weights(counts, deviation)
    return _Weighting(labels, weights, mean)


def _whiten(study: Study, design: Design, units: float) -> Asking[np.ndarray]:
    """Find a matrix that gives the inputs about unit variance in every direction, with a ridge that covers the noise.

    It is the symmetric inverse square root, which does not depend on the eigenvectors' signs or order.
    """
    width = len(design.centre)
    variance_as_flags = math.fsum(design.centre.astype(float) * (1 - design.centre))
    squared_norm = max(variance_as_flags, 0.25)
    if width > _MOST_WHITENED:
        return np.eye(width) / math.sqrt(max(squared_norm / 10, 0.25))
    upper, deviation = yield from ask(study, Moments(design, math.sqrt(squared_norm)), _MOMENTS_SHARE)
    moments = np.zeros((width, width))
    moments[np.triu_indices(width)] = upper * squared_norm / units
    variances, axes = np.linalg.eigh(moments, "U")
    spectral = 2 * math.sqrt(width) * deviation * squared_norm / units
    ridge = _RIDGE * spectral + _SAMPLING_RIDGE / units + _LEAST_RIDGE
    return axes / np.sqrt(np.maximum(variances, 0) + ridge) @ axes.T


def _descend(
    study: Study, whitening: np.ndarray, weighting: _Weighting, units: float, signal: float, share: float
) -> Asking[Model]:
    """Take full-batch gradient steps on the whitened inputs. More noise means a smaller clip and shorter steps."""
    design = weighting.labels.design
    classes = len(study.classes)
    width = len(whitening)
    strength = signal * weighting.mean / math.sqrt(width) / _USUAL_SIGNAL
    clip = math.sqrt(width + 1) * min(_CLIP * strength ** (1 / 3), 1.0)
    rate = _RATE * min(strength**0.1, 1.5)
    scaling = rounded(block_diag(whitening, 1) / clip)
    recipe = Recipe(rounds=STEPS, momentum=_MOMENTUM, average=_AVERAGE)
    server = Server(recipe, np.zeros(classes * (width + 1), np.float32), parties=study.clients)
    for _ in range(STEPS):
        model = Model.of(design, server.message().model.reshape(classes, -1))
        question = Gradient(model, scaling, weighting.labels, weighting.weights)
        total, _ = yield from ask(study, question, share / STEPS)
        gradient = helmert(classes).T @ total.reshape(classes - 1, -1) * clip / (units * weighting.mean)
        update = -rate * clip * gradient @ scaling.T
        server.step([Reply(update.ravel(), round(units))], np.empty(0).copy)
    return Model.of(design, server.released.reshape(classes, -1))


def _shrink(study: Study, model: Model, gradient_noise: float) -> Asking[tuple[Model, float]]:
    """Shrink the model to the base rate, as far as it is not shown to beat it. Return it, and how far that is."""
    counts, deviation = yield from ask(study, Agreement(model), _AGREEMENT_SHARE)
    kept = share_to_keep(counts.reshape(len(model.weights), -1), deviation, model.weights.shape[1], gradient_noise)
    weights = np.column_stack([kept * model.weights[:, :-1], model.weights[:, -1]])
    return Model.of(model.design, weights), round(1 - kept, 2)


def _calibrate(study: Study, model: Model, signal: float) -> Asking[Model]:
    classes, width = model.weights.shape
    knots = knots_for(signal, _CALIBRATION_SHARE**-0.5)
    counts, deviation = yield from ask(study, Bands(model, knots), _CALIBRATION_SHARE)
    fitted = calibration_from(counts.reshape(2, -1), knots, deviation, classes, _USUAL_SLOPE)
    return Model.of(model.design, fitted.applied(model.weights.ravel(), width - 1, classes).reshape(classes, -1))


def _steps(study: Study, left: Callable[[], float]) -> Asking[Released]:
    (size,), deviation = yield from ask(study, Size(), _SIZE_SHARE)
    units = max(size, deviation, 1.0)
    signal = units / (deviation * math.sqrt(_SIZE_SHARE))
    design = yield from survey(study, units, signal)
    weighting = yield from _weigh(study, design)
    whitening = yield from _whiten(study, design, units)
    calibrates = not study.class_weights  # calibration would undo them
    moves_thresholds = study.thresholds and len(design.groups) > 1
    share = left() - _AGREEMENT_SHARE - calibrates * _CALIBRATION_SHARE - moves_thresholds * _THRESHOLDS_SHARE
    model = yield from _descend(study, whitening, weighting, units, signal, share)
    model, shrinkage = yield from _shrink(study, model, units / signal / math.sqrt(share))
    if calibrates:
        model = yield from _calibrate(study, model, signal)
    offsets = np.zeros(len(design.groups))
    if moves_thresholds and shrinkage < 1:
        counts, deviation = yield from ask(study, Margins(model, study.positive), _THRESHOLDS_SHARE)
        offsets = rounded(offsets_from(counts.reshape(len(offsets), -1), FEW_EDGES, deviation))
    return Released(model, offsets, size, signal, shrinkage)


def release_steps(study: Study) -> Asking[Released]:
    """Choose each request of a release from the sums so far.

    These count the rows, fit an encoder, find class and group weights, whiten the inputs, take gradient steps, shrink a
    model that may be no better than the base rate, calibrate it and move its thresholds.
    """
    shares: list[float] = []

    def noted(request: Request) -> Request:
        shares.append(request.share)
        return request

    return relayed(_steps(study, lambda: 1 - sum(shares)), noted)
