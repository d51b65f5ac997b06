"""A site's verdict, by the rule of the decision chapter, and where it stands among the others."""

import pandas as pd

from fbhelpers.chapters.consortium.analysis import diagnosis, watch
from fbhelpers.chapters.decision.analysis import verdicts
from fbhelpers.sites.own_results import OwnResults

__all__ = ["OwnResults", "standing", "verdict", "watch"]


def verdict(scores: pd.DataFrame) -> pd.Series | None:
    """None if the site has no AUC."""
    return verdicts(scores).iloc[0] if scores.query("metric == 'auc'")["value"].notna().any() else None


def standing(results: OwnResults) -> pd.DataFrame | None:
    """The site's own row of `diagnosis`, if the study released what that takes."""
    study = results.released.study
    found = diagnosis(results.counts, study) if "diagnostics" in study.release else None
    return None if found is None else found.loc[[results.record["site"]]]
