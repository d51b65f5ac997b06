"""Post-processing for fairness: a decision threshold per group, fitted to noised counts.

A row's margin is its logit for the positive class minus its largest other logit. Each client counts its positive
training rows by group and bin of margin, and for parity or equalised odds its negative rows too.
A row is in one count at most, so one Gaussian release covers them all.
"""

import re

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import linprog

from fbhelpers.data.rows import Rows
from fbhelpers.errors import InputError, brief, listing
from fbhelpers.metrics.confusion import SMALL
from fbhelpers.streams import stream

OPPORTUNITY = "equal-opportunity"
ODDS = "equalised-odds"
CRITERIA = (OPPORTUNITY, "demographic-parity", ODDS)
_RANDOM_OFFSETS = 500  # a randomised threshold is this many equally likely offsets, of which a row draws one
_ALWAYS = 1e9  # an offset that no margin outweighs
FEW_EDGES = np.array([-2.5, -1.0, 0.0, 1.0, 2.5])  # under DP, where each bin adds noise
MANY_EDGES = np.linspace(-5, 5, 201)
_MIN_SIGNAL_TO_NOISE = 5  # a group's threshold moves only if its count exceeds this many standard deviations


def checked_criterion(given: object) -> bool | str:
    """Return the setting `thresholds` in its standard spelling. Equal opportunity is spelt True."""
    if isinstance(given, bool):
        return given
    name = re.sub(r"[\s_]", "-", str(given).strip().casefold()).replace("equalized", "equalised")
    if name not in CRITERIA:
        raise InputError(f"thresholds must be True or False, or one of {listing(CRITERIA)}, but is {brief(given)}.")
    return True if name == OPPORTUNITY else name


def row_offsets(offsets: np.ndarray, groups: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return each row's offset. Under randomised thresholds, the draw depends on the seed and the row's position."""
    if offsets.ndim == 1:
        return offsets[groups]
    return offsets[groups, stream(seed, "lots").integers(offsets.shape[1], size=len(groups))]


def _margins(logits: np.ndarray, positive: int) -> np.ndarray:
    return logits[:, positive] - np.delete(logits, positive, axis=1).max(axis=1)


def decide(logits: np.ndarray, offsets: np.ndarray, positive: int) -> np.ndarray:
    """Return the likeliest class, once each row's offset is added to its logit for the positive class."""
    return (logits + offsets[:, None] * (np.arange(logits.shape[1]) == positive)).argmax(axis=1)


def _large_enough(totals: np.ndarray, bins: int, deviation: float) -> np.ndarray:
    return totals >= max(SMALL, _MIN_SIGNAL_TO_NOISE * deviation * np.sqrt(bins))


def _monotone(shares: np.ndarray) -> np.ndarray:
    """Make noised cumulative shares non-decreasing along their last axis."""
    upper_envelope = np.maximum.accumulate(shares, -1)
    lower_envelope = np.minimum.accumulate(shares[..., ::-1], -1)[..., ::-1]
    return (upper_envelope + lower_envelope) / 2


def offsets_from(counts: np.ndarray, edges: np.ndarray, deviation: float) -> np.ndarray:
    """Return an offset per group that gives all groups the same recall (equal opportunity).

    `counts` are of positive rows, indexed [group, bin], and each has noise of this standard deviation. A group that is
    too small to estimate keeps the offset 0.
    """
    totals = counts.sum(axis=1)
    offsets = np.zeros(len(counts))
    groups = np.flatnonzero(_large_enough(totals, counts.shape[1], deviation))
    if len(groups) < 2:
        return offsets
    below = counts[groups].cumsum(axis=1)[:, :-1]
    pooled_miss_rate = np.interp(0.0, edges, below.sum(axis=0) / totals[groups].sum())
    for group, miss_rates in zip(groups, below / totals[groups, None], strict=True):
        # The slope makes the curve strictly increasing, and of equally good thresholds picks the one nearest to 0.
        offsets[group] = -np.interp(pooled_miss_rate, _monotone(miss_rates) + 1e-9 * edges, edges)
    return offsets


def _selection_rates(counts: np.ndarray) -> np.ndarray:
    """Return the share of rows above each threshold, starting below all rows and ending above all."""
    below = counts.cumsum(axis=2)[..., :-1] / counts.sum(axis=2, keepdims=True).clip(min=1)
    return np.pad(1 - _monotone(below).clip(0, 1), [(0, 0), (0, 0), (1, 1)], constant_values=(1, 0))


def randomised_offsets_from(counts: np.ndarray, edges: np.ndarray, deviation: float, criterion: str) -> np.ndarray:
    """Return equally likely offsets for each group, from noised counts indexed [group, positive or negative, bin].

    As in Hardt, Price and Srebro (2016), a linear program finds the most accurate mix of thresholds for each group
    under which the rates are equal. A group that is too small to estimate keeps the offset 0.
    """
    offsets = np.zeros((len(counts), _RANDOM_OFFSETS))
    equalised = counts
    if criterion != ODDS:  # parity equalises one rate, over positive and negative rows together
        equalised = counts.sum(axis=1, keepdims=True)
        deviation = deviation * np.sqrt(2)
    groups = np.flatnonzero(_large_enough(equalised.sum(axis=2), counts.shape[2], deviation).all(axis=1))
    if len(groups) < 2:
        return offsets
    candidates = np.concatenate([[_ALWAYS], -edges, [-_ALWAYS]])
    signed_totals = counts[groups].sum(axis=2).clip(min=0) * [1, -1]
    gains = np.einsum("gk,gkt->gt", signed_totals, _selection_rates(counts[groups]))  # true less false positives
    gains -= 1e-4 * np.abs(candidates).clip(max=10)  # of equally good thresholds, prefer the one nearest to 0
    rates = _selection_rates(equalised[groups])
    rate_count = rates.shape[1]
    # The unknowns are each group's probability of each threshold, and then the rates that all groups share.
    same_rates = np.hstack([block_diag(*rates), np.tile(-np.eye(rate_count), (len(groups), 1))])
    sum_to_one = np.pad(block_diag(*np.ones_like(gains)), [(0, 0), (0, rate_count)])
    solution = linprog(
        np.append(-gains, np.zeros(rate_count)),
        A_eq=np.vstack([same_rates, sum_to_one]),
        b_eq=np.append(np.zeros(len(same_rates)), np.ones(len(groups))),
    )
    quantiles = (np.arange(_RANDOM_OFFSETS) + 0.5) / _RANDOM_OFFSETS
    for group, probabilities in zip(groups, solution.x[:-rate_count].reshape(gains.shape), strict=True):
        offsets[group] = candidates[np.searchsorted(probabilities.clip(min=0).cumsum(), quantiles)]
    return offsets


def margin_counts(
    logits: np.ndarray,
    rows: Rows,
    shares: np.ndarray,
    positive: int,
    groups: int,
    edges: np.ndarray,
    negatives: bool = False,
) -> np.ndarray:
    """Count the positive rows, or the `negatives`, by [group, bin]. A row adds its share, unless its group is −1."""
    counted = ((rows.targets == positive) != negatives) & (rows.groups >= 0)
    counts = np.zeros((groups, len(edges) + 1))
    bins = np.searchsorted(edges, _margins(logits[counted], positive))
    np.add.at(counts, (rows.groups[counted], bins), shares[counted])
    return counts
