"""The question behind a regression: the sums that one Newton step and its robust errors need."""

from dataclasses import dataclass

import numpy as np

from fbhelpers.analyses.release.own_rows import OwnRows
from fbhelpers.analyses.release.questions import INSIDE, ROOT_UNIT, UNIT
from fbhelpers.analyses.release.rounding import rounded
from fbhelpers.analyses.statistics.families import Outcome, complete_rows, mean_of
from fbhelpers.analyses.statistics.formula import Terms

_FARTHEST = 8  # under DP, a row has no weight if a standardised input is beyond this


def _norms(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...p,...p->...", vectors, vectors))


def _products(vectors: np.ndarray, is_exact: bool) -> np.ndarray:
    """Sum the vectors' outer products. Under DP they are first rounded toward zero, so that the sum is exact."""
    if not is_exact:
        vectors = np.trunc(vectors / ROOT_UNIT) * ROOT_UNIT
    return (vectors.T @ vectors).ravel()


@dataclass(frozen=True, eq=False)
class Scores:
    """Ask for the sums of the people's scores, of their Hessians, and if it has a share, of their scores' products.

    All are in the coordinates of `whitening`, and each is divided by its bound. Clipping a score would bias the
    estimate. So each person gets a weight that keeps both within bounds whatever their outcome is. It depends on their
    inputs alone, which leaves the weighted score with a mean of zero.

    Attributes:
        coefficients: The intercept of each period, and then those of the inputs.
        bounds: Those of a person's score and of their Hessian's trace. Exact sums have none, and count the people.
        shares: How the three sums share the sensitivity's square.
    """

    terms: Terms
    outcome: Outcome
    coefficients: np.ndarray
    whitening: np.ndarray
    bounds: tuple[float, float] | None
    shares: tuple[float, ...]
    sensitivity = 1.0

    @property
    def size(self) -> int:
        width = len(self.coefficients)
        return width + (2 if self.shares[2] else 1) * width**2 + (self.bounds is None)

    def __str__(self) -> str:
        sums = "scores, Hessians and products of scores" if self.shares[2] else "scores and Hessians"
        return f"{sums} of a regression of {self.outcome.source.name} on {', '.join(self.terms.columns) or 'nothing'}"

    @property
    def scales(self) -> np.ndarray:
        """What each of the three sums is multiplied by."""
        score, trace = self.bounds or (1, 1)
        return np.sqrt(self.shares) / [score, trace, score * score]

    def _largest_scores(self, inputs: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Return the largest norm that each row's score could have, given its whitened inputs and means by period."""
        if self.outcome.family != "hazards":
            return _norms(inputs[:, 0]) * np.abs(means - self.outcome.ends).max(axis=1)
        in_period = means[..., None] * inputs
        expected = in_period.cumsum(axis=1)
        extremes = (expected, inputs - expected, inputs - expected + in_period)  # no event, a late one, an early one
        return np.max([_norms(extreme)[:, self.outcome.is_used].max(axis=1) for extreme in extremes], axis=0)

    def _usual(self, slopes: np.ndarray) -> np.ndarray:
        """Return the curvatures to expect, since a high hazard ends its own follow-up. A larger Hessian is clipped."""
        if self.outcome.family != "hazards":
            return slopes
        return np.exp(slopes - slopes.cumsum(axis=1)) * -np.expm1(-slopes)

    def answer(self, rows: OwnRows) -> np.ndarray:
        periods = self.outcome.periods
        width = len(self.coefficients)
        is_exact = self.bounds is None
        is_complete, all_inputs, outcomes, exposure = complete_rows(self.terms, self.outcome, rows.frame)
        if not is_exact:
            is_complete &= (np.abs(all_inputs) <= _FARTHEST).all(axis=1)
            all_inputs, outcomes = rounded(all_inputs), outcomes * is_complete[:, None]
        to_score, to_hessian, to_products = self.scales * (1 if is_exact else INSIDE)
        total = np.zeros(self.size)
        for edges in rows.people.chunks(periods * width):
            chunk = slice(edges[0], edges[-1])
            firsts = edges[:-1] - edges[0]
            predictor = (all_inputs[chunk] @ self.coefficients[periods:])[:, None] + self.coefficients[:periods]
            inputs = (all_inputs[chunk] @ self.whitening[periods:])[:, None] + self.whitening[:periods]
            is_counted = is_complete[chunk, None] & self.outcome.is_used
            means, slopes = (values * is_counted for values in mean_of(self.outcome.family, predictor))
            residuals = outcomes[chunk] - exposure[chunk] * means
            scores = np.add.reduceat(np.einsum("rk,rkp->rp", residuals, inputs), firsts)
            curvatures = slopes * exposure[chunk]
            if self.bounds:
                largest = np.add.reduceat(self._largest_scores(inputs, means) * is_complete[chunk], firsts)
                squares = _norms(inputs) ** 2
                usual = np.add.reduceat(np.einsum("rk,rk->r", self._usual(slopes), squares), firsts)
                traces = np.add.reduceat(np.einsum("rk,rk->r", curvatures, squares), firsts)
                excess = np.maximum(np.maximum(largest, _norms(scores)) / self.bounds[0], usual / self.bounds[1])
                weights = 1 / np.maximum(excess, 1)
                scores *= weights[:, None]
                curvatures /= np.repeat(np.maximum(1 / weights, traces / self.bounds[1]), np.diff(edges))[:, None]
            scaled = scores * to_score
            sums = [(scaled if is_exact else np.trunc(scaled / UNIT) * UNIT).sum(axis=0)]
            is_at_risk = curvatures > 0
            roots = np.sqrt(curvatures[is_at_risk] * to_hessian)
            sums.append(_products(inputs[is_at_risk] * roots[:, None], is_exact))
            if self.shares[2]:
                sums.append(_products(scores * np.sqrt(to_products), is_exact))
            if is_exact:
                sums.append(np.logical_or.reduceat(is_complete[chunk], firsts).sum(keepdims=True))
            total += np.concatenate(sums)
        return total
