"""What the server can ask. A question holds only public facts and what earlier noised sums have shown.

An answer is exact: a sum of multiples of `UNIT`, which one person moves by at most the question's sensitivity.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import softmax

from fbhelpers.analyses.release.own_rows import Design, OwnRows
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.data.codes import CODES, codes_of
from fbhelpers.data.encoding import as_numbers
from fbhelpers.data.matching import as_known
from fbhelpers.data.rows import Rows
from fbhelpers.training.calibration import Residuals, band_counts
from fbhelpers.training.thresholds import FEW_EDGES, margin_counts

UNIT = 2.0**-28
BASE = 64  # of `Digits`
ROOT_UNIT = 2.0**-14
INSIDE = 1 - 1e-9  # leaves room for the rounding error of a norm


class Question(Protocol):
    @property
    def sensitivity(self) -> float: ...

    @property
    def size(self) -> int:
        """The length of an answer, which does not depend on the rows."""

    def answer(self, rows: OwnRows) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells of one histogram. Each row falls in exactly one cell.

    With `edges`, the cells are the intervals (low, high] between them, and one beyond each end. With `levels`, each
    level has a cell, and all other values share one. In both cases, a last cell holds the missing values. With
    neither, there is a cell for each hash code.
    """

    columns: tuple[str, ...]
    edges: np.ndarray | None = None
    levels: tuple[str, ...] | None = None

    def __len__(self) -> int:
        if self.edges is not None:
            return len(self.edges) + 2
        if self.levels is not None:
            return len(self.levels) + 2
        return CODES

    def cells(self, frame: pd.DataFrame) -> np.ndarray:
        values = frame[self.columns[0]]
        if self.edges is not None:
            numbers = as_numbers(values)
            return np.where(np.isnan(numbers), len(self) - 1, np.searchsorted(self.edges, numbers))
        if self.levels is None:
            return codes_of(*(frame[name] for name in self.columns))
        known = as_known(values, self.levels)
        places = pd.Index(self.levels).get_indexer(known)
        return np.where(known.isna(), len(self) - 1, np.where(places < 0, len(self.levels), places))


@dataclass(frozen=True)
class Digits:
    """The cells of a histogram of one digit of a number: its multiple of `step`, modulo `BASE`.

    A last cell holds the missing values and the zeros.
    """

    columns: tuple[str]
    step: float

    def __len__(self) -> int:
        return BASE + 1

    def cells(self, frame: pd.DataFrame) -> np.ndarray:
        numbers = as_numbers(frame[self.columns[0]])
        digits = np.floor(numbers / self.step) % BASE
        return np.where(np.isfinite(digits) & (numbers != 0), digits, BASE).astype(int)


@dataclass(frozen=True)
class Size:
    """Ask for the number of privacy units, which are rows or people."""

    sensitivity = 1.0
    size = 1

    def answer(self, rows: OwnRows) -> np.ndarray:
        return np.array([float(len(rows.people.sizes))])


@dataclass(frozen=True)
class Histograms:
    """Ask for the counts in the cells of several grids."""

    grids: tuple[Grid | Digits, ...]

    @property
    def sensitivity(self) -> float:
        return len(self.grids) ** 0.5

    @property
    def size(self) -> int:
        return sum(map(len, self.grids))

    def answer(self, rows: OwnRows) -> np.ndarray:
        shares = rows.people.shares
        return np.concatenate([np.bincount(grid.cells(rows.frame), shares, len(grid)) for grid in self.grids])


@dataclass(frozen=True)
class Labels:
    """Ask for the counts by group and class.

    `shape` is the number of groups and of classes. Where it is 1, they are not told apart. The last group holds the
    rows of no known group.
    """

    design: Design
    shape: tuple[int, int]
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def cells(self, rows: OwnRows) -> np.ndarray:
        groups, classes = self.shape
        return rows.encoded(self.design).groups % groups * classes + (rows.targets if classes > 1 else 0)

    def answer(self, rows: OwnRows) -> np.ndarray:
        return np.bincount(self.cells(rows), rows.people.shares, self.size)


@dataclass(frozen=True)
class Moments:
    """Ask for the upper triangle of the inputs' second moments, with each row clipped to `bound` and divided by it."""

    design: Design
    bound: float
    sensitivity = 1.0

    @property
    def size(self) -> int:
        width = len(self.design.centre)
        return width * (width + 1) // 2

    def answer(self, rows: OwnRows) -> np.ndarray:
        inputs = rows.encoded(self.design).features.astype(float)
        factors = INSIDE * np.sqrt(rows.people.shares) / np.maximum(np.linalg.norm(inputs, axis=1), self.bound)
        whole = np.trunc(inputs * (factors / ROOT_UNIT)[:, None])
        return (whole.T @ whole)[np.triu_indices(whole.shape[1])] * UNIT


