"""The poster's tools, on what a study released."""

import pandas as pd

from fbhelpers.diagnostics.diagnosis import predict_clients
from fbhelpers.diagnostics.imbalance import imbalance
from fbhelpers.sites.released import Figures
from fbhelpers.sites.watching import watch

__all__ = ["Figures", "diagnosis", "watch"]


def diagnosis(counts: pd.DataFrame) -> pd.DataFrame | None:
    """`fb.imbalance` beside `fb.diagnose`; None if the noise has left under two sites or two classes."""
    if counts.any(axis=1).sum() < 2 or counts.any(axis=0).sum() < 2:
        return None
    return imbalance(counts, secure=False).drop(columns="FI").join(predict_clients(counts))
