"""Small comparisons, cohorts and a fit of the predictor, for the kinds of store entry that stored_work.py lacks.

Run with the package of commit 4478b6d and an empty FBHELPERS_CACHE, this file wrote tests/formats/store-1-4478b6d.
"""

import numpy as np
import pandas as pd
from samples import make_table

import fbhelpers as fb
from fbhelpers.analyses.pdfl.examples import Examples
from fbhelpers.analyses.pdfl.predictor import BenefitModel
from fbhelpers.experiments.store import Store

SKLEARN_VERSION = "1.9.1"  # part of the key of the predictor's entries


def compare(hidden):
    federation = fb.federate(make_table(300), "quantity", clients=3)
    return fb.compare(federation, [2], folds=2, repeats=1, hidden=hidden, rounds=4, jobs=1)


def fit_predictor():
    """The key hashes the examples' bytes, so these are round numbers that every processor computes alike."""
    row = np.arange(240)
    about = pd.DataFrame({"dataset": "sample", "cohort": row // 8, "benefit": (row % 3 - 1) / 64})
    about["contribution"] = -about["benefit"]
    measures = pd.DataFrame({"LI": row % 6, "LDI": row % 5, "QI": row % 7, "rows": 5, "top_share": 0.5}, dtype=float)
    return BenefitModel.fit(Examples(about, measures), "poster", Store()).predict(measures)


ANALYSES = {
    "folds of a linear model": lambda: compare(hidden=[]),
    "folds of a network": lambda: compare(hidden=[4]),
    "the poster's cohorts": lambda: fb.cohorts(make_table(2500, classes=3), 2, seed=1, jobs=1),
    "wide cohorts": lambda: fb.cohorts(make_table(700), 2, wide=True, jobs=1),
}

if __name__ == "__main__":
    for analysis in ANALYSES.values():
        analysis()
    fit_predictor()
