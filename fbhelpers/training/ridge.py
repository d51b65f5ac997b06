"""Ridge regression on one party's rows, without DP, with the penalty chosen by leave-one-out validation.

The fit is added to given logits, so the ridge pulls toward the model that gave them: toward the federated model in
personalising, and toward zero for a model trained alone. It is logistic, or with a single output linear.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.linalg.blas import dtrmm
from scipy.linalg.lapack import dtrtri
from scipy.sparse.linalg import LinearOperator, cg
from scipy.special import softmax

from fbhelpers.metrics.probabilities import outputs_to_score

_PENALTIES = (1e4, 1e3, 300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.01)
_INTERCEPT_PENALTY = 0.5  # nearly free, yet finite for a party that has one class
_MOST_DIRECTIONS = 300  # principal components; the ridge would leave little of the others
_MOST_EXCESS_LOSS = 8.0  # a fit with this much more loss than the best gets a negligible weight
_TOLERANCE = 1e-3  # the fall in the summed loss at which Newton's method stops
_STEP_TOLERANCE = 0.05  # the relative residual to which one step is solved
_MOST_STEPS = 50
_CHUNK = 2**22  # numbers
_STEP_LENGTHS = 0.5 ** np.arange(20)


class Linear(NamedTuple):
    """A linear model whose `weights` are indexed [class, input].

    `loss` is the summed log loss with each person left out in turn.
    """

    weights: np.ndarray
    bias: np.ndarray
    loss: float = np.nan

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights.T + self.bias


class _Problem(NamedTuple):
    """The data of a regression. Its coefficients are indexed [class, column of `design`]."""

    design: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray
    people: np.ndarray

    @property
    def free_classes(self) -> np.ndarray:
        """The classes that have coefficients. Of two classes, only the second has."""
        count = self.offsets.shape[1]
        return np.arange(int(count == 2), count)

    @property
    def is_linear(self) -> bool:
        return self.offsets.shape[1] == 1

    def loss(self, logs: np.ndarray) -> float:
        """Return the summed loss of these `outputs_to_score`."""
        if self.is_linear:
            return float(((self.targets - logs[0]) ** 2).sum()) / 2
        return -float(logs[self.targets, np.arange(len(self.targets))].sum())

    def residuals(self, logs: np.ndarray, label: int) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's residual for one output, and its variance."""
        if self.is_linear:
            return self.targets - logs[0], np.ones(len(self.targets))
        probabilities = np.exp(logs[label])
        return (self.targets == label) - probabilities, probabilities * (1 - probabilities)


