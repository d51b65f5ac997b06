"""What the server can ask. A question holds only public facts and what earlier noised sums have shown.

An answer is exact: a sum of multiples of `UNIT`, which one person moves by at most the question's sensitivity.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Protocol

import numpy as np
import pandas as pd
from scipy.linalg import helmert
from scipy.special import softmax

from fbhelpers.data.codes import CODES, codes_of
from fbhelpers.data.encoding import Encoder, as_numbers
from fbhelpers.data.people import People
from fbhelpers.data.reading.matching import as_known, with_known_levels
from fbhelpers.data.rows import Rows
from fbhelpers.releasing.rounding import rounded
from fbhelpers.training.basis import Basis
from fbhelpers.training.calibration import band_counts
from fbhelpers.training.thresholds import FEW_EDGES, margin_counts

UNIT = 2.0**-28
_ROOT_UNIT = 2.0**-14
_INSIDE = 1 - 1e-9  # leaves room for the rounding error of a norm
_CHUNK = 2**21  # numbers in the rows' gradients at a time


@dataclass(frozen=True, eq=False)
class Design:
    """How a row becomes inputs. `groups` lists the codes of the groups that are told apart."""

    encoder: Encoder
    basis: Basis
    group: tuple[str, ...]
    groups: tuple[int, ...]

    @property
    def centre(self) -> np.ndarray:
        assert self.basis.centre is not None
        return self.basis.centre


@dataclass(eq=False)
class OwnRows:
    """A site's rows, in the order of `people`."""

    frame: pd.DataFrame
    classes: np.ndarray
    people: People
    _latest: tuple[Design, Rows] | None = None

    def encoded(self, design: Design) -> Rows:
        """Encode the rows as rounded inputs from −1 to 1. A row of no known group has the group −1."""
        if self._latest is None or self._latest[0] is not design:
            groups = np.full(len(self.classes), -1)
            if design.groups:
                groups = pd.Index(design.groups).get_indexer(codes_of(*(self.frame[name] for name in design.group)))
            inputs = design.encoder.transform(with_known_levels(self.frame, design.encoder))
            self._latest = design, Rows(rounded(design.basis(inputs), 1), self.classes, groups)
        return self._latest[1]


class Question(Protocol):
    @property
    def sensitivity(self) -> float: ...

    @property
    def size(self) -> int:
        """The length of an answer, which does not depend on the rows."""

    def answer(self, own: OwnRows) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Grid:
    """The cells of one histogram, of which a row is in exactly one.

    Between `edges`, open below, with a cell on either side; or `levels`, with a cell for all others. Both end with a
    cell for missing values. With neither, the cells are the codes.
    """

    columns: tuple[str, ...]
    edges: np.ndarray | None = None
    levels: tuple[str, ...] | None = None

    def __len__(self) -> int:
        listed = self.levels if self.edges is None else self.edges
        return CODES if listed is None else len(listed) + 2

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
class Size:
    """The number of units."""

    sensitivity = 1.0
    size = 1

    def answer(self, own: OwnRows) -> np.ndarray:
        return np.array([float(len(own.people.sizes))])


@dataclass(frozen=True)
class Histograms:
    grids: tuple[Grid, ...]

    @property
    def sensitivity(self) -> float:
        return len(self.grids) ** 0.5

    @property
    def size(self) -> int:
        return sum(map(len, self.grids))

    def answer(self, own: OwnRows) -> np.ndarray:
        shares = own.people.shares
        return np.concatenate([np.bincount(grid.cells(own.frame), shares, len(grid)) for grid in self.grids])


@dataclass(frozen=True)
class Labels:
    """Counts by [group, class]. With 1 for either, those are not told apart. The last group is all others."""

    design: Design
    shape: tuple[int, int]
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def cells(self, own: OwnRows) -> np.ndarray:
        groups, classes = self.shape
        return own.encoded(self.design).groups % groups * classes + own.classes % classes

    def answer(self, own: OwnRows) -> np.ndarray:
        return np.bincount(self.cells(own), own.people.shares, self.size)


