"""Fit a regression by Newton's method on secure sums: to convergence if they are exact, and else in six steps."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.release.site import Asking
from fbhelpers.analyses.statistics.asking import Asker
from fbhelpers.analyses.statistics.families import Outcome
from fbhelpers.analyses.statistics.formula import Terms
from fbhelpers.analyses.statistics.scores import Scores
from fbhelpers.analyses.statistics.start import Start
from fbhelpers.metrics.intervals import CRITICAL_Z

MOST_EXACT_STEPS = 25
_CONVERGED = 1e-7  # the largest change of a standardised coefficient
_FINEST = 2.0**-28  # exact coefficients are multiples of this
_LONGEST_STEP = 3.0
_SINGULAR = 1e-6
# For each step under DP, the shares of the fit's budget for the score, the Hessian and the products of scores.
_STEPS = ((0.01, 0.015, 0), (0.015, 0.02, 0), (0.02, 0.02, 0), (0.03, 0.02, 0), (0.05, 0.02, 0), (0.6, 0.13, 0.05))
_STEP_ERROR = 0.4  # as a share of the step
_MOST_DOUBT = 0.3


class Fit(NamedTuple):
    """The coefficients that are reported, and their standard errors. An error is infinite if the sums do not tell."""

    estimates: np.ndarray
    errors: np.ndarray


class _Sums(NamedTuple):
    """The totals of `Scores`, without its scales, and the standard deviation of the noise in each."""

    score: np.ndarray
    hessian: np.ndarray
    products: np.ndarray
    noise: np.ndarray
    people: float  # if the sums are exact


def _sums(asker: Asker, question: Scores, share: float) -> Asking[_Sums]:
    total, deviation = yield from asker.ask(question, share)
    width = len(question.coefficients)
    scales = np.where(question.scales > 0, question.scales, np.inf)
    matrices = np.resize(total[width : width + 2 * width**2], (2, width, width)) / scales[1:, None, None]
    hessian, products = (matrices + matrices.transpose(0, 2, 1)) / 2
    noise = deviation / scales * [1, 0.5**0.5, 0.5**0.5]
    return _Sums(total[:width] / scales[0], hessian, products, noise, total[-1])


def _with_eigenvalues(matrix: np.ndarray, change: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    values, axes = np.linalg.eigh(matrix)
    return axes * change(values) @ axes.T


def _question(start: Start, terms: Terms, outcome: Outcome) -> Scores:
    return Scores(terms, outcome, start.coefficients, _whitening(start, start.hessian), start.bounds, (1, 1, 1))


def _whitening(start: Start, hessian: np.ndarray) -> np.ndarray:
    """Return the symmetric inverse root of an average person's Hessian, which no eigenvector's sign affects."""
    return rounded(_with_eigenvalues(hessian, lambda values: (values.clip(0) + start.ridge) ** -0.5))


def exact_fit(asker: Asker, start: Start, terms: Terms, outcome: Outcome, contrasts: np.ndarray) -> Asking[Fit]:
    """A coefficient has an infinite error if no rows tell it from the others, or if it grows without end."""
    question = _question(start, terms, outcome)
    whitening = question.whitening
    lengths = np.linalg.norm(contrasts, axis=1)
    for _ in range(MOST_EXACT_STEPS):
        sums = yield from _sums(asker, question, 1)
        values, axes = np.linalg.eigh(sums.hessian)
        is_known = values > _SINGULAR
        inverse = whitening @ axes[:, is_known] / values[is_known] @ axes[:, is_known].T
        step = inverse @ sums.score
        estimates = question.coefficients + step
        if (np.abs(contrasts @ step) <= _CONVERGED * lengths).all():
            break
        damping = 1 if outcome.family == "linear" else min(_LONGEST_STEP / np.abs(step).max(), 1)
        coefficients = np.rint((question.coefficients + damping * step).clip(-1e6, 1e6) / _FINEST) * _FINEST + 0.0
        question = replace(question, coefficients=coefficients)
    unknown = whitening @ axes[:, ~is_known]
    unknown = np.c_[unknown / np.maximum(np.linalg.norm(unknown, axis=0), 1e-300), step]
    is_lost = np.abs(contrasts @ unknown).max(axis=1) > 1e-3 * lengths
    spread = contrasts @ inverse
    variances = np.einsum("cp,pq,cq->c", spread, sums.products, spread).clip(0)
    if asker.study.person:  # the usual correction for the number of clusters
        rows = start.people * asker.clustering.mean
        variances *= abs(sums.people / max(sums.people - 1, 1) * (rows - 1) / max(rows - is_known.sum(), 1))
    return Fit(contrasts @ estimates, np.where(is_lost, np.inf, np.sqrt(variances)))


def _last_step(sums: _Sums, question: Scores, people: float, contrasts: np.ndarray) -> Fit:
    """Take a full Newton step, and allow in the errors for sampling, for all three sums' noise, and for curvature."""
    score_noise, hessian_noise, products_noise = sums.noise
    floor = hessian_noise * max(math.sqrt(len(sums.score)), 2.5)
    inverse = _with_eigenvalues(sums.hessian, lambda values: 1 / np.maximum(values, floor))
    step = inverse @ sums.score
    whitened = contrasts @ question.whitening
    changes = whitened @ step
    loadings = whitened @ inverse
    squares = np.sum(loadings**2, axis=1)
    from_noise = (score_noise**2 + hessian_noise**2 * (step @ step)) * squares
    sampling = np.einsum("cp,pq,cq->c", loadings, sums.products, loadings).clip(0) + products_noise * squares / 2
    # The error's own relative error. It is large for a term whose curvature is lost in the Hessian's noise.
    doubt = hessian_noise * math.sqrt(2) * np.maximum(np.sqrt(squares) / np.linalg.norm(whitened, axis=1), 1 / people)
    errors = np.sqrt(sampling + from_noise) * np.where(doubt < _MOST_DOUBT, 1 + 2 * doubt**2, np.inf)
    if question.outcome.family != "linear":
        # Wald's interval takes the Hessian for constant. If it shrinks by the exponential of the coefficient's change,
        # a bound at `reach` is really at −log(1 − reach). Any Wald interval neglects that series' lowest terms.
        lengths = np.linalg.norm(contrasts, axis=1)
        reach = (CRITICAL_Z * np.sqrt(from_noise) + np.abs(changes)) / lengths
        beyond = -np.log1p(-reach.clip(max=1)) - reach - reach**2 / 2 + (changes / lengths) ** 2 / 2
        errors += beyond * lengths / CRITICAL_Z
    return Fit(contrasts @ question.coefficients + changes, np.nan_to_num(errors, nan=np.inf, posinf=np.inf))