class _Iterate:
    """An iterate of Newton's method: coefficients, and the quantities that do not depend on the penalty."""

    def __init__(self, problem: _Problem, coefficients: np.ndarray) -> None:
        self.problem = problem
        self.coefficients = coefficients
        self.logits = problem.offsets + problem.design @ coefficients.T
        self.logs = outputs_to_score(self.logits)

    def objective(self, ridge: np.ndarray) -> float:
        return self.problem.loss(self.logs) + float((ridge * self.coefficients**2).sum()) / 2

    @cached_property
    def by_class(self) -> list[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each free class, with the rows' residuals, their variances, and its block of the loss's Hessian."""
        terms = []
        for label in self.problem.free_classes:
            residuals, variances = self.problem.residuals(self.logs, label)
            scaled = self.problem.design * np.sqrt(variances)[:, None]
            terms.append((label, residuals, variances, scaled.T @ scaled))
        return terms

    def _direction(self, ridge: np.ndarray) -> np.ndarray:
        """Solve for Newton's step of the free classes.

        With one, its block is the whole Hessian. With more, the blocks precondition conjugate gradients.
        """
        design = self.problem.design
        slopes = np.array([residuals @ design - ridge * self.coefficients[at] for at, residuals, *_ in self.by_class])
        if len(slopes) == 1:
            return np.linalg.solve(self.by_class[0][-1] + np.diag(ridge), slopes[0])
        factors = [cho_factor(block + np.diag(ridge), check_finite=False) for *_, block in self.by_class]
        probabilities = np.exp(self.logs)

        def by_blocks(vector: np.ndarray) -> np.ndarray:
            parts = zip(factors, vector.reshape(slopes.shape), strict=True)
            return np.concatenate([cho_solve(factor, part, check_finite=False) for factor, part in parts])

        def times_hessian(vector: np.ndarray) -> np.ndarray:
            changes = vector.reshape(slopes.shape) @ design.T
            changes = probabilities * (changes - (probabilities * changes).sum(axis=0))
            return (changes @ design + ridge * vector.reshape(slopes.shape)).ravel()

        hessian, blocks = (LinearOperator((slopes.size,) * 2, one, dtype=float) for one in (times_hessian, by_blocks))
        step, _ = cg(hessian, slopes.ravel(), rtol=_STEP_TOLERANCE, maxiter=_MOST_STEPS, M=blocks)
        return step.reshape(slopes.shape)

    def newton_step(self, ridge: np.ndarray) -> "_Iterate":
        """Take a Newton step, halving it until the objective does not rise."""
        step = np.zeros_like(self.coefficients)
        step[self.problem.free_classes] = self._direction(ridge)
        before = self.objective(ridge)
        for length in _STEP_LENGTHS:
            point = _Iterate(self.problem, self.coefficients + length * step)
            if point.objective(ridge) <= before:
                break
        return point

    def minimise(self, ridge: np.ndarray) -> "_Iterate":
        point = self
        for _ in range(_MOST_STEPS):
            before = point.objective(ridge)
            point = point.newton_step(ridge)
            if before - point.objective(ridge) < _TOLERANCE:
                break
        return point

    def left_out_loss(self, ridge: np.ndarray) -> float:
        """Approximate the leave-one-person-out loss by one Newton step each (Rahnama Rad and Maleki, 2020)."""
        people = self.problem.people
        logits = self.logits.copy()
        first_rows = np.flatnonzero(np.diff(people, prepend=-1))
        for label, residuals, variances, hessian in self.by_class:
            whitener = dtrtri(np.linalg.cholesky(hessian + np.diag(ridge)), lower=True)[0]
            whitened = dtrmm(1.0, whitener, self.problem.design.T, lower=True).T
            if len(first_rows) == len(whitened):  # each person has one row
                squared_norms = np.einsum("ij,ij->i", whitened, whitened)
                shifts = residuals * squared_norms
                leverage = variances * squared_norms
            else:
                gradients = np.add.reduceat(whitened * residuals[:, None], first_rows)
                shifts = np.einsum("ij,ij->i", whitened, gradients[people])
                leverage = np.bincount(people, variances * shifts**2) / ((gradients**2).sum(axis=1) + 1e-300)
            logits[:, label] -= shifts / np.maximum(1 - leverage, 1e-6)[people]
        loss = self.problem.loss(outputs_to_score(logits))
        if self.problem.is_linear:  # the normal log loss, at the variance that fits best
            return len(logits) / 2 * np.log(loss + 1e-300)
        return loss


def _chunks(inputs: np.ndarray, order: np.ndarray, centre: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the centred rows in this order, a part at a time, so that there is never a 64-bit copy of them all."""
    for rows in np.array_split(order, 1 + inputs.size // _CHUNK):
        yield inputs[rows] - centre


def ridge_path(inputs: np.ndarray, offsets: np.ndarray, targets: np.ndarray, people: np.ndarray) -> list[Linear]:
    """Fit what to add to the logits `offsets` under ever weaker penalties, until the fits clearly overfit."""
    order = np.argsort(people, kind="stable")
    centre = inputs.mean(axis=0, dtype=float)
    if len(inputs) < inputs.shape[1]:
        directions = np.linalg.svd(inputs[order] - centre, full_matrices=False)[2][:_MOST_DIRECTIONS]
    else:
        products = sum(part.T @ part for part in _chunks(inputs, order, centre))
        directions = np.linalg.eigh(products)[1].T[-_MOST_DIRECTIONS:]
    design = np.vstack([np.c_[part @ directions.T, np.ones(len(part))] for part in _chunks(inputs, order, centre)])
    problem = _Problem(design, offsets[order], targets[order], np.unique(people[order], return_inverse=True)[1])
    point = _Iterate(problem, np.zeros((offsets.shape[1], design.shape[1])))
    path: list[Linear] = []
    for penalty in _PENALTIES:
        ridge = np.append(np.full(len(directions), penalty), _INTERCEPT_PENALTY)
        point = point.minimise(ridge)
        coefficients = point.coefficients
        weights = coefficients[:, :-1] @ directions
        path.append(Linear(weights, coefficients[:, -1] - weights @ centre, point.left_out_loss(ridge)))
        if path[-1].loss > min(fit.loss for fit in path) + _MOST_EXCESS_LOSS:
            break
    return path


def shares_of(fits: Sequence[Linear]) -> np.ndarray:
    """Weight each fit by its likelihood on left-out rows. On few rows, averaging so beats picking the best."""
    return softmax([-fit.loss for fit in fits])


def averaged(fits: Sequence[Linear]) -> Linear:
    shares = shares_of(fits)
    weights, bias, loss = (np.average(field, axis=0, weights=shares) for field in zip(*fits, strict=True))
    return Linear(weights, bias, float(loss))


def personalised(last: Linear, inputs: np.ndarray, targets: np.ndarray, people: np.ndarray) -> Linear:
    """Refit a model's last layer on these rows, with a penalty toward its present weights."""
    change = averaged(ridge_path(inputs, last(inputs.astype(float)), targets, people))
    return Linear(last.weights + change.weights, last.bias + change.bias, change.loss)
