"""Scores of cross-validated predictions, and differences between two models' scores, with intervals for new rows.

Repeats score the same rows, so they are no new evidence about other rows. An interval rests on each person's influence
on the mean over all repeats (Bayle et al., 2020). It widens where the folds' models differ by more than their rows
explain, as under heavy noise.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax, stdtrit

from fbhelpers.metrics import probabilities
from fbhelpers.metrics.fits import UNDEFINED, Fit
from fbhelpers.metrics.intervals import ALPHA, rate
from fbhelpers.metrics.measure import Measure
from fbhelpers.metrics.probabilities import outputs_to_score


class CrossFit(NamedTuple):
    """A `Fit` for each repeat of a cross-validation. `influence` is indexed [repeat, row]."""

    values: np.ndarray
    influence: np.ndarray
    grain: float

    @property
    def value(self) -> float:
        return float(self.values.mean())

    def merit(self, measure: Measure) -> "CrossFit":
        """Transform the fit so that higher is better."""
        sign = 1 if measure.improves_upward_at(self.value) else -1
        return CrossFit(sign * (self.values - (measure.ideal or 0)), sign * self.influence, self.grain)

    def minus(self, other: "CrossFit") -> "CrossFit":
        return CrossFit(self.values - other.values, self.influence - other.influence, max(self.grain, other.grain) / 2)


class Sample(NamedTuple):
    """Held-out rows: their targets, their people, and their folds, which are indexed [repeat, row]."""

    targets: np.ndarray
    people: np.ndarray
    folds: np.ndarray

    def take(self, rows: np.ndarray) -> "Sample":
        return Sample(self.targets[rows], np.unique(self.people[rows], return_inverse=True)[1], self.folds[:, rows])

    def fit(self, measure: Measure, logits: np.ndarray, strata: np.ndarray | int = 0) -> CrossFit:
        """Compute the measure from logits indexed [repeat, row, class].

        AUC compares only rows that the same model scored, within a stratum. Across folds, a model that has learned
        little but its base rate would seem worse than chance.
        """
        fits = [UNDEFINED]
        if len(self.targets) and np.isfinite(logits).all():
            by_repeat = map(outputs_to_score, logits)
            if measure.fitter is probabilities.auc:
                all_blocks = strata * (self.folds.max() + 1) + self.folds
                pairs = zip(by_repeat, all_blocks, strict=True)
                fits = [probabilities.auc(logs, self.targets, blocks) for logs, blocks in pairs]
            else:
                fitter = measure.fitter or probabilities.accuracy
                fits = [fitter(logs, self.targets) for logs in by_repeat]
        if any(np.isnan(fit.value) for fit in fits):
            return CrossFit(np.full(len(logits), np.nan), np.full(self.folds.shape, np.nan), np.nan)
        values, influence, grains = map(np.array, zip(*fits, strict=True))
        return CrossFit(values, influence, float(grains.max()))

    def sampling_variance(self, fit: CrossFit) -> float:
        """Estimate the variance of the fit's value that comes from which people were scored."""
        return float((np.bincount(self.people, fit.influence.mean(axis=0)) ** 2).sum() + fit.grain**2)

    def model_variance(self, fit: CrossFit) -> float:
        """Estimate the variance of the fit's value that comes from differences between the folds' models."""

        def clustered_variance(clusters: Iterable[np.ndarray]) -> float:
            variances = []
            for cluster, influence in zip(clusters, fit.influence, strict=True):
                variances.append((np.bincount(cluster, influence) ** 2).sum())
            return float(np.mean(variances))

        repeats = len(fit.values)
        folds = len(np.unique(self.folds[0]))
        if folds > 1:
            between_folds = clustered_variance(self.folds) * folds / (folds - 1)
            model_variance = between_folds - clustered_variance([self.people] * repeats)
        else:
            model_variance = fit.values.var(ddof=int(repeats > 1))
        return max(model_variance, 0) / repeats

    def _combine_repeats(self, measure: Measure, fit: CrossFit) -> Fit:
        """Return one `Fit`, with an influence per person and a last one for the variance between the folds' models."""
        by_person = np.bincount(self.people, fit.influence.mean(axis=0))
        influence = np.append(by_person, np.sqrt(self.model_variance(fit)))
        if measure.fitter is not probabilities.auc:
            return Fit(fit.value, influence, fit.grain)
        # An AUC's variance is estimated from the rarer classes' rows, so they set the degrees of freedom.
        rarer = len(self.targets) - np.bincount(self.targets).max()
        wider = stdtrit(rarer, 1 - ALPHA / 2) / stdtrit(len(self.targets), 1 - ALPHA / 2)
        return Fit(fit.value, wider * influence, wider * fit.grain)

    def estimate(self, measure: Measure, fit: CrossFit) -> tuple[float, float, float]:
        """Return the value and its 95% interval."""
        if np.isnan(fit.value):
            return np.nan, np.nan, np.nan
        fitter = measure.fitter or probabilities.accuracy
        low, high = probabilities.interval_of(fitter, self._combine_repeats(measure, fit))
        return fit.value, low, min(high, measure.most)

    def change(self, measure: Measure, fit: CrossFit) -> tuple[float, float, float]:
        """Return a difference and its 95% interval."""
        if np.isnan(fit.value):
            return np.nan, np.nan, np.nan
        low, high = measure.difference_interval(self._combine_repeats(measure, fit))
        return fit.value, low, high

    def observed_expected(self, logits: np.ndarray, label: int) -> tuple[float, float, float]:
        """Return the rows of a class over the sum of its predicted probabilities, and a 95% interval.

        The interval is Clopper and Pearson's for the observed share, with each person as one trial.
        """
        if not len(self.targets) or not np.isfinite(logits).all():
            return np.nan, np.nan, np.nan
        expected = softmax(logits.astype(float), axis=-1)[..., label].mean()
        trials = np.array(len(np.unique(self.people)))
        value, low, high, _ = rate(np.mean(self.targets == label) * trials, trials)
        return float(value / expected), float(low / expected), float(high / expected)


def mean_fit(fits: Sequence[CrossFit]) -> CrossFit:
    """Return the unweighted mean of the fits that are defined. Its rows are those of all the fits, in order."""
    defined = [fit for fit in fits if not np.isnan(fit.value)] or fits[:1]
    influence = np.nan_to_num(np.hstack([fit.influence for fit in fits])) / len(defined)
    grain = np.linalg.norm([fit.grain for fit in defined]) / len(defined)
    return CrossFit(np.mean([fit.values for fit in defined], axis=0), influence, float(grain))
