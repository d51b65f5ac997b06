"""The server's steps in a release. It sees the study and the noised sums, and nothing else.

Across sites, every party runs these steps itself. So each question must be a rounded function of the totals, and must
keep its sensitivity whatever the totals are.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from fbhelpers.analyses.release.own_rows import Design
from fbhelpers.analyses.release.questions import (
    Agreement,
    Bands,
    Gradient,
    Labels,
    Margins,
    Model,
    Moments,
    ResidualSums,
    Size,
)
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.release.shrinking import share_to_keep
from fbhelpers.analyses.release.site import Asking, Request, ask, relayed
from fbhelpers.analyses.release.study import Study
from fbhelpers.analyses.release.survey import survey
from fbhelpers.analyses.release.target import is_located
from fbhelpers.privacy.plan import even_weights
from fbhelpers.training.calibration import Residuals, calibration_from, knots_for
from fbhelpers.training.messages import Reply
from fbhelpers.training.recipe import Recipe
from fbhelpers.training.server import Server
from fbhelpers.training.thresholds import FEW_EDGES, offsets_from

RELEASE_VERSION = 4  # part of the key of stored trials and audits. Raise it with any change to the steps
STEPS = 17
# Shares of ρ. The steps get what these leave.
_SIZE_SHARE = 0.01
_RECOUNT_SHARE = 0.05  # of what is left after a sum has stalled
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
_CONTINUOUS_CLIP = 0.15
_CONTINUOUS_RATE = 1.5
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
        is_finished: False if the last stage stalled, and no budget was left to repeat it.
        is_located: False if the noise hid where a continuous target's values lie. The model may then be far off.
    """

    model: Model
    offsets: np.ndarray
    units: float
    signal: float
    shrinkage: float
    is_finished: bool
    is_located: bool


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


class _Descent:
    """Full-batch gradient steps on the whitened inputs. More noise means a smaller clip and shorter steps."""

    def __init__(self, study: Study, whitening: np.ndarray, weighting: _Weighting, signal: float) -> None:
        self._weighting = weighting
        self._classes = len(study.classes) or 1
        width = len(whitening)
        strength = signal * weighting.mean / math.sqrt(width) / _USUAL_SIGNAL
        if study.target:  # the squared error's gradients are larger, and grow without limit
            self._clip = math.sqrt(width + 1) * _CONTINUOUS_CLIP * min(strength, 1000) ** (1 / 3)
            self._rate = _CONTINUOUS_RATE
        else:
            self._clip = math.sqrt(width + 1) * min(_CLIP * strength ** (1 / 3), 1.0)
            self._rate = _RATE * min(strength**0.1, 1.5)
        self._scaling = rounded(block_diag(whitening, 1) / self._clip)
        recipe = Recipe(rounds=STEPS, momentum=_MOMENTUM, average=_AVERAGE)
        self._server = Server(recipe, np.zeros(self._classes * (width + 1), np.float32), parties=study.clients)

    def _model(self, weights: np.ndarray) -> Model:
        return Model.of(self._weighting.labels.design, weights.reshape(self._classes, -1))

    @property
    def result(self) -> Model:
        return self._model(self._server.released)

    def step(self, study: Study, share: float, units: float) -> Asking[None]:
        labels, weights, mean_weight = self._weighting
        question = Gradient(self._model(self._server.message().model), self._scaling, labels, weights)
        total, _ = yield from ask(study, question, share)
        contrasts = question.model.contrasts
        gradient = contrasts.T @ total.reshape(len(contrasts), -1) * self._clip / (units * mean_weight)
        update = -self._rate * self._clip * gradient @ self._scaling.T
        self._server.step([Reply(update.ravel(), round(units))], np.empty(0).copy)


