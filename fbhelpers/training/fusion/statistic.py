"""The statistic that a rule asks of each client: a sum over its rows, with a sensitivity of 1."""

from copy import deepcopy

import numpy as np

from fbhelpers.data.rows import Rows
from fbhelpers.data.table import Table
from fbhelpers.errors import InputError, between
from fbhelpers.metrics.predictions import Predictions
from fbhelpers.training.fusion.interface import Fusion, as_numbers, overrides
from fbhelpers.usercode.naming import call_user_code

_PROBE_ROWS = 40
_MOST_SHARE = 0.5  # of the privacy budget, so that some is left for the gradients under every remedy


def budget_share(rule: Fusion) -> float:
    """Return the share of the privacy budget that the rule's statistic takes; 0 if it has none."""
    if not overrides(rule, "row_statistic"):
        return 0.0
    return between(f"statistic_share of {type(rule).__name__}", rule.statistic_share, 0.001, most=_MOST_SHARE)


def clipped_row_statistics(rule: Fusion, who: str, rows: Predictions) -> np.ndarray:
    """Return the rule's statistic of each row, clipped to a norm of 1.

    A copy of the rule computes it, so that the rule itself can keep nothing of the rows.
    """
    values = call_user_code(who, lambda: deepcopy(rule).row_statistic(rows))
    values = as_numbers(values, who, "row_statistic")
    if values.shape[:1] != (len(rows),):
        raise InputError(
            f"{who} must return a number or an array for each row from row_statistic, but for {len(rows):,} rows it "
            f"returned shape {values.shape}."
        )
    flat = np.nan_to_num(values.reshape(len(rows), -1).astype(float), nan=0.0, posinf=0.0, neginf=0.0)
    return (flat / np.linalg.norm(flat, axis=1, keepdims=True).clip(min=1)).reshape(values.shape)


def check_statistic(rule: Fusion, who: str, table: Table) -> None:
    """Refuse a statistic for which ε would not hold, because its value for one row depends on other rows.

    The check runs on synthetic rows.
    """
    groups, classes = table.label_counts
    rng = np.random.default_rng(0)
    synthetic = Rows(np.empty(0), rng.integers(classes, size=_PROBE_ROWS), rng.integers(groups, size=_PROBE_ROWS))
    rows = Predictions.of(rng.normal(0, 2, (_PROBE_ROWS, classes)), synthetic, table.positive_code, groups)
    with np.errstate(all="ignore"):
        together = clipped_row_statistics(rule, who, rows)
        for index, among_others in enumerate(together):
            (alone,) = clipped_row_statistics(rule, who, rows.take(slice(index, index + 1)))
            if alone.shape != among_others.shape or not np.allclose(alone, among_others, atol=1e-9):
                raise InputError(
                    f"{who} cannot be made private: what row_statistic gives for one row depends on the other rows. "
                    "Return each row's own part, and take means or shares in fuse."
                )
