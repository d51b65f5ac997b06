"""The simulated federations that ship with the package, and how well the predictors do on them."""

import numpy as np
import pandas as pd

from fbhelpers.analyses.pdfl.examples import Examples, shipped, shipped_examples
from fbhelpers.analyses.pdfl.validation import EITHER, SAME, Holdout, run_holdout
from fbhelpers.errors import one_of

_FILES = {"evaluation": "evaluation.csv", "importance": "importance.csv", "predictions": "predictions.csv.gz"}


def simulated_clients(wide: bool = False) -> pd.DataFrame:
    """Return the measured clients of the shipped cohorts, with a row for each.

    The columns are `dataset`, `cohort`, `benefit`, `contribution`, and the four measures of `fb.imbalance`.

    Args:
        wide: In place of cohorts like the poster's, take those that `fb.diagnose` learns from. They add `gain`, and
            the setting in which they were trained.
    """
    examples = shipped_examples(wide)
    measures = examples.measures[["LI", "LDI", "QI", "FI"]]
    return examples.about.join(measures.assign(LI=np.exp(measures["LI"])))


def shipped_results(name: str, wide: bool = False) -> pd.DataFrame:
    """Return a test of the predictors on the shipped cohorts.

    Args:
        name: "evaluation" scores the predicted signs and intervals, for each `protocol` ("same dataset" or "unseen
            dataset"), `dataset`, set of `measures` and `target`. "importance" has the `auc_lost` when a `family` of
            measures is shuffled. "predictions" has each client's measured and predicted values. The last two are
            for an unseen dataset.
        wide: As for `simulated_clients`.
    """
    file = _FILES[one_of("table", name, _FILES)]
    return shipped(f"wide_{file}" if wide else file).copy()


def mean_over_datasets(evaluation: pd.DataFrame) -> pd.DataFrame:
    """Average the evaluation on wide cohorts over its datasets, for each set of `measures` and each `target`.

    It adds the columns "auc, no DP", "auc, DP" and "worst_coverage".
    """
    by = ["measures", "target"]
    overall = evaluation[evaluation["privacy"] == EITHER].groupby(by, sort=False)
    aucs = evaluation.pivot_table("auc", by, "privacy")[["no DP", "DP"]].add_prefix("auc, ")
    return overall.mean(numeric_only=True).join(aucs).assign(worst_coverage=overall["coverage"].min())


def cross_validate(cohorts: pd.DataFrame) -> pd.DataFrame:
    """Score a predictor that learns from `fb.cohorts(table, wide=True)` on cohorts that it did not learn from.

    There is a row for each target. `accuracy` is that of the predicted sign, and `majority` that of guessing.
    """
    holdout = Holdout(SAME, cohorts["dataset"].iloc[0], "all")
    evaluation = run_holdout(Examples.of(cohorts), holdout)["evaluation"]
    return evaluation[evaluation["privacy"] == EITHER].set_index("target")