@dataclass(frozen=True, eq=False)
class Model:
    """Logistic regression, or linear with one output. `weights` is indexed [class, input], with the bias last."""

    design: Design
    weights: np.ndarray

    @classmethod
    def of(cls, design: Design, weights: np.ndarray) -> "Model":
        """Make a model from any weights. They are rounded, so that its logits are exact."""
        return cls(design, rounded(weights.astype(float)))

    @property
    def contrasts(self) -> np.ndarray:
        """An orthonormal basis of the directions in which the outputs' errors can lie."""
        return helmert(len(self.weights)) if len(self.weights) > 1 else np.eye(1)

    def errors(self, rows: Rows) -> np.ndarray:
        """Return the derivative of each row's loss by its outputs."""
        logits = self.logits(rows.features)
        if len(self.weights) == 1:
            return logits - rows.targets[:, None]
        return softmax(logits, axis=1) - np.eye(len(self.weights))[rows.targets]

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights[:, :-1].T + self.weights[:, -1]


@dataclass(frozen=True, eq=False)
class Gradient:
    """Ask for the sum of the people's gradients, each clipped to a norm of 1 and then rounded toward zero.

    A gradient is that of the weights on `scaling` × the inputs, in the contrasts between the classes. `weights`, each
    at most 1, go with the cells of `labels`, and scale a gradient as in `Engine.hold`.
    """

    model: Model
    scaling: np.ndarray
    labels: Labels
    weights: np.ndarray
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return len(self.model.contrasts) * len(self.scaling)

    def answer(self, rows: OwnRows) -> np.ndarray:
        features = rows.encoded(self.model.design).features
        row_weights = self.weights.clip(1e-6, 1)[self.labels.cells(rows)]
        errors = self.model.errors(rows.encoded(self.model.design))
        errors = np.einsum("rc,kc->rk", errors, self.model.contrasts) * row_weights[:, None]  # BLAS rounds by row count
        total = np.zeros(self.size)
        for edges in rows.people.chunks(self.model.weights.size):
            chunk = slice(edges[0], edges[-1])
            inputs = rows.scaled(features, self.scaling, chunk)
            gradients = (errors[chunk, :, None] * inputs[:, None]).reshape(len(inputs), -1)
            heaviest = np.maximum.reduceat(row_weights[chunk], edges[:-1] - edges[0])
            if len(heaviest) < len(gradients):
                gradients = np.add.reduceat(gradients, edges[:-1] - edges[0])
            norms = np.sqrt(np.einsum("pw,pw->p", gradients, gradients))
            gradients *= (INSIDE / UNIT / np.maximum(norms / heaviest, 1))[:, None]
            total += np.trunc(gradients, out=gradients).sum(axis=0, where=np.isfinite(norms)[:, None])
        return total * UNIT


@dataclass(frozen=True)
class Agreement:
    """Ask for the counts by class and by the class whose logit the row's inputs raise most.

    A continuous target's two classes are the values below and above its centre.
    """

    model: Model
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return max(len(self.model.weights), 2) ** 2

    def answer(self, rows: OwnRows) -> np.ndarray:
        features, classes, _ = rows.encoded(self.model.design)
        raised = features @ self.model.weights[:, :-1].T
        if len(self.model.weights) == 1:
            raised, classes = np.hstack([-raised, raised]), classes > 0
        return np.bincount(classes * raised.shape[1] + raised.argmax(axis=1), rows.people.shares, self.size)


@dataclass(frozen=True, eq=False)
class Bands:
    """Ask for the counts that calibration is fitted to."""

    model: Model
    knots: np.ndarray
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return 2 * len(self.knots)

    def answer(self, rows: OwnRows) -> np.ndarray:
        logits = self.model.logits(rows.encoded(self.model.design).features)
        return band_counts(logits, rows.targets, rows.people.shares, self.knots).ravel()


@dataclass(frozen=True)
class ResidualSums:
    """Ask for the sums that the calibration of a continuous target is fitted to."""

    model: Model
    residuals: Residuals
    sensitivity = 1.0
    size = 4

    def answer(self, rows: OwnRows) -> np.ndarray:
        features, targets, _ = rows.encoded(self.model.design)
        return self.residuals.sums(self.model.logits(features)[:, 0], targets, rows.people.shares)


@dataclass(frozen=True)
class Margins:
    """Ask for the counts from which each group's decision threshold is chosen."""

    model: Model
    positive: int
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return len(self.model.design.groups) * (len(FEW_EDGES) + 1)

    def answer(self, rows: OwnRows) -> np.ndarray:
        design = self.model.design
        encoded = rows.encoded(design)
        logits = self.model.logits(encoded.features)
        return margin_counts(logits, encoded, rows.people.shares, self.positive, len(design.groups), FEW_EDGES).ravel()
