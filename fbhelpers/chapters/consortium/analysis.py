"""The poster's tools, on what a study released."""

import pandas as pd

from fbhelpers.analyses.pdfl.diagnosis import in_range, predict_clients
from fbhelpers.analyses.pdfl.imbalance import imbalance
from fbhelpers.sites.released import Figures
from fbhelpers.sites.study_file import StudyFile
from fbhelpers.sites.watching import watch

__all__ = ["Figures", "diagnosis", "watch"]


def diagnosis(counts: pd.DataFrame, study: StudyFile) -> pd.DataFrame | None:
    """`fb.imbalance` beside `fb.diagnose`; None if the noise has left under two sites or two classes."""
    if counts.any(axis=1).sum() < 2 or counts.any(axis=0).sum() < 2:
        return None
    predicted = predict_clients(counts, epsilon=study.epsilon, delta=study.delta, noise="shared")
    return imbalance(counts, secure=False).drop(columns="FI").join([in_range(predicted), predicted["unfamiliar"]])