@dataclass(frozen=True)
class Moments:
    """The upper triangle of the inputs' second moments, with each row clipped to `bound` and divided by it."""

    design: Design
    bound: float
    sensitivity = 1.0

    @property
    def size(self) -> int:
        width = len(self.design.centre)
        return width * (width + 1) // 2

    def answer(self, own: OwnRows) -> np.ndarray:
        inputs = own.encoded(self.design).features.astype(float)
        factors = _INSIDE * np.sqrt(own.people.shares) / np.maximum(np.linalg.norm(inputs, axis=1), self.bound)
        whole = np.trunc(inputs * (factors / _ROOT_UNIT)[:, None])
        return (whole.T @ whole)[np.triu_indices(whole.shape[1])] * UNIT


@dataclass(frozen=True, eq=False)
class Model:
    """Logistic regression. `weights` is indexed [class, input], with the bias last."""

    design: Design
    weights: np.ndarray

    @classmethod
    def of(cls, design: Design, weights: np.ndarray) -> "Model":
        """Make a model from any weights. They are rounded, so that its logits are exact."""
        return cls(design, rounded(weights.astype(float)))

    def logits(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights[:, :-1].T + self.weights[:, -1]


@dataclass(frozen=True, eq=False)
class Gradient:
    """The sum of the people's gradients, each clipped to a norm of 1 and then rounded toward zero.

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
        return (len(self.model.weights) - 1) * len(self.scaling)

    def _chunks(self, people: People) -> Iterator[np.ndarray]:
        """The edges of some whole people at a time."""
        rows = max(_CHUNK // self.model.weights.size, 1)
        cuts = np.union1d(np.searchsorted(people.edges, np.arange(0, people.edges[-1], rows)), len(people.sizes))
        return (people.edges[start : stop + 1] for start, stop in pairwise(cuts))

    def answer(self, own: OwnRows) -> np.ndarray:
        classes = len(self.model.weights)
        features = own.encoded(self.model.design).features
        row_weights = self.weights.clip(1e-6, 1)[self.labels.cells(own)]
        errors = softmax(self.model.logits(features), axis=1) - np.eye(classes)[own.classes]
        errors = np.einsum("rc,kc->rk", errors, helmert(classes)) * row_weights[:, None]  # BLAS rounds by row count
        total = np.zeros(self.size)
        for edges in self._chunks(own.people):
            rows = slice(edges[0], edges[-1])
            inputs = features[rows] @ self.scaling[:-1] + self.scaling[-1]
            gradients = (errors[rows, :, None] * inputs[:, None]).reshape(len(inputs), -1)
            heaviest = np.maximum.reduceat(row_weights[rows], edges[:-1] - edges[0])
            if len(heaviest) < len(gradients):
                gradients = np.add.reduceat(gradients, edges[:-1] - edges[0])
            norms = np.sqrt(np.einsum("pw,pw->p", gradients, gradients))
            gradients *= (_INSIDE / UNIT / np.maximum(norms / heaviest, 1))[:, None]
            total += np.trunc(gradients, out=gradients).sum(axis=0, where=np.isfinite(norms)[:, None])
        return total * UNIT


@dataclass(frozen=True, eq=False)
class Bands:
    """The counts behind calibration."""

    model: Model
    knots: np.ndarray
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return 2 * len(self.knots)

    def answer(self, own: OwnRows) -> np.ndarray:
        logits = self.model.logits(own.encoded(self.model.design).features)
        return band_counts(logits, own.classes, own.people.shares, self.knots).ravel()


@dataclass(frozen=True)
class Margins:
    """The counts behind thresholds."""

    model: Model
    positive: int
    sensitivity = 1.0

    @property
    def size(self) -> int:
        return len(self.model.design.groups) * (len(FEW_EDGES) + 1)

    def answer(self, own: OwnRows) -> np.ndarray:
        design = self.model.design
        rows = own.encoded(design)
        logits = self.model.logits(rows.features)
        return margin_counts(logits, rows, own.people.shares, self.positive, len(design.groups), FEW_EDGES).ravel()
