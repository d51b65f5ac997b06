"""Logistic regression on one party's own rows, without DP, with a ridge whose strength those rows choose.

The fit is added to given logits, so the ridge pulls toward the model that gave them: toward the federated model in
personalising, and toward nothing for a model trained alone.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from fbhelpers.metrics.probabilities import log_probabilities

_PENALTIES = (1e4, 1e3, 300, 100, 30, 10, 3, 1, 0.3, 0.1, 0.01)
_INTERCEPT_PENALTY = 0.5  # nearly free, yet finite for a party that has one class
_MOST_DIRECTIONS = 300  # principal components; the ridge would leave little of the others
_HOPELESS = 8.0  # a fit with this much more loss than the best gets no weight to speak of
_SETTLED = 1e-3  # the fall in the summed loss at which Newton's method stops
_MOST_STEPS = 50
_HALVINGS = 0.5 ** np.arange(20)


class Linear(NamedTuple):
    """`weights` is indexed [class, input]. `loss` is the summed log loss with each person left out in turn."""

    weights: np.ndarray
    bias: np.ndarray
    loss: float = np.nan

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        return inputs @ self.weights.T + self.bias


class _Problem(NamedTuple):
    """Coefficients are indexed [class, column of `design`]. Of two classes, only the second has any."""

    design: np.ndarray
    offsets: np.ndarray
    classes: np.ndarray
    people: np.ndarray

    @property
    def free(self) -> np.ndarray:
        count = self.offsets.shape[1]
        return np.arange(int(count == 2), count)

    def logits(self, coefficients: np.ndarray) -> np.ndarray:
        return self.offsets + self.design @ coefficients.T

    def loss(self, logits: np.ndarray) -> float:
        return -float(log_probabilities(logits)[self.classes, np.arange(len(logits))].sum())

    def objective(self, coefficients: np.ndarray, ridge: np.ndarray) -> float:
        return self.loss(self.logits(coefficients)) + float((ridge * coefficients**2).sum()) / 2

    def by_class(
        self, logits: np.ndarray, ridge: np.ndarray
    ) -> Iterator[tuple[int, np.ndarray, np.ndarray, np.ndarray]]:
        """Each free class, with the rows' residuals, their variances, and its block of the Hessian."""
        chances = np.exp(log_probabilities(logits))
        for label in self.free:
            variances = chances[label] * (1 - chances[label])
            scaled = self.design * np.sqrt(variances)[:, None]
            yield label, (self.classes == label) - chances[label], variances, scaled.T @ scaled + np.diag(ridge)

    def solved(self, coefficients: np.ndarray, ridge: np.ndarray) -> np.ndarray:
        """Newton's method from these coefficients, with a block of the Hessian for each class."""
        value = self.objective(coefficients, ridge)
        for _ in range(_MOST_STEPS):
            step = np.zeros_like(coefficients)
            for label, residuals, _, hessian in self.by_class(self.logits(coefficients), ridge):
                step[label] = np.linalg.solve(hessian, residuals @ self.design - ridge * coefficients[label])
            before = value
            for length in _HALVINGS:
                if (value := self.objective(coefficients + length * step, ridge)) <= before:
                    break
            coefficients = coefficients + length * step
            if before - value < _SETTLED:
                break
        return coefficients

    def left_out_loss(self, coefficients: np.ndarray, ridge: np.ndarray) -> float:
        """Approximate leave-one-out: a Newton step away from each person's rows (Rahnama Rad and Maleki, 2020)."""
        logits = self.logits(coefficients)
        firsts = np.flatnonzero(np.diff(self.people, prepend=-1))
        for label, residuals, variances, hessian in self.by_class(logits, ridge):
            white = self.design @ np.linalg.inv(np.linalg.cholesky(hessian)).T
            pulls = np.add.reduceat(white * residuals[:, None], firsts)
            moves = (white * pulls[self.people]).sum(axis=1)
            leverage = np.bincount(self.people, variances * moves**2) / ((pulls**2).sum(axis=1) + 1e-300)
            logits[:, label] -= moves / np.maximum(1 - leverage, 1e-6)[self.people]
        return self.loss(logits)


def ridge_path(inputs: np.ndarray, offsets: np.ndarray, classes: np.ndarray, people: np.ndarray) -> list[Linear]:
    """What to add to the logits `offsets`, under ever weaker ridges, until they clearly overfit."""
    order = np.argsort(people, kind="stable")
    centre = inputs.mean(axis=0, dtype=float)
    centred = inputs[order] - centre
    if len(centred) < centred.shape[1]:
        directions = np.linalg.svd(centred, full_matrices=False)[2][:_MOST_DIRECTIONS]
    else:
        directions = np.linalg.eigh(centred.T @ centred)[1].T[-_MOST_DIRECTIONS:]
    design = np.column_stack([centred @ directions.T, np.ones(len(centred))])
    problem = _Problem(design, offsets[order], classes[order], np.unique(people[order], return_inverse=True)[1])
    coefficients = np.zeros((offsets.shape[1], design.shape[1]))
    path: list[Linear] = []
    for penalty in _PENALTIES:
        ridge = np.append(np.full(len(directions), penalty), _INTERCEPT_PENALTY)
        coefficients = problem.solved(coefficients, ridge)
        weights = coefficients[:, :-1] @ directions
        path.append(Linear(weights, coefficients[:, -1] - weights @ centre, problem.left_out_loss(coefficients, ridge)))
        if path[-1].loss > min(fit.loss for fit in path) + _HOPELESS:
            break
    return path


def shares_of(fits: Sequence[Linear]) -> np.ndarray:
    """Each fit's weight in an average: its likelihood on left-out rows. On few rows that beats picking the best."""
    return softmax([-fit.loss for fit in fits])


def averaged(fits: Sequence[Linear]) -> Linear:
    weights, bias, loss = (np.average(field, axis=0, weights=shares_of(fits)) for field in zip(*fits, strict=True))
    return Linear(weights, bias, float(loss))


def personalised(last: Linear, inputs: np.ndarray, classes: np.ndarray, people: np.ndarray) -> Linear:
    """A model's last layer, refitted on these rows and pulled toward what it was."""
    change = averaged(ridge_path(inputs, last(inputs.astype(float)), classes, people))
    return Linear(last.weights + change.weights, last.bias + change.bias, change.loss)