def _updated(hessian: np.ndarray, sums: _Sums, whitening: np.ndarray, people: float) -> np.ndarray:
    """Move an average person's Hessian toward the noised one, by the part of their difference that is not noise."""
    difference = sums.hessian - people * whitening @ hessian @ whitening
    trust = max(1 - sums.noise[1] ** 2 * (1 + 1 / len(hessian)) / max(np.mean(difference**2), 1e-300), 0)
    back = np.linalg.pinv(whitening, hermitian=True)
    return hessian + trust * back @ difference @ back / people


def private_fit(asker: Asker, start: Start, terms: Terms, outcome: Outcome, contrasts: np.ndarray) -> Asking[Fit]:
    """Only the last step counts for the intervals, so the others need only come close."""
    question = _question(start, terms, outcome)
    hessian = start.hessian
    uncertainty = np.eye(len(hessian))
    for number, parts in enumerate(_STEPS, start=1):
        share = math.fsum(parts)
        question = replace(question, shares=tuple(part / share for part in parts))
        sums = yield from _sums(asker, question, share)
        if number == len(_STEPS):
            break
        hessian = _updated(hessian, sums, question.whitening, start.people)
        response = start.people * question.whitening @ _with_eigenvalues(hessian, np.abs)
        # A Kalman filter: the noisier the score, the more the earlier steps count, and the less it moves.
        uncertainty = np.linalg.pinv(np.linalg.pinv(uncertainty) + response.T @ response / sums.noise[0] ** 2)
        step = (uncertainty @ response.T @ sums.score / sums.noise[0] ** 2).clip(-_LONGEST_STEP / 2, _LONGEST_STEP / 2)
        uncertainty += np.diag(step**2 + np.mean(step**2)) * _STEP_ERROR**2
        whitening = _whitening(start, hessian)
        question = replace(question, coefficients=rounded(question.coefficients + step), whitening=whitening)
    with np.errstate(all="ignore"):
        return _last_step(sums, question, start.people, contrasts)