class Release:
    """The server of a release. It keeps what it has found, so that it can go on if a sum stalls.

    It counts the rows, fits an encoder, finds class and group weights, and whitens the inputs. Its stages then take
    gradient steps, shrink a model that may be no better than the base rate, calibrate it and move its thresholds.
    """

    def __init__(self) -> None:
        self._design: Design | None = None
        self._stages: list[tuple[Callable[[Study, float], Asking[None]], float]] = []  # to come, with their shares
        self._shrinkage = 0.0
        self._is_located = True

    @property
    def has_encoder(self) -> bool:
        """Whether it has found anything that it would keep."""
        return self._design is not None

    def steps(self, study: Study) -> Asking[Released]:
        """Choose each request from the sums so far.

        After a sum has stalled, call this again with the sites that remain, and with what is left of the budget.
        """
        self._spent = 0.0
        return relayed(self._steps(study), self._charged)

    def _charged(self, request: Request) -> Request:
        self._spent += request.share
        return request

    def _steps(self, study: Study) -> Asking[Released]:
        if not self._stages:
            yield from self._prepare(study)
        elif study.budget_share:
            yield from self._resume(study)
        while self._stages and study.budget_share:
            stage, share = self._stages[0]
            yield from stage(study, share)
            del self._stages[0]
        return Released(
            self._model, self._offsets, self._size, self._signal, self._shrinkage, not self._stages, self._is_located
        )

    def _count(self, study: Study, share: float) -> Asking[None]:
        (self._size,), deviation = yield from ask(study, Size(), share)
        self._units = max(self._size, deviation, 1.0)
        self._signal_now = self._units / (deviation * math.sqrt(share))

    def _prepare(self, study: Study) -> Asking[None]:
        yield from self._count(study, _SIZE_SHARE)
        self._signal = self._signal_now
        self._design = self._design or (yield from survey(study, self._units, self._signal))
        weighting = yield from _weigh(study, self._design)
        whitening = yield from _whiten(study, self._design, self._units)
        self._descent = _Descent(study, whitening, weighting, self._signal)
        self._offsets = np.zeros(len(self._design.groups))
        self._stages = [(self._shrink, _AGREEMENT_SHARE)]
        if not study.class_weights:  # calibration would undo them
            self._stages.append((self._calibrate, _CALIBRATION_SHARE))
        if study.thresholds and len(self._design.groups) > 1:
            self._stages.append((self._move_thresholds, _THRESHOLDS_SHARE))
        share = 1 - self._spent - sum(share for _, share in self._stages)
        self._gradient_noise = self._units / self._signal / math.sqrt(share)
        self._stages[:0] = [(self._descend, share / STEPS)] * STEPS

    def _resume(self, study: Study) -> Asking[None]:
        """Count the rows again, and share what is left among the stages to come, in the same proportions."""
        yield from self._count(study, _RECOUNT_SHARE)
        scale = (1 - self._spent) / sum(share for _, share in self._stages)
        self._stages = [(stage, share * scale) for stage, share in self._stages]
        steps = [share for stage, share in self._stages if stage == self._descend]
        if steps:
            noise = self._units / self._signal_now / math.sqrt(steps[0] * STEPS)
            self._gradient_noise = max(self._gradient_noise, noise)

    def _descend(self, study: Study, share: float) -> Asking[None]:
        yield from self._descent.step(study, share, self._units)

    def _shrink(self, study: Study, share: float) -> Asking[None]:
        """Shrink the model to the base rate, as far as it is not shown to beat it."""
        self._model = model = self._descent.result
        classes, width = model.weights.shape
        counts, deviation = yield from ask(study, Agreement(model), share)
        counts = counts.reshape(max(classes, 2), -1)
        if study.target:
            self._is_located = is_located(study.target, counts.sum(axis=1), deviation * math.sqrt(2))
        kept = share_to_keep(counts, deviation, width, self._gradient_noise)
        self._model = Model.of(model.design, np.column_stack([kept * model.weights[:, :-1], model.weights[:, -1]]))
        self._shrinkage = round(1 - kept, 2)

    def _calibrate(self, study: Study, share: float) -> Asking[None]:
        classes, width = self._model.weights.shape
        if study.target:
            residuals = Residuals.for_noise(self._signal_now, share**-0.5)
            sums, deviation = yield from ask(study, ResidualSums(self._model, residuals), share)
            fitted = residuals.calibration(sums, self._units, deviation)
        else:
            knots = knots_for(self._signal_now, share**-0.5)
            counts, deviation = yield from ask(study, Bands(self._model, knots), share)
            fitted = calibration_from(counts.reshape(2, -1), knots, deviation, classes, _USUAL_SLOPE)
        weights = fitted.applied(self._model.weights.ravel(), width - 1, classes)
        self._model = Model.of(self._model.design, weights.reshape(classes, -1))

    def _move_thresholds(self, study: Study, share: float) -> Asking[None]:
        if self._shrinkage < 1:
            counts, deviation = yield from ask(study, Margins(self._model, study.positive), share)
            self._offsets = rounded(offsets_from(counts.reshape(len(self._offsets), -1), FEW_EDGES, deviation))
